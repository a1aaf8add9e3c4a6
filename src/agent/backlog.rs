//! Telling when the JVM has delivered all its queued events.
//!
//! The JVM's Service Thread delivers events about code some time after the code has begun to run,
//! and they carry no time. Nothing exports its queue, but the thread sleeps only when that is
//! empty, or while the world is stopped.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::sys::procfs;

const PATIENCE: Duration = Duration::from_millis(100);
/// The JVM may start its Service Thread just after VMInit. If it has none, we must not list its
/// threads for ever.
const MOST_SEARCHES: u64 = 50;
const POLL_INTERVAL: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Backlog {
    /// The Service Thread's folder in `/proc`.
    service_thread: OnceLock<String>,
    searches: AtomicU64,
    /// How many callbacks for queued events have begun, and how many have returned.
    begun: AtomicU64,
    returned: AtomicU64,
}

/// Counts a callback as returned when it is dropped.
pub struct Delivery<'a>(&'a Backlog);

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        self.0.returned.fetch_add(1, Ordering::Release);
    }
}

impl Backlog {
    /// To be held during the callback for a queued event, in which the thread may sleep on a lock
    /// of ours.
    pub fn delivering(&self) -> Delivery<'_> {
        self.begun.fetch_add(1, Ordering::Release);
        Delivery(self)
    }

    /// Whether the queue is empty, provided that the world is not stopped.
    pub fn looks_empty(&self) -> bool {
        self.deliveries_if_asleep().is_some()
    }

    /// Waits briefly for the queue to empty, and says whether it did. `pass_safepoint` must wait
    /// for the world to go on.
    ///
    /// The JVM drops its queue at exit. A replay would recover the methods in it, but costs as much
    /// as all their events together did.
    pub fn drain(&self, pass_safepoint: impl Fn()) -> bool {
        let deadline = Instant::now() + PATIENCE;
        let mut earlier = None;
        while self.service_thread().is_some() && Instant::now() < deadline {
            let deliveries = self.deliveries_if_asleep();
            if deliveries.is_some() && deliveries == earlier {
                return true;
            }
            earlier = deliveries;
            pass_safepoint();
            thread::sleep(POLL_INTERVAL);
        }
        false
    }

    /// How many events there have been, if the Service Thread is asleep outside our callbacks.
    fn deliveries_if_asleep(&self) -> Option<u64> {
        let returned = self.returned.load(Ordering::Acquire);
        let is_asleep = procfs::state(self.service_thread()?)? == 'S';
        (is_asleep && self.begun.load(Ordering::Acquire) == returned).then_some(returned)
    }

    /// The JVM starts the thread before any Java code can start one of the same name.
    fn service_thread(&self) -> Option<&String> {
        let is_service_thread =
            |thread: &String| procfs::thread_name(thread).as_deref() == Some("Service Thread");
        if self.service_thread.get().is_none()
            && self.searches.fetch_add(1, Ordering::Relaxed) < MOST_SEARCHES
        {
            let found = procfs::threads("self").find(is_service_thread)?;
            return Some(self.service_thread.get_or_init(|| found));
        }
        self.service_thread.get()
    }
}
