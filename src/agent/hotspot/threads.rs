//! What HotSpot's object for a thread holds.

use super::memory::{Memory, ProcessMemory};
use super::vmstructs::{Missing, VmStructs};
use crate::base::{Address, Tid};
use crate::wall::JavaThreadLayout;

pub struct ThreadLayout {
    /// This is in a `JavaThread`, and points to an `OSThread`.
    osthread: usize,
    /// This is in that.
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
