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
mod capture;
#[cfg(feature = "_agent-code")]
mod formats;
#[cfg(feature = "_agent-code")]
mod hotspot;
#[cfg(feature = "_agent-code")]
mod model;
#[cfg(feature = "_agent-code")]
mod reader;

#[cfg(feature = "cli")]
mod analysis;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod output;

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
