//! Telling when the JVM has delivered all its queued events.
//!
//! The JVM drops its queue at exit. A replay would recover the methods in it, but costs as much as all their events
//! together did. So we first give the thread that delivers them a moment to finish.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PATIENCE: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Backlog {
    /// The delivering thread, and its folder in `/proc`.
    deliverer: Mutex<Option<(ThreadId, PathBuf)>>,
    delivered: AtomicU64,
}

impl Backlog {
    /// To be called for each event that came through the queue, on the thread that delivers it.
    pub fn note_delivery(&self) {
        self.delivered.fetch_add(1, Ordering::Relaxed);
        let (mut deliverer, id) = (self.deliverer.lock(), thread::current().id());
        if deliverer.as_ref().is_none_or(|&(known, _)| known != id) {
            // The link is right even if /proc is another namespace's, but Linux has it only since 3.17.
            let task = fs::read_link("/proc/thread-self")
                .unwrap_or_else(|_| format!("self/task/{}", nix::unistd::gettid()).into());
            *deliverer = Some((id, Path::new("/proc").join(task)));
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
            let Ok(stat) = fs::read_to_string(task.join("stat")) else { return false };
            let is_asleep = stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('S'));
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
