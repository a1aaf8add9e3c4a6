//! Frames of the JVM's stubs.

use super::JvmFrame;
use super::callers::{ANY_CALLER, Caller, Certainty, JAVA_CALLERS};
use crate::analysis::codemap::Place;
use crate::analysis::unwind::rules::Shape;
use crate::analysis::unwind::snapshot::{MachineFrame, UNKNOWN_REGISTER};
use crate::analysis::unwind::walk::StackWalk;
use crate::hotspot::stub_kind::StubKind;
use crate::model::Cut;

/// A stub without a frame pushes at most this many registers.
const MOST_PUSHED_WORDS: u64 = 6;

/// The entry barrier saves the registers that hold arguments.
const LARGEST_BARRIER_FRAME: u64 = 1024;

impl StackWalk<'_> {
    pub(super) fn caller_of_stub(&mut self, at: JvmFrame) -> Result<MachineFrame, Cut> {
        // The barrier is fetching frames from the heap, and the stack is in no state that we know.
        if at.code.is_stub(StubKind::ReturnBarrier) {
            return Err(Cut::Broken);
        }
        if at.code.is_stub(StubKind::EntryBarrier) && self.rules.link.is_none() {
            self.caller_of_entry_barrier(at)
        } else if at.frame.is_interrupted {
            self.caller_of_interrupted_stub(at)
        } else {
            self.caller_of_waiting_stub(at)
        }
    }

    /// On x86-64, the barrier pushes one word between its return address and its saved frame pointer.
    fn caller_of_entry_barrier(&mut self, at: JvmFrame) -> Result<MachineFrame, Cut> {
        let JvmFrame { frame, .. } = at;
        let linked = self.snapshot.slot(frame.fp, 2).and_then(|pc| {
            Ok(MachineFrame::caller(
                pc,
                frame.fp.add_words(3),
                self.snapshot.read(frame.fp)?,
            ))
        });
        let edges: &[_] = if frame.is_interrupted {
            &[Shape::Bare(0), Shape::Bare(8), Shape::Bare(16)]
        } else {
            &[]
        };

        let is_in_method = |walk: &mut Self, caller: MachineFrame| {
            walk.is_allowed(caller.pc, &[Caller::Compiled]) && walk.has_credible_caller(caller)
        };
        match linked {
            Ok(caller)
                if frame.fp.offset_from(frame.sp) < LARGEST_BARRIER_FRAME
                    && is_in_method(self, caller) =>
            {
                Ok(caller)
            }
            _ => self.first_credible(frame, edges, Certainty::Guess, &[Caller::Compiled]),
        }
    }

    fn caller_of_waiting_stub(&mut self, at: JvmFrame) -> Result<MachineFrame, Cut> {
        let whole = match at.code.frame {
            Some(layout) => Shape::Saved(layout.size.into()),
            None => Shape::Linked,
        };
        if at.code.is_stub(StubKind::Safepoint) {
            return self.method_stopped_at_poll(at.frame, whole);
        }
        self.first_credible(
            at.frame,
            &[whole, Shape::Linked],
            Certainty::Known,
            ANY_CALLER,
        )
    }

    /// The safepoint stub returns to the poll that trapped, and not to a call.
    fn method_stopped_at_poll(
        &mut self,
        frame: MachineFrame,
        shape: Shape,
    ) -> Result<MachineFrame, Cut> {
        let stopped = MachineFrame {
            is_interrupted: true,
            ..self.caller_by(frame, shape)?
        };
        match self.find(stopped.pc) {
            Place::Code { id, .. } if self.map.code(id).is_method() => Ok(stopped),
            _ => Err(Cut::Broken),
        }
    }

    fn caller_of_adapter(&mut self, at: JvmFrame) -> Result<MachineFrame, Cut> {
        let Some(adapter_shape) = self.rules.adapter_shape else {
            return self.caller_in_transit(at.frame)?.ok_or(Cut::Broken);
        };
        let shape = adapter_shape(at.point()).ok_or(Cut::Broken)?;
        self.first_credible(at.frame, &[shape], Certainty::Guess, JAVA_CALLERS)
    }

    fn caller_of_interrupted_stub(&mut self, at: JvmFrame) -> Result<MachineFrame, Cut> {
        if at.code.is_stub(StubKind::Adapter) {
            return self.caller_of_adapter(at);
        }
        let shape = match &at.code.frame {
            // C2 compiles some stubs like methods.
            Some(layout) if at.code.is_stub(StubKind::C2Runtime) => {
                (self.rules.method_shape)(at.point(), layout, at.frame.sp)
            }
            _ => (self.rules.stub_shape)(at.point()),
        };
        let mut shapes = vec![shape];
        // On x86-64, whatever a stub without a frame has pushed lies on top of its return address.
        if shape == Shape::Bare(0) && self.rules.link.is_none() {
            shapes.extend((1..=MOST_PUSHED_WORDS).map(|words| Shape::Bare(8 * words)));
        }
        // A thread that waits in a page fault does not tell its frame pointer, so we look for the frame's end.
        if shape == Shape::Linked && at.frame.fp == UNKNOWN_REGISTER {
            shapes.extend((2..=2 + MOST_PUSHED_WORDS).map(|words| Shape::Saved(8 * words)));
        }
        self.first_credible(at.frame, &shapes, Certainty::Guess, ANY_CALLER)
    }
}
