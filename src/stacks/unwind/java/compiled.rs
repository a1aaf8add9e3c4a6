//! Frames of compiled methods and of the JVM's stubs.

use super::JavaStack;
use super::callers::{ANY_CALLER, Certainty, JAVA_CALLERS, is_deopt_handler};
use crate::codemap::{Code, CodeId, Place};
use crate::formats::meta::FrameLayout;
use crate::java::stub_kind::StubKind;
use crate::stacks::step::{Cut, Site, Step};
use crate::stacks::unwind::{Frame, Shape};

const MOST_PUSHED_WORDS: u64 = 6;

impl JavaStack<'_, '_> {
    pub(super) fn compiled(
        &mut self,
        frame: Frame,
        (id, offset): (CodeId, usize),
        layout: &FrameLayout,
        steps: &mut Vec<Step>,
    ) -> Result<Frame, Cut> {
        let code = self.map.code(id);
        let whole = Shape::Saved(layout.size.into());
        let mut certainty = Certainty::of(frame, steps.len() == 1);
        // A method calls other methods from its frame as declared, but may lower the stack pointer
        // to call anything else.
        if certainty == Certainty::Known && !self.has_called_java(&steps[..steps.len() - 1]) {
            certainty = Certainty::Guess;
        }
        if !frame.is_interrupted && is_deopt_handler(layout, offset) {
            let address = self
                .snapshot
                .read(frame.sp.wrapping_add(layout.original_pc.into()))?;
            match (self.find(address.wrapping_sub(1)), steps.last_mut()) {
                (place @ Place::Code { id: original, .. }, Some(step)) if original == id => {
                    *step = Step {
                        address,
                        site: Site::At(place),
                    }
                }
                _ => return Err(Cut::Broken),
            }
        }
        let is_wrapper = code.compiled.is_some_and(|compiled| compiled.native);
        let shape = if frame.is_interrupted {
            (self.rules.method_shape)(code.bytes, offset, layout, frame.sp)
        } else {
            whole
        };
        let may_have_borrowed = certainty != Certainty::Known && !is_wrapper;
        let borrowed = if may_have_borrowed {
            self.borrowed_stack(code, offset, layout)
        } else {
            0
        };
        let shapes = match shape {
            _ if borrowed > 0 => [Shape::Saved(u64::from(layout.size) + borrowed); 2],
            // A wrapper moves its stack pointer around calls into the JVM, but always links its
            // frame.
            _ if is_wrapper && shape == whole => [Shape::Linked, whole],
            // Compiled code may push a word for a moment.
            Shape::Bare(_) if self.rules.link.is_none() => {
                [shape, Shape::Saved(u64::from(layout.size) + 8)]
            }
            _ => [shape; 2],
        };
        let caller = self.first_credible(frame, &shapes, certainty, JAVA_CALLERS)?;
        // A method's own call stubs are no frame of that method.
        let is_in_stubs =
            frame.is_interrupted && layout.stubs != 0 && offset >= layout.stubs as usize;
        if is_in_stubs
            && matches!(self.find(caller.position()), Place::Code { id: own, .. } if own == id)
        {
            steps.pop();
        }
        Ok(caller)
    }

    pub(super) fn stub(
        &mut self,
        frame: Frame,
        code: &Code,
        offset: usize,
        layout: Option<FrameLayout>,
        is_first: bool,
    ) -> Result<Frame, Cut> {
        match code.stub_kind {
            StubKind::Adapter if frame.is_interrupted => {
                return self.in_transit(frame)?.ok_or(Cut::Broken);
            }
            // It is fetching frames from the heap, and the stack is in no state that we know.
            StubKind::ReturnBarrier => return Err(Cut::Broken),
            _ => {}
        }
        let whole = layout.map_or(Shape::Linked, |layout| Shape::Saved(layout.size.into()));
        if code.stub_kind == StubKind::Safepoint && !frame.is_interrupted {
            // It returns to the poll that trapped, not to a call.
            let polled = Frame {
                is_interrupted: true,
                ..self.apply(frame, whole, false)?
            };
            let is_compiled = matches!(self.find(polled.pc), Place::Code { id, .. } if self.map.code(id).compiled.is_some());
            return if is_compiled {
                Ok(polled)
            } else {
                Err(Cut::Broken)
            };
        }
        let shapes = match layout {
            _ if !frame.is_interrupted => [whole, Shape::Linked],
            // C2 compiles some stubs like methods.
            Some(layout) if code.stub_kind == StubKind::C2Runtime => {
                [(self.rules.method_shape)(code.bytes, offset, &layout, frame.sp); 2]
            }
            _ => [(self.rules.stub_shape)(code.bytes, offset); 2],
        };
        // A stub without a frame may have pushed a few registers.
        let may_have_pushed = shapes[0] == Shape::Bare(0) && self.rules.link.is_none();
        let pushed = (1..=MOST_PUSHED_WORDS)
            .filter(|_| may_have_pushed)
            .map(|words| Shape::Bare(8 * words));
        let shapes: Vec<_> = shapes.into_iter().chain(pushed).collect();
        self.first_credible(frame, &shapes, Certainty::of(frame, is_first), ANY_CALLER)
    }

    /// Whether the outermost of `callees` is a Java method.
    pub(super) fn has_called_java(&self, callees: &[Step]) -> bool {
        match callees.last().map(|step| step.site) {
            Some(Site::Interpreted { .. }) => true,
            Some(Site::At(Place::Code { id, .. })) => self.map.code(id).compiled.is_some(),
            _ => false,
        }
    }
}
