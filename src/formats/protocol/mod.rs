//! The contract between the agent and the command: the agent's options, its reply to an attach,
//! where its dumps go, and the messages about samples. Each side may meet the other's from another
//! release.

pub mod dump_folder;
pub mod options;
pub mod reply;
pub mod sampling;
