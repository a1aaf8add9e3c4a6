//! Reading one `-XX` switch from the memory of another process's JVM.
//!
//! `libjvm.so` exports the VMStructs tables, which describe the JVM's C++ types and their fields.
//! They lead to the JVM's array of flags, in which each flag has a name and the address of its
//! value.
//!
//! The process is not stopped. The kernel allows this to whoever may trace it.

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;

use object::{Object, ObjectSegment, ObjectSymbol, ReadCache};

use super::Target;
use super::jvm_library::JvmLibrary;
use crate::base::Address;
use crate::sys::procfs;

/// No table of a real JVM has this many entries.
const MOST_ENTRIES: u64 = 10_000;
/// Every name that we look for fits in this many bytes, with its NUL.
const LONGEST_NAME: usize = 32;
/// What the JVM calls the type of a flag, before and since JDK 11.
const FLAG_TYPE_NAMES: [&str; 2] = ["Flag", "JVMFlag"];

/// The exported variables that describe one of the VMStructs tables.
struct TableSymbols {
    start: &'static str,
    stride: &'static str,
    /// The offset in each entry of the name of the type that the entry is about.
    type_name_offset: &'static str,
}

/// This table has an entry for each type.
const TYPES: TableSymbols = TableSymbols {
    start: "gHotSpotVMTypes",
    stride: "gHotSpotVMTypeEntryArrayStride",
    type_name_offset: "gHotSpotVMTypeEntryTypeNameOffset",
};

/// This table has an entry for each field of a type.
const FIELDS: TableSymbols = TableSymbols {
    start: "gHotSpotVMStructs",
    stride: "gHotSpotVMStructEntryArrayStride",
    type_name_offset: "gHotSpotVMStructEntryTypeNameOffset",
};

// Each of these variables holds the offset of a further column of those tables.
const TYPE_SIZE_COLUMN: &str = "gHotSpotVMTypeEntrySizeOffset";
const FIELD_NAME_COLUMN: &str = "gHotSpotVMStructEntryFieldNameOffset";
const FIELD_OFFSET_COLUMN: &str = "gHotSpotVMStructEntryOffsetOffset";
const FIELD_ADDRESS_COLUMN: &str = "gHotSpotVMStructEntryAddressOffset";

/// Whether the switch is on. Gives `None` if the memory may not be read, or the JVM has no such
/// flag.
pub fn read_switch(target: &Target, name: &str) -> Option<bool> {
    let memory = File::open(procfs::path(target.pid, "mem")).ok()?;
    let library = JvmLibrary::of(target)?;
    let bytes = ReadCache::new(library.file);
    let jvm = RemoteJvm::new(memory, &bytes, library.start)?;

    let flags = RemoteFlags::locate(&jvm)?;
    let flag = array_elements(flags.first, flags.size_of_each)
        .take(flags.count)
        .find(|&flag| jvm.points_to_text(flag + flags.name_offset, name))?;
    let [value] = jvm.bytes(jvm.pointer(flag + flags.value_pointer_offset)?)?;
    Some(value != 0)
}

/// The addresses of the elements of an array of unknown length.
fn array_elements(first: Address, stride: u64) -> impl Iterator<Item = Address> {
    (0..MOST_ENTRIES).map(move |index| first + index.wrapping_mul(stride))
}

/// Where the JVM's array of flags lies, and how each flag is laid out.
struct RemoteFlags {
    first: Address,
    count: usize,
    size_of_each: u64,
    name_offset: u64,
    value_pointer_offset: u64,
}

impl RemoteFlags {
    fn locate(jvm: &RemoteJvm) -> Option<Self> {
        let flag_type = *jvm.entries_about_flags(&TYPES)?.first()?;
        let fields = jvm.entries_about_flags(&FIELDS)?;
        let field_name_offset = jvm.variable(FIELD_NAME_COLUMN)?;
        let field = |name| {
            let mut entries = fields.iter().copied();
            entries.find(|&entry| jvm.points_to_text(entry + field_name_offset, name))
        };
        let offset_of = |name| jvm.cell(field(name)?, FIELD_OFFSET_COLUMN);
        let address_of_static = |name| jvm.cell(field(name)?, FIELD_ADDRESS_COLUMN).map(Address);
        Some(Self {
            first: jvm.pointer(address_of_static("flags")?)?,
            count: jvm.word(address_of_static("numFlags")?)? as usize,
            size_of_each: jvm.cell(flag_type, TYPE_SIZE_COLUMN)?,
            name_offset: offset_of("_name")?,
            value_pointer_offset: offset_of("_addr")?,
        })
    }
}

/// A JVM's memory, and the library whose symbols lead into it.
struct RemoteJvm<'a> {
    memory: File,
    library: object::File<'a, &'a ReadCache<File>>,
    /// What the loader has added to the library's addresses.
    bias: u64,
}

impl<'a> RemoteJvm<'a> {
    fn new(memory: File, library: &'a ReadCache<File>, library_start: Address) -> Option<Self> {
        let library = object::File::parse(library).ok()?;
        let start_without_bias = library.segments().next()?.address();
        let bias = library_start.0.checked_sub(start_without_bias)?;
        Some(Self {
            memory,
            library,
            bias,
        })
    }

    /// The entries of a table that are about the type of a flag.
    fn entries_about_flags(&self, table: &TableSymbols) -> Option<Vec<Address>> {
        let first = Address(self.variable(table.start)?);
        let stride = self.variable(table.stride)?;
        let type_name_offset = self.variable(table.type_name_offset)?;

        let mut found = Vec::new();
        for entry in array_elements(first, stride) {
            let type_name = self.pointer(entry + type_name_offset);
            // An entry without a name ends the table.
            let Some(type_name @ Address(1..)) = type_name else {
                break;
            };
            let is_called = |name: &&str| self.holds_text(type_name, name);
            if FLAG_TYPE_NAMES.iter().any(is_called) {
                found.push(entry);
            }
        }
        Some(found)
    }

    /// The word that an entry of a table has in `column`.
    fn cell(&self, entry: Address, column: &str) -> Option<u64> {
        self.word(entry + self.variable(column)?)
    }

    /// The value of an exported 64-bit variable.
    fn variable(&self, name: &str) -> Option<u64> {
        let mut symbols = self.library.dynamic_symbols();
        let symbol = symbols.find(|symbol| symbol.name() == Ok(name))?;
        self.word(Address(self.bias.checked_add(symbol.address())?))
    }

    /// Whether the pointer at `address` leads to the C string `text`.
    fn points_to_text(&self, address: Address, text: &str) -> bool {
        self.pointer(address)
            .is_some_and(|string| self.holds_text(string, text))
    }

    /// Whether the C string at `address` is `text`.
    fn holds_text(&self, address: Address, text: &str) -> bool {
        let Some(bytes) = self.bytes::<LONGEST_NAME>(address) else {
            return false;
        };
        CStr::from_bytes_until_nul(&bytes).is_ok_and(|found| found.to_bytes() == text.as_bytes())
    }

    fn pointer(&self, address: Address) -> Option<Address> {
        self.word(address).map(Address)
    }

    fn word(&self, address: Address) -> Option<u64> {
        self.bytes(address).map(u64::from_ne_bytes)
    }

    fn bytes<const N: usize>(&self, address: Address) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.memory.read_exact_at(&mut bytes, address.0).ok()?;
        Some(bytes)
    }
}
