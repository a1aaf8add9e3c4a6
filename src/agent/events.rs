//! What the agent does on each event.

use std::sync::atomic::Ordering;

use super::jvmti::{Class, CodeRegion, Listener, MethodId, MethodLoad};
use super::lifecycle::Agent;
use super::{log, replay};
use crate::jitdump::now;

impl Listener for Agent {
    fn vm_init(&self) {
        let Some(session) = self.session() else { return self.end() };
        self.natives.name_early(self.jvm, &session);
        let mut warnings = Vec::new();
        if let Err(error) = self.catch_up(&session, &mut warnings) {
            warnings.push(self.give_up(error).1);
        }
        warnings.iter().for_each(log::warn);
    }

    fn vm_death(&self) {
        if let Some(session) = self.session() {
            self.finish(&session);
        }
    }

    fn method_load(&self, load: &MethodLoad) {
        let Some(session) = self.session() else { return };
        replay::METHODS.with_borrow_mut(|replay| match replay {
            Some(replay) => replay.session.replayed_method(self.jvm, &self.hotspot, load, &mut replay.translator),
            None => {
                // On JDK 8 another agent's replay reaches us too, on its thread. It brings only what we have.
                if session.method_load(self.jvm, &self.hotspot, load) {
                    self.backlog.note_delivery();
                }
            }
        });
        self.method_table(&session).inspect(|table| table.catch_up());
    }

    fn method_unload(&self, method: MethodId, address: u64) {
        self.session().inspect(|session| session.method_unload(method, address));
    }

    fn stub(&self, name: &str, code: CodeRegion) {
        replay::STUBS.with_borrow_mut(|replayed| match replayed {
            Some(stubs) => stubs.push((name.to_owned(), code)),
            None => _ = self.session().inspect(|session| session.stub(&self.hotspot, name, code)),
        });
    }

    fn gc_finish(&self) {
        self.open_session().inspect(|session| session.last_collection.store(now(), Ordering::Relaxed));
    }

    fn native_bind(&self, method: MethodId, target: u64) -> Option<u64> {
        let session = self.session().filter(|session| session.is_recording())?;
        self.natives.bind(self.jvm, &session, self.critical_natives, method, target)
    }

    fn class_prepare(&self, class: Class) {
        let Some(session) = self.session().filter(|session| session.is_recording()) else { return };
        if let Some(table) = self.method_table(&session) {
            table.catch_up();
            table.add_class(class, now());
        }
    }

    fn class_redefine(&self, class: Class) {
        let Some(session) = self.session() else { return };
        if let Some(table) = self.method_table(&session) {
            table.catch_up();
            table.expect_redefinition(class);
        }
    }

    fn panicked(&self) {
        self.open_session().inspect(|session| {
            session.fail("an internal error occurred. Please report it, with the output of log=debug")
        });
    }
}
