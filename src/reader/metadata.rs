//! A method's names and lines, read from the JVM's metadata with no `jmethodID` involved.
//!
//! A `Method` points to its `ConstMethod`, which its bytecodes and then its line table follow.
//! Names are indexes into a `ConstantPool`, whose entries follow its header and point to `Symbol`s.

use super::compressed::{CompressedLines, Unsigned5};
use super::method_info::{MethodInfo, from_modified_utf8};
use crate::base::Address;
use crate::formats::meta::LineStart;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// A `ConstMethod` of this many bytes or more was not read from a real one.
const IMPOSSIBLE_SIZE: usize = 1 << 22;
/// As an index into a constant pool, this stands for no entry.
const NO_ENTRY: u16 = 0;

/// The addresses that an interpreted frame of a method holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct MethodLocation {
    /// The method's `Method*`.
    pub method: Address,
    pub bytecodes: Address,
    pub code_size: u32,
}

/// A method as the JVM stores it. Its names are in modified UTF-8.
#[derive(Default)]
pub struct RawMethod {
    pub location: MethodLocation,
    /// The method has a receiver, a parameter or a local variable.
    pub has_locals: bool,
    name: Vec<u8>,
    signature: Vec<u8>,
    compressed_lines: Vec<u8>,
    number_form: Unsigned5,
}

impl RawMethod {
    pub fn copy_name_and_descriptor(&self, info: &mut MethodInfo) {
        let name = from_modified_utf8(&self.name);
        let descriptor = from_modified_utf8(&self.signature);
        info.set_name_and_descriptor(&name, &descriptor);
    }

    /// The entries of the method's line table, in the order of the class file.
    pub fn lines(&self) -> impl Iterator<Item = LineStart> {
        CompressedLines::new(&self.compressed_lines, self.number_form)
    }

    /// Whether the names look like a method's. What was read from any other memory hardly ever does.
    pub fn is_credible(&self) -> bool {
        let is_name = !self.name.is_empty() && !self.name.contains(&0);
        is_name && self.signature.starts_with(b"(") && self.signature.contains(&b')')
    }
}

/// A class as the JVM stores it. Its names are in modified UTF-8.
#[derive(Default)]
pub struct RawClass {
    pub name: Vec<u8>,
    /// Empty if the class names none.
    pub source_file: Vec<u8>,
}

/// Which object holds the index of the name of a class's source file.
#[derive(Clone, Copy)]
enum SourceFileField {
    InClass(IntField),
    /// The constant pool has held the index since JDK 15.
    InConstantPool(IntField),
}

impl SourceFileField {
    fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        if let Ok(field) = structs.int_field("InstanceKlass::_source_file_name_index") {
            return Ok(Self::InClass(field));
        }
        let field = structs.int_field("ConstantPool::_source_file_name_index")?;
        Ok(Self::InConstantPool(field))
    }
}

/// Where HotSpot keeps a method's names and bytecodes. A `usize` here is an offset, unless it is a
/// size.
#[derive(Clone)]
pub struct MethodNames {
    // A field of a `Method`.
    const_method: usize,

    // Fields of a `ConstMethod`.
    const_method_header_size: usize,
    code_size: IntField,
    constants: usize,
    name_index: IntField,
    signature_index: IntField,

    pool_header_size: usize,

    // Fields of a `Symbol`.
    symbol_length: IntField,
    symbol_body: usize,
}

impl MethodNames {
    pub fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            const_method: structs.offset("Method::_constMethod")?,
            const_method_header_size: structs.size_of("ConstMethod")?,
            code_size: structs.int_field("ConstMethod::_code_size")?,
            constants: structs.offset("ConstMethod::_constants")?,
            name_index: structs.int_field("ConstMethod::_name_index")?,
            signature_index: structs.int_field("ConstMethod::_signature_index")?,
            pool_header_size: structs.size_of("ConstantPool")?,
            symbol_length: structs.int_field("Symbol::_length")?,
            symbol_body: structs.offset("Symbol::_body")?,
        })
    }

    /// Fills `method`, apart from its lines, from the `Method` at `address`. Returns the address of
    /// its `ConstMethod`.
    pub fn read(
        &self,
        memory: &impl Memory,
        address: usize,
        method: &mut RawMethod,
    ) -> Option<usize> {
        let const_method = memory.pointer(address, self.const_method)?;
        let pool = memory.pointer(const_method, self.constants)?;
        let name_index = self.name_index.u16_in(memory, const_method)?;
        self.read_pool_symbol(memory, pool, name_index, &mut method.name)?;
        let signature_index = self.signature_index.u16_in(memory, const_method)?;
        self.read_pool_symbol(memory, pool, signature_index, &mut method.signature)?;

        // The reads above succeeded, so the address is too low for the sum to overflow.
        method.location = MethodLocation {
            method: Address::from_usize(address),
            bytecodes: Address::from_usize(const_method + self.const_method_header_size),
            code_size: self.code_size.u16_in(memory, const_method)?.into(),
        };
        Some(const_method)
    }

    fn read_pool_symbol(
        &self,
        memory: &impl Memory,
        pool: usize,
        index: u16,
        text: &mut Vec<u8>,
    ) -> Option<()> {
        let symbol = memory.pointer(pool, self.pool_header_size + WORD * usize::from(index))?;
        self.read_symbol(memory, symbol, text)
    }

    fn read_symbol(&self, memory: &impl Memory, symbol: usize, text: &mut Vec<u8>) -> Option<()> {
        let length = self.symbol_length.u16_in(memory, symbol)?;
        let body = symbol + self.symbol_body;
        memory.copy_range(body..body + usize::from(length), text)
    }
}

/// Where HotSpot keeps a method's lines and its class.
#[derive(Clone)]
pub struct MetadataLayout {
    names: MethodNames,

    // Fields of a `ConstMethod`.
    const_method_words: IntField,
    max_locals: IntField,
    flags: IntField,
    /// The bit in `flags` that says whether a line table follows the bytecodes.
    has_linenumber_table: i64,
    number_form: Unsigned5,

    pool_holder: usize,

    // Fields of an `InstanceKlass`.
    class_name: usize,
    class_constants: usize,
    source_file_name_index: SourceFileField,
}

impl MetadataLayout {
    pub fn probe(structs: &VmStructs, release: u32) -> Result<Self, Missing> {
        Ok(Self {
            names: MethodNames::probe(structs)?,
            const_method_words: structs.int_field("ConstMethod::_constMethod_size")?,
            max_locals: structs.int_field("ConstMethod::_max_locals")?,
            flags: structs
                .int_field("ConstMethod::_flags")
                .or_else(|_| structs.int_field("ConstMethod::_flags._flags"))?,
            has_linenumber_table: structs
                .constant("ConstMethod::_has_linenumber_table")
                .or_else(|_| structs.constant("ConstMethodFlags::_misc_has_linenumber_table"))?
                .into(),
            number_form: Unsigned5::of_release(release),
            pool_holder: structs.offset("ConstantPool::_pool_holder")?,
            class_name: structs.offset("Klass::_name")?,
            class_constants: structs.offset("InstanceKlass::_constants")?,
            source_file_name_index: SourceFileField::probe(structs)?,
        })
    }

    /// Fills `method` from the `Method` at `address`.
    pub fn read_method(
        &self,
        memory: &impl Memory,
        address: usize,
        method: &mut RawMethod,
    ) -> Option<()> {
        let const_method = self.names.read(memory, address, method)?;
        method.has_locals = self.max_locals.u16_in(memory, const_method)? > 0;
        method.number_form = self.number_form;
        method.compressed_lines.clear();
        if self.flags.value_in(memory, const_method)? & self.has_linenumber_table != 0 {
            // Nothing tells the table's length, so we copy all the rest of the `ConstMethod`.
            let start = method.location.bytecodes.to_usize() + method.location.code_size as usize;
            let end = const_method + self.const_method_size(memory, const_method)?;
            memory.copy_range(start..end, &mut method.compressed_lines)?;
        }
        Some(())
    }

    fn const_method_size(&self, memory: &impl Memory, const_method: usize) -> Option<usize> {
        let words = self.const_method_words.value_in(memory, const_method)?;
        let size = usize::try_from(words).ok()?.checked_mul(WORD)?;
        (size < IMPOSSIBLE_SIZE).then_some(size)
    }

    /// The `InstanceKlass` that declares the `Method` at `address`.
    pub fn holder_of(&self, memory: &impl Memory, address: usize) -> Option<usize> {
        let const_method = memory.pointer(address, self.names.const_method)?;
        let pool = memory.pointer(const_method, self.names.constants)?;
        memory.pointer(pool, self.pool_holder)
    }

    /// Reads the `InstanceKlass` at `address`.
    pub fn read_class(&self, memory: &impl Memory, address: usize) -> Option<RawClass> {
        let mut class = RawClass::default();
        let name = memory.pointer(address, self.class_name)?;
        self.names.read_symbol(memory, name, &mut class.name)?;
        let pool = memory.pointer(address, self.class_constants)?;
        let file_index = match self.source_file_name_index {
            SourceFileField::InClass(field) => field.u16_in(memory, address)?,
            SourceFileField::InConstantPool(field) => field.u16_in(memory, pool)?,
        };
        if file_index != NO_ENTRY {
            self.names
                .read_pool_symbol(memory, pool, file_index, &mut class.source_file)?;
        }
        Some(class)
    }
}

impl RawClass {
    pub fn copy_name_and_file(&self, info: &mut MethodInfo) {
        info.set_class(
            &from_modified_utf8(&self.name),
            &from_modified_utf8(&self.source_file),
        );
    }
}
