//! For tests and the fuzzer: the memory of a small JVM that never ran, with a layout like that of JDK 21.
//!
//! Its code cache has a few places of one size. Each can hold a method that has another inlined.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::VmStructs;

pub const PLACES: usize = 16;
pub const CODE_SIZE: usize = 64;
/// From here on, each method's code is that of the one that is inlined.
pub const INLINED_FROM: usize = 32;

/// The address of the first byte.
pub const BASE: usize = 1 << 20;
pub const SIZE: usize = (METADATA - BASE + 2 * PLACES * METHOD_SIZE).next_multiple_of(4096);

// Static variables and what they point to.
const HEAP_VARIABLE: usize = BASE;
const QUEUE_VARIABLE: usize = BASE + 8;
const CALL_STUB_VARIABLE: usize = BASE + 16;
const VERSION_VARIABLE: usize = BASE + 24;
const THREAD_COUNT: usize = BASE + 32;
const CAN_REDEFINE: usize = BASE + 40;
const JAVA_HEAP_VARIABLE: usize = BASE + 48;
const COLLECTIONS: usize = BASE + 56;
const HEAP: usize = BASE + 64;
const QUEUE: usize = BASE + 128;
const VERSION: usize = BASE + 192;
const BLOB_NAME: usize = BASE + 256;
const SEGMENT_MAP: usize = BASE + 320;
const INTERPRETER: usize = BASE + 512;
const CODE_CACHE: usize = BASE + 1024;
const METADATA: usize = CODE_CACHE + PLACES * BLOCK_SIZE;

const LOG2_SEGMENT_SIZE: usize = 7;
const SEGMENTS_PER_BLOCK: usize = 3;
const BLOCK_SIZE: usize = SEGMENTS_PER_BLOCK << LOG2_SEGMENT_SIZE;
const BLOCK_HEADER_SIZE: usize = 16;
// Offsets in an nmethod.
const CODE: usize = 96;
const METHOD_TABLE: usize = CODE + CODE_SIZE;
const SCOPES: usize = METHOD_TABLE + 16;
const PC_DESCS: usize = SCOPES + 16;
const END: usize = PC_DESCS + 16;
// Each method has a class to itself. These are offsets from its `Method`.
const CONST_METHOD: usize = 16;
const POOL: usize = 48;
const CLASS: usize = 96;
const DATA_POINTER: usize = 120;
const SYMBOLS: usize = 128;
const SYMBOL_SIZE: usize = 32;
const METHOD_DATA: usize = SYMBOLS + 3 * SYMBOL_SIZE;
const METHOD_DATA_SIZE: usize = 120;
const METHOD_SIZE: usize = METHOD_DATA + METHOD_DATA_SIZE;

/// The number of this reason for a trap.
pub const UNSTABLE_IF: usize = 2;

/// A name, a width, and an offset or an address.
const FIELDS: &[(&str, usize, usize)] = &[
    ("CodeCache::_heap", 8, HEAP_VARIABLE),
    ("AbstractInterpreter::_code", 8, QUEUE_VARIABLE),
    (
        "StubRoutines::_call_stub_return_address",
        8,
        CALL_STUB_VARIABLE,
    ),
    ("Abstract_VM_Version::_s_vm_release", 8, VERSION_VARIABLE),
    ("Threads::_number_of_threads", 4, THREAD_COUNT),
    (
        "JvmtiExport::_can_hotswap_or_post_breakpoint",
        1,
        CAN_REDEFINE,
    ),
    ("Universe::_collectedHeap", 8, JAVA_HEAP_VARIABLE),
    ("CollectedHeap::_total_collections", 4, 0),
    ("CodeHeap::_memory", 16, 0),
    ("CodeHeap::_segmap", 16, 16),
    ("CodeHeap::_log2_segment_size", 8, 32),
    ("VirtualSpace::_low", 8, 0),
    ("VirtualSpace::_high", 8, 8),
    ("HeapBlock::Header::_length", 8, 0),
    ("HeapBlock::Header::_used", 8, 8),
    ("StubQueue::_stub_buffer", 8, 0),
    ("StubQueue::_buffer_limit", 8, 8),
    ("JavaCallWrapper::_anchor", 24, 0),
    ("JavaFrameAnchor::_last_Java_sp", 8, 0),
    ("JavaFrameAnchor::_last_Java_pc", 8, 8),
    ("JavaFrameAnchor::_last_Java_fp", 8, 16),
    ("CodeBlob::_name", 8, 0),
    ("nmethod::_method", 8, 8),
    ("nmethod::_osr_link", 8, 16),
    ("CodeBlob::_size", 4, 24),
    ("CodeBlob::_code_offset", 4, 28),
    ("CodeBlob::_data_offset", 4, 32),
    ("CodeBlob::_frame_size", 4, 36),
    ("CodeBlob::_frame_complete_offset", 4, 40),
    ("nmethod::_comp_level", 4, 44),
    ("nmethod::_compile_id", 4, 48),
    ("nmethod::_entry_bci", 4, 52),
    ("nmethod::_orig_pc_offset", 4, 56),
    ("nmethod::_stub_offset", 4, 60),
    ("nmethod::_state", 4, 64),
    ("nmethod::_metadata_offset", 4, 68),
    ("nmethod::_scopes_data_offset", 4, 72),
    ("nmethod::_scopes_pcs_offset", 4, 76),
    ("nmethod::_dependencies_offset", 4, 80),
    ("PcDesc::_pc_offset", 4, 0),
    ("PcDesc::_scope_decode_offset", 4, 4),
    ("Method::_constMethod", 8, 0),
    ("Method::_code", 8, 8),
    ("ConstMethod::_constants", 8, 0),
    ("ConstMethod::_name_index", 2, 8),
    ("ConstMethod::_signature_index", 2, 10),
    ("ConstMethod::_code_size", 2, 12),
    ("ConstMethod::_max_locals", 2, 14),
    ("ConstMethod::_flags", 2, 16),
    ("ConstMethod::_constMethod_size", 2, 18),
    ("ConstantPool::_pool_holder", 8, 0),
    ("ConstantPool::_source_file_name_index", 2, 8),
    ("Klass::_name", 8, 0),
    ("InstanceKlass::_constants", 8, 8),
    ("InstanceKlass::_osr_nmethods_head", 8, 16),
    ("Symbol::_length", 2, 0),
    ("Symbol::_body", 1, 2),
    ("Method::_method_data", 8, DATA_POINTER),
    ("MethodData::_method", 8, 0),
    ("MethodData::_size", 4, 8),
    ("MethodData::_data_size", 4, 12),
    ("MethodData::_nof_decompiles", 4, 16),
    ("MethodData::_trap_hist._array[0]", 1, 20),
    ("MethodData::_data[0]", 8, 24),
    ("DataLayout::_header._struct._tag", 1, 0),
    ("DataLayout::_header._struct._bci", 2, 2),
    ("DataLayout::_header._struct._traps", 4, 4),
];
const CONSTANTS: &[(&str, i32)] = &[
    ("ConstMethod::_has_linenumber_table", 1),
    ("Deoptimization::Reason_intrinsic", 1),
    ("Deoptimization::Reason_unstable_if", UNSTABLE_IF as i32),
    ("Deoptimization::Reason_LIMIT", 3),
    ("DataLayout::bit_data_tag", 1),
    ("DataLayout::counter_data_tag", 2),
    ("DataLayout::jump_data_tag", 3),
    ("DataLayout::receiver_type_data_tag", 4),
    ("DataLayout::virtual_call_data_tag", 5),
    ("DataLayout::branch_data_tag", 7),
    ("DataLayout::multi_branch_data_tag", 8),
    ("DataLayout::call_type_data_tag", 10),
    ("DataLayout::virtual_call_type_data_tag", 11),
    ("DataLayout::parameters_type_data_tag", 12),
    ("DataLayout::speculative_trap_data_tag", 13),
];
const SIZES: &[(&str, usize)] = &[
    ("HeapBlock", BLOCK_HEADER_SIZE),
    ("PcDesc", 8),
    ("ConstMethod", 24),
    ("ConstantPool", 16),
];

/// Clones share the memory.
#[derive(Clone)]
pub struct FakeJvm(Arc<Mutex<Vec<u8>>>);

impl Default for FakeJvm {
    fn default() -> Self {
        let jvm = Self(Arc::new(Mutex::new(vec![0; SIZE])));
        let segments = PLACES * SEGMENTS_PER_BLOCK;
        jvm.put_words(BASE, &[HEAP, QUEUE, 0, VERSION, 2, 0, COLLECTIONS]);
        jvm.put_words(
            HEAP,
            &[
                CODE_CACHE,
                METADATA,
                SEGMENT_MAP,
                SEGMENT_MAP + segments,
                LOG2_SEGMENT_SIZE,
            ],
        );
        jvm.put_words(QUEUE, &[INTERPRETER, 256]);
        jvm.put(VERSION, b"21.0.1");
        jvm.put(BLOB_NAME, b"nmethod");
        jvm.put(SEGMENT_MAP, &[0, 1, 2].repeat(PLACES));
        jvm
    }
}

impl FakeJvm {
    pub fn tables() -> VmStructs {
        VmStructs::made_up(FIELDS, SIZES, CONSTANTS)
    }

    #[cfg(test)]
    pub fn code_at(place: usize) -> crate::base::Address {
        crate::base::Address::from_usize(header_at(place) + CODE)
    }

    /// Puts `C.outer()` in a place that is free, with `C.inlined()` in it.
    pub fn compile(&self, place: usize, compile_id: usize, outer: &str, inlined: &str) {
        let header = header_at(place);
        let methods = methods_at(place);
        self.put_method(methods[0], outer, header);
        self.put_method(methods[1], inlined, 0);

        self.put_words(
            header - BLOCK_HEADER_SIZE,
            &[SEGMENTS_PER_BLOCK, 1, BLOB_NAME, methods[0]],
        );
        let not_osr = u32::MAX as usize;
        let fields = [
            END,
            CODE,
            METHOD_TABLE,
            2,
            0,
            4,
            compile_id,
            not_osr,
            0,
            0,
            0,
            METHOD_TABLE,
            SCOPES,
            PC_DESCS,
            END,
        ];
        self.put_ints(header + 24, &fields);
        self.put_words(header + METHOD_TABLE, &methods);
        // After a byte that is no scope come the outer one at 1, and the inlined one at 5.
        self.put(header + SCOPES, &[0, 1, 2, 2, 1, 2, 3, 2, 1]);
        self.put_ints(header + PC_DESCS, &[INLINED_FROM, 1, CODE_SIZE, 5]);
    }

    /// A branch of the inlined method in a place has now deoptimised the outer one this many times. Returns the
    /// addresses of the outer and the inlined method.
    pub fn trap(&self, place: usize, times: usize) -> (usize, usize) {
        let [outer, inlined] = methods_at(place);
        for method in [outer, inlined] {
            self.put_words(method + DATA_POINTER, &[method + METHOD_DATA]);
            self.put_words(method + METHOD_DATA, &[method]);
        }
        self.put_ints(outer + METHOD_DATA + 8, &[METHOD_DATA_SIZE, 0, times]);
        let data = inlined + METHOD_DATA;
        let history = times << (8 * UNSTABLE_IF);
        self.put_ints(data + 8, &[METHOD_DATA_SIZE, 80, 0, history]);
        // A virtual call with five cells at bytecode 1, and a branch at 2 whose note reads `intrinsic`.
        self.put_ints(data + 24, &[5 | 1 << 16]);
        self.put_ints(data + 72, &[7 | 2 << 16, 1]);
        (outer, inlined)
    }

    /// A collection that frees these places.
    pub fn collect(&self, places: impl Iterator<Item = usize>) {
        self.put_words(COLLECTIONS, &[self.word(COLLECTIONS).unwrap_or(0) + 1]);
        for place in places {
            self.put_words(
                header_at(place) - BLOCK_HEADER_SIZE,
                &[SEGMENTS_PER_BLOCK, 0],
            );
        }
    }

    /// Leaves out what lies beyond the memory.
    pub fn put(&self, address: usize, bytes: &[u8]) {
        for (place, &byte) in self.0.lock().iter_mut().skip(address - BASE).zip(bytes) {
            *place = byte;
        }
    }

    fn put_method(&self, method: usize, name: &str, code: usize) {
        let symbols = [0, 1, 2].map(|number| method + SYMBOLS + number * SYMBOL_SIZE);
        for (symbol, text) in symbols.into_iter().zip([name, "()V", "C"]) {
            self.put(
                symbol,
                &[&(text.len() as u16).to_ne_bytes(), text.as_bytes()].concat(),
            );
        }
        self.put_words(method, &[method + CONST_METHOD, code, method + POOL]);
        // The indexes of the name and of the descriptor, and the size of the bytecodes.
        self.put(
            method + CONST_METHOD + 8,
            [1u16, 2, 4].map(u16::to_ne_bytes).as_flattened(),
        );
        self.put_words(
            method + POOL,
            &[method + CLASS, 0, 0, symbols[0], symbols[1]],
        );
        self.put_words(method + CLASS, &[symbols[2], method + POOL]);
    }

    fn put_words(&self, address: usize, words: &[usize]) {
        self.put(
            address,
            &words
                .iter()
                .flat_map(|word| word.to_ne_bytes())
                .collect::<Vec<_>>(),
        );
    }

    fn put_ints(&self, address: usize, ints: &[usize]) {
        self.put(
            address,
            &ints
                .iter()
                .flat_map(|&int| (int as u32).to_ne_bytes())
                .collect::<Vec<_>>(),
        );
    }
}

fn methods_at(place: usize) -> [usize; 2] {
    [2 * place, 2 * place + 1].map(|number| METADATA + number * METHOD_SIZE)
}

fn header_at(place: usize) -> usize {
    CODE_CACHE + place * BLOCK_SIZE + BLOCK_HEADER_SIZE
}

impl Memory for FakeJvm {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        self.0
            .lock()
            .as_slice()
            .copy(address.checked_sub(BASE)?, bytes)
    }
}
