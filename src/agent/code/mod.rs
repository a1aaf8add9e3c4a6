//! The feature that records generated code: compiled methods and stubs.
//!
//! We hear of code in three ways, and `sources` chooses among them:
//!
//! - `events` handles what the JVM reports as it happens.
//! - `replay` has the JVM report again what exists.
//! - `walk` reads the code heap, where events or replays could crash the JVM.
//!
//! All three lead to `methods` and `stubs`, which hand the code to the session's recorder.

mod backlog;
mod dequeue_race;
mod events;
mod idle_place;
mod method_cache;
mod methods;
mod replay;
mod sources;
mod stubs;
mod translate;
mod unloads;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use backlog::BACKLOG;
pub use dequeue_race::let_service_thread_take_its_event;
use parking_lot::Mutex;
pub use sources::CodeSources;
use sources::Discovery;
use translate::Translator;
use unloads::Sightings;
pub use unloads::watch_after_collection;
use walk::{HeapWalker, WantedCode};

use super::atomic_time::AtomicTime;
use super::feature::Feature;
use super::hotspot::{FlagOverride, Hotspot, InterpreterLayout};
use super::jvmti::{Capability, JMethodId, Jvmti, JvmtiError, JvmtiEvent};
use super::lifecycle::Agent;
use super::log;
use super::session::{Session, SessionPlan};
use super::sink::{CodeTimes, Recorder};
use crate::base::{Time, Warnings};
use crate::formats::protocol::options::Options;

/// The JVM lets a method run just before it queues the method's event. We allow this long for that.
const QUEUEING_MARGIN: Duration = Duration::from_millis(50);

pub struct CodeFeature;

impl Feature for CodeFeature {
    fn enable_events(&self, jvm: Jvmti, plan: &SessionPlan) -> Result<(), JvmtiError> {
        if plan.sources.new_methods == Discovery::Jvmti {
            jvm.add_capabilities(&[Capability::GenerateCompiledMethodLoadEvents])?;
            // In this order, we never hear of a load without hearing of its unload.
            jvm.enable(JvmtiEvent::CompiledMethodUnload)?;
            jvm.enable(JvmtiEvent::CompiledMethodLoad)?;
        }
        if plan.sources.stubs == Discovery::Jvmti {
            jvm.enable(JvmtiEvent::DynamicCodeGenerated)?;
        }
        Ok(())
    }

    fn record_existing(
        &self,
        agent: &Agent,
        session: &Arc<Session>,
        _warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        list_code(agent, session, CodeToList::StubsAndMethods)?;
        let interpreter = agent.hotspot.unwindable_interpreter().ok();
        let vm = interpreter.and_then(InterpreterLayout::describe_vm);
        // The arguments are left out, since they may hold secrets.
        let command = agent.jvm.property(c"sun.java.command");
        let name = command.split(' ').next().unwrap_or_default();
        session.record(|recorder, _| {
            recorder.add_vm(vm);
            recorder.add_note(crate::formats::meta::Program { name });
        });
        Ok(())
    }

    fn record_remaining(&self, agent: &Agent, session: &Arc<Session>) {
        let listing = if session.code.sources.new_methods == Discovery::Walk {
            CodeToList::StubsAndMethods
        } else if BACKLOG.wait_until_empty(agent.jvm) {
            CodeToList::Stubs
        } else {
            log::debug("events may still be queued, so all methods are listed again");
            CodeToList::StubsAndMethods
        };
        // If the JVM refuses, the files must still be finished with what they have.
        let _ = list_code(agent, session, listing);
    }

    fn events(&self) -> &'static [JvmtiEvent] {
        &[
            JvmtiEvent::CompiledMethodUnload,
            JvmtiEvent::CompiledMethodLoad,
            JvmtiEvent::DynamicCodeGenerated,
        ]
    }
}

/// What one session keeps about code. What lies at each address is the recorder's to know.
pub struct CodeState {
    sources: CodeSources,
    /// This lock is held across calls into the JVM, but only by threads that deliver method events.
    /// It is taken before the recorder's.
    translator: Mutex<Translator<JMethodId>>,
    /// This lock is taken before the recorder's too.
    walker: Mutex<HeapWalker>,
    /// When a walk last checked on the methods that walks have found.
    last_seen: AtomicTime,
    sightings: Sightings,
    debug_non_safepoints: Mutex<Option<FlagOverride>>,
}

impl CodeState {
    pub fn new(options: &Options, sources: CodeSources, hotspot: &Hotspot) -> Self {
        let debug_non_safepoints = override_debug_non_safepoints(options, sources, hotspot);
        Self {
            sources,
            translator: Mutex::default(),
            walker: Mutex::new(HeapWalker::new(sources)),
            last_seen: AtomicTime::default(),
            sightings: Sightings::default(),
            debug_non_safepoints: Mutex::new(debug_non_safepoints),
        }
    }

    /// Undoes what the session has done to the JVM's flags.
    pub fn restore_flags(&self) {
        *self.debug_non_safepoints.lock() = None;
    }

    /// `None` if no more walks are needed.
    pub fn time_until_walk(&self) -> Option<Duration> {
        self.walker.lock().time_until_due()
    }
}

/// The JVM records lines and inlining between safepoints exactly while an agent has method events
/// on. That takes room in the code cache, so we turn it off where we would not use it. Where walks
/// replace the events, we turn it on.
fn override_debug_non_safepoints(
    options: &Options,
    sources: CodeSources,
    hotspot: &Hotspot,
) -> Option<FlagOverride> {
    let is_wanted = options.wants_scopes();
    let is_on_by_default = sources.new_methods == Discovery::Jvmti;
    if is_wanted == is_on_by_default {
        return None;
    }
    let flags = hotspot.flags.as_ref().ok()?;
    flags.override_debug_non_safepoints(is_wanted)
}

/// All code that ran before the resulting time is on record.
pub fn complete_until(session: &Session) -> Time {
    let state = &session.code;
    // The timer thread is woken after each collection, which is when the queue is least often
    // empty. So this look may never find it so, and those that follow a collection count too.
    unloads::look_at_queue(session);
    let delivered_until = state.sightings.latest() - QUEUEING_MARGIN;
    delivered_until.min(state.walker.lock().complete_until())
}

/// Looks for the code that no event will report.
pub fn walk_if_due(session: &Session, hotspot: &Hotspot) {
    if session.code.time_until_walk() != Some(Duration::ZERO) {
        return;
    }
    let sources = session.code.sources;
    let wanted = WantedCode {
        stubs: sources.stubs == Discovery::Walk,
        methods: sources.new_methods == Discovery::Walk,
    };
    walk_now(session, hotspot, wanted);
}

fn walk_now(session: &Session, hotspot: &Hotspot, wanted: WantedCode) {
    let mut walker = session.code.walker.lock();
    if session.is_recording() {
        walker.walk(session, hotspot, wanted);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CodeToList {
    Stubs,
    StubsAndMethods,
}

/// Records the code that exists and is not on record, by a replay or by a walk.
fn list_code(agent: &Agent, session: &Arc<Session>, listing: CodeToList) -> Result<(), JvmtiError> {
    let sources = session.code.sources;
    let mut left_to_walk = WantedCode::default();
    match sources.stubs {
        Discovery::Jvmti => replay::replay_stubs(agent, session)?,
        Discovery::Walk => left_to_walk.stubs = true,
    }
    if listing == CodeToList::StubsAndMethods {
        match sources.existing_methods {
            Discovery::Jvmti => replay::replay_methods(agent.jvm, session)?,
            Discovery::Walk => left_to_walk.methods = true,
        }
    }
    if left_to_walk.is_any() {
        walk_now(session, &agent.hotspot, left_to_walk);
    }
    Ok(())
}

/// Like `Session::record`, but gives `stage` all that we know of when code began and ended.
fn record_code<T>(
    session: &Session,
    stage: impl FnOnce(&mut Recorder, CodeTimes) -> T,
) -> Option<T> {
    session.record(|recorder, now| {
        let window = unloads::unload_window(session, now);
        let times = CodeTimes {
            now,
            earliest_unload: window.earliest,
            latest_unload: window.latest,
            last_seen: session.code.last_seen.load(),
            not_before: Time::ORIGIN,
        };
        stage(recorder, times)
    })
}
