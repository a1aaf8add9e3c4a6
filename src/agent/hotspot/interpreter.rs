//! The interpreter's frames, and the `Method*` that each one holds.

use std::sync::atomic::{Ordering, fence};

use super::read;
use super::vmstructs::{IntField, Missing, VmStructs};
use crate::agent::jvmti::{Class, MethodId};
use crate::formats::meta;

/// HotSpot exports only the first of these slots, and only on some builds. They hold from JDK 8 to
/// 25, and an unwinder checks each value it reads from them.
const SENDER_SP_SLOT: i32 = -1;
const METHOD_SLOT: i32 = -3;
const fn bytecode_slot(release: u32) -> i32 {
    match release {
        8 => -7,
        _ if cfg!(target_arch = "aarch64") => -9,
        _ => -8,
    }
}

/// From the next release on, a `jmethodID` is no longer a pointer.
const LAST_RELEASE_WITH_PLAIN_IDS: u32 = 25;

pub struct Interpreter {
    queue: usize,
    buffer: usize,
    limit: IntField,
    /// The address of the static variable that holds it.
    pub(super) call_stub_return: usize,
    constants: meta::Vm,
}

impl Interpreter {
    pub(super) fn probe(structs: &VmStructs, release: u32) -> Result<Self, Missing> {
        let anchor = structs.offset("JavaCallWrapper::_anchor")?;
        let in_wrapper = |field| structs.offset(field).map(|offset| (anchor + offset) as u32);
        let sender_sp_slot = structs
            .constant("frame::interpreter_frame_sender_sp_offset")
            .unwrap_or(SENDER_SP_SLOT);
        Ok(Self {
            queue: structs.address("AbstractInterpreter::_code")?,
            buffer: structs.offset("StubQueue::_stub_buffer")?,
            limit: structs.int("StubQueue::_buffer_limit")?,
            call_stub_return: structs.address("StubRoutines::_call_stub_return_address")?,
            constants: meta::Vm {
                sender_sp_slot,
                method_slot: METHOD_SLOT,
                bytecode_slot: bytecode_slot(release),
                // AArch64 builds do not export it. An unwinder then cannot skip native frames that
                // have no tables.
                call_wrapper_slot: structs
                    .constant("frame::entry_frame_call_wrapper_offset")
                    .unwrap_or(0),
                wrapper_sp: in_wrapper("JavaFrameAnchor::_last_Java_sp")?,
                wrapper_pc: in_wrapper("JavaFrameAnchor::_last_Java_pc")?,
                wrapper_fp: in_wrapper("JavaFrameAnchor::_last_Java_fp")?,
                ..meta::Vm::default()
            },
        })
    }

    /// `None` until the JVM has generated its interpreter.
    pub fn describe(&self) -> Option<meta::Vm> {
        // SAFETY: these are static fields, and the queue they lead to is never freed.
        unsafe {
            let queue = Some(read::<usize>(self.queue)).filter(|&queue| queue != 0)?;
            let start = read::<u64>(queue + self.buffer);
            Some(meta::Vm {
                interpreter_start: start,
                interpreter_end: start.wrapping_add_signed(self.limit.read(queue)),
                call_stub_return: read(self.call_stub_return),
                ..self.constants
            })
        }
    }
}

pub struct MethodLayout {
    constant_part: usize,
    constant_part_size: usize,
    code_size: IntField,
}

impl MethodLayout {
    pub(super) fn probe(structs: &VmStructs, release: u32) -> Result<Self, Missing> {
        if release > LAST_RELEASE_WITH_PLAIN_IDS {
            return Err(Missing("a way from a jmethodID to its Method".to_owned()));
        }
        Ok(Self {
            constant_part: structs.offset("Method::_constMethod")?,
            constant_part_size: structs.size_of("ConstMethod")?,
            code_size: structs.int("ConstMethod::_code_size")?,
        })
    }

    /// The `Method*` that `id` stands for now.
    pub fn address(&self, id: MethodId) -> Option<u64> {
        // SAFETY: in these releases an id that is not null points to a word that is never freed.
        let method = (id.address() != 0).then(|| unsafe { read::<u64>(id.address()) })?;
        // The JVM marks a dead id with null or with a small odd number.
        (method != 0 && method % 8 == 0).then_some(method)
    }

    /// The `Method*` of a method of `_class`, and the address and size of its bytecodes.
    pub fn locate(&self, _class: Class, id: MethodId) -> Option<(u64, u64, u32)> {
        let method = self.address(id)?;
        // SAFETY: a live class's metadata stays mapped, even what a redefinition frees. Freed
        // memory may hold anything, so the pointer is followed only if the method was still current
        // after we read it.
        unsafe {
            let constant_part = read::<usize>(method as usize + self.constant_part);
            // Without the fence, AArch64 could read the id before the pointer.
            fence(Ordering::Acquire);
            (self.address(id)? == method).then(|| {
                let size = self.code_size.read(constant_part) as u16;
                (
                    method,
                    (constant_part + self.constant_part_size) as u64,
                    size.into(),
                )
            })
        }
    }
}
