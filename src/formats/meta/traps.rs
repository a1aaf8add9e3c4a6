//! The list inside a record of deoptimisations: the JVM's counts for each method.

use super::encoding::Field;
use super::{MethodId, TrapList};
use crate::base::Address;
use crate::base::bytes::Cursor;

/// The JVM counts a method's traps for one reason up to this number.
pub const MOST_COUNTED_TRAPS: u32 = 255;

/// What the JVM has counted for one method since it loaded its class.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MethodTraps {
    pub method: MethodId,
    /// Where the JVM keeps the counts. It tells methods of the same name apart.
    pub address: Address,
    /// Whether each `earlier` is known. Otherwise it is 0.
    pub knows_earlier: bool,
    /// How often C2's code of the method was thrown away.
    pub deoptimisations: Count,
    /// Those in the method's own bytecodes, wherever they were inlined.
    pub traps: Vec<Traps>,
    /// The lines with a trap whose reason the JVM has not kept.
    pub other_lines: Vec<u32>,
    /// The methods with traps that its code has had inlined.
    pub inlined: Vec<MethodId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub all: u32,
    /// How many of them are from before the recording.
    pub earlier: u32,
}

/// A method's traps for one reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traps {
    pub reason: String,
    pub count: Count,
    /// Each of these has had one or more.
    pub lines: Vec<u32>,
}

impl<'a> TrapList<'a> {
    pub fn pack(methods: &[MethodTraps], buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        for method in methods {
            method.write(buffer);
        }
        Self(buffer)
    }

    /// A list that is damaged ends early.
    pub fn unpack(self) -> impl Iterator<Item = MethodTraps> {
        items_in(self.0)
    }
}

fn items_in<'a, T: Field<'a>>(bytes: &'a [u8]) -> impl Iterator<Item = T> {
    let mut cursor = Cursor::new(bytes);
    std::iter::from_fn(move || T::read(&mut cursor))
}

fn write_list<'a, T: Field<'a>>(items: &[T], out: &mut Vec<u8>) {
    let mut bytes = Vec::new();
    for item in items {
        item.write(&mut bytes);
    }
    bytes.as_slice().write(out);
}

fn read_list<'a, T: Field<'a>>(cursor: &mut Cursor<'a>) -> Option<Vec<T>> {
    Some(items_in(Field::read(cursor)?).collect())
}

impl Field<'_> for Count {
    fn write(&self, out: &mut Vec<u8>) {
        self.all.write(out);
        self.earlier.write(out);
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        Some(Self {
            all: Field::read(cursor)?,
            earlier: Field::read(cursor)?,
        })
    }
}

impl Field<'_> for Traps {
    fn write(&self, out: &mut Vec<u8>) {
        self.reason.as_str().write(out);
        self.count.write(out);
        write_list(&self.lines, out);
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        Some(Self {
            reason: <&str>::read(cursor)?.to_owned(),
            count: Field::read(cursor)?,
            lines: read_list(cursor)?,
        })
    }
}

impl Field<'_> for MethodTraps {
    fn write(&self, out: &mut Vec<u8>) {
        self.method.write(out);
        self.address.write(out);
        self.knows_earlier.write(out);
        self.deoptimisations.write(out);
        write_list(&self.traps, out);
        write_list(&self.other_lines, out);
        write_list(&self.inlined, out);
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        Some(Self {
            method: Field::read(cursor)?,
            address: Field::read(cursor)?,
            knows_earlier: Field::read(cursor)?,
            deoptimisations: Field::read(cursor)?,
            traps: read_list(cursor)?,
            other_lines: read_list(cursor)?,
            inlined: read_list(cursor)?,
        })
    }
}
