//! What the life cycle asks of each feature.
//!
//! A feature is a module that owns some JVMTI events. It takes their capabilities, turns them on,
//! and handles them by implementing their listener trait for `Agent`. What it keeps for one session
//! is a field of `Session`, and what must outlast a session is a static of its own.

use std::sync::Arc;

use super::code::CodeFeature;
use super::collections::CollectionsFeature;
use super::interpreter::InterpreterFeature;
use super::jvmti::{Arrival, Jvmti, JvmtiError, JvmtiEvent};
use super::lifecycle::Agent;
use super::natives::NativesFeature;
use super::session::{Session, SessionPlan};
use super::threads::ThreadsFeature;
use crate::base::Warnings;
use crate::formats::protocol::options::Options;

/// Each step of the life cycle visits the features in this order. Collections come before code,
/// because the last collection dates the unloading of a method.
pub const FEATURES: &[&dyn Feature] = &[
    &CollectionsFeature,
    &CodeFeature,
    &NativesFeature,
    &InterpreterFeature,
    &ThreadsFeature,
];

/// The steps of a session, in the order in which they happen.
pub trait Feature {
    /// Takes the capabilities and turns on the events that a session needs from its beginning. At
    /// start-up this runs once for each `-agentpath`, before the session exists.
    fn enable_events(&self, _jvm: Jvmti, _plan: &SessionPlan) -> Result<(), JvmtiError> {
        Ok(())
    }

    /// Records what the feature itself has kept from the time before the JVM was up, or from
    /// earlier sessions.
    fn record_kept(&self, _agent: &Agent, _session: &Session, _arrival: Arrival) {}

    /// Records what the JVM had before the events were on. The JVM is up by now.
    fn record_existing(
        &self,
        _agent: &Agent,
        _session: &Arc<Session>,
        _warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        Ok(())
    }

    /// Meets the wishes of a later attach, which shares the running session.
    fn join(
        &self,
        _agent: &Agent,
        _session: &Session,
        _options: &Options,
        _warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        Ok(())
    }

    /// Records what no event has reported yet, because someone is about to read the files.
    fn record_remaining(&self, _agent: &Agent, _session: &Arc<Session>) {}

    /// Every event that the feature may have turned on, in the order in which to turn them off.
    fn events(&self) -> &'static [JvmtiEvent];

    /// Gives back what the feature holds of the JVM's, once the session has ended.
    fn clean_up(&self, _agent: &Agent) {}
}
