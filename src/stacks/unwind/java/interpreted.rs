//! Frames of the interpreter, and the moments on the way into and out of it.

use super::JavaStack;
use super::callers::Caller;
use crate::codemap::{CodeId, Place};
use crate::formats::meta::{Interpreted, Vm};
use crate::stacks::step::{Cut, Site, Step};
use crate::stacks::unwind::{Frame, Shape};

/// The most words that a method's arguments, or what the interpreter pushes before a frame is
/// linked, can take.
const NEARBY_WORDS: u64 = 600;

impl JavaStack<'_, '_> {
    pub(super) fn interpreted(
        &mut self,
        frame: Frame,
        (id, offset): (CodeId, u32),
        vm: &Vm,
        steps: &mut Vec<Step>,
    ) -> Result<Frame, Cut> {
        let (dump, snapshot) = (self.map.dump(id), self.snapshot);
        let is_first = steps.is_empty();
        let follows_java = self.has_called_java(steps);
        steps.push(Step {
            address: frame.pc,
            site: Site::At(Place::Code { id, offset }),
        });
        let name = |steps: &mut Vec<Step>, method: &Interpreted, bytecode: u64| {
            let line = if holds(method, bytecode) {
                method.lines.line_at((bytecode - method.bytecodes) as u32)
            } else {
                0
            };
            if let Some(step) = steps.last_mut() {
                step.site = Site::Interpreted {
                    dump: id.dump,
                    method: method.method,
                    line,
                };
            }
        };
        let register = |number| {
            snapshot
                .registers
                .get(number)
                .filter(|_| is_first)
                .unwrap_or(0)
        };
        let method = self
            .snapshot
            .slot(frame.fp, vm.method_slot)
            .ok()
            .and_then(|address| dump.interpreted_at(address, snapshot.time));

        let is_running = method.is_some_and(|method| holds(method, register(self.rules.bytecode)));
        let entering = dump.interpreted_at(register(self.rules.method), snapshot.time);
        if !is_running && !follows_java {
            // On entry and exit, the frame pointer is still, or again, the caller's.
            if let Some(caller) = self.in_transit(frame)?
                && (matches!(
                    self.caller_at(caller.pc),
                    Some(Caller::Compiled | Caller::Upcall)
                ) || caller.pc == vm.call_stub_return)
            {
                if let Some(method) = entering {
                    name(steps, method, method.bytecodes);
                }
                return Ok(caller);
            }
        }
        let is_being_filled = frame
            .fp
            .wrapping_add_signed(8 * i64::from(vm.bytecode_slot))
            < frame.sp;
        if is_being_filled && !follows_java {
            if let Some(method) = method.or(entering) {
                name(steps, method, method.bytecodes);
            }
            let sp = self
                .snapshot
                .slot(frame.fp, vm.sender_sp_slot)
                .unwrap_or(register(self.rules.sender_sp[0]));
            return self.linked_caller(frame, sp);
        }
        if frame.fp < frame.sp {
            return Err(Cut::Broken);
        }
        let saved = self.snapshot.slot(frame.fp, vm.bytecode_slot)?;
        let bytecode = if is_running {
            register(self.rules.bytecode)
        } else {
            saved
        };
        // A pointer into other bytecodes means that the address has passed to a method that we were
        // not told of.
        if let Some(method) = method.filter(|method| method.size == 0 || holds(method, bytecode)) {
            name(steps, method, bytecode);
        }
        let sp = self.snapshot.slot(frame.fp, vm.sender_sp_slot)?;
        self.linked_caller(frame, sp)
    }

    fn linked_caller(&mut self, frame: Frame, sp: u64) -> Result<Frame, Cut> {
        let caller = Frame {
            sp,
            ..self.apply(frame, Shape::Linked, false)?
        };
        if sp > frame.fp && self.can_have_called_java(caller.pc) {
            Ok(caller)
        } else {
            Err(Cut::Broken)
        }
    }

    /// The caller of code that has no frame yet and is shuffling arguments: its return address is
    /// in a register, or somewhere above the stack pointer. `None` if the nearest frame is the one
    /// at the frame pointer.
    pub(super) fn in_transit(&mut self, frame: Frame) -> Result<Option<Frame>, Cut> {
        let snapshot = self.snapshot;
        let is_first = frame.is_interrupted && frame.sp == self.snapshot.base;
        let registers = |numbers: &'static [u32]| {
            numbers
                .iter()
                .filter(move |_| is_first)
                .filter_map(|&number| snapshot.registers.get(number))
        };
        let words = if frame.fp >= frame.sp {
            ((frame.fp - frame.sp) / 8).min(NEARBY_WORDS)
        } else {
            NEARBY_WORDS
        };
        let on_stack = (0..words)
            .map(|word| frame.sp + 8 * word)
            .map_while(|slot| Some((snapshot.read(slot).ok()?, Some(slot))));
        for (pc, slot) in registers(self.rules.held_return)
            .map(|pc| (pc, None))
            .chain(on_stack)
        {
            match self.caller_at(pc) {
                Some(Caller::Linked | Caller::Upcall)
                    if slot.is_some() || self.rules.link.is_none() =>
                {
                    return Ok(Some(Frame::caller(pc, frame.sp + 8, frame.fp)));
                }
                Some(Caller::Compiled) => {
                    let is_near =
                        |&sp: &u64| sp % 16 == 0 && sp.wrapping_sub(frame.sp) < 8 * NEARBY_WORDS;
                    let at_call = slot.map_or(frame.sp, |slot| slot + 8);
                    // The interpreter's math entries call a stub without building a frame, and the
                    // stub keeps this register.
                    let sender_sps = self
                        .rules
                        .sender_sp
                        .iter()
                        .take(if is_first { usize::MAX } else { 1 })
                        .filter_map(|&number| snapshot.registers.get(number))
                        .filter(|&sp| sp >= at_call);
                    let mut callers = sender_sps
                        .chain([at_call])
                        .filter(is_near)
                        .map(|sp| Frame::caller(pc, sp, frame.fp));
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
}

fn holds(method: &Interpreted, bytecode: u64) -> bool {
    bytecode.wrapping_sub(method.bytecodes) < method.size.into()
}
