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

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

#[cfg(target_arch = "aarch64")]
use aarch64::ARCH;
#[cfg(target_arch = "x86_64")]
use x86_64::ARCH;

use crate::exec::Runtime;
use crate::java::descriptor::Parameter;
use crate::jitdump::{self, Function, Unwinding};

/// A stub, and the room after it where perf maps its unwind table.
const STRIDE: usize = 256;
const STUBS_PER_BLOCK: usize = 64;
/// Bounds our memory if a program binds ever new functions.
const MOST_STUBS: usize = 1 << 16;
/// As a count of stack words: jump to the target instead of calling it.
const JUST_JUMP: i64 = -1;

/// What differs between processors.
struct Arch {
    integer_registers: usize,
    float_registers: usize,
    /// The stub for the slot at an address. Only that address differs between stubs.
    assemble: fn(u64) -> Vec<u8>,
    frame_rules: unwind_table::FrameRules,
}

impl Arch {
    /// How many words of arguments go on the stack, rounded up to keep it aligned.
    fn stack_words(&self, parameters: &[Parameter]) -> usize {
        let floats = parameters
            .iter()
            .filter(|parameter| parameter.is_float())
            .count();
        // The JNI environment and the receiver or class come first.
        let integers = 2 + parameters.len() - floats;
        (integers.saturating_sub(self.integer_registers)
            + floats.saturating_sub(self.float_registers))
        .next_multiple_of(2)
    }
}

/// Read by machine code, at offsets 0 and 8.
#[derive(Default)]
#[repr(C)]
struct Slot {
    target: AtomicU64,
    stack_words: AtomicI64,
}

#[derive(Clone, Copy)]
pub struct Stub {
    pub address: u64,
    code: &'static [u8],
    slot: &'static Slot,
    created: u64,
}

impl Stub {
    /// Makes the stub call its target, from a frame of its own, with these parameters.
    pub fn call_with(&self, parameters: &[Parameter]) {
        self.slot
            .stack_words
            .store(ARCH.stack_words(parameters) as i64, Ordering::Release);
    }

    /// Describes the stub for a dump that began at `dump_start`.
    pub fn with_function(&self, name: &str, dump_start: u64, record: impl FnOnce(&Function)) {
        static TABLES: OnceLock<(Vec<u8>, Vec<u8>)> = OnceLock::new();
        let (eh_frame, eh_frame_hdr) =
            TABLES.get_or_init(|| unwind_table::build(&ARCH.frame_rules, self.code.len()));
        let mut function = Function::new(name, self.address, self.code);
        function.unwinding = Some(Unwinding {
            eh_frame,
            eh_frame_hdr,
            mapped: true,
        });
        function.timestamp = Some(self.created.max(dump_start));
        record(&function);
    }
}

/// Hands out stubs, and never takes one back.
#[derive(Default)]
pub struct Pool {
    runtime: Option<&'static Runtime>,
    unused: Vec<Stub>,
    made: usize,
}

impl Pool {
    /// A stub that jumps to `target`.
    pub fn take(&mut self, target: u64) -> io::Result<Stub> {
        if self.unused.is_empty() {
            self.add_block()?;
        }
        let stub = self.unused.pop().ok_or(io::ErrorKind::OutOfMemory)?;
        stub.slot.stack_words.store(JUST_JUMP, Ordering::Relaxed);
        stub.slot.target.store(target, Ordering::Release);
        Ok(stub)
    }

    fn add_block(&mut self) -> io::Result<()> {
        if self.made >= MOST_STUBS {
            return Err(io::Error::other(format!("all {MOST_STUBS} are in use")));
        }
        let slots: &[Slot] = Vec::from_iter((0..STUBS_PER_BLOCK).map(|_| Slot::default())).leak();
        let (mut block, mut size) = (vec![0; STUBS_PER_BLOCK * STRIDE], 0);
        for (slot, place) in slots.iter().zip(block.chunks_mut(STRIDE)) {
            let code = (ARCH.assemble)(std::ptr::from_ref(slot).expose_provenance() as u64);
            size = code.len();
            place[..size].copy_from_slice(&code);
        }
        let runtime = *self
            .runtime
            .get_or_insert_with(|| Box::leak(Box::default()));
        let block = (runtime.add_module(&block, &[])).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("the system refuses executable memory: {error}"),
            )
        })?;
        let created = jitdump::now();
        for (position, slot) in slots.iter().enumerate().rev() {
            let offset = position * STRIDE;
            let (address, code) = (
                block.address() + offset as u64,
                &block.bytes()[offset..offset + size],
            );
            self.unused.push(Stub {
                address,
                code,
                slot,
                created,
            });
        }
        self.made += STUBS_PER_BLOCK;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::java::descriptor::parameters;

    #[test]
    fn counts_the_words_on_the_stack() {
        for (descriptor, on_x86, on_arm) in [
            ("(IIII)V", 0, 0),
            ("(IIII[D)V", 2, 0),
            ("(DDDDFFFF)V", 0, 0),
            ("(DDDDFFFFFJJJJJJJ)V", 4, 2),
        ] {
            let parameters = parameters(descriptor).unwrap();
            assert_eq!(
                [&x86_64::ARCH, &aarch64::ARCH].map(|arch| arch.stack_words(&parameters)),
                [on_x86, on_arm]
            );
        }
    }

    #[test]
    fn a_stub_and_its_table_fit_the_stride() {
        for arch in [&x86_64::ARCH, &aarch64::ARCH] {
            let size = (arch.assemble)(0).len();
            let (eh_frame, header) = unwind_table::build(&arch.frame_rules, size);
            assert!(size.next_multiple_of(8) + eh_frame.len() + header.len() <= STRIDE);
        }
    }
}
