//! Stubs that stand between the JVM and a native function, so that stacks show a frame with the
//! Java method's name.
//!
//! A frame-pointer walk finds a function through the return address in the frame *below* it. A
//! native function that keeps no frame pointer makes no such frame, so each stub builds a second
//! frame whose return address is its own.
//!
//! That second frame also marks the last Java frame on the stack, where a copy of the stack can
//! show it. A stub erases the mark as it returns, and the return address of its own call too, which
//! could pass for one. So an unwinder that is lost in a library without unwind tables can resume at
//! any mark that it finds.
//!
//! Pages are filled once with stubs that read their target from a data slot, so binding writes no
//! code.

#[cfg(any(test, target_arch = "aarch64"))]
mod aarch64;
mod unwind_table;
#[cfg(any(test, target_arch = "x86_64"))]
mod x86_64;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::{io, ptr};

#[cfg(target_arch = "aarch64")]
use aarch64::ARCH;
use unwind_table::{FrameRules, StubUnwindTables};
#[cfg(target_arch = "x86_64")]
use x86_64::ARCH;

use crate::base::{Address, Time};
use crate::exec::{Code, Runtime};
use crate::hotspot::descriptor::Parameter;
use crate::jitdump::{Function, Unwinding};
use crate::sys::clock;

/// The bytes from one stub to the next. After each is room where perf maps its unwind table.
const STRIDE: usize = 256;
const STUBS_PER_BLOCK: usize = 64;
/// A bound on our memory, in case a program binds ever new functions.
const MOST_STUBS: usize = 1 << 16;
/// In place of a count of stack words, this makes a stub jump to its target instead of calling it.
const JUST_JUMP: i64 = -1;
/// The JNI environment and the receiver or class come before a native method's own parameters.
const JNI_PARAMETERS: usize = 2;

/// What differs between processors.
struct StubArch {
    /// How many arguments of each kind are passed in registers.
    integer_registers: usize,
    float_registers: usize,
    /// Makes the stub for the slot at an address. Only that address differs between stubs.
    assemble: fn(Address) -> Vec<u8>,
    frame_rules: FrameRules,
}

impl StubArch {
    /// How many words of arguments go on the stack, rounded up to keep it aligned.
    fn stack_words(&self, parameters: &[Parameter]) -> usize {
        let floats = parameters
            .iter()
            .filter(|parameter| parameter.is_float())
            .count();
        let integers = JNI_PARAMETERS + parameters.len() - floats;
        let integers_on_stack = integers.saturating_sub(self.integer_registers);
        let floats_on_stack = floats.saturating_sub(self.float_registers);
        (integers_on_stack + floats_on_stack).next_multiple_of(2)
    }
}

/// The data of one stub. Its machine code reads these fields at the offsets 0 and 8.
#[derive(Default)]
#[repr(C)]
struct StubSlot {
    target: AtomicU64,
    stack_words: AtomicI64,
}

#[derive(Clone, Copy)]
pub struct TrampolineStub {
    pub address: Address,
    code: &'static [u8],
    slot: &'static StubSlot,
    created: Time,
}

impl TrampolineStub {
    /// From now on the stub calls its target, from a frame of its own, with these parameters.
    pub fn start_calling_with(&self, parameters: &[Parameter]) {
        let stack_words = ARCH.stack_words(parameters) as i64;
        self.slot.stack_words.store(stack_words, Ordering::Release);
    }

    /// Describes the stub for a dump that began at `dump_start`.
    pub fn as_function<'a>(&self, name: &'a str, dump_start: Time) -> Function<'a> {
        // The tables hold only relative addresses, so all stubs share them.
        static TABLES: OnceLock<StubUnwindTables> = OnceLock::new();
        let tables =
            TABLES.get_or_init(|| StubUnwindTables::new(&ARCH.frame_rules, self.code.len()));
        let mut function = Function::new(name, self.address.0, self.code);
        function.unwinding = Some(Unwinding {
            eh_frame: &tables.eh_frame,
            eh_frame_hdr: &tables.eh_frame_hdr,
            mapped: true,
        });
        function.timestamp = Some(self.created.max(dump_start).0);
        function
    }
}

/// Hands out stubs, and never takes one back.
#[derive(Default)]
pub struct StubPool {
    runtime: Option<&'static Runtime>,
    unused: Vec<TrampolineStub>,
    made: usize,
}

impl StubPool {
    /// A stub that jumps to `target`.
    pub fn take(&mut self, target: Address) -> io::Result<TrampolineStub> {
        if self.unused.is_empty() {
            self.add_block()?;
        }
        let stub = self.unused.pop().ok_or(io::ErrorKind::OutOfMemory)?;
        stub.slot.stack_words.store(JUST_JUMP, Ordering::Relaxed);
        stub.slot.target.store(target.0, Ordering::Release);
        Ok(stub)
    }

    fn add_block(&mut self) -> io::Result<()> {
        if self.made >= MOST_STUBS {
            return Err(io::Error::other(format!("all {MOST_STUBS} are in use")));
        }
        let slots: Vec<_> = (0..STUBS_PER_BLOCK).map(|_| StubSlot::default()).collect();
        let slots: &'static [StubSlot] = slots.leak();

        let mut machine_code = vec![0; STUBS_PER_BLOCK * STRIDE];
        let mut stub_size = 0;
        for (slot, room) in slots.iter().zip(machine_code.chunks_mut(STRIDE)) {
            let slot_address = Address::from_usize(ptr::from_ref(slot).expose_provenance());
            let code = (ARCH.assemble)(slot_address);
            stub_size = code.len();
            room[..stub_size].copy_from_slice(&code);
        }
        let block = self.make_executable(&machine_code)?;

        // Stubs are taken from the end of the list, so this hands them out in order of address.
        let created = clock::now();
        for (position, slot) in slots.iter().enumerate().rev() {
            let offset = position * STRIDE;
            self.unused.push(TrampolineStub {
                address: Address(block.address()) + offset as u64,
                code: &block.bytes()[offset..offset + stub_size],
                slot,
                created,
            });
        }
        self.made += STUBS_PER_BLOCK;
        Ok(())
    }

    fn make_executable(&mut self, machine_code: &[u8]) -> io::Result<Code<'static>> {
        let runtime = *self
            .runtime
            .get_or_insert_with(|| Box::leak(Box::default()));
        runtime.add_module(machine_code, &[]).map_err(|error| {
            let message = format!("the system refuses executable memory: {error}");
            io::Error::new(error.kind(), message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hotspot::descriptor::parameters;

    #[test]
    fn counts_the_words_on_the_stack() {
        for (descriptor, on_x86, on_arm) in [
            ("(IIII)V", 0, 0),
            ("(IIII[D)V", 2, 0),
            ("(DDDDFFFF)V", 0, 0),
            ("(DDDDFFFFFJJJJJJJ)V", 4, 2),
        ] {
            let parameters = parameters(descriptor).unwrap();
            assert_eq!(x86_64::ARCH.stack_words(&parameters), on_x86);
            assert_eq!(aarch64::ARCH.stack_words(&parameters), on_arm);
        }
    }

    #[test]
    fn a_stub_and_its_table_fit_the_stride() {
        for arch in [&x86_64::ARCH, &aarch64::ARCH] {
            let code_size = (arch.assemble)(Address::NULL).len();
            let tables = StubUnwindTables::new(&arch.frame_rules, code_size);
            let tables_size = tables.eh_frame.len() + tables.eh_frame_hdr.len();
            assert!(code_size.next_multiple_of(8) + tables_size <= STRIDE);
        }
    }
}
