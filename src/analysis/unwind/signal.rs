//! The frame that the kernel builds for a signal handler, on x86-64.

use super::snapshot::MachineFrame;
use super::walk::StackWalk;
use crate::analysis::codemap::Place;
use crate::base::machine::Machine;
use crate::model::Cut;

/// A handler returns to this code of the C library's: `mov rax, SYS_rt_sigreturn` and `syscall`.
const RESTORER: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
/// Where each instruction of the restorer starts, and where the last ends.
const RESTORER_STEPS: [usize; 3] = [0, 7, 9];

// The words of a `ucontext_t` that hold these registers.
const RBP_SLOT: i32 = 15;
const RSP_SLOT: i32 = 20;
const RIP_SLOT: i32 = 21;

impl StackWalk<'_> {
    /// The frame that a signal has interrupted, if `frame` is in the restorer. Its tables need
    /// expressions that our unwinder does not evaluate, and musl has none.
    pub(super) fn interrupted_by_signal(
        &self,
        frame: MachineFrame,
        place: Place,
    ) -> Option<Result<MachineFrame, Cut>> {
        let (Machine::X86_64, Place::File { module, offset }) = (self.rules.machine, place) else {
            return None;
        };
        let code = &self.map.modules.file(module)?.bytes;
        let pc = offset as usize + usize::from(!frame.is_interrupted);
        let is_this_far = |&done: &usize| {
            code.get(pc.wrapping_sub(done)..)
                .is_some_and(|rest| rest.starts_with(&RESTORER))
        };
        let steps = if frame.is_interrupted {
            &RESTORER_STEPS[..]
        } else {
            &RESTORER_STEPS[..1]
        };
        steps.iter().any(is_this_far).then(|| {
            let register = |slot| self.snapshot.slot(frame.sp, slot);
            Ok(MachineFrame {
                pc: register(RIP_SLOT)?,
                sp: register(RSP_SLOT)?,
                fp: register(RBP_SLOT)?,
                is_interrupted: true,
            })
        })
    }
}
