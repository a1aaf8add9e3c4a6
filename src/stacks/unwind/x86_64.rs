//! HotSpot's frames on x86-64.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::amd64::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

use super::{Rules, Shape, StackEffect, borrowed_by};
use crate::formats::meta::FrameLayout;

// perf's numbers for the registers.
pub const RAX: u32 = 0;
pub const RBX: u32 = 1;
pub const RBP: u32 = 6;
pub const RSP: u32 = 7;
pub const RIP: u32 = 8;
pub const R13: u32 = 21;

pub const RULES: Rules = Rules {
    pc: RIP,
    sp: RSP,
    fp: RBP,
    link: None,
    bytecode: R13,
    method: RBX,
    // r13 on the way in, and rbx on the way out.
    sender_sp: &[R13, RBX],
    held_return: &[RAX, R13],
    method_shape,
    stub_shape,
    sets_frame_pointer,
    borrowed_stack,
};

const PUSH_RBP: u8 = 0x55;
const POP_RBP: u8 = 0x5d;
const RET: u8 = 0xc3;

fn links_frame(code: &[u8]) -> bool {
    matches!(code, [0x48, 0x8b, 0xec, ..] | [0x48, 0x89, 0xe5, ..])
}

fn sets_frame_pointer(code: &[u8]) -> bool {
    /// A method's prologue follows the check of its inline cache.
    const LONGEST_ENTRY: usize = 128;
    code.windows(3).take(LONGEST_ENTRY).any(links_frame)
}

fn method_shape(code: &[u8], offset: usize, layout: &FrameLayout, sp: u64) -> Shape {
    // Compiled frames are aligned to 16 bytes, so with only the return address on it the stack is
    // not.
    if sp % 16 == 8 {
        return Shape::Bare(0);
    }
    let (before, next) = code.split_at(offset.min(code.len()));
    let below_saved = layout.size.saturating_sub(16);
    let only_rbp_is_pushed = match *next {
        [POP_RBP, ..] => true,
        [0x48, 0x83, 0xec, size, ..] => u32::from(size) == below_saved && is_after_push(before),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => {
            u32::from_le_bytes([a, b, c, d]) == below_saved && is_after_push(before)
        }
        _ => links_frame(next) && before.ends_with(&[PUSH_RBP]),
    };
    let rbp_is_unsaved =
        matches!(next, [0x48, 0x89, 0x6c | 0xac, 0x24, ..]) && offset < layout.complete as usize;
    match u64::from(layout.size) {
        _ if only_rbp_is_pushed => Shape::Saved(16),
        // C2 may reserve the whole frame first, and store rbp next.
        size if rbp_is_unsaved => Shape::Bare(size - size.min(8)),
        size => Shape::Saved(size),
    }
}

fn is_after_push(before: &[u8]) -> bool {
    before.ends_with(&[PUSH_RBP])
        || before
            .last_chunk::<4>()
            .is_some_and(|last| last[0] == PUSH_RBP && links_frame(&last[1..]))
}

/// A stub either starts by linking a frame and keeps it until it returns, or has none.
fn stub_shape(code: &[u8], offset: usize) -> Shape {
    let entry = code
        .windows(4)
        .take(64)
        .position(|bytes| bytes[0] == PUSH_RBP && links_frame(&bytes[1..]));
    match entry {
        Some(entry) if offset == entry + 1 => Shape::Saved(16),
        Some(entry) if offset > entry && code.get(offset) != Some(&RET) => Shape::Linked,
        _ => Shape::Bare(0),
    }
}

fn borrowed_stack(code: &[u8], offset: usize) -> u64 {
    let decoder = InstDecoder::default();
    let mut rest = code.get(offset..).unwrap_or_default();
    borrowed_by(std::iter::from_fn(|| {
        let instruction = decoder.decode_slice(rest).ok()?;
        rest = &rest[instruction.len().to_const() as usize..];
        Some(effect_of(&instruction))
    }))
}

fn effect_of(instruction: &Instruction) -> StackEffect {
    let writes = |register| {
        instruction.operand_count() > 0
            && instruction.operand(0) == Operand::Register { reg: register }
    };
    let immediate = || match instruction.operand(1) {
        Operand::ImmediateI8 { imm } => Some(i64::from(imm)),
        Operand::ImmediateI32 { imm } => Some(i64::from(imm)),
        Operand::ImmediateI64 { imm } => Some(imm),
        _ => None,
    };
    match instruction.opcode() {
        Opcode::POP if writes(RegSpec::rbp()) => StackEffect::EndsFrame,
        Opcode::POP | Opcode::POPF => StackEffect::Releases(8),
        Opcode::PUSH | Opcode::PUSHF => StackEffect::Releases(-8),
        Opcode::ADD if writes(RegSpec::rsp()) => {
            immediate().map_or(StackEffect::Unknown, StackEffect::Releases)
        }
        Opcode::SUB if writes(RegSpec::rsp()) => {
            immediate().map_or(StackEffect::Unknown, |bytes| StackEffect::Releases(-bytes))
        }
        Opcode::JMP | Opcode::RETURN | Opcode::LEAVE | Opcode::HLT | Opcode::INT | Opcode::UD2 => {
            StackEffect::Unknown
        }
        opcode if opcode.is_jcc() || writes(RegSpec::rsp()) => StackEffect::Unknown,
        _ => StackEffect::Releases(0),
    }
}
