//! The feature that names interpreted frames, for the option `interpreted`.
//!
//! An interpreted frame holds a `Method*`, so we record a table from that address to the method's
//! name and lines. A class is prepared before any of its methods runs. So a method that takes a
//! dead one's address is on record in time, and unloading needs no event.

mod method_table;
mod redefinitions;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use method_table::MethodTable;

use super::feature::Feature;
use super::jvmti::{Capability, ClassListener, JClass, Jvmti, JvmtiError, JvmtiEvent};
use super::lifecycle::Agent;
use super::log;
use super::session::{Pace, Session};
use crate::base::{Time, Warnings};
use crate::control::options::Options;
use crate::sys::clock;

/// It turns its events on only once the JVM is up. Enabled at start-up, the class-file hook would
/// make the JVM refuse an AOT cache.
pub struct InterpreterFeature;

impl Feature for InterpreterFeature {
    fn record_existing(
        &self,
        agent: &Agent,
        session: &Arc<Session>,
        warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        start_table(agent, session, warnings)
    }

    fn join(
        &self,
        agent: &Agent,
        session: &Session,
        options: &Options,
        warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        if !options.interpreted {
            return Ok(());
        }
        let was_wanted = session.interpreter.is_wanted.swap(true, Ordering::Relaxed);
        if was_wanted {
            return Ok(());
        }
        start_table(agent, session, warnings)
    }

    fn record_remaining(&self, agent: &Agent, session: &Arc<Session>) {
        record_finished_redefinitions(agent, session);
    }

    fn events(&self) -> &'static [JvmtiEvent] {
        &[JvmtiEvent::ClassPrepare, JvmtiEvent::ClassFileLoadHook]
    }

    fn clean_up(&self, jvm: Jvmti) {
        redefinitions::forget_all(jvm);
    }
}

pub struct InterpreterState {
    /// Whether anyone has asked for the table. A later attach can turn this on.
    is_wanted: AtomicBool,
}

impl InterpreterState {
    pub fn new(options: &Options) -> Self {
        Self {
            is_wanted: AtomicBool::new(options.interpreted),
        }
    }

    fn is_wanted(&self) -> bool {
        self.is_wanted.load(Ordering::Relaxed)
    }
}

impl ClassListener for Agent {
    fn on_class_prepare(&self, class: JClass) {
        if let Some(session) = self.session_for_event()
            && let Some(table) = MethodTable::of(self, &session)
        {
            redefinitions::record_finished(&table);
            table.add_class(class, clock::now());
        }
    }

    fn on_class_redefinition(&self, class: JClass) {
        if let Some(session) = self.session_for_event()
            && let Some(table) = MethodTable::of(self, &session)
        {
            redefinitions::record_finished(&table);
            redefinitions::watch(&table, class);
        }
    }
}

/// Whether the session records the table.
pub fn is_recorded(agent: &Agent, session: &Session) -> bool {
    MethodTable::of(agent, session).is_some()
}

/// Every method that was interpreted before the resulting time is on record.
pub fn complete_until() -> Time {
    redefinitions::oldest_awaited().unwrap_or(Time::NEVER)
}

/// Records the new methods of every class whose redefinition has happened by now.
pub fn record_finished_redefinitions(agent: &Agent, session: &Session) {
    if let Some(table) = MethodTable::of(agent, session) {
        redefinitions::record_finished(&table);
    }
}

/// If the table is wanted, turns the events on and records the classes that exist.
fn start_table(
    agent: &Agent,
    session: &Session,
    warnings: &mut Warnings,
) -> Result<(), JvmtiError> {
    let Agent { jvm, hotspot, .. } = agent;
    if let Some(table) = MethodTable::of(agent, session) {
        log::debug(format_args!(
            "the method table comes from {}",
            table.source_name()
        ));
        // Without the capability, the hook is told of RedefineClasses but not of
        // RetransformClasses.
        jvm.add_capabilities(&[Capability::RetransformClasses])?;
        jvm.enable(JvmtiEvent::ClassFileLoadHook)?;
        jvm.enable(JvmtiEvent::ClassPrepare)?;
        let mut pace = Pace::new(session);
        jvm.for_each_class(|class| {
            pace.wait_for_room(session);
            table.add_class(class, session.start_time);
        })?;
    }
    let needed = hotspot
        .unwindable_interpreter()
        .and(hotspot.methods.as_ref());
    if let Err(missing) = needed
        && session.interpreter.is_wanted()
    {
        warnings.add(format!(
            "interpreted frames will have no names: {missing}. Drop the option interpreted"
        ));
    }
    Ok(())
}
