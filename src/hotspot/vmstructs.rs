//! The tables in which HotSpot describes its own types.
//!
//! Each table is a constant array whose last entry has a null name. Exported variables tell where
//! the array is, how large an entry is, and where each column lies in an entry.
//!
//! The tables may be another process's, so they are read as untrusted input.

use std::ffi::CStr;
use std::fmt;

use rustc_hash::FxHashMap;

use super::memory::{Memory, NameBuffer};

/// A real table has about a thousand entries.
pub(super) const MOST_ENTRIES: usize = 10_000;
/// No object of the JVM's is larger. Offsets and sizes beyond this are left out, so callers can add
/// the others without overflow.
const LARGEST_OBJECT: usize = 1 << 30;

/// The name of something that this JVM does not export.
#[derive(Clone, Debug)]
pub struct Missing(String);

impl Missing {
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "this JVM does not export {}", self.0)
    }
}

/// An integer field, whose width differs between releases.
#[derive(Clone, Copy, Debug)]
pub struct IntField {
    offset: usize,
    /// 1, 2, 4 or 8 bytes.
    width: usize,
}

impl IntField {
    /// The field's value in `object`, as a signed number.
    pub fn value_in(self, memory: &impl Memory, object: usize) -> Option<i64> {
        let address = object.checked_add(self.offset)?;
        Some(match self.width {
            1 => i8::from_ne_bytes(memory.array(address)?).into(),
            2 => i16::from_ne_bytes(memory.array(address)?).into(),
            4 => i32::from_ne_bytes(memory.array(address)?).into(),
            _ => i64::from_ne_bytes(memory.array(address)?),
        })
    }

    /// The field's value in `object`, for a field of HotSpot's type `u2`.
    pub fn u16_in(self, memory: &impl Memory, object: usize) -> Option<u16> {
        self.value_in(memory, object).map(|value| value as u16)
    }
}

const USUAL_ENTRIES: usize = 850;

/// What HotSpot's `VMStructEntry` says of a field.
struct Field {
    /// The size of the field's type, if the table of types has it.
    width: Option<usize>,
    /// Where an instance field lies in its object.
    offset: usize,
    /// Where a static field lies, or 0 for an instance field.
    address: usize,
}

/// Fields are asked for by names that are spelled `Class::field`.
#[derive(Default)]
pub struct VmStructs {
    fields: FxHashMap<String, Field>,
    sizes: FxHashMap<String, usize>,
    constants: FxHashMap<String, i32>,
}

impl VmStructs {
    /// `find_symbol` gives the address of a variable that `libjvm.so` exports. The result is `None`
    /// if there are no sound tables, as in a JVM that is not HotSpot.
    pub fn read(
        memory: &impl Memory,
        find_symbol: impl Fn(&CStr) -> Option<usize>,
    ) -> Option<Self> {
        let variable = |name: &CStr| memory.word(find_symbol(name)?);
        let mut structs = Self::default();
        // Growing the maps would take much of the time, which a JVM's start waits for.
        structs.fields.reserve(USUAL_ENTRIES);
        structs.sizes.reserve(USUAL_ENTRIES);
        structs.constants.reserve(USUAL_ENTRIES);
        structs.read_sizes(memory, variable)?;
        structs.read_fields(memory, variable)?;
        structs.read_constants(memory, variable)?;
        Some(structs)
    }

    fn read_sizes(
        &mut self,
        memory: &impl Memory,
        variable: impl Fn(&CStr) -> Option<usize>,
    ) -> Option<()> {
        let size_column = variable(c"gHotSpotVMTypeEntrySizeOffset")?;
        let table = Table {
            start: variable(c"gHotSpotVMTypes")?,
            stride: variable(c"gHotSpotVMTypeEntryArrayStride")?,
            name_column: variable(c"gHotSpotVMTypeEntryTypeNameOffset")?,
        };
        table.for_each_entry(memory, |name, entry| {
            let size = memory.word(entry.checked_add(size_column)?)?;
            if size <= LARGEST_OBJECT {
                self.sizes.insert(name.to_owned(), size);
            }
            Some(())
        })
    }

    fn read_fields(
        &mut self,
        memory: &impl Memory,
        variable: impl Fn(&CStr) -> Option<usize>,
    ) -> Option<()> {
        let field_column = variable(c"gHotSpotVMStructEntryFieldNameOffset")?;
        let type_column = variable(c"gHotSpotVMStructEntryTypeStringOffset")?;
        let offset_column = variable(c"gHotSpotVMStructEntryOffsetOffset")?;
        let address_column = variable(c"gHotSpotVMStructEntryAddressOffset")?;
        let table = Table {
            start: variable(c"gHotSpotVMStructs")?,
            stride: variable(c"gHotSpotVMStructEntryArrayStride")?,
            name_column: variable(c"gHotSpotVMStructEntryTypeNameOffset")?,
        };
        let mut buffer = NameBuffer::default();
        table.for_each_entry(memory, |class, entry| {
            let type_name = memory.pointer(entry, type_column);
            let field = Field {
                width: type_name.and_then(|name| self.width_of(memory.name(name, &mut buffer)?)),
                offset: memory.word(entry.checked_add(offset_column)?)?,
                address: memory.word(entry.checked_add(address_column)?)?,
            };
            let name = memory.name(memory.pointer(entry, field_column)?, &mut buffer)?;
            if field.offset <= LARGEST_OBJECT {
                self.fields.insert([class, name].join("::"), field);
            }
            Some(())
        })
    }

    fn read_constants(
        &mut self,
        memory: &impl Memory,
        variable: impl Fn(&CStr) -> Option<usize>,
    ) -> Option<()> {
        let value_column = variable(c"gHotSpotVMIntConstantEntryValueOffset")?;
        let table = Table {
            start: variable(c"gHotSpotVMIntConstants")?,
            stride: variable(c"gHotSpotVMIntConstantEntryArrayStride")?,
            name_column: variable(c"gHotSpotVMIntConstantEntryNameOffset")?,
        };
        table.for_each_entry(memory, |name, entry| {
            let value = i32::from_ne_bytes(memory.array(entry.checked_add(value_column)?)?);
            self.constants.insert(name.to_owned(), value);
            Some(())
        })
    }

    fn width_of(&self, type_name: &str) -> Option<usize> {
        let type_name = type_name
            .trim_start_matches("volatile ")
            .trim_start_matches("const ");
        // The table of types lacks `signed char`, which is as wide as `char`.
        self.sizes
            .get(type_name.trim_start_matches("signed "))
            .copied()
    }

    fn field(&self, name: &str) -> Result<&Field, Missing> {
        self.fields.get(name).ok_or_else(|| Missing::new(name))
    }

    pub fn offset(&self, name: &str) -> Result<usize, Missing> {
        self.field(name).map(|field| field.offset)
    }

    pub fn static_address(&self, name: &str) -> Result<usize, Missing> {
        match self.field(name)?.address {
            0 => Err(Missing::new(name)),
            address => Ok(address),
        }
    }

    pub fn int_field(&self, name: &str) -> Result<IntField, Missing> {
        let Field { width, offset, .. } = *self.field(name)?;
        match width {
            Some(width @ (1 | 2 | 4 | 8)) => Ok(IntField { offset, width }),
            _ => Err(Missing::new(format!("the width of {name}"))),
        }
    }

    pub fn size_of(&self, class: &str) -> Result<usize, Missing> {
        let size = self.sizes.get(class);
        size.copied().ok_or_else(|| Missing::new(class))
    }

    pub fn constant(&self, name: &str) -> Result<i32, Missing> {
        let value = self.constants.get(name);
        value.copied().ok_or_else(|| Missing::new(name))
    }

    /// The constants whose names start with `prefix`, each with the rest of its name.
    #[cfg(feature = "cli")]
    pub fn constants_from(&self, prefix: &str) -> impl Iterator<Item = (&str, i32)> {
        let constants = self.constants.iter();
        constants.filter_map(move |(name, &value)| Some((name.strip_prefix(prefix)?, value)))
    }
}

struct Table {
    start: usize,
    stride: usize,
    name_column: usize,
}

impl Table {
    /// Calls `visit` with the name and the address of each entry. An entry that cannot be read is
    /// skipped. The result is `None` if the table is missing, or does not end.
    fn for_each_entry(
        &self,
        memory: &impl Memory,
        mut visit: impl FnMut(&str, usize) -> Option<()>,
    ) -> Option<()> {
        let mut buffer = NameBuffer::default();
        let mut entry = Some(self.start).filter(|&start| start != 0)?;
        for _ in 0..MOST_ENTRIES {
            let name = memory.word(entry.checked_add(self.name_column)?)?;
            if name == 0 {
                return Some(());
            }
            memory
                .name(name, &mut buffer)
                .and_then(|name| visit(name, entry));
            entry = entry.checked_add(self.stride)?;
        }
        None
    }
}

#[cfg(any(test, feature = "_fuzzing"))]
impl VmStructs {
    /// Each field has its name, its width, and its offset, which serves as its address too.
    pub fn made_up(
        fields: &[(&str, usize, usize)],
        sizes: &[(&str, usize)],
        constants: &[(&str, i32)],
    ) -> Self {
        let field = |&(name, width, offset): &(&str, usize, usize)| {
            (
                name.to_owned(),
                Field {
                    width: Some(width),
                    offset,
                    address: offset,
                },
            )
        };
        Self {
            fields: fields.iter().map(field).collect(),
            sizes: sizes
                .iter()
                .map(|&(name, size)| (name.to_owned(), size))
                .collect(),
            constants: constants
                .iter()
                .map(|&(name, value)| (name.to_owned(), value))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Memory that starts at address 0.
    impl Memory for Vec<u8> {
        fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
            bytes.copy_from_slice(self.get(address..)?.get(..bytes.len())?);
            Some(())
        }
    }

    #[test]
    fn a_table_must_be_readable_and_end() {
        // The entries name "Flag", an unmapped string, and nothing.
        let mut memory = [0, 62, usize::MAX, 0].map(usize::to_ne_bytes).concat();
        memory.resize(128, 0);
        memory[62..66].copy_from_slice(b"Flag");
        let names_in = |start, stride| {
            let mut names = String::new();
            let table = Table {
                start,
                stride,
                name_column: 0,
            };
            table.for_each_entry(&memory, |name, _| {
                names += name;
                Some(())
            })?;
            Some(names)
        };
        assert_eq!(names_in(8, 8).as_deref(), Some("Flag"));
        for (start, stride) in [(0, 8), (8, 0), (8, 4096), (8, usize::MAX)] {
            assert_eq!(names_in(start, stride), None, "{start} {stride}");
        }
    }
}
