//! What HotSpot's object for a thread holds.

use super::memory::ProcessMemory;
use crate::base::{Address, Tid};
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};
use crate::model::JavaThreadLayout;

pub struct ThreadLayout {
    /// The field of a `JavaThread` that points to an `OSThread`.
    osthread: usize,
    /// A field of the `OSThread`.
    thread_id: usize,
    /// What a wall-clock profile reads of a blocked thread.
    pub for_wall: Option<JavaThreadLayout>,
}

impl ThreadLayout {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let osthread = structs.offset("JavaThread::_osthread");
        Ok(Self {
            osthread: osthread.or_else(|_| structs.offset("Thread::_osthread"))?,
            thread_id: structs.offset("OSThread::_thread_id")?,
            for_wall: probe_for_wall(structs),
        })
    }

    /// The JVM frees a `JavaThread` when its thread ends. So the result counts only if the thread
    /// is still alive afterwards.
    pub fn tid_of(&self, memory: &ProcessMemory, java_thread: Address) -> Option<Tid> {
        let osthread = memory.pointer(java_thread.to_usize(), self.osthread)?;
        let id = memory.array(osthread.checked_add(self.thread_id)?)?;
        Some(Tid(u32::from_ne_bytes(id)))
    }
}

/// The JVM's list of all its `JavaThread`s, also those that it hides from agents.
pub struct ThreadList {
    /// The static that points to the current `ThreadsList`.
    list: usize,
    length: IntField,
    threads: usize,
    ids: ThreadLayout,
    state: IntField,
    blocked_state: i32,
}

impl ThreadList {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            list: structs.static_address("ThreadsSMRSupport::_java_thread_list")?,
            length: structs.int_field("ThreadsList::_length")?,
            threads: structs.offset("ThreadsList::_threads")?,
            ids: ThreadLayout::probe(structs)?,
            state: structs.int_field("JavaThread::_thread_state")?,
            blocked_state: structs.constant("_thread_blocked")?,
        })
    }

    /// The `JavaThread` of the thread with this id. The list stands still only at a safepoint.
    pub fn find(&self, memory: &ProcessMemory, tid: Tid) -> Option<Address> {
        let list = memory.pointer(self.list, 0)?;
        let threads = memory.pointer(list, self.threads)?;
        let length = usize::try_from(self.length.value_in(memory, list)?).ok()?;
        (0..length)
            .map_while(|position| memory.pointer(threads, position * WORD))
            .map(Address::from_usize)
            .find(|&thread| self.ids.tid_of(memory, thread) == Some(tid))
    }

    /// Whether a safepoint takes the thread for stopped, because it has entered a wait.
    pub fn is_blocked(&self, memory: &ProcessMemory, java_thread: Address) -> bool {
        self.state.value_in(memory, java_thread.to_usize()) == Some(self.blocked_state.into())
    }
}

fn probe_for_wall(structs: &VmStructs) -> Option<JavaThreadLayout> {
    // Releases differ on which of the two classes declares a field.
    let either = |first, second| {
        let offset = structs.offset(first).or_else(|_| structs.offset(second));
        u16::try_from(offset.ok()?).ok()
    };
    let anchor = structs.offset("JavaThread::_anchor").ok()?;
    let in_anchor = |field| u16::try_from(anchor + structs.offset(field).ok()?).ok();
    Some(JavaThreadLayout {
        stack_base: either("JavaThread::_stack_base", "Thread::_stack_base")?,
        current_pending_monitor: either(
            "JavaThread::_current_pending_monitor",
            "Thread::_current_pending_monitor",
        )?,
        last_java_sp: in_anchor("JavaFrameAnchor::_last_Java_sp")?,
        last_java_pc: in_anchor("JavaFrameAnchor::_last_Java_pc")?,
        last_java_fp: in_anchor("JavaFrameAnchor::_last_Java_fp")?,
    })
}
