//! What one session keeps about code. What lies at each address is the recorder's to know.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::backlog::EventBacklog;
use super::sources::{CodeSources, Discovery};
use super::translate::Translator;
use super::unloads::EmptyQueueTimes;
use super::walk::{HeapWalker, WantedCode};
use super::{Code, replay};
use crate::agent::atomic_time::AtomicTime;
use crate::agent::collections::Collections;
use crate::agent::feature::Context;
use crate::agent::jvmti::{JMethodId, JvmtiError};
use crate::agent::session::Session;
use crate::agent::sink::{CodeTimes, Recorder};
use crate::base::Time;

/// The JVM lets a method run just before it queues the method's event. We allow this long for that.
const QUEUEING_MARGIN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodeToList {
    Stubs,
    StubsAndMethods,
}

pub struct CodeState {
    pub session: Arc<Session>,
    pub context: &'static Context,
    pub collections: &'static Collections,
    pub backlog: Arc<EventBacklog>,
    pub sources: CodeSources,
    /// This lock is held across calls into the JVM, but only by threads that deliver method events.
    /// Both this lock and the walker's are taken before the recorder's.
    pub translator: Mutex<Translator<JMethodId>>,
    walker: Mutex<HeapWalker>,
    /// When a walk last checked on the methods that walks have found.
    pub last_seen: AtomicTime,
    pub empty_queue: EmptyQueueTimes,
}

impl CodeState {
    pub fn new(code: &Code, session: &Arc<Session>) -> Self {
        let sources = CodeSources::choose(code.context, session.entry_point);
        // The JVM records lines and inlining between safepoints exactly while an agent has method
        // events on. Those records take room in the code cache, so we turn them off where we would
        // not use it. Where walks replace the events, we turn them on.
        let wants_scopes = session.options.wants_scopes();
        if wants_scopes != (sources.new_methods == Discovery::Jvmti)
            && let Ok(flags) = &code.context.hotspot.flags
        {
            session.keep_until_stop(flags.override_debug_non_safepoints(wants_scopes));
        }
        Self {
            session: Arc::clone(session),
            context: code.context,
            collections: code.collections,
            backlog: Arc::clone(&code.backlog),
            sources,
            translator: Mutex::default(),
            walker: Mutex::new(HeapWalker::new(sources)),
            last_seen: AtomicTime::default(),
            empty_queue: EmptyQueueTimes::default(),
        }
    }

    /// Finds the code that no event will report, and dates unloads. Returns the time until more of
    /// that work is due.
    pub fn poll(&self) -> Duration {
        if self.walker.lock().time_until_due().is_zero() {
            self.walk(WantedCode {
                stubs: self.sources.stubs == Discovery::Walk,
                methods: self.sources.new_methods == Discovery::Walk,
            });
        }
        let until_next_poll = self.poll_queue_after_collection();
        until_next_poll.min(self.walker.lock().time_until_due())
    }

    /// All code that ran before the resulting time is on record.
    pub fn complete_until(&self) -> Time {
        // The poller thread is woken after each collection, which is when the queue is least often
        // empty. So this poll may never find it empty, and the polls after a collection count too.
        self.poll_queue();
        let delivered_until = self.empty_queue.latest() - QUEUEING_MARGIN;
        delivered_until.min(self.walker.lock().complete_until())
    }

    /// Records the code that exists and is not on record, by a replay or by a walk.
    pub fn list_code(self: &Arc<Self>, listing: CodeToList) -> Result<(), JvmtiError> {
        let mut left_to_walk = WantedCode::default();
        match self.sources.stubs {
            Discovery::Jvmti => replay::replay_stubs(self)?,
            Discovery::Walk => left_to_walk.stubs = true,
        }
        if listing == CodeToList::StubsAndMethods {
            match self.sources.existing_methods {
                Discovery::Jvmti => replay::replay_methods(self)?,
                Discovery::Walk => left_to_walk.methods = true,
            }
        }
        if left_to_walk.is_any() {
            self.walk(left_to_walk);
        }
        Ok(())
    }

    fn walk(&self, wanted: WantedCode) {
        let mut walker = self.walker.lock();
        if self.session.is_recording() {
            walker.walk(self, wanted);
        }
    }

    /// Like `Session::record`, but gives `stage` all that we know of when code began and ended.
    pub fn record<T>(&self, stage: impl FnOnce(&mut Recorder, CodeTimes) -> T) -> Option<T> {
        self.session.record(|recorder, now| {
            let window = self.unload_window(now);
            let times = CodeTimes {
                now,
                earliest_unload: window.start,
                latest_unload: window.end,
                last_seen: self.last_seen.load(),
                not_before: Time::ORIGIN,
            };
            stage(recorder, times)
        })
    }
}
