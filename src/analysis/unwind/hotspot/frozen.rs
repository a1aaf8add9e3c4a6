//! The frames that a virtual thread has on the Java heap.
//!
//! A stack chunk holds frames as a stack does. But it can move, so what an interpreted frame would have as an address in the
//! stack, it has as a distance in words.

use super::callers::is_deopt_handler;
use super::{JvmFrame, is_in_interpreter};
use crate::analysis::codemap::Place;
use crate::analysis::unwind::Step;
use crate::analysis::unwind::snapshot::{MachineFrame, UNKNOWN_REGISTER};
use crate::analysis::unwind::walk::StackWalk;
use crate::base::Address;
use crate::model::Cut;

/// The return address and the saved frame pointer lie below a frame's stack pointer.
const LINK_WORDS: i32 = 2;

impl StackWalk<'_> {
    /// Adds the frames of the snapshot, which is of one chunk that has `size` bytes.
    pub fn walk_chunk(&mut self, size: usize) -> Result<(), Cut> {
        let start = self.snapshot.leaf.sp;
        let bottom = start + size as u64;
        // The interpreter may have grown its caller's frame, so a compiled caller goes by the second of these.
        let mut next = Some((start.add_words(LINK_WORDS), start.add_words(LINK_WORDS)));
        while let Some((sp, own_sp)) = next {
            let pc = self.snapshot.without_signature(self.snapshot.slot(sp, -1)?);
            let place @ Place::Code { id, .. } = self.find(pc - 1) else {
                return Err(Cut::Broken);
            };
            let code = self.map.code(id);
            let vm = self.map.dump(code.dump).vm.as_ref().ok_or(Cut::Broken)?;
            self.steps.push(Step::at(pc, place));
            let frame = MachineFrame::caller(pc, own_sp, UNKNOWN_REGISTER);
            let at = JvmFrame {
                frame,
                id,
                code,
                vm,
                is_leaf: false,
                has_called_java: true,
            };
            next = if is_in_interpreter(vm, pc - 1) {
                self.step_in_frozen_interpreted(at, sp, bottom)?
            } else {
                self.step_in_frozen_compiled(at, bottom)?
            };
            if self.needs.are_any() || next.is_some_and(|(caller_sp, _)| caller_sp <= sp) {
                return Err(Cut::Broken);
            }
        }
        Ok(())
    }

    fn step_in_frozen_interpreted(
        &mut self,
        at: JvmFrame,
        sp: Address,
        bottom: Address,
    ) -> Result<Option<(Address, Address)>, Cut> {
        let (snapshot, vm) = (self.snapshot, at.vm);
        let follow = |base: Address, slot| Ok(base.add_words(snapshot.slot(base, slot)?.0 as i32));
        let fp = follow(sp.add_words(-LINK_WORDS), 0)?;
        let bytecode = snapshot.slot(fp, vm.bytecode_slot)?;
        if let Some(method) = self.method_at(at, Some(snapshot.slot(fp, vm.method_slot)?))
            && (method.bytecodes().is_empty() || method.bytecodes().contains(&bytecode))
        {
            self.name_last_step(at, method, bytecode);
        }
        // The frame ends with its first local variable.
        if follow(fp, vm.bytecode_slot + 1)?.add_words(1) >= bottom {
            return Ok(None);
        }
        Ok(Some((
            fp.add_words(LINK_WORDS),
            follow(fp, vm.sender_sp_slot)?,
        )))
    }

    fn step_in_frozen_compiled(
        &mut self,
        at: JvmFrame,
        bottom: Address,
    ) -> Result<Option<(Address, Address)>, Cut> {
        let layout = at.code.frame.as_ref().ok_or(Cut::Broken)?;
        if is_deopt_handler(at.point(), layout) {
            self.restore_original_pc(at, layout)?;
        }
        let sp = at.frame.sp + u64::from(layout.size);
        Ok((sp.add_words(LINK_WORDS) < bottom).then_some((sp, sp)))
    }
}
