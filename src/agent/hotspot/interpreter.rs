//! Where the interpreter's code is, and what its frames hold.

use std::ops::Range;

use super::memory::{read, read_int};
use crate::base::Address;
use crate::formats::meta;
use crate::hotspot::known_bugs::NEWEST_KNOWN_RELEASE;
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

// These slots of an interpreter frame count in words from its frame pointer. HotSpot exports only
// the first, and only on some builds. They hold in every release that we know, and an unwinder
// checks each value that it reads from them.
const SENDER_SP_SLOT: i32 = -1;
const METHOD_SLOT: i32 = -3;
const BYTECODE_SLOT_OF_JDK_8: i32 = -7;
const BYTECODE_SLOT: i32 = if cfg!(target_arch = "aarch64") {
    -9
} else {
    -8
};
/// Without the slots of the method and its bytecode, an unwinder names no interpreted frame. Without
/// the call wrapper's, which AArch64 builds do not export, it cannot skip native frames that have no
/// tables.
const UNKNOWN_SLOT: i32 = 0;

pub struct InterpreterLayout {
    /// The address of `AbstractInterpreter::_code`, which points to a `StubQueue`.
    queue_variable: usize,
    // Fields of the `StubQueue`.
    stub_buffer: usize,
    buffer_limit: IntField,
    /// The address of `StubRoutines::_call_stub_return_address`.
    call_stub_return_variable: usize,
    /// The JVM's record, without the addresses that are known only once the JVM is up.
    constants: meta::Vm,
}

impl InterpreterLayout {
    pub(super) fn probe(structs: &VmStructs, release: u32) -> Result<Self, Missing> {
        let anchor = structs.offset("JavaCallWrapper::_anchor")?;
        let in_wrapper = |field| structs.offset(field).map(|offset| (anchor + offset) as u32);
        let sender_sp_slot = structs.constant("frame::interpreter_frame_sender_sp_offset");
        let call_wrapper_slot = structs.constant("frame::entry_frame_call_wrapper_offset");
        let (method_slot, bytecode_slot) = match release {
            8 => (METHOD_SLOT, BYTECODE_SLOT_OF_JDK_8),
            ..=NEWEST_KNOWN_RELEASE => (METHOD_SLOT, BYTECODE_SLOT),
            _ => (UNKNOWN_SLOT, UNKNOWN_SLOT),
        };
        let sender_sp_slot = match sender_sp_slot {
            Err(_) if release <= NEWEST_KNOWN_RELEASE => SENDER_SP_SLOT,
            stated => stated?,
        };
        Ok(Self {
            queue_variable: structs.static_address("AbstractInterpreter::_code")?,
            stub_buffer: structs.offset("StubQueue::_stub_buffer")?,
            buffer_limit: structs.int_field("StubQueue::_buffer_limit")?,
            call_stub_return_variable: structs
                .static_address("StubRoutines::_call_stub_return_address")?,
            constants: meta::Vm {
                sender_sp_slot,
                method_slot,
                bytecode_slot,
                call_wrapper_slot: call_wrapper_slot.unwrap_or(UNKNOWN_SLOT),
                wrapper_sp: in_wrapper("JavaFrameAnchor::_last_Java_sp")?,
                wrapper_pc: in_wrapper("JavaFrameAnchor::_last_Java_pc")?,
                wrapper_fp: in_wrapper("JavaFrameAnchor::_last_Java_fp")?,
                ..meta::Vm::default()
            },
        })
    }

    /// What an unwinder must know of the JVM. `None` until the JVM has generated its interpreter.
    pub fn describe_vm(&self) -> Option<meta::Vm> {
        let code = self.code()?;
        Some(meta::Vm {
            interpreter_start: code.start,
            interpreter_end: code.end,
            call_stub_return: self.call_stub_return(),
            ..self.constants
        })
    }

    /// `None` until the JVM has generated its interpreter.
    pub(super) fn code(&self) -> Option<Range<Address>> {
        // SAFETY: this is a static field.
        let queue = unsafe { read::<usize>(self.queue_variable) };
        if queue == 0 {
            return None;
        }
        // SAFETY: this is a field of the queue, which is never freed.
        let start = Address(unsafe { read(queue + self.stub_buffer) });
        // SAFETY: so is this.
        let size = unsafe { read_int(self.buffer_limit, queue) };
        Some(start..start + size as u64)
    }

    /// Where Java code returns to when native code has called it.
    pub(super) fn call_stub_return(&self) -> Address {
        // SAFETY: this is a static field.
        Address(unsafe { read(self.call_stub_return_variable) })
    }

    pub(super) fn call_stub_return_variable(&self) -> usize {
        self.call_stub_return_variable
    }
}
