//! HotSpot's frames on x86-64.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::amd64::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

use super::rules::{CodePoint, FRAME_RECORD_SIZE, Rules, Shape, StackEffect, borrowed_by};
use crate::base::Address;
use crate::base::machine::Machine;
use crate::formats::meta::FrameLayout;
use crate::model::Register;

pub const PERF_REG_X86_AX: Register = Register(0);
pub const PERF_REG_X86_BX: Register = Register(1);
pub const PERF_REG_X86_BP: Register = Register(6);
pub const PERF_REG_X86_SP: Register = Register(7);
pub const PERF_REG_X86_IP: Register = Register(8);
pub const PERF_REG_X86_R13: Register = Register(21);

pub static RULES: Rules = Rules {
    machine: Machine::X86_64,
    pc: PERF_REG_X86_IP,
    sp: PERF_REG_X86_SP,
    fp: PERF_REG_X86_BP,
    link: None,
    return_address_mask: u64::MAX,
    bytecode: PERF_REG_X86_R13,
    method: PERF_REG_X86_BX,
    sender_sp: &[PERF_REG_X86_R13, PERF_REG_X86_BX],
    overlaps_interpreted_frames: false,
    held_return: &[PERF_REG_X86_AX, PERF_REG_X86_R13],
    method_shape,
    stub_shape,
    adapter_shape: None,
    sets_frame_pointer,
    size_below_frame_pointer,
    borrowed_stack,
};

const PUSH_RBP: u8 = 0x55;
const POP_RBP: u8 = 0x5d;
const RET: u8 = 0xc3;

/// A method's prologue follows the check of its inline cache, and lies within this many bytes.
const LONGEST_METHOD_ENTRY: usize = 128;
const LONGEST_STUB_ENTRY: usize = 64;
/// A native function's prologue has at most this many instructions.
const LONGEST_NATIVE_PROLOGUE: usize = 48;

/// Whether `code` starts with `mov rbp, rsp`, which has two encodings.
fn links_frame(code: &[u8]) -> bool {
    matches!(code, [0x48, 0x8b, 0xec, ..] | [0x48, 0x89, 0xe5, ..])
}

/// Whether `code` starts with `push rbp; mov rbp, rsp`.
fn pushes_and_links(code: &[u8]) -> bool {
    matches!(code, [PUSH_RBP, rest @ ..] if links_frame(rest))
}

/// Whether `code` starts with `mov [rsp + n], rbp`.
fn stores_rbp(code: &[u8]) -> bool {
    matches!(code, [0x48, 0x89, 0x6c | 0xac, 0x24, ..])
}

/// The `n` of a `sub rsp, n` that `code` starts with.
fn bytes_reserved_by(code: &[u8]) -> Option<u64> {
    match code {
        [0x48, 0x83, 0xec, size, ..] => Some((*size).into()),
        [0x48, 0x81, 0xec, size @ ..] => Some(u32::from_le_bytes(*size.first_chunk()?).into()),
        _ => None,
    }
}

fn sets_frame_pointer(code: &[u8]) -> bool {
    code.windows(3).take(LONGEST_METHOD_ENTRY).any(links_frame)
}

fn method_shape(point: CodePoint, layout: &FrameLayout, sp: Address) -> Shape {
    let size = u64::from(layout.size);
    // Compiled frames are aligned to 16 bytes, so with only the return address on it the stack is
    // not.
    if (sp + 8).is_aligned_to(16) {
        return Shape::Bare(0);
    }
    if has_only_rbp_pushed(point, size) {
        return Shape::Saved(FRAME_RECORD_SIZE);
    }
    // C2 may reserve the whole frame first, and store rbp next.
    if stores_rbp(point.next()) && point.is_in_prologue(layout) {
        return Shape::Bare(size.saturating_sub(8));
    }
    Shape::Saved(size)
}

/// Only rbp is pushed between a prologue's push and its reserving the rest of the frame, and again
/// just before an epilogue's pop.
fn has_only_rbp_pushed(point: CodePoint, frame_size: u64) -> bool {
    let has_just_pushed = point.before().ends_with(&[PUSH_RBP]);
    let has_just_linked = point
        .before()
        .last_chunk::<4>()
        .is_some_and(|last| pushes_and_links(last));
    if bytes_reserved_by(point.next()) == Some(frame_size.saturating_sub(FRAME_RECORD_SIZE)) {
        return has_just_pushed || has_just_linked;
    }
    if links_frame(point.next()) {
        return has_just_pushed;
    }
    point.next().starts_with(&[POP_RBP])
}

/// A stub either starts by linking a frame and keeps it until it returns, or has none.
fn stub_shape(point: CodePoint) -> Shape {
    let Some(push) = point
        .code
        .windows(4)
        .take(LONGEST_STUB_ENTRY)
        .position(pushes_and_links)
    else {
        return Shape::Bare(0);
    };
    if point.offset == push + 1 {
        Shape::Saved(FRAME_RECORD_SIZE)
    } else if point.offset <= push || point.next().starts_with(&[RET]) {
        Shape::Bare(0)
    } else {
        Shape::Linked
    }
}

fn borrowed_stack(point: CodePoint) -> u64 {
    borrowed_by(instructions(point.next()).map(|instruction| effect_of(&instruction)))
}

/// A compiler may put a quick way out before the prologue. It may also mix other instructions into
/// that, but no call and no jump.
fn size_below_frame_pointer(code: &[u8]) -> Option<u64> {
    let mut size = None;
    for instruction in instructions(code).take(LONGEST_NATIVE_PROLOGUE) {
        let is_link = instruction.opcode() == Opcode::MOV
            && has_operand(&instruction, 0, RegSpec::rbp())
            && has_operand(&instruction, 1, RegSpec::rsp());
        match effect_of(&instruction) {
            _ if is_link => size = Some(0),
            _ if size.is_none() => {}
            StackEffect::Releases(bytes) if instruction.opcode() != Opcode::CALL => {
                size = size.map(|size: i64| size - bytes);
            }
            _ => break,
        }
    }
    size?.try_into().ok()
}

/// Decodes up to the first invalid instruction.
fn instructions(mut code: &[u8]) -> impl Iterator<Item = Instruction> {
    let decoder = InstDecoder::default();
    std::iter::from_fn(move || {
        let instruction = decoder.decode_slice(code).ok()?;
        code = &code[instruction.len().to_const() as usize..];
        Some(instruction)
    })
}

fn has_operand(instruction: &Instruction, position: u8, reg: RegSpec) -> bool {
    position < instruction.operand_count()
        && instruction.operand(position) == Operand::Register { reg }
}

fn effect_of(instruction: &Instruction) -> StackEffect {
    let writes = |register| has_operand(instruction, 0, register);
    let releases_immediate = |sign: i64| match instruction.operand(1) {
        Operand::ImmediateI8 { imm } => StackEffect::Releases(sign * i64::from(imm)),
        Operand::ImmediateI32 { imm } => StackEffect::Releases(sign * i64::from(imm)),
        Operand::ImmediateI64 { imm } => StackEffect::Releases(sign * imm),
        _ => StackEffect::Unknown,
    };
    match instruction.opcode() {
        Opcode::POP if writes(RegSpec::rbp()) => StackEffect::EndsFrame,
        Opcode::POP | Opcode::POPF => StackEffect::Releases(8),
        Opcode::PUSH | Opcode::PUSHF => StackEffect::Releases(-8),
        Opcode::ADD if writes(RegSpec::rsp()) => releases_immediate(1),
        Opcode::SUB if writes(RegSpec::rsp()) => releases_immediate(-1),
        Opcode::JMP | Opcode::RETURN | Opcode::LEAVE | Opcode::HLT | Opcode::INT | Opcode::UD2 => {
            StackEffect::Unknown
        }
        opcode if opcode.is_jcc() || writes(RegSpec::rsp()) => StackEffect::Unknown,
        _ => StackEffect::Releases(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_native_prologue_tells_the_size_below_the_frame_pointer() {
        let link = [PUSH_RBP, 0x48, 0x89, 0xe5];
        let (push_r15, mov_rbx_rdi, sub_rsp_0x38) =
            ([0x41, 0x57], [0x48, 0x89, 0xfb], [0x48, 0x83, 0xec, 0x38]);
        let (call, quick_way_out) = ([0xe8, 0, 0, 0, 0], [0x75, 0x01, RET]);

        let prologue = [
            &link[..],
            &push_r15,
            &mov_rbx_rdi,
            &sub_rsp_0x38,
            &call,
            &push_r15,
        ]
        .concat();
        assert_eq!(size_below_frame_pointer(&prologue), Some(0x40));
        assert_eq!(
            size_below_frame_pointer(&[&quick_way_out[..], &prologue].concat()),
            Some(0x40)
        );
        assert_eq!(
            size_below_frame_pointer(&[&sub_rsp_0x38[..], &call].concat()),
            None
        );
    }
}
