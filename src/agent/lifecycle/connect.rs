//! Serving a recording of our own samplers, from when it connects until it hangs up.
//!
//! Such a recording reads the JVM's code itself. So no event about code or classes is on for it, and the
//! agent writes no file.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Agent;
use crate::agent::connection::Connection;
use crate::agent::error::AgentError;
use crate::agent::jvmti::{EntryPoint, JvmtiError};
use crate::base::Warnings;
use crate::formats::protocol::options::Options;
use crate::formats::protocol::reply::Reply;

/// A JVM that is starting waits up to this long for its recording to begin. Otherwise the program
/// could run for a while before a busy command has sent its config.
const START_UP_TIMEOUT: Duration = Duration::from_secs(2);

impl Agent {
    /// For a JVM that is running.
    pub fn connect(
        &'static self,
        socket: &Path,
        options: &Options,
        reply: &mut Reply,
    ) -> Result<(), AgentError> {
        let _switching = self.switching.lock();
        self.is_jvm_up.store(true, Ordering::Relaxed);
        let mut warnings = Warnings::default();
        self.add_recording(socket, options, EntryPoint::OnAttach)?;
        self.start_serving(&mut warnings);
        if options.recompile {
            self.recompile(options, &mut warnings);
        }
        reply.add_warnings(&warnings);
        reply.release = Some(self.context.version.release);
        Ok(())
    }

    pub(super) fn add_recording(
        &'static self,
        socket: &Path,
        options: &Options,
        entry_point: EntryPoint,
    ) -> Result<(), AgentError> {
        let connection = Connection::open(socket, options.listener).map_err(|error| {
            AgentError::unsupported_jvm(format!(
                "cannot connect to {}: {}",
                socket.display(),
                error.desc()
            ))
        })?;
        let connection = Arc::new(connection);
        self.enable_shared_events(options, entry_point)
            .map_err(AgentError::unsupported_jvm)?;
        self.recordings.add(&connection);
        if options.wants_scopes()
            && let Ok(flags) = &self.context.hotspot.flags
        {
            let mut exact_scopes = self.exact_scopes.lock();
            *exact_scopes = exact_scopes
                .take()
                .or_else(|| flags.override_debug_non_safepoints(true));
        }

        let started = self
            .sampling
            .start_thread(Arc::clone(&connection), |ended| self.disconnect(ended));
        let beginning = started.map_err(|problem| {
            self.remove_recording(&connection);
            self.disable_unwanted_events();
            AgentError::unsupported_jvm(problem)
        })?;
        if options.prompt {
            // After a timeout the recording begins late, and after a hang-up there is none.
            let _ = beginning.recv_timeout(START_UP_TIMEOUT);
        }
        Ok(())
    }

    fn enable_shared_events(
        &'static self,
        options: &Options,
        entry_point: EntryPoint,
    ) -> Result<(), JvmtiError> {
        self.enable_basic_events()?;
        let mut features = self.shared_features().into_iter();
        features.try_for_each(|feature| feature.enable_events(options, entry_point))
    }

    /// Does for the recordings what needs a JVM that is up.
    pub(super) fn start_serving(&self, warnings: &mut Warnings) {
        if let Err(error) = self.threads.start() {
            warnings.add(format!("threads have only the kernel's names: {error}"));
        }
        if let Ok(layout) = &self.context.hotspot.methods
            && let Some(ids) = &layout.opaque_ids
        {
            ids.prepare(self.context.jvm);
        }
    }

    /// Has the JVM give up its compiled code, so that what is hot is compiled again with exact scopes.
    fn recompile(&self, options: &Options, warnings: &mut Warnings) {
        // The flag stays on, so that later recordings find exact scopes too.
        std::mem::forget(self.exact_scopes.lock().take());
        if let Err(problem) =
            crate::agent::recompile::discard_compiled_code(self.context, options.dependency_flag)
        {
            warnings.add(format!("--recompile has had no effect: {problem}"));
        }
    }

    /// Runs on the recording's sampler thread. If the JVM will not take that thread, the events stay on
    /// until another recording or a session ends.
    fn disconnect(&self, connection: &Arc<Connection>) {
        let is_jvm_up = self.is_jvm_up.load(Ordering::Relaxed);
        let attachment = is_jvm_up
            .then(|| self.context.jvm.attach_this_thread(c"jitprof-sampler"))
            .flatten();
        if attachment.is_some() && connection.has_reader() {
            self.threads.tell_all_names();
            connection.send_notes();
        }
        let _switching = self.switching.lock();
        self.remove_recording(connection);
        if attachment.is_some() {
            self.disable_unwanted_events();
        }
    }

    fn remove_recording(&self, connection: &Arc<Connection>) {
        self.recordings.remove(connection);
        if !self.recordings.are_any() {
            *self.exact_scopes.lock() = None;
        }
    }
}
