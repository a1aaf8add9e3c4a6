//! A thread's count of allocated bytes, and its countdown to the JVM's next allocation sample.

use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::memory::read;
use crate::agent::jvmti::{JThread, Jvmti};
use crate::hotspot::known_bugs::NEWEST_KNOWN_RELEASE;
use crate::hotspot::memory::WORD;
use crate::hotspot::vmstructs::{Missing, VmStructs};

/// No TLAB is larger.
const LARGEST_TLAB: usize = 1 << 32;

/// How well a release counts a thread's bytes down to its next sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    /// As `Lagging`, and after an object outside the TLAB, the JVM also samples nothing in the rest
    /// of the TLAB.
    Forgetful,
    /// When an object goes outside the TLAB, the bytes inside have not been counted yet. They are
    /// counted later, and often more than once (JDK-8356372).
    Lagging,
    Exact,
}

/// Each number is an offset in a `JavaThread`.
pub struct HeapSamplerLayout {
    counting: Counting,
    /// The bytes that the thread has allocated, apart from those in its current TLAB.
    allocated_bytes: usize,
    /// The first field of `ThreadHeapSampler` is in no table. It follows `_allocated_bytes`.
    countdown: usize,
    tlab_start: usize,
    tlab_top: usize,
    tlab_end: usize,
    thread_size: usize,
    /// No table has this offset either, so it is learnt from a thread.
    jni_environment: OnceLock<usize>,
}

impl HeapSamplerLayout {
    pub(super) fn probe(structs: &VmStructs, release: u32) -> Result<Self, Missing> {
        let counting = match release {
            11..=12 => Counting::Forgetful,
            13..=24 => Counting::Lagging,
            25..=NEWEST_KNOWN_RELEASE => Counting::Exact,
            _ => return Err(Missing::new("ThreadHeapSampler")),
        };
        let tlab = structs.offset("Thread::_tlab")?;
        let allocated_bytes = structs.offset("Thread::_allocated_bytes")?;
        let layout = Self {
            counting,
            allocated_bytes,
            countdown: allocated_bytes + WORD,
            tlab_start: tlab + structs.offset("ThreadLocalAllocBuffer::_start")?,
            tlab_top: tlab + structs.offset("ThreadLocalAllocBuffer::_top")?,
            tlab_end: tlab + structs.offset("ThreadLocalAllocBuffer::_end")?,
            thread_size: structs.size_of("JavaThread")?,
            jni_environment: OnceLock::new(),
        };
        if layout.countdown + WORD > layout.thread_size {
            return Err(Missing::new("ThreadHeapSampler"));
        }
        Ok(layout)
    }

    /// Learns where a `JavaThread` holds its JNI environment. A virtual thread's object does not
    /// lead to its carrier's `JavaThread`, but the environment does. Call this on a platform thread.
    pub fn locate_jni_environment(&self, jvm: Jvmti) {
        jvm.with_current_thread(|thread| {
            if let Some(environment) = jvm.jni_address()
                && let Some(java_thread) = jvm.java_thread_of(thread)
                && let Some(offset) = environment.checked_sub(java_thread.to_usize())
                && offset < self.thread_size
            {
                self.jni_environment.get_or_init(|| offset);
            }
        });
    }

    /// The sampler of the calling thread, or of its carrier. `_event` is the thread of the event
    /// that is being handled, as proof that the calling thread stays attached meanwhile.
    pub fn own_sampler<'a>(&'a self, jvm: Jvmti, _event: JThread<'a>) -> Option<HeapSampler<'a>> {
        Some(HeapSampler {
            layout: self,
            java_thread: jvm.jni_address()? - self.jni_environment.get()?,
            stays_on_its_thread: PhantomData,
        })
    }
}

/// What the calling thread's own `JavaThread` says of its allocations.
pub struct HeapSampler<'a> {
    layout: &'a HeapSamplerLayout,
    java_thread: usize,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl HeapSampler<'_> {
    fn word_at(&self, offset: usize) -> u64 {
        // SAFETY: each offset of the layout is that of an aligned word inside a `JavaThread`, and
        // this one is the calling thread's own.
        unsafe { read::<usize>(self.java_thread + offset) as u64 }
    }

    /// All the bytes that the thread has allocated. A collection that is retiring the TLAB just now
    /// can make this wrong by the TLAB's size.
    pub fn allocated(&self) -> u64 {
        let top = self.word_at(self.layout.tlab_top);
        let start = self.word_at(self.layout.tlab_start);
        let in_tlab = if start == 0 {
            0
        } else {
            top.saturating_sub(start)
        };
        self.word_at(self.layout.allocated_bytes)
            .saturating_add(in_tlab)
    }

    pub fn counting(&self) -> Counting {
        self.layout.counting
    }

    pub fn has_tlab(&self) -> bool {
        self.word_at(self.layout.tlab_start) != 0
    }

    /// The free bytes of the TLAB.
    pub fn room(&self) -> u64 {
        let end = self.word_at(self.layout.tlab_end);
        end.saturating_sub(self.word_at(self.layout.tlab_top))
    }

    pub fn countdown(&self) -> u64 {
        self.word_at(self.layout.countdown)
    }

    /// # Safety
    /// The caller must have seen that [`Self::countdown`] predicts this JVM's samples, since
    /// another build of the JVM could have another field in that word.
    pub unsafe fn set_countdown(&self, bytes: u64) {
        let address = self.java_thread + self.layout.countdown;
        // SAFETY: the word is the countdown, for which any number is valid. Only its own thread
        // uses it, and that is the calling one.
        unsafe { ptr::with_exposed_provenance_mut::<usize>(address).write_volatile(bytes as usize) }
    }

    /// Has the JVM check the countdown after at most `bytes` more in the TLAB, by moving the end
    /// that compiled code checks. The JVM does that for its own samples, and keeps the true end
    /// apart.
    pub fn end_tlab_after(&self, bytes: u64) {
        let address = self.java_thread + self.layout.tlab_end;
        // SAFETY: this is an aligned word of the calling thread's own `JavaThread`.
        let end = unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address)) };
        // A collection may be clearing or recolouring both pointers. Then their distance is no
        // TLAB's, or the exchange fails, or the collection stores its own end after ours.
        let old_end = end.load(Ordering::Acquire);
        let top = self.word_at(self.layout.tlab_top) as usize;
        let step = bytes as usize / WORD * WORD;
        if top != 0 && (step..LARGEST_TLAB).contains(&old_end.wrapping_sub(top)) {
            let _ = end.compare_exchange(old_end, top + step, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}
