//! The requests that the command makes of a running JVM: attach, detach, and the release of a
//! lease. Each holds `switching` throughout.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{Agent, STALLED_DISK};
use crate::agent::error::AgentError;
use crate::agent::holders::Holder;
use crate::agent::jvmti::EntryPoint;
use crate::agent::log;
use crate::agent::session::Session;
use crate::agent::sink::SessionEnd;
use crate::base::Warnings;
use crate::formats::protocol::options::{Options, Request};
use crate::formats::protocol::reply::{Reply, Status};

const LEASE_CUT_SHORT: &str =
    "a jitprof record is running with perf, and its later samples will have no names";
const RECORDING_CUT_OFF: &str = "a jitprof record is running, or a jitprof watch, and goes on without what only the agent tells";
const STOPPED_EARLY: &str = "the agent stopped during this recording, so later samples have no \
                             names. Either someone ran jitprof detach, or the JVM's stderr says \
                             why";
/// How long an attach waits for its files to be made.
const OPENING_TIMEOUT: Duration = Duration::from_secs(5);

impl Agent {
    /// Starts a session, or joins the one that is recording.
    pub fn attach(&'static self, options: Options, reply: &mut Reply) -> Result<(), AgentError> {
        let _switching = self.switching.lock();
        let holder = holder_for(&options)?;
        let mut warnings = Warnings::default();
        let only_leased = self
            .current_session()
            .filter(|session| session.holders.are_all_leases());
        let result = match self.hold_running_session(holder) {
            Ok(running) => {
                let joined = self.join(running, &options, &mut warnings);
                // Nobody would detach after an attach that has failed. A lease ends by itself.
                if let (Err(_), Some(session)) = (&joined, only_leased) {
                    session.holders.keep_only_leases();
                }
                joined
            }
            Err(holder) => {
                let started = self.start_attached_session(options, holder, &mut warnings);
                reply.changed = started.is_ok();
                started
            }
        };
        reply.add_warnings(&warnings);
        let session = result?;
        session.set_attaching(false);

        reply.dump = session.queue.dump_path();
        reply.temporary = session.queue.is_temporary();
        reply.release = Some(self.context.version.release);
        reply.frame_pointers = self.context.hotspot.keeps_frame_pointers();
        Ok(())
    }

    /// Adds `holder` to the session that is recording. Gives it back if there is none to join.
    fn hold_running_session(&self, holder: Holder) -> Result<Arc<Session>, Holder> {
        if let Some(session) = self.current_session()
            && session.is_recording()
        {
            session.holders.add(holder)?;
            return Ok(session);
        }
        Err(holder)
    }

    fn join(
        &self,
        session: Arc<Session>,
        options: &Options,
        warnings: &mut Warnings,
    ) -> Result<Arc<Session>, AgentError> {
        if options.request != Request::Lease {
            // The user will want the dump after the detach.
            session.queue.set_temporary(false);
        }
        for feature in self.features() {
            feature
                .join(&session, options, warnings)
                .map_err(|error| AgentError::new(Status::Unsupported, error))?;
        }
        Ok(session)
    }

    fn start_attached_session(
        &'static self,
        options: Options,
        holder: Holder,
        warnings: &mut Warnings,
    ) -> Result<Arc<Session>, AgentError> {
        // A session that has stopped by itself may have left its events on.
        self.end_session();
        log::set_level(options.log);
        if let Some(risk) = self.code.risk(EntryPoint::OnAttach) {
            warnings.add(risk);
        }
        let session = start_with_open_files(options, holder, warnings)?;
        session.set_attaching(true);
        self.begin_session(&session);

        // The events come first and the listing second. So code that is in both is recorded once,
        // and no code is in neither.
        self.enable_events(&session.options, EntryPoint::OnAttach)
            .and_then(|()| self.record_existing(&session, warnings))
            .map_err(|error| self.give_up(error))?;
        flush(&session, warnings);
        if let Some(message) = session.queue.failure() {
            self.end_session();
            return Err(AgentError::new(Status::CannotWrite, message));
        }
        Ok(session)
    }

    /// Ends the session, whoever holds it, and hangs up on every recording.
    pub fn detach(&self, reply: &mut Reply) {
        let _switching = self.switching.lock();
        if self.recordings.are_any() {
            self.recordings.hang_up();
            reply.changed = true;
            reply.warnings.push(RECORDING_CUT_OFF.to_owned());
        }

        let Some(session) = self.current_session() else {
            return;
        };
        if session.holders.has_lease() {
            reply.warnings.push(LEASE_CUT_SHORT.to_owned());
        }
        self.record_remaining(&session);
        reply.changed |= session.is_recording();
        self.end_session();
        flush_and_name_dump(&session, reply);
    }

    /// Ends a lease: brings the files up to date for its holder, and ends the session if nobody
    /// else holds it.
    pub fn release(&self, lease: &Path, reply: &mut Reply) {
        let _switching = self.switching.lock();
        let mut has_held_throughout = false;
        if let Some(session) = self.current_session() {
            self.record_remaining(&session);
            if session.is_recording() {
                has_held_throughout = session.holders.release(lease);
                if !session.holders.any_remain() {
                    self.end_session();
                    reply.changed = true;
                }
            } else {
                self.end_session();
            }
            flush_and_name_dump(&session, reply);
        }
        if !has_held_throughout {
            reply.warnings.push(STOPPED_EARLY.to_owned());
        }
    }
}

/// Starts a session, and waits until its files have been made.
fn start_with_open_files(
    options: Options,
    holder: Holder,
    warnings: &mut Warnings,
) -> Result<Arc<Session>, AgentError> {
    let session = Session::start(options, EntryPoint::OnAttach, holder);
    let Some(opened) = session.queue.wait_until_opened(OPENING_TIMEOUT) else {
        session.stop(SessionEnd::Stop);
        let message = session.queue.failure().unwrap_or(STALLED_DISK.to_owned());
        return Err(AgentError::new(Status::CannotWrite, message));
    };
    warnings.append(opened.warnings);
    Ok(Arc::new(session))
}

fn holder_for(options: &Options) -> Result<Holder, AgentError> {
    match &options.reply {
        Some(path) if options.request == Request::Lease => {
            Holder::lease_on(path).map_err(|error| {
                let path = path.display();
                let message = format!("cannot open the lease {path}: {error}");
                AgentError::new(Status::BadOption, message)
            })
        }
        _ => Ok(Holder::UntilDetach),
    }
}

fn flush(session: &Session, warnings: &mut Warnings) {
    if !session.queue.flush() {
        warnings.add(format!(
            "the last records are not written yet: {STALLED_DISK}"
        ));
    }
}

fn flush_and_name_dump(session: &Session, reply: &mut Reply) {
    let mut warnings = Warnings::default();
    flush(session, &mut warnings);
    reply.add_warnings(&warnings);
    reply.dump = session.queue.dump_path();
}
