//! What the holder of a lock does while others wait for it.
//!
//! Taking another thread's stack takes a moment, in which the lock may be released and taken again. A release wakes a waiter. So a
//! stack counts only if the same thread holds the lock afterwards, and its waiters have slept throughout.

use std::time::Duration;

use parking_lot::Mutex;

use super::buffers::{BufferedEvent, Buffers};
use super::spans::SPAN_LOGS;
use super::unmounted::unmounted_state;
use super::waiters::{ThreadScan, Waiter};
use super::{EventSource, Pace, draw_fraction};
use crate::agent::cpu_clocks::CpuClock;
use crate::agent::feature::Context;
use crate::agent::hotspot::FIRST_RELEASE_WITH_STACK_HANDSHAKES;
use crate::base::Tid;
use crate::formats::protocol::sampling::JavaEventConfig;
use crate::model::{JavaEventKind, ThreadState};
use crate::sys::procfs;

const POLL_INTERVAL: Duration = Duration::from_millis(8);
/// The polls take at most one part in this many of a core.
const PAUSE_FACTOR: u32 = 40;
const VIRTUAL_THREADS_PER_POLL: usize = 32;
const DRAWS_PER_POLL: u32 = 4;

pub struct LockHolders {
    context: &'static Context,
    buffers: &'static Buffers,
    /// `None` while no recording wants them. Only the holder of the hub's lock takes this one.
    pace: Mutex<Option<Pace>>,
}

impl EventSource for LockHolders {
    fn switch(&self, earlier: JavaEventConfig, wanted: JavaEventConfig) -> Result<(), String> {
        if wanted.holders != earlier.holders {
            *self.pace.lock() = wanted
                .holders
                .then(|| Pace::new(PAUSE_FACTOR, POLL_INTERVAL));
        }
        Ok(())
    }

    fn poll(&self) -> Result<(), String> {
        if let Some(pace) = self
            .pace
            .lock()
            .as_mut()
            .filter(|pace| pace.time_until_due().is_zero())
        {
            pace.run(|elapsed| {
                self.context.jvm.with_frame(|frame| {
                    let scan = ThreadScan::of(self.context, frame, VIRTUAL_THREADS_PER_POLL)?;
                    self.sample(&scan, elapsed);
                    Some(())
                });
            });
        }
        Ok(())
    }

    fn time_until_due(&self) -> Duration {
        self.pace
            .lock()
            .as_ref()
            .map_or(Duration::MAX, Pace::time_until_due)
    }
}

impl LockHolders {
    pub fn new(context: &'static Context, buffers: &'static Buffers) -> Self {
        Self {
            context,
            buffers,
            pace: Mutex::default(),
        }
    }

    /// Draws waiters by their weights, and samples the holders of their locks. So the cost does not grow with the number of locks.
    fn sample(&self, scan: &ThreadScan, elapsed: Duration) {
        let waiters = scan.waiters();
        let total: f64 = waiters.iter().map(|waiter| waiter.weight).sum();
        let draws = if self.context.version.release < FIRST_RELEASE_WITH_STACK_HANDSHAKES {
            1
        } else {
            DRAWS_PER_POLL
        };
        // The first waiter that is drawn for a lock stands for them all.
        let mut drawn: Vec<(Waiter, u32)> = Vec::new();
        for _ in 0..draws {
            let mut left = total * draw_fraction();
            let is_drawn = |waiter: &&Waiter| {
                left -= waiter.weight;
                left < 0.0
            };
            let Some(&waiter) = waiters.iter().find(is_drawn) else {
                return;
            };
            match drawn
                .iter_mut()
                .find(|(other, _)| scan.is_same(other.lock, waiter.lock))
            {
                Some((_, count)) => *count += 1,
                None => drawn.push((waiter, 1)),
            }
        }
        for (chosen, count) in drawn {
            let of_lock = Vec::from_iter(
                waiters
                    .iter()
                    .copied()
                    .filter(|waiter| scan.is_same(waiter.lock, chosen.lock)),
            );
            self.tell_holder(
                scan,
                chosen,
                &of_lock,
                elapsed.mul_f64(total) * count / draws,
            );
        }
    }

    fn tell_holder(&self, scan: &ThreadScan, chosen: Waiter, waiters: &[Waiter], delay: Duration) {
        let (lock, waiter) = (chosen.lock, scan.tid_of(chosen.thread));
        let kind = JavaEventKind::Holding {
            class: scan.class_of(lock),
            delay,
            waiter,
        };
        let with_stack = || {
            let before = sleep_of(scan, waiters)?;
            let holder = scan.holder_of(lock)?;
            let event = scan.events_of([(holder, kind.clone())].into_iter()).pop()?;
            let still_holds = scan.id_of(scan.holder_of(lock)?) == scan.id_of(holder);
            (still_holds && sleep_of(scan, waiters)? == before).then_some(event)
        };
        if self.buffers.claim_room() {
            let mut buffered = with_stack().unwrap_or_else(|| {
                let mut unknown = BufferedEvent::new(kind.clone());
                unknown.event.tid = Tid(std::process::id());
                unknown
            });
            buffered.event.spans = SPAN_LOGS.of_unmounted(scan.frame, chosen.thread);
            self.buffers.push(buffered);
        }
    }
}

/// The CPU time that these threads have had, if all of them are asleep.
fn sleep_of(scan: &ThreadScan, waiters: &[Waiter]) -> Option<Duration> {
    let time_of = |waiter: &Waiter| match scan.tid_of(waiter.thread) {
        Some(tid) => procfs::is_asleep(procfs::own_thread(tid))
            .then(|| CpuClock::Exact.time_of_thread(tid))?,
        None => (unmounted_state(scan.frame, waiter.thread)? != ThreadState::Runnable)
            .then_some(Duration::ZERO),
    };
    waiters.iter().map(time_of).sum()
}
