//! From HotSpot's object for a thread to the kernel's id for it.

use super::memory::{Memory, ProcessMemory};
use super::vmstructs::{Missing, VmStructs};
use crate::base::{Address, Tid};

pub struct ThreadLayout {
    /// This is in a `JavaThread`, and points to an `OSThread`.
    osthread: usize,
    /// This is in that.
    thread_id: usize,
}

impl ThreadLayout {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let osthread = structs.offset("JavaThread::_osthread");
        Ok(Self {
            osthread: osthread.or_else(|_| structs.offset("Thread::_osthread"))?,
            thread_id: structs.offset("OSThread::_thread_id")?,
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
