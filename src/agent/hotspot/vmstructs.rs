//! The tables in which HotSpot describes its own types.
//!
//! Each table is a constant array whose last entry has a null name. Exported variables tell where
//! the array is, how large an entry is, and where each column lies in an entry.

use std::ffi::{CStr, c_void};
use std::fmt;

use rustc_hash::FxHashMap;

use super::memory::{Memory, read, read_string};

/// Room for about as many fields, or types, as a JVM describes.
const USUAL_ENTRIES: usize = 1024;

/// How the names of the constants that we read begin.
const WANTED_CONSTANTS: [&[u8]; 3] = [b"frame::", b"ConstMethod::", b"_thread_blocked"];

/// A string literal of the JVM's, without its NUL.
type JvmLiteral = &'static [u8];

/// The name of something that this JVM does not export.
#[derive(Clone, Debug)]
pub struct Missing(String);

impl Missing {
    pub(super) fn new(name: impl Into<String>) -> Self {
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
    /// This is 1, 2, 4 or 8 bytes.
    width: usize,
}

impl IntField {
    /// Its value in `object`, as a signed number.
    pub(super) fn value_in(self, memory: &impl Memory, object: usize) -> Option<i64> {
        let address = object.checked_add(self.offset)?;
        Some(match self.width {
            1 => i8::from_ne_bytes(memory.array(address)?).into(),
            2 => i16::from_ne_bytes(memory.array(address)?).into(),
            4 => i32::from_ne_bytes(memory.array(address)?).into(),
            _ => i64::from_ne_bytes(memory.array(address)?),
        })
    }

    /// Its value in `object`, for a field of HotSpot's type `u2`.
    pub(super) fn u16_in(self, memory: &impl Memory, object: usize) -> Option<u16> {
        self.value_in(memory, object).map(|value| value as u16)
    }

    /// Reads it as a signed number, with no check of the address.
    ///
    /// # Safety
    /// `object` must be mapped memory as large and as aligned as the field's class.
    pub(super) unsafe fn read(self, object: usize) -> i64 {
        let address = object + self.offset;
        // SAFETY: the caller vouches for the address, and any bits make a valid integer.
        unsafe {
            match self.width {
                1 => read::<i8>(address).into(),
                2 => read::<i16>(address).into(),
                4 => read::<i32>(address).into(),
                _ => read::<i64>(address),
            }
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct FieldName {
    class: JvmLiteral,
    field: JvmLiteral,
}

/// What HotSpot's `VMStructEntry` says of a field.
struct VmStructEntry {
    type_name: JvmLiteral,
    /// Where an instance field lies in its object.
    offset: usize,
    /// Where a static field lies. This is 0 for an instance field.
    address: usize,
}

/// Fields are asked for by names that are spelled `Class::field`.
#[derive(Default)]
pub struct VmStructs {
    fields: FxHashMap<FieldName, VmStructEntry>,
    sizes: FxHashMap<JvmLiteral, usize>,
    constants: FxHashMap<JvmLiteral, i32>,
}

impl VmStructs {
    /// `None` if the JVM exports no tables, and so is not HotSpot.
    pub fn of_this_process() -> Option<Self> {
        let libjvm = Libjvm::find();
        Some(Self {
            fields: libjvm.read_fields()?,
            sizes: libjvm.read_sizes()?,
            constants: libjvm.read_constants()?,
        })
    }

    fn field(&self, name: &'static str) -> Result<&VmStructEntry, Missing> {
        let (class, field) = name.rsplit_once("::").ok_or_else(|| Missing::new(name))?;
        let key = FieldName {
            class: class.as_bytes(),
            field: field.as_bytes(),
        };
        self.fields.get(&key).ok_or_else(|| Missing::new(name))
    }

    pub fn offset(&self, name: &'static str) -> Result<usize, Missing> {
        self.field(name).map(|field| field.offset)
    }

    pub fn static_address(&self, name: &'static str) -> Result<usize, Missing> {
        match self.field(name)?.address {
            0 => Err(Missing::new(name)),
            address => Ok(address),
        }
    }

    pub fn int_field(&self, name: &'static str) -> Result<IntField, Missing> {
        let field = self.field(name)?;
        let type_name = field.type_name;
        let type_name = type_name.strip_prefix(b"volatile ").unwrap_or(type_name);
        let type_name = type_name.strip_prefix(b"const ").unwrap_or(type_name);
        // The table of types lacks `signed char`, which is as wide as `char`.
        let type_name = type_name.strip_prefix(b"signed ").unwrap_or(type_name);
        match self.sizes.get(type_name) {
            Some(&width @ (1 | 2 | 4 | 8)) => Ok(IntField {
                offset: field.offset,
                width,
            }),
            _ => Err(Missing::new(format!("the width of {name}"))),
        }
    }

    pub fn size_of(&self, class: &'static str) -> Result<usize, Missing> {
        let size = self.sizes.get(class.as_bytes());
        size.copied().ok_or_else(|| Missing::new(class))
    }

    /// Only the [`WANTED_CONSTANTS`] are known.
    pub fn constant(&self, name: &'static str) -> Result<i32, Missing> {
        let value = self.constants.get(name.as_bytes());
        value.copied().ok_or_else(|| Missing::new(name))
    }
}

/// A handle for `dlsym`. If it is null it stands for the global scope, where a statically linked
/// JVM is found.
struct Libjvm(*mut c_void);

/// The variables that describe one table.
struct TableVariables {
    array: &'static CStr,
    stride: &'static CStr,
    name_offset: &'static CStr,
}

/// An entry of a table, other than its last.
struct TableRow {
    address: usize,
    name: JvmLiteral,
}

impl Libjvm {
    fn find() -> Self {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: with RTLD_NOLOAD nothing is loaded and no constructor runs.
        Self(unsafe { libc::dlopen(c"libjvm.so".as_ptr(), flags) })
    }

    fn read_fields(&self) -> Option<FxHashMap<FieldName, VmStructEntry>> {
        let name_column = self.variable(c"gHotSpotVMStructEntryFieldNameOffset")?;
        let type_column = self.variable(c"gHotSpotVMStructEntryTypeStringOffset")?;
        let offset_column = self.variable(c"gHotSpotVMStructEntryOffsetOffset")?;
        let address_column = self.variable(c"gHotSpotVMStructEntryAddressOffset")?;
        let rows = self.rows(TableVariables {
            array: c"gHotSpotVMStructs",
            stride: c"gHotSpotVMStructEntryArrayStride",
            name_offset: c"gHotSpotVMStructEntryTypeNameOffset",
        })?;
        let mut fields = FxHashMap::default();
        fields.reserve(USUAL_ENTRIES);
        for row in rows {
            let name = FieldName {
                class: row.name,
                // SAFETY: this column holds a literal.
                field: unsafe { read_string(row.address + name_column) }?,
            };
            let entry = VmStructEntry {
                // SAFETY: this column holds a literal, or null.
                type_name: unsafe { read_string(row.address + type_column) }.unwrap_or_default(),
                // SAFETY: this column holds a `uint64_t`.
                offset: unsafe { read(row.address + offset_column) },
                // SAFETY: this column holds a pointer.
                address: unsafe { read(row.address + address_column) },
            };
            fields.insert(name, entry);
        }
        Some(fields)
    }

    fn read_sizes(&self) -> Option<FxHashMap<JvmLiteral, usize>> {
        let size_column = self.variable(c"gHotSpotVMTypeEntrySizeOffset")?;
        let rows = self.rows(TableVariables {
            array: c"gHotSpotVMTypes",
            stride: c"gHotSpotVMTypeEntryArrayStride",
            name_offset: c"gHotSpotVMTypeEntryTypeNameOffset",
        })?;
        let mut sizes = FxHashMap::default();
        sizes.reserve(USUAL_ENTRIES);
        for row in rows {
            // SAFETY: this column holds a `uint64_t`.
            let size = unsafe { read(row.address + size_column) };
            sizes.insert(row.name, size);
        }
        Some(sizes)
    }

    fn read_constants(&self) -> Option<FxHashMap<JvmLiteral, i32>> {
        let value_column = self.variable(c"gHotSpotVMIntConstantEntryValueOffset")?;
        let rows = self.rows(TableVariables {
            array: c"gHotSpotVMIntConstants",
            stride: c"gHotSpotVMIntConstantEntryArrayStride",
            name_offset: c"gHotSpotVMIntConstantEntryNameOffset",
        })?;
        let mut constants = FxHashMap::default();
        for row in rows {
            if WANTED_CONSTANTS
                .iter()
                .any(|start| row.name.starts_with(start))
            {
                // SAFETY: this column holds an `int32_t`.
                let value = unsafe { read(row.address + value_column) };
                constants.insert(row.name, value);
            }
        }
        Some(constants)
    }

    fn rows(&self, variables: TableVariables) -> Option<impl Iterator<Item = TableRow>> {
        let array = self.variable(variables.array)?;
        let stride = self.variable(variables.stride)?;
        let name_column = self.variable(variables.name_offset)?;
        if array == 0 {
            return None;
        }
        Some((0..).map_while(move |position| {
            let address = array + position * stride;
            // SAFETY: no earlier entry had a null name, so this one is still inside the array. The
            // column holds a literal, or null.
            let name = unsafe { read_string(address + name_column) }?;
            Some(TableRow { address, name })
        }))
    }

    /// The value of one of the variables whose names start with `gHotSpotVM`.
    fn variable(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle came from `dlopen` or is null, and the name ends in a NUL.
        let variable = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        // SAFETY: each of those variables has 64 bits, and never changes.
        unsafe { variable.cast::<usize>().as_ref() }.copied()
    }
}
