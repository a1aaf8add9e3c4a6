//! The feature that notes when the garbage collector runs.
//!
//! Its events come while the world is stopped, so it only stores to atomics and wakes a thread.

use std::sync::atomic::{AtomicBool, Ordering};

use super::atomic_time::AtomicTime;
use super::feature::Feature;
use super::jvmti::{Capability, CollectionListener, Jvmti, JvmtiError, JvmtiEvent};
use super::lifecycle::Agent;
use super::session::SessionPlan;
use crate::base::Time;
use crate::sys::clock;

pub struct CollectionsFeature;

impl Feature for CollectionsFeature {
    fn enable_events(&self, jvm: Jvmti, _plan: &SessionPlan) -> Result<(), JvmtiError> {
        jvm.add_capabilities(&[Capability::GenerateGarbageCollectionEvents])?;
        // In this order, we never hear of the start of a collection without hearing of its end.
        jvm.enable(JvmtiEvent::GarbageCollectionFinish)?;
        jvm.enable(JvmtiEvent::GarbageCollectionStart)
    }

    fn events(&self) -> &'static [JvmtiEvent] {
        &[
            JvmtiEvent::GarbageCollectionStart,
            JvmtiEvent::GarbageCollectionFinish,
        ]
    }
}

/// What one session has seen of the collector.
#[derive(Default)]
pub struct CollectionsState {
    is_in_progress: AtomicBool,
    last_end: AtomicTime,
    end_before_last: AtomicTime,
}

impl CollectionsState {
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
            state.is_in_progress.store(true, Ordering::Relaxed);
        }
    }

    fn on_collection_finish(&self) {
        if let Some(session) = self.current_session() {
            let state = &session.collections;
            state.end_before_last.store(state.last_end.load());
            state.last_end.store(clock::now());
            state.is_in_progress.store(false, Ordering::Relaxed);
            session.queue.wake_timer();
        }
    }
}
