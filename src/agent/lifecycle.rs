//! Starting, sharing and ending sessions.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::backlog::Backlog;
use super::holders::Holder;
use super::hotspot::{Hotspot, VmStructs};
use super::interpreted::{MethodTable, Redefinitions};
use super::jvmti::{self, Arrival, Event, Jvmti, Vm};
use super::log::{self, Level};
use super::natives::Natives;
use super::session::Session;
use super::sink::{Announcer, Ending};
use super::sources::{Source, Sources};
use super::walk::Wanted;
use super::{replay, timer};
use crate::control::options::{Options, Trampolines};
use crate::control::reply::{Failure, Reply, Status};
use crate::java::known_bugs::JvmVersion;

const NEEDS_HOTSPOT: &str = "jitprof needs a HotSpot JVM of JDK 8 or later";
const STALLED_DISK: &str =
    "the dump's disk does not respond. Choose another with the option dir=PATH";
const STOPPED_EARLY: &str = "the agent stopped during this recording, so later samples have no names. Either someone \
                             ran jitprof detach, or the JVM's stderr says why";
/// How long an attach waits for its files to be made.
const OPENING_PATIENCE: Duration = Duration::from_secs(5);

/// VmDeath is not among them. It costs nothing, and lets a last warning get out.
const SESSION_EVENTS: [Event; 8] = [
    Event::GcStart,
    Event::GcFinish,
    Event::MethodUnload,
    Event::MethodLoad,
    Event::Stub,
    Event::NativeBind,
    Event::ClassPrepare,
    Event::ClassFile,
];

/// A session that the first event will start. By then every `-agentpath` has had its say.
#[derive(Clone)]
struct Armed {
    options: Options,
    sources: Sources,
}

pub struct Agent {
    pub jvm: Jvmti,
    pub version: JvmVersion,
    pub hotspot: Hotspot,
    pub natives: Natives,
    pub critical_natives: bool,
    pub backlog: Backlog,
    redefinitions: Redefinitions,
    armed: Mutex<Option<Armed>>,
    /// Locked for writing only to swap the pointer, so that even a collection's callback may read
    /// it.
    session: RwLock<Option<Arc<Session>>>,
    /// Held while events are turned on or off in a running JVM. A callback only ever tries it.
    switching: Mutex<()>,
}

impl Agent {
    /// Fails, having asked nothing of the JVM, if it is not HotSpot.
    pub fn new(vm: Vm) -> Result<Self, String> {
        // Other JVMs take the same calls, but pass other data with their events.
        let structs = VmStructs::of_this_process()
            .ok_or(format!("this JVM is not HotSpot. {NEEDS_HOTSPOT}"))?;
        let jvm = Jvmti::new(vm).map_err(|error| format!("{error}. {NEEDS_HOTSPOT}"))?;
        let version = jvm.version();
        let hotspot = Hotspot::probe(&structs, version.release);
        Ok(Self {
            jvm,
            version,
            critical_natives: hotspot
                .flags
                .as_ref()
                .is_ok_and(|flags| flags.critical_natives()),
            hotspot,
            natives: Natives::default(),
            backlog: Backlog::default(),
            redefinitions: Redefinitions::default(),
            armed: Mutex::default(),
            session: RwLock::default(),
            switching: Mutex::default(),
        })
    }

    pub fn armed_options(&self) -> Option<Options> {
        self.armed
            .lock()
            .as_ref()
            .map(|armed| armed.options.clone())
    }

    /// Prepares to record from the JVM's start.
    pub fn arm(&'static self, options: Options) -> Result<(), Failure> {
        log::set_level(options.log);
        let mut risks = Vec::new();
        let sources = Sources::choose(self.version, Arrival::StartUp, &self.hotspot, &mut risks);
        let earlier = self.armed.lock().replace(Armed {
            options: options.clone(),
            sources,
        });
        if earlier.is_none() {
            risks.iter().for_each(log::warn);
        }
        if earlier.is_some_and(|earlier| earlier.options.framepointers) != options.framepointers {
            let flags = self.hotspot.flags.as_ref().map_err(Clone::clone);
            if let Err(missing) =
                flags.and_then(|flags| flags.default_frame_pointers_to(options.framepointers))
            {
                log::warn(format_args!(
                    "cannot turn on frame pointers: {missing}. Pass -XX:+PreserveFramePointer to get whole stacks"
                ));
            }
        }
        self.jvm.listen(self);
        self.jvm
            .enable(Event::VmInit)
            .and_then(|()| self.enable_code_events(&options, sources))
            .map_err(|error| self.give_up(error))
    }

    /// Starts a session, or joins the one that is recording.
    pub fn attach(&'static self, options: Options, reply: &mut Reply) -> Result<(), Failure> {
        let _switching = self.switching.lock();
        let holder = match &options.reply {
            Some(path) if options.lease => Holder::lease_on(path).map_err(|error| {
                (
                    Status::BadOption,
                    format!("cannot open the lease {}: {error}", path.display()),
                )
            })?,
            _ => Holder::UntilDetach,
        };
        let joined = match self
            .current_session()
            .filter(|session| session.is_recording())
        {
            Some(running) => running.holders.add(holder).map(|()| running),
            None => Err(holder),
        };
        let session = match joined {
            Ok(running) => {
                self.join(&running, &options, reply)?;
                running
            }
            Err(holder) => self.start_attached(options, holder, reply)?,
        };
        session.is_attaching.store(false, Ordering::Relaxed);
        reply.dump = session
            .queue
            .wait_until_opened(Duration::ZERO)
            .and_then(|opened| opened.dump_path);
        reply.temporary = session.queue.is_temporary();
        reply.interpreted = self.method_table(&session).is_some();
        reply.frame_pointers = self
            .hotspot
            .flags
            .as_ref()
            .is_ok_and(|flags| flags.frame_pointers());
        Ok(())
    }

    fn join(&self, session: &Session, options: &Options, reply: &mut Reply) -> Result<(), Failure> {
        if !options.lease {
            // The user will want the dump after the detach.
            session.queue.set_temporary(false);
        }
        if options.interpreted && !session.interpreted.swap(true, Ordering::Relaxed) {
            self.start_method_table(session, &mut reply.warnings)
                .map_err(|error| (Status::Unsupported, error.to_string()))?;
        }
        Ok(())
    }

    fn start_attached(
        &'static self,
        options: Options,
        holder: Holder,
        reply: &mut Reply,
    ) -> Result<Arc<Session>, Failure> {
        // A session that has stopped by itself may have left its events on.
        self.end();
        log::set_level(options.log);
        let sources = Sources::choose(
            self.version,
            Arrival::Attach,
            &self.hotspot,
            &mut reply.warnings,
        );
        let session = Arc::new(Session::start(
            options,
            sources,
            holder,
            Announcer::Caller,
            &self.hotspot,
        ));
        let Some(opened) = session.queue.wait_until_opened(OPENING_PATIENCE) else {
            session.stop(Ending::Stop);
            return Err((
                Status::CannotWrite,
                session.queue.failure().unwrap_or(STALLED_DISK.to_owned()),
            ));
        };
        reply.warnings.extend(opened.warnings);
        session.is_attaching.store(true, Ordering::Relaxed);
        *self.session.write() = Some(Arc::clone(&session));
        self.jvm.listen(self);
        // Events first and the listing second: code that is in both is recorded once, and none is
        // in neither.
        self.enable_code_events(&session.options, sources)
            .map_err(|error| self.give_up(error))?;
        self.natives.record_all(&session);
        self.record_existing(&session, &mut reply.warnings)
            .map_err(|error| self.give_up(error))?;
        self.flush(&session, reply);
        if let Some(message) = session.queue.failure() {
            self.end();
            return Err((Status::CannotWrite, message));
        }
        reply.changed = true;
        Ok(session)
    }

    /// Ends the session, whoever holds it.
    pub fn detach(&self, reply: &mut Reply) {
        let _switching = self.switching.lock();
        if self
            .current_session()
            .is_some_and(|session| session.holders.has_lease())
        {
            reply.warnings.push(
                "a jitprof record -p is running, and its later samples will have no names"
                    .to_owned(),
            );
        }
        self.catch_up_and_end_if(reply, |_| true);
    }

    /// Ends a lease: brings the files up to date for its holder, and ends the session if nobody
    /// else holds it.
    pub fn release(&self, lease: &Path, reply: &mut Reply) {
        let _switching = self.switching.lock();
        let mut has_held_throughout = false;
        self.catch_up_and_end_if(reply, |session| {
            has_held_throughout = session.holders.release(lease);
            !session.holders.any_remain()
        });
        if !has_held_throughout {
            reply.warnings.push(STOPPED_EARLY.to_owned());
        }
    }

    fn catch_up_and_end_if(&self, reply: &mut Reply, should_end: impl FnOnce(&Session) -> bool) {
        let Some(session) = self.current_session() else {
            return;
        };
        self.record_remaining(&session);
        let was_recording = session.is_recording();
        if !was_recording || should_end(&session) {
            self.end();
            reply.changed = was_recording;
        }
        self.flush(&session, reply);
        reply.dump = session
            .queue
            .wait_until_opened(Duration::ZERO)
            .and_then(|opened| opened.dump_path);
    }

    /// Finishes the files as the JVM exits.
    pub fn exit(&self) {
        if let Some(session) = self.current_session() {
            // An attach that is listing the code may be waiting for the disk, and an exit must not
            // wait behind it.
            if session.is_attaching.load(Ordering::Relaxed) {
                session.stop(Ending::Stop);
            }
            self.record_remaining(&session);
            session.stop(Ending::Exit);
            if !session.queue.flush() {
                log::warn(format_args!(
                    "the last records were not written: {STALLED_DISK}"
                ));
            }
        }
        log::flush();
    }

    fn flush(&self, session: &Session, reply: &mut Reply) {
        if !session.queue.flush() {
            reply.warnings.push(format!(
                "the last records are not written yet: {STALLED_DISK}"
            ));
        }
    }

    /// The last session that was started, unless it has been ended. It may have stopped recording.
    pub fn current_session(&self) -> Option<Arc<Session>> {
        self.session.read().clone()
    }

    /// The session that an event belongs to. The JVM's first event starts the one that is armed.
    pub fn session_for_event(&self) -> Option<Arc<Session>> {
        let session = self.current_session().or_else(|| self.start_armed())?;
        if session.is_recording() {
            return Some(session);
        }
        // The agent's own threads cannot call the JVM, so a session that stopped on one of them has
        // left its events on. The first event after that turns them off.
        if self.jvm.is_live()
            && let Some(_switching) = self.switching.try_lock()
            && self
                .current_session()
                .is_some_and(|current| Arc::ptr_eq(&current, &session))
        {
            self.end();
        }
        None
    }

    fn start_armed(&self) -> Option<Arc<Session>> {
        let mut armed = self.armed.lock();
        if let Some(Armed { options, sources }) = armed.take() {
            let session = Session::start(
                options,
                sources,
                Holder::UntilDetach,
                Announcer::Writer,
                &self.hotspot,
            );
            *self.session.write() = Some(Arc::new(session));
        }
        self.current_session()
    }

    fn enable_code_events(&self, options: &Options, sources: Sources) -> Result<(), jvmti::Error> {
        let mut events = vec![Event::VmDeath, Event::GcFinish, Event::GcStart];
        if sources.new_methods == Source::Jvmti {
            events.extend([Event::MethodUnload, Event::MethodLoad]);
        }
        if sources.stubs == Source::Jvmti {
            events.push(Event::Stub);
        }
        if options.trampolines == Trampolines::None {
            // An earlier `-agentpath` may have turned it on.
            self.jvm.disable(Event::NativeBind);
        } else {
            events.push(Event::NativeBind);
        }
        self.jvm.add_source_capabilities()?;
        events
            .into_iter()
            .try_for_each(|event| self.jvm.enable(event))
    }

    /// Records what exists already, once the JVM is up, and starts the timer thread.
    pub fn record_existing(
        &'static self,
        session: &Arc<Session>,
        warnings: &mut Vec<String>,
    ) -> Result<(), jvmti::Error> {
        self.list_code(session, true)?;
        let vm = self
            .hotspot
            .unwindable()
            .ok()
            .and_then(|interpreter| interpreter.describe());
        session.record(|recorder, _| recorder.describe_vm(vm));
        self.start_method_table(session, warnings)?;
        timer::start(session, &self.hotspot, &self.backlog);
        Ok(())
    }

    /// Records what no event has reported yet, or ever will.
    fn record_remaining(&self, session: &Arc<Session>) {
        if !session.is_recording() {
            return;
        }
        let has_events = session.sources.new_methods == Source::Jvmti;
        let is_drained = has_events && self.backlog.drain(|| self.jvm.pass_safepoint());
        if has_events && !is_drained {
            log::write(
                Level::Debug,
                "events may still be queued, so all methods are listed again",
            );
        }
        let _ = self.list_code(session, !is_drained);
        if let Some(table) = self.method_table(session) {
            table.record_finished_redefinitions();
        }
        session.repair_loss();
        session.record(|recorder, times| {
            recorder.watermark(times.now, times.now + timer::WATERMARK_LIFETIME)
        });
    }

    /// Records the stubs that are not on record, and the methods too if `with_methods`.
    fn list_code(&self, session: &Arc<Session>, with_methods: bool) -> Result<(), jvmti::Error> {
        let Sources {
            stubs,
            existing_methods,
            ..
        } = session.sources;
        if stubs == Source::Jvmti {
            replay::stubs(self.jvm, &self.hotspot, session)?;
        }
        if with_methods && existing_methods == Source::Jvmti {
            replay::methods(self.jvm, session)?;
        }
        let wanted = Wanted {
            stubs: stubs == Source::Walk,
            methods: with_methods && existing_methods == Source::Walk,
        };
        if wanted.stubs || wanted.methods {
            session.walk(&self.hotspot, wanted);
        }
        Ok(())
    }

    fn start_method_table(
        &self,
        session: &Session,
        warnings: &mut Vec<String>,
    ) -> Result<(), jvmti::Error> {
        if let Some(table) = self.method_table(session) {
            let source = if table.jdk8_classes.is_some() {
                "the JVM's metadata"
            } else {
                "JVMTI"
            };
            log::write(
                Level::Debug,
                format_args!("the method table comes from {source}"),
            );
            // Enabled at start-up, the class-file hook would make the JVM refuse an AOT cache.
            self.jvm.enable(Event::ClassFile)?;
            self.jvm.enable(Event::ClassPrepare)?;
            let mut pace = session.pace();
            self.jvm.for_each_class(|class| {
                pace.wait_for_room(session);
                table.add_class(class, session.start_time);
            })?;
        }
        if let Err(missing) = self.hotspot.unwindable().and(self.hotspot.methods.as_ref())
            && session.interpreted.load(Ordering::Relaxed)
        {
            warnings.push(format!(
                "interpreted frames will have no names: {missing}. Drop the option interpreted"
            ));
        }
        Ok(())
    }

    /// Turns the events off and stops the session. Its threads then end by themselves.
    fn end(&self) {
        SESSION_EVENTS
            .into_iter()
            .for_each(|event| self.jvm.disable(event));
        self.armed.lock().take();
        let ended = self.session.write().take();
        if let Some(session) = ended {
            session.stop(Ending::Stop);
        }
        self.redefinitions.clear(self.jvm);
    }

    pub fn give_up(&self, error: jvmti::Error) -> Failure {
        self.end();
        (
            Status::Unsupported,
            format!("nothing is recorded: {error}. {NEEDS_HOTSPOT}"),
        )
    }

    pub fn method_table<'a>(&'a self, session: &'a Session) -> Option<MethodTable<'a>> {
        if !session.interpreted.load(Ordering::Relaxed) || !session.options.jitdump {
            return None;
        }
        Some(MethodTable {
            jvm: self.jvm,
            layout: self.hotspot.methods.as_ref().ok()?,
            jdk8_classes: self.hotspot.jdk8_classes.as_ref(),
            session,
            redefinitions: &self.redefinitions,
        })
    }
}
