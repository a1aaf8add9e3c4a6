//! A session that begins with the JVM, and the end of any session that lasts until the JVM exits.

use std::sync::Arc;

use super::{Agent, STALLED_DISK};
use crate::agent::error::{AgentError, PANIC_MESSAGE};
use crate::agent::holders::Holder;
use crate::agent::hotspot::ProcessMemory;
use crate::agent::jvmti::{Arrival, JvmtiEvent, VmListener};
use crate::agent::session::Session;
use crate::agent::sink::{Announcer, SessionEnd};
use crate::agent::{java_events, log, sampling};
use crate::base::Warnings;
use crate::formats::protocol::options::Options;

impl Agent {
    /// Prepares to record from the JVM's start. A later `-agentpath` replaces the options.
    pub fn arm(&'static self, options: Options) -> Result<(), AgentError> {
        log::set_level(options.log);
        let Some(holder) = Holder::at_start_up(&options) else {
            return Ok(());
        };
        let mut risks = Warnings::default();
        let plan = self.plan_session(options, Arrival::StartUp, &mut risks);
        let earlier = self.armed.lock().replace((plan.clone(), holder));
        if earlier.is_none() {
            log::warn_of_all(&risks);
        }
        let had_frame_pointers = earlier.is_some_and(|(earlier, _)| earlier.options.framepointers);
        if plan.options.framepointers != had_frame_pointers {
            self.default_frame_pointers_to(plan.options.framepointers);
        }
        // The function that starts the JVM, and has called us, has large buffers that it never
        // uses.
        if plan.options.followed
            && let Ok(memory) = ProcessMemory::open()
        {
            memory.touch_own_stack();
        }

        self.jvm.set_listener(self);
        self.jvm
            .enable(JvmtiEvent::VmInit)
            .and_then(|()| self.enable_events(&plan))
            .map_err(|error| self.give_up(error))
    }

    pub fn armed_options(&self) -> Option<Options> {
        let armed = self.armed.lock();
        armed.as_ref().map(|(plan, _)| plan.options.clone())
    }

    fn default_frame_pointers_to(&self, on: bool) {
        let result = match &self.hotspot.flags {
            Ok(flags) => flags.default_frame_pointers_to(on),
            Err(missing) => Err(missing.clone()),
        };
        if let Err(missing) = result {
            log::warn(format_args!(
                "cannot turn on frame pointers: {missing}. Pass -XX:+PreserveFramePointer to get \
                 whole stacks"
            ));
        }
    }

    /// If several first events come at once, one starts the session and the others wait for it.
    pub(super) fn start_armed_session(&self) -> Option<Arc<Session>> {
        let mut armed = self.armed.lock();
        if let Some((plan, holder)) = armed.take() {
            let session = Session::start(plan, holder, Announcer::Writer, &self.hotspot);
            *self.session.write() = Some(Arc::new(session));
        }
        self.current_session()
    }

    fn finish_at_exit(&self, session: &Arc<Session>) {
        // An attach that is listing the code may be waiting for the disk, and an exit must not wait
        // behind it.
        if session.is_attaching() {
            session.stop(SessionEnd::Stop);
        }
        self.record_remaining(session);
        session.stop(SessionEnd::Exit);
        if !session.queue.flush() {
            log::warn(format_args!(
                "the last records were not written: {STALLED_DISK}"
            ));
        }
    }
}

impl VmListener for Agent {
    fn on_vm_init(&'static self) {
        let Some(session) = self.session_for_event() else {
            return;
        };
        let mut warnings = Warnings::default();
        if let Err(error) = self.record_existing(&session, Arrival::StartUp, &mut warnings) {
            warnings.add(self.give_up(error).to_string());
        }
        log::warn_of_all(&warnings);
        java_events::on_vm_init(self);
    }

    fn on_vm_death(&self) {
        sampling::on_vm_death();
        java_events::on_vm_death(self);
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
}
