//! Frames of the code that HotSpot generates.

mod callers;
mod compiled;
mod interpreted;

use callers::Caller;

use super::{Frame, Rules, Shape, Snapshot};
use crate::codemap::{CodeId, CodeMap, Place, Resolver};
use crate::machine::Machine;
use crate::meta::Vm;
use crate::stacks::step::{Cut, Site, Step};

pub struct JavaStack<'a, 'r> {
    map: &'a CodeMap,
    resolver: &'a mut Resolver<'r>,
    machine: Machine,
    rules: &'static Rules,
    snapshot: Snapshot<'a>,
    /// The Java frame below the native code that we are in, as the JVM noted it.
    anchor: Option<Frame>,
}

impl<'a, 'r> JavaStack<'a, 'r> {
    pub fn new(
        map: &'a CodeMap,
        resolver: &'a mut Resolver<'r>,
        machine: Machine,
        rules: &'static Rules,
        snapshot: Snapshot<'a>,
    ) -> Self {
        Self { map, resolver, machine, rules, snapshot, anchor: None }
    }

    pub fn find(&mut self, address: u64) -> Place {
        self.resolver.find(self.snapshot.process, address, self.snapshot.sample.time)
    }

    /// Checks what the native unwinder found. If it lost its way between two Java frames, this resumes at the second.
    pub fn check_native(
        &mut self,
        found: Result<Option<Frame>, Cut>,
        steps: &mut Vec<Step>,
    ) -> Result<Option<Frame>, Cut> {
        let found = match found {
            Ok(Some(frame))
                if self.caller_at(frame.pc).is_none()
                    && !matches!(self.find(frame.position()), Place::Anonymous(_)) =>
            {
                Err(Cut::Broken)
            }
            other => other,
        };
        match (found, self.anchor) {
            (Ok(None) | Err(Cut::Broken), Some(anchor)) => {
                self.anchor = None;
                steps.push(Step::cut(Cut::Broken));
                Ok(Some(anchor))
            }
            _ => found,
        }
    }

    /// Adds the frame to `steps`, and returns its caller.
    pub fn step(&mut self, frame: Frame, id: CodeId, offset: u32, steps: &mut Vec<Step>) -> Result<Frame, Cut> {
        let (vm, code) = (self.map.dump(id).vm.unwrap_or_default(), self.map.code(id));
        let is_first = steps.is_empty();
        self.anchor = None;
        if (vm.interpreter_start..vm.interpreter_end).contains(&frame.position()) {
            return self.interpreted(frame, (id, offset), &vm, steps);
        }
        steps.push(Step { address: frame.pc, site: Site::At(Place::Code { id, offset }) });
        let offset = offset as usize + usize::from(!frame.is_interrupted);
        match code.frame {
            _ if frame.pc == vm.call_stub_return => {
                self.anchor = self.anchor_of(frame, &vm);
                self.first_credible(frame, &[Shape::Linked], is_first, &[Caller::Native])
            }
            Some(layout) if code.compiled.is_some() => self.compiled(frame, (id, offset), &layout, steps),
            layout => self.stub(frame, code, offset, layout, is_first),
        }
    }

    fn anchor_of(&mut self, call_stub: Frame, vm: &Vm) -> Option<Frame> {
        let wrapper =
            self.snapshot.slot(call_stub.fp, vm.call_wrapper_slot).ok().filter(|_| vm.call_wrapper_slot != 0)?;
        let field = |offset: u32| self.snapshot.read(wrapper.wrapping_add(offset.into())).ok();
        let (sp, fp) = (field(vm.wrapper_sp)?, field(vm.wrapper_fp)?);
        let pc = field(vm.wrapper_pc).filter(|&pc| pc != 0).or_else(|| self.snapshot.slot(sp, -1).ok())?;
        // A wrapper notes a pc inside itself that follows no call.
        matches!(self.find(pc), Place::Code { .. }).then_some(Frame::caller(pc, sp, fp)).filter(|_| sp > call_stub.sp)
    }
}
