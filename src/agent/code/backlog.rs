//! Telling when the JVM has delivered all its queued events.
//!
//! The JVM's Service Thread delivers events about code some time after the code has begun to run,
//! and they carry no time. Nothing exports its queue, but the thread is idle only when that is
//! empty. The thread also sleeps on locks, and while the world is stopped, which `idle_place` tells
//! apart.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::idle_place::{Idleness, Observation, SleepingPlaces};
use crate::agent::jvmti::Jvmti;
use crate::base::{Tid, Time};
use crate::sys::{clock, procfs};

const TIMEOUT: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_micros(50);
/// The JVM may start its Service Thread just after VMInit, so we search more than once. But if it
/// has none, we must not list its threads for ever.
const MOST_SEARCHES: u64 = 50;

#[derive(Default)]
pub struct EventBacklog {
    service_thread: OnceLock<Tid>,
    searches: AtomicU64,
    sleeping_places: Mutex<SleepingPlaces>,
    confuses_waits: AtomicBool,
    /// How many callbacks for queued events have begun, and how many have returned.
    deliveries_begun: AtomicU64,
    deliveries_returned: AtomicU64,
}

/// Counts a callback as returned when it is dropped.
pub struct Delivery<'a>(&'a EventBacklog);

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        self.0.deliveries_returned.fetch_add(1, Ordering::Release);
    }
}

impl EventBacklog {
    /// The callback for a queued event must hold the result. The thread may sleep on a lock of ours
    /// in the callback, which would otherwise pass for an empty queue.
    pub fn begin_delivery(&self) -> Delivery<'_> {
        self.deliveries_begun.fetch_add(1, Ordering::Release);
        Delivery(self)
    }

    /// Whether the queue is empty, provided that no collection is in progress.
    pub fn seems_empty(&self, end_of_last_collection: Time) -> bool {
        let deliveries = self.deliveries_if_idle(Idleness::Sure, end_of_last_collection);
        deliveries.is_some()
    }

    /// Whether the queue also seems empty while the Service Thread is held at a safepoint.
    pub fn confuses_waits(&self) -> bool {
        self.confuses_waits.load(Ordering::Relaxed)
    }

    /// Waits briefly for the queue to empty, and says whether it did.
    ///
    /// The JVM drops its queue at exit. A replay would recover the methods in it, but costs as much
    /// as all their events together did.
    pub fn wait_until_empty(&self, jvm: Jvmti) -> bool {
        let start = clock::now();
        let mut earlier_deliveries = None;
        while self.service_thread().is_some() && clock::now().since(start) < TIMEOUT {
            // Seeing the thread asleep once proves nothing, since the world may be stopped. The
            // thread must still be asleep, having delivered nothing, after the world has gone on.
            // `Likely` is enough here, because a short program ends before we could be sure.
            let deliveries = self.deliveries_if_idle(Idleness::Likely, start);
            if deliveries.is_some() && deliveries == earlier_deliveries {
                return true;
            }
            earlier_deliveries = deliveries;
            jvm.pass_safepoint();
            thread::sleep(POLL_INTERVAL);
        }
        false
    }

    /// How many events there have been, if the Service Thread is idle outside our callbacks.
    /// `occasion` is as in a [`Observation`].
    fn deliveries_if_idle(&self, at_least: Idleness, occasion: Time) -> Option<u64> {
        let returned = self.deliveries_returned.load(Ordering::Acquire);
        let is_idle = self.idleness(self.service_thread()?, occasion) >= at_least;
        if is_idle && self.deliveries_begun.load(Ordering::Acquire) == returned {
            Some(returned)
        } else {
            None
        }
    }

    fn idleness(&self, tid: Tid, occasion: Time) -> Idleness {
        let thread = procfs::own_thread(tid);
        match procfs::blocked_call(&thread) {
            Ok(call) => self.sleeping_places.lock().update(&Observation {
                stack_pointer: call.map(|call| call.stack_pointer),
                time: clock::now(),
                occasion,
            }),
            // A process with file capabilities may not read even its own threads' calls. Any sleep
            // must then pass for idleness, which is why our callers poll twice.
            Err(_) if procfs::is_asleep(&thread) => {
                self.confuses_waits.store(true, Ordering::Relaxed);
                Idleness::Sure
            }
            Err(_) => Idleness::Busy,
        }
    }

    pub fn service_thread(&self) -> Option<Tid> {
        if let Some(&known) = self.service_thread.get() {
            return Some(known);
        }
        if self.searches.fetch_add(1, Ordering::Relaxed) >= MOST_SEARCHES {
            return None;
        }
        // The JVM starts the thread before any Java code can start one of the same name, so the
        // first is the right one.
        let name_of = |tid| procfs::thread_name(procfs::own_thread(tid));
        let mut threads = procfs::thread_ids("self").into_iter();
        let found = threads.find(|&tid| name_of(tid).as_deref() == Some("Service Thread"))?;
        Some(*self.service_thread.get_or_init(|| found))
    }
}
