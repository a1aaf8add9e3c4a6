//! Frames in musl, the C library of Alpine, which is built without unwind tables or frame pointers.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::amd64::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

use super::entry::is_in_entry_code;
use super::snapshot::{MachineFrame, Snapshot, UNKNOWN_REGISTER};
use super::walk::StackWalk;
use crate::analysis::codemap::Place;
use crate::base::Address;
use crate::base::machine::Machine;

/// musl's first function in a thread has a frame of fewer words than this.
const LARGEST_ROOT: i32 = 10;
/// After it has called that function, musl's `clone` goes on with one of these, which make the system call `exit`.
const THREAD_ENDS: [&[u8]; 2] = [
    &[0x89, 0xc7, 0x31, 0xc0, 0xb0, 0x3c, 0x0f, 0x05],
    &[0xa8, 0x0b, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4],
];
/// The search for a function's `ret` gives up after this many instructions.
const LONGEST_SEARCH: usize = 1000;

impl StackWalk<'_> {
    /// The caller of a frame in musl, which is `None` for the first of a thread. The outer `None` is for
    /// code that is not musl's, or that tells neither.
    pub(super) fn caller_in_musl(
        &mut self,
        frame: MachineFrame,
        place: Place,
    ) -> Option<Option<MachineFrame>> {
        let Place::File { module, offset } = place else {
            return None;
        };
        let name = self.map.modules.get(module).file_name();
        if !name.starts_with("ld-musl-") && name != "libc.so" {
            return None;
        }
        let code = &self.map.modules.file(module)?.bytes;
        if self.rules.machine == Machine::X86_64
            && let Some(caller) = caller_at_return(code, offset as usize, frame, &self.snapshot)
            && self.follows_call(caller.pc)
        {
            return Some(Some(caller));
        }
        // A thread's first function never returns, but has a return address, which leads to the thread's end.
        let leads_to_end = |word| match self
            .map
            .find(self.snapshot.process, word, self.snapshot.time)
            .found
        {
            Place::File {
                module: other,
                offset,
            } if other == module => {
                let rest = code.get(offset as usize..).unwrap_or_default();
                THREAD_ENDS.iter().any(|end| rest.starts_with(end))
            }
            other => is_in_entry_code(self.map, other),
        };
        let mut words = (0..LARGEST_ROOT).flat_map(|slot| self.snapshot.slot(frame.sp, slot));
        (!frame.is_interrupted && words.any(leads_to_end)).then_some(None)
    }
}

/// One way through a function on x86-64, and what it has done to the stack so far.
#[derive(Clone, Copy)]
struct Way {
    offset: usize,
    sp: Address,
    fp: Address,
    /// Where this way has saved the frame pointer, and its value. The stack's copy cannot have that.
    pushed_fp: Option<(Address, Address)>,
    /// The function makes calls, so the ABI fixes the alignment of its return address.
    has_called: bool,
}

/// Follows the code from `frame`, which is at `position`, to a `ret`. Compiled code releases the same stack on each way.
fn caller_at_return(
    code: &[u8],
    position: usize,
    frame: MachineFrame,
    stack: &Snapshot,
) -> Option<MachineFrame> {
    let mut ways = vec![Way {
        offset: position + usize::from(!frame.is_interrupted),
        sp: frame.sp,
        fp: frame.fp,
        pushed_fp: None,
        has_called: !frame.is_interrupted,
    }];
    let (decoder, mut targets) = (InstDecoder::default(), Vec::new());
    for _ in 0..LONGEST_SEARCH {
        let mut way = ways.pop()?;
        let Ok(instruction) = decoder.decode_slice(code.get(way.offset..).unwrap_or_default())
        else {
            continue;
        };
        way.offset += instruction.len().to_const() as usize;
        let opcode = instruction.opcode();
        if opcode == Opcode::RETURN {
            // A way that has run past a call which never returns is in the next function, and fails this test.
            if way.sp >= frame.sp && (!way.has_called || way.sp.0 % 16 == 8) {
                return Some(MachineFrame::caller(
                    stack.read(way.sp).ok()?,
                    way.sp + 8,
                    way.fp,
                ));
            }
            continue;
        }
        if opcode == Opcode::JMP || opcode.is_jcc() {
            let target = immediate(instruction.operand(0))
                .map(|distance| way.offset.wrapping_add_signed(distance as isize));
            if let Some(offset) = target.filter(|target| !targets.contains(target)) {
                targets.push(offset);
                ways.push(Way { offset, ..way });
            }
        }
        ways.extend(way.after(&instruction, stack));
    }
    None
}

impl Way {
    /// `None` if the next instruction does not follow this one, or if this one sets the stack pointer in an unknown way.
    fn after(mut self, instruction: &Instruction, stack: &Snapshot) -> Option<Self> {
        let operand =
            |index| (index < instruction.operand_count()).then(|| instruction.operand(index));
        let register = |index| match operand(index) {
            Some(Operand::Register { reg }) => Some(reg),
            _ => None,
        };
        let moved = |base: Address, bytes: i64| Address(base.0.wrapping_add_signed(bytes));
        let (sp, fp) = (Some(RegSpec::rsp()), Some(RegSpec::rbp()));
        match (instruction.opcode(), register(0)) {
            (Opcode::JMP | Opcode::HLT | Opcode::UD2 | Opcode::INT, _) => return None,
            (Opcode::CALL, _) => self.has_called = true,
            (Opcode::PUSH, pushed) => {
                self.sp = moved(self.sp, -8);
                if pushed == fp {
                    self.pushed_fp = Some((self.sp, self.fp));
                }
            }
            (Opcode::POP, popped) if popped != fp => self.sp = moved(self.sp, 8),
            (opcode @ (Opcode::POP | Opcode::LEAVE), _) => {
                let slot = if opcode == Opcode::POP {
                    self.sp
                } else {
                    self.fp
                };
                self.fp = match self.pushed_fp {
                    Some((place, value)) if place == slot => value,
                    _ => stack.read(slot).ok()?,
                };
                self.sp = moved(slot, 8);
            }
            (opcode, written) if written == sp => {
                self.sp = match (opcode, operand(1)?) {
                    (Opcode::ADD, amount) => moved(self.sp, immediate(amount)?),
                    (Opcode::SUB, amount) => moved(self.sp, -immediate(amount)?),
                    (Opcode::MOV, _) if register(1) == fp => self.fp,
                    (Opcode::LEA, Operand::Disp { base, disp }) if Some(base) == fp => {
                        moved(self.fp, disp.into())
                    }
                    _ => return None,
                };
            }
            (Opcode::MOV, written) if written == fp => {
                self.fp = if register(1) == sp {
                    self.sp
                } else {
                    UNKNOWN_REGISTER
                };
            }
            _ => {}
        }
        Some(self)
    }
}

fn immediate(operand: Operand) -> Option<i64> {
    match operand {
        Operand::ImmediateI8 { imm } => Some(imm.into()),
        Operand::ImmediateI32 { imm } => Some(imm.into()),
        _ => None,
    }
}
