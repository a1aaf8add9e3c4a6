//! The feature that records the names of Java threads, of which the kernel keeps only 15 bytes. The
//! feature is on while `jitprof record` follows the files.
//!
//! No event tells that a thread has been renamed. So we record its name when it starts, when it
//! ends, and when a recording ends.
//!
//! The feature also keeps the list of the JVM's objects for those threads, for wall-clock profiles.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::feature::{Context, Feature};
use super::hotspot::ProcessMemory;
use super::java_events::JavaEvents;
use super::jvmti::{JThread, JvmtiError, JvmtiEvent};
use super::session::Session;
use crate::base::{Address, Tid, Warnings};
use crate::formats::meta::ThreadName;
use crate::formats::protocol::options::Options;
use crate::sys::current_tid;

/// When `main` has returned, the launcher gives the same thread this name to wait for the others.
const MAIN_THREAD_AFTERWARDS: &str = "DestroyJavaVM";

/// The address of each thread's `JavaThread`.
#[derive(Clone, Default)]
pub struct JavaThreadList {
    addresses: FxHashMap<Tid, Address>,
    /// The version grows with every change.
    version: u64,
}

impl JavaThreadList {
    fn set(&mut self, tid: Tid, java_thread: Option<Address>) {
        self.version += 1;
        match java_thread {
            Some(address) => self.addresses.insert(tid, address),
            None => self.addresses.remove(&tid),
        };
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Running,
    Ending,
}

pub struct Threads {
    context: &'static Context,
    java_events: &'static JavaEvents,
    /// This lock is held for a moment, with no other taken inside.
    list: Mutex<JavaThreadList>,
}

impl Feature for Threads {
    fn record_existing(&self, session: &Session, _: &mut Warnings) -> Result<(), JvmtiError> {
        if !session.is_followed() {
            return Ok(());
        }
        self.context.jvm.enable(JvmtiEvent::ThreadEnd)?;
        self.context.jvm.enable(JvmtiEvent::ThreadStart)?;
        self.record_all_names(session)
    }

    fn join(
        &self,
        session: &Session,
        _: &Options,
        warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        self.record_existing(session, warnings)
    }

    fn record_remaining(&self, session: &Session) {
        if session.is_followed() {
            // The names that are on record serve if this fails.
            let _ = self.record_all_names(session);
        }
    }

    fn disable_events(&self) {
        self.context.jvm.disable(JvmtiEvent::ThreadStart);
        if !self.java_events.must_keep_thread_events() {
            self.context.jvm.disable(JvmtiEvent::ThreadEnd);
        }
    }

    fn clean_up(&self) {
        let mut list = self.list.lock();
        list.addresses = FxHashMap::default();
        list.version += 1;
    }

    fn on_thread_start(&self, thread: JThread) {
        let java_thread = self.context.jvm.java_thread_of(thread);
        self.list.lock().set(current_tid(), java_thread);
    }

    fn on_thread_end(&self) {
        self.list.lock().set(current_tid(), None);
    }
}

impl Threads {
    pub fn new(context: &'static Context, java_events: &'static JavaEvents) -> Self {
        Self {
            context,
            java_events,
            list: Mutex::default(),
        }
    }

    /// Brings a copy of the list up to date, and returns what has changed.
    pub fn update(&self, copy: &mut JavaThreadList) -> Vec<(Tid, Option<Address>)> {
        let current = self.list.lock();
        if current.version == copy.version {
            return Vec::new();
        }
        let earlier = std::mem::replace(copy, current.clone()).addresses;
        drop(current);
        let now = &copy.addresses;
        let ended = earlier.keys().filter(|tid| !now.contains_key(tid));
        let started = now
            .iter()
            .filter(|&(tid, address)| earlier.get(tid) != Some(address));
        ended
            .map(|&tid| (tid, None))
            .chain(started.map(|(&tid, &address)| (tid, Some(address))))
            .collect()
    }

    /// `thread` must be the calling thread.
    pub fn record_own_name(&self, session: &Session, thread: JThread, moment: Moment) {
        if session.is_followed()
            && let Some(name) = self.context.jvm.thread_name(thread)
        {
            record_name(session, current_tid(), &name, moment);
        }
    }

    /// If we cannot learn the ids of other threads, those threads keep the kernel's names.
    fn record_all_names(&self, session: &Session) -> Result<(), JvmtiError> {
        let Context { jvm, hotspot, .. } = self.context;
        let (Some(layout), Ok(memory)) = (&hotspot.threads, ProcessMemory::open()) else {
            return Ok(());
        };
        jvm.for_each_thread(|thread| {
            if let Some(java_thread) = jvm.java_thread_of(thread)
                && let Some(tid) = layout.tid_of(&memory, java_thread)
                && let Some(name) = jvm.thread_name(thread)
                && jvm.java_thread_of(thread) == Some(java_thread)
            {
                self.list.lock().set(tid, Some(java_thread));
                record_name(session, tid, &name, Moment::Running);
            }
        })
    }
}

fn record_name(session: &Session, tid: Tid, name: &str, moment: Moment) {
    if name == MAIN_THREAD_AFTERWARDS {
        return;
    }
    session.record(|recorder, time| {
        recorder.add_note(ThreadName {
            time,
            tid,
            name,
            is_ending: moment == Moment::Ending,
        });
    });
}
