//! The feature that notes when the garbage collector runs.
//!
//! The collector's events come while the world is stopped, so the feature does little more than
//! note the time.

use super::recordings::Recordings;
use crate::formats::protocol::sampling::Note;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::atomic_time::AtomicTime;
use super::feature::{Context, Feature};
use super::jvmti::{Capability, EntryPoint, Jvmti, JvmtiError, JvmtiEvent};
use super::session::Session;
use crate::base::Time;
use crate::formats::meta::Pause;
use crate::formats::protocol::options::Options;
use crate::sys::clock;

/// The poller thread is woken after each pause, so only a starved one lets this many pile up.
const MOST_UNRECORDED_PAUSES: usize = 256;

/// Each announcement costs a recording a round.
const SHORTEST_ANNOUNCED_GAP: Duration = Duration::from_millis(2);

/// What the events have told of the collector.
pub struct Collections {
    jvm: Jvmti,
    recordings: &'static Recordings,
    is_in_progress: AtomicBool,
    last_start: AtomicTime,
    /// The list never grows, and its lock is held only to add or take one pause.
    unrecorded: Mutex<VecDeque<Pause>>,
    last_end: AtomicTime,
    end_before_last: AtomicTime,
}

impl Feature for Collections {
    fn enable_events(&self, _: &Options, _: EntryPoint) -> Result<(), JvmtiError> {
        self.jvm
            .add_capabilities(&[Capability::GenerateGarbageCollectionEvents])?;
        // In this order, we never hear of the start of a collection without hearing of its end.
        self.jvm.enable(JvmtiEvent::GarbageCollectionFinish)?;
        self.jvm.enable(JvmtiEvent::GarbageCollectionStart)
    }

    fn poll(&self, session: &Session) -> Duration {
        self.record_remaining(session);
        Duration::MAX
    }

    fn record_remaining(&self, session: &Session) {
        // The poller of a session that has ended must not take the next session's pauses.
        while session.is_recording()
            && let Some(pause) = self.take_pause()
        {
            session.record(|recorder, _| recorder.add_note(pause));
        }
    }

    fn disable_events(&self) {
        self.jvm.disable(JvmtiEvent::GarbageCollectionStart);
        self.jvm.disable(JvmtiEvent::GarbageCollectionFinish);
        self.is_in_progress.store(false, Ordering::Relaxed);
    }

    fn clean_up(&self) {
        self.unrecorded.lock().clear();
        self.last_end.store(Time::ORIGIN);
        self.end_before_last.store(Time::ORIGIN);
    }
}

impl Collections {
    pub fn new(context: &Context, recordings: &'static Recordings) -> Self {
        Self {
            jvm: context.jvm,
            recordings,
            is_in_progress: AtomicBool::default(),
            last_start: AtomicTime::default(),
            unrecorded: Mutex::new(VecDeque::with_capacity(MOST_UNRECORDED_PAUSES)),
            last_end: AtomicTime::default(),
            end_before_last: AtomicTime::default(),
        }
    }

    pub fn on_start(&self) {
        let now = clock::now();
        if now.since(self.last_start.load()) > SHORTEST_ANNOUNCED_GAP {
            self.recordings.announce_collection();
        }
        self.last_start.store(now);
        self.is_in_progress.store(true, Ordering::Relaxed);
    }

    pub fn on_finish(&self, session: Option<&Session>) {
        self.end_before_last.store(self.last_end.load());
        let (from, until) = (self.last_start.load(), clock::now());
        self.last_end.store(until);
        // Events that went on during the collection have not told of its start.
        let is_whole = self.is_in_progress.swap(false, Ordering::Relaxed);
        if is_whole {
            self.recordings.tell(&Note::Pause(from..until));
            // What is sampled from now on is in doubt until a recording has seen that the pause is over.
            if until.since(from) > SHORTEST_ANNOUNCED_GAP {
                self.recordings.announce_collection();
            }
        }
        if let Some(session) = session {
            let mut unrecorded = self.unrecorded.lock();
            if is_whole && unrecorded.len() < MOST_UNRECORDED_PAUSES {
                unrecorded.push_back(Pause { from, until });
            }
            drop(unrecorded);
            session.queue.wake_poller();
        }
    }

    fn take_pause(&self) -> Option<Pause> {
        self.unrecorded.lock().pop_front()
    }

    pub fn is_in_progress(&self) -> bool {
        self.is_in_progress.load(Ordering::Relaxed)
    }

    /// `Time::ORIGIN` until two collections have ended.
    pub fn end_before_last(&self) -> Time {
        self.end_before_last.load()
    }

    /// When the last collection ended. `None` if none has ended during the session.
    pub fn last_end(&self) -> Option<Time> {
        Some(self.last_end.load()).filter(|&end| end != Time::ORIGIN)
    }
}
