//! The feature that notes when the garbage collector runs.
//!
//! Its events come while the world is stopped, so it does little more than note the time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::atomic_time::AtomicTime;
use super::code;
use super::feature::Feature;
use super::jvmti::{Capability, CollectionListener, Jvmti, JvmtiError, JvmtiEvent};
use super::lifecycle::Agent;
use super::session::{Session, SessionPlan};
use crate::base::Time;
use crate::formats::meta::Pause;
use crate::sys::clock;

/// The timer thread is woken after each pause, so only a starved one lets this many pile up.
const MOST_UNRECORDED_PAUSES: usize = 256;

pub struct CollectionsFeature;

impl Feature for CollectionsFeature {
    fn enable_events(&self, jvm: Jvmti, _plan: &SessionPlan) -> Result<(), JvmtiError> {
        jvm.add_capabilities(&[Capability::GenerateGarbageCollectionEvents])?;
        // In this order, we never hear of the start of a collection without hearing of its end.
        jvm.enable(JvmtiEvent::GarbageCollectionFinish)?;
        jvm.enable(JvmtiEvent::GarbageCollectionStart)
    }

    fn record_remaining(&self, _agent: &Agent, session: &Arc<Session>) {
        record_pauses(session);
    }

    fn events(&self) -> &'static [JvmtiEvent] {
        &[
            JvmtiEvent::GarbageCollectionStart,
            JvmtiEvent::GarbageCollectionFinish,
        ]
    }
}

/// What one session has seen of the collector.
pub struct CollectionsState {
    is_in_progress: AtomicBool,
    last_start: AtomicTime,
    /// It never grows, and is held only to add or take one pause.
    unrecorded: Mutex<VecDeque<Pause>>,
    last_end: AtomicTime,
    end_before_last: AtomicTime,
}

impl Default for CollectionsState {
    fn default() -> Self {
        Self {
            is_in_progress: AtomicBool::new(false),
            last_start: AtomicTime::new(),
            unrecorded: Mutex::new(VecDeque::with_capacity(MOST_UNRECORDED_PAUSES)),
            last_end: AtomicTime::new(),
            end_before_last: AtomicTime::new(),
        }
    }
}

/// Puts the pauses on record that have ended since the last call.
pub fn record_pauses(session: &Session) {
    while let Some(pause) = session.collections.take_pause() {
        session.record(|recorder, _| recorder.add_note(pause));
    }
}

impl CollectionsState {
    fn add_pause(&self, pause: Pause) {
        let mut unrecorded = self.unrecorded.lock();
        if unrecorded.len() < MOST_UNRECORDED_PAUSES {
            unrecorded.push_back(pause);
        }
    }

    fn take_pause(&self) -> Option<Pause> {
        self.unrecorded.lock().pop_front()
    }

    pub fn is_in_progress(&self) -> bool {
        self.is_in_progress.load(Ordering::Relaxed)
    }

    /// This is `Time::ORIGIN` until two have ended.
    pub fn end_before_last(&self) -> Time {
        self.end_before_last.load()
    }

    /// When the last collection ended. `None` if none has ended during the session.
    pub fn last_end(&self) -> Option<Time> {
        match self.last_end.load() {
            Time::ORIGIN => None,
            end => Some(end),
        }
    }
}

// These use `current_session`, since `session_for_event` may wait for the disk or call the JVM.
impl CollectionListener for Agent {
    fn on_collection_start(&self) {
        if let Some(session) = self.current_session() {
            let state = &session.collections;
            state.last_start.store(clock::now());
            state.is_in_progress.store(true, Ordering::Relaxed);
        }
        code::let_service_thread_take_its_event(&self.hotspot);
    }

    fn on_collection_finish(&self) {
        if let Some(session) = self.current_session() {
            let state = &session.collections;
            state.end_before_last.store(state.last_end.load());
            let until = clock::now();
            state.last_end.store(until);
            // A session that began during the collection has not seen its start.
            if state.is_in_progress.swap(false, Ordering::Relaxed) {
                state.add_pause(Pause {
                    from: state.last_start.load(),
                    until,
                });
            }
            session.queue.wake_timer();
        }
    }
}
