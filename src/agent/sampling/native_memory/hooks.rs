//! The functions that stand in for `malloc` and its kin.
//!
//! A hook runs on any thread: in a signal handler, in a forked child, or while its thread ends. So it allocates
//! nothing, waits for no lock, uses no thread-local storage and keeps `errno`. A library may hold on to a hook's
//! address, so each also works when nothing is recorded.

#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::{mem, ptr};

use super::followed::FOLLOWED;
use super::functions::{FUNCTIONS, Shape, Size};
use super::patcher::TARGETS;
use super::sampler::{self, Caller};
use crate::agent::thread;
use crate::base::Address;
use crate::model::{NativeBlock, NativeCall, NativeRelease};
use crate::sys::clock;

/// Runs before the JVM looks up a symbol.
pub static BEFORE_LOOKUP: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// What an entry has pushed. The caller's stack follows.
#[repr(C)]
struct Call {
    arguments: [usize; 6],
    frame_pointer: usize,
    return_address: usize,
}

/// The address of the entry for each of [`FUNCTIONS`].
pub fn entries() -> [usize; FUNCTIONS.len()] {
    macro_rules! entries {
        ($($position:literal)*) => { [$(entry_for::<$position>()),*] };
    }
    entries!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37)
}

fn entry_for<const F: usize>() -> usize {
    let entry = if FUNCTIONS[F].shape == Shape::Lookup {
        lookup_entry::<F>
    } else {
        entry::<F>
    };
    (entry as *const ()).expose_provenance()
}

/// Builds a [`Call`] for the hook, since Rust cannot ask for its caller's registers.
// SAFETY: the code keeps the calling convention, and describes its frame to unwinders.
#[unsafe(naked)]
extern "C" fn entry<const F: usize>() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push rbp", ".cfi_def_cfa_offset 16", ".cfi_offset rbp, -16",
        "mov rbp, rsp", ".cfi_def_cfa_register rbp",
        "push r9", "push r8", "push rcx", "push rdx", "push rsi", "push rdi",
        "mov rdi, rsp",
        "call {hook}",
        "leave", ".cfi_def_cfa rsp, 8", ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
        hook = sym hook::<F>,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x0, x1, [sp, -64]!", ".cfi_def_cfa_offset 64",
        "stp x2, x3, [sp, 16]", "stp x4, x5, [sp, 32]",
        "stp x29, x30, [sp, 48]", ".cfi_offset x29, -16", ".cfi_offset x30, -8",
        "add x29, sp, 48",
        "mov x0, sp",
        "bl {hook}",
        "ldp x29, x30, [sp, 48]", ".cfi_restore x29", ".cfi_restore x30",
        "add sp, sp, 64", ".cfi_def_cfa_offset 0",
        "ret",
        ".cfi_endproc",
        hook = sym hook::<F>,
    );
}

/// Ends in a jump, because `dlsym` goes by its return address to tell which library asks.
// SAFETY: the code keeps the calling convention and both arguments, and describes its frame to unwinders.
#[unsafe(naked)]
extern "C" fn lookup_entry<const F: usize>() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 24", ".cfi_def_cfa_offset 32",
        "mov [rsp], rdi", "mov [rsp + 8], rsi",
        "call {before}",
        "mov rdi, [rsp]", "mov rsi, [rsp + 8]",
        "add rsp, 24", ".cfi_def_cfa_offset 8",
        "jmp rax",
        ".cfi_endproc",
        before = sym before_lookup::<F>,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -32]!", ".cfi_def_cfa_offset 32", ".cfi_offset x29, -32", ".cfi_offset x30, -24",
        "stp x0, x1, [sp, 16]",
        "bl {before}",
        "mov x16, x0",
        "ldp x0, x1, [sp, 16]",
        "ldp x29, x30, [sp], 32", ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
        "br x16",
        ".cfi_endproc",
        before = sym before_lookup::<F>,
    );
}

/// Returns the function to go on with.
extern "C" fn before_lookup<const F: usize>() -> usize {
    if let Some(work) = BEFORE_LOOKUP.get() {
        sampler::keeping_errno(|| thread::panics(work));
    }
    TARGETS[F].load(Ordering::Acquire)
}

/// C++'s `new` may throw, and that exception must pass through.
extern "C-unwind" fn hook<const F: usize>(call: &Call) -> usize {
    type Target = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize) -> usize;
    let arguments = call.arguments;
    let forward = || {
        let target: *const () = ptr::with_exposed_provenance(TARGETS[F].load(Ordering::Acquire));
        let [first, second, third, fourth, fifth, sixth] = arguments;
        // SAFETY: no slot leads here before the target is set. It gets the registers that its caller has meant for
        // it, and ignores those that it has no use for. Where it returns nothing or an int, so do we, to that caller.
        unsafe {
            mem::transmute::<*const (), Target>(target)(first, second, third, fourth, fifth, sixth)
        }
    };
    let old = arguments[0];
    match const { FUNCTIONS[F].shape } {
        Shape::Allocate(kind, size) => {
            let result = forward();
            let address = match size {
                // SAFETY: the function has succeeded, and so has just stored the address there.
                Size::OfPosixMemalign if result as i32 == 0 => unsafe {
                    ptr::with_exposed_provenance::<usize>(old).read_unaligned()
                },
                Size::OfPosixMemalign => 0,
                _ => result,
            };
            call.note_allocation(kind, address, call.size(size));
            result
        }
        Shape::Reallocate(size) => {
            let freed_at = FOLLOWED.remove(old).then(clock::now);
            let (result, size) = (forward(), call.size(size));
            let has_failed = result == 0 && size > 0;
            if let Some(time) = freed_at
                && !(has_failed && FOLLOWED.insert(old))
            {
                sampler::log_release(time, NativeRelease::Free(address_of(old)));
            }
            call.note_allocation(NativeCall::Realloc, result, size);
            result
        }
        Shape::Free => {
            note_free(old);
            forward()
        }
        Shape::Map => call.map(forward),
        Shape::Remap => call.remap(forward),
        Shape::Unmap => {
            let time = clock::now();
            let result = forward();
            if result as i32 == 0 {
                sampler::log_release(time, unmapping(old, arguments[1]));
            }
            result
        }
        Shape::Lookup => forward(),
    }
}

#[inline(always)]
fn note_free(address: usize) {
    if FOLLOWED.remove(address) {
        sampler::log_release(clock::now(), NativeRelease::Free(address_of(address)));
    }
}

fn address_of(address: usize) -> Address {
    Address(address as u64)
}

fn unmapping(address: usize, size: usize) -> NativeRelease {
    NativeRelease::Unmap {
        address: address_of(address),
        size: size as u64,
    }
}

impl Call {
    #[inline(always)]
    fn size(&self, size: Size) -> usize {
        match size {
            Size::Argument(position) => self.arguments[position],
            Size::Product(position) => {
                self.arguments[position].saturating_mul(self.arguments[position + 1])
            }
            Size::OfPosixMemalign => self.arguments[2],
        }
    }

    #[inline(always)]
    fn note_allocation(&self, call: NativeCall, address: usize, size: usize) {
        if address == 0 {
            return;
        }
        // If we still follow a block at this address, it has been freed where we do not see, as through FFM.
        note_free(address);
        self.sample(call, address, size);
    }

    #[inline(always)]
    fn sample(&self, call: NativeCall, address: usize, size: usize) {
        let sp = ptr::from_ref(self).addr() + size_of::<Self>();
        if sampler::is_candidate(size as u64, sp) {
            let caller = Caller {
                pc: self.return_address,
                sp,
                fp: self.frame_pointer,
            };
            sampler::sample(
                &caller,
                NativeBlock {
                    call,
                    address: address_of(address),
                    size: size as u64,
                },
            );
        }
    }

    /// A mapping without access only reserves addresses. At a fixed address, it is how the JVM gives memory back.
    fn map(&self, forward: impl FnOnce() -> usize) -> usize {
        let [_, size, access, flags, ..] = self.arguments;
        let (time, flags) = (clock::now(), flags as i32);
        let result = forward();
        if result == libc::MAP_FAILED.addr()
            || sampler::is_java_heap(result, flags, self.return_address)
        {
            return result;
        }
        if flags & libc::MAP_FIXED != 0 {
            sampler::log_release(time, unmapping(result, size));
        }
        if access as i32 != libc::PROT_NONE {
            self.sample(NativeCall::Mmap, result, size);
        }
        result
    }

    fn remap(&self, forward: impl FnOnce() -> usize) -> usize {
        let [old, old_size, size, flags, ..] = self.arguments;
        let (time, flags) = (clock::now(), flags as i32);
        let result = forward();
        if result == libc::MAP_FAILED.addr() {
            return result;
        }
        if flags & libc::MREMAP_DONTUNMAP == 0 {
            sampler::log_release(time, unmapping(old, old_size));
        }
        if flags & libc::MREMAP_FIXED != 0 {
            sampler::log_release(time, unmapping(result, size));
        }
        self.sample(NativeCall::Mmap, result, size);
        result
    }
}
