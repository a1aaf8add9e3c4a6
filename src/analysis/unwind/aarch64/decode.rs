//! The few AArch64 instructions that build, tear down or move a frame.

use crate::analysis::unwind::rules::StackEffect;

/// A family of instructions: those whose bits under `mask` are `bits`.
struct Pattern {
    mask: u32,
    bits: u32,
}

impl Pattern {
    const fn new(mask: u32, bits: u32) -> Self {
        Self { mask, bits }
    }

    fn matches(&self, word: u32) -> bool {
        word & self.mask == self.bits
    }
}

/// `stp x29, x30, [sp, #-n]!`
const PUSH_PAIR: Pattern = Pattern::new(0xffc0_7fff, 0xa980_7bfd);
/// `stp x29, x30, [sp, #n]`
const STORE_PAIR: Pattern = Pattern::new(0xffc0_7fff, 0xa900_7bfd);
/// `ldp x29, x30, [sp], #n`
const POP_PAIR: Pattern = Pattern::new(0xffc0_7fff, 0xa8c0_7bfd);
/// `ldp x29, x30, [sp, #n]`
const LOAD_PAIR: Pattern = Pattern::new(0xffc0_7fff, 0xa940_7bfd);
/// `sub sp, sp, #n`
const SUB_IMMEDIATE: Pattern = Pattern::new(0xff80_03ff, 0xd100_03ff);
/// `sub sp, sp, xN`
const SUB_REGISTER: Pattern = Pattern::new(0xffe0_ffff, 0xcb20_63ff);
/// `add sp, sp, #n`
const ADD_IMMEDIATE: Pattern = Pattern::new(0xff80_03ff, 0x9100_03ff);
/// `add sp, sp, xN`
const ADD_REGISTER: Pattern = Pattern::new(0xffe0_ffff, 0x8b20_63ff);
/// `add x29, sp, #n`
const SET_FRAME_POINTER: Pattern = Pattern::new(0xffc0_03ff, 0x9100_03fd);
/// `mov x29, sp`
const LINK: Pattern = Pattern::new(u32::MAX, 0x9100_03fd);
/// `ret` or `br`
const JUMP_TO_REGISTER: Pattern = Pattern::new(0xffbf_fc1f, 0xd61f_0000);
/// `b`
const JUMP: Pattern = Pattern::new(0xfc00_0000, 0x1400_0000);
/// `b.cond`
const BRANCH_ON_FLAGS: Pattern = Pattern::new(0xff00_0010, 0x5400_0000);
/// `cbz`, `cbnz`, `tbz` or `tbnz`
const BRANCH_ON_REGISTER: Pattern = Pattern::new(0x7c00_0000, 0x3400_0000);
/// `ldp` or `stp` of any registers that moves sp
const PAIR_MOVING_SP: Pattern = Pattern::new(0x3a80_03e0, 0x2880_03e0);
/// `ldr` or `str` that moves sp
const SINGLE_MOVING_SP: Pattern = Pattern::new(0x3b20_07e0, 0x3800_07e0);
/// `ld1` or `st1` that moves sp past the vector registers that it transfers
const VECTORS_MOVING_SP: Pattern = Pattern::new(0xbfbf_03e0, 0x0c9f_03e0);

/// A run of bits in an instruction.
#[derive(Clone, Copy)]
struct BitField {
    lowest: u32,
    width: u32,
}

impl BitField {
    const fn new(lowest: u32, width: u32) -> Self {
        Self { lowest, width }
    }

    fn unsigned(self, word: u32) -> u32 {
        word >> self.lowest & ((1 << self.width) - 1)
    }

    fn signed(self, word: u32) -> i64 {
        let at_top = (word << (32 - self.lowest - self.width)) as i32;
        (at_top >> (32 - self.width)).into()
    }
}

// The fields have the names that they have in the Arm Architecture Reference Manual.
const IMM7: BitField = BitField::new(15, 7);
const IMM9: BitField = BitField::new(12, 9);
const IMM12: BitField = BitField::new(10, 12);
const SH: BitField = BitField::new(22, 1);
const OPC: BitField = BitField::new(30, 2);
const V: BitField = BitField::new(26, 1);
const Q: BitField = BitField::new(30, 1);
const OPCODE: BitField = BitField::new(12, 4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FrameInstruction {
    /// Lowers sp by this many bytes, and stores the frame pointer and the return address there.
    PushPair(u64),
    StorePair,
    PopPair,
    LoadPair,
    /// Lowers sp by this many bytes.
    Reserve(u64),
    /// Lowers sp by a register.
    ReserveLarge,
    Release,
    Link,
    /// A jump or a return, so what follows is reached from elsewhere.
    Leave,
    Other,
}

pub fn words(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    code.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

pub fn frame_instructions(code: &[u8]) -> impl DoubleEndedIterator<Item = FrameInstruction> {
    words(code).map(decode)
}

pub fn points_fp_at_stack(word: u32) -> bool {
    SET_FRAME_POINTER.matches(word)
}

/// Whether the instruction pushes or pops any registers.
pub fn transfers_moving_sp(word: u32) -> bool {
    [PAIR_MOVING_SP, SINGLE_MOVING_SP, VECTORS_MOVING_SP]
        .iter()
        .any(|pattern| pattern.matches(word))
}

/// The operand of an `add` or a `sub`, which may be shifted by 12 bits.
fn immediate(word: u32) -> u32 {
    IMM12.unsigned(word) << (12 * SH.unsigned(word))
}

pub fn decode(word: u32) -> FrameInstruction {
    let meanings = [
        (
            PUSH_PAIR,
            FrameInstruction::PushPair(8 * IMM7.signed(word).unsigned_abs()),
        ),
        (STORE_PAIR, FrameInstruction::StorePair),
        (POP_PAIR, FrameInstruction::PopPair),
        (LOAD_PAIR, FrameInstruction::LoadPair),
        (
            SUB_IMMEDIATE,
            FrameInstruction::Reserve(immediate(word).into()),
        ),
        (SUB_REGISTER, FrameInstruction::ReserveLarge),
        (ADD_IMMEDIATE, FrameInstruction::Release),
        (ADD_REGISTER, FrameInstruction::Release),
        (LINK, FrameInstruction::Link),
        (JUMP_TO_REGISTER, FrameInstruction::Leave),
        (JUMP, FrameInstruction::Leave),
    ];
    let found = meanings
        .into_iter()
        .find(|(pattern, _)| pattern.matches(word));
    found.map_or(FrameInstruction::Other, |(_, instruction)| instruction)
}

pub fn effect_of(word: u32) -> StackEffect {
    if ADD_IMMEDIATE.matches(word) {
        return StackEffect::Releases(immediate(word).into());
    }
    match decode(word) {
        FrameInstruction::LoadPair | FrameInstruction::PopPair => StackEffect::EndsFrame,
        FrameInstruction::Reserve(bytes) => StackEffect::Releases(-(bytes as i64)),
        FrameInstruction::Leave | FrameInstruction::Release | FrameInstruction::ReserveLarge => {
            StackEffect::Unknown
        }
        _ => effect_of_other(word),
    }
}

fn effect_of_other(word: u32) -> StackEffect {
    if BRANCH_ON_FLAGS.matches(word) || BRANCH_ON_REGISTER.matches(word) {
        return StackEffect::Unknown;
    }
    if PAIR_MOVING_SP.matches(word) {
        // The offset counts in registers, whose size is coded differently for the vector ones.
        let size_shift = if V.unsigned(word) == 1 {
            OPC.unsigned(word)
        } else {
            OPC.unsigned(word) >> 1
        };
        return StackEffect::Releases(IMM7.signed(word) * (4 << size_shift));
    }
    if SINGLE_MOVING_SP.matches(word) {
        return StackEffect::Releases(IMM9.signed(word));
    }
    if VECTORS_MOVING_SP.matches(word) {
        let registers = match OPCODE.unsigned(word) {
            0b0111 => 1,
            0b1010 => 2,
            0b0110 => 3,
            0b0010 => 4,
            _ => return StackEffect::Unknown,
        };
        return StackEffect::Releases(registers * (8 << Q.unsigned(word)));
    }
    StackEffect::Releases(0)
}
