//! A JVM's `libjvm.so`, which tells us about the JVM when that cannot be asked.

use crate::capture::remote_memory::RemoteMemory;
use crate::hotspot::flag_table::FlagTable;
use crate::reader::read_vmstructs;
use object::{Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use std::fs::File;

use regex::bytes::Regex;

use super::Target;
use crate::base::Address;
use crate::hotspot::known_bugs::JvmVersion;
use crate::sys::files;

pub const JVM_FILE_NAME: &str = "libjvm.so";

/// The library describes itself in a text such as `Server VM (25.472-b08) for linux-amd64`.
const DESCRIPTION: &str = r" VM \((?<version>[0-9][^)\x00]*)\) for linux-";

pub struct JvmLibrary {
    /// Where the file's first byte lies in the JVM's memory.
    pub start: Address,
    /// The JVM's user may change the file at any time, so it must not be mapped.
    pub file: File,
}

impl JvmLibrary {
    pub fn of(target: &Target) -> Option<Self> {
        let mappings = target.mappings();
        let first = mappings
            .iter()
            .find(|mapping| mapping.file_name() == JVM_FILE_NAME)?;
        // An upgrade of the JDK deletes the file under a JVM that is running.
        let file = if first.is_deleted {
            files::open_mapped_elf(target.pid, &mappings, first)?
        } else {
            target.open_file(first.path.as_ref()?).ok()?
        };
        Some(Self {
            start: Address(first.range.start),
            file,
        })
    }
}

impl Target {
    /// Calls `read` with the JVM's library, and with how much greater its addresses are in the JVM.
    fn read_library<T>(
        &self,
        read: impl FnOnce(&object::File<&ReadCache<File>>, u64) -> Option<T>,
    ) -> Option<T> {
        let JvmLibrary { start, file } = JvmLibrary::of(self)?;
        let bytes = ReadCache::new(file);
        let library = object::File::parse(&bytes).ok()?;
        read(
            &library,
            start.0.checked_sub(library.segments().next()?.address())?,
        )
    }

    /// Whether a `-XX` switch is on. `None` if the memory may not be read, or has no such flag.
    pub(super) fn read_switch(&self, name: &str) -> Option<bool> {
        let memory = RemoteMemory::Direct(self.pid);
        let structs = self.read_library(|library, bias| read_vmstructs(&memory, library, bias))?;
        FlagTable::probe(&structs).ok()?.is_on(&memory, name)
    }

    /// The address of a one-byte variable that the JVM does not export. `None` if its library has been stripped.
    pub fn address_of(&self, symbol: &str) -> Option<u64> {
        self.read_library(|library, bias| {
            let found = library.symbol_by_name(symbol)?;
            let is_variable = found.kind() == SymbolKind::Data && found.size() == 1;
            bias.checked_add(found.address()).filter(|_| is_variable)
        })
    }

    /// The version that the JVM's library states. Learning it does nothing to the JVM.
    pub fn library_version(&self) -> Option<JvmVersion> {
        let library = JvmLibrary::of(self)?;
        let pattern = Regex::new(DESCRIPTION).ok()?;
        let text = files::find_in_file(&library.file, &pattern)?;
        let description = pattern.captures(&text)?;
        JvmVersion::parse(str::from_utf8(&description["version"]).ok()?)
    }
}
