//! Adding calls to the methods of a Java class file. Chapter 4 of the JVM specification has the format.
//!
//! Whatever is not about the changed code is copied byte for byte. A library that parses a whole class and writes it anew could
//! change what it does not know, in an application that is running.

mod code;
mod frames;
mod pool;

use std::ops::Range;

pub use code::{Insertion, Placement, opcode};
pub use pool::Pool;

use crate::base::bytes::Cursor;

const MAGIC: u32 = 0xcafe_babe;
const VERSION_OF_JAVA_8: u16 = 52;
/// The magic number and the version come before the constant pool.
const POOL_START: usize = 8;

const ACC_PUBLIC: u16 = 0x1;
const ACC_STATIC: u16 = 0x8;
const ACC_FINAL: u16 = 0x10;
const ACC_NATIVE: u16 = 0x100;
const ACC_SYNTHETIC: u16 = 0x1000;

/// Why a method is left as it is.
pub type Refusal = &'static str;
pub const MALFORMED: Refusal = "its class file has a form that jitprof does not know";

pub struct ClassFile<'a> {
    bytes: &'a [u8],
    pub pool: Pool<'a>,
    pool_end: usize,
    own_class: u16,
    /// Only those that have code.
    pub methods: Vec<Method<'a>>,
    /// The new contents of some methods' `Code` attributes.
    changes: Vec<(Range<usize>, Vec<u8>)>,
}

#[derive(Clone)]
pub struct Method<'a> {
    flags: u16,
    pub name: &'a [u8],
    pub descriptor: &'a [u8],
    /// Where the contents of its `Code` attribute are.
    code: Range<usize>,
}

impl Method<'_> {
    pub fn is_static(&self) -> bool {
        self.flags & ACC_STATIC != 0
    }
    /// Whether the source has it, as a method that is no constructor or initialiser.
    pub fn is_ordinary(&self) -> bool {
        self.flags & ACC_SYNTHETIC == 0 && !self.name.starts_with(b"<")
    }
}

impl<'a> ClassFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor::with_order(bytes, true);
        let position = |cursor: &Cursor| bytes.len() - cursor.rest().len();
        cursor.u32().filter(|&magic| magic == MAGIC)?;
        let _version = cursor.u32()?;
        let pool = Pool::parse(&mut cursor)?;
        let pool_end = position(&cursor);
        let [_flags, own_class, _super_class, interface_count] = numbers(&mut cursor)?;
        cursor.take(2 * u64::from(interface_count))?;

        let mut methods = Vec::new();
        // Fields come first. They have the form of methods, and no code.
        for is_method in [false, true] {
            for _ in 0..cursor.u16()? {
                let [flags, name, descriptor] = numbers(&mut cursor)?;
                for _ in 0..cursor.u16()? {
                    let (attribute, contents) = attribute(&mut cursor)?;
                    if is_method && pool.text(attribute)? == b"Code" {
                        let end = position(&cursor);
                        methods.push(Method {
                            flags,
                            name: pool.text(name)?,
                            descriptor: pool.text(descriptor)?,
                            code: end - contents.len()..end,
                        });
                    }
                }
            }
        }
        Some(Self {
            bytes,
            pool,
            pool_end,
            own_class,
            methods,
            changes: Vec::new(),
        })
    }

    /// A method can be changed once, and must be ordinary.
    pub fn insert(&mut self, method: &Method, insertion: &Insertion) -> Result<(), Refusal> {
        let code = code::rewritten(
            &self.bytes[method.code.clone()],
            method,
            self.own_class,
            &mut self.pool,
            insertion,
        )?;
        self.changes.push((method.code.clone(), code));
        Ok(())
    }

    /// `None` if nothing has changed.
    pub fn finish(mut self) -> Result<Option<Vec<u8>>, Refusal> {
        if self.changes.is_empty() {
            return Ok(None);
        }
        let mut file = self.bytes[..POOL_START].to_vec();
        self.pool
            .write(&mut file)
            .ok_or("its class has too many constants")?;
        self.changes.sort_by_key(|(old, _)| old.start);
        let mut copied = self.pool_end;
        for (old, new) in &self.changes {
            file.extend(&self.bytes[copied..old.start - size_of::<u32>()]);
            put_sized(&mut file, new);
            copied = old.end;
        }
        file.extend(&self.bytes[copied..]);
        Ok(Some(file))
    }
}

/// A public class whose methods are all public, static and native. Each has a name and a descriptor.
pub fn class_of_natives(name: &[u8], methods: &[(&[u8], &[u8])]) -> Vec<u8> {
    let mut pool = Pool::default();
    let [interface_count, field_count, attribute_count] = [0; 3];
    let mut body = Vec::new();
    let (own_class, super_class) = (pool.add_class(name), pool.add_class(b"java/lang/Object"));
    put(
        &mut body,
        &[
            ACC_PUBLIC | ACC_FINAL,
            own_class,
            super_class,
            interface_count,
            field_count,
            methods.len() as u16,
        ],
    );
    for (name, descriptor) in methods {
        put(
            &mut body,
            &[
                ACC_PUBLIC | ACC_STATIC | ACC_NATIVE,
                pool.add_text(name),
                pool.add_text(descriptor),
                attribute_count,
            ],
        );
    }
    put(&mut body, &[attribute_count]);

    let mut file = MAGIC.to_be_bytes().to_vec();
    put(&mut file, &[0, VERSION_OF_JAVA_8]);
    // So few constants cannot fill the pool.
    let _ = pool.write(&mut file);
    [file, body].concat()
}

/// An attribute's name and contents.
fn attribute<'a>(cursor: &mut Cursor<'a>) -> Option<(u16, &'a [u8])> {
    let (name, size) = (cursor.u16()?, cursor.u32()?);
    Some((name, cursor.take(size.into())?))
}

fn byte(cursor: &mut Cursor) -> Option<u8> {
    Some(cursor.take(1)?[0])
}

fn numbers<const N: usize>(cursor: &mut Cursor) -> Option<[u16; N]> {
    let mut all = [0; N];
    for number in &mut all {
        *number = cursor.u16()?;
    }
    Some(all)
}

fn put(out: &mut Vec<u8>, numbers: &[u16]) {
    out.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
}

fn put_sized(out: &mut Vec<u8>, contents: &[u8]) {
    out.extend((contents.len() as u32).to_be_bytes());
    out.extend(contents);
}
