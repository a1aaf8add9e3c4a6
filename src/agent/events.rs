//! What the agent does on each event.

use std::ops::Range;

use super::jvmti::{Class, Listener, MethodId, MethodLoad};
use super::lifecycle::Agent;
use super::session::ListedBlob;
use super::sink::Ending;
use super::{PANIC_MESSAGE, log, replay};
use crate::jitdump::now;

impl Listener for Agent {
    fn vm_init(&'static self) {
        let Some(session) = self.session_for_event() else {
            return;
        };
        self.natives.name_early(self.jvm, &session);
        let mut warnings = Vec::new();
        if let Err(error) = self.record_existing(&session, &mut warnings) {
            warnings.push(self.give_up(error).1);
        }
        warnings.iter().for_each(log::warn);
    }

    fn vm_death(&self) {
        self.exit();
    }

    fn method_load(&self, load: &MethodLoad) {
        let is_replayed = replay::METHODS.with_borrow_mut(|replay| {
            let Some(replay) = replay else { return false };
            replay.record(self.jvm, &self.hotspot, load);
            true
        });
        if is_replayed {
            return;
        }
        let _delivery = self.backlog.delivering();
        let Some(session) = self.session_for_event() else {
            return;
        };
        session.method_load(self.jvm, &self.hotspot, load);
        if let Some(table) = self.method_table(&session) {
            table.record_finished_redefinitions();
        }
    }

    fn method_unload(&self, method: MethodId, address: u64) {
        let _delivery = self.backlog.delivering();
        if let Some(session) = self.session_for_event() {
            session.method_unload(method, address);
        }
    }

    fn stub(&self, name: &str, code: Range<u64>) {
        replay::STUBS.with_borrow_mut(|replayed| {
            if let Some(stubs) = replayed {
                return stubs.push(ListedBlob {
                    name: name.to_owned(),
                    code,
                });
            }
            let _delivery = self.backlog.delivering();
            if let Some(session) = self.session_for_event() {
                session.stub(&self.hotspot, name, &code);
            }
        });
    }

    fn gc_start(&self) {
        if let Some(session) = self.current_session() {
            session.collection_begins();
        }
    }

    fn gc_finish(&self) {
        if let Some(session) = self.current_session() {
            session.collection_ends();
        }
    }

    fn native_bind(&self, method: MethodId, target: u64) -> Option<u64> {
        let session = self.session_for_event()?;
        self.natives
            .bind(self.jvm, &session, self.critical_natives, method, target)
    }

    fn class_prepare(&self, class: Class) {
        let Some(session) = self.session_for_event() else {
            return;
        };
        if let Some(table) = self.method_table(&session) {
            table.record_finished_redefinitions();
            table.add_class(class, now());
        }
    }

    fn class_redefine(&self, class: Class) {
        let Some(session) = self.session_for_event() else {
            return;
        };
        if let Some(table) = self.method_table(&session) {
            table.record_finished_redefinitions();
            table.expect_redefinition(class);
        }
    }

    fn panicked(&self) {
        if let Some(session) = self.current_session() {
            session.stop(Ending::Failure(PANIC_MESSAGE));
        }
    }
}
