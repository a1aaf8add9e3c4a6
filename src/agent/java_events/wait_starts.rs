//! When each thread began to wait for a lock, and how much of that wait has been told.
//!
//! A wait is told when it ends. One that lasts is also told in parts, at *checkpoints*: each tells of the waits that began before the
//! last one. So two times say for any wait where its untold part starts.

use std::sync::Arc;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use crate::agent::atomic_time::AtomicTime;
use crate::agent::jvmti::{JThread, Jvmti};
use crate::base::{Tid, Time};
use crate::sys::{clock, current_tid};

thread_local! {
    static OWN_MARK: Arc<AtomicTime> = {
        let mark = Arc::default();
        MARKS.write().get_or_insert_default().insert(current_tid(), Arc::clone(&mark));
        mark
    };
}

/// For each platform thread, when it last began or ended a wait. The lock is held only for a moment.
static MARKS: RwLock<Option<FxHashMap<Tid, Arc<AtomicTime>>>> = RwLock::new(None);

#[derive(Default)]
pub struct WaitStarts {
    /// No time counts before this.
    turned_on_at: AtomicTime,
    /// The waits that began before `told_if_before` have been told up to `told_until`.
    told_if_before: AtomicTime,
    told_until: AtomicTime,
}

/// The part of a wait that has not been told yet.
#[derive(Clone, Copy)]
pub struct Untold {
    pub wait_start: Time,
    pub since: Time,
}

impl Untold {
    pub fn is_whole(self) -> bool {
        self.since == self.wait_start
    }
}

/// Notes that the calling thread begins or ends a wait, and returns when it last did. A virtual thread keeps that time itself,
/// since it may end its wait on another carrier.
pub fn mark(jvm: Jvmti, virtual_thread: Option<JThread>) -> Time {
    let Some(thread) = virtual_thread else {
        return mark_platform_thread();
    };
    let earlier = jvm.time_stored_in(thread);
    jvm.store_time_in(thread, clock::now());
    earlier
}

pub fn mark_platform_thread() -> Time {
    let swap = |own: &Arc<AtomicTime>| {
        let earlier = own.load();
        own.store(clock::now());
        earlier
    };
    // A thread that is ending may have lost its mark already.
    OWN_MARK.try_with(swap).unwrap_or_else(|_| clock::now())
}

/// The last mark of any thread, which runs on the platform thread `tid`, if any.
pub fn last_mark(jvm: Jvmti, thread: JThread, tid: Option<Tid>) -> Time {
    let of_platform = tid.and_then(|tid| Some(MARKS.read().as_ref()?.get(&tid)?.load()));
    let of_virtual = jvm.is_virtual(thread).then(|| jvm.time_stored_in(thread));
    of_platform.max(of_virtual).unwrap_or_default()
}

pub fn forget_ended_threads() {
    if let Some(marks) = &mut *MARKS.write() {
        marks.retain(|_, mark| Arc::strong_count(mark) > 1);
    }
}

impl WaitStarts {
    pub fn turn_on(&self) {
        let now = clock::now();
        self.turned_on_at.store(now);
        self.told_if_before.store(Time::ORIGIN);
        // The first checkpoint is to tell of the waits that are in progress now.
        self.told_until.store(now.next());
    }

    pub fn last_checkpoint(&self) -> Time {
        self.told_until.load()
    }

    /// `mark` is the last of a thread that waits, or has just ended its wait.
    pub fn untold(&self, mark: Time) -> Untold {
        self.untold_by(mark, self.told_if_before.load(), self.told_until.load())
    }

    fn untold_by(&self, mark: Time, told_if_before: Time, told_until: Time) -> Untold {
        let wait_start = mark.max(self.turned_on_at.load());
        Untold {
            wait_start,
            since: if wait_start < told_if_before {
                told_until
            } else {
                wait_start
            },
        }
    }

    /// Makes a checkpoint at `now`. The result says for a thread's mark what the caller must tell, up to then.
    pub fn checkpoint(&self, now: Time, takes_all: bool) -> impl Fn(Time) -> Option<Untold> {
        let (told_if_before, told_until) = (self.told_if_before.load(), self.told_until.load());
        let limit = if takes_all { now } else { told_until };
        self.told_until.store(now);
        self.told_if_before.store(limit);
        move |mark| {
            Some(self.untold_by(mark, told_if_before, told_until))
                .filter(|untold| untold.wait_start < limit)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_parts_of_a_wait_add_up_to_it() {
        for (start, end) in [(0, 5), (0, 35), (3, 8), (3, 12), (3, 25), (12, 100)] {
            let starts = WaitStarts::default();
            starts.turn_on();
            let at = |seconds| starts.turned_on_at.load() + Duration::from_secs(seconds);
            let mark = if start == 0 { Time::ORIGIN } else { at(start) };
            let mut parts = Vec::new();
            for now in (10..end).step_by(10) {
                let due = starts.checkpoint(at(now), now == 50);
                parts.extend(
                    due(mark)
                        .filter(|_| start < now)
                        .map(|untold| (untold, at(now))),
                );
            }
            parts.push((starts.untold(mark), at(end)));
            let sum: Duration = parts
                .iter()
                .map(|(untold, until)| until.since(untold.since))
                .sum();
            assert_eq!(sum.as_secs(), end - start);
            assert_eq!(
                parts.iter().filter(|(untold, _)| untold.is_whole()).count(),
                1
            );
        }
    }
}
