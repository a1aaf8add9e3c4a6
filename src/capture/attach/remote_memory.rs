//! Reading the memory of another process's JVM. The process is not stopped, and the kernel allows
//! this to whoever may trace it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache};

use super::Target;
use super::jvm_library::JvmLibrary;
use crate::hotspot::flag_table::FlagTable;
use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::VmStructs;
use crate::sys::procfs;

/// A process's `/proc/PID/mem`.
struct RemoteMemory(File);

impl Memory for RemoteMemory {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(bytes, address as u64).ok()
    }
}

impl Target {
    /// Whether a `-XX` switch is on. `None` if the memory may not be read, or has no such flag.
    pub(super) fn read_switch(&self, name: &str) -> Option<bool> {
        let memory = RemoteMemory(File::open(procfs::path(self.pid, "mem")).ok()?);
        let flags = FlagTable::probe(&self.read_vmstructs(&memory)?).ok()?;
        flags.is_on(&memory, name)
    }

    fn read_vmstructs(&self, memory: &RemoteMemory) -> Option<VmStructs> {
        let JvmLibrary { start, file } = JvmLibrary::of(self)?;
        let bytes = ReadCache::new(file);
        let library = object::File::parse(&bytes).ok()?;
        let load_bias = start.0.checked_sub(library.segments().next()?.address())?;
        VmStructs::read(memory, |name| {
            let mut symbols = library.dynamic_symbols();
            let symbol = symbols.find(|symbol| symbol.name_bytes() == Ok(name.to_bytes()))?;
            Some(load_bias.checked_add(symbol.address())? as usize)
        })
    }
}
