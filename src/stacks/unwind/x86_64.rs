//! HotSpot's frames on x86-64.

use super::{Rules, Shape};
use crate::meta::FrameLayout;

const RAX: u32 = 0;
const RBX: u32 = 1;
const R13: u32 = 21;

pub const RULES: Rules = Rules {
    pc: 8,
    sp: 7,
    fp: 6,
    link: None,
    bytecode: R13,
    method: RBX,
    // r13 on the way in, and rbx on the way out.
    sender_sp: &[R13, RBX],
    held_return: &[RAX, R13],
    method_shape,
    stub_shape,
};

const PUSH_RBP: u8 = 0x55;
const POP_RBP: u8 = 0x5d;
const RET: u8 = 0xc3;

fn links_frame(code: &[u8]) -> bool {
    matches!(code, [0x48, 0x8b, 0xec, ..] | [0x48, 0x89, 0xe5, ..])
}

fn method_shape(code: &[u8], offset: usize, layout: &FrameLayout, sp: u64) -> Shape {
    // Compiled frames are aligned to 16 bytes, so with only the return address on it the stack is not.
    if sp % 16 == 8 {
        return Shape::Bare(0);
    }
    let (before, next) = code.split_at(offset.min(code.len()));
    let below_saved = layout.size.saturating_sub(16);
    let only_rbp_is_pushed = match *next {
        [POP_RBP, ..] => true,
        [0x48, 0x83, 0xec, size, ..] => u32::from(size) == below_saved && is_after_push(before),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]) == below_saved && is_after_push(before),
        _ => links_frame(next) && before.ends_with(&[PUSH_RBP]),
    };
    let rbp_is_unsaved = matches!(next, [0x48, 0x89, 0x6c | 0xac, 0x24, ..]) && offset < layout.complete as usize;
    match u64::from(layout.size) {
        _ if only_rbp_is_pushed => Shape::Saved(16),
        // C2 may reserve the whole frame first, and store rbp next.
        size if rbp_is_unsaved => Shape::Bare(size - size.min(8)),
        size => Shape::Saved(size),
    }
}

fn is_after_push(before: &[u8]) -> bool {
    before.ends_with(&[PUSH_RBP])
        || before.last_chunk::<4>().is_some_and(|last| last[0] == PUSH_RBP && links_frame(&last[1..]))
}

/// A stub either starts by linking a frame and keeps it until it returns, or has none.
fn stub_shape(code: &[u8], offset: usize) -> Shape {
    let entry = code.windows(4).take(64).position(|bytes| bytes[0] == PUSH_RBP && links_frame(&bytes[1..]));
    match entry {
        Some(entry) if offset == entry + 1 => Shape::Saved(16),
        Some(entry) if offset > entry && code.get(offset) != Some(&RET) => Shape::Linked,
        _ => Shape::Bare(0),
    }
}
