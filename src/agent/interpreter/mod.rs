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
use super::jvmti::{Capability, ClassListener, JClass, JvmtiError, JvmtiEvent};
use super::lifecycle::Agent;
use super::log;
use super::session::{Pace, Session};
use crate::base::{Time, Warnings};
use crate::formats::protocol::options::Options;
use crate::hotspot::known_bugs::NEWEST_KNOWN_RELEASE;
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
        if let Some(table) = MethodTable::of(agent, session) {
            redefinitions::record_finished(&table);
        }
    }

    fn events(&self) -> &'static [JvmtiEvent] {
        &[JvmtiEvent::ClassPrepare, JvmtiEvent::ClassFileLoadHook]
    }

    fn clean_up(&self, agent: &Agent) {
        redefinitions::forget_all(agent.jvm);
        if let Ok(layout) = &agent.hotspot.methods
            && let Some(ids) = &layout.opaque_ids
        {
            ids.forget_all();
        }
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
            redefinitions::record_finished_if_due(&table);
            redefinitions::record_class(&table, class, clock::now());
        }
    }

    fn on_class_redefinition(&self, class: JClass) {
        if let Some(session) = self.session_for_event()
            && let Some(table) = MethodTable::of(self, &session)
        {
            redefinitions::record_finished_if_due(&table);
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

/// Records the new methods of the classes whose redefinition has happened, if a look is due.
pub fn record_finished_redefinitions(agent: &Agent, session: &Session) {
    if let Some(table) = MethodTable::of(agent, session) {
        redefinitions::record_finished_if_due(&table);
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
        if let Some(ids) = &table.layout.opaque_ids {
            ids.forget_all();
            if !ids.prepare(*jvm) {
                session
                    .interpreter
                    .is_wanted
                    .store(false, Ordering::Relaxed);
                warnings.add(
                    "interpreted frames will have no names, since the JVM would not let us read its \
                     classes. If its heap was full, try again; otherwise use a later jitprof",
                );
                return Ok(());
            }
        }
        // Without the capability, the hook is told of RedefineClasses but not of
        // RetransformClasses.
        jvm.add_capabilities(&[Capability::RetransformClasses])?;
        jvm.enable(JvmtiEvent::ClassFileLoadHook)?;
        jvm.enable(JvmtiEvent::ClassPrepare)?;
        let mut pace = Pace::new(session);
        jvm.for_each_class(|class| {
            pace.wait_for_room(session);
            redefinitions::record_class(&table, class, session.start_time);
        })?;
    }
    let needed = hotspot
        .unwindable_interpreter()
        .and(hotspot.methods.as_ref());
    if let Err(missing) = needed
        && session.interpreter.is_wanted()
    {
        warnings.add(format!(
            "interpreted frames will have no names, and stacks may have gaps: {missing}. Use a \
             later jitprof, or HotSpot from JDK 8 to {NEWEST_KNOWN_RELEASE}"
        ));
    } else if hotspot.is_newer_than_known && session.interpreter.is_wanted() {
        warnings.add(format!(
            "this jitprof knows the interpreter's frames only up to JDK {NEWEST_KNOWN_RELEASE}, so \
             in CPU and wall-clock stacks they all read Interpreter. Use a later jitprof"
        ));
    }
    Ok(())
}
