//! Java's names, descriptors and versions, for the agent and the offline tools alike.

pub mod descriptor;
pub mod names;
pub mod versions;
