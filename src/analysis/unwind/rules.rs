//! What differs between processors.

use crate::base::Address;
use crate::base::machine::Machine;
use crate::formats::meta::FrameLayout;
use crate::model::Register;

/// A slow path that saves every register takes fewer instructions than this.
const LONGEST_SLOW_PATH: usize = 256;

/// A return address and a saved frame pointer take this many bytes.
pub const FRAME_RECORD_SIZE: u64 = 16;

/// How far a piece of code has built or torn down its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The return address is where the call left it, and the frame takes this many bytes.
    Bare(u64),
    /// The return address and the frame pointer are the top two words of a frame of this many
    /// bytes.
    Saved(u64),
    /// The frame pointer points at those two words.
    Linked,
}

/// A place in a piece of machine code, between the instructions that have run and those to come.
#[derive(Clone, Copy)]
pub struct CodePoint<'a> {
    pub code: &'a [u8],
    pub offset: usize,
}

impl<'a> CodePoint<'a> {
    pub fn before(self) -> &'a [u8] {
        &self.code[..self.offset.min(self.code.len())]
    }

    pub fn next(self) -> &'a [u8] {
        &self.code[self.offset.min(self.code.len())..]
    }

    /// Whether the point lies among the call stubs and handlers that follow a method's body.
    pub fn is_after_body(self, layout: &FrameLayout) -> bool {
        layout.stubs != 0 && self.offset >= layout.stubs as usize
    }

    pub fn is_in_prologue(self, layout: &FrameLayout) -> bool {
        self.offset < layout.complete as usize
    }
}

pub struct Rules {
    pub machine: Machine,
    pub pc: Register,
    pub sp: Register,
    pub fp: Register,
    /// Holds the return address after a call, on a processor that does not push it.
    pub link: Option<Register>,
    /// The bits of a return address that are no signature.
    pub return_address_mask: u64,
    /// In the interpreter, this points at the bytecode that is running.
    pub bytecode: Register,
    /// On entry to the interpreter, this holds the `Method*`.
    pub method: Register,
    /// On the way into and out of the interpreter, one of these holds the caller's stack pointer.
    /// The likeliest comes first.
    pub sender_sp: &'static [Register],
    /// The interpreter keeps its stack pointer below all the room that a method's operands may
    /// take, and builds a callee's frame in what they do not. So an interpreted caller's stack
    /// pointer may lie below its callee's frame.
    pub overlaps_interpreted_frames: bool,
    /// Adapters and the interpreter's entries and exits hold the return address in one of these for
    /// a moment.
    pub held_return: &'static [Register],
    /// The shape of a compiled method that was interrupted at a point, with this stack pointer.
    pub method_shape: fn(CodePoint, &FrameLayout, Address) -> Shape,
    /// The shape of a stub that declares no frame, and was interrupted at a point.
    pub stub_shape: fn(CodePoint) -> Shape,
    /// The shape of an adapter that was interrupted at a point, or `None` if it has saved registers
    /// there. Only for a processor whose adapters leave the return address in `link`.
    pub adapter_shape: Option<fn(CodePoint) -> Option<Shape>>,
    /// Whether the prologue of this code points the frame pointer at its frame.
    pub sets_frame_pointer: fn(&[u8]) -> bool,
    /// For the code of a native function: how far its prologue leaves the stack pointer below the
    /// frame pointer.
    pub size_below_frame_pointer: fn(&[u8]) -> Option<u64>,
    /// By how many bytes compiled code at a point has lowered the stack pointer below its frame.
    pub borrowed_stack: fn(CodePoint) -> u64,
}

/// What an instruction of a compiled method does to the stack pointer.
#[derive(Clone, Copy)]
pub enum StackEffect {
    /// Raises the stack pointer by this many bytes, which may be 0 or fewer.
    Releases(i64),
    /// Restores the caller's frame pointer, so the previous instruction has released the frame
    /// itself.
    EndsFrame,
    /// Jumps, or sets the stack pointer in another way.
    Unknown,
}

/// How much stack is borrowed, going by what the next instructions give back before they jump.
///
/// The slow path of a collector's barrier saves registers below the method's frame, calls the JVM,
/// and restores them.
pub fn borrowed_by(effects: impl Iterator<Item = StackEffect>) -> u64 {
    let mut released = 0;
    let mut most = 0;
    let mut most_before_last = 0;
    for effect in effects.take(LONGEST_SLOW_PATH) {
        match effect {
            StackEffect::Releases(bytes) => {
                released += bytes;
                most_before_last = most;
                most = released.max(most);
            }
            StackEffect::EndsFrame => return most_before_last as u64,
            StackEffect::Unknown => break,
        }
    }
    most as u64
}
