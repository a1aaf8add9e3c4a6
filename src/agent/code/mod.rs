//! The feature that records generated code: compiled methods and stubs.
//!
//! We hear of code in three ways, and `sources` chooses among them:
//!
//! - The JVM sends an event for each new piece of code.
//! - `replay` has the JVM report again what exists.
//! - `walk` reads the code heap, where events or replays could crash the JVM.
//!
//! All three lead to `methods` and `stubs`, which hand the code to the session's recorder.

mod backlog;
mod dequeue_race;
mod idle_place;
mod method_cache;
mod methods;
mod replay;
mod sources;
mod state;
mod stubs;
mod translate;
mod unloads;
mod walk;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use backlog::EventBacklog;
use parking_lot::RwLock;
pub use replay::{claim_replayed_method, claim_replayed_stub};
use sources::{CodeSources, Discovery};
use state::{CodeState, CodeToList};

use super::collections::Collections;
use super::feature::{Context, Feature};

use super::jvmti::{Capability, EntryPoint, JMethodId, JvmtiError, JvmtiEvent, MethodLoad};
use super::log;
use super::session::Session;
use crate::base::{Address, Time, Warnings};
use crate::formats::meta::Program;
use crate::formats::protocol::options::Options;

pub struct Code {
    context: &'static Context,
    collections: &'static Collections,
    /// The JVM has one queue of events, whichever session they are for.
    pub backlog: Arc<EventBacklog>,
    /// The lock is held only to copy or swap the pointer.
    state: RwLock<Option<Arc<CodeState>>>,
}

impl Feature for Code {
    fn enable_events(&self, _: &Options, entry_point: EntryPoint) -> Result<(), JvmtiError> {
        let jvm = self.context.jvm;
        let sources = CodeSources::choose(self.context, entry_point);
        if sources.new_methods == Discovery::Jvmti {
            jvm.add_capabilities(&[Capability::GenerateCompiledMethodLoadEvents])?;
            // In this order, we never hear of a load without hearing of its unload.
            jvm.enable(JvmtiEvent::CompiledMethodUnload)?;
            jvm.enable(JvmtiEvent::CompiledMethodLoad)?;
        }
        if sources.stubs == Discovery::Jvmti {
            jvm.enable(JvmtiEvent::DynamicCodeGenerated)?;
        }
        Ok(())
    }

    fn begin_session(&self, session: &Arc<Session>) {
        let state = Arc::new(CodeState::new(self, session));
        *self.state.write() = Some(state);
    }

    fn record_existing(&self, session: &Session, _: &mut Warnings) -> Result<(), JvmtiError> {
        let Some(state) = self.state_of(session) else {
            return Ok(());
        };
        state.list_code(CodeToList::StubsAndMethods)?;
        let vm = self.context.hotspot.describe_vm();
        // The arguments are left out, since they may hold secrets.
        let command = self.context.jvm.property(c"sun.java.command");
        let name = command.split(' ').next().unwrap_or_default();
        session.record(|recorder, _| {
            recorder.add_vm(vm);
            recorder.add_note(Program { name });
        });
        Ok(())
    }

    fn poll(&self, session: &Session) -> Duration {
        self.state_of(session)
            .map_or(Duration::MAX, |state| state.poll())
    }

    fn complete_until(&self, session: &Session) -> Time {
        self.state_of(session)
            .map_or(Time::ORIGIN, |state| state.complete_until())
    }

    fn record_remaining(&self, session: &Session) {
        let Some(state) = self.state_of(session) else {
            return;
        };
        let listing = if state.sources.new_methods == Discovery::Walk {
            CodeToList::StubsAndMethods
        } else if self.backlog.wait_until_empty(self.context.jvm) {
            CodeToList::Stubs
        } else {
            log::debug("events may still be queued, so all methods are listed again");
            CodeToList::StubsAndMethods
        };
        // If the JVM refuses, the files must still be finished with what they have.
        let _ = state.list_code(listing);
    }

    fn disable_events(&self) {
        self.context.jvm.disable(JvmtiEvent::CompiledMethodUnload);
        self.context.jvm.disable(JvmtiEvent::CompiledMethodLoad);
        self.context.jvm.disable(JvmtiEvent::DynamicCodeGenerated);
    }

    fn clean_up(&self) {
        // The state is large, so it is freed outside the lock.
        let ended = self.state.write().take();
        drop(ended);
    }
}

impl Code {
    pub fn new(context: &'static Context, collections: &'static Collections) -> Self {
        Self {
            context,
            collections,
            backlog: Arc::default(),
            state: RwLock::default(),
        }
    }

    /// A warning, if this JVM has a bug that a session cannot go around.
    pub fn risk(&self, entry_point: EntryPoint) -> Option<String> {
        let bug = CodeSources::choose(self.context, entry_point).unavoidable_bug?;
        Some(bug.warning(self.context.version))
    }

    /// `None` once `session` has been ended, even if another has begun since.
    fn state_of(&self, session: &Session) -> Option<Arc<CodeState>> {
        let state = self.state.read().clone()?;
        std::ptr::eq(&*state.session, session).then_some(state)
    }

    pub fn on_method_load(&self, session: &Session, load: &MethodLoad) {
        if let Some(state) = self.state_of(session) {
            methods::record_reported_method(&state, load, &mut state.translator.lock());
        }
    }

    pub fn on_method_unload(&self, session: &Session, method: JMethodId, address: Address) {
        let is_reused = |code: &_, compile_id| self.context.hotspot.is_reused(code, compile_id);
        if let Some(state) = self.state_of(session) {
            state.record(|recorder, times| {
                recorder.unload_method(method, address, times, is_reused);
            });
        }
    }

    pub fn on_stub(&self, session: &Session, name: &str, code: &Range<Address>) {
        if let Some(state) = self.state_of(session) {
            stubs::record_reported_stub(&state, name, code);
        }
    }

    pub fn on_collection_start(&self) {
        dequeue_race::let_service_thread_take_its_event(&self.context.hotspot, &self.backlog);
    }
}
