//! Virtual threads: where the JDK keeps their frames, and which platform threads carry them.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use super::ProcessMemory;
use crate::agent::jvmti::{BootClass, Field, JThread, LocalFrame, THREAD};
use crate::base::{Address, Tid};
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::model::{ContinuationLayout, LARGEST_FROZEN_STACK, PieceKind};
use crate::reader::{MOST_CHUNKS, ObjectLayout};

pub const FIRST_RELEASE_WITH_VIRTUAL_THREADS: u32 = 21;
/// The JDK's scheduler has at most 256 carriers, unless the machine has more processors. Further ones keep their gaps.
const MOST_CARRIERS: usize = 1024;

pub static VIRTUAL_THREAD: BootClass = BootClass::new(c"java.lang.VirtualThread");
static CONTINUATION: BootClass = BootClass::new(c"jdk.internal.vm.Continuation");
static CHUNK: BootClass = BootClass::new(c"jdk.internal.vm.StackChunk");
static STRING: BootClass = BootClass::new(c"java.lang.String");
static OWN_CONTINUATION: Field = VIRTUAL_THREAD.field(c"cont", c"Ljdk/internal/vm/Continuation;");
static TAIL: Field = CONTINUATION.field(c"tail", c"Ljdk/internal/vm/StackChunk;");
static PARENT: Field = CHUNK.field(c"parent", c"Ljdk/internal/vm/StackChunk;");
static SIZE: Field = CHUNK.field(c"size", c"I");
static SP: Field = CHUNK.field(c"sp", c"I");
static BOTTOM: Field = CHUNK.field(c"bottom", c"I");
static ARGSIZE: Field = CHUNK.field(c"argsize", c"I");

/// The layout, once the JVM has had a virtual thread, and the carriers. A signal handler may read both.
pub static LAYOUT: OnceLock<ContinuationLayout> = OnceLock::new();
pub static CARRIERS: Carriers = Carriers {
    slots: [const { (AtomicU32::new(0), AtomicUsize::new(0)) }; MOST_CARRIERS],
    used: AtomicUsize::new(0),
};

/// Each carrier's id and its `JavaThread`. A free slot has 0 for both.
pub struct Carriers {
    slots: [(AtomicU32, AtomicUsize); MOST_CARRIERS],
    /// No later slot has ever been taken.
    used: AtomicUsize,
}

impl Carriers {
    fn slots_of(&self, tid: Tid) -> impl Iterator<Item = &(AtomicU32, AtomicUsize)> {
        let used = self.slots.iter().take(self.used.load(Ordering::Acquire));
        used.filter(move |(own, _)| own.load(Ordering::Acquire) == tid.0)
    }

    pub fn java_thread_of(&self, tid: Tid) -> Option<usize> {
        Some(self.slots_of(tid).next()?.1.load(Ordering::Acquire)).filter(|&address| address != 0)
    }

    pub fn add(&self, tid: Tid, java_thread: Address) {
        let is_taken = |(own, _): &(AtomicU32, _)| {
            own.compare_exchange(0, tid.0, Ordering::AcqRel, Ordering::Acquire)
                .is_ok()
        };
        if self.slots_of(tid).next().is_none()
            && let Some(position) = self.slots.iter().position(is_taken)
        {
            self.slots[position]
                .1
                .store(java_thread.to_usize(), Ordering::Release);
            self.used.fetch_max(position + 1, Ordering::AcqRel);
        }
    }

    pub fn remove(&self, tid: Tid) {
        for (own, java_thread) in self.slots_of(tid) {
            java_thread.store(0, Ordering::Release);
            own.store(0, Ordering::Release);
        }
    }

    /// For when no event will tell of a carrier's end.
    pub fn clear(&self) {
        for (own, _) in &self.slots[..self.used.load(Ordering::Acquire)] {
            self.remove(Tid(own.load(Ordering::Acquire)));
        }
    }
}

/// What the JVM's tables say. The JDK's classes must tell the rest.
pub struct Continuations {
    handles: [u16; 3],
    /// The variable that says where a `java.lang.Class` has its `Klass`.
    klass_offset: usize,
    layout_helper: usize,
}

impl Continuations {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        let handle = |name| u16::try_from(structs.offset(name)?).map_err(|_| Missing::new(name));
        Ok(Self {
            handles: [
                handle("JavaThread::_threadObj")?,
                handle("JavaThread::_vthread")?,
                handle("JavaThread::_jvmti_vthread")?,
            ],
            klass_offset: structs.static_address("java_lang_Class::_klass_offset")?,
            layout_helper: structs.offset("Klass::_layout_helper")?,
        })
    }

    /// Sets [`LAYOUT`], if the JVM has had a virtual thread.
    pub(super) fn prepare(&self, frame: LocalFrame, objects: &ObjectLayout) -> Option<()> {
        static UNSAFE: BootClass = BootClass::new(c"jdk.internal.misc.Unsafe");
        let of_chunk = |name: &CStr| frame.offset_of(&CHUNK, name);
        let bottom = of_chunk(c"bottom");
        // JDK 25 has widened this constant, and so we ask for what follows from the header instead.
        let has_wide_classes = frame
            .offset_of(&STRING, c"hash")
            .min(frame.offset_of(&STRING, c"value"))?
            >= 2 * WORD as u16;
        let array_length = if objects.has_compact_headers {
            8
        } else if has_wide_classes {
            16
        } else {
            12
        };
        let stated_start = frame
            .static_int(&UNSAFE, c"ARRAY_BYTE_BASE_OFFSET")
            .and_then(|start| start.try_into().ok());
        let [carrier_handle, virtual_thread_handles @ ..] = self.handles;
        let _ = LAYOUT.set(ContinuationLayout {
            references: objects.references,
            carrier_handle,
            virtual_thread_handles,
            carrier_continuation: frame.offset_of(&THREAD, c"cont")?,
            own_continuation: frame.offset_of(&VIRTUAL_THREAD, c"cont")?,
            thread_name: frame.offset_of(&THREAD, c"name")?,
            string_bytes: frame.offset_of(&STRING, c"value")?,
            string_coder: frame.offset_of(&STRING, c"coder")?,
            array_length,
            array_start: stated_start.unwrap_or(array_length + 4),
            tail: frame.offset_of(&CONTINUATION, c"tail")?,
            chunk_parent: of_chunk(c"parent")?,
            chunk_size: of_chunk(c"size")?,
            chunk_sp: of_chunk(c"sp")?,
            chunk_bottom: bottom.or_else(|| of_chunk(c"argsize"))?,
            has_argsize: bottom.is_none(),
            chunk_start: self.size_of_empty_chunk(frame)?,
        });
        Some(())
    }

    fn size_of_empty_chunk(&self, frame: LocalFrame) -> Option<u16> {
        let memory = ProcessMemory::open().ok()?;
        let offset = usize::try_from(memory.int(self.klass_offset, 0)?).ok()?;
        let mut klass = [0; WORD];
        // SAFETY: the JVM says that every `java.lang.Class` has a pointer there.
        unsafe { frame.copy_from(frame.class_object(&CHUNK)?, offset, &mut klass) }?;
        // The low bits of this size are flags.
        let size =
            memory.int(usize::from_ne_bytes(klass), self.layout_helper)? & !(WORD as i32 - 1);
        size.try_into().ok()
    }
}

/// A [`VirtualCopy`](crate::model::VirtualCopy) of the frames of a virtual thread. `None` if it was on a carrier at any of our
/// looks. JVMTI would give its stack too, but on JDK 21 it stops the world for that.
pub fn copy_unmounted(frame: LocalFrame, thread: JThread) -> Option<Vec<u8>> {
    let layout = LAYOUT.get()?;
    let is_unmounted = || frame.jvm.carrier_of(thread).is_none();
    let continuation = frame
        .object_in(thread.as_object(), &OWN_CONTINUATION)
        .filter(|_| is_unmounted())?;
    // The name is sent beside the copy.
    let mut copy = PieceKind::Latin1Name.header(0).to_vec();
    let chunks = std::iter::successors(frame.object_in(continuation, &TAIL), |&chunk| {
        frame.object_in(chunk, &PARENT)
    });
    for chunk in chunks.take(MOST_CHUNKS) {
        let sp = frame.int_in(chunk, &SP)?;
        let bottom = frame.int_in(
            chunk,
            if layout.has_argsize {
                &ARGSIZE
            } else {
                &BOTTOM
            },
        )?;
        let bytes = layout.bytes_of_chunk(frame.int_in(chunk, &SIZE)?, sp, bottom)?;
        if copy.len() + bytes.len() > LARGEST_FROZEN_STACK {
            break;
        }
        if !bytes.is_empty() {
            copy.extend(PieceKind::Chunk.header(bytes.len()));
            let start = copy.len();
            copy.resize(start + bytes.len(), 0);
            // SAFETY: a chunk has `size` words after its fields, that number never changes, and these lie among them.
            unsafe { frame.copy_from(chunk, bytes.start, &mut copy[start..]) }?;
            frame.int_in(chunk, &SP).filter(|&later| later == sp)?;
        }
    }
    is_unmounted().then_some(copy)
}
