//! Frames of compiled methods and of the JVM's stubs.

use super::JavaStack;
use super::callers::{Caller, is_deopt_handler};
use crate::codemap::{Code, CodeId, Place};
use crate::meta::FrameLayout;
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
        let (code, whole, is_first) = (self.map.code(id), Shape::Saved(layout.size.into()), steps.len() == 1);
        if !frame.is_interrupted && is_deopt_handler(layout, offset) {
            let address = self.snapshot.read(frame.sp.wrapping_add(layout.original_pc.into()))?;
            match (self.find(address.wrapping_sub(1)), steps.last_mut()) {
                (place @ Place::Code { id: original, .. }, Some(step)) if original == id => {
                    *step = Step { address, site: Site::At(place) }
                }
                _ => return Err(Cut::Broken),
            }
        }
        let is_wrapper = code.compiled.is_some_and(|compiled| compiled.native);
        let shapes = match frame.is_interrupted.then(|| (self.rules.method_shape)(code.bytes, offset, layout, frame.sp))
        {
            // A wrapper moves its stack pointer around calls into the JVM, but always links its frame.
            None if is_wrapper => [Shape::Linked, whole],
            Some(shape) if is_wrapper && shape == whole => [Shape::Linked, whole],
            None => [whole; 2],
            // Compiled code may push a word for a moment.
            Some(bare @ Shape::Bare(_)) if self.rules.link.is_none() => {
                [bare, Shape::Saved(u64::from(layout.size) + 8)]
            }
            Some(shape) => [shape; 2],
        };
        let caller = self.first_credible(frame, &shapes, is_first, &[Caller::Linked, Caller::Compiled])?;
        // A method's own call stubs are no frame of that method.
        let is_in_stubs = frame.is_interrupted && layout.stubs != 0 && offset >= layout.stubs as usize;
        if is_in_stubs && matches!(self.find(caller.position()), Place::Code { id: own, .. } if own == id) {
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
        let name = code.name();
        if name.contains("adapters") && frame.is_interrupted {
            return self.in_transit(frame).and_then(|caller| caller.ok_or(Cut::Broken));
        }
        // The frames beyond are on the heap until the virtual thread returns to them.
        if name.contains("return barrier") || name.contains("returnBarrier") {
            return Err(Cut::Broken);
        }
        let whole = layout.map_or(Shape::Linked, |layout| Shape::Saved(layout.size.into()));
        if name.contains("SafepointBlob") && !frame.is_interrupted {
            // It returns to the poll that trapped, not to a call.
            let polled = Frame { is_interrupted: true, ..self.apply(frame, whole, false)? };
            let is_compiled =
                matches!(self.find(polled.pc), Place::Code { id, .. } if self.map.code(id).compiled.is_some());
            return if is_compiled { Ok(polled) } else { Err(Cut::Broken) };
        }
        let shapes = match layout {
            _ if !frame.is_interrupted => [whole, Shape::Linked],
            // C2 compiles some stubs like methods.
            Some(layout) if name.starts_with('_') || name.ends_with("(C2 runtime)") => {
                [(self.rules.method_shape)(code.bytes, offset, &layout, frame.sp); 2]
            }
            _ => [(self.rules.stub_shape)(code.bytes, offset); 2],
        };
        // A stub without a frame may have pushed a few registers.
        let may_have_pushed = shapes[0] == Shape::Bare(0) && self.rules.link.is_none();
        let pushed = (1..=MOST_PUSHED_WORDS).filter(|_| may_have_pushed).map(|words| Shape::Bare(8 * words));
        let shapes: Vec<_> = shapes.into_iter().chain(pushed).collect();
        self.first_credible(frame, &shapes, is_first, &[Caller::Linked, Caller::Compiled, Caller::Stub, Caller::Native])
    }
}
