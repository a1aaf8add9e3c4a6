//! What the agent and the command both know of HotSpot: its tables of types and flags, how it names
//! things, and its bugs.

pub mod allocation;
pub mod descriptor;
pub mod flag_table;
pub mod known_bugs;
pub mod locks;
pub mod memory;
pub mod names;
pub mod stub_kind;
#[cfg(feature = "cli")]
pub mod thread_name;
pub mod vmstructs;
