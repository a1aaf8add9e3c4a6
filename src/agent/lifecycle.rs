//! Starting and ending sessions.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::{Mutex, RwLock};

use super::backlog::Backlog;
use super::hotspot::Hotspot;
use super::interpreted::{MethodTable, Redefinitions};
use super::jvmti::{self, Event, Jvmti, Vm};
use super::log::{self, Level};
use super::natives::Natives;
use super::options::{Options, Trampolines};
use super::replay;
use super::reply::{Failure, Reply, Status};
use super::session::Session;
use crate::java::versions::risk_of_jdk_8;
use crate::perfmap;

/// From this release on, only collections unload code.
const FIRST_RELEASE_WITHOUT_SWEEPER: u32 = 20;

const SESSION_EVENTS: [Event; 8] = [
    Event::VmDeath,
    Event::GcFinish,
    Event::MethodUnload,
    Event::MethodLoad,
    Event::Stub,
    Event::NativeBind,
    Event::ClassPrepare,
    Event::ClassFile,
];

pub struct Agent {
    pub jvm: Jvmti,
    pub hotspot: Hotspot,
    pub natives: Natives,
    pub critical_natives: bool,
    pub backlog: Backlog,
    redefinitions: Redefinitions,
    /// The options of a session that the first event will open. By then every `-agentpath` has had its say.
    armed: Mutex<Option<Options>>,
    /// Locked for writing only to swap the pointer, so that even a collection's callback may read it.
    session: RwLock<Option<Arc<Session>>>,
}

impl Agent {
    pub fn new(vm: Vm) -> Result<Self, jvmti::Error> {
        let jvm = Jvmti::new(vm)?;
        let hotspot = Hotspot::probe(jvm.release());
        Ok(Self {
            jvm,
            critical_natives: hotspot.flags.as_ref().is_ok_and(|flags| flags.critical_natives()),
            hotspot,
            natives: Natives::default(),
            backlog: Backlog::default(),
            redefinitions: Redefinitions::default(),
            armed: Mutex::default(),
            session: RwLock::default(),
        })
    }

    pub fn armed_options(&self) -> Option<Options> {
        self.armed.lock().clone()
    }

    /// Prepares to record from the JVM's start.
    pub fn arm(&'static self, options: Options) -> Result<(), Failure> {
        log::set_level(options.log);
        let earlier = self.armed.lock().replace(options.clone());
        if earlier.is_none() && self.jvm.release() == 8 {
            risk_of_jdk_8(&self.jvm.vm_version()).inspect(|risk| log::warn(risk));
        }
        if earlier.is_some_and(|earlier| earlier.framepointers) != options.framepointers {
            let flags = self.hotspot.flags.as_ref().map_err(Clone::clone);
            if let Err(missing) = flags.and_then(|flags| flags.default_frame_pointers_to(options.framepointers)) {
                log::warn(format_args!(
                    "cannot turn on frame pointers: {missing}. Pass -XX:+PreserveFramePointer to get whole stacks"
                ));
            }
        }
        self.jvm.listen(self);
        self.jvm
            .enable(Event::VmInit)
            .and_then(|()| self.enable_code_events(&options))
            .map_err(|error| self.give_up(error))
    }

    pub fn attach(&'static self, options: Options, reply: &mut Reply) -> Result<(), Failure> {
        let session = match self.session().filter(|session| session.is_recording()) {
            Some(running) => {
                if options.interpreted && !running.interpreted.swap(true, Ordering::Relaxed) {
                    self.start_method_table(&running, &mut reply.warnings)
                        .map_err(|error| (Status::Unsupported, error.to_string()))?;
                }
                running
            }
            None => {
                log::set_level(options.log);
                let session =
                    self.open(options, &mut reply.warnings).map_err(|message| (Status::CannotWrite, message))?;
                self.jvm.listen(self);
                // Events first and the replay second: code that is in both is recorded once, and none is in neither.
                self.enable_code_events(&session.options).map_err(|error| self.give_up(error))?;
                self.natives.record_all(&session);
                self.catch_up(&session, &mut reply.warnings).map_err(|error| self.give_up(error))?;
                if let Some(message) = session.failure() {
                    self.end();
                    return Err((Status::CannotWrite, message.to_owned()));
                }
                reply.changed = true;
                session
            }
        };
        reply.dump.clone_from(&session.dump_path);
        reply.interpreted = self.method_table(&session).is_some();
        reply.frame_pointers = self.hotspot.flags.as_ref().is_ok_and(|flags| flags.frame_pointers());
        Ok(())
    }

    pub fn detach(&self, reply: &mut Reply) {
        if let Some(session) = self.session() {
            self.finish(&session);
            reply.changed = session.is_recording();
            reply.dump.clone_from(&session.dump_path);
        }
        self.end();
    }

    /// The current session. It does not wait for one to open.
    pub fn open_session(&self) -> Option<Arc<Session>> {
        self.session.read().clone()
    }

    /// The current session, opened now if this is the first event.
    pub fn session(&self) -> Option<Arc<Session>> {
        self.open_session().or_else(|| {
            let mut armed = self.armed.lock();
            if let Some(options) = armed.take() {
                let mut warnings = Vec::new();
                match self.open(options, &mut warnings) {
                    Ok(_) => warnings.iter().for_each(log::warn),
                    Err(message) => {
                        log::warn(format_args!("nothing is recorded, and the application runs on: {message}"))
                    }
                }
            }
            self.open_session()
        })
    }

    fn open(&self, options: Options, warnings: &mut Vec<String>) -> Result<Arc<Session>, String> {
        let session = Arc::new(Session::open(options, warnings)?);
        if let Some(path) = session.dump_path.clone().or_else(|| session.options.perfmap.then(perfmap::path)) {
            log::write(Level::Info, format_args!("recording to {}", path.display()));
        }
        let _stopped = self.session.write().replace(Arc::clone(&session));
        Ok(session)
    }

    fn enable_code_events(&self, options: &Options) -> Result<(), jvmti::Error> {
        if self.jvm.release() >= FIRST_RELEASE_WITHOUT_SWEEPER {
            self.jvm.enable(Event::GcFinish)?;
        }
        [Event::VmDeath, Event::MethodUnload, Event::MethodLoad, Event::Stub]
            .into_iter()
            .try_for_each(|event| self.jvm.enable(event))?;
        if options.trampolines == Trampolines::None {
            self.jvm.disable(Event::NativeBind);
            return Ok(());
        }
        self.jvm.enable(Event::NativeBind)
    }

    /// Records what exists already, once the JVM is up.
    pub fn catch_up(&self, session: &Arc<Session>, warnings: &mut Vec<String>) -> Result<(), jvmti::Error> {
        replay::stubs(self.jvm, &self.hotspot, session)?;
        replay::methods(self.jvm, session)?;
        let vm = self.hotspot.unwindable().ok().and_then(|interpreter| interpreter.describe());
        session.record(|recorder, _| recorder.describe_vm(vm));
        self.start_method_table(session, warnings)
    }

    fn start_method_table(&self, session: &Session, warnings: &mut Vec<String>) -> Result<(), jvmti::Error> {
        if let Some(table) = self.method_table(session) {
            let source = if table.jdk8_classes.is_some() { "the JVM's metadata" } else { "JVMTI" };
            log::write(Level::Debug, format_args!("the method table comes from {source}"));
            // Enabled at start-up, the class-file hook would make the JVM refuse an AOT cache.
            self.jvm.enable(Event::ClassFile)?;
            self.jvm.enable(Event::ClassPrepare)?;
            self.jvm.for_each_class(|class| table.add_class(class, session.start_time))?;
        }
        if let Err(missing) = self.hotspot.unwindable().and(self.hotspot.methods.as_ref())
            && session.interpreted.load(Ordering::Relaxed)
        {
            warnings.push(format!("interpreted frames will have no names: {missing}. Drop the option interpreted"));
        }
        Ok(())
    }

    /// Records what no event has reported, or will any more.
    pub fn finish(&self, session: &Arc<Session>) {
        session.check_not_deleted();
        if !session.is_recording() {
            return;
        }
        if !self.backlog.drain(|| self.jvm.pass_safepoint()) {
            log::write(Level::Debug, "events may still be queued, so all methods are replayed");
            let _ = replay::methods(self.jvm, session);
        }
        let _ = replay::stubs(self.jvm, &self.hotspot, session);
        self.method_table(session).inspect(|table| table.catch_up());
    }

    /// Leaves nothing running.
    pub fn end(&self) {
        SESSION_EVENTS.into_iter().for_each(|event| self.jvm.disable(event));
        self.armed.lock().take();
        let ended = self.session.write().take();
        ended.inspect(|session| _ = session.stop());
    }

    pub fn give_up(&self, error: jvmti::Error) -> Failure {
        self.end();
        (Status::Unsupported, format!("nothing is recorded: {error}. jitprof needs a HotSpot JVM of JDK 8 or later"))
    }

    pub fn method_table<'a>(&'a self, session: &'a Session) -> Option<MethodTable<'a>> {
        let layout = self
            .hotspot
            .methods
            .as_ref()
            .ok()
            .filter(|_| session.interpreted.load(Ordering::Relaxed) && session.options.jitdump)?;
        Some(MethodTable {
            jvm: self.jvm,
            layout,
            jdk8_classes: self.hotspot.jdk8_classes.as_ref(),
            session,
            redefinitions: &self.redefinitions,
        })
    }
}
