//! Java's names and descriptors, for the agent and the offline tools alike.

pub mod descriptor;
pub mod names;
