//! What a feature is given, and what the life cycle asks of it.
//!
//! A feature owns some JVMTI events and all the state that it needs for them. It lasts as long as
//! the process. `lifecycle` makes the features, takes them through each session, and hands them
//! their events.

use std::sync::Arc;
use std::time::Duration;

use super::hotspot::Hotspot;
use super::jvmti::{EntryPoint, JThread, Jvmti, JvmtiError};
use super::session::Session;
use crate::base::{Time, Warnings};
use crate::formats::protocol::options::Options;
use crate::hotspot::known_bugs::JvmVersion;

/// The JVM that we are in.
pub struct Context {
    pub jvm: Jvmti,
    pub hotspot: Hotspot,
    pub version: JvmVersion,
}

/// The steps of a session, and then the events that several features need.
pub trait Feature: Sync {
    /// Takes the capabilities and turns on the events that a session needs from its beginning. At
    /// start-up this runs once for each `-agentpath`, before the session exists.
    fn enable_events(&self, _: &Options, _: EntryPoint) -> Result<(), JvmtiError> {
        Ok(())
    }

    /// Sets up the state for a new session, before any event can reach that session. The JVM must
    /// not be called, since other threads may be waiting.
    fn begin_session(&self, _: &Arc<Session>) {}

    /// Records what the JVM had before the events were on. The JVM is up by now.
    fn record_existing(&self, _: &Session, _: &mut Warnings) -> Result<(), JvmtiError> {
        Ok(())
    }

    /// Applies the options of a later attach, which shares the running session.
    fn join(&self, _: &Session, _: &Options, _: &mut Warnings) -> Result<(), JvmtiError> {
        Ok(())
    }

    /// Does the work that no event prompts, and returns the time until more is due. The poller
    /// thread calls this, and may not call the JVM.
    fn poll(&self, _: &Session) -> Duration {
        Duration::MAX
    }

    /// All that samples before the resulting time need of this feature is on record.
    fn complete_until(&self, _: &Session) -> Time {
        Time::NEVER
    }

    /// Records what no event has reported yet, because someone is about to read the files.
    fn record_remaining(&self, _: &Session) {}

    /// Turns off every event that the feature may have turned on for the session.
    fn disable_events(&self) {}

    /// Frees what the feature has held for the session, which has ended.
    fn clean_up(&self) {}

    fn on_vm_init(&self) {}

    fn on_vm_death(&self) {}

    /// Runs on the platform thread that is starting.
    fn on_thread_start(&self, _: JThread) {}

    /// Runs on the platform thread that is ending.
    fn on_thread_end(&self) {}
}
