//! Trampolines: stubs that stand between the JVM and a native function, so that stacks show a frame with the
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
//! The agent makes the stubs, and the command finds them in the JVM's memory. A stub starts at a
//! multiple of [`STRIDE`], and has the address of its *slot* in its code. The slot is a word each for
//! the target, for the count of arguments on the stack, and for the address of the method's names.
//! Only a stub whose stride ends in [`HAS_NAMES`] has that last word.

#[cfg(any(test, target_arch = "aarch64"))]
mod aarch64;
mod unwind_table;
#[cfg(any(test, target_arch = "x86_64"))]
mod x86_64;

use std::sync::OnceLock;

#[cfg(target_arch = "aarch64")]
pub use aarch64::ARCH;
use unwind_table::{FrameRules, StubUnwindTables};
#[cfg(target_arch = "x86_64")]
pub use x86_64::ARCH;

use crate::base::Address;
use crate::hotspot::descriptor::Parameter;
use crate::jitdump::{Function, Unwinding};

/// The bytes from one stub to the next. After each is room where perf maps its unwind table.
pub const STRIDE: usize = 256;
pub const HAS_NAMES: [u8; 8] = *b"jitprof1";
/// Where in a slot the address of the names is. They are a 32-bit length, and a meta record of a method.
pub const NAMES_IN_SLOT: usize = 16;
/// The JNI environment and the receiver or class come before a native method's own parameters.
const JNI_PARAMETERS: usize = 2;

/// What differs between processors.
pub struct StubArch {
    /// How many arguments of each kind are passed in registers.
    integer_registers: usize,
    float_registers: usize,
    /// Makes the stub for the slot at an address. Only that address differs between stubs.
    pub assemble: fn(Address) -> Vec<u8>,
    /// Where the slot's address is in the code.
    slot_offset: usize,
    frame_rules: FrameRules,
}

impl StubArch {
    /// How many words of arguments go on the stack, rounded up to keep it aligned.
    pub fn stack_words(&self, parameters: &[Parameter]) -> usize {
        let floats = parameters
            .iter()
            .filter(|parameter| parameter.is_float())
            .count();
        let integers = JNI_PARAMETERS + parameters.len() - floats;
        let integers_on_stack = integers.saturating_sub(self.integer_registers);
        let floats_on_stack = floats.saturating_sub(self.float_registers);
        (integers_on_stack + floats_on_stack).next_multiple_of(2)
    }

    /// If `stride` starts with a stub, returns its slot and its code.
    pub fn recognise<'a>(&self, stride: &'a [u8]) -> Option<(Address, &'a [u8])> {
        let slot = Address(u64::from_le_bytes(
            *stride.get(self.slot_offset..)?.first_chunk()?,
        ));
        let code = (self.assemble)(slot);
        stride
            .starts_with(&code)
            .then(|| (slot, &stride[..code.len()]))
    }
}

/// Describes a stub for a dump.
pub fn as_function<'a>(name: &'a str, address: Address, code: &'a [u8]) -> Function<'a> {
    // The tables hold only relative addresses, so all stubs share them.
    static TABLES: OnceLock<StubUnwindTables> = OnceLock::new();
    let tables = TABLES.get_or_init(|| StubUnwindTables::new(&ARCH.frame_rules, code.len()));

    let mut function = Function::new(name, address.0, code);
    function.unwinding = Some(Unwinding {
        eh_frame: &tables.eh_frame,
        eh_frame_hdr: &tables.eh_frame_hdr,
        mapped: true,
    });
    function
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
            let code = (arch.assemble)(Address(0x1234));
            assert_eq!(arch.recognise(&code), Some((Address(0x1234), &code[..])));
        }
    }
}
