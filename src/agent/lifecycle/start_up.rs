//! A session that begins with the JVM, and the end of any session that lasts until the JVM exits.

use std::sync::Arc;

use super::{Agent, STALLED_DISK};
use crate::agent::error::AgentError;
use crate::agent::holders::Holder;
use crate::agent::hotspot::ProcessMemory;
use crate::agent::jvmti::{EntryPoint, JvmtiEvent};
use crate::agent::log;
use crate::agent::session::Session;
use crate::agent::sink::SessionEnd;
use crate::formats::protocol::options::Options;

impl Agent {
    /// Prepares to record from the JVM's start. A later `-agentpath` replaces the options.
    pub fn arm(&'static self, options: &Options) -> Result<(), AgentError> {
        log::set_level(options.log);
        let Some(holder) = Holder::at_start_up(options) else {
            return Ok(());
        };
        let earlier = self.start_up_options.lock().replace(options.clone());
        let had_frame_pointers = earlier.is_some_and(|earlier| earlier.framepointers);
        if options.framepointers != had_frame_pointers {
            self.default_frame_pointers_to(options.framepointers);
        }
        self.context
            .jvm
            .enable(JvmtiEvent::VmInit)
            .map_err(|error| self.give_up(error))?;

        let Some(socket) = &options.sampler else {
            return self.arm_session(options.clone(), holder);
        };
        // The function that starts the JVM, and has called us, has large buffers that it never
        // touches. The kernel's copy of this thread's stack would end at the first of those pages.
        if let Ok(memory) = ProcessMemory::open() {
            memory.touch_own_stack();
        }
        if let Err(error) = self.add_recording(socket, options, EntryPoint::OnLoad) {
            // The command has started this JVM after its recording has ended.
            log::debug(error.message);
        }
        if !options.perfmap {
            return Ok(());
        }
        // The recording writes the dump itself.
        self.arm_session(
            Options {
                jitdump: false,
                ..options.clone()
            },
            holder,
        )
    }

    fn arm_session(&'static self, options: Options, holder: Holder) -> Result<(), AgentError> {
        let earlier = self.armed.lock().replace((options.clone(), holder));
        if earlier.is_none()
            && let Some(risk) = self.code.risk(EntryPoint::OnLoad)
        {
            log::warn(risk);
        }
        self.enable_events(&options, EntryPoint::OnLoad)
            .map_err(|error| self.give_up(error))
    }

    pub fn start_up_options(&self) -> Option<Options> {
        self.start_up_options.lock().clone()
    }

    fn default_frame_pointers_to(&self, on: bool) {
        let result = match &self.context.hotspot.flags {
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
        if let Some((options, holder)) = armed.take() {
            self.begin_session(&Arc::new(Session::start(
                options,
                EntryPoint::OnLoad,
                holder,
            )));
        }
        self.current_session()
    }

    pub(super) fn finish_at_exit(&self, session: &Arc<Session>) {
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
