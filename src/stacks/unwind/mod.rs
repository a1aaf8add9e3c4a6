//! Whole stacks from perf's copies of them, with no need for frame pointers in compiled code.
//!
//! It reads nothing but the copy, the dump and the mapped files. Every caller must pass a check; where none does, or
//! the copy runs out, the stack ends in a marker. `docs/full-stacks.md` describes the rules.

mod aarch64;
mod java;
mod native;
mod x86_64;

use java::JavaStack;
use native::NativeUnwinder;

use super::modules::Modules;
use super::step::{Cut, Site, Step};
use crate::codemap::{CodeMap, Place, ProcessId, Resolver};
use crate::machine::Machine;
use crate::perfdata::Sample;

/// More than fit in the largest copy.
const MOST_FRAMES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Frame {
    pc: u64,
    /// As the frame's own code sees it, whatever an adapter or the interpreter pushed since.
    sp: u64,
    fp: u64,
    /// `pc` is where it was interrupted, rather than a return address.
    is_interrupted: bool,
}

impl Frame {
    fn caller(pc: u64, sp: u64, fp: u64) -> Self {
        Self { pc, sp, fp, is_interrupted: false }
    }

    /// An address inside the instruction that the frame is at.
    fn position(&self) -> u64 {
        self.pc.wrapping_sub(u64::from(!self.is_interrupted))
    }
}

/// What a sample holds of a thread.
#[derive(Clone, Copy)]
struct Snapshot<'a> {
    sample: &'a Sample<'a>,
    process: ProcessId,
    /// The address of the copy's first byte.
    base: u64,
}

impl Snapshot<'_> {
    fn read(&self, address: u64) -> Result<u64, Cut> {
        let offset = address.checked_sub(self.base).filter(|offset| offset % 8 == 0).ok_or(Cut::Broken)?;
        let word = self.sample.stack.get(offset as usize..).and_then(|rest| rest.first_chunk());
        // No frame is this large, so a word that far off was never a stack address.
        let is_near = offset < self.sample.stack.len() as u64 + (1 << 20);
        word.map(|&word| u64::from_le_bytes(word)).ok_or(if is_near { Cut::TooDeep } else { Cut::Broken })
    }

    fn slot(&self, fp: u64, slot: i32) -> Result<u64, Cut> {
        self.read(fp.wrapping_add_signed(8 * i64::from(slot)))
    }
}

/// How far a piece of code has built or torn down its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shape {
    /// The return address is where the call left it, and the frame takes this many bytes.
    Bare(u64),
    /// The return address and the frame pointer are the top two words of a frame of this many bytes.
    Saved(u64),
    /// The frame pointer points at those two words.
    Linked,
}

/// What differs between processors. Registers go by perf's numbers.
struct Rules {
    pc: u32,
    sp: u32,
    fp: u32,
    /// Holds the return address after a call, if that is not on the stack.
    link: Option<u32>,
    /// In the interpreter: the bytecode pointer, and on entry the method and the caller's stack pointer.
    bytecode: u32,
    method: u32,
    sender_sp: &'static [u32],
    /// Where adapters and the interpreter's entries and exits hold the return address for a moment.
    held_return: &'static [u32],
    /// For a compiled method that was interrupted at an offset, given its frame's size and the stack pointer.
    method_shape: fn(&[u8], usize, &crate::meta::FrameLayout, u64) -> Shape,
    /// The same for a stub that declares no frame.
    stub_shape: fn(&[u8], usize) -> Shape,
}

pub struct Unwinder<'a> {
    map: &'a CodeMap,
    machine: Machine,
    native: NativeUnwinder<'a>,
}

impl<'a> Unwinder<'a> {
    pub fn new(map: &'a CodeMap, modules: &'a Modules, machine: Machine) -> Self {
        Self { map, machine, native: NativeUnwinder::new(map, modules, machine) }
    }

    /// Adds the frames to `steps`, leaf first. Says whether the sample had a copy to unwind.
    pub fn unwind(
        &mut self,
        resolver: &mut Resolver,
        sample: &Sample,
        process: ProcessId,
        steps: &mut Vec<Step>,
    ) -> bool {
        let rules = match self.machine {
            Machine::X86_64 => &x86_64::RULES,
            Machine::Aarch64 => &aarch64::RULES,
        };
        let (Some(pc), Some(sp), Some(fp)) =
            (sample.register(rules.pc), sample.register(rules.sp), sample.register(rules.fp))
        else {
            return false;
        };
        if !sample.user_chain.is_empty() {
            return false;
        }
        let snapshot = Snapshot { sample, process, base: sp };
        let mut java = JavaStack::new(self.map, resolver, self.machine, rules, snapshot);
        let mut frame = Frame { pc, sp, fp, is_interrupted: true };
        while steps.len() < MOST_FRAMES {
            let place = java.find(frame.position());
            let caller = match place {
                Place::Code { id, offset }
                    if self.map.dump(id).vm.is_some() && self.map.code(id).unwinding.is_none() =>
                {
                    java.step(frame, id, offset, steps).map(Some)
                }
                _ => {
                    steps.push(Step { address: frame.pc, site: Site::At(place) });
                    let link = rules.link.filter(|_| steps.len() == 1).and_then(|link| sample.register(link));
                    java.check_native(self.native.step(snapshot, frame, link.unwrap_or(0), place), steps)
                }
            };
            match caller {
                Ok(Some(caller)) if caller.sp > frame.sp || (caller.sp == frame.sp && steps.len() <= 1) => {
                    frame = caller
                }
                Ok(None) => return true,
                failed => {
                    steps.push(Step::cut(failed.err().unwrap_or(Cut::Broken)));
                    return true;
                }
            }
        }
        steps.push(Step::cut(Cut::TooDeep));
        true
    }
}

#[cfg(test)]
mod tests;
