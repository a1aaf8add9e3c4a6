//! Asking Linux for files, processes, threads and the time. Nothing here knows a format of perf's
//! or the JVM's.

pub mod append;
#[cfg(feature = "_agent-code")]
pub mod cgroup;
pub mod clock;
#[cfg(feature = "_agent-code")]
pub mod cpu_budget;
#[cfg(feature = "cli")]
pub mod files;
pub mod folder;
#[cfg(feature = "cli")]
pub mod kernel;
#[cfg(feature = "_agent-code")]
pub mod limits;
#[cfg(feature = "cli")]
pub mod parallel;
#[cfg(feature = "cli")]
pub mod perf_event;
#[cfg(feature = "cli")]
pub mod process;
pub mod procfs;
#[cfg(feature = "cli")]
pub mod rights;
#[cfg(feature = "cli")]
mod syscalls;

/// The calling thread's id. A signal handler may ask for it.
pub fn current_tid() -> crate::base::Tid {
    crate::base::Tid(nix::unistd::gettid().as_raw() as u32)
}

pub fn page_size() -> usize {
    const USUAL: usize = 4096;
    let stated = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    stated.ok().flatten().map_or(USUAL, |size| size as usize)
}
