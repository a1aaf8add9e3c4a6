//! A method's names and lines, read from the metadata of JDK 8 to 17 with no `jmethodID` involved.

use super::memory::Memory;
use super::vmstructs::{IntField, Missing, VmStructs};

const WORD: usize = size_of::<usize>();
/// A `ConstMethod` of this many bytes or more was not read from a real one.
const IMPOSSIBLE_SIZE: usize = 1 << 22;

// A line table is a series of steps in bytecode index and line. Most take one byte, with the line's
// in its low bits.
const END_OF_LINES: u8 = 0;
const LONG_STEP_FOLLOWS: u8 = 0xff;
const LINE_BITS: u8 = 3;

// The JVM compresses numbers by Pack200's UNSIGNED5. A byte below `LAST_BYTES` ends the number.
const LAST_BYTES: u8 = 192;
const BITS_PER_BYTE: u32 = 6;
const MOST_BYTES: u32 = 5;

/// Names are in modified UTF-8.
#[derive(Default)]
pub struct RawMethod {
    /// Its `Method*`.
    pub address: u64,
    pub bytecodes: u64,
    pub size: u32,
    pub name: Vec<u8>,
    pub descriptor: Vec<u8>,
    packed_lines: Vec<u8>,
}

/// Names are in modified UTF-8.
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
    /// From JDK 15 on.
    InConstantPool(IntField),
}

/// Where HotSpot keeps what we read. A `Method` points to its `ConstMethod`, which its bytecodes
/// and then its line table follow. Names are indexes into a `ConstantPool`, whose entries follow
/// its header and point to `Symbol`s.
#[derive(Clone)]
pub struct MetadataLayout {
    const_method: usize,
    const_method_header_size: usize,
    const_method_words: IntField,
    code_size: IntField,
    flags: IntField,
    has_linenumber_table: i64,
    constants: usize,
    name_index: IntField,
    signature_index: IntField,
    pool_header_size: usize,
    pool_holder: usize,
    class_name: usize,
    class_constants: usize,
    source_file_name_index: SourceFileField,
    symbol_length: IntField,
    symbol_body: usize,
}

impl MetadataLayout {
    pub(super) fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            const_method: structs.offset("Method::_constMethod")?,
            const_method_header_size: structs.size_of("ConstMethod")?,
            const_method_words: structs.int("ConstMethod::_constMethod_size")?,
            code_size: structs.int("ConstMethod::_code_size")?,
            flags: structs.int("ConstMethod::_flags")?,
            has_linenumber_table: structs
                .constant("ConstMethod::_has_linenumber_table")?
                .into(),
            constants: structs.offset("ConstMethod::_constants")?,
            name_index: structs.int("ConstMethod::_name_index")?,
            signature_index: structs.int("ConstMethod::_signature_index")?,
            pool_header_size: structs.size_of("ConstantPool")?,
            pool_holder: structs.offset("ConstantPool::_pool_holder")?,
            class_name: structs.offset("Klass::_name")?,
            class_constants: structs.offset("InstanceKlass::_constants")?,
            source_file_name_index: match structs.int("InstanceKlass::_source_file_name_index") {
                Ok(field) => SourceFileField::InClass(field),
                Err(_) => SourceFileField::InConstantPool(
                    structs.int("ConstantPool::_source_file_name_index")?,
                ),
            },
            symbol_length: structs.int("Symbol::_length")?,
            symbol_body: structs.offset("Symbol::_body")?,
        })
    }

    /// Fills `method` from the `Method` at `address`.
    pub(super) fn read_method(
        &self,
        memory: &impl Memory,
        address: usize,
        method: &mut RawMethod,
    ) -> Option<()> {
        let const_method = memory.pointer(address, self.const_method)?;
        let pool = memory.pointer(const_method, self.constants)?;
        self.read_pool_entry(
            memory,
            pool,
            self.name_index.u16_in(memory, const_method)?,
            &mut method.name,
        )?;
        let signature_index = self.signature_index.u16_in(memory, const_method)?;
        self.read_pool_entry(memory, pool, signature_index, &mut method.descriptor)?;

        // The reads above succeeded, so the address is too low for these sums to overflow.
        let bytecodes = const_method + self.const_method_header_size;
        let code_size = self.code_size.u16_in(memory, const_method)?;
        method.packed_lines.clear();
        if self.flags.value_in(memory, const_method)? & self.has_linenumber_table != 0 {
            let words =
                usize::try_from(self.const_method_words.value_in(memory, const_method)?).ok()?;
            let size = words
                .checked_mul(WORD)
                .filter(|&size| size < IMPOSSIBLE_SIZE)?;
            memory.copy_range(
                bytecodes + usize::from(code_size)..const_method + size,
                &mut method.packed_lines,
            )?;
        }
        method.address = address as u64;
        method.bytecodes = bytecodes as u64;
        method.size = code_size.into();
        Some(())
    }

    /// The `InstanceKlass` that declares the `Method` at `address`.
    pub(super) fn holder_of(&self, memory: &impl Memory, address: usize) -> Option<usize> {
        let const_method = memory.pointer(address, self.const_method)?;
        let pool = memory.pointer(const_method, self.constants)?;
        memory.pointer(pool, self.pool_holder)
    }

    /// Fills `class` from the `InstanceKlass` at `address`.
    pub(super) fn read_class(
        &self,
        memory: &impl Memory,
        address: usize,
        class: &mut RawClass,
    ) -> Option<()> {
        self.read_symbol(
            memory,
            memory.pointer(address, self.class_name)?,
            &mut class.name,
        )?;
        class.source_file.clear();
        let pool = memory.pointer(address, self.class_constants)?;
        let file_index = match self.source_file_name_index {
            SourceFileField::InClass(field) => field.u16_in(memory, address)?,
            SourceFileField::InConstantPool(field) => field.u16_in(memory, pool)?,
        };
        if file_index != 0 {
            self.read_pool_entry(memory, pool, file_index, &mut class.source_file)?;
        }
        Some(())
    }

    fn read_pool_entry(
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

impl RawMethod {
    /// Adds its pairs of bytecode index and line to `table`, in ascending order.
    pub fn append_lines(&self, table: &mut Vec<(u32, u32)>) {
        let first = table.len();
        let mut bytes = &self.packed_lines[..];
        let mut bci = 0u32;
        let mut line = 0u32;
        while let Some((bci_step, line_step)) = next_line_step(&mut bytes) {
            bci = bci.wrapping_add_signed(bci_step);
            line = line.wrapping_add_signed(line_step);
            table.push((bci, line));
        }
        table[first..].sort_by_key(|&(bci, _)| bci);
    }
}

fn next_line_step(bytes: &mut &[u8]) -> Option<(i32, i32)> {
    match *bytes.split_off_first()? {
        END_OF_LINES => None,
        LONG_STEP_FOLLOWS => Some((next_signed(bytes)?, next_signed(bytes)?)),
        both => Some((
            (both >> LINE_BITS).into(),
            (both & ((1 << LINE_BITS) - 1)).into(),
        )),
    }
}

fn next_signed(bytes: &mut &[u8]) -> Option<i32> {
    next_unsigned(bytes).map(crate::base::bytes::from_zigzag)
}

/// Takes one compressed number off the front of `bytes`.
pub(super) fn next_unsigned(bytes: &mut &[u8]) -> Option<u32> {
    let mut sum = 0u32;
    for position in 0..MOST_BYTES {
        let byte = *bytes.split_off_first()?;
        sum = sum.wrapping_add(u32::from(byte) << (BITS_PER_BYTE * position));
        if byte < LAST_BYTES {
            break;
        }
    }
    Some(sum)
}
