//! Which features each of the JVM's events goes to.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::Agent;
use crate::agent::error::PANIC_MESSAGE;
use crate::agent::jvmti::{
    JClass, JMethodId, JThread, MethodLoad, VmListener, bar_allocations_for_good, is_park_hook,
};
use crate::agent::sink::SessionEnd;
use crate::agent::threads::Moment;
use crate::agent::{code, log};
use crate::base::{Address, Warnings};

impl VmListener for Agent {
    fn on_vm_init(&'static self) {
        self.is_jvm_up.store(true, Ordering::Relaxed);
        self.natives.name_early_stubs();
        let mut warnings = Warnings::default();
        if let Some(session) = self.session_for_event()
            && let Err(error) = self.record_existing(&session, &mut warnings)
        {
            warnings.add(self.give_up(error).message);
        }
        if self.recordings.are_any() {
            self.start_serving(&mut warnings);
        } else {
            self.disable_unwanted_events();
        }
        log::warn_of_all(&warnings);
        for feature in self.features() {
            feature.on_vm_init();
        }
    }

    fn on_vm_death(&self) {
        bar_allocations_for_good();
        self.recordings.hold_the_exit();
        self.is_jvm_up.store(false, Ordering::Relaxed);
        for feature in self.features() {
            feature.on_vm_death();
        }
        if let Some(session) = self.current_session() {
            self.finish_at_exit(&session);
        }
        log::flush();
    }

    fn on_panic(&self) {
        if let Some(session) = self.current_session() {
            session.stop(SessionEnd::Failure(PANIC_MESSAGE));
        }
    }

    fn on_method_load(&self, load: &MethodLoad) {
        if code::claim_replayed_method(load) {
            return;
        }
        let _delivery = self.code.backlog.begin_delivery();
        if let Some(session) = self.session_for_event() {
            self.code.on_method_load(&session, load);
            // No event tells when a redefinition is done, so this one is an occasion to poll.
            self.interpreter.poll_redefinitions(&session);
        }
    }

    fn on_method_unload(&self, method: JMethodId, address: Address) {
        let _delivery = self.code.backlog.begin_delivery();
        if let Some(session) = self.session_for_event() {
            self.code.on_method_unload(&session, method, address);
        }
    }

    fn on_stub(&self, name: &str, code: Range<Address>) {
        if code::claim_replayed_stub(name, &code) {
            return;
        }
        let _delivery = self.code.backlog.begin_delivery();
        if let Some(session) = self.session_for_event() {
            self.code.on_stub(&session, name, &code);
        }
    }

    fn on_native_bind(&self, method: JMethodId, target: Address) -> Option<Address> {
        // Our hook needs no trampoline, since it calls the one that `Unsafe.park` has had, if any.
        if is_park_hook(target) {
            return None;
        }
        let session = self.session_for_event();
        if session.is_none() && !self.recordings.are_any() {
            return None;
        }
        // Once the JVM is up, the session gets all the stubs that exist.
        let session = session.filter(|_| self.is_jvm_up.load(Ordering::Relaxed));
        self.natives
            .trampoline_for(session.as_deref(), method, target)
    }

    // A collection's events use `current_session`, since `session_for_event` may wait for the disk
    // or call the JVM.
    fn on_collection_start(&self) {
        self.collections.on_start();
        self.code.on_collection_start();
    }

    fn on_collection_finish(&self) {
        self.collections
            .on_finish(self.current_session().as_deref());
    }

    fn on_class_prepare(&self, class: JClass) {
        if let Some(session) = self.session_for_event() {
            self.interpreter.on_class_prepare(&session, class);
        }
    }

    fn on_class_redefinition(&self, class: JClass) {
        if let Some(session) = self.session_for_event() {
            self.interpreter.on_class_redefinition(&session, class);
        }
    }

    fn on_thread_start(&self, thread: JThread) {
        // JDK 19 and 20 send the events about threads for virtual threads too.
        if self.context.jvm.is_virtual(thread) {
            return;
        }
        for feature in self.features() {
            feature.on_thread_start(thread);
        }
        self.threads.tell_own_name(thread, Moment::Running);
    }

    fn on_thread_end(&self, thread: JThread) {
        if self.context.jvm.is_virtual(thread) {
            return;
        }
        self.threads.tell_own_name(thread, Moment::Ending);
        for feature in self.features() {
            feature.on_thread_end();
        }
    }
}
