//! The wall-clock time of virtual threads that are on no carrier. A carrier's own samples have the rest of their time.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;

use super::buffers::{BufferedEvent, Buffers};
use super::containers::{are_all_tracked, choose_virtual_threads};
use super::spans::SPAN_LOGS;
use super::{EventSource, Pace};
use crate::agent::feature::Context;
use crate::agent::hotspot::continuations::{
    FIRST_RELEASE_WITH_VIRTUAL_THREADS, VIRTUAL_THREAD, copy_unmounted,
};
use crate::agent::jvmti::{Field, JThread, LocalFrame};
use crate::formats::protocol::sampling::JavaEventConfig;
use crate::model::{JavaEventKind, ThreadState};

const THREADS_PER_POLL: usize = 12;
/// The polls take at most one part in this many of a core.
const PAUSE_FACTOR: u32 = 150;

/// The names that `VirtualThread` has for the states of a thread on no carrier. Their numbers differ between updates.
const STATES: [(&CStr, ThreadState); 10] = [
    (c"PARKED", ThreadState::Parked),
    (c"TIMED_PARKED", ThreadState::Parked),
    (c"BLOCKED", ThreadState::Blocked),
    (c"WAIT", ThreadState::Waiting),
    (c"TIMED_WAIT", ThreadState::Waiting),
    (c"STARTED", ThreadState::Runnable),
    (c"RUNNABLE", ThreadState::Runnable),
    (c"UNPARKED", ThreadState::Runnable),
    (c"UNBLOCKED", ThreadState::Runnable),
    (c"YIELDED", ThreadState::Runnable),
];
static STATE: Field = VIRTUAL_THREAD.field(c"state", c"I");

/// `None` for a thread that runs, is switching, or has ended.
pub fn unmounted_state(frame: LocalFrame, thread: JThread) -> Option<ThreadState> {
    static NUMBERS: OnceLock<[Option<i32>; STATES.len()]> = OnceLock::new();
    let number = frame
        .jvm
        .is_virtual(thread)
        .then(|| frame.int_in(thread.as_object(), &STATE))??;
    let numbers =
        NUMBERS.get_or_init(|| STATES.map(|(name, _)| frame.static_int(&VIRTUAL_THREAD, name)));
    Some(STATES[numbers.iter().position(|&other| other == Some(number))?].1)
}

pub struct UnmountedThreads {
    context: &'static Context,
    buffers: &'static Buffers,
    /// `None` while no recording wants them. Only the holder of the hub's lock takes this one.
    polls: Mutex<Option<Polls>>,
}

struct Polls {
    pace: Pace,
    has_told_of_untracked: bool,
}

impl UnmountedThreads {
    pub fn new(context: &'static Context, buffers: &'static Buffers) -> Self {
        Self {
            context,
            buffers,
            polls: Mutex::default(),
        }
    }

    /// Says whether any virtual thread is hidden from us.
    fn sample(&self, frame: LocalFrame, elapsed: Duration) -> bool {
        if !self.context.hotspot.has_virtual_threads(frame) {
            return false;
        }
        for (thread, weight) in choose_virtual_threads(frame, THREADS_PER_POLL) {
            if let Some(state) = unmounted_state(frame, thread)
                && let Some(frozen) = copy_unmounted(frame, thread)
                && self.buffers.claim_room()
            {
                let mut buffered = BufferedEvent::new(JavaEventKind::Unmounted {
                    state,
                    elapsed: elapsed.mul_f64(weight),
                });
                buffered.event.frozen = frozen;
                buffered.event.spans = SPAN_LOGS.of_unmounted(frame, thread);
                buffered.event.virtual_thread =
                    Some(frame.jvm.thread_name(thread).unwrap_or_default());
                self.buffers.push(buffered);
            }
        }
        !are_all_tracked(frame)
    }

    fn run(&self, polls: &mut Polls) -> bool {
        let mut has_untracked = false;
        polls.pace.run(|elapsed| {
            has_untracked = self
                .context
                .jvm
                .with_frame(|frame| self.sample(frame, elapsed))
                == Some(true);
        });
        has_untracked
    }
}

impl EventSource for UnmountedThreads {
    fn switch(&self, earlier: JavaEventConfig, wanted: JavaEventConfig) -> Result<(), String> {
        if wanted.unmounted_interval != earlier.unmounted_interval
            && self.context.version.release >= FIRST_RELEASE_WITH_VIRTUAL_THREADS
        {
            *self.polls.lock() = wanted.unmounted_interval.map(|interval| Polls {
                pace: Pace::new(PAUSE_FACTOR, interval),
                has_told_of_untracked: false,
            });
        }
        Ok(())
    }

    fn poll(&self) -> Result<(), String> {
        if let Some(polls) = &mut *self.polls.lock()
            && polls.pace.time_until_due().is_zero()
            && self.run(polls)
            && !std::mem::replace(&mut polls.has_told_of_untracked, true)
        {
            return Err("parked virtual threads are missing from wall unless an executor has started them. Start the JVM with -Djdk.trackAllThreads=true".to_owned());
        }
        Ok(())
    }

    fn time_until_due(&self) -> Duration {
        self.polls
            .lock()
            .as_ref()
            .map_or(Duration::MAX, |polls| polls.pace.time_until_due())
    }

    fn settle(&self) {
        if let Some(polls) = &mut *self.polls.lock() {
            self.run(polls);
        }
    }
}
