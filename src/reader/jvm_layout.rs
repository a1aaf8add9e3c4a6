//! All that the command must know of another process's JVM to read its code.

use object::{Object, ObjectSegment, ObjectSymbol};

use super::{BlobLayout, HeapLayout, InterpreterLayout, NmethodLayout, ReadAhead, ThreadList};
use crate::base::Pid;
use crate::hotspot::known_bugs::{JvmVersion, assumed_release};
use crate::hotspot::memory::{Memory, NameBuffer};
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::reader::SafepointLayout;

const LARGEST_PAGE: u64 = 64 << 10;

/// How much greater a library's addresses are in a process than in the file, if the process has mapped code from that
/// `offset` of the file at `start`.
pub fn load_bias<'a>(library: &impl Object<'a>, start: u64, offset: u64) -> Option<u64> {
    // A mapping starts at the page before its segment, and may be a later part of one.
    let segment = library.segments().find(|segment| {
        let (first, size) = segment.file_range();
        segment.permissions().executable()
            && first < offset.saturating_add(LARGEST_PAGE)
            && offset < first.saturating_add(size)
    })?;
    let address_in_file = segment
        .address()
        .wrapping_add(offset)
        .wrapping_sub(segment.file_range().0);
    Some(start.wrapping_sub(address_in_file))
}

/// Reads the tables of a `libjvm.so` whose addresses are `load_bias` greater in `memory` than in the file.
pub fn read_vmstructs<'a>(
    memory: &impl Memory,
    library: &impl Object<'a>,
    load_bias: u64,
) -> Option<VmStructs> {
    let symbols = library
        .dynamic_symbols()
        .filter_map(|symbol| Some((symbol.name_bytes().ok()?, symbol.address())));
    let tables: Vec<_> = symbols
        .filter(|(name, _)| name.starts_with(b"gHotSpotVM"))
        .collect();
    VmStructs::read(&ReadAhead::new(memory), |wanted| {
        let (_, address) = tables.iter().find(|(name, _)| *name == wanted.to_bytes())?;
        Some(load_bias.checked_add(*address)? as usize)
    })
}

/// What the samplers poll of a JVM, once it has started.
#[derive(Clone)]
pub struct ReadableJvm {
    pub pid: Pid,
    pub threads: Option<ThreadList>,
    pub safepoints: SafepointLayout,
}

pub struct JvmLayout {
    pub release: u32,
    pub heaps: HeapLayout,
    pub blobs: BlobLayout,
    pub nmethods: NmethodLayout,
    pub interpreter: InterpreterLayout,
    pub threads: Option<ThreadList>,
    // The addresses of static variables.
    thread_count: usize,
    command: Option<usize>,
}

impl JvmLayout {
    pub fn probe(memory: &impl Memory, structs: &VmStructs) -> Result<Self, Missing> {
        const VERSION: &str = "Abstract_VM_Version::_s_vm_release";

        let text = memory
            .pointer(structs.static_address(VERSION)?, 0)
            .and_then(|text| memory.name_at(text));
        let version = text
            .as_deref()
            .and_then(JvmVersion::parse)
            .ok_or_else(|| Missing::new(VERSION))?;
        Ok(Self {
            release: assumed_release(version),
            heaps: HeapLayout::probe(structs)?,
            blobs: BlobLayout::probe(structs)?,
            nmethods: NmethodLayout::probe(structs, version.release)?,
            interpreter: InterpreterLayout::probe(structs, assumed_release(version))?,
            threads: ThreadList::probe(structs).ok(),
            thread_count: structs.static_address("Threads::_number_of_threads")?,
            command: structs.static_address("Arguments::_java_command").ok(),
        })
    }

    /// Whether the JVM has a second Java thread, which Java code has started.
    pub fn has_run_java_code(&self, memory: &impl Memory) -> bool {
        memory
            .array(self.thread_count)
            .is_some_and(|count| i32::from_ne_bytes(count) > 1)
    }

    /// The main class, jar or source file. The arguments are left out, since they may hold secrets.
    pub fn program(&self, memory: &impl Memory) -> Option<String> {
        let command = memory.pointer(self.command?, 0)?;
        memory
            .name_before(b' ', command, &mut NameBuffer::default())
            .map(String::from)
    }
}
