//! Makes Linux `perf` understand generated code.
//!
//! The package holds a JVMTI agent and a command for profiling Java. The modules documented here
//! are the parts that suit any JIT:
//!
//! - [`jitdump`] writes and reads the files that `perf inject -j` takes.
//! - [`perfmap`] writes `/tmp/perf-PID.map`, which needs no inject step but knows nothing of time
//!   or lines.
//! - [`exec`] makes machine code callable, and can tell perf about it by either route.
//!
//! With `default-features = false` the crate is only these three, and builds without a JDK.

// Parts of the formats serve only the agent or the command.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

pub mod exec;
pub mod jitdump;
pub mod perfmap;

mod append;
mod bytes;
mod machine;
mod procfs;
mod text;

#[cfg(feature = "_agent-code")]
mod agent;
#[cfg(feature = "_agent-code")]
mod cpu_time;
#[cfg(feature = "_agent-code")]
mod java;
#[cfg(feature = "_agent-code")]
mod meta;
#[cfg(feature = "_agent-code")]
mod units;

#[cfg(feature = "cli")]
mod attach;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod codemap;
#[cfg(feature = "cli")]
mod files;
#[cfg(feature = "cli")]
mod image;
#[cfg(feature = "cli")]
mod inject;
#[cfg(feature = "cli")]
mod parallel;
#[cfg(feature = "cli")]
mod perfdata;
#[cfg(feature = "cli")]
mod record;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod stacks;
#[cfg(test)]
mod testing;

/// The `jitprof` command. Not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __main;

#[cfg(feature = "_fuzzing")]
mod fuzzing;
/// Not part of the API.
#[cfg(feature = "_fuzzing")]
#[doc(hidden)]
pub use fuzzing::target as __fuzz_target;
