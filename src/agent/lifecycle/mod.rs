//! Starting, sharing and ending sessions.
//!
//! `start_up` follows a JVM that has the agent on its command line, and `attach` serves the command
//! in a running JVM. `connect` serves a recording of our own samplers, which needs no
//! session. This file has the steps that they share. During a session, `events` hands each
//! of the JVM's events to the features, and `poller` gives them time for the rest.

mod attach;
mod connect;
mod events;
mod poller;
mod start_up;

use super::hotspot::FlagOverride;
use super::recordings::Recordings;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{Mutex, RwLock};

use super::code::Code;
use super::collections::Collections;
use super::error::AgentError;
use super::feature::{Context, Feature};
use super::holders::Holder;
use super::hotspot::{Hotspot, own_vmstructs};
use super::interpreter::Interpreter;
use super::java_events::JavaEvents;
use super::jvmti::{Capability, EntryPoint, JavaVm, Jvmti, JvmtiError, JvmtiEvent};
use super::natives::Natives;
use super::sampling::Sampling;
use super::session::Session;
use super::sink::SessionEnd;
use super::threads::Threads;
use crate::base::Warnings;
use crate::formats::protocol::options::Options;
use crate::hotspot::known_bugs::assumed_release;
use crate::sys::clock;

const STALLED_DISK: &str =
    "the dump's disk does not respond. Choose another with the option dir=PATH";

/// The features, and the session if there is one. The agent lasts as long as the process.
pub struct Agent {
    context: &'static Context,
    sampling: Sampling,
    java_events: &'static JavaEvents,
    collections: &'static Collections,
    natives: Natives,
    code: Code,
    interpreter: Interpreter,
    threads: &'static Threads,
    recordings: &'static Recordings,
    /// Set while recordings need the compilers to note lines and inlining between safepoints.
    exact_scopes: Mutex<Option<FlagOverride>>,
    /// From VMInit or an attach until VMDeath. The JVM does not tell its phase to a thread that it does not know.
    is_jvm_up: AtomicBool,
    /// The options of the last `-agentpath`, which a later one refines.
    start_up_options: Mutex<Option<Options>>,
    /// The session that the JVM's first event will start. By then every `-agentpath` has had its
    /// say.
    armed: Mutex<Option<(Options, Holder)>>,
    /// This lock is taken for writing only to swap the pointer, so that even a collection's
    /// callback may read the session.
    session: RwLock<Option<Arc<Session>>>,
    /// This lock is held while events are turned on or off in a running JVM. A callback only ever
    /// tries it.
    switching: Mutex<()>,
}

impl Agent {
    /// Fails, having asked nothing of the JVM, if it is not HotSpot.
    pub fn new(vm: JavaVm) -> Result<Self, AgentError> {
        // Other JVMs take the same calls, but pass other data with their events.
        let Some(structs) = own_vmstructs() else {
            return Err(AgentError::unsupported_jvm("this JVM is not HotSpot"));
        };
        let jvm = Jvmti::new(vm).map_err(AgentError::unsupported_jvm)?;
        let version = jvm.version();
        let hotspot = Hotspot::probe(&structs, assumed_release(version));
        let context: &Context = Box::leak(Box::new(Context {
            jvm,
            hotspot,
            version,
        }));
        let recordings: &Recordings = Box::leak(Box::default());
        let collections: &Collections = Box::leak(Box::new(Collections::new(context, recordings)));
        let java_events: &JavaEvents = Box::leak(Box::new(JavaEvents::new(context)));
        let threads: &Threads = Box::leak(Box::new(Threads::new(context, java_events, recordings)));
        Ok(Self {
            context,
            sampling: Sampling::new(context, java_events, threads),
            java_events,
            collections,
            natives: Natives::new(context),
            code: Code::new(context, collections),
            interpreter: Interpreter::new(context),
            threads,
            recordings,
            exact_scopes: Mutex::default(),
            is_jvm_up: AtomicBool::default(),
            start_up_options: Mutex::default(),
            armed: Mutex::default(),
            session: RwLock::default(),
            switching: Mutex::default(),
        })
    }

    /// Each step visits the features in this order. Sampling is first, so that its timers cover a
    /// thread from its start and stop before an exit's other work. Collections come before code,
    /// because the last collection dates the unloading of a method.
    fn features(&self) -> [&dyn Feature; 7] {
        [
            &self.sampling,
            self.java_events,
            self.collections,
            &self.natives,
            &self.code,
            &self.interpreter,
            self.threads,
        ]
    }

    /// The last session that was started, unless it has been ended. It may have stopped recording.
    fn current_session(&self) -> Option<Arc<Session>> {
        self.session.read().clone()
    }

    /// The session that an event belongs to. The JVM's first event starts the one that is armed.
    fn session_for_event(&self) -> Option<Arc<Session>> {
        let session = match self.current_session() {
            Some(session) => session,
            None => self.start_armed_session()?,
        };
        if session.is_recording() {
            return Some(session);
        }
        self.try_to_end_stopped_session(&session);
        None
    }

    /// The agent's own threads cannot call the JVM, so a session that stopped on one of them has
    /// left its events on. The first event after that turns them off.
    fn try_to_end_stopped_session(&self, stopped: &Arc<Session>) {
        if !self.context.jvm.is_in_live_phase() {
            return;
        }
        let Some(_switching) = self.switching.try_lock() else {
            return;
        };
        let is_still_current = self
            .current_session()
            .is_some_and(|current| Arc::ptr_eq(&current, stopped));
        if is_still_current {
            self.end_session();
        }
    }

    /// Makes `session` the one that events go to.
    fn begin_session(&self, session: &Arc<Session>) {
        for feature in self.features() {
            feature.begin_session(session);
        }
        *self.session.write() = Some(Arc::clone(session));
    }

    /// Turns on what sessions and recordings need alike.
    fn enable_basic_events(&'static self) -> Result<(), JvmtiError> {
        let jvm = self.context.jvm;
        jvm.set_listeners(self.java_events.listeners_with(self));
        // Every feature that describes a method needs these.
        jvm.add_capabilities(&[Capability::GetLineNumbers, Capability::GetSourceFileName])?;
        // VMDeath is never turned off. It costs nothing, and lets a last warning get out.
        jvm.enable(JvmtiEvent::VmDeath)
    }

    fn enable_events(
        &'static self,
        options: &Options,
        entry_point: EntryPoint,
    ) -> Result<(), JvmtiError> {
        self.enable_basic_events()?;
        for feature in self.features() {
            feature.enable_events(options, entry_point)?;
        }
        Ok(())
    }

    /// The features whose events both a session and a recording need.
    fn shared_features(&self) -> [&dyn Feature; 2] {
        [self.collections, &self.natives]
    }

    /// Turns off what only recordings need if there are none, and the shared events if there is no session either.
    fn disable_unwanted_events(&self) {
        if self.recordings.are_any() {
            return;
        }
        self.threads.stop();
        if self.current_session().is_none() && self.armed.lock().is_none() {
            for feature in self.shared_features() {
                feature.disable_events();
            }
        }
    }

    /// Records what exists already, once the JVM is up, and starts the poller thread.
    fn record_existing(
        &'static self,
        session: &Arc<Session>,
        warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        for feature in self.features() {
            feature.record_existing(session, warnings)?;
        }
        poller::start(self, session);
        Ok(())
    }

    /// Records what no event has reported yet, or ever will.
    fn record_remaining(&self, session: &Arc<Session>) {
        if !session.is_recording() {
            return;
        }
        for feature in self.features() {
            feature.record_remaining(session);
        }
        session.repair_loss();
        session.record_watermark(clock::now());
    }

    /// Turns the events off and stops the session. Its threads then end by themselves.
    fn end_session(&self) {
        self.code.disable_events();
        self.interpreter.disable_events();
        *self.armed.lock() = None;
        let ended = self.session.write().take();
        self.disable_unwanted_events();
        if let Some(session) = ended {
            session.stop(SessionEnd::Stop);
        }
        for feature in self.features() {
            feature.clean_up();
        }
    }

    /// Ends the session because the JVM has refused something that it needs.
    fn give_up(&self, error: JvmtiError) -> AgentError {
        self.end_session();
        AgentError::unsupported_jvm(error)
    }
}
