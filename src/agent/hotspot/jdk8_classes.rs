//! A class's methods, read straight from JDK 8's metadata.
//!
//! JVMTI would give each method a `jmethodID`, and JDK 8 searches all of a loader's ids whenever it makes or checks
//! one. For 200,000 methods that takes most of a minute, and it slows JNI in that loader for good.

use super::flags::Flags;
use super::read;
use super::vmstructs::{IntField, Missing, VmStructs};
use crate::agent::jvmti::{Class, Jvmti};

const WORD: usize = size_of::<usize>();

/// Names are in modified UTF-8.
#[derive(Default)]
pub struct RawMethod {
    pub address: u64,
    pub bytecodes: u64,
    pub size: u32,
    pub name: Vec<u8>,
    pub descriptor: Vec<u8>,
    packed_lines: Vec<u8>,
}

pub struct Jdk8Classes {
    /// The variable that says where a `java.lang.Class` holds its `Klass*`.
    klass_offset: usize,
    methods: usize,
    array_length: IntField,
    array_data: usize,
    constant_part: usize,
    constant_part_size: usize,
    constant_part_words: IntField,
    code_size: IntField,
    flags: IntField,
    has_lines: i64,
    pool: usize,
    pool_size: usize,
    name_index: IntField,
    descriptor_index: IntField,
    symbol_length: IntField,
    symbol_body: usize,
}

impl Jdk8Classes {
    pub(super) fn probe(structs: &VmStructs, flags: &Flags) -> Result<Self, Missing> {
        if flags.checks_field_ids() {
            return Err(Missing("unchecked JNI fields".to_owned()));
        }
        Ok(Self {
            klass_offset: structs.address("java_lang_Class::_klass_offset")?,
            methods: structs.offset("InstanceKlass::_methods")?,
            array_length: structs.int("Array<Klass*>::_length")?,
            array_data: structs.offset("Array<Method*>::_data")?,
            constant_part: structs.offset("Method::_constMethod")?,
            constant_part_size: structs.size_of("ConstMethod")?,
            constant_part_words: structs.int("ConstMethod::_constMethod_size")?,
            code_size: structs.int("ConstMethod::_code_size")?,
            flags: structs.int("ConstMethod::_flags")?,
            has_lines: structs.constant("ConstMethod::_has_linenumber_table")?.into(),
            pool: structs.offset("ConstMethod::_constants")?,
            pool_size: structs.size_of("ConstantPool")?,
            name_index: structs.int("ConstMethod::_name_index")?,
            descriptor_index: structs.int("ConstMethod::_signature_index")?,
            symbol_length: structs.int("Symbol::_length")?,
            symbol_body: structs.offset("Symbol::_body")?,
        })
    }

    /// Visits nothing for a class that is not prepared yet, and stops early if it is redefined meanwhile.
    pub fn for_each_method(&self, jvm: Jvmti, class: Class, mut visit: impl FnMut(&RawMethod)) -> Option<()> {
        if !jvm.is_prepared(class) {
            return None;
        }
        // SAFETY: the JVM set this variable as it started, and `probe` saw that this is JDK 8 and checks no field ids.
        // A prepared class has an InstanceKlass, which lasts while we hold the class.
        let methods = unsafe { jvm.hidden_long_field(class, read::<u32>(self.klass_offset))? as usize + self.methods };
        // SAFETY: as above.
        let array = unsafe { read::<usize>(methods) };
        // A live class's metadata stays mapped, even what a redefinition frees. Freed memory may hold anything, so a
        // value is used only if the class still had these methods after we read it.
        // SAFETY: as above.
        let checked = |value: usize| (unsafe { read::<usize>(methods) } == array).then_some(value);

        let mut method = RawMethod::default();
        // SAFETY: each address comes from checked values, and so lies in the class's metadata.
        unsafe {
            for position in 0..checked(self.array_length.read(array) as usize)? {
                self.read_method(checked(read(array + self.array_data + WORD * position))?, &checked, &mut method)?;
                visit(&method);
            }
        }
        Some(())
    }

    /// # Safety
    /// `address` must be a `Method*` of a live class, and `checked` must refuse values once it may have been freed.
    unsafe fn read_method(
        &self,
        address: usize,
        checked: &impl Fn(usize) -> Option<usize>,
        method: &mut RawMethod,
    ) -> Option<()> {
        // SAFETY: each address comes from checked values. Symbols are not metadata, but a redefinition keeps the names
        // of the methods that remain, and those of others go only in a collection after the one that frees the method.
        unsafe {
            let part = checked(read(address + self.constant_part))?;
            let short = |field: IntField, object| checked((field.read(object) as u16).into());
            let copy = |bytes: std::ops::Range<usize>, out: &mut Vec<u8>| {
                out.clear();
                out.extend(bytes.map(|byte| read::<u8>(byte)));
            };
            let entries = checked(read(part + self.pool))? + self.pool_size;
            for (index, out) in [(self.name_index, &mut method.name), (self.descriptor_index, &mut method.descriptor)] {
                let symbol = checked(read(entries + WORD * short(index, part)?))?;
                let body = symbol + self.symbol_body;
                copy(body..body + short(self.symbol_length, symbol)?, out);
            }
            let (bytecodes, size) = (part + self.constant_part_size, short(self.code_size, part)?);
            let words =
                if self.flags.read(part) & self.has_lines != 0 { self.constant_part_words.read(part) } else { 0 };
            copy(bytecodes + size..part + WORD * checked(words as usize)?, &mut method.packed_lines);
            (method.address, method.bytecodes, method.size) = (checked(address)? as u64, bytecodes as u64, size as u32);
        }
        Some(())
    }
}

impl RawMethod {
    /// Adds its pairs of bytecode index and line to `table`, in the order of its class file.
    pub fn append_lines(&self, table: &mut Vec<(u32, u32)>) {
        let (mut bytes, mut last) = (self.packed_lines.iter().map(|&byte| u32::from(byte)), (0u32, 0u32));
        let mut next_step = || match bytes.next()? {
            0 => None,
            0xff => Some((signed(&mut bytes)?, signed(&mut bytes)?)),
            both => Some((both >> 3, both & 7)),
        };
        while let Some(step) = next_step() {
            last = (last.0.wrapping_add(step.0), last.1.wrapping_add(step.1));
            table.push(last);
        }
    }
}

/// Pack200's UNSIGNED5, with the sign in the lowest bit.
fn signed(bytes: &mut impl Iterator<Item = u32>) -> Option<u32> {
    let mut sum = 0u32;
    for position in 0..5 {
        let byte = bytes.next()?;
        sum = sum.wrapping_add(byte << (6 * position));
        if byte < 192 {
            break;
        }
    }
    Some((sum >> 1) ^ (sum & 1).wrapping_neg())
}
