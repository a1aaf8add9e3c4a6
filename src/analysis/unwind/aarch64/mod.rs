//! HotSpot's frames on AArch64. Instructions have one width, so code can be read backwards from
//! where it stopped.

mod decode;

use decode::{
    FrameInstruction, decode, effect_of, frame_instructions, points_fp_at_stack,
    transfers_moving_sp, words,
};

use super::rules::{CodePoint, FRAME_RECORD_SIZE, Rules, Shape, borrowed_by};
use crate::base::Address;
use crate::base::machine::Machine;
use crate::formats::meta::FrameLayout;
use crate::model::Register;

const PERF_REG_ARM64_X12: Register = Register(12);
const PERF_REG_ARM64_X13: Register = Register(13);
const PERF_REG_ARM64_X19: Register = Register(19);
const PERF_REG_ARM64_X22: Register = Register(22);
const PERF_REG_ARM64_X29: Register = Register(29);
const PERF_REG_ARM64_LR: Register = Register(30);
const PERF_REG_ARM64_SP: Register = Register(31);
const PERF_REG_ARM64_PC: Register = Register(32);

pub static RULES: Rules = Rules {
    machine: Machine::Aarch64,
    pc: PERF_REG_ARM64_PC,
    sp: PERF_REG_ARM64_SP,
    fp: PERF_REG_ARM64_X29,
    link: Some(PERF_REG_ARM64_LR),
    return_address_mask: u64::MAX >> 16,
    bytecode: PERF_REG_ARM64_X22,
    method: PERF_REG_ARM64_X12,
    // The register is x19 from JDK 20 on, and x13 before.
    sender_sp: &[PERF_REG_ARM64_X19, PERF_REG_ARM64_X13],
    overlaps_interpreted_frames: true,
    held_return: &[PERF_REG_ARM64_LR],
    method_shape,
    stub_shape,
    adapter_shape: Some(adapter_shape),
    sets_frame_pointer,
    // AArch64's compilers describe a frame of a fixed size by the stack pointer.
    size_below_frame_pointer: |_| None,
    borrowed_stack,
};

/// Before it returns, a method tears down its frame, authenticates its return address and polls for
/// a safepoint in at most this many instructions.
const LONGEST_EXIT: usize = 6;
/// A frame is linked within this many instructions of the code's start.
const LONGEST_ENTRY: usize = 32;

/// The instructions among the next few that work on the frame, up to the first jump.
fn nearby(
    instructions: impl Iterator<Item = FrameInstruction>,
) -> impl Iterator<Item = FrameInstruction> {
    instructions
        .take(LONGEST_EXIT)
        .take_while(|&instruction| instruction != FrameInstruction::Leave)
        .filter(|&instruction| instruction != FrameInstruction::Other)
}

fn sets_frame_pointer(code: &[u8]) -> bool {
    words(code).take(LONGEST_ENTRY).any(points_fp_at_stack)
}

fn method_shape(point: CodePoint, layout: &FrameLayout, _sp: Address) -> Shape {
    use FrameInstruction::{
        Link, LoadPair, PopPair, PushPair, Release, Reserve, ReserveLarge, StorePair,
    };

    // The stubs that lead to other methods run after the call.
    if point.is_after_body(layout) {
        return Shape::Bare(0);
    }
    let size = layout.size.into();
    let mut recent = nearby(frame_instructions(point.before()).rev());
    let last = recent.next();
    let before_last = recent.next();
    let upcoming = nearby(frame_instructions(point.next())).next();
    match (last, upcoming) {
        (Some(PopPair), _) => return Shape::Bare(0),
        (Some(Release), Some(PopPair)) => return Shape::Saved(FRAME_RECORD_SIZE),
        (Some(Release), _) if before_last == Some(LoadPair) => return Shape::Bare(0),
        (Some(Reserve(reserved)), Some(StorePair)) => return Shape::Bare(reserved),
        (Some(PushPair(pushed)), _) => return Shape::Saved(pushed),
        (Some(Link), Some(Reserve(_) | ReserveLarge)) => return Shape::Saved(FRAME_RECORD_SIZE),
        (None, Some(Reserve(reserved))) if reserved == size => return Shape::Bare(0),
        _ => {}
    }
    let saves_pair = |instruction| matches!(instruction, StorePair | PushPair(_));
    if point.is_in_prologue(layout) && !frame_instructions(point.before()).any(saves_pair) {
        return Shape::Bare(0);
    }
    Shape::Saved(size)
}

/// A stub either starts by linking a frame and keeps it until it returns, or has none.
fn stub_shape(point: CodePoint) -> Shape {
    let mut entry = frame_instructions(point.before()).take(LONGEST_ENTRY);
    let has_linked = entry.any(|instruction| instruction == FrameInstruction::Link);
    match frame_instructions(point.before()).next_back() {
        Some(FrameInstruction::PushPair(pushed)) => Shape::Saved(pushed),
        Some(FrameInstruction::PopPair) => Shape::Bare(0),
        _ if has_linked => Shape::Linked,
        _ => Shape::Bare(0),
    }
}

/// An adapter makes room for the interpreter's arguments on its way to its last jump. Before that,
/// it may link a frame for a call to the JVM, and take it down again.
fn adapter_shape(point: CodePoint) -> Option<Shape> {
    let mut reserved = 0;
    for word in words(point.before()).rev() {
        match decode(word) {
            FrameInstruction::Leave | FrameInstruction::PopPair => break,
            FrameInstruction::Reserve(bytes) => reserved += bytes,
            FrameInstruction::Other if !transfers_moving_sp(word) => {}
            _ => return None,
        }
    }
    Some(Shape::Bare(reserved))
}

fn borrowed_stack(point: CodePoint) -> u64 {
    // The point is in the middle of an epilogue, and what follows releases the frame itself.
    if frame_instructions(point.before()).next_back() == Some(FrameInstruction::LoadPair) {
        return 0;
    }
    borrowed_by(words(point.next()).map(effect_of))
}
