//! Frames of compiled methods.

use super::JvmFrame;
use super::callers::{Certainty, JAVA_CALLERS, is_deopt_handler};
use crate::analysis::unwind::Step;
use crate::analysis::unwind::rules::Shape;
use crate::analysis::unwind::snapshot::MachineFrame;
use crate::analysis::unwind::walk::StackWalk;
use crate::formats::meta::FrameLayout;
use crate::model::Cut;

impl StackWalk<'_> {
    pub(super) fn caller_of_compiled(
        &mut self,
        at: JvmFrame,
        layout: &FrameLayout,
    ) -> Result<MachineFrame, Cut> {
        let frame = at.frame;
        if !frame.is_interrupted && is_deopt_handler(at.point(), layout) {
            self.restore_original_pc(at, layout)?;
        }
        // A method calls other methods from its frame as declared, but may lower the stack pointer
        // to call anything else.
        let certainty = if at.has_called_java {
            Certainty::of(at)
        } else {
            Certainty::Guess
        };
        let (likeliest, alternative) = self.shapes_of_compiled(at, layout, certainty);
        let caller = match alternative {
            Some(other) => {
                self.first_credible(frame, &[likeliest, other], certainty, JAVA_CALLERS)?
            }
            None => self.first_credible(frame, &[likeliest], certainty, JAVA_CALLERS)?,
        };

        // A method's own call stubs are no frame of that method.
        if frame.is_interrupted && at.point().is_after_body(layout) && self.is_in(at, caller) {
            self.steps.pop();
        }
        Ok(caller)
    }

    /// The shape that the frame most likely has, and another to try if that fails.
    fn shapes_of_compiled(
        &self,
        at: JvmFrame,
        layout: &FrameLayout,
        certainty: Certainty,
    ) -> (Shape, Option<Shape>) {
        let size = u64::from(layout.size);
        let whole = Shape::Saved(size);
        let mut shape = whole;
        if at.frame.is_interrupted {
            shape = (self.rules.method_shape)(at.point(), layout, at.frame.sp);
        }

        let is_wrapper = at
            .code
            .compiled()
            .is_some_and(|compiled| compiled.is_wrapper);
        // A wrapper moves its stack pointer around calls into the JVM, but always links its frame.
        if is_wrapper && shape == whole {
            return (Shape::Linked, Some(whole));
        }
        if !is_wrapper && certainty == Certainty::Guess {
            let borrowed = self.borrowed_stack(at.point(), layout);
            if borrowed > 0 {
                return (Shape::Saved(size + borrowed), None);
            }
        }
        // On x86-64, a method that has pushed a word for a moment looks like one without a frame.
        if matches!(shape, Shape::Bare(_)) && self.rules.link.is_none() {
            return (shape, Some(Shape::Saved(size + 8)));
        }
        (shape, None)
    }

    /// A deoptimised frame keeps the pc of its call in a slot. Puts that pc in the frame's step.
    pub(super) fn restore_original_pc(
        &mut self,
        at: JvmFrame,
        layout: &FrameLayout,
    ) -> Result<(), Cut> {
        let pc = self
            .snapshot
            .read(at.frame.sp + u64::from(layout.original_pc))?;
        if !self.is_in(at, MachineFrame { pc, ..at.frame }) {
            return Err(Cut::Broken);
        }
        let place = self.find(pc - 1);
        self.steps.pop();
        self.steps.push(Step::at(pc, place));
        Ok(())
    }

    /// Whether `other` is in the same code as `at`.
    fn is_in(&mut self, at: JvmFrame, other: MachineFrame) -> bool {
        self.find(other.position()).is_in(at.id)
    }
}
