//! Frames of the code that HotSpot generates, and of the native code between them.

mod blocked;
mod callers;
mod compiled;
mod foreign;
mod frozen;
mod interpreted;
mod stubs;

use callers::{Caller, Certainty, JAVA_CALLERS};
pub use foreign::Guess;

use super::rules::{CodePoint, Shape};
use super::snapshot::MachineFrame;
use super::walk::StackWalk;
use super::{Cut, Site, Step};
use crate::analysis::codemap::{CodeId, LoadedCode, Origin, Place};
use crate::base::Address;
use crate::formats::meta::Vm;
use crate::hotspot::stub_kind::StubKind;
use crate::model::JavaFrameAnchor;

/// A frame in code that a meta file describes.
#[derive(Clone, Copy)]
struct JvmFrame<'a> {
    frame: MachineFrame,
    id: CodeId,
    code: &'a LoadedCode,
    vm: &'a Vm,
    /// The frame is the first of the walk, so the sample's registers are its own.
    is_leaf: bool,
    /// The frame's callee is a Java method's.
    has_called_java: bool,
}

impl<'a> JvmFrame<'a> {
    /// The point in its code at which the frame will continue.
    fn point(&self) -> CodePoint<'a> {
        point_in(self.code, self.frame.pc)
    }
}

fn point_in(code: &LoadedCode, pc: Address) -> CodePoint<'_> {
    CodePoint {
        code: &code.bytes,
        offset: pc.offset_from(code.range.start) as usize,
    }
}

fn is_in_interpreter(vm: &Vm, address: Address) -> bool {
    (vm.interpreter_start..vm.interpreter_end).contains(&address)
}

impl StackWalk<'_> {
    /// If `place` is code that a meta file describes, adds the frame and returns its caller.
    pub(super) fn step_in_jvm_code(
        &mut self,
        frame: MachineFrame,
        place: Place,
    ) -> Option<Result<MachineFrame, Cut>> {
        if self.returns_to_barrier(frame, place) {
            return Some(self.caller_beyond_return_barrier(frame));
        }
        let Place::Code { id, .. } = place else {
            return None;
        };
        let map = self.map;
        let code = map.code(id);
        let vm = map.dump(code.dump).vm.as_ref()?;
        if matches!(code.origin, Origin::Undescribed) || code.unwind_tables.is_some() {
            return None;
        }
        let is_leaf = self.steps.is_empty();
        let has_called_java = self.is_last_step_java();
        self.steps.push(Step::at(frame.pc, place));
        self.anchor = None;
        Some(self.caller_of_jvm_frame(JvmFrame {
            frame,
            id,
            code,
            vm,
            is_leaf,
            has_called_java,
        }))
    }

    fn caller_of_jvm_frame(&mut self, at: JvmFrame) -> Result<MachineFrame, Cut> {
        if is_in_interpreter(at.vm, at.frame.position()) {
            return self.caller_of_interpreted(at);
        }
        if at.frame.pc == at.vm.call_stub_return {
            return self.caller_of_call_stub(at);
        }
        match &at.code.frame {
            Some(layout) if at.code.is_method() => self.caller_of_compiled(at, layout),
            _ => self.caller_of_stub(at),
        }
    }

    fn is_last_step_java(&self) -> bool {
        match self.steps.last().map(|step| step.site) {
            Some(Site::Interpreted(_) | Site::Java(_)) => true,
            Some(Site::At(Place::Code { id, .. })) => {
                let code = self.map.code(id);
                // An adapter is entered only by a call to a method.
                code.is_method() || code.is_stub(StubKind::Adapter)
            }
            _ => false,
        }
    }

    /// The barrier is the start of a stub, so the byte before it, which `place` is about, may be in
    /// any other stub or in none.
    fn returns_to_barrier(&mut self, frame: MachineFrame, place: Place) -> bool {
        let is_method_or_library = match place {
            Place::Code { id, .. } => self.map.code(id).is_method(),
            Place::File { .. } => true,
            Place::Anonymous(_) | Place::Unmapped => false,
        };
        !frame.is_interrupted && !is_method_or_library && self.is_return_barrier(frame.pc)
    }

    /// A resumed virtual thread has its outer frames on the heap. The outermost one on the stack
    /// has the frame pointer of `Continuation.enterSpecial`, through which the carrier thread runs
    /// it.
    fn caller_beyond_return_barrier(&mut self, frame: MachineFrame) -> Result<MachineFrame, Cut> {
        self.mark_gap(Cut::Frozen);
        self.first_credible(frame, &[Shape::Linked], Certainty::Guess, JAVA_CALLERS)
    }

    /// The call stub is how native code calls Java.
    fn caller_of_call_stub(&mut self, at: JvmFrame) -> Result<MachineFrame, Cut> {
        self.anchor = self.anchor_of(at);
        // The walk has come through all the Java frames of one call, so it was on the right track.
        self.guess = None;
        self.first_credible(
            at.frame,
            &[Shape::Linked],
            Certainty::of(at),
            &[Caller::Native],
        )
    }

    /// The Java frame beyond the native code, which the call stub's `JavaCallWrapper` holds.
    fn anchor_of(&mut self, call_stub: JvmFrame) -> Option<MachineFrame> {
        let JvmFrame { frame, vm, .. } = call_stub;
        if vm.call_wrapper_slot == 0 {
            return None;
        }
        let snapshot = self.snapshot;
        let wrapper = snapshot.slot(frame.fp, vm.call_wrapper_slot).ok()?;
        let field = |offset: u32| snapshot.read(wrapper + u64::from(offset)).ok();
        let anchor = JavaFrameAnchor {
            sp: field(vm.wrapper_sp)?,
            fp: field(vm.wrapper_fp)?,
            pc: field(vm.wrapper_pc).unwrap_or_default(),
        };
        self.frame_at(anchor).filter(|java| java.sp > frame.sp)
    }

    /// `None` if what the JVM has noted is no frame of generated code.
    pub(super) fn frame_at(&mut self, anchor: JavaFrameAnchor) -> Option<MachineFrame> {
        // The JVM may leave the pc out, since the call has pushed it just below the stack pointer.
        let pc = match anchor.pc {
            Address::NULL => self.snapshot.slot(anchor.sp, -1).ok()?,
            pc => pc,
        };
        // A native method's wrapper notes a pc inside itself that follows no call, so we cannot ask
        // for more than that it is in generated code.
        let is_generated = matches!(self.find(pc), Place::Code { .. });
        is_generated.then_some(MachineFrame::caller(pc, anchor.sp, anchor.fp))
    }
}
