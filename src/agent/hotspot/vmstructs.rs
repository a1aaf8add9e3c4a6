//! The tables in which HotSpot describes its own types.

use std::ffi::{CStr, c_void};
use std::fmt;

use rustc_hash::FxHashMap;

use super::memory::Memory;
use super::{read, read_string};

/// The name of something that this JVM does not export.
#[derive(Clone, Debug)]
pub struct Missing(pub String);

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "this JVM does not export {}", self.0)
    }
}

/// An integer field, whose width differs between releases.
#[derive(Clone, Copy, Debug)]
pub struct IntField {
    offset: usize,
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

    /// The same for a field of HotSpot's type `u2`.
    pub(super) fn u16_in(self, memory: &impl Memory, object: usize) -> Option<u16> {
        self.value_in(memory, object).map(|value| value as u16)
    }

    /// Reads it as a signed number.
    ///
    /// # Safety
    /// `object` must be mapped memory as large and as aligned as the field's class.
    pub unsafe fn read(self, object: usize) -> i64 {
        let address = object + self.offset;
        // SAFETY: guaranteed by the caller; any bits make a valid integer.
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

struct Field {
    type_name: &'static [u8],
    offset: usize,
    /// Of a static field.
    address: usize,
}

#[derive(Default)]
pub struct VmStructs {
    fields: FxHashMap<(&'static [u8], &'static [u8]), Field>,
    sizes: FxHashMap<&'static [u8], usize>,
    constants: FxHashMap<&'static [u8], i32>,
}

impl VmStructs {
    /// `None` if the JVM exports no tables, and so is not HotSpot.
    pub fn of_this_process() -> Option<Self> {
        // SAFETY: with RTLD_NOLOAD nothing is loaded and no constructor runs.
        let library =
            unsafe { libc::dlopen(c"libjvm.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        // SAFETY: the handle is libjvm's. If null it stands for the global scope, where a static
        // JVM is found.
        unsafe { Self::parse(library) }
    }

    /// # Safety
    /// `library` must be a handle for `dlsym` whose `gHotSpotVM*` symbols, if any, are HotSpot's.
    unsafe fn parse(library: *mut c_void) -> Option<Self> {
        // SAFETY: each of these symbols is a 64-bit variable. Each table is a constant array with
        // the stated stride and offsets, ended by an entry with a null name, and its strings are
        // literals.
        unsafe {
            let variable = |name: &CStr| {
                libc::dlsym(library, name.as_ptr())
                    .cast::<usize>()
                    .as_ref()
                    .copied()
            };
            let entries = |table: &CStr, stride: &CStr, name: &CStr| {
                let (start, stride, name) = (
                    variable(table).filter(|&start| start != 0)?,
                    variable(stride)?,
                    variable(name)?,
                );
                Some(
                    (0..)
                        .map(move |n| start + n * stride)
                        .map_while(move |entry| Some((entry, read_string(entry + name)?))),
                )
            };
            let mut structs = Self::default();

            let name = variable(c"gHotSpotVMStructEntryFieldNameOffset")?;
            let type_name = variable(c"gHotSpotVMStructEntryTypeStringOffset")?;
            let offset = variable(c"gHotSpotVMStructEntryOffsetOffset")?;
            let address = variable(c"gHotSpotVMStructEntryAddressOffset")?;
            structs.fields.reserve(1024);
            for (entry, class) in entries(
                c"gHotSpotVMStructs",
                c"gHotSpotVMStructEntryArrayStride",
                c"gHotSpotVMStructEntryTypeNameOffset",
            )? {
                let type_name = read_string(entry + type_name).unwrap_or_default();
                let field = Field {
                    type_name,
                    offset: read(entry + offset),
                    address: read(entry + address),
                };
                structs
                    .fields
                    .insert((class, read_string(entry + name)?), field);
            }

            let size = variable(c"gHotSpotVMTypeEntrySizeOffset")?;
            let types = entries(
                c"gHotSpotVMTypes",
                c"gHotSpotVMTypeEntryArrayStride",
                c"gHotSpotVMTypeEntryTypeNameOffset",
            )?;
            structs.sizes.reserve(1024);
            structs
                .sizes
                .extend(types.map(|(entry, name)| (name, read::<usize>(entry + size))));

            let value = variable(c"gHotSpotVMIntConstantEntryValueOffset")?;
            let constants = entries(
                c"gHotSpotVMIntConstants",
                c"gHotSpotVMIntConstantEntryArrayStride",
                c"gHotSpotVMIntConstantEntryNameOffset",
            )?;
            let wanted = constants.filter(|(_, name)| {
                name.starts_with(b"frame::") || name.starts_with(b"ConstMethod::")
            });
            structs
                .constants
                .extend(wanted.map(|(entry, name)| (name, read::<i32>(entry + value))));
            Some(structs)
        }
    }

    /// `name` is spelled `Class::field`.
    fn field(&self, name: &'static str) -> Result<&Field, Missing> {
        let key = name
            .rsplit_once("::")
            .map(|(class, field)| (class.as_bytes(), field.as_bytes()));
        key.and_then(|key| self.fields.get(&key))
            .ok_or_else(|| Missing(name.to_owned()))
    }

    pub fn offset(&self, name: &'static str) -> Result<usize, Missing> {
        self.field(name).map(|field| field.offset)
    }

    /// The address of a static field.
    pub fn address(&self, name: &'static str) -> Result<usize, Missing> {
        Some(self.field(name)?.address)
            .filter(|&address| address != 0)
            .ok_or_else(|| Missing(name.to_owned()))
    }

    pub fn int(&self, name: &'static str) -> Result<IntField, Missing> {
        let field = self.field(name)?;
        let type_name = field
            .type_name
            .strip_prefix(b"volatile ")
            .unwrap_or(field.type_name);
        // The table of types lacks `signed char`, which is as wide as `char`.
        match self
            .sizes
            .get(type_name.strip_prefix(b"signed ").unwrap_or(type_name))
        {
            Some(&width @ (1 | 2 | 4 | 8)) => Ok(IntField {
                offset: field.offset,
                width,
            }),
            _ => Err(Missing(format!("the width of {name}"))),
        }
    }

    pub fn size_of(&self, class: &'static str) -> Result<usize, Missing> {
        self.sizes
            .get(class.as_bytes())
            .copied()
            .ok_or_else(|| Missing(class.to_owned()))
    }

    /// A constant of `frame` or `ConstMethod`.
    pub fn constant(&self, name: &'static str) -> Result<i32, Missing> {
        self.constants
            .get(name.as_bytes())
            .copied()
            .ok_or_else(|| Missing(name.to_owned()))
    }
}
