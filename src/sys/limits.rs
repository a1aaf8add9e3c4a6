//! Advice for failures that a limit on memory can cause, though their errors do not say so.

use std::io;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// A sentence that names the limit on our memory and how to lift it, if there is such a limit.
/// Children inherit it.
pub fn memory_cap_advice() -> Option<String> {
    let caps = [(Resource::RLIMIT_AS, "-v"), (Resource::RLIMIT_DATA, "-d")];
    caps.into_iter().find_map(|(resource, flag)| {
        let (bytes, _) = getrlimit(resource).ok()?;
        if bytes == RLIM_INFINITY {
            return None;
        }
        let kilobytes = bytes / 1024;
        Some(format!(
            "Memory is capped by ulimit {flag} {kilobytes}; raise that"
        ))
    })
}

/// The kernel gives the same error whether a thread lacks room for its stack or is one too many.
pub fn cannot_start_thread(error: &io::Error) -> String {
    let processes = "the limit on processes (ulimit -u, or pids.max)";
    match memory_cap_advice() {
        Some(advice) => format!("cannot start a thread: {error}. {advice}, or else {processes}"),
        None => format!("cannot start a thread: {error}. Raise {processes}"),
    }
}
