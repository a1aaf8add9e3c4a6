//! Java's names, descriptors and known bugs, for the agent and the offline tools alike.

pub mod allocation;
pub mod descriptor;
pub mod known_bugs;
pub mod locks;
pub mod names;
pub mod stub_kind;
#[cfg(feature = "cli")]
pub mod thread_name;
