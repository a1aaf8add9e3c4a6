//! For tests: an x86-64 thread whose stack is built call by call, with the dump and the library
//! that go with it.
//!
//! Each `enter_` method does to the stack what a call and that kind of code's prologue would.
//! `stack` then takes a sample, unwinds it, and names the frames.

use std::collections::BTreeMap;

use crate::base::machine::Machine;
use crate::codemap::{CodeMap, Dump, Place, Resolver};
use crate::formats::meta;
use crate::formats::perfdata::Registers;
use crate::image::{self, Image};
use crate::jitdump::{Encoder, Function, Unwinding};
use crate::stacks::unwind::x86_64::{RBP, RIP, RSP};
use crate::stacks::unwind::{Snapshot, Unwinder};
use crate::stacks::{Modules, Site};

pub const CALL: [u8; 5] = [0xe8, 0, 0, 0, 0];
const NOP: u8 = 0x90;
const LINK_FRAME: [u8; 4] = [0x55, 0x48, 0x8b, 0xec];

const STACK_TOP: u64 = 0x7000_0000;
const CODE_CACHE: u64 = 0x1000_0000;
/// A library with unwind tables, and one whose file is gone.
const JVM_LIBRARY: u64 = 0x2000_0000;
const GONE_LIBRARY: u64 = 0x3000_0000;
const METASPACE: u64 = 0x4000_0000;
const REGION_SIZE: u64 = 0x10_0000;
/// The JVM library's functions: one that keeps a frame pointer and has a table, and an assembly
/// routine without one.
const JVM_FUNCTION: u64 = JVM_LIBRARY + 0x200;
const JVM_ROUTINE: u64 = JVM_LIBRARY + 0x220;
const FUNCTION_SIZE: usize = 16;

const INTERPRETER_SIZE: u64 = 256;
pub const METHOD_SLOT: i32 = -3;
const BYTECODE_SLOT: i32 = -8;
const CALL_WRAPPER_SLOT: i32 = -6;
const BYTECODE_SIZE: u32 = 32;

#[derive(Clone, Copy, Default)]
struct JavaFrame {
    pc: u64,
    sp: u64,
    fp: u64,
}

pub struct Thread {
    dump: Encoder,
    meta: Vec<u8>,
    next_code: u64,
    next_method: u32,
    memory: BTreeMap<u64, u64>,
    registers: [u64; 24],
    /// Where the innermost frame is, which is also where a call from it returns to.
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    call_stub_return: u64,
    /// The frame that native code was last entered from.
    last_java_frame: JavaFrame,
    /// How many bytes of the stack a sample copies, and whether that is all that was asked for.
    pub copy: Option<(u64, bool)>,
}

impl Thread {
    /// A thread that has called from the JVM's library through the call stub.
    pub fn new() -> Self {
        let mut thread = Self {
            dump: Encoder::new(),
            meta: meta::header(),
            next_code: CODE_CACHE,
            next_method: 0,
            memory: BTreeMap::new(),
            registers: [0; 24],
            pc: 0,
            sp: STACK_TOP,
            fp: 0,
            call_stub_return: 0,
            last_java_frame: JavaFrame::default(),
            copy: None,
        };
        thread.dump.header();
        thread.load("Interpreter", &[NOP; INTERPRETER_SIZE as usize], None);
        thread.call_stub_return =
            thread.define_stub("call_stub", &linked_call(), 0) + linked_call_return();
        let vm = meta::Vm {
            interpreter_start: CODE_CACHE,
            interpreter_end: CODE_CACHE + INTERPRETER_SIZE,
            sender_sp_slot: -1,
            method_slot: METHOD_SLOT,
            bytecode_slot: BYTECODE_SLOT,
            call_stub_return: thread.call_stub_return,
            call_wrapper_slot: CALL_WRAPPER_SLOT,
            wrapper_sp: 0,
            wrapper_pc: 8,
            wrapper_fp: 16,
        };
        vm.write(&mut thread.meta);
        thread.enter_jvm().enter_call_stub();
        thread
    }

    pub fn push(&mut self, word: u64) -> &mut Self {
        self.sp -= 8;
        self.write(self.sp, word)
    }

    /// Lowers the stack pointer, leaving whatever the memory holds.
    pub fn reserve(&mut self, bytes: u64) -> &mut Self {
        self.sp -= bytes;
        self
    }

    pub fn write(&mut self, address: u64, word: u64) -> &mut Self {
        self.memory.insert(address, word);
        self
    }

    pub fn set_register(&mut self, number: u32, value: u64) -> &mut Self {
        self.registers[number as usize] = value;
        self
    }

    /// Calls `target`, and stops before its first instruction.
    pub fn call(&mut self, target: u64) -> &mut Self {
        self.push(self.pc);
        self.pc = target;
        self
    }

    /// `push rbp; mov rbp, rsp`
    pub fn link_frame(&mut self) -> &mut Self {
        self.push(self.fp);
        self.fp = self.sp;
        self
    }

    /// Runs `calls`, which have all returned afterwards. What they wrote stays on the stack.
    pub fn leave_behind(&mut self, calls: impl FnOnce(&mut Self)) -> &mut Self {
        let before = (self.pc, self.sp, self.fp);
        calls(self);
        (self.pc, self.sp, self.fp) = before;
        self
    }

    /// Returns the code's address and its index.
    fn load(&mut self, name: &str, code: &[u8], unwinding: Option<Unwinding>) -> (u64, u64) {
        let address = self.next_code;
        // The next code follows without a gap, as the JVM's stubs do.
        self.next_code += code.len() as u64;
        let mut function = Function::new(name, address, code);
        function.unwinding = unwinding;
        function.timestamp = Some(0);
        (address, self.dump.load(&function))
    }

    fn define_name(&mut self, name: &str) -> u32 {
        self.next_method += 1;
        meta::Method {
            id: self.next_method,
            class: "",
            name,
            descriptor: "",
            file: "",
        }
        .write(&mut self.meta);
        self.next_method
    }

    /// Returns its address. A `frame_size` of 0 declares no frame.
    pub fn define_stub(&mut self, name: &str, code: &[u8], frame_size: u32) -> u64 {
        let (address, index) = self.load(name, code, None);
        if frame_size > 0 {
            meta::FrameLayout {
                index,
                size: frame_size,
                ..Default::default()
            }
            .write(&mut self.meta);
        }
        address
    }

    /// Returns its address.
    pub fn define_compiled(
        &mut self,
        name: &str,
        code: &[u8],
        layout: meta::FrameLayout,
        native: bool,
    ) -> u64 {
        let (address, index) = self.load(name, code, None);
        let method = self.define_name(name);
        meta::Compiled {
            index,
            method,
            native,
            ..Default::default()
        }
        .write(&mut self.meta);
        meta::FrameLayout { index, ..layout }.write(&mut self.meta);
        address
    }

    /// Returns its `Method*` and the address of its bytecodes.
    pub fn define_interpreted(&mut self, name: &str) -> (u64, u64) {
        let method = self.define_name(name);
        let address = METASPACE + 0x100 * u64::from(method);
        let bytecodes = address + 0x80;
        meta::Interpreted {
            method,
            address,
            bytecodes,
            size: BYTECODE_SIZE,
            ..Default::default()
        }
        .write(&mut self.meta);
        (address, bytecodes)
    }

    /// A compiled method with a frame of 48 bytes, which is at the end of a call.
    pub fn enter_compiled(&mut self, name: &str) -> &mut Self {
        self.enter_compiled_before(name, &[NOP])
    }

    /// The same, with the code that follows that call.
    pub fn enter_compiled_before(&mut self, name: &str, rest: &[u8]) -> &mut Self {
        let layout = meta::FrameLayout {
            size: 48,
            ..Default::default()
        };
        let address = self.define_compiled(name, &[&CALL, rest].concat(), layout, false);
        self.call(address + CALL.len() as u64).push_frame(48)
    }

    /// Builds the rest of a frame of `size` bytes as the compilers do, without linking it.
    pub fn push_frame(&mut self, size: u64) -> &mut Self {
        self.push(self.fp).reserve(size - 16)
    }

    /// The JVM's wrapper for a native method.
    pub fn enter_wrapper(&mut self, name: &str) -> &mut Self {
        let layout = meta::FrameLayout {
            size: 48,
            ..Default::default()
        };
        let address = self.define_compiled(name, &linked_call(), layout, true);
        self.call(address + linked_call_return())
            .link_frame()
            .reserve(32)
            .note_last_java_frame()
    }

    /// Goes as far as linking the frame, as the interpreter's entry does. Returns the caller's
    /// stack pointer.
    pub fn begin_interpreted(&mut self) -> u64 {
        let sender_sp = self.sp;
        // The locals lie between the arguments and the return address.
        self.reserve(32)
            .call(CODE_CACHE + INTERPRETER_SIZE / 2)
            .link_frame();
        sender_sp
    }

    pub fn enter_interpreted(&mut self, name: &str) -> &mut Self {
        let (method, bytecodes) = self.define_interpreted(name);
        let sender_sp = self.begin_interpreted();
        self.push(sender_sp)
            .push(0)
            .push(method)
            .reserve(32)
            .push(bytecodes)
            .reserve(16)
    }

    /// A stub that links a frame, and is at the end of a call.
    pub fn enter_linked_stub(&mut self, name: &str) -> &mut Self {
        let address = self.define_stub(name, &linked_call(), 0);
        self.call(address + linked_call_return())
            .link_frame()
            .reserve(32)
    }

    /// Native code calls Java. The wrapper, in the caller's frame, holds the last Java frame.
    pub fn enter_call_stub(&mut self) -> &mut Self {
        let JavaFrame { pc, sp, fp } = self.last_java_frame;
        let wrapper = self.push(0).push(fp).push(pc).push(sp).sp;
        self.call(self.call_stub_return).link_frame().reserve(64);
        self.write(
            self.fp
                .wrapping_add_signed(8 * i64::from(CALL_WRAPPER_SLOT)),
            wrapper,
        )
    }

    fn note_last_java_frame(&mut self) -> &mut Self {
        self.last_java_frame = JavaFrame {
            pc: self.pc,
            sp: self.sp,
            fp: self.fp,
        };
        self
    }

    /// Our trampoline, of this release or of one that left its marks behind.
    pub fn enter_trampoline(&mut self, name: &str, erases_mark: bool) -> &mut Self {
        let eh_frame = frame_pointer_table(32);
        let unwinding = Unwinding {
            eh_frame: &eh_frame,
            eh_frame_hdr: &[],
            mapped: true,
        };
        let (address, index) = self.load(name, &[NOP; FUNCTION_SIZE], Some(unwinding));
        meta::Trampoline {
            index,
            method: 0,
            erases_mark,
        }
        .write(&mut self.meta);
        self.call(address + 8)
            .link_frame()
            .push(address + 8)
            .link_frame()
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
        self.set_register(RIP, self.pc);
        self.set_register(RSP, self.sp);
        self.set_register(RBP, self.fp);
        let (size, is_copy_full) = self.copy.unwrap_or((STACK_TOP - self.sp, false));
        let word_at = |address| {
            self.memory
                .get(&address)
                .copied()
                .unwrap_or(0)
                .to_le_bytes()
        };
        let stack: Vec<u8> = (self.sp..self.sp + size)
            .step_by(8)
            .flat_map(word_at)
            .collect();
        let registers = self.registers.map(u64::to_le_bytes);
        let registers = Registers::new((1 << registers.len()) - 1, registers.as_flattened());
        let snapshot = Snapshot {
            process: 0,
            time: 1,
            registers,
            base: self.sp,
            stack: &stack,
            is_copy_full,
        };

        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("libjvm"), jvm_library()).unwrap();
        let dump = Dump::parse(
            self.dump.bytes().to_vec().leak(),
            Some(self.meta.clone().leak()),
        )
        .unwrap();
        let mappings = [
            (CODE_CACHE, None),
            (JVM_LIBRARY, Some(folder.path().join("libjvm"))),
            (GONE_LIBRARY, Some(folder.path().join("libgone"))),
        ];
        let map = CodeMap::for_test(
            dump,
            mappings.map(|(start, path)| (start..start + REGION_SIZE, path)),
        );
        let modules = Modules::new(&map.survey, None, false);
        let mut steps = Vec::new();
        Unwinder::new(&map, &modules, Machine::X86_64).unwind_snapshot(
            &mut Resolver::new(&map),
            snapshot,
            &mut steps,
        );

        let name_of = |site| match site {
            Site::At(Place::Code { id, .. }) => map.code(id).name().into_owned(),
            Site::At(Place::File { module, .. }) => modules
                .path(module)
                .file_name()
                .unwrap()
                .display()
                .to_string(),
            Site::At(Place::Anonymous(_) | Place::Unmapped) => "[unknown code]".to_owned(),
            Site::Interpreted { method, .. } => {
                map.dumps[0].dump.method(method).unwrap().name.to_owned()
            }
            Site::Cut(cut) => format!("[{cut:?}]"),
        };
        let names: Vec<_> = steps.iter().rev().map(|step| name_of(step.site)).collect();
        names
            .strip_prefix(&["libjvm", "call_stub"].map(String::from))
            .unwrap_or(&names)
            .join(" > ")
    }
}

/// Code that links a frame and makes a call.
fn linked_call() -> Vec<u8> {
    [&LINK_FRAME[..], &CALL, &[NOP; 4]].concat()
}

fn linked_call_return() -> u64 {
    (LINK_FRAME.len() + CALL.len()) as u64
}

/// The `.eh_frame` for a function whose caller's stack pointer is `frame_size` bytes above the
/// frame pointer.
fn frame_pointer_table(frame_size: u8) -> Vec<u8> {
    let words =
        |values: &[i32]| Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    // Version 1 with pc-relative pointers. Then DW_CFA_def_cfa on rbp, and DW_CFA_offset for the
    // return address and rbp.
    let common = [
        1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 6, frame_size, 0x90, 1, 0x86, 2,
    ];
    let size = FUNCTION_SIZE as i32;
    [
        words(&[20, 0]),
        common.to_vec(),
        words(&[16, 28, -size - 32, size, 0, 0]),
    ]
    .concat()
}

/// An ELF file with the two functions at `JVM_FUNCTION` and `JVM_ROUTINE`.
fn jvm_library() -> Vec<u8> {
    let mut code = [NOP; FUNCTION_SIZE];
    code[..CALL.len()].copy_from_slice(&CALL);
    let eh_frame = frame_pointer_table(16);
    let mut function = Function::new("function", 0x100, &code);
    function.unwinding = Some(Unwinding {
        eh_frame: &eh_frame,
        eh_frame_hdr: &[],
        mapped: true,
    });
    let mut encoder = Encoder::new();
    encoder.header();
    encoder.load(&function);
    encoder.load(&Function::new("routine", 0x200, &code));

    let dump = Dump::parse(encoder.bytes(), None).unwrap();
    let image = Image::new(
        Machine::X86_64,
        dump.codes
            .iter()
            .map(|code| image::Function::of_code(&dump, code))
            .collect(),
    );
    assert_eq!(
        [0, 1].map(|function| JVM_LIBRARY + image.address_of(function)),
        [JVM_FUNCTION, JVM_ROUTINE]
    );
    let mut bytes = Vec::new();
    image.write(&mut bytes).unwrap();
    bytes
}
