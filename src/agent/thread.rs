//! Starting the agent's own threads. Only a sampler thread ever attaches itself to the JVM.

use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::sys::limits::cannot_start_thread;

/// Starts a thread named `jitprof-ROLE`, which runs until `work` returns. The kernel keeps seven
/// bytes of `role`.
///
/// The thread blocks all signals, so none that is meant for the JVM or the application is delivered
/// to it, and a write to a closed pipe or past the file size limit only fails.
pub fn spawn(role: &str, work: impl FnOnce() + Send + 'static) -> Result<(), String> {
    // A thread inherits the mask of its creator. Blocking them in the new thread would leave a
    // moment without it.
    let our_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let our_mask = our_mask.map_err(|error| cannot_start_thread(&error.into()))?;
    let spawned = std::thread::Builder::new()
        .name(format!("jitprof-{role}"))
        .spawn(work);
    // Restoring the mask cannot fail, since the same call has just succeeded.
    let _ = our_mask.thread_set_mask();
    spawned
        .map(drop)
        .map_err(|error| cannot_start_thread(&error))
}

/// Runs `work`, and says whether it has panicked.
pub fn panics(work: impl FnOnce()) -> bool {
    catch_unwind(AssertUnwindSafe(work)).is_err()
}
