//! Getting samples and files out of running processes. All that touches another process is here.

#[cfg(feature = "cli")]
pub mod attach;
#[cfg(feature = "cli")]
pub mod kept;
#[cfg(feature = "cli")]
pub mod remote_memory;
#[cfg(feature = "cli")]
pub mod sampler;

// The agent runs these too, where the command may not read the JVM.
pub mod safepoints;
pub mod wall;
