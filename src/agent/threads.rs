//! The feature that records the names of Java threads, of which the kernel keeps only 15 bytes. It
//! is on while `jitprof record` follows the files.
//!
//! No event tells that a thread has been renamed. So we record its name when it starts, when it
//! ends, and when a recording does.
//!
//! It also keeps the list of the JVM's objects for those threads, for wall-clock profiles.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::feature::Feature;
use super::hotspot::ProcessMemory;
use super::jvmti::{JThread, JvmtiError, JvmtiEvent, ThreadListener};
use super::lifecycle::Agent;
use super::session::Session;
use super::{java_events, sampling};
use crate::base::{Address, Tid, Warnings};
use crate::formats::meta::ThreadName;
use crate::formats::protocol::options::Options;
use crate::sys::current_tid;

/// When `main` has returned, the launcher gives the same thread this name to wait for the others.
const MAIN_THREAD_AFTERWARDS: &str = "DestroyJavaVM";

/// A name is cut to this many characters.
pub const LONGEST_NAME: usize = 1024;

/// This lock is held for a moment, with no other taken inside.
static JAVA_THREADS: Mutex<JavaThreadList> = Mutex::new(JavaThreadList {
    addresses: FxHashMap::with_hasher(FxBuildHasher),
    version: 0,
});

/// The address of each thread's `JavaThread`.
#[derive(Clone, Default)]
pub struct JavaThreadList {
    addresses: FxHashMap<Tid, Address>,
    /// This grows with every change.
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

    /// Brings a copy of the list up to date, and returns what has changed.
    pub fn catch_up(&mut self) -> Vec<(Tid, Option<Address>)> {
        let current = JAVA_THREADS.lock();
        if current.version == self.version {
            return Vec::new();
        }
        let earlier = std::mem::replace(self, current.clone()).addresses;
        drop(current);

        let ended = earlier
            .keys()
            .filter(|tid| !self.addresses.contains_key(tid));
        let started = self
            .addresses
            .iter()
            .filter(|&(tid, address)| earlier.get(tid) != Some(address));
        ended
            .map(|&tid| (tid, None))
            .chain(started.map(|(&tid, &address)| (tid, Some(address))))
            .collect()
    }
}

pub struct ThreadsFeature;

impl Feature for ThreadsFeature {
    fn record_existing(
        &self,
        agent: &Agent,
        session: &Arc<Session>,
        _warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        start_if_followed(agent, session)
    }

    fn join(
        &self,
        agent: &Agent,
        session: &Session,
        _options: &Options,
        _warnings: &mut Warnings,
    ) -> Result<(), JvmtiError> {
        start_if_followed(agent, session)
    }

    fn record_remaining(&self, agent: &Agent, session: &Arc<Session>) {
        if session.is_followed() {
            // The names that are on record serve if this fails.
            let _ = record_all_names(agent, session);
        }
    }

    fn events(&self) -> &'static [JvmtiEvent] {
        if java_events::must_keep_thread_events() {
            &[JvmtiEvent::ThreadStart]
        } else {
            &[JvmtiEvent::ThreadStart, JvmtiEvent::ThreadEnd]
        }
    }

    fn clean_up(&self, _agent: &Agent) {
        let mut list = JAVA_THREADS.lock();
        list.addresses = FxHashMap::default();
        list.version += 1;
    }
}

impl ThreadListener for Agent {
    fn on_thread_start(&self, thread: JThread) {
        // JDK 19 and 20 send these events for virtual threads too.
        if self.jvm.is_virtual(thread) {
            return;
        }
        sampling::add_this_thread();
        java_events::draw_first_sample(self, thread);
        let java_thread = self.jvm.java_thread_of(thread);
        JAVA_THREADS.lock().set(current_tid(), java_thread);
        self.record_own_name(thread, Moment::Running);
    }

    fn on_thread_end(&self, thread: JThread) {
        if self.jvm.is_virtual(thread) {
            return;
        }
        self.record_own_name(thread, Moment::Ending);
        JAVA_THREADS.lock().set(current_tid(), None);
        sampling::remove_this_thread();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Moment {
    Running,
    Ending,
}

impl Agent {
    fn record_own_name(&self, thread: JThread, moment: Moment) {
        if let Some(session) = self.session_for_event()
            && session.is_followed()
            && let Some(name) = self.jvm.thread_name(thread)
        {
            record_name(&session, current_tid(), &name, moment);
        }
    }
}

fn start_if_followed(agent: &Agent, session: &Session) -> Result<(), JvmtiError> {
    if !session.is_followed() {
        return Ok(());
    }
    agent.jvm.enable(JvmtiEvent::ThreadEnd)?;
    agent.jvm.enable(JvmtiEvent::ThreadStart)?;
    record_all_names(agent, session)
}

/// If we cannot learn the ids of other threads, those keep the kernel's names.
fn record_all_names(agent: &Agent, session: &Session) -> Result<(), JvmtiError> {
    let jvm = agent.jvm;
    let (Some(layout), Ok(memory)) = (&agent.hotspot.threads, ProcessMemory::open()) else {
        return Ok(());
    };
    jvm.for_each_thread(|thread| {
        if let Some(java_thread) = jvm.java_thread_of(thread)
            && let Some(tid) = layout.tid_of(&memory, java_thread)
            && let Some(name) = jvm.thread_name(thread)
            && jvm.java_thread_of(thread) == Some(java_thread)
        {
            JAVA_THREADS.lock().set(tid, Some(java_thread));
            record_name(session, tid, &name, Moment::Running);
        }
    })
}

fn record_name(session: &Session, tid: Tid, name: &str, moment: Moment) {
    if name == MAIN_THREAD_AFTERWARDS {
        return;
    }
    let name: String = name.chars().take(LONGEST_NAME).collect();
    session.record(|recorder, time| {
        recorder.add_note(ThreadName {
            time,
            tid,
            name: &name,
            is_ending: moment == Moment::Ending,
        });
    });
}
