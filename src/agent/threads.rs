//! The feature that tells recordings the names of Java threads, of which the kernel keeps only 15
//! bytes.
//!
//! No event tells that a thread has been renamed. So we tell its name when it starts, when it
//! ends, and when a recording ends.
//!
//! The feature also keeps the list of the JVM's objects for those threads, for wall-clock profiles.

use super::recordings::Recordings;
use crate::formats::protocol::sampling::Note;
use crate::model::JavaThreadChanges;
use crate::model::NamedThread;
use crate::sys::clock;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::feature::{Context, Feature};
use super::hotspot::ProcessMemory;
use super::java_events::JavaEvents;
use super::jvmti::{JThread, JvmtiError, JvmtiEvent};
use crate::agent::hotspot::continuations::{CARRIERS, FIRST_RELEASE_WITH_VIRTUAL_THREADS};
use crate::base::{Address, Tid};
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
    recordings: &'static Recordings,
    /// This lock is held for a moment, with no other taken inside.
    list: Mutex<JavaThreadList>,
}

impl Feature for Threads {
    fn on_vm_death(&self) {
        if self.recordings.are_any() {
            self.tell_all_names();
        }
    }

    fn on_thread_start(&self, thread: JThread) {
        let java_thread = self.context.jvm.java_thread_of(thread);
        self.note_if_carrier(thread, current_tid(), java_thread);
        self.list.lock().set(current_tid(), java_thread);
    }

    fn on_thread_end(&self) {
        CARRIERS.remove(current_tid());
        self.list.lock().set(current_tid(), None);
    }
}

impl Threads {
    pub fn new(
        context: &'static Context,
        java_events: &'static JavaEvents,
        recordings: &'static Recordings,
    ) -> Self {
        Self {
            context,
            java_events,
            recordings,
            list: Mutex::default(),
        }
    }

    /// For a recording that has connected. The JVM must be up.
    pub fn start(&self) -> Result<(), JvmtiError> {
        self.context.jvm.enable(JvmtiEvent::ThreadEnd)?;
        self.context.jvm.enable(JvmtiEvent::ThreadStart)?;
        self.tell_all_names();
        Ok(())
    }

    /// For when no recording is left.
    pub fn stop(&self) {
        self.context.jvm.disable(JvmtiEvent::ThreadStart);
        if !self.java_events.must_keep_thread_events() {
            self.context.jvm.disable(JvmtiEvent::ThreadEnd);
        }
        CARRIERS.clear();
        let mut list = self.list.lock();
        list.addresses = FxHashMap::default();
        list.version += 1;
    }

    /// Brings a copy of the list up to date, and returns what has changed.
    pub fn update(&self, copy: &mut JavaThreadList) -> Vec<(Tid, Option<Address>)> {
        let current = self.list.lock();
        if current.version == copy.version {
            return Vec::new();
        }
        let earlier = std::mem::replace(copy, current.clone()).addresses;
        drop(current);
        JavaThreadChanges::between(&earlier, &copy.addresses)
    }

    /// `thread` must be the calling thread.
    pub fn tell_own_name(&self, thread: JThread, moment: Moment) {
        if self.recordings.are_any()
            && let Some(name) = self.context.jvm.thread_name(thread)
        {
            self.tell_name(current_tid(), name, moment);
        }
    }

    /// If we cannot learn the ids of other threads, those threads keep the kernel's names.
    pub fn tell_all_names(&self) {
        let Context { jvm, hotspot, .. } = self.context;
        let (Some(layout), Ok(memory)) = (&hotspot.threads, ProcessMemory::open()) else {
            return;
        };
        let _ = jvm.for_each_thread(|thread| {
            if let Some(java_thread) = jvm.java_thread_of(thread)
                && let Some(tid) = layout.tid_of(&memory, java_thread)
                && let Some(name) = jvm.thread_name(thread)
                && jvm.java_thread_of(thread) == Some(java_thread)
            {
                self.note_if_carrier(thread, tid, Some(java_thread));
                self.list.lock().set(tid, Some(java_thread));
                self.tell_name(tid, name, Moment::Running);
            }
        });
    }

    fn note_if_carrier(&self, thread: JThread, tid: Tid, java_thread: Option<Address>) {
        let Context {
            jvm,
            hotspot,
            version,
        } = self.context;
        if version.release >= FIRST_RELEASE_WITH_VIRTUAL_THREADS
            && jvm.class_signature_of(thread.as_object()).as_deref()
                == Some("Ljdk/internal/misc/CarrierThread;")
            && let Some(java_thread) = java_thread
        {
            jvm.with_frame(|frame| hotspot.has_virtual_threads(frame));
            CARRIERS.add(tid, java_thread);
        }
    }

    fn tell_name(&self, tid: Tid, name: String, moment: Moment) {
        if name != MAIN_THREAD_AFTERWARDS {
            let (time, is_ending) = (clock::now(), moment == Moment::Ending);
            self.recordings.tell(&Note::ThreadName(
                tid,
                NamedThread {
                    time,
                    name,
                    is_ending,
                },
            ));
        }
    }
}
