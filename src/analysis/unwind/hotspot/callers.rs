//! Finding a frame's caller from its shape, and checking that it is credible.

use super::{JvmFrame, is_in_interpreter, point_in};
use crate::analysis::codemap::Place;
use crate::analysis::unwind::rules::{CodePoint, FRAME_RECORD_SIZE, Shape};
use crate::analysis::unwind::snapshot::MachineFrame;
use crate::analysis::unwind::walk::StackWalk;
use crate::base::Address;
use crate::formats::meta::FrameLayout;
use crate::hotspot::stub_kind::StubKind;
use crate::model::Cut;

/// What may be at a return address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// The interpreter, or the stub through which native code calls Java. Both find their frames by
    /// the frame pointer alone.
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
}

impl Certainty {
    /// A frame that waits for a call is whole, but one that was interrupted may be in any state.
    pub(super) fn of(at: JvmFrame) -> Self {
        if at.frame.is_interrupted {
            Self::Guess
        } else {
            Self::Known
        }
    }
}

impl StackWalk<'_> {
    /// The caller that `frame` has if it has this shape.
    pub(super) fn caller_by(&self, frame: MachineFrame, shape: Shape) -> Result<MachineFrame, Cut> {
        let top = match shape {
            Shape::Bare(size) => return self.caller_of_bare(frame, frame.sp + size),
            Shape::Saved(size) => frame.sp + size,
            Shape::Linked if frame.fp < frame.sp => return Err(Cut::Broken),
            Shape::Linked => frame.fp + FRAME_RECORD_SIZE,
        };
        let pc = self
            .snapshot
            .without_signature(self.snapshot.slot(top, -1)?);
        let fp = self.snapshot.slot(top, -2)?;
        Ok(MachineFrame::caller(pc, top, fp))
    }

    /// `entry_sp` is the stack pointer with which the frame's code was entered.
    fn caller_of_bare(&self, frame: MachineFrame, entry_sp: Address) -> Result<MachineFrame, Cut> {
        if self.rules.link.is_none() {
            let pc = self.snapshot.read(entry_sp)?;
            return Ok(MachineFrame::caller(pc, entry_sp + 8, frame.fp));
        }
        let link = self.snapshot.link_of(frame).ok_or(Cut::Broken)?;
        let pc = self.snapshot.without_signature(link);
        Ok(MachineFrame::caller(pc, entry_sp, frame.fp))
    }

    /// The caller by the first of `shapes` that gives an `allowed` one.
    ///
    /// A stack is full of stale return addresses. So a caller that rests on a guess counts only if
    /// it leads to a credible caller of its own.
    pub(super) fn first_credible(
        &mut self,
        frame: MachineFrame,
        shapes: &[Shape],
        certainty: Certainty,
        allowed: &[Caller],
    ) -> Result<MachineFrame, Cut> {
        let mut failure = Cut::Broken;
        for (attempt, &shape) in shapes.iter().enumerate() {
            let caller = match self.caller_by(frame, shape) {
                Ok(caller) => caller,
                Err(cut) => {
                    if attempt == 0 {
                        failure = cut;
                    }
                    continue;
                }
            };
            let is_certain = certainty == Certainty::Known && attempt == 0;
            if self.is_allowed(caller.pc, allowed)
                && (is_certain || self.has_credible_caller(caller))
            {
                return Ok(caller);
            }
        }
        Err(failure)
    }

    /// Whether a compiled frame has a return address where its size says. Other frames pass.
    pub(super) fn has_credible_caller(&mut self, frame: MachineFrame) -> bool {
        let Place::Code { id, .. } = self.find(frame.position()) else {
            return true;
        };
        let code = self.map.code(id);
        let (Some(compiled), Some(layout)) = (code.compiled(), &code.frame) else {
            return true;
        };
        if compiled.is_wrapper {
            return true;
        }
        let size = u64::from(layout.size) + self.borrowed_stack(point_in(code, frame.pc), layout);
        match self.caller_by(frame, Shape::Saved(size)) {
            Ok(caller) => self.is_allowed(caller.pc, JAVA_CALLERS),
            // The end of the copy speaks neither for nor against the frame.
            Err(cut) => cut != Cut::Broken,
        }
    }

    pub(super) fn borrowed_stack(&self, point: CodePoint, layout: &FrameLayout) -> u64 {
        // The handlers and stubs after a method's body are not run in the order in which they lie.
        if point.is_after_body(layout) {
            0
        } else {
            (self.rules.borrowed_stack)(point)
        }
    }

    /// The return barrier takes the place of any caller.
    pub(super) fn is_allowed(&mut self, pc: Address, allowed: &[Caller]) -> bool {
        self.caller_at(pc)
            .is_some_and(|kind| allowed.contains(&kind))
            || self.is_return_barrier(pc)
    }

    /// `None` if no call returns to `pc`.
    pub(super) fn caller_at(&mut self, pc: Address) -> Option<Caller> {
        let code = match self.find(pc - 1) {
            Place::Code { id, .. } => self.map.code(id),
            Place::File { .. } => return Some(Caller::Native),
            Place::Anonymous(_) | Place::Unmapped => return None,
        };
        if let Some(vm) = &self.map.dump(code.dump).vm
            && (is_in_interpreter(vm, pc) || pc == vm.call_stub_return)
        {
            return Some(Caller::Linked);
        }
        if code.is_stub(StubKind::Upcall) {
            return Some(Caller::Upcall);
        }
        if !code.is_method() {
            return Some(Caller::Stub);
        }
        let point = point_in(code, pc);
        let is_deoptimised = code
            .frame
            .is_some_and(|layout| is_deopt_handler(point, &layout));
        if self.rules.machine.ends_in_call(point.before()) || is_deoptimised {
            Some(Caller::Compiled)
        } else {
            None
        }
    }

    pub(super) fn is_return_barrier(&mut self, pc: Address) -> bool {
        match self.find(pc) {
            Place::Code { id, offset: 0 } => self.map.code(id).is_stub(StubKind::ReturnBarrier),
            _ => false,
        }
    }
}

/// The JVM deoptimises a frame by making its callee return to such a handler.
pub fn is_deopt_handler(point: CodePoint, layout: &FrameLayout) -> bool {
    let handlers = [layout.deopt_handler, layout.deopt_method_handle_handler];
    handlers
        .iter()
        .any(|&handler| handler != 0 && handler as usize == point.offset)
}
