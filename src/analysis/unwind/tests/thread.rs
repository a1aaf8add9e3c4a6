//! For tests: an x86-64 thread whose stack is built call by call.
//!
//! Each `enter_` method does to the stack what a call and that kind of code's prologue would.
//! `stack` then takes a sample, unwinds it, and names the frames.

use std::collections::BTreeMap;

use super::process::{
    CALL, CALL_WRAPPER_SLOT, CODE_CACHE, FakeProcess, GONE_LIBRARY, INTERPRETER_SIZE, JVM_FUNCTION,
    JVM_ROUTINE, LINKED_CALL_RETURN, NOP, frame_of, linked_call,
};
use crate::analysis::unwind::rules_of;
use crate::dev::fakes::REGION_SIZE;
use crate::model::{Register, Registers, StackCopy};

const STACK_TOP: u64 = 0x7000_0000;
/// An interpreted frame keeps its stack pointer here while it calls a method.
const LAST_SP_SLOT: i32 = -2;

/// Where a thread's innermost frame is.
#[derive(Clone, Copy, Default)]
pub struct FakeFrame {
    /// A call from it returns to this address.
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// How much of the stack a sample copies.
#[derive(Clone, Copy)]
pub enum CopyLimit {
    None,
    /// As many bytes as were asked for.
    Size(u64),
    /// A page that is not in memory lies this many bytes up.
    MissingPage(u64),
}

pub struct FakeThread {
    pub process: FakeProcess,
    pub at: FakeFrame,
    pub limit: CopyLimit,
    memory: BTreeMap<u64, u64>,
    registers: [u64; 33],
    /// The frame that native code was last entered from.
    last_java_frame: FakeFrame,
}

impl FakeThread {
    /// A thread that has called from the JVM's library through the call stub.
    pub fn new() -> Self {
        let mut thread = Self {
            process: FakeProcess::new(),
            at: FakeFrame {
                pc: 0,
                sp: STACK_TOP,
                fp: 0,
            },
            limit: CopyLimit::None,
            memory: BTreeMap::new(),
            registers: [0; 33],
            last_java_frame: FakeFrame::default(),
        };
        thread.enter_jvm().enter_call_stub();
        thread
    }

    pub fn push(&mut self, word: u64) -> &mut Self {
        self.at.sp -= 8;
        self.write(self.at.sp, word)
    }

    /// Lowers the stack pointer, leaving whatever the memory holds.
    pub fn reserve(&mut self, bytes: u64) -> &mut Self {
        self.at.sp -= bytes;
        self
    }

    pub fn write(&mut self, address: u64, word: u64) -> &mut Self {
        self.memory.insert(address, word);
        self
    }

    /// Writes the word that lies `slot` words from the frame pointer.
    pub fn write_slot(&mut self, slot: i32, word: u64) -> &mut Self {
        self.write(self.at.fp.wrapping_add_signed(8 * i64::from(slot)), word)
    }

    pub fn set_register(&mut self, register: Register, value: u64) -> &mut Self {
        self.registers[usize::from(register.0)] = value;
        self
    }

    /// Calls `target`, and stops before its first instruction.
    pub fn call(&mut self, target: u64) -> &mut Self {
        self.push(self.at.pc);
        self.at.pc = target;
        self
    }

    /// `push rbp; mov rbp, rsp`
    pub fn link_frame(&mut self) -> &mut Self {
        self.push(self.at.fp);
        self.at.fp = self.at.sp;
        self
    }

    /// Runs `calls`, which have all returned afterwards. What they wrote stays on the stack.
    pub fn leave_behind(&mut self, calls: impl FnOnce(&mut Self)) -> &mut Self {
        let before = self.at;
        calls(self);
        self.at = before;
        self
    }

    /// A credible return address, into a method that is not on the stack.
    pub fn stale_return_address(&mut self, frame_size: u32) -> u64 {
        let code = [&CALL[..], &[NOP]].concat();
        self.process
            .define_compiled("stale", &code, frame_of(frame_size))
            + CALL.len() as u64
    }

    /// A compiled method with a frame of 48 bytes, which is at the end of a call.
    pub fn enter_compiled(&mut self, name: &str) -> &mut Self {
        self.enter_compiled_before(name, &[NOP])
    }

    /// A compiled method with a frame of 48 bytes, and with the code that follows its call.
    pub fn enter_compiled_before(&mut self, name: &str, rest: &[u8]) -> &mut Self {
        let address = self
            .process
            .define_compiled(name, &[&CALL, rest].concat(), frame_of(48));
        self.call(address + CALL.len() as u64).push_frame(48)
    }

    /// Builds the rest of a frame of `size` bytes as the compilers do, without linking it.
    pub fn push_frame(&mut self, size: u64) -> &mut Self {
        self.push(self.at.fp).reserve(size - 16)
    }

    /// The JVM's wrapper for a native method.
    pub fn enter_wrapper(&mut self, name: &str) -> &mut Self {
        let address = self
            .process
            .define_wrapper(name, &linked_call(), frame_of(48));
        self.call(address + LINKED_CALL_RETURN)
            .link_frame()
            .reserve(32)
            .note_last_java_frame()
    }

    pub fn note_last_java_frame(&mut self) -> &mut Self {
        self.last_java_frame = self.at;
        self
    }

    /// Goes as far as linking the frame, as the interpreter's entry does. Returns the caller's
    /// stack pointer.
    pub fn begin_interpreted(&mut self) -> u64 {
        let sender_sp = self.at.sp;
        // The locals lie between the arguments and the return address.
        self.reserve(32)
            .call(CODE_CACHE + INTERPRETER_SIZE / 2)
            .link_frame();
        sender_sp
    }

    pub fn enter_interpreted(&mut self, name: &str) -> &mut Self {
        let method = self.process.define_interpreted(name);
        let sender_sp = self.begin_interpreted();
        self.push(sender_sp).push(0).push(method.address);
        self.reserve(32).push(method.bytecodes).reserve(16);
        self.write_slot(LAST_SP_SLOT, self.at.sp)
    }

    /// The interpreted method is about to call into the JVM, rather than call a method.
    pub fn call_no_method(&mut self) -> &mut Self {
        self.write_slot(LAST_SP_SLOT, 0)
    }

    /// A stub that links a frame, and is at the end of a call.
    pub fn enter_linked_stub(&mut self, name: &str) -> &mut Self {
        let address = self.process.define_stub(name, &linked_call(), 0);
        self.call(address + LINKED_CALL_RETURN)
            .link_frame()
            .reserve(32)
    }

    /// Native code calls Java. The wrapper, in the caller's frame, holds the last Java frame.
    pub fn enter_call_stub(&mut self) -> &mut Self {
        let FakeFrame { pc, sp, fp } = self.last_java_frame;
        let wrapper = self.push(0).push(fp).push(pc).push(sp).at.sp;
        self.call(self.process.call_stub_return)
            .link_frame()
            .reserve(64);
        self.write_slot(CALL_WRAPPER_SLOT, wrapper)
    }

    /// Our trampoline, of this release or of one that left its marks behind.
    pub fn enter_trampoline(&mut self, name: &str, erases_mark: bool) -> &mut Self {
        let inside = self.process.define_trampoline(name, erases_mark) + 8;
        self.call(inside).link_frame().push(inside).link_frame()
    }

    pub fn enter_jvm(&mut self) -> &mut Self {
        self.call(JVM_FUNCTION + CALL.len() as u64)
            .link_frame()
            .reserve(16)
    }

    /// An assembly routine of the JVM's, which has no table and no frame.
    pub fn enter_jvm_routine(&mut self) -> &mut Self {
        self.call(JVM_ROUTINE + 1)
    }

    /// A function of the library whose file is gone. It has done nothing to the stack yet.
    pub fn enter_gone(&mut self) -> &mut Self {
        self.call(GONE_LIBRARY + 0x100)
    }

    /// Compiled code that the dump lacks.
    pub fn enter_unknown_code(&mut self) -> &mut Self {
        self.call(CODE_CACHE + REGION_SIZE - 1).push_frame(48)
    }

    /// The frames from the outermost inwards, without the two that every such thread begins with.
    pub fn stack(&mut self) -> String {
        let FakeFrame { pc, sp, fp } = self.at;
        let rules = rules_of(self.process.machine);
        self.set_register(rules.pc, pc);
        self.set_register(rules.sp, sp);
        self.set_register(rules.fp, fp);
        let end = match self.limit {
            CopyLimit::None => STACK_TOP,
            CopyLimit::Size(size) | CopyLimit::MissingPage(size) => sp + size,
        };
        let word_at = |address| {
            self.memory
                .get(&address)
                .copied()
                .unwrap_or(0)
                .to_le_bytes()
        };
        let bytes: Vec<u8> = (sp..end).step_by(8).flat_map(word_at).collect();
        let values = self.registers.map(u64::to_le_bytes);
        let names = self.process.unwind(StackCopy {
            mounted: crate::model::VirtualCopy::default(),
            registers: Registers {
                mask: (1 << values.len()) - 1,
                values: values.as_flattened(),
            },
            bytes: &bytes,
            is_full: matches!(self.limit, CopyLimit::Size(_)),
        });
        let all = names.join(" > ");
        all.strip_prefix("libjvm > call_stub > ")
            .unwrap_or(&all)
            .to_owned()
    }
}
