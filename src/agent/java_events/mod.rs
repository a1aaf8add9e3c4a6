//! The feature for the events that only the JVM can tell of: `allocations`, waits for `locks`, `spans`, and
//! the `mounts` of virtual threads. Others are polled for: `long_waits` and deadlocks, the `holders` of locks, and `unmounted`
//! virtual threads. Each is an [`EventSource`], and is on only while some recording
//! wants it.
//!
//! A callback puts its event in a buffer of its own thread's (`buffers.rs`). Each recording's
//! thread for events (`subscription.rs`) empties the buffers now and then, for all recordings
//! (`hub.rs`).

mod allocations;
mod buffers;
mod containers;
mod heap_holders;
mod holders;
mod hub;
mod intervals;
mod locks;
mod long_waits;
mod mounts;
mod park_hook;
mod sample_points;
mod spans;
mod subscription;
mod survivors;
mod thinning;
mod unmounted;
mod wait_starts;
mod waiters;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use allocations::Allocations;
use buffers::{BufferedEvent, Buffers};
use hub::Hub;
use locks::Locks;
use mounts::Mounts;
use parking_lot::Mutex;
use spans::{SPAN_LOGS, Spans};
pub use subscription::SubscriptionThread;

use super::feature::{Context, Feature};
use super::jvmti::{JThread, Jvmti, Listeners, VmListener};
use crate::base::Time;
use crate::formats::protocol::sampling::JavaEventConfig;
use crate::sys::clock;
use crate::sys::clock::CpuStopwatch;
use crate::sys::cpu_budget::CpuBudget;

/// How long an exit waits for a sampler thread to finish what it is doing.
const EXIT_TIMEOUT: Duration = Duration::from_secs(6);
const DETACH_TIMEOUT: Duration = Duration::from_millis(100);

/// One kind of event. The hub calls these methods under its lock, and tells the recordings of each
/// error.
trait EventSource: Sync {
    /// Has the JVM send what `wanted` asks of this source, and no more. The last call's `wanted` is
    /// now `earlier`.
    fn switch(&self, earlier: JavaEventConfig, wanted: JavaEventConfig) -> Result<(), String>;

    /// Runs after each switch and in each round, on a thread that may call the JVM.
    fn poll(&self) -> Result<(), String> {
        Ok(())
    }

    /// When `poll` has more to do, if that is known.
    fn time_until_due(&self) -> Duration {
        Duration::MAX
    }

    /// Tells of what is still in progress. The thread may call the JVM.
    fn settle(&self) {}

    /// Sees the events of all sources up to `now`, before they are sent.
    fn before_sending(&self, _events: &mut [BufferedEvent], _wanted: JavaEventConfig, _now: Time) {}
}

pub struct JavaEvents {
    jvm: Jvmti,
    allocations: &'static Allocations,
    locks: &'static Locks,
    mounts: &'static Mounts,
    spans: &'static Spans,
    /// The JVM does not tell its phase to a thread that it does not know.
    has_vm_started: AtomicBool,
    /// Each of our threads has a clone while the JVM knows it.
    attached_threads: Arc<()>,
    /// This lock is held across calls into the JVM, and across waits for a recording. So the only
    /// threads of the JVM's that take it are those that start and end the JVM.
    hub: Mutex<Hub>,
}

impl Feature for JavaEvents {
    /// Recordings that have connected while the JVM started get their events from here on.
    fn on_vm_init(&self) {
        // A sampler thread that sees the JVM as started takes the lock, and may keep it until the
        // JVM takes new threads. The JVM does so only after this call, so we take the lock first.
        let mut hub = self.hub.lock();
        self.has_vm_started.store(true, Ordering::Relaxed);
        hub.switch_sources();
    }

    fn on_vm_death(&self) {
        if let Some(mut hub) = self.hub.try_lock_for(EXIT_TIMEOUT) {
            hub.finish_at_exit(self.jvm);
        }
        // The JVM's exit would wait 0.3 s for a thread that it knows, and that is in native code.
        let deadline = clock::now() + DETACH_TIMEOUT;
        while Arc::strong_count(&self.attached_threads) > 1 && clock::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn on_thread_start(&self, thread: JThread) {
        self.allocations.draw_first_sample(thread);
    }
}

impl JavaEvents {
    pub fn new(context: &'static Context) -> Self {
        let buffers: &Buffers = Box::leak(Box::new(Buffers::new(context)));
        let allocations: &Allocations = Box::leak(Box::new(Allocations::new(context, buffers)));
        let locks: &Locks = Box::leak(Box::new(Locks::new(context, buffers)));
        let mounts: &Mounts = Box::leak(Box::new(Mounts::new(context, buffers, locks)));
        let long_waits = Box::leak(Box::new(long_waits::LongWaits::new(
            context,
            buffers,
            &locks.starts,
        )));
        let holders = Box::leak(Box::new(holders::LockHolders::new(context, buffers)));
        let unmounted = Box::leak(Box::new(unmounted::UnmountedThreads::new(context, buffers)));
        let spans: &Spans = Box::leak(Box::new(Spans::new(context)));
        let hub = Hub::new(
            vec![
                allocations,
                locks,
                mounts,
                spans,
                long_waits,
                holders,
                unmounted,
            ],
            buffers,
            spans,
            &allocations.followed,
        );
        Self {
            jvm: context.jvm,
            allocations,
            locks,
            mounts,
            spans,
            has_vm_started: AtomicBool::default(),
            attached_threads: Arc::default(),
            hub: Mutex::new(hub),
        }
    }

    /// The listeners for all events, given the one for the events that are not this feature's.
    pub fn listeners_with(&self, vm: &'static dyn VmListener) -> Listeners {
        Listeners {
            vm,
            allocations: self.allocations,
            locks: self.locks,
            mounts: self.mounts,
            spans: &*SPAN_LOGS,
            classes: &self.spans.rewriter,
        }
    }

    /// For a thread of the JVM's, before it starts a sampler thread.
    pub fn note_phase(&self) {
        self.has_vm_started
            .fetch_or(self.jvm.is_in_live_phase(), Ordering::Relaxed);
    }

    pub fn must_keep_thread_events(&self) -> bool {
        self.allocations.must_keep_thread_events()
    }
}

/// A number from 0 up to `limit`, by chance. The clock's last digits would not do: on Arm and under some
/// hypervisors, the clock moves in steps of many nanoseconds.
fn draw_below(limit: u64) -> u64 {
    RandomState::new().hash_one(0) % limit
}

/// Paces a source that polls, and tells it how much time each poll stands for.
struct Pace {
    budget: CpuBudget,
    polled_at: Time,
    shortest_pause: Duration,
    earliest: Time,
}

impl Pace {
    /// The polls take one part in `parts` of a core, and on average are at least `shortest_pause` apart.
    fn new(parts: u32, shortest_pause: Duration) -> Self {
        Self {
            budget: CpuBudget::one_part_in(parts)
                .with_pauses(Duration::ZERO..=Duration::from_secs(2)),
            polled_at: clock::now(),
            shortest_pause,
            earliest: Time::ORIGIN,
        }
    }

    fn time_until_due(&self) -> Duration {
        self.budget
            .time_until_due()
            .max(self.earliest.since(clock::now()))
    }

    /// Calls `poll` with the time since the last call.
    fn run(&mut self, poll: impl FnOnce(Duration)) {
        let (now, cost) = (clock::now(), CpuStopwatch::start());
        poll(now.since(std::mem::replace(&mut self.polled_at, now)));
        self.budget.charge(cost.used(), now);
        // A fixed pause could lock on to a thread's own rhythm.
        self.earliest = now + self.shortest_pause.mul_f64(0.5 + draw_fraction());
    }
}

/// A number from 0 up to 1, by chance.
fn draw_fraction() -> f64 {
    const STEPS: u64 = 1 << f64::MANTISSA_DIGITS;
    draw_below(STEPS) as f64 / STEPS as f64
}
