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
use redefinitions::Redefinitions;

use super::feature::{Context, Feature};
use super::jvmti::{Capability, JClass, JvmtiError, JvmtiEvent};
use super::log;
use super::session::{Pace, Session};
use crate::base::{Time, Warnings};
use crate::formats::protocol::options::Options;
use crate::hotspot::known_bugs::NEWEST_KNOWN_RELEASE;
use crate::sys::clock;

/// This feature turns its events on only once the JVM is up. Enabled at start-up, the class-file
/// hook would make the JVM refuse an AOT cache.
pub struct Interpreter {
    context: &'static Context,
    /// Whether any holder of the session has asked for the table.
    is_wanted: AtomicBool,
    redefinitions: Redefinitions,
}

impl Feature for Interpreter {
    fn begin_session(&self, session: &Arc<Session>) {
        self.set_wanted(session.options.interpreted);
    }

    fn record_existing(
        &self,
        session: &Session,
        warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        if let Some(table) = self.table_of(session) {
            self.start_table(&table, session, warnings)?;
        }
        if self.is_wanted() {
            self.warn_of_unknown_layout(warnings);
        }
        Ok(())
    }

    fn join(
        &self,
        session: &Session,
        options: &Options,
        warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        if !options.interpreted || self.is_wanted() {
            return Ok(());
        }
        self.set_wanted(true);
        self.record_existing(session, warnings)
    }

    fn complete_until(&self, _: &Session) -> Time {
        self.redefinitions.oldest_awaited().unwrap_or(Time::NEVER)
    }

    fn record_remaining(&self, session: &Session) {
        if let Some(table) = self.table_of(session) {
            self.redefinitions.record_finished(&table);
        }
    }

    fn disable_events(&self) {
        self.context.jvm.disable(JvmtiEvent::ClassPrepare);
        self.context.jvm.disable(JvmtiEvent::ClassFileLoadHook);
    }

    fn clean_up(&self) {
        self.redefinitions.forget(self.context.jvm, |_| true);
    }
}

impl Interpreter {
    pub fn new(context: &'static Context) -> Self {
        Self {
            context,
            is_wanted: AtomicBool::default(),
            redefinitions: Redefinitions::new(),
        }
    }

    fn is_wanted(&self) -> bool {
        self.is_wanted.load(Ordering::Relaxed)
    }

    fn set_wanted(&self, is_wanted: bool) {
        self.is_wanted.store(is_wanted, Ordering::Relaxed);
    }

    /// `None` if nobody wants the table, or if the session or the JVM cannot have one.
    fn table_of<'a>(&self, session: &'a Session) -> Option<MethodTable<'a>> {
        MethodTable::of(self.context, session).filter(|_| self.is_wanted())
    }

    pub fn on_class_prepare(&self, session: &Session, class: JClass) {
        if let Some(table) = self.table_of(session) {
            self.redefinitions.poll(&table);
            self.redefinitions.record_class(&table, class, clock::now());
        }
    }

    pub fn on_class_redefinition(&self, session: &Session, class: JClass) {
        if let Some(table) = self.table_of(session) {
            self.redefinitions.poll(&table);
            self.redefinitions.expect(&table, class);
        }
    }

    /// Records the new methods of the classes whose redefinition has happened.
    pub fn poll_redefinitions(&self, session: &Session) {
        if let Some(table) = self.table_of(session) {
            self.redefinitions.poll(&table);
        }
    }

    /// Turns the events on, and records the classes that exist.
    fn start_table(
        &self,
        table: &MethodTable,
        session: &Session,
        warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        let (jvm, source) = (table.jvm, table.source_name());
        log::debug(format_args!("the method table comes from {source}"));
        if let Some(ids) = &table.layout.opaque_ids
            && !ids.prepare(jvm)
        {
            self.set_wanted(false);
            warnings.add(
                "interpreted frames will have no names, since the JVM would not let us read its \
                     classes. If its heap was full, try again; otherwise use a later jitprof",
            );
            return Ok(());
        }
        // Without the capability, the hook is told of RedefineClasses but not of RetransformClasses.
        jvm.add_capabilities(&[Capability::RetransformClasses])?;
        jvm.enable(JvmtiEvent::ClassFileLoadHook)?;
        jvm.enable(JvmtiEvent::ClassPrepare)?;
        let mut pace = Pace::new(session);
        jvm.for_each_class(|class| {
            pace.wait_for_room(session);
            self.redefinitions
                .record_class(table, class, session.start_time);
        })
    }

    fn warn_of_unknown_layout(&self, warnings: &mut Warnings) {
        let hotspot = &self.context.hotspot;
        let interpreter = hotspot.unwindable_interpreter();
        if let Err(missing) = interpreter.and(hotspot.methods.as_ref()) {
            warnings.add(format!(
                "interpreted frames will have no names, and stacks may have gaps: {missing}. Use a \
                 later jitprof, or HotSpot from JDK 8 to {NEWEST_KNOWN_RELEASE}"
            ));
        } else if hotspot.is_newer_than_known {
            warnings.add(format!(
                "this jitprof knows the interpreter's frames only up to JDK {NEWEST_KNOWN_RELEASE}, so \
                 in CPU and wall-clock stacks they all read Interpreter. Use a later jitprof"
            ));
        }
    }
}
