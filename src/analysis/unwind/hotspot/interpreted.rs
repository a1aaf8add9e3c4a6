//! Frames of the interpreter, and the moments on the way into and out of it.

use super::JvmFrame;
use super::callers::{Caller, JAVA_CALLERS};
use crate::analysis::codemap::{Answer, InterpretedMethod, Unread};
use crate::analysis::unwind::rules::Shape;
use crate::analysis::unwind::snapshot::MachineFrame;
use crate::analysis::unwind::walk::StackWalk;
use crate::analysis::unwind::{MethodLine, Site};
use crate::base::Address;
use crate::model::{Cut, Register};
use crate::reader::may_hold_bytecode_index;

/// The most bytes that a method's arguments, or what the interpreter pushes before a frame is
/// linked, can take.
const NEARBY: u64 = 8 * 600;

/// A word that may be the return address of code that has no frame yet.
struct ReturnCandidate {
    pc: Address,
    /// Where on the stack it lies. `None` if it is in a register.
    slot: Option<Address>,
}

impl<'a> StackWalk<'a> {
    pub(super) fn caller_of_interpreted(&mut self, at: JvmFrame) -> Result<MachineFrame, Cut> {
        let JvmFrame { frame, vm, .. } = at;
        let pushed_method = self.snapshot.slot(frame.fp, vm.method_slot).ok();
        let method = self.method_at(at, pushed_method);
        let bytecode_register = self.leaf_register(at, self.rules.bytecode);
        let is_running =
            method.is_some_and(|method| method.bytecodes().contains(&bytecode_register));

        // A frame that has called a method is whole. Any other may be on its way in or out.
        if !at.has_called_java {
            if !is_running
                && !self.is_innermost_activation(at, method)
                && let Some(caller) = self.caller_without_interpreter_frame(at)?
            {
                return Ok(caller);
            }
            if frame.fp.add_words(vm.bytecode_slot) < frame.sp {
                return self.caller_of_unfilled_frame(at, method);
            }
        }
        if frame.fp < frame.sp {
            return Err(Cut::Broken);
        }

        let saved_bytecode = self.snapshot.slot(frame.fp, vm.bytecode_slot)?;
        let as_index = method
            .filter(|_| may_hold_bytecode_index(vm))
            .map(|method| method.bytecodes())
            .filter(|all| saved_bytecode.0 < all.end.offset_from(all.start));
        let bytecode = if is_running {
            bytecode_register
        } else {
            as_index.map_or(saved_bytecode, |all| all.start + saved_bytecode.0)
        };
        // A pointer into other bytecodes means that the `Method*` has passed to a method that we
        // were not told of. A native method has no bytecodes to check.
        if let Some(method) = method
            && (method.bytecodes().is_empty() || method.bytecodes().contains(&bytecode))
        {
            self.name_last_step(at, method, bytecode);
        }
        let sender_sp = self.snapshot.slot(frame.fp, vm.sender_sp_slot)?;
        self.linked_caller(frame, sender_sp)
    }

    /// Whether the frame at the frame pointer is whole, and is calling no Java method. The
    /// interpreter's code then runs on its behalf, and any return address below it is stale.
    fn is_innermost_activation(&self, at: JvmFrame, method: Option<&InterpretedMethod>) -> bool {
        let JvmFrame { frame, vm, .. } = at;
        // The interpreter notes its stack pointer here for as long as a call to a method lasts.
        let last_sp = self.snapshot.slot(frame.fp, vm.sender_sp_slot - 1);
        method.is_some()
            && frame.fp.add_words(vm.bytecode_slot) >= frame.sp
            && last_sp == Ok(Address::NULL)
    }

    /// On entry and exit, the frame pointer is still, or again, the caller's. That matters unless
    /// the caller is interpreted too, whose frame then serves.
    fn caller_without_interpreter_frame(
        &mut self,
        at: JvmFrame,
    ) -> Result<Option<MachineFrame>, Cut> {
        let Some(caller) = self.caller_in_transit(at.frame)? else {
            return Ok(None);
        };
        let is_call_stub = caller.pc == at.vm.call_stub_return;
        if self.caller_at(caller.pc) == Some(Caller::Linked) && !is_call_stub {
            return Ok(None);
        }
        if let Some(method) = self.method_being_entered(at) {
            self.name_last_step(at, method, method.bytecodes().start);
        }
        Ok(Some(caller))
    }

    /// The interpreter has linked the frame, and is pushing its slots. What is not there yet is
    /// still in a register.
    fn caller_of_unfilled_frame(
        &mut self,
        at: JvmFrame,
        pushed_method: Option<&InterpretedMethod>,
    ) -> Result<MachineFrame, Cut> {
        if let Some(method) = pushed_method.or(self.method_being_entered(at)) {
            self.name_last_step(at, method, method.bytecodes().start);
        }
        let pushed = self.snapshot.slot(at.frame.fp, at.vm.sender_sp_slot);
        let sender_sp = pushed.unwrap_or_else(|_| self.sender_sp_in_register(at));
        self.linked_caller(at.frame, sender_sp)
    }

    /// Null if none of the registers that may hold it points just above the frame.
    fn sender_sp_in_register(&self, at: JvmFrame) -> Address {
        let is_just_above = |sp: &Address| sp.offset_from(at.frame.fp) < NEARBY;
        let registers = self.rules.sender_sp.iter();
        let mut values = registers.map(|&register| self.leaf_register(at, register));
        values.find(is_just_above).unwrap_or_default()
    }

    /// Null for any frame but the leaf.
    fn leaf_register(&self, at: JvmFrame, register: Register) -> Address {
        if at.is_leaf {
            self.snapshot.register(register).unwrap_or_default()
        } else {
            Address::NULL
        }
    }

    fn method_being_entered(&self, at: JvmFrame) -> Option<&'a InterpretedMethod> {
        self.method_at(at, Some(self.leaf_register(at, self.rules.method)))
    }

    pub(super) fn method_at(
        &self,
        at: JvmFrame,
        pointer: Option<Address>,
    ) -> Option<&'a InterpretedMethod> {
        // The agent does not know this JVM's interpreter, so its registers may have changed too.
        if at.vm.method_slot == 0 {
            return None;
        }
        let (dump, pointer) = (self.map.dump(at.code.dump), pointer?);
        let Answer { found, valid } = dump.interpreted_during(pointer, self.snapshot.time);
        if found.is_none() && dump.is_read_on_demand {
            self.note_need(Unread::Method(pointer));
        } else {
            self.snapshot.trail.narrow_to(&valid);
        }
        found
    }

    pub(super) fn name_last_step(
        &mut self,
        at: JvmFrame,
        method: &InterpretedMethod,
        bytecode: Address,
    ) {
        let line = MethodLine {
            dump: at.code.dump,
            method: method.id,
            line: method.line_at(bytecode),
        };
        if let Some(step) = self.steps.last_mut() {
            step.site = Site::Interpreted(line);
        }
    }

    /// An adapter or the interpreter may have grown the caller's frame. `sender_sp` is the stack
    /// pointer that the caller itself had.
    fn linked_caller(
        &mut self,
        frame: MachineFrame,
        sender_sp: Address,
    ) -> Result<MachineFrame, Cut> {
        let caller = self.caller_by(frame, Shape::Linked)?;
        // A linked caller goes by its frame pointer alone, so it can do without its own
        // `sender_sp`.
        if self.rules.overlaps_interpreted_frames
            && self.caller_at(caller.pc) == Some(Caller::Linked)
        {
            return Ok(caller);
        }
        if sender_sp > frame.fp && self.is_allowed(caller.pc, JAVA_CALLERS) {
            Ok(MachineFrame {
                sp: sender_sp,
                ..caller
            })
        } else {
            Err(Cut::Broken)
        }
    }

    /// The caller of code that has no frame yet and is shuffling arguments. Its return address is
    /// in a register, or somewhere above the stack pointer. `None` if the nearest frame is the one
    /// at the frame pointer.
    pub(super) fn caller_in_transit(
        &mut self,
        frame: MachineFrame,
    ) -> Result<Option<MachineFrame>, Cut> {
        for candidate in self.return_candidates(frame) {
            let is_on_stack = candidate.slot.is_some();
            match self.caller_at(candidate.pc) {
                Some(Caller::Linked | Caller::Upcall)
                    if is_on_stack || self.rules.link.is_none() =>
                {
                    return Ok(Some(MachineFrame::caller(
                        candidate.pc,
                        frame.sp + 8,
                        frame.fp,
                    )));
                }
                // A link register keeps the address of any call that the interpreter has made. Either
                // way no compiled frame lies between, and what is on the stack is stale.
                Some(Caller::Linked) => return Ok(None),
                Some(Caller::Compiled) => {
                    if let Some(caller) = self.compiled_caller_in_transit(frame, &candidate) {
                        return Ok(Some(caller));
                    }
                    if is_on_stack || self.rules.link.is_some() {
                        return Err(Cut::Broken);
                    }
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The registers that may hold a return address, and then the stack up to the frame pointer.
    fn return_candidates(&self, frame: MachineFrame) -> impl Iterator<Item = ReturnCandidate> + 'a {
        let snapshot = self.snapshot;
        let registers = if frame == snapshot.leaf {
            self.rules.held_return
        } else {
            &[]
        };
        let in_registers = registers.iter().filter_map(move |&register| {
            Some(ReturnCandidate {
                pc: snapshot.without_signature(snapshot.register(register)?),
                slot: None,
            })
        });
        // A frame pointer below the stack pointer holds data, and sets no limit.
        let words = frame.fp.offset_from(frame.sp).min(NEARBY) / 8;
        let on_stack = (0..words).map_while(move |word| {
            let slot = frame.sp + 8 * word;
            Some(ReturnCandidate {
                pc: snapshot.without_signature(snapshot.read(slot).ok()?),
                slot: Some(slot),
            })
        });
        in_registers.chain(on_stack)
    }

    /// A compiled caller is of use only with its own stack pointer. That is in a register if an
    /// adapter has moved the stack pointer, and otherwise just above the return address.
    fn compiled_caller_in_transit(
        &mut self,
        frame: MachineFrame,
        candidate: &ReturnCandidate,
    ) -> Option<MachineFrame> {
        let at_call = candidate.slot.map_or(frame.sp, |slot| slot + 8);
        // The interpreter's math entries call a stub without building a frame. That stub keeps the
        // first of these registers, so it serves even when the interpreter is not the leaf.
        let snapshot = self.snapshot;
        let registers = self.rules.sender_sp;
        let registers = if frame == snapshot.leaf {
            registers
        } else {
            &registers[..1]
        };
        let in_registers = registers
            .iter()
            .filter_map(|&register| snapshot.register(register));
        let has_link = self.rules.link.is_some();
        let mut credible = in_registers
            .chain([at_call])
            .filter(|&sp| sp >= at_call && sp.offset_from(frame.sp) < NEARBY)
            .filter(|sp| sp.is_aligned_to(16))
            .map(|sp| MachineFrame::caller(candidate.pc, sp, frame.fp))
            .filter(|&caller| self.has_credible_caller(caller));
        let likeliest = credible.next()?;
        // Where every frame ends in a pair at a multiple of 16, a stale value often leads on too.
        let is_in_doubt = has_link && credible.any(|other| other != likeliest);
        (!is_in_doubt).then_some(likeliest)
    }
}
