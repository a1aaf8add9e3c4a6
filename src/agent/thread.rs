//! Starting the agent's own threads. They are not attached to the JVM, and never call it.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow};

/// Starts a thread named `jitprof-ROLE`, which runs until `work` returns. The kernel keeps seven
/// bytes of `role`.
///
/// All its signals are blocked, so none that is meant for the JVM or the application is delivered
/// to it, and a write to a closed pipe or past the file size limit only fails.
pub fn spawn(role: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // A thread inherits the mask of its creator. Blocking them in the new thread would leave a
    // moment without it.
    let our_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = std::thread::Builder::new()
        .name(format!("jitprof-{role}"))
        .spawn(work);
    // This cannot fail, since the same call has just succeeded.
    let _ = our_mask.thread_set_mask();
    spawned.map(drop)
}
