//! Making the [trampolines](crate::formats::trampoline).
//!
//! Pages are filled once with stubs that read their target from a data slot, so binding writes no
//! code.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::{io, ptr};

use crate::base::{Address, Time};
use crate::exec::{Code, Runtime};
use crate::formats::meta;
use crate::formats::trampoline::{self, ARCH, HAS_NAMES, STRIDE};
use crate::hotspot::descriptor::Parameter;
use crate::jitdump::Function;
use crate::reader::MethodInfo;
use crate::sys::clock;

const STUBS_PER_BLOCK: usize = 64;
/// A bound on our memory, in case a program binds ever new functions.
const MOST_STUBS: usize = 1 << 16;
/// In place of a count of stack words, this makes a stub jump to its target instead of calling it.
const JUST_JUMP: i64 = -1;

/// The data of one stub. Its machine code reads the first two fields, at the offsets 0 and 8.
#[derive(Default)]
#[repr(C)]
struct StubSlot {
    target: AtomicU64,
    stack_words: AtomicI64,
    /// 0 until the method's names are known.
    names: AtomicU64,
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

    /// Puts the method's names where a reader of our memory finds them.
    pub fn publish_names(&self, info: &MethodInfo) {
        let mut record = Vec::new();
        info.as_record(meta::MethodId::default()).write(&mut record);
        let names = [&(record.len() as u32).to_le_bytes()[..], &record]
            .concat()
            .leak();
        self.slot
            .names
            .store(names.as_ptr().expose_provenance() as u64, Ordering::Release);
    }

    /// Describes the stub for a dump that began at `dump_start`.
    pub fn as_function<'a>(&self, name: &'a str, dump_start: Time) -> Function<'a> {
        let mut function = trampoline::as_function(name, self.address, self.code);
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
            room[STRIDE - HAS_NAMES.len()..].copy_from_slice(&HAS_NAMES);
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
