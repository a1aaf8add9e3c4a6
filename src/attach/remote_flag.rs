//! Reading one `-XX` switch from the memory of another process's JVM, through the VMStructs tables
//! in `libjvm.so`.
//!
//! The process is not stopped. The kernel allows this to whoever may trace it.

use std::ffi::CStr;
use std::fs::File;
use std::os::unix::fs::FileExt;

use object::{Object, ObjectSegment, ObjectSymbol};

use super::Target;

/// No table of a real JVM has this many entries.
const MOST_ENTRIES: u64 = 10_000;
/// What the JVM calls the type of a flag, before and since JDK 11.
const FLAG_TYPES: [&str; 2] = ["Flag", "JVMFlag"];

struct RemoteJvm {
    memory: File,
    library: object::File<'static>,
    /// What the loader has added to the library's addresses.
    bias: u64,
}

/// `None` if the memory may not be read, or the JVM has no such flag.
pub fn read_switch(target: &Target, name: &str) -> Option<bool> {
    let jvm = RemoteJvm::open(target)?;
    let fields = jvm.entries_about_flags("Struct", "gHotSpotVMStructs")?;
    let field_name = jvm.variable("gHotSpotVMStructEntryFieldNameOffset")?;
    let field = |name, column| {
        let entry = fields
            .iter()
            .find(|&&entry| jvm.points_to(entry.wrapping_add(field_name), name))?;
        jvm.word(entry.wrapping_add(jvm.variable(column)?))
    };
    let offset_of = |name| field(name, "gHotSpotVMStructEntryOffsetOffset");
    let static_value = |name| jvm.word(field(name, "gHotSpotVMStructEntryAddressOffset")?);

    let flag_type = *jvm
        .entries_about_flags("Type", "gHotSpotVMTypes")?
        .first()?;
    let flag_size =
        jvm.word(flag_type.wrapping_add(jvm.variable("gHotSpotVMTypeEntrySizeOffset")?))?;
    let name_offset = offset_of("_name")?;
    let flag = entries(static_value("flags")?, flag_size)
        .take(static_value("numFlags")? as usize)
        .find(|flag| jvm.points_to(flag.wrapping_add(name_offset), name))?;
    let [value] = jvm.bytes(jvm.word(flag.wrapping_add(offset_of("_addr")?))?)?;
    Some(value != 0)
}

fn entries(table: u64, stride: u64) -> impl Iterator<Item = u64> {
    (0..MOST_ENTRIES).map(move |number| table.wrapping_add(number.wrapping_mul(stride)))
}

impl RemoteJvm {
    fn open(target: &Target) -> Option<Self> {
        let memory = File::open(format!("/proc/{}/mem", target.pid)).ok()?;
        let (start, bytes) = target.jvm_library()?;
        let library = object::File::parse(bytes).ok()?;
        let bias = start.checked_sub(library.segments().next()?.address())?;
        Some(Self {
            memory,
            library,
            bias,
        })
    }

    fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.memory.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_ne_bytes)
    }

    /// The value of an exported 64-bit variable.
    fn variable(&self, name: &str) -> Option<u64> {
        let symbol = self
            .library
            .dynamic_symbols()
            .find(|symbol| symbol.name() == Ok(name))?;
        self.word(self.bias.checked_add(symbol.address())?)
    }

    /// Whether the pointer at `address` leads to the C string `text`, which must be shorter than 32
    /// bytes.
    fn points_to(&self, address: u64, text: &str) -> bool {
        let bytes = self
            .word(address)
            .and_then(|string| self.bytes::<32>(string));
        bytes.is_some_and(|bytes| {
            CStr::from_bytes_until_nul(&bytes)
                .is_ok_and(|found| found.to_bytes() == text.as_bytes())
        })
    }

    /// The entries of a table whose type name is that of a flag. `kind` is a part of the names that
    /// describe it.
    fn entries_about_flags(&self, kind: &str, table: &str) -> Option<Vec<u64>> {
        let stride = self.variable(&format!("gHotSpotVM{kind}EntryArrayStride"))?;
        let type_name = self.variable(&format!("gHotSpotVM{kind}EntryTypeNameOffset"))?;
        let is_before_end = |entry: &u64| {
            self.word(entry.wrapping_add(type_name))
                .is_some_and(|name| name != 0)
        };
        let is_about_flags = |entry: &u64| {
            FLAG_TYPES
                .iter()
                .any(|name| self.points_to(entry.wrapping_add(type_name), name))
        };
        Some(
            entries(self.variable(table)?, stride)
                .take_while(is_before_end)
                .filter(is_about_flags)
                .collect(),
        )
    }
}
