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

mod base;
mod sys;

#[cfg(feature = "_agent-code")]
mod agent;
#[cfg(feature = "_agent-code")]
mod control;
#[cfg(feature = "_agent-code")]
mod formats;
#[cfg(feature = "_agent-code")]
mod java;
#[cfg(feature = "_agent-code")]
mod wall;

#[cfg(feature = "cli")]
mod attach;
#[cfg(feature = "cli")]
mod clean;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod codemap;
#[cfg(feature = "cli")]
mod doctor;
#[cfg(feature = "cli")]
mod image;
#[cfg(feature = "cli")]
mod import;
#[cfg(feature = "cli")]
mod inject;
#[cfg(feature = "cli")]
mod jit;
#[cfg(feature = "cli")]
mod live;
#[cfg(feature = "cli")]
mod pipeline;
#[cfg(feature = "cli")]
mod profile;
#[cfg(feature = "cli")]
mod record;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod sampler;
#[cfg(feature = "cli")]
mod source;
#[cfg(feature = "cli")]
mod symbols;
#[cfg(feature = "cli")]
mod unwind;
#[cfg(feature = "cli")]
mod watch;

#[cfg(any(test, feature = "_fuzzing"))]
mod dev;

/// The `jitprof` command. Not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main as __main;

/// Not part of the API.
#[cfg(feature = "_fuzzing")]
#[doc(hidden)]
pub use dev::fuzzing::target as __fuzz_target;
