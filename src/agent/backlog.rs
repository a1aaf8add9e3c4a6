//! Telling when the JVM has delivered all its queued events.
//!
//! The JVM drops its queue at exit. A replay would recover the methods in it, but costs as much as all their events
//! together did. So we first give the thread that delivers them a moment to finish.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::procfs;

const PATIENCE: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Backlog {
    /// The delivering thread, and its folder in `/proc`.
    deliverer: Mutex<Option<(ThreadId, String)>>,
    delivered: AtomicU64,
}

impl Backlog {
    /// To be called for each new method that came through the queue, on the thread that delivers it.
    pub fn note_delivery(&self) {
        self.delivered.fetch_add(1, Ordering::Relaxed);
        thread_local!(static ID: ThreadId = thread::current().id());
        let (mut deliverer, id) = (self.deliverer.lock(), ID.with(|id| *id));
        if deliverer.as_ref().is_none_or(|&(known, _)| known != id) {
            // The link is right even if /proc is another namespace's, but Linux has it only since 3.17.
            let task = fs::read_link("/proc/thread-self")
                .map_or_else(|_| format!("self/task/{}", nix::unistd::gettid()), |task| task.display().to_string());
            *deliverer = Some((id, task));
        }
    }

    /// Waits briefly for the queue to empty, and says whether it did.
    ///
    /// The thread also sleeps while the world is stopped, so `pass_safepoint` must wait for that to end.
    pub fn drain(&self, pass_safepoint: impl Fn()) -> bool {
        let Some((_, task)) = self.deliverer.lock().clone() else { return false };
        let deadline = Instant::now() + PATIENCE;
        let mut asleep_at = None;
        while Instant::now() < deadline {
            let Some(is_asleep) = procfs::state(&task).map(|state| state == 'S') else { return false };
            let now_asleep_at = is_asleep.then(|| self.delivered.load(Ordering::Relaxed));
            if is_asleep && now_asleep_at == asleep_at {
                return true;
            }
            asleep_at = now_asleep_at;
            pass_safepoint();
            thread::sleep(POLL_INTERVAL);
        }
        false
    }
}
