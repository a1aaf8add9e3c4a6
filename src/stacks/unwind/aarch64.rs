//! HotSpot's frames on AArch64. Instructions have one width, so code can be read backwards from
//! where it stopped.

use super::{Rules, Shape, StackEffect, borrowed_by};
use crate::formats::meta::FrameLayout;

const LR: u32 = 30;

pub const RULES: Rules = Rules {
    pc: 32,
    sp: 31,
    fp: 29,
    link: Some(LR),
    bytecode: 22,
    method: 12,
    // x19 from JDK 20 on.
    sender_sp: &[19, 13],
    held_return: &[LR],
    method_shape,
    stub_shape,
    sets_frame_pointer,
    borrowed_stack,
};

/// Between tearing down its frame and returning, a method polls for a safepoint.
const LONGEST_EXIT: usize = 5;
const LONGEST_ENTRY: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Instruction {
    /// `stp x29, x30, [sp, #-n]!`
    PushPair(u64),
    /// `stp x29, x30, [sp, #n]`
    StorePair,
    /// `ldp x29, x30, [sp], #n`
    PopPair,
    /// `ldp x29, x30, [sp, #n]`
    LoadPair,
    /// `sub sp, sp, #n`
    Reserve(u64),
    /// `sub sp, sp, xN`
    ReserveLarge,
    /// `add sp, sp, #n` or `add sp, sp, xN`
    Release,
    /// `mov x29, sp`
    Link,
    /// `ret`, `br` or `b`: what follows is reached from elsewhere.
    Leave,
    Other,
}

fn decode(word: u32) -> Instruction {
    let immediate = u64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
    match (word & 0xffc0_7fff, word & 0xff80_03ff, word & 0xffe0_ffff) {
        (0xa980_7bfd, ..) => Instruction::PushPair(8 * u64::from(128 - (word >> 15 & 0x7f))),
        (0xa900_7bfd, ..) => Instruction::StorePair,
        (0xa8c0_7bfd, ..) => Instruction::PopPair,
        (0xa940_7bfd, ..) => Instruction::LoadPair,
        (_, 0xd100_03ff, _) => Instruction::Reserve(immediate),
        (_, _, 0xcb20_63ff) => Instruction::ReserveLarge,
        (_, 0x9100_03ff, _) | (_, _, 0x8b20_63ff) => Instruction::Release,
        _ if word == 0x9100_03fd => Instruction::Link,
        _ if word & 0xffbf_fc1f == 0xd61f_0000 || word >> 26 == 0b101 => Instruction::Leave,
        _ => Instruction::Other,
    }
}

fn instructions(code: &[u8]) -> impl DoubleEndedIterator<Item = Instruction> {
    code.as_chunks()
        .0
        .iter()
        .map(|&word| decode(u32::from_le_bytes(word)))
}

fn sets_frame_pointer(code: &[u8]) -> bool {
    // add x29, sp, #n
    code.as_chunks()
        .0
        .iter()
        .take(LONGEST_ENTRY)
        .any(|&word| u32::from_le_bytes(word) & 0xffc0_03ff == 0x9100_03fd)
}

fn method_shape(code: &[u8], offset: usize, layout: &FrameLayout, _sp: u64) -> Shape {
    use Instruction::*;

    let (before, next) = code.split_at(offset.min(code.len()));
    let size = layout.size.into();
    // The stubs that lead to other methods run after the call.
    if layout.stubs != 0 && offset >= layout.stubs as usize {
        return Shape::Bare(0);
    }
    let recent = || {
        instructions(before)
            .rev()
            .take(LONGEST_EXIT)
            .take_while(|&instruction| instruction != Leave)
            .filter(|&instruction| instruction != Other)
    };
    let upcoming = instructions(next)
        .take(LONGEST_EXIT)
        .take_while(|&instruction| instruction != Leave)
        .find(|&instruction| instruction != Other);
    match (recent().next(), upcoming) {
        (Some(PopPair), _) => Shape::Bare(0),
        (Some(Release), Some(PopPair)) => Shape::Saved(16),
        (Some(Release), _) if recent().nth(1) == Some(LoadPair) => Shape::Bare(0),
        (Some(Reserve(reserved)), Some(StorePair)) => Shape::Bare(reserved),
        (Some(PushPair(pushed)), _) => Shape::Saved(pushed),
        (Some(Link), Some(Reserve(_) | ReserveLarge)) => Shape::Saved(16),
        (None, Some(Reserve(reserved))) if reserved == size => Shape::Bare(0),
        _ if offset < layout.complete as usize
            && !instructions(before).any(|done| matches!(done, StorePair | PushPair(_))) =>
        {
            Shape::Bare(0)
        }
        _ => Shape::Saved(size),
    }
}

/// A stub either starts by linking a frame and keeps it until it returns, or has none.
fn stub_shape(code: &[u8], offset: usize) -> Shape {
    use Instruction::*;

    let before = &code[..offset.min(code.len())];
    match instructions(before).next_back() {
        Some(PushPair(pushed)) => Shape::Saved(pushed),
        Some(PopPair) => Shape::Bare(0),
        _ if instructions(before)
            .take(LONGEST_ENTRY)
            .any(|done| done == Link) =>
        {
            Shape::Linked
        }
        _ => Shape::Bare(0),
    }
}

fn borrowed_stack(code: &[u8], offset: usize) -> u64 {
    let (before, next) = code.split_at(offset.min(code.len()));
    // This is the middle of an epilogue, and what follows releases the frame itself.
    if instructions(before).next_back() == Some(Instruction::LoadPair) {
        return 0;
    }
    borrowed_by(
        next.as_chunks()
            .0
            .iter()
            .map(|&word| effect_of(u32::from_le_bytes(word))),
    )
}

fn effect_of(word: u32) -> StackEffect {
    let field = |low: u32, bits: u32| i64::from(word >> low & ((1 << bits) - 1));
    let signed = |low: u32, bits: u32| i64::from((word << (32 - low - bits)) as i32 >> (32 - bits));
    // b.cond, cbz and cbnz, tbz and tbnz
    let is_branch = word & 0xff00_0010 == 0x5400_0000 || word & 0x7c00_0000 == 0x3400_0000;
    match decode(word) {
        Instruction::LoadPair | Instruction::PopPair => StackEffect::EndsFrame,
        Instruction::Reserve(bytes) => StackEffect::Releases(-(bytes as i64)),
        // add sp, sp, #n
        _ if word & 0xff80_03ff == 0x9100_03ff => {
            StackEffect::Releases(field(10, 12) << (12 * field(22, 1)))
        }
        Instruction::Leave | Instruction::Release | Instruction::ReserveLarge => {
            StackEffect::Unknown
        }
        _ if is_branch => StackEffect::Unknown,
        // ldp and stp that move sp. The offset counts in registers, whose size differs for the
        // vector ones.
        _ if word & 0x3a80_03e0 == 0x2880_03e0 => {
            let size_shift = if field(26, 1) == 1 {
                field(30, 2)
            } else {
                field(31, 1)
            };
            StackEffect::Releases(signed(15, 7) * (4 << size_shift))
        }
        // ldr and str that move sp
        _ if word & 0x3b20_07e0 == 0x3800_07e0 => StackEffect::Releases(signed(12, 9)),
        // ld1 and st1 that move sp past the one to four registers that they transfer
        _ if word & 0xbfbf_03e0 == 0x0c9f_03e0 => {
            let count = [0b0111, 0b1010, 0b0110, 0b0010]
                .iter()
                .position(|&opcode| opcode == field(12, 4));
            count.map_or(StackEffect::Unknown, |count| {
                StackEffect::Releases((count as i64 + 1) * (8 << field(30, 1)))
            })
        }
        _ => StackEffect::Releases(0),
    }
}
