//! Native code between Java frames: what to believe of it, and where to resume when it leads
//! nowhere.
//!
//! Code without unwind tables may or may not keep a frame pointer, and nothing tells which. So
//! whatever the frame pointer leads to is shown beyond a cut, and is taken back if the walk then
//! fails.

use super::callers::Caller;
use crate::analysis::codemap::{Origin, Place};
use crate::analysis::unwind::Site;
use crate::analysis::unwind::rules::{FRAME_RECORD_SIZE, Shape};
use crate::analysis::unwind::snapshot::MachineFrame;
use crate::analysis::unwind::walk::StackWalk;
use crate::base::Address;
use crate::model::Cut;

/// The walk has followed a frame pointer out of code without tables, and has not yet seen that it
/// was right to. The fields hold the walk's state from before the guess.
#[derive(Clone, Copy)]
pub struct Guess {
    step_count: usize,
    sp: Address,
    anchor: Option<MachineFrame>,
}

/// The frame of one of our trampolines, as its mark on the stack tells it.
struct TrampolineMark {
    frame: MachineFrame,
    /// The trampoline erases its mark when it returns, so the call is in progress. Trampolines of
    /// an earlier release leave their marks behind.
    is_proof: bool,
}

impl StackWalk<'_> {
    /// Checks the caller that unwind tables gave.
    pub fn check_native_caller(
        &mut self,
        found: Result<Option<MachineFrame>, Cut>,
    ) -> Result<Option<MachineFrame>, Cut> {
        match found {
            Ok(Some(caller)) if !self.may_return_to(caller.pc) => Err(Cut::Broken),
            // The thread cannot begin here, since the JVM has noted a Java frame further out.
            Ok(None) if self.anchor.is_some() => Err(Cut::Broken),
            _ => found,
        }
    }

    /// The caller of a leaf that has left its return address where the call put it, as assembly
    /// routines do.
    pub fn caller_of_bare_leaf(&self, frame: MachineFrame) -> Option<MachineFrame> {
        if frame.is_interrupted {
            self.caller_by(frame, Shape::Bare(0)).ok()
        } else {
            None
        }
    }

    /// Whether `pc` is the end of a call, in code whose bytes we have.
    pub fn follows_call(&mut self, pc: Address) -> bool {
        let Place::File { module, offset } = self.find(pc - 1) else {
            return self.caller_at(pc).is_some();
        };
        let file = self.map.modules.file(module);
        let before = file.and_then(|file| file.bytes.get(..=usize::try_from(offset).ok()?));
        before.is_some_and(|code| self.rules.machine.ends_in_native_call(code))
    }

    /// The caller of the last step, whose code has no unwind table. Adds a cut if frames may lie
    /// between the two.
    pub fn caller_without_tables(&mut self, frame: MachineFrame) -> Result<MachineFrame, Cut> {
        let linked = self.caller_by(frame, Shape::Linked).ok();
        let linked = linked.filter(|caller| self.may_return_to(caller.pc));

        let searched_until = linked.map_or(Address::MAX, |caller| caller.sp);
        if let Some(trampoline) = self.find_trampoline(frame, searched_until) {
            let direct_caller = self.caller_of_bare_leaf(frame);
            if direct_caller.is_none_or(|caller| caller.pc != trampoline.pc) {
                self.mark_gap(Cut::Broken);
            }
            self.guess = None;
            return Ok(trampoline);
        }

        let caller = linked.ok_or(Cut::Broken)?;
        if !self.has_credible_caller(caller) {
            return Err(Cut::Broken);
        }
        if !self.reads_like_last_step(caller) {
            self.begin_guess(frame);
            self.mark_gap(Cut::Broken);
        }
        Ok(caller)
    }

    /// What the walk finds beyond `frame`, the last step's, is taken back if it fails.
    pub(super) fn begin_guess(&mut self, frame: MachineFrame) {
        let guess = Guess {
            step_count: self.steps.len(),
            sp: frame.sp,
            anchor: self.anchor,
        };
        self.guess.get_or_insert(guess);
    }

    /// After a failure at `frame`: takes back what was only guessed, and finds a Java frame further
    /// out that is certain.
    pub fn resume(&mut self, frame: MachineFrame, is_native: bool) -> Option<MachineFrame> {
        let mut sp = frame.sp;
        let mut anchor = self.anchor.take();
        if let Some(guess) = self.guess.take() {
            self.steps.truncate(guess.step_count);
            sp = guess.sp;
            anchor = guess.anchor;
        } else if !is_native {
            return None;
        }
        let searched_until = anchor.map_or(Address::MAX, |anchor| anchor.sp);
        let resumed = self.find_proven_trampoline(sp, searched_until).or(anchor)?;
        if resumed.sp <= self.last_resumed_at {
            return None;
        }
        self.last_resumed_at = resumed.sp;
        self.mark_gap(Cut::Broken);
        Some(resumed)
    }

    fn may_return_to(&mut self, pc: Address) -> bool {
        self.caller_at(pc).is_some() || matches!(self.find(pc - 1), Place::Anonymous(_))
    }

    /// Whether `caller` would have the same name in a report as the last step. Then no reader is
    /// misled if frames of that name are missing between the two.
    fn reads_like_last_step(&mut self, caller: MachineFrame) -> bool {
        let Some(Site::At(callee)) = self.steps.last().map(|step| step.site) else {
            return false;
        };
        match (callee, self.find(caller.position())) {
            (Place::File { module, .. }, Place::File { module: other, .. }) => {
                module == other && self.map.modules.file(module).is_none()
            }
            (Place::Anonymous(_), Place::Anonymous(_)) => true,
            _ => false,
        }
    }

    /// The trampoline that has called `frame` or one of its callers, if its mark is below `until`.
    fn find_trampoline(&mut self, frame: MachineFrame, until: Address) -> Option<MachineFrame> {
        if let Some(trampoline) = self.find_proven_trampoline(frame.sp, until) {
            return Some(trampoline);
        }
        // Any mark counts if the frame pointer points at it.
        self.mark_at(frame.fp).map(|mark| mark.frame)
    }

    /// The nearest trampoline between these addresses whose call is in progress.
    pub(super) fn find_proven_trampoline(
        &mut self,
        from: Address,
        until: Address,
    ) -> Option<MachineFrame> {
        let snapshot = self.snapshot;
        let mut marks = snapshot.words_that_point_above(from..until, FRAME_RECORD_SIZE);
        marks
            .find_map(|address| self.mark_at(address).filter(|mark| mark.is_proof))
            .map(|mark| mark.frame)
    }

    /// A trampoline's mark is its inner frame: a pointer to its outer frame, which lies right
    /// above, and a return address inside itself.
    fn mark_at(&mut self, address: Address) -> Option<TrampolineMark> {
        let outer = address + FRAME_RECORD_SIZE;
        if self.snapshot.read(address) != Ok(outer) {
            return None;
        }
        let pc = self.snapshot.slot(address, 1).ok()?;
        let Place::Code { id, .. } = self.find(pc) else {
            return None;
        };
        let Origin::Trampoline { erases_mark, .. } = self.map.code(id).origin else {
            return None;
        };
        // The frame of a function that the trampoline called looks the same. But above it lies the
        // real mark, and not a return address into Java.
        let returns_to = self.snapshot.slot(outer, 1).ok()?;
        if !matches!(
            self.caller_at(returns_to),
            Some(Caller::Linked | Caller::Compiled)
        ) {
            return None;
        }
        Some(TrampolineMark {
            frame: MachineFrame::caller(pc, address, address),
            is_proof: erases_mark,
        })
    }
}
