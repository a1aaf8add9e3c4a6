//! For tests: the code of a JVM that never ran, with its dump and its libraries.

use crate::analysis::unwind::reuse::LastStack;
use std::path::Path;

use crate::analysis::codemap::{CodeMap, CodeSource, FinishedDumps, Place, SearchPaths};
use crate::analysis::unwind::{Site, Unwinder, mark_cuts, stored_chain};
use crate::base::machine::Machine;
use crate::base::{Address, Time};
use crate::dev::fakes::{self, TASK};
use crate::formats::meta::{self, CodeIndex, FrameLayout, MethodId};
use crate::jitdump::{Encoder, Function, Unwinding};
use crate::model::{Chain, ChainKind, Change, Processor, Sample, SourceInfo, StackCopy};
use crate::sys::clock;

pub const CALL: [u8; 5] = [0xe8, 0, 0, 0, 0];
pub const NOP: u8 = 0x90;
/// `push rbp; mov rbp, rsp`
pub const LINK_FRAME: [u8; 4] = [0x55, 0x48, 0x8b, 0xec];

pub const CODE_CACHE: u64 = 0x1000_0000;
/// A library with unwind tables, and one whose file is gone.
const JVM_LIBRARY: u64 = 0x2000_0000;
pub const GONE_LIBRARY: u64 = 0x3000_0000;
const METASPACE: u64 = 0x4000_0000;
/// The JVM library's functions: one that keeps a frame pointer and has a table, and an assembly
/// routine without one.
pub const JVM_FUNCTION: u64 = JVM_LIBRARY + 0x200;
pub const JVM_ROUTINE: u64 = JVM_LIBRARY + 0x220;
const FUNCTION_SIZE: usize = 16;

/// The interpreter is the first code in the code cache.
pub const INTERPRETER_SIZE: u64 = 256;
pub const METHOD_SLOT: i32 = -3;
pub const BYTECODE_SLOT: i32 = -8;
pub const CALL_WRAPPER_SLOT: i32 = -6;
const BYTECODE_SIZE: u32 = 32;

/// Where a call returns to in the code of `linked_call`.
pub const LINKED_CALL_RETURN: u64 = (LINK_FRAME.len() + CALL.len()) as u64;

pub struct FakeProcess {
    dump: Encoder,
    meta: Vec<u8>,
    next_code: u64,
    last_method: MethodId,
    pub call_stub_return: u64,
    /// The samples' processor. The code that is defined here is x86-64's, whatever this says.
    pub machine: Machine,
}

struct FakeLoad {
    address: u64,
    index: CodeIndex,
}

/// What the interpreter holds of a method.
#[derive(Clone, Copy)]
pub struct FakeMethod {
    /// The method's `Method*`.
    pub address: u64,
    pub bytecodes: u64,
}

impl FakeProcess {
    pub fn new() -> Self {
        let mut process = Self {
            dump: Encoder::new(),
            meta: meta::header(),
            next_code: CODE_CACHE,
            last_method: MethodId::default(),
            call_stub_return: 0,
            machine: Machine::X86_64,
        };
        process.dump.header();
        process.load("Interpreter", &[NOP; INTERPRETER_SIZE as usize], None);
        process.call_stub_return =
            process.define_stub("call_stub", &linked_call(), 0) + LINKED_CALL_RETURN;
        let vm = meta::Vm {
            interpreter_start: Address(CODE_CACHE),
            interpreter_end: Address(CODE_CACHE + INTERPRETER_SIZE),
            sender_sp_slot: -1,
            method_slot: METHOD_SLOT,
            bytecode_slot: BYTECODE_SLOT,
            call_stub_return: Address(process.call_stub_return),
            call_wrapper_slot: CALL_WRAPPER_SLOT,
            wrapper_sp: 0,
            wrapper_pc: 8,
            wrapper_fp: 16,
        };
        vm.write(&mut process.meta);
        process
    }

    fn load(&mut self, name: &str, code: &[u8], unwinding: Option<Unwinding>) -> FakeLoad {
        let address = self.next_code;
        // The next code follows without padding, as the JVM's stubs do.
        self.next_code += code.len() as u64;
        let mut function = Function::new(name, address, code);
        function.unwinding = unwinding;
        function.timestamp = Some(0);
        FakeLoad {
            address,
            index: CodeIndex(self.dump.load(&function)),
        }
    }

    fn define_name(&mut self, name: &str) -> MethodId {
        self.last_method.0 += 1;
        let method = meta::Method {
            id: self.last_method,
            name,
            ..Default::default()
        };
        method.write(&mut self.meta);
        method.id
    }

    /// Returns its address. A `frame_size` of 0 declares no frame.
    pub fn define_stub(&mut self, name: &str, code: &[u8], frame_size: u32) -> u64 {
        let FakeLoad { address, index } = self.load(name, code, None);
        if frame_size > 0 {
            FrameLayout {
                index,
                ..frame_of(frame_size)
            }
            .write(&mut self.meta);
        }
        address
    }

    /// Returns its address.
    pub fn define_compiled(&mut self, name: &str, code: &[u8], layout: FrameLayout) -> u64 {
        self.define_method(name, code, layout, meta::Compiled::default())
    }

    /// The JVM's wrapper for a native method. Returns its address.
    pub fn define_wrapper(&mut self, name: &str, code: &[u8], layout: FrameLayout) -> u64 {
        self.define_method(
            name,
            code,
            layout,
            meta::Compiled {
                native: true,
                ..Default::default()
            },
        )
    }

    fn define_method(
        &mut self,
        name: &str,
        code: &[u8],
        layout: FrameLayout,
        record: meta::Compiled,
    ) -> u64 {
        let FakeLoad { address, index } = self.load(name, code, None);
        let method = self.define_name(name);
        meta::Compiled {
            index,
            method,
            ..record
        }
        .write(&mut self.meta);
        FrameLayout { index, ..layout }.write(&mut self.meta);
        address
    }

    pub fn define_interpreted(&mut self, name: &str) -> FakeMethod {
        let method = self.define_name(name);
        let address = METASPACE + 0x100 * u64::from(method.0);
        let bytecodes = address + 0x80;
        let record = meta::Interpreted {
            method,
            address: Address(address),
            bytecodes: Address(bytecodes),
            size: BYTECODE_SIZE,
            ..Default::default()
        };
        record.write(&mut self.meta);
        FakeMethod { address, bytecodes }
    }

    /// Returns its address.
    pub fn define_trampoline(&mut self, name: &str, erases_mark: bool) -> u64 {
        let eh_frame = frame_pointer_table(32);
        let unwinding = Unwinding {
            eh_frame: &eh_frame,
            eh_frame_hdr: &[],
            mapped: true,
        };
        let FakeLoad { address, index } = self.load(name, &[NOP; FUNCTION_SIZE], Some(unwinding));
        meta::Trampoline {
            index,
            method: MethodId::default(),
            erases_mark,
        }
        .write(&mut self.meta);
        address
    }

    /// The names of the frames, outermost first.
    pub fn unwind(&self, copy: StackCopy) -> Vec<String> {
        let sample = Sample {
            copy,
            ..fakes::sample_at(clock::now())
        };
        let names = self.resolve(&sample);
        assert_eq!(self.names_after_storing(&sample), names);
        self.check_reuse(&sample);
        names
    }

    /// Changes one word of the stack at a time. A walk that follows the unchanged one must find what a first does.
    fn check_reuse(&self, sample: &Sample) {
        const MOST_WORDS: usize = 256;
        let folder = tempfile::tempdir().unwrap();
        let map = self.code_map(folder.path());
        let process = map.processes.process_at(TASK.pid, sample.time).unwrap();
        let (mut unwinder, mut first, mut later) = (Unwinder::default(), Vec::new(), Vec::new());
        for offset in (0..sample.copy.bytes.len()).step_by(8).take(MOST_WORDS) {
            let mut bytes = sample.copy.bytes.to_vec();
            bytes[offset] ^= 0x20;
            let changed = Sample {
                copy: StackCopy {
                    bytes: &bytes,
                    ..sample.copy
                },
                ..*sample
            };
            *unwinder.last_stacks.of(TASK.tid) = LastStack::default();
            unwinder.unwind(&map, process, &changed, &mut first);
            unwinder.unwind(&map, process, sample, &mut later);
            unwinder.unwind(&map, process, &changed, &mut later);
            assert_eq!(later, first, "at offset {offset}");
        }
    }

    /// The names of the frames, after the stack has been stored as a call chain of ours.
    fn names_after_storing(&self, sample: &Sample) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let map = self.code_map(folder.path());
        let process = map.processes.process_at(TASK.pid, sample.time).unwrap();
        let mut steps = Vec::new();
        Unwinder::default().unwind(&map, process, sample, &mut steps);
        let bytes: Vec<u8> = stored_chain(&map, &steps)
            .flat_map(|entry| entry.0.to_le_bytes())
            .collect();
        let stored = Sample {
            user_chain: Chain(&bytes),
            chain_kind: ChainKind::Unwound,
            ..fakes::sample_at(sample.time)
        };
        self.resolve(&stored)
    }

    /// The names for any sample.
    pub fn resolve(&self, sample: &Sample) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let map = self.code_map(folder.path());
        let process = map.processes.process_at(TASK.pid, sample.time).unwrap();
        let mut steps = Vec::new();
        Unwinder::default().unwind(&map, process, sample, &mut steps);
        mark_cuts(sample, &mut steps);
        steps
            .iter()
            .rev()
            .map(|step| name_of(&map, step.site))
            .collect()
    }

    fn code_map(&self, folder: &Path) -> CodeMap {
        let dump = folder.join("jit-1.dump");
        std::fs::write(&dump, self.dump.bytes()).unwrap();
        std::fs::write(dump.with_extension("meta"), &self.meta).unwrap();
        write_jvm_library(&folder.join("libjvm"));

        let info = SourceInfo {
            processor: Processor::Known(self.machine),
            ..fakes::info()
        };
        let paths = SearchPaths::default();
        let mut map = CodeMap::new(&info, &paths);
        for change in [
            fakes::map_region(CODE_CACHE, None),
            fakes::map_region(JVM_LIBRARY, Some(&folder.join("libjvm"))),
            fakes::map_region(GONE_LIBRARY, Some(&folder.join("libgone"))),
            Change::Dump {
                pid: TASK.pid,
                path: dump,
            },
        ] {
            map.apply(Time::ORIGIN, change);
        }
        FinishedDumps::new(&info, &paths)
            .unwrap()
            .update(&mut map)
            .unwrap();
        map
    }
}

fn name_of(map: &CodeMap, site: Site) -> String {
    match site {
        Site::At(Place::Code { id, .. }) => map.code(id).name().into_owned(),
        Site::At(Place::File { module, .. }) => map.modules.get(module).file_name().into_owned(),
        Site::At(Place::Anonymous(_) | Place::Unmapped) => "[unknown code]".to_owned(),
        Site::Interpreted(at) | Site::Java(at) => map
            .dump(at.dump)
            .methods
            .get(at.method)
            .unwrap()
            .name
            .to_owned(),
        Site::Cut(cut) => format!("[{cut:?}]"),
    }
}

pub fn frame_of(size: u32) -> FrameLayout {
    FrameLayout {
        size,
        ..FrameLayout::default()
    }
}

/// Code that links a frame and makes a call.
pub fn linked_call() -> Vec<u8> {
    [&LINK_FRAME[..], &CALL, &[NOP; 4]].concat()
}

/// The `.eh_frame` for a function whose caller's stack pointer is `frame_size` bytes above the
/// frame pointer.
fn frame_pointer_table(frame_size: u8) -> Vec<u8> {
    let words =
        |values: &[i32]| Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
    let version_and_augmentation = [1, b'z', b'R', 0];
    // Code is aligned to 1 and data to -8. Register 16 is the return address, and pointers are
    // relative to the pc.
    let factors_and_encoding = [1, 0x78, 16, 1, 0x1b];
    // DW_CFA_def_cfa on rbp, then DW_CFA_offset for the return address and for rbp.
    let instructions = [0x0c, 6, frame_size, 0x90, 1, 0x86, 2];
    let size = FUNCTION_SIZE as i32;
    let common_header = words(&[20, 0]);
    let entry_and_terminator = words(&[16, 28, -size - 32, size, 0, 0]);
    [
        &common_header[..],
        &version_and_augmentation,
        &factors_and_encoding,
        &instructions,
        &entry_and_terminator,
    ]
    .concat()
}

fn write_jvm_library(path: &Path) {
    let mut code = [NOP; FUNCTION_SIZE];
    code[..CALL.len()].copy_from_slice(&CALL);
    let eh_frame = frame_pointer_table(16);
    let mut function = Function::new("function", 0x100, &code);
    function.unwinding = Some(Unwinding {
        eh_frame: &eh_frame,
        eh_frame_hdr: &[],
        mapped: true,
    });
    let offsets = fakes::write_library(path, &[function, Function::new("routine", 0x200, &code)]);
    assert_eq!(
        offsets,
        [JVM_FUNCTION - JVM_LIBRARY, JVM_ROUTINE - JVM_LIBRARY]
    );
}
