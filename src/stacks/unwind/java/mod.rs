//! Frames of the code that HotSpot generates.

mod callers;
mod compiled;
mod foreign;
mod interpreted;

use callers::{Caller, Certainty, JAVA_CALLERS};
use foreign::Guess;

use super::{Frame, Rules, Shape, Snapshot, mark_gap};
use crate::base::machine::Machine;
use crate::codemap::{CodeId, CodeMap, Place, Resolver};
use crate::formats::meta::Vm;
use crate::stacks::modules::Modules;
use crate::stacks::step::{Cut, Site, Step};

pub struct JavaStack<'a, 'r> {
    map: &'a CodeMap,
    modules: &'a Modules,
    resolver: &'a mut Resolver<'r>,
    machine: Machine,
    rules: &'static Rules,
    pub(super) snapshot: Snapshot<'a>,
    /// The Java frame below the native code that we are in, as the JVM noted it.
    anchor: Option<Frame>,
    guess: Option<Guess>,
    /// The stack pointer at which the walk last resumed. It only ever resumes further out, so it
    /// ends.
    last_resumed_at: u64,
}

impl<'a, 'r> JavaStack<'a, 'r> {
    pub fn new(
        map: &'a CodeMap,
        modules: &'a Modules,
        resolver: &'a mut Resolver<'r>,
        machine: Machine,
        rules: &'static Rules,
        snapshot: Snapshot<'a>,
    ) -> Self {
        Self {
            map,
            modules,
            resolver,
            machine,
            rules,
            snapshot,
            anchor: None,
            guess: None,
            last_resumed_at: 0,
        }
    }

    pub fn find(&mut self, address: u64) -> Place {
        self.resolver
            .find(self.snapshot.process, address, self.snapshot.time)
    }

    /// If `place` is the JVM's generated code, adds the frame to `steps` and returns its caller.
    pub fn step(
        &mut self,
        frame: Frame,
        place: Place,
        steps: &mut Vec<Step>,
    ) -> Option<Result<Frame, Cut>> {
        // The barrier is the start of a stub, so the byte before it, which `place` is about, may be
        // anything.
        if !frame.is_interrupted
            && !self.is_method_or_library(place)
            && self.is_return_barrier(frame.pc)
        {
            return Some(self.beyond_return_barrier(frame, steps));
        }
        let Place::Code { id, offset } = place else {
            return None;
        };
        let code = self.map.code(id);
        if self.map.dump(id).vm.is_none() || !code.is_described || code.unwinding.is_some() {
            return None;
        }
        Some(self.step_generated(frame, id, offset, steps))
    }

    fn is_method_or_library(&self, place: Place) -> bool {
        match place {
            Place::Code { id, .. } => self.map.code(id).compiled.is_some(),
            Place::File { .. } => true,
            Place::Anonymous(_) | Place::Unmapped => false,
        }
    }

    /// A resumed virtual thread has its outer frames on the heap. The outermost one on the stack
    /// has the frame pointer of `Continuation.enterSpecial`, through which the carrier thread runs
    /// it.
    fn beyond_return_barrier(&mut self, frame: Frame, steps: &mut Vec<Step>) -> Result<Frame, Cut> {
        mark_gap(Cut::Broken, steps);
        self.first_credible(frame, &[Shape::Linked], Certainty::Guess, JAVA_CALLERS)
    }

    fn step_generated(
        &mut self,
        frame: Frame,
        id: CodeId,
        offset: u32,
        steps: &mut Vec<Step>,
    ) -> Result<Frame, Cut> {
        let (vm, code) = (self.map.dump(id).vm.unwrap_or_default(), self.map.code(id));
        let is_first = steps.is_empty();
        self.anchor = None;
        if (vm.interpreter_start..vm.interpreter_end).contains(&frame.position()) {
            return self.interpreted(frame, (id, offset), &vm, steps);
        }
        steps.push(Step {
            address: frame.pc,
            site: Site::At(Place::Code { id, offset }),
        });
        let offset = offset as usize + usize::from(!frame.is_interrupted);
        match code.frame {
            _ if frame.pc == vm.call_stub_return => {
                self.anchor = self.anchor_of(frame, &vm);
                // The walk has come through all the Java frames of one call, so it was on the right
                // track.
                self.guess = None;
                self.first_credible(
                    frame,
                    &[Shape::Linked],
                    Certainty::of(frame, is_first),
                    &[Caller::Native],
                )
            }
            Some(layout) if code.compiled.is_some() => {
                self.compiled(frame, (id, offset), &layout, steps)
            }
            layout => self.stub(frame, code, offset, layout, is_first),
        }
    }

    fn anchor_of(&mut self, call_stub: Frame, vm: &Vm) -> Option<Frame> {
        let wrapper = self
            .snapshot
            .slot(call_stub.fp, vm.call_wrapper_slot)
            .ok()
            .filter(|_| vm.call_wrapper_slot != 0)?;
        let field = |offset: u32| self.snapshot.read(wrapper.wrapping_add(offset.into())).ok();
        let (sp, fp) = (field(vm.wrapper_sp)?, field(vm.wrapper_fp)?);
        let pc = field(vm.wrapper_pc)
            .filter(|&pc| pc != 0)
            .or_else(|| self.snapshot.slot(sp, -1).ok())?;
        // A wrapper notes a pc inside itself that follows no call.
        matches!(self.find(pc), Place::Code { .. })
            .then_some(Frame::caller(pc, sp, fp))
            .filter(|_| sp > call_stub.sp)
    }
}
