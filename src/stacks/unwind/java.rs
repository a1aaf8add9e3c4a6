//! Frames of the code that HotSpot generates.

use super::{Frame, Rules, Shape, Snapshot};
use crate::codemap::{Code, CodeId, CodeMap, Place, Resolver};
use crate::machine::Machine;
use crate::meta::{FrameLayout, Interpreted, Vm};
use crate::stacks::walk::{Cut, Site, Step};

/// The most words that a method's arguments, or what the interpreter pushes before a frame is linked, can take.
const NEARBY_WORDS: u64 = 600;

const MOST_PUSHED_WORDS: u64 = 6;

/// What may be at a return address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    /// The interpreter, or the stub through which native code calls Java. These go by the frame pointer alone.
    Linked,
    Compiled,
    Stub,
    Native,
}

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

    fn compiled(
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

    fn stub(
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

    fn interpreted(
        &mut self,
        frame: Frame,
        (id, offset): (CodeId, u32),
        vm: &Vm,
        steps: &mut Vec<Step>,
    ) -> Result<Frame, Cut> {
        let (dump, sample) = (self.map.dump(id), self.snapshot.sample);
        let is_first = steps.is_empty();
        let follows_java = steps.last().is_some_and(|step| {
            step.code().is_none_or(|id| self.map.code(id).compiled.is_some())
                && !matches!(step.site, Site::At(Place::File { .. }))
        });
        steps.push(Step { address: frame.pc, site: Site::At(Place::Code { id, offset }) });
        let name = |steps: &mut Vec<Step>, method: &Interpreted, bytecode: u64| {
            let line =
                if holds(method, bytecode) { method.lines.line_at((bytecode - method.bytecodes) as u32) } else { 0 };
            if let Some(step) = steps.last_mut() {
                step.site = Site::Interpreted { dump: id.dump, method: method.method, line };
            }
        };
        let register = |number| sample.register(number).filter(|_| is_first).unwrap_or(0);
        let method = self
            .snapshot
            .slot(frame.fp, vm.method_slot)
            .ok()
            .and_then(|address| dump.interpreted_at(address, sample.time));

        let is_running = method.is_some_and(|method| holds(method, register(self.rules.bytecode)));
        if !is_running && !follows_java {
            // On entry and exit, the frame pointer is still, or again, the caller's.
            let entering = dump.interpreted_at(register(self.rules.method), sample.time);
            if let Some(caller) = self.in_transit(frame)?.filter(|caller| {
                self.caller_at(caller.pc) == Some(Caller::Compiled) || caller.pc == vm.call_stub_return
            }) {
                entering.inspect(|method| name(steps, method, method.bytecodes));
                return Ok(caller);
            }
            if frame.fp.wrapping_add_signed(8 * i64::from(vm.bytecode_slot)) < frame.sp {
                // Linked, but its slots are not filled yet.
                entering.inspect(|method| name(steps, method, method.bytecodes));
                let sp = self.snapshot.slot(frame.fp, vm.sender_sp_slot).unwrap_or(register(self.rules.sender_sp[0]));
                return self.linked_caller(frame, sp);
            }
        }
        if frame.fp < frame.sp {
            return Err(Cut::Broken);
        }
        let saved = self.snapshot.slot(frame.fp, vm.bytecode_slot)?;
        let bytecode = if is_running { register(self.rules.bytecode) } else { saved };
        // A pointer into other bytecodes means that the address has passed to a method that we were not told of.
        if let Some(method) = method.filter(|method| method.size == 0 || holds(method, bytecode)) {
            name(steps, method, bytecode);
        }
        let sp = self.snapshot.slot(frame.fp, vm.sender_sp_slot)?;
        self.linked_caller(frame, sp)
    }

    fn linked_caller(&mut self, frame: Frame, sp: u64) -> Result<Frame, Cut> {
        let caller = Frame { sp, ..self.apply(frame, Shape::Linked, false)? };
        match self.caller_at(caller.pc) {
            Some(Caller::Linked | Caller::Compiled) if sp > frame.fp => Ok(caller),
            Some(Caller::Stub) if sp > frame.fp && self.is_return_barrier(caller.pc) => Ok(caller),
            _ => Err(Cut::Broken),
        }
    }

    /// The caller of code that has no frame yet and is shuffling arguments: its return address is in a register, or
    /// somewhere above the stack pointer. `None` if the nearest frame is the one at the frame pointer.
    fn in_transit(&mut self, frame: Frame) -> Result<Option<Frame>, Cut> {
        let sample = self.snapshot.sample;
        let is_first = frame.is_interrupted && frame.sp == self.snapshot.base;
        let registers = |numbers: &'static [u32]| {
            numbers.iter().filter(move |_| is_first).filter_map(|&number| sample.register(number))
        };
        let words = if frame.fp >= frame.sp { ((frame.fp - frame.sp) / 8).min(NEARBY_WORDS) } else { NEARBY_WORDS };
        let snapshot = self.snapshot;
        let on_stack =
            (0..words).map(|word| frame.sp + 8 * word).map_while(|slot| Some((snapshot.read(slot).ok()?, Some(slot))));
        for (pc, slot) in registers(self.rules.held_return).map(|pc| (pc, None)).chain(on_stack) {
            match self.caller_at(pc) {
                Some(Caller::Linked) if slot.is_some() || self.rules.link.is_none() => {
                    return Ok(Some(Frame::caller(pc, frame.sp + 8, frame.fp)));
                }
                Some(Caller::Compiled) => {
                    let is_near = |&sp: &u64| sp % 16 == 0 && sp.wrapping_sub(frame.sp) < 8 * NEARBY_WORDS;
                    let at_call = slot.map_or(frame.sp, |slot| slot + 8);
                    // The interpreter's math entries call a stub without building a frame, and the stub keeps this register.
                    let sender_sps = self
                        .rules
                        .sender_sp
                        .iter()
                        .take(if is_first { usize::MAX } else { 1 })
                        .filter_map(|&number| sample.register(number))
                        .filter(|&sp| sp >= at_call);
                    let mut callers =
                        sender_sps.chain([at_call]).filter(is_near).map(|sp| Frame::caller(pc, sp, frame.fp));
                    return match callers.find(|&caller| self.leads_on(caller)) {
                        None if slot.is_none() => continue,
                        caller => caller.map(Some).ok_or(Cut::Broken),
                    };
                }
                _ => {}
            }
        }
        Ok(None)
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

    fn apply(&self, frame: Frame, shape: Shape, has_registers: bool) -> Result<Frame, Cut> {
        let top = match (shape, self.rules.link) {
            (Shape::Bare(size), Some(link)) => {
                let pc = self.snapshot.sample.register(link).filter(|_| has_registers).ok_or(Cut::Broken)?;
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
        Ok(Frame::caller(self.snapshot.slot(top, -1)?, top, self.snapshot.slot(top, -2)?))
    }

    /// The caller by the first of `shapes` that gives an `allowed` one. Guesses must also hold one frame further up.
    fn first_credible(
        &mut self,
        frame: Frame,
        shapes: &[Shape],
        has_registers: bool,
        allowed: &[Caller],
    ) -> Result<Frame, Cut> {
        let mut failure = Cut::Broken;
        for (attempt, &shape) in shapes.iter().enumerate() {
            match self.apply(frame, shape, has_registers) {
                Ok(caller) => {
                    let is_guess = frame.is_interrupted || attempt > 0;
                    let is_allowed = self.caller_at(caller.pc).is_some_and(|kind| allowed.contains(&kind))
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
    fn leads_on(&mut self, frame: Frame) -> bool {
        let Place::Code { id, .. } = self.find(frame.position()) else { return true };
        let code = self.map.code(id);
        let Some(layout) = code.frame.filter(|_| code.compiled.is_some_and(|compiled| !compiled.native)) else {
            return true;
        };
        match self.apply(frame, Shape::Saved(layout.size.into()), false) {
            Ok(caller) => {
                matches!(self.caller_at(caller.pc), Some(Caller::Linked | Caller::Compiled))
                    || self.is_return_barrier(caller.pc)
            }
            Err(cut) => cut == Cut::TooDeep,
        }
    }

    /// `None` if no call returns to `pc`.
    fn caller_at(&mut self, pc: u64) -> Option<Caller> {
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
            (follows_call || code.frame.is_some_and(|layout| is_deopt_handler(&layout, offset)))
                .then_some(Caller::Compiled)
        } else {
            Some(Caller::Stub)
        }
    }

    fn is_return_barrier(&mut self, pc: u64) -> bool {
        matches!(self.find(pc), Place::Code { id, offset: 0 } if self.map.code(id).name().to_ascii_lowercase().contains("barrier"))
    }
}

fn is_deopt_handler(layout: &FrameLayout, offset: usize) -> bool {
    offset != 0 && [layout.deopt_handler, layout.deopt_method_handle_handler].contains(&(offset as u32))
}

fn holds(method: &Interpreted, bytecode: u64) -> bool {
    bytecode.wrapping_sub(method.bytecodes) < method.size.into()
}
