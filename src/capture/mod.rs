//! Getting samples and files out of running processes. All that touches another process is here.

#[cfg(feature = "cli")]
pub mod attach;
#[cfg(feature = "cli")]
pub mod kept;
#[cfg(feature = "cli")]
pub mod sampler;
// The agent runs this too, where the command may not read the JVM's threads.
#[cfg(feature = "cli")]
pub mod remote_memory;
pub mod wall;
