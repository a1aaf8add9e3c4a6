//! `jit-PID.meta`: what a jitdump cannot say. `docs/meta-format.md` specifies it.

mod encoding;
mod lists;
mod read;
#[cfg(test)]
mod tests;
#[cfg(feature = "cli")]
mod traps;

use encoding::{Field, records};
pub use lists::{LineStart, LineTable, ScopeFrame, Scopes, ScopesBuilder, TrapList};
pub use read::{MetaReader, check_header};
#[cfg(feature = "cli")]
pub use traps::{Count, MOST_COUNTED_TRAPS, MethodTraps, Traps};

use crate::base::{Address, Time};

const MAGIC: &[u8; 8] = b"JITPMETA";
const VERSION: u32 = 1;

/// The number by which the records of one meta file refer to a Java method.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MethodId(pub u32);

/// The number of a load in its dump.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeIndex(pub u64);

records! {
    /// Gives a method the id by which later records refer to it.
    1 => Method<'a> {
        id: MethodId,
        class: &'a str,
        name: &'a str,
        descriptor: &'a str,
        file: &'a str,
    }
    /// A load of the dump is a compiled method, or the JVM's wrapper around a native one.
    2 => Compiled<'a> {
        index: CodeIndex,
        /// When the JVM's event came, which is later than the load is dated.
        reported: Time,
        method: MethodId,
        tier: u8,
        osr: bool,
        native: bool,
        scopes: Scopes<'a>,
    } optional {
        /// The `id` of the code's [`Compilation`].
        compile_id: u32,
        /// The JVM has noted the code's lines and inlining only at its safepoints.
        is_coarse: bool,
    }
    /// A load of the dump is our trampoline for a native method.
    3 => Trampoline {
        index: CodeIndex,
        method: MethodId,
    } optional {
        /// The trampoline erases its frame's mark when it returns, so a mark on a stack proves that
        /// the call is in progress.
        erases_mark: bool,
    }
    /// A load's code no longer runs from this time on.
    4 => Unload { index: CodeIndex, time: Time }
    /// The agent stopped recording while the JVM ran on.
    5 => Stop { time: Time }
    /// The stack frame that a load's code builds. Offsets count from the load's address, and 0
    /// means none.
    6 => FrameLayout {
        index: CodeIndex,
        /// In bytes, with the return address and the saved frame pointer.
        size: u32,
        /// The frame is whole from this offset on.
        complete: u32,
        /// The offset of the call stubs and handlers that follow the method's body.
        stubs: u32,
        /// A deoptimised frame returns to one of these offsets.
        deopt_handler: u32,
        deopt_method_handle_handler: u32,
        /// Such a frame keeps its real return address this many bytes above its stack pointer.
        original_pc: u32,
    }
    /// What an unwinder must know of the JVM. Slots count in words from a frame pointer.
    7 => Vm {
        interpreter_start: Address,
        interpreter_end: Address,
        sender_sp_slot: i32,
        method_slot: i32,
        bytecode_slot: i32,
        /// Where Java code returns to when native code called it.
        call_stub_return: Address,
        /// The call stub's frame points at a call wrapper, which holds the Java frame before it at
        /// the following offsets. The slot is 0 if the JVM does not tell it.
        call_wrapper_slot: i32,
        wrapper_sp: u32,
        wrapper_pc: u32,
        wrapper_fp: u32,
    }
    /// The interpreter's frames for a method hold the `Method*` at `address`, from `time` until
    /// another method takes that address.
    8 => Interpreted<'a> {
        method: MethodId,
        time: Time,
        address: Address,
        bytecodes: Address,
        size: u32,
        lines: LineTable<'a>,
    }
    /// How far the files are complete.
    9 => Watermark {
        /// All code that ran before this time is on record, once the dump has `dump_size` bytes.
        time: Time,
        dump_size: u64,
        /// The agent writes its next watermark before this time. Without one, the file says nothing
        /// of later times.
        expires: Time,
    }

    /// The queue to the writer thread was full between these times, and this many records were
    /// dropped.
    10 => Loss { from: Time, until: Time, records: u64 }
    /// A load of the dump only stands for code whose record was dropped. It ends the names of
    /// earlier code there.
    11 => DroppedCode { index: CodeIndex } optional {
        /// No record was dropped. The addresses may have passed to other code, at a time that we cannot
        /// tell.
        is_in_doubt: bool,
    }
    /// From `time` on, the `Method*` at `address` belongs to a method whose record was dropped.
    12 => DroppedMethod { time: Time, address: Address }

    /// The garbage collector has stopped the application between these times.
    14 => Pause { from: Time, until: Time }
    /// One of the heaps of the code cache has grown to this size.
    15 => CodeHeapSize { time: Time, heap: u32, committed: u64, reserved: u64 } optional {
        /// Nobody has recorded the collector's pauses. Otherwise a file with these records has them all.
        lacks_pauses: bool,
    }

    /// The main class, jar or source file that the JVM runs, without its arguments.
    16 => Program<'a> { name: &'a str }

    /// The files begin with the records that were still needed from earlier files, which they have
    /// replaced. Only an earlier release has written this.
    17 => SegmentStart {
        /// The first files of a session would have 0.
        number: u64,
        /// The dump lacks this many bytes of all that the session has written. Watermarks count
        /// those too.
        omitted: u64,
    }
    /// The JVM has this compiled method. Its code is in the dump only if a sample has needed that.
    19 => Compilation {
        /// The JVM's serial number for it.
        id: u32,
        /// When it was first seen.
        time: Time,
        method: MethodId,
        tier: u8,
        osr: bool,
        native: bool,
        size: u32,
    }

    /// The code of a [`Compilation`] was found to be freed at this time.
    20 => CompilationEnd { id: u32, time: Time }

    /// How the JVM is set up. What is unknown is empty, or 0.
    21 => Settings<'a> { version: &'a str, collector: &'a str, heap_limit: u64 }

    /// What has happened in the JVM since the last such record. Durations are in nanoseconds.
    22 => Vitals {
        time: Time,
        has_safepoints: bool,
        safepoints: u64,
        safepoint_time: u64,
        longest_safepoint: u64,
        /// The part of their time in which the JVM waited for its threads to stop.
        reaching_time: u64,
        longest_reaching: u64,
        /// In bytes, at `time`. 0 if unknown.
        heap_used: u64,
        has_throttling: bool,
        throttled_time: u64,
        /// Each of the collector's pauses gets a [`Pause`].
        has_pauses: bool,
    }

    /// The JVM had a deadlock at this time. The text is JSON, as a report has it.
    23 => Deadlock<'a> { time: Time, text: &'a str }

    /// A span has ended on a thread. An id of 0 means none, and the latency is in nanoseconds.
    24 => Span<'a> {
        id: u64,
        parent: u64,
        trace_high: u64,
        trace_low: u64,
        tid: u32,
        end: Time,
        latency: u64,
        name: &'a str,
    }

    /// How many bytes of the JVM's memory were in RAM.
    25 => Resident {
        time: Time,
        total: u64,
        java_heap: u64,
        /// The native memory that was allocated in the recording and not freed, as its samples tell.
        unfreed: u64,
        has_unfreed_resident: bool,
        /// The part of that which is in RAM.
        unfreed_resident: u64,
        has_kept: bool,
        /// What the allocator holds although it has been freed.
        kept: u64,
    }

    /// The JVM's counts of deoptimisations were read at this time. It lists the methods whose counts have changed.
    26 => Deoptimisations<'a> { time: Time, methods: TrapList<'a> }
}

/// The bytes with which every meta file starts.
pub fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}
