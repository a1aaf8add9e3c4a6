//! Starting and stopping the agent in a running JVM, which may be in a container or belong to
//! another user.
//!
//! An attach takes these steps:
//!
//! 1. `find` turns a name into a pid, and `target` checks that the process is a suitable JVM.
//! 2. `workspace` makes a folder among the JVM's own files, and `load` puts the agent in it.
//! 3. `socket` connects to the JVM. If that has no attach socket yet, `trigger` and `signal` have
//!    it open one.
//! 4. `protocol` asks the JVM to load the agent, and `load` reads the agent's reply from a file.
//!
//! For our own samplers, the agent then connects to a socket of ours. For perf it records under a
//! `lease`. Either way it stops when we do.

mod agent_file;
mod closed_process;
mod find;
mod jvm_library;
mod lease;
mod listing;
mod load;
mod protocol;
mod questions;

mod setting;
mod signal;
mod socket;
mod target;
mod trigger;
mod workspace;

pub use agent_file::{AGENT_FILE_NAME, AgentFile};
pub use find::{NamedJvm, find_jvm, is_jvm, may_be_jvm};
pub use lease::Lease;
pub use listing::{ListedJvm, list_jvms};
pub use load::AgentOfOtherVersion;
pub use target::Target;
pub use workspace::Workspace;

/// What the user should know when the agent starts in a JVM that has run without it.
pub const LATE_ATTACH_NOTICE: &str = "code compiled before now has only coarse lines and inlining";
