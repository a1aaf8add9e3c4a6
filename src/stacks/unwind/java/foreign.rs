//! Native code between Java frames: what to believe of it, and where to resume when it leads
//! nowhere.
//!
//! Code without unwind tables may or may not keep a frame pointer, and nothing tells which. So
//! whatever the frame pointer leads to is shown beyond a marker, and is taken back if the walk then
//! fails.

use super::JavaStack;
use super::callers::Caller;
use crate::codemap::Place;
use crate::stacks::step::{Cut, Site, Step};
use crate::stacks::unwind::{Frame, Shape, mark_gap};

/// The walk has followed a frame pointer out of code without tables, and has not yet seen that it
/// was right to.
#[derive(Clone, Copy)]
pub struct Guess {
    /// How many steps there were before, and the stack pointer of the last.
    depth: usize,
    sp: u64,
    /// The anchor at that time.
    anchor: Option<Frame>,
}

impl JavaStack<'_, '_> {
    /// Checks the caller that unwind tables gave.
    pub fn check_native(
        &mut self,
        found: Result<Option<Frame>, Cut>,
    ) -> Result<Option<Frame>, Cut> {
        match found {
            Ok(Some(caller)) if !self.may_return_to(caller.pc) => Err(Cut::Broken),
            // The thread cannot begin here, since the JVM has noted a Java frame further out.
            Ok(None) if self.anchor.is_some() => Err(Cut::Broken),
            _ => found,
        }
    }

    /// The caller of a leaf that has left its return address where the call put it, as assembly
    /// routines do.
    pub fn caller_of_bare_leaf(&self, frame: Frame) -> Option<Frame> {
        if frame.is_interrupted {
            self.apply(frame, Shape::Bare(0), true).ok()
        } else {
            None
        }
    }

    /// Whether `pc` is the end of a call, in code whose bytes we have.
    pub fn follows_call(&mut self, pc: u64) -> bool {
        match self.find(pc.wrapping_sub(1)) {
            Place::File { module, offset } => {
                let code = self
                    .modules
                    .file(module)
                    .and_then(|file| file.bytes.get(..=usize::try_from(offset).ok()?));
                code.is_some_and(|code| self.machine.ends_in_native_call(code))
            }
            _ => self.caller_at(pc).is_some(),
        }
    }

    /// The caller of the last of `steps`, whose code has no unwind table. It adds a marker if
    /// frames may lie between.
    pub fn without_tables(&mut self, frame: Frame, steps: &mut Vec<Step>) -> Result<Frame, Cut> {
        let linked = self
            .apply(frame, Shape::Linked, false)
            .ok()
            .filter(|caller| self.may_return_to(caller.pc));
        let searched_until = linked.map_or(u64::MAX, |caller| caller.sp);
        if let Some(trampoline) = self.find_trampoline(frame, searched_until) {
            if self
                .caller_of_bare_leaf(frame)
                .is_none_or(|caller| caller.pc != trampoline.pc)
            {
                mark_gap(Cut::Broken, steps);
            }
            self.guess = None;
            return Ok(trampoline);
        }
        let caller = linked
            .filter(|&caller| self.leads_on(caller))
            .ok_or(Cut::Broken)?;
        let caller_place = self.find(caller.position());
        if !steps
            .last()
            .is_some_and(|step| self.is_named_alike(step.site, caller_place))
        {
            self.guess.get_or_insert(Guess {
                depth: steps.len(),
                sp: frame.sp,
                anchor: self.anchor,
            });
            mark_gap(Cut::Broken, steps);
        }
        Ok(caller)
    }

    /// After a failure at `frame`: takes back what was only guessed, and finds a Java frame further
    /// out that is certain.
    pub fn resume(
        &mut self,
        frame: Frame,
        is_native: bool,
        steps: &mut Vec<Step>,
    ) -> Option<Frame> {
        let (sp, anchor) = match self.guess.take() {
            Some(guess) => {
                steps.truncate(guess.depth);
                (guess.sp, guess.anchor)
            }
            None if is_native => (frame.sp, self.anchor),
            None => return None,
        };
        self.anchor = None;
        let trampoline = self.find_mark(sp, anchor.map_or(u64::MAX, |anchor| anchor.sp));
        let resumed = trampoline
            .or(anchor)
            .filter(|resumed| resumed.sp > self.last_resumed_at)?;
        self.last_resumed_at = resumed.sp;
        mark_gap(Cut::Broken, steps);
        Some(resumed)
    }

    fn may_return_to(&mut self, pc: u64) -> bool {
        self.caller_at(pc).is_some() || matches!(self.find(pc.wrapping_sub(1)), Place::Anonymous(_))
    }

    /// Whether both would read the same in a report, so that no reader is misled if frames of that
    /// name lie between.
    fn is_named_alike(&self, callee: Site, caller: Place) -> bool {
        match (callee, caller) {
            (Site::At(Place::File { module, .. }), Place::File { module: other, .. }) => {
                module == other && self.modules.file(module).is_none()
            }
            (Site::At(Place::Anonymous(_)), Place::Anonymous(_)) => true,
            _ => false,
        }
    }

    /// The nearest trampoline whose mark lies below `until`.
    fn find_trampoline(&mut self, frame: Frame, until: u64) -> Option<Frame> {
        // The frame pointer is proof enough even for a trampoline of an earlier release, which
        // leaves its mark behind.
        self.find_mark(frame.sp, until).or_else(|| {
            self.trampoline_marked_at(frame.fp)
                .map(|(trampoline, _)| trampoline)
        })
    }

    /// The nearest trampoline between these addresses whose call is in progress.
    fn find_mark(&mut self, from: u64, until: u64) -> Option<Frame> {
        let end = until.min(
            self.snapshot
                .base
                .saturating_add(self.snapshot.stack.len() as u64),
        );
        (from..end)
            .step_by(8)
            .find_map(|address| match self.trampoline_marked_at(address)? {
                (trampoline, true) => Some(trampoline),
                (_, false) => None,
            })
    }

    /// A trampoline's mark is its inner frame: a pointer to its outer frame, which lies right
    /// above, and a return address inside itself. Gives the trampoline's frame, and whether it
    /// erases its mark when it returns.
    fn trampoline_marked_at(&mut self, address: u64) -> Option<(Frame, bool)> {
        let outer = address.wrapping_add(16);
        if self.snapshot.read(address) != Ok(outer) {
            return None;
        }
        let pc = self.snapshot.slot(address, 1).ok()?;
        let Place::Code { id, .. } = self.find(pc) else {
            return None;
        };
        let erases_mark = self.map.code(id).trampoline?.erases_mark;
        // The frame of a function that the trampoline called looks the same, but has the real mark
        // above it.
        let returns_to = self.snapshot.slot(outer, 1).ok()?;
        let is_called_from_java = matches!(
            self.caller_at(returns_to),
            Some(Caller::Linked | Caller::Compiled)
        );
        is_called_from_java.then_some((Frame::caller(pc, address, address), erases_mark))
    }
}
