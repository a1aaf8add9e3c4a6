//! The waits for locks that have not ended, and the deadlocks among them.

use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::buffers::{BufferedEvent, Buffers};
use super::wait_starts::{self, Untold, WaitStarts};
use super::waiters::{Lock, ThreadScan, Waiter};
use super::{EventSource, Pace};
use crate::agent::feature::Context;
use crate::base::Time;
use crate::formats::protocol::sampling::{JavaEvent, JavaEventConfig};
use crate::hotspot::known_bugs::Operation;
use crate::model::{JavaEventKind, JavaFrame};
use crate::sys::clock;

const SCAN_INTERVAL: Duration = Duration::from_secs(1);
/// No event tells when a park ends that began before our hook was there. While there is one, scans are this far apart.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);
/// The scans take at most one part in this many of a core.
const PAUSE_FACTOR: u32 = 400;
const VIRTUAL_THREADS_PER_SCAN: usize = 256;
/// No longer cycle is followed, and no more cycles are told.
const LONGEST_CYCLE: usize = 64;
const MOST_CYCLES: usize = 8;

pub struct LongWaits {
    context: &'static Context,
    buffers: &'static Buffers,
    starts: &'static WaitStarts,
    /// `None` while no recording wants them. Only the holder of the hub's lock takes this one.
    scans: Mutex<Option<Scans>>,
}

struct Scans {
    pace: Pace,
    /// `None` if only deadlocks are wanted.
    threshold: Option<Duration>,
    /// The last part of each wait, by its thread's id and its start. On old JVMs, taking a stack again would stop the world.
    parts: LastParts,
}

type LastParts = FxHashMap<(i64, Time), JavaEvent<Vec<JavaFrame>>>;

impl EventSource for LongWaits {
    fn switch(&self, _: JavaEventConfig, wanted: JavaEventConfig) -> Result<(), String> {
        *self.scans.lock() = wanted.deadlocks.then(|| Scans {
            pace: Pace::new(PAUSE_FACTOR, SCAN_INTERVAL),
            threshold: wanted.lock_threshold,
            parts: FxHashMap::default(),
        });
        Ok(())
    }

    fn poll(&self) -> Result<(), String> {
        if self.time_until_due().is_zero() {
            self.scan(false);
        }
        Ok(())
    }

    fn time_until_due(&self) -> Duration {
        self.scans
            .lock()
            .as_ref()
            .map_or(Duration::MAX, |scans| scans.pace.time_until_due())
    }

    fn settle(&self) {
        self.scan(true);
    }
}

impl LongWaits {
    pub fn new(
        context: &'static Context,
        buffers: &'static Buffers,
        starts: &'static WaitStarts,
    ) -> Self {
        Self {
            context,
            buffers,
            starts,
            scans: Mutex::default(),
        }
    }

    fn scan(&self, takes_all: bool) {
        let Some(Scans {
            pace,
            threshold,
            parts,
        }) = &mut *self.scans.lock()
        else {
            return;
        };
        let mut has_unhooked = false;
        pace.run(|_| {
            wait_starts::forget_ended_threads();
            self.context.jvm.with_frame(|frame| {
                let scan = ThreadScan::of(self.context, frame, VIRTUAL_THREADS_PER_SCAN)?;
                let waiters = scan.waiters();
                // A part of a wait must not be told before the wait has passed the threshold.
                if threshold.is_some_and(|least| {
                    takes_all || clock::now().since(self.starts.last_checkpoint()) >= least
                }) {
                    has_unhooked = self.tell_parts(&scan, &waiters, takes_all, parts);
                }
                self.tell_deadlocks(&scan, &waiters);
                Some(())
            });
        });
        if has_unhooked {
            pace.earliest = clock::now() + SHORT_INTERVAL;
        }
    }

    /// Says whether any thread is in a park that is older than our hook.
    fn tell_parts<'frame>(
        &self,
        scan: &ThreadScan<'frame>,
        waiters: &[Waiter<'frame>],
        takes_all: bool,
        parts: &mut LastParts,
    ) -> bool {
        let follows_monitors = self
            .context
            .version
            .bug_in(Operation::FollowMonitors)
            .is_none();
        let now = clock::now();
        let due = self.starts.checkpoint(now, takes_all);
        let mark_of = |waiter: &Waiter| {
            wait_starts::last_mark(self.context.jvm, waiter.thread, scan.tid_of(waiter.thread))
        };
        let is_parked = |waiter: &Waiter| matches!(waiter.lock, Lock::Parked(..));
        let followed = waiters
            .iter()
            .filter(|waiter| follows_monitors || is_parked(waiter));
        let long_waits = Vec::from_iter(followed.filter_map(|waiter| {
            let mark = mark_of(waiter);
            let untold = due(mark)?;
            Some((
                waiter,
                mark,
                untold,
                (scan.id_of(waiter.thread), untold.wait_start),
            ))
        }));

        let mut known = std::mem::take(parts);
        let new = Vec::from_iter(
            long_waits
                .iter()
                .filter(|(.., key)| !known.contains_key(key)),
        );
        let first_part = |lock| JavaEventKind::Wait {
            class: scan.class_of(lock),
            duration: Duration::ZERO,
            stands_for: Duration::ZERO,
            count: 0.0,
        };
        let events = scan.events_of(
            new.iter()
                .map(|(waiter, ..)| (waiter.thread, first_part(waiter.lock))),
        );
        known.extend(
            new.iter()
                .zip(events)
                .map(|((.., key), buffered)| (*key, buffered.event)),
        );

        let mut has_unhooked = false;
        for (waiter, mark, untold, key) in long_waits {
            // A thread shows its lock a moment before it marks the start of its wait.
            let Some(mut part) = known.remove(&key).filter(|_| mark_of(waiter) == mark) else {
                continue;
            };
            has_unhooked |= is_parked(waiter) && part.frozen.is_empty() && mark < untold.wait_start;
            set_times(&mut part, untold, waiter.weight, now);
            if self.buffers.claim_room() {
                self.buffers.push(BufferedEvent::from(part.clone()));
            }
            parts.insert(key, part);
        }
        has_unhooked
    }

    fn tell_deadlocks<'frame>(&self, scan: &ThreadScan<'frame>, waiters: &[Waiter<'frame>]) {
        let mut visited = FxHashSet::default();
        // Most waiters wait for one of a few locks.
        let mut locks: Vec<Lock> = Vec::new();
        for waiter in waiters {
            if locks.len() < LONGEST_CYCLE
                && !locks.iter().any(|&lock| scan.is_same(lock, waiter.lock))
            {
                locks.push(waiter.lock);
            }
        }
        let cycles = locks
            .into_iter()
            .filter_map(|lock| cycle_behind(scan, lock, &mut visited));
        for cycle in cycles.take(MOST_CYCLES) {
            let event_of = |(position, waiter): (usize, &Waiter<'frame>)| {
                let kind = JavaEventKind::Deadlocked {
                    class: scan.class_of(waiter.lock),
                    thread: self
                        .context
                        .jvm
                        .thread_name(waiter.thread)
                        .unwrap_or_default(),
                    position: position as u8,
                    count: cycle.len() as u8,
                };
                (waiter.thread, kind)
            };
            let events = scan.events_of(cycle.iter().enumerate().map(event_of));
            // The links were read one after the other, so together they may never have held.
            let still_holds = |(waiter, next): (&Waiter<'frame>, &Waiter)| {
                scan.lock_awaited_by(waiter.thread)
                    .is_some_and(|lock| scan.is_same(lock, waiter.lock))
                    && scan
                        .holder_of(waiter.lock)
                        .is_some_and(|holder| scan.id_of(holder) == scan.id_of(next.thread))
            };
            if cycle
                .iter()
                .zip(cycle.iter().cycle().skip(1))
                .all(still_holds)
                && self.buffers.claim_room()
            {
                events
                    .into_iter()
                    .for_each(|event| self.buffers.push(event));
            }
        }
    }
}

/// Follows a lock to its holder, that one to the lock which it waits for, and so on. A cycle starts with its oldest thread.
fn cycle_behind<'frame>(
    scan: &ThreadScan<'frame>,
    mut lock: Lock<'frame>,
    visited: &mut FxHashSet<i64>,
) -> Option<Vec<Waiter<'frame>>> {
    let mut path: Vec<Waiter> = Vec::new();
    while path.len() < LONGEST_CYCLE {
        let thread = scan.holder_of(lock)?;
        let id = scan.id_of(thread);
        if !visited.insert(id) {
            let mut cycle = path.split_off(
                path.iter()
                    .position(|waiter| scan.id_of(waiter.thread) == id)?,
            );
            let oldest =
                (0..cycle.len()).min_by_key(|&position| scan.id_of(cycle[position].thread))?;
            cycle.rotate_left(oldest);
            // A thread that has just got its lock still seems to wait for it.
            return (cycle.len() > 1).then_some(cycle);
        }
        lock = scan.lock_awaited_by(thread)?;
        path.push(Waiter {
            thread,
            weight: 1.0,
            lock,
        });
    }
    None
}

/// Makes `part` stand for the untold part of a wait, up to `now`. Only a wait's first part counts as a wait.
fn set_times<Stack>(part: &mut JavaEvent<Stack>, untold: Untold, weight: f64, now: Time) {
    part.time = now;
    if let JavaEventKind::Wait {
        duration,
        stands_for,
        count,
        ..
    } = &mut part.kind
    {
        *duration = now.since(untold.wait_start);
        *stands_for = now.since(untold.since).mul_f64(weight);
        *count = if untold.is_whole() { weight } else { 0.0 };
    }
}
