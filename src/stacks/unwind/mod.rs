//! Whole stacks from perf's copies of them, with no need for frame pointers in compiled code.
//!
//! It reads nothing but the copy, the dump and the mapped files. Every caller must pass a check;
//! where none does, or the copy runs out, the stack ends in a marker. `docs/full-stacks.md`
//! describes the rules.

mod aarch64;
mod java;
mod native;
mod x86_64;

use java::JavaStack;
use native::NativeUnwinder;

use super::modules::Modules;
use super::step::{Cut, Site, Step};
use crate::base::machine::Machine;
use crate::codemap::{CodeMap, Place, ProcessId, Resolver};
use crate::formats::perfdata::{Registers, Sample};

/// More than fit in the largest copy.
const MOST_FRAMES: usize = 4096;
/// No frame is this large, so a word that far beyond the copy was never a stack address.
const IMPOSSIBLE_FRAME_SIZE: u64 = 1 << 20;
/// A slow path that saves every register takes fewer instructions than this.
const LONGEST_SLOW_PATH: usize = 256;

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
        Self {
            pc,
            sp,
            fp,
            is_interrupted: false,
        }
    }

    /// An address inside the instruction that the frame is at.
    fn position(&self) -> u64 {
        self.pc.wrapping_sub(u64::from(!self.is_interrupted))
    }
}

/// What a sample holds of a thread.
#[derive(Clone, Copy)]
struct Snapshot<'a> {
    process: ProcessId,
    time: u64,
    registers: Registers<'a>,
    /// The address of the copy's first byte.
    base: u64,
    stack: &'a [u8],
    /// The kernel copied all that it was asked to. Otherwise it stopped at the stack's end, or at a
    /// page not in memory.
    is_copy_full: bool,
}

impl Snapshot<'_> {
    fn read(&self, address: u64) -> Result<u64, Cut> {
        let offset = address
            .checked_sub(self.base)
            .filter(|offset| offset % 8 == 0)
            .ok_or(Cut::Broken)?;
        match self
            .stack
            .get(offset as usize..)
            .and_then(|rest| rest.first_chunk())
        {
            Some(&word) => Ok(u64::from_le_bytes(word)),
            None if offset >= self.stack.len() as u64 + IMPOSSIBLE_FRAME_SIZE => Err(Cut::Broken),
            None if self.is_copy_full => Err(Cut::TooDeep),
            None => Err(Cut::Unreadable),
        }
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
    /// The return address and the frame pointer are the top two words of a frame of this many
    /// bytes.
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
    /// In the interpreter: the bytecode pointer, and on entry the method and the caller's stack
    /// pointer.
    bytecode: u32,
    method: u32,
    sender_sp: &'static [u32],
    /// Where adapters and the interpreter's entries and exits hold the return address for a moment.
    held_return: &'static [u32],
    /// For a compiled method that was interrupted at an offset, given its frame's size and the
    /// stack pointer.
    method_shape: fn(&[u8], usize, &crate::formats::meta::FrameLayout, u64) -> Shape,
    /// The same for a stub that declares no frame.
    stub_shape: fn(&[u8], usize) -> Shape,
    /// Whether the prologue of this code points the frame pointer at its frame.
    sets_frame_pointer: fn(&[u8]) -> bool,
    /// By how many bytes compiled code at an offset has lowered the stack pointer below its frame.
    borrowed_stack: fn(&[u8], usize) -> u64,
}

/// What an instruction of a compiled method does to the stack pointer.
#[derive(Clone, Copy)]
enum StackEffect {
    /// It raises it by this many bytes, which may be 0 or fewer.
    Releases(i64),
    /// It restores the caller's frame pointer, so the instruction before it has released the frame
    /// itself.
    EndsFrame,
    /// It jumps, or sets the stack pointer in another way.
    Unknown,
}

/// How much stack is borrowed, going by what the next instructions give back before they jump.
///
/// The slow path of a collector's barrier saves registers below the method's frame, calls the JVM,
/// and restores them.
fn borrowed_by(effects: impl Iterator<Item = StackEffect>) -> u64 {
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

pub struct Unwinder<'a> {
    map: &'a CodeMap,
    modules: &'a Modules,
    machine: Machine,
    rules: &'static Rules,
    native: NativeUnwinder<'a>,
}

impl<'a> Unwinder<'a> {
    pub fn new(map: &'a CodeMap, modules: &'a Modules, machine: Machine) -> Self {
        let rules = match machine {
            Machine::X86_64 => &x86_64::RULES,
            Machine::Aarch64 => &aarch64::RULES,
        };
        Self {
            map,
            modules,
            machine,
            rules,
            native: NativeUnwinder::new(map, modules, machine),
        }
    }

    /// Adds the frames to `steps`, leaf first. Says whether the sample had a copy to unwind.
    pub fn unwind(
        &mut self,
        resolver: &mut Resolver,
        sample: &Sample,
        process: ProcessId,
        steps: &mut Vec<Step>,
    ) -> bool {
        let Some(base) = sample.registers.get(self.rules.sp) else {
            return false;
        };
        let snapshot = Snapshot {
            process,
            time: sample.time,
            registers: sample.registers,
            base,
            stack: sample.stack,
            is_copy_full: sample.is_stack_copy_full,
        };
        sample.user_chain.is_empty() && self.unwind_snapshot(resolver, snapshot, steps)
    }

    fn unwind_snapshot(
        &mut self,
        resolver: &mut Resolver,
        snapshot: Snapshot,
        steps: &mut Vec<Step>,
    ) -> bool {
        let (Some(pc), Some(fp)) = (
            snapshot.registers.get(self.rules.pc),
            snapshot.registers.get(self.rules.fp),
        ) else {
            return false;
        };
        let mut java = JavaStack::new(
            self.map,
            self.modules,
            resolver,
            self.machine,
            self.rules,
            snapshot,
        );
        let mut frame = Frame {
            pc,
            sp: snapshot.base,
            fp,
            is_interrupted: true,
        };
        while steps.len() < MOST_FRAMES {
            let is_leaf = steps.is_empty();
            let place = java.find(frame.position());
            let java_caller = java.step(frame, place, steps);
            let is_native = java_caller.is_none();
            let caller = match java_caller {
                Some(caller) => caller.map(Some),
                None => self.step_native(&mut java, frame, place, steps),
            };
            let cut = match caller {
                // Only a leaf can have taken no stack at all.
                Ok(Some(caller)) if caller.sp > frame.sp || (caller.sp == frame.sp && is_leaf) => {
                    frame = caller;
                    continue;
                }
                Ok(None) => return true,
                Ok(Some(_)) => Cut::Broken,
                Err(cut) => cut,
            };
            if cut == Cut::Broken
                && let Some(resumed) = java.resume(frame, is_native, steps)
            {
                frame = resumed;
            } else {
                mark_gap(cut, steps);
                return true;
            }
        }
        mark_gap(Cut::TooDeep, steps);
        true
    }

    /// Adds a frame that is not the JVM's generated code to `steps`. Returns its caller, or `None`
    /// at the thread's first.
    fn step_native(
        &mut self,
        java: &mut JavaStack,
        frame: Frame,
        place: Place,
        steps: &mut Vec<Step>,
    ) -> Result<Option<Frame>, Cut> {
        let snapshot = java.snapshot;
        let is_leaf = steps.is_empty();
        steps.push(Step {
            address: frame.pc,
            site: Site::At(place),
        });
        if self.native.has_table(place, is_leaf)
            || self.keeps_frame_pointer(place, snapshot.process)
        {
            let link = self
                .rules
                .link
                .filter(|_| is_leaf)
                .and_then(|link| snapshot.registers.get(link));
            return java.check_native(self.native.step(snapshot, frame, link.unwrap_or(0), place));
        }
        if matches!(place, Place::File { module, .. } if self.modules.file(module).is_some())
            && let Some(caller) = java.caller_of_bare_leaf(frame)
            && java.follows_call(caller.pc)
        {
            return Ok(Some(caller));
        }
        java.without_tables(frame, steps).map(Some)
    }

    /// Whether we may follow the frame pointer out of code that neither a table nor a meta file
    /// describes.
    fn keeps_frame_pointer(&self, place: Place, process: ProcessId) -> bool {
        match place {
            Place::Code { id, .. } if self.map.dump(id).is_hotspot => {
                let code = self.map.code(id);
                code.is_named("Interpreter") || (self.rules.sets_frame_pointer)(code.bytes)
            }
            // Other runtimes keep frame pointers in their generated code, and give no tables for
            // it.
            _ => !self.map.has_jvm(process),
        }
    }
}

/// Adds a marker for missing frames. Two in a row would be one gap.
fn mark_gap(cut: Cut, steps: &mut Vec<Step>) {
    steps.pop_if(|step| matches!(step.site, Site::Cut(_)));
    steps.push(Step::cut(cut));
}

#[cfg(test)]
mod tests;
