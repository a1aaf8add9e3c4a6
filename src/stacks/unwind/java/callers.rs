//! Finding a frame's caller from its shape, and checking that it is credible.

use super::JavaStack;
use crate::codemap::{Code, Place};
use crate::formats::meta::FrameLayout;
use crate::java::stub_kind::StubKind;
use crate::stacks::step::Cut;
use crate::stacks::unwind::{Frame, Shape};

/// What may be at a return address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// The interpreter, or the stub through which native code calls Java. These go by the frame
    /// pointer alone.
    Linked,
    Compiled,
    /// The stub through which native code calls Java when it uses java.lang.foreign.
    Upcall,
    Stub,
    Native,
}

/// What can have called a Java method.
pub const JAVA_CALLERS: &[Caller] = &[Caller::Linked, Caller::Compiled, Caller::Upcall];
pub const ANY_CALLER: &[Caller] = &[
    Caller::Linked,
    Caller::Compiled,
    Caller::Upcall,
    Caller::Stub,
    Caller::Native,
];

/// How sure we are of the first shape that we try for a frame. Later ones are always guesses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    Known,
    Guess,
    /// A guess about the frame that the sample interrupted, whose registers we have.
    Leaf,
}

impl Certainty {
    pub fn of(frame: Frame, is_leaf: bool) -> Self {
        match (is_leaf, frame.is_interrupted) {
            (true, _) => Self::Leaf,
            (false, true) => Self::Guess,
            (false, false) => Self::Known,
        }
    }
}

impl JavaStack<'_, '_> {
    pub(super) fn apply(
        &self,
        frame: Frame,
        shape: Shape,
        has_registers: bool,
    ) -> Result<Frame, Cut> {
        let top = match (shape, self.rules.link) {
            (Shape::Bare(size), Some(link)) => {
                let pc = self
                    .snapshot
                    .registers
                    .get(link)
                    .filter(|_| has_registers)
                    .ok_or(Cut::Broken)?;
                return Ok(Frame::caller(pc, frame.sp.wrapping_add(size), frame.fp));
            }
            (Shape::Bare(size), None) => {
                let slot = frame.sp.wrapping_add(size);
                return Ok(Frame::caller(self.snapshot.read(slot)?, slot + 8, frame.fp));
            }
            (Shape::Saved(size), _) => frame.sp.wrapping_add(size),
            (Shape::Linked, _) if frame.fp < frame.sp => return Err(Cut::Broken),
            (Shape::Linked, _) => frame.fp.wrapping_add(16),
        };
        Ok(Frame::caller(
            self.snapshot.slot(top, -1)?,
            top,
            self.snapshot.slot(top, -2)?,
        ))
    }

    /// The caller by the first of `shapes` that gives an `allowed` one. Guesses must also hold one
    /// frame further up.
    pub(super) fn first_credible(
        &mut self,
        frame: Frame,
        shapes: &[Shape],
        certainty: Certainty,
        allowed: &[Caller],
    ) -> Result<Frame, Cut> {
        let mut failure = Cut::Broken;
        for (attempt, &shape) in shapes.iter().enumerate() {
            match self.apply(frame, shape, certainty == Certainty::Leaf) {
                Ok(caller) => {
                    let is_guess = certainty != Certainty::Known || attempt > 0;
                    let is_allowed = self
                        .caller_at(caller.pc)
                        .is_some_and(|kind| allowed.contains(&kind))
                        || self.is_return_barrier(caller.pc);
                    if is_allowed && (!is_guess || self.leads_on(caller)) {
                        return Ok(caller);
                    }
                }
                Err(cut) if attempt == 0 => failure = cut,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    /// Whether a compiled frame has a return address where its size says. Other frames pass.
    pub(super) fn leads_on(&mut self, frame: Frame) -> bool {
        let Place::Code { id, .. } = self.find(frame.position()) else {
            return true;
        };
        let code = self.map.code(id);
        let Some(layout) = code
            .frame
            .filter(|_| code.compiled.is_some_and(|compiled| !compiled.native))
        else {
            return true;
        };
        let offset = frame.pc.wrapping_sub(self.map.placement(id).range.start) as usize;
        let size = u64::from(layout.size) + self.borrowed_stack(code, offset, &layout);
        match self.apply(frame, Shape::Saved(size), false) {
            Ok(caller) => self.can_have_called_java(caller.pc),
            Err(cut) => cut != Cut::Broken,
        }
    }

    pub(super) fn borrowed_stack(&self, code: &Code, offset: usize, layout: &FrameLayout) -> u64 {
        // The handlers and stubs after a method's body are not run in the frame as they lie in the
        // code.
        let is_in_body = layout.stubs == 0 || offset < layout.stubs as usize;
        if is_in_body {
            (self.rules.borrowed_stack)(code.bytes, offset)
        } else {
            0
        }
    }

    pub(super) fn can_have_called_java(&mut self, pc: u64) -> bool {
        self.caller_at(pc)
            .is_some_and(|kind| JAVA_CALLERS.contains(&kind))
            || self.is_return_barrier(pc)
    }

    /// `None` if no call returns to `pc`.
    pub(super) fn caller_at(&mut self, pc: u64) -> Option<Caller> {
        let (id, offset) = match self.find(pc.wrapping_sub(1)) {
            Place::Code { id, offset } => (id, offset as usize + 1),
            Place::File { .. } => return Some(Caller::Native),
            Place::Anonymous(_) | Place::Unmapped => return None,
        };
        let (vm, code) = (self.map.dump(id).vm.unwrap_or_default(), self.map.code(id));
        if (vm.interpreter_start..vm.interpreter_end).contains(&pc) || pc == vm.call_stub_return {
            Some(Caller::Linked)
        } else if code.compiled.is_some() {
            let follows_call = self.machine.ends_in_call(&code.bytes[..offset]);
            (follows_call
                || code
                    .frame
                    .is_some_and(|layout| is_deopt_handler(&layout, offset)))
            .then_some(Caller::Compiled)
        } else if code.stub_kind == StubKind::Upcall {
            Some(Caller::Upcall)
        } else {
            Some(Caller::Stub)
        }
    }

    pub(super) fn is_return_barrier(&mut self, pc: u64) -> bool {
        matches!(self.find(pc), Place::Code { id, offset: 0 } if self.map.code(id).stub_kind == StubKind::ReturnBarrier)
    }
}

pub fn is_deopt_handler(layout: &FrameLayout, offset: usize) -> bool {
    offset != 0
        && [layout.deopt_handler, layout.deopt_method_handle_handler].contains(&(offset as u32))
}
