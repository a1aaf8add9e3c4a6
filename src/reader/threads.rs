//! What HotSpot's object for a thread holds.

use crate::base::{Address, Tid};
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};
use crate::model::JavaThreadLayout;

#[derive(Clone, Copy)]
pub struct ThreadLayout {
    /// The field of a `JavaThread` that points to an `OSThread`.
    osthread: usize,
    /// A field of the `OSThread`.
    thread_id: usize,
    /// What a wall-clock profile reads of a blocked thread.
    pub for_wall: Option<JavaThreadLayout>,
}

impl ThreadLayout {
    pub fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let osthread = structs.offset("JavaThread::_osthread");
        Ok(Self {
            osthread: osthread.or_else(|_| structs.offset("Thread::_osthread"))?,
            thread_id: structs.offset("OSThread::_thread_id")?,
            for_wall: probe_for_wall(structs),
        })
    }

    /// The JVM frees a `JavaThread` when its thread ends. So the result counts only if the thread
    /// is still alive afterwards.
    pub fn tid_of(&self, memory: &impl Memory, java_thread: Address) -> Option<Tid> {
        let osthread = memory.pointer(java_thread.to_usize(), self.osthread)?;
        let id = memory.array(osthread.checked_add(self.thread_id)?)?;
        Some(Tid(u32::from_ne_bytes(id)))
    }
}

/// The JVM's list of all its `JavaThread`s, also those that it hides from agents.
#[derive(Clone, Copy)]
pub struct ThreadList {
    form: ListForm,
    pub layout: ThreadLayout,
    state: IntField,
    blocked_state: i32,
}

#[derive(Clone, Copy)]
enum ListForm {
    /// `list` is the static that points to the current `ThreadsList`.
    Array {
        list: usize,
        length: IntField,
        threads: usize,
    },
    /// Up to JDK 12, the static `first` points to a thread, and each thread to the next.
    Linked { first: usize, next: usize },
}

impl ThreadList {
    pub fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let form = match structs.static_address("ThreadsSMRSupport::_java_thread_list") {
            Ok(list) => ListForm::Array {
                list,
                length: structs.int_field("ThreadsList::_length")?,
                threads: structs.offset("ThreadsList::_threads")?,
            },
            Err(_) => ListForm::Linked {
                first: structs.static_address("Threads::_thread_list")?,
                next: structs.offset("JavaThread::_next")?,
            },
        };
        Ok(Self {
            form,
            layout: ThreadLayout::probe(structs)?,
            state: structs.int_field("JavaThread::_thread_state")?,
            blocked_state: structs.constant("_thread_blocked")?,
        })
    }

    /// The list stands still only at a safepoint, so at other times this may miss some threads.
    pub fn all(&self, memory: &impl Memory) -> Option<Vec<Address>> {
        /// Linux has no more thread ids than this by default.
        const MOST_THREADS: usize = 1 << 17;

        match self.form {
            ListForm::Array {
                list,
                length,
                threads,
            } => {
                let list = memory.pointer(list, 0)?;
                let start = memory.pointer(list, threads)?;
                let length = usize::try_from(length.value_in(memory, list)?)
                    .ok()?
                    .min(MOST_THREADS);
                let mut bytes = Vec::new();
                memory.copy_range(start..start.checked_add(length * WORD)?, &mut bytes)?;
                let words = bytes.as_chunks().0.iter();
                Some(
                    words
                        .map(|&word| Address(u64::from_ne_bytes(word)))
                        .collect(),
                )
            }
            ListForm::Linked { first, next } => {
                let threads = std::iter::successors(memory.pointer(first, 0), |&thread| {
                    memory.pointer(thread, next)
                });
                Some(
                    threads
                        .take(MOST_THREADS)
                        .map(Address::from_usize)
                        .collect(),
                )
            }
        }
    }

    /// The `JavaThread` of the thread with this id.
    pub fn find(&self, memory: &impl Memory, tid: Tid) -> Option<Address> {
        let mut all = self.all(memory)?.into_iter();
        all.find(|&thread| self.layout.tid_of(memory, thread) == Some(tid))
    }

    /// Whether a safepoint takes the thread for stopped, because it has entered a wait.
    pub fn is_blocked(&self, memory: &impl Memory, java_thread: Address) -> bool {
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
        thread_state: either("JavaThread::_thread_state", "Thread::_thread_state")?,
        in_native: structs.constant("_thread_in_native").ok()?,
        continuations: None,
    })
}
