//! What a sample holds of a thread, and the registers that say where one of its frames is.

use super::Cut;
use super::reuse::Trail;
use super::rules::Rules;
use crate::analysis::codemap::ProcessId;
use crate::base::{Address, Time};
use crate::model::{BlockedThread, JavaFrameAnchor, Register, Sample, StackCopy};
use std::ops::Range;

/// No frame is this large, so a word that far beyond the copy was never a stack address.
const IMPOSSIBLE_FRAME_SIZE: u64 = 1 << 20;

/// Stands for the value of a register that the sample lacks. Nothing lies at this address. Null
/// would not do, since that ends a chain of frames.
pub const UNKNOWN_REGISTER: Address = Address(8);

/// One frame, as the processor sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MachineFrame {
    pub pc: Address,
    /// As the frame's own code sees it, whatever an adapter or the interpreter pushed since.
    pub sp: Address,
    pub fp: Address,
    /// `pc` is where it was interrupted, rather than a return address.
    pub is_interrupted: bool,
}

impl MachineFrame {
    /// A frame that waits for a call to return to `pc`.
    pub fn caller(pc: Address, sp: Address, fp: Address) -> Self {
        Self {
            pc,
            sp,
            fp,
            is_interrupted: false,
        }
    }

    /// An address inside the instruction that the frame is at.
    pub fn position(&self) -> Address {
        if self.is_interrupted {
            self.pc
        } else {
            self.pc - 1
        }
    }
}

#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub process: ProcessId,
    pub time: Time,
    pub rules: &'static Rules,
    /// The frame that was interrupted. The copy starts at its stack pointer.
    pub leaf: MachineFrame,
    /// The innermost Java frame, if the JVM has noted it and we have read that.
    pub anchor: Option<JavaFrameAnchor>,
    copy: StackCopy<'a>,
    pub trail: &'a Trail,
}

impl<'a> Snapshot<'a> {
    /// `None` if the sample lacks the registers that unwinding starts from.
    pub fn of(
        sample: &Sample<'a>,
        process: ProcessId,
        rules: &'static Rules,
        trail: &'a Trail,
    ) -> Option<Self> {
        let register = |register| sample.copy.registers.get(register).map(Address);
        let leaf = MachineFrame {
            pc: register(rules.pc)?,
            sp: register(rules.sp)?,
            fp: register(rules.fp)?,
            is_interrupted: sample.block.is_none(),
        };
        Some(Self {
            process,
            time: sample.time,
            rules,
            leaf,
            anchor: None,
            copy: sample.copy,
            trail,
        })
    }

    pub fn of_blocked(
        thread: &'a BlockedThread,
        process: ProcessId,
        time: Time,
        rules: &'static Rules,
        trail: &'a Trail,
    ) -> Self {
        Self {
            trail,
            process,
            time,
            rules,
            leaf: MachineFrame {
                pc: thread.pc,
                sp: thread.sp,
                fp: UNKNOWN_REGISTER,
                is_interrupted: true,
            },
            anchor: thread.anchor,
            copy: StackCopy {
                bytes: &thread.stack,
                is_full: thread.is_full,
                ..StackCopy::default()
            },
        }
    }

    /// For the words of a stack chunk, whose own address does not matter.
    pub fn of_chunk(
        bytes: &'a [u8],
        process: ProcessId,
        time: Time,
        rules: &'static Rules,
        trail: &'a Trail,
    ) -> Self {
        const ANY_ADDRESS: Address = Address(1 << 40);
        let leaf = MachineFrame::caller(Address::NULL, ANY_ADDRESS, UNKNOWN_REGISTER);
        Self {
            process,
            time,
            rules,
            leaf,
            anchor: None,
            copy: StackCopy {
                bytes,
                ..StackCopy::default()
            },
            trail,
        }
    }

    /// What a register held in the leaf.
    pub fn register(&self, register: Register) -> Option<Address> {
        self.copy.registers.get(register).map(Address)
    }

    /// What the link register holds in `frame`. We have it only for the leaf.
    pub fn link_of(&self, frame: MachineFrame) -> Option<Address> {
        self.register(self.rules.link?)
            .filter(|_| frame == self.leaf)
    }

    pub fn without_signature(&self, return_address: Address) -> Address {
        Address(return_address.0 & self.rules.return_address_mask)
    }

    /// The addresses in `range` whose words point `distance` bytes above themselves. Too many words are read
    /// to note, so this walk is not reused.
    pub fn words_that_point_above(
        self,
        range: Range<Address>,
        distance: u64,
    ) -> impl Iterator<Item = Address> {
        self.trail.narrow_to(&Range::default());
        let skipped = range.start.0.saturating_sub(self.leaf.sp.0) / 8;
        let words = self
            .copy
            .bytes
            .as_chunks()
            .0
            .iter()
            .enumerate()
            .skip(skipped as usize);
        let placed = words.map(move |(position, &word)| {
            (
                self.leaf.sp + 8 * position as u64,
                Address(u64::from_le_bytes(word)),
            )
        });
        placed
            .take_while(move |&(address, _)| address < range.end)
            .filter_map(move |(address, word)| (word == address + distance).then_some(address))
    }

    /// The word of the stack at `address`, or why we do not have it.
    pub fn read(&self, address: Address) -> Result<Address, Cut> {
        let word = self.peek(address);
        self.trail.note_read((address, word));
        word
    }

    /// As [`Self::read`], but no part of the walk.
    pub fn peek(&self, address: Address) -> Result<Address, Cut> {
        let offset = address.offset_from(self.leaf.sp);
        if address < self.leaf.sp || !offset.is_multiple_of(8) {
            return Err(Cut::Broken);
        }
        if let Some(&word) = self.copy.bytes.as_chunks().0.get((offset / 8) as usize) {
            return Ok(Address(u64::from_le_bytes(word)));
        }
        if offset >= self.copy.bytes.len() as u64 + IMPOSSIBLE_FRAME_SIZE {
            Err(Cut::Broken)
        } else if self.copy.is_full {
            Err(Cut::TooDeep)
        } else {
            Err(Cut::Unreadable)
        }
    }

    /// The word that lies this many words from `base`.
    pub fn slot(&self, base: Address, slot: i32) -> Result<Address, Cut> {
        self.read(base.add_words(slot))
    }
}
