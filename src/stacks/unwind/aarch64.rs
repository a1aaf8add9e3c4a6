//! HotSpot's frames on AArch64. Instructions have one width, so code can be read backwards from where it stopped.

use super::{Rules, Shape};
use crate::meta::FrameLayout;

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
    code.as_chunks().0.iter().map(|&word| decode(u32::from_le_bytes(word)))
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
        _ if instructions(before).take(LONGEST_ENTRY).any(|done| done == Link) => Shape::Linked,
        _ => Shape::Bare(0),
    }
}
