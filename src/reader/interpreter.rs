//! Where the interpreter's code is, and what its frames hold.

use crate::base::Address;
use crate::formats::meta;
use crate::hotspot::known_bugs::NEWEST_KNOWN_RELEASE;
use crate::hotspot::memory::Memory;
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
    pub fn probe(structs: &VmStructs, release: u32) -> Result<Self, Missing> {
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

    /// What an unwinder must know of the JVM. `None` until the JVM has begun to generate its interpreter.
    /// This reads only two static fields and the queue, which is never freed.
    pub fn describe_vm(&self, memory: &impl Memory) -> Option<meta::Vm> {
        let queue = memory.pointer(self.queue_variable, 0)?;
        let start = Address::from_usize(memory.pointer(queue, self.stub_buffer)?);
        let size = u64::try_from(self.buffer_limit.value_in(memory, queue)?).ok()?;
        Some(meta::Vm {
            interpreter_start: start,
            interpreter_end: start.saturating_add(size),
            call_stub_return: Address::from_usize(memory.word(self.call_stub_return_variable)?),
            ..self.constants
        })
    }

    /// The address of one of the JVM's static variables.
    pub fn any_variable(&self) -> usize {
        self.call_stub_return_variable
    }
}

/// Whether a frame can have its bytecode's index in place of a pointer. JDK 8 swaps them for the time of a full collection.
#[cfg(feature = "cli")]
pub fn may_hold_bytecode_index(vm: &meta::Vm) -> bool {
    vm.bytecode_slot == BYTECODE_SLOT_OF_JDK_8
}
