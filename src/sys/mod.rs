//! Asking Linux for files, processes, threads and the time. Nothing here knows of perf or Java.

pub mod append;
pub mod clock;
#[cfg(feature = "cli")]
pub mod files;
#[cfg(feature = "cli")]
pub mod parallel;
pub mod procfs;
