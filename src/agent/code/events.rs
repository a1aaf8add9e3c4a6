//! What the agent does on each event about code.

use std::ops::Range;

use super::backlog::BACKLOG;
use super::{methods, record_code, replay, stubs};
use crate::agent::interpreter;
use crate::agent::jvmti::{CodeListener, JMethodId, MethodLoad};
use crate::agent::lifecycle::Agent;
use crate::base::Address;

impl CodeListener for Agent {
    fn on_method_load(&self, load: &MethodLoad) {
        if replay::claim_method(self, load) {
            return;
        }
        let _delivery = BACKLOG.begin_delivery();
        let Some(session) = self.session_for_event() else {
            return;
        };
        let mut translator = session.code.translator.lock();
        methods::record_reported_method(self, &session, load, &mut translator);
        drop(translator);
        // No event tells when a redefinition is done, so this one serves as an occasion to look.
        interpreter::record_finished_redefinitions(self, &session);
    }

    fn on_method_unload(&self, method: JMethodId, address: Address) {
        let _delivery = BACKLOG.begin_delivery();
        if let Some(session) = self.session_for_event() {
            record_code(&session, |recorder, times| {
                let is_reused = |code: &_, compile_id| self.hotspot.is_reused(code, compile_id);
                recorder.unload_method(method, address, times, is_reused);
            });
        }
    }

    fn on_stub(&self, name: &str, code: Range<Address>) {
        if replay::claim_stub(name, &code) {
            return;
        }
        let _delivery = BACKLOG.begin_delivery();
        if let Some(session) = self.session_for_event() {
            stubs::record_reported_stub(&session, &self.hotspot, name, &code);
        }
    }
}
