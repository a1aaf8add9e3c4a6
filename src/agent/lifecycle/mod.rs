//! Starting, sharing and ending sessions.
//!
//! `start_up` follows a JVM that has the agent on its command line, and `attach` serves the command
//! in a running JVM. This file has the steps that both take.

mod attach;
mod start_up;

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use super::code::CodeSources;
use super::error::AgentError;
use super::feature::FEATURES;
use super::holders::Holder;
use super::hotspot::{Hotspot, own_vmstructs};
use super::jvmti::{Arrival, Capability, JavaVm, Jvmti, JvmtiError, JvmtiEvent, Listener};
use super::session::{Session, SessionPlan};
use super::sink::SessionEnd;
use super::timer;
use crate::base::Warnings;
use crate::formats::protocol::options::Options;
use crate::hotspot::known_bugs::JvmVersion;
use crate::sys::clock;

const STALLED_DISK: &str =
    "the dump's disk does not respond. Choose another with the option dir=PATH";

/// The JVM that we are in, and its session if it has one. It lasts as long as the process.
pub struct Agent {
    pub jvm: Jvmti,
    pub hotspot: Hotspot,
    pub version: JvmVersion,
    /// The session that the JVM's first event will start. By then every `-agentpath` has had its
    /// say.
    armed: Mutex<Option<(SessionPlan, Holder)>>,
    /// This is locked for writing only to swap the pointer, so that even a collection's callback
    /// may read it.
    session: RwLock<Option<Arc<Session>>>,
    /// This is held while events are turned on or off in a running JVM. A callback only ever tries
    /// it.
    switching: Mutex<()>,
}

// Each feature implements the part of `Listener` for its own events.
impl Listener for Agent {}

impl Agent {
    /// Fails, having asked nothing of the JVM, if it is not HotSpot.
    pub fn new(vm: JavaVm) -> Result<Self, AgentError> {
        // Other JVMs take the same calls, but pass other data with their events.
        let Some(structs) = own_vmstructs() else {
            return Err(AgentError::unsupported_jvm("this JVM is not HotSpot"));
        };
        let jvm = Jvmti::new(vm).map_err(AgentError::unsupported_jvm)?;
        let version = jvm.version();
        Ok(Self {
            jvm,
            hotspot: Hotspot::probe(&structs, assumed_release(version)),
            version,
            armed: Mutex::default(),
            session: RwLock::default(),
            switching: Mutex::default(),
        })
    }

    /// The last session that was started, unless it has been ended. It may have stopped recording.
    pub fn current_session(&self) -> Option<Arc<Session>> {
        self.session.read().clone()
    }

    /// The session that an event belongs to. The JVM's first event starts the one that is armed.
    pub fn session_for_event(&self) -> Option<Arc<Session>> {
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
        if !self.jvm.is_live() {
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

    /// Adds to `risks` if this JVM has a bug that the session cannot go around.
    fn plan_session(
        &self,
        options: Options,
        arrival: Arrival,
        risks: &mut Warnings,
    ) -> SessionPlan {
        SessionPlan {
            options,
            sources: CodeSources::choose(self.version, arrival, &self.hotspot, risks),
        }
    }

    fn enable_events(&self, plan: &SessionPlan) -> Result<(), JvmtiError> {
        // Every feature that describes a method needs these.
        let for_sources = [Capability::GetLineNumbers, Capability::GetSourceFileName];
        self.jvm.add_capabilities(&for_sources)?;
        // This one is never turned off. It costs nothing, and lets a last warning get out.
        self.jvm.enable(JvmtiEvent::VmDeath)?;
        for feature in FEATURES {
            feature.enable_events(self.jvm, plan)?;
        }
        Ok(())
    }

    /// Records what exists already, once the JVM is up, and starts the timer thread.
    fn record_existing(
        &'static self,
        session: &Arc<Session>,
        arrival: Arrival,
        warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        for feature in FEATURES {
            feature.record_kept(self, session, arrival);
        }
        for feature in FEATURES {
            feature.record_existing(self, session, warnings)?;
        }
        timer::start(session, &self.hotspot);
        Ok(())
    }

    /// Records what no event has reported yet, or ever will.
    fn record_remaining(&self, session: &Arc<Session>) {
        if !session.is_recording() {
            return;
        }
        for feature in FEATURES {
            feature.record_remaining(self, session);
        }
        session.repair_loss();
        session.record_watermark(clock::now());
    }

    /// Turns the events off and stops the session. Its threads then end by themselves.
    fn end_session(&self) {
        for feature in FEATURES {
            for &event in feature.events() {
                self.jvm.disable(event);
            }
        }
        *self.armed.lock() = None;
        let ended = self.session.write().take();
        if let Some(session) = ended {
            session.stop(SessionEnd::Stop);
        }
        for feature in FEATURES {
            feature.clean_up(self);
        }
    }

    /// Ends the session because the JVM has refused something that it needs.
    fn give_up(&self, error: JvmtiError) -> AgentError {
        self.end_session();
        AgentError::unsupported_jvm(error)
    }
}

/// Tests have an older JVM treated as a later one. The other way round would not be safe.
fn assumed_release(version: JvmVersion) -> u32 {
    let stated = std::env::var("JITPROF_ASSUME_RELEASE").ok();
    let stated = stated.and_then(|text| text.parse().ok());
    version.release.max(stated.unwrap_or(0))
}
