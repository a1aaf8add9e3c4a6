//! How records and their fields become bytes.

use super::{CodeIndex, LineTable, MethodId, Scopes, TrapList};
use crate::base::bytes::{Cursor, from_zigzag};
use crate::base::{Address, Tid, Time};

/// In LEB128, each byte holds seven bits of a number, and its top bit says that more follow.
const MORE_FOLLOWS: u8 = 0x80;

pub trait Field<'a>: Sized {
    fn write(&self, out: &mut Vec<u8>);
    fn read(cursor: &mut Cursor<'a>) -> Option<Self>;
}

impl Field<'_> for u64 {
    fn write(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= MORE_FOLLOWS.into() {
            out.push(rest as u8 | MORE_FOLLOWS);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        cursor.varint()
    }
}

/// Stores each of these types as a `u64`, and refuses a stored number that does not fit it.
macro_rules! narrow_fields {
    ($($type:ty),*) => {$(
        impl Field<'_> for $type {
            fn write(&self, out: &mut Vec<u8>) {
                u64::from(*self).write(out);
            }

            fn read(cursor: &mut Cursor) -> Option<Self> {
                cursor.varint()?.try_into().ok()
            }
        }
    )*};
}
narrow_fields!(u32, u8);

/// Stores each of these types as the value inside it.
macro_rules! newtype_fields {
    ($life:lifetime: $($type:ty),*) => {$(
        impl<$life> Field<$life> for $type {
            fn write(&self, out: &mut Vec<u8>) {
                self.0.write(out);
            }

            fn read(cursor: &mut Cursor<$life>) -> Option<Self> {
                Field::read(cursor).map(Self)
            }
        }
    )*};
}
newtype_fields!('a: Address, CodeIndex, MethodId, Tid, Time, LineTable<'a>, Scopes<'a>, TrapList<'a>);

impl Field<'_> for bool {
    fn write(&self, out: &mut Vec<u8>) {
        u64::from(*self).write(out);
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        Some(cursor.varint()? != 0)
    }
}

/// Zigzag-encoded, so that small negative numbers are short.
impl Field<'_> for i32 {
    fn write(&self, out: &mut Vec<u8>) {
        let zigzag = (self << 1) ^ (self >> 31);
        (zigzag as u32).write(out);
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        u32::read(cursor).map(from_zigzag)
    }
}

impl<'a> Field<'a> for &'a [u8] {
    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        out.extend_from_slice(self);
    }

    fn read(cursor: &mut Cursor<'a>) -> Option<Self> {
        let length = cursor.varint()?;
        cursor.take(length)
    }
}

impl<'a> Field<'a> for &'a str {
    fn write(&self, out: &mut Vec<u8>) {
        self.as_bytes().write(out);
    }

    fn read(cursor: &mut Cursor<'a>) -> Option<Self> {
        str::from_utf8(Field::read(cursor)?).ok()
    }
}

/// Writes a record: its kind, its payload's length, and the payload.
pub fn write_record(out: &mut Vec<u8>, kind: u64, write_payload: impl FnOnce(&mut Vec<u8>)) {
    kind.write(out);
    let start = out.len();
    write_payload(out);
    let end = out.len();
    // The length is known only now, so it is written last and then moved in front.
    ((end - start) as u64).write(out);
    let length_size = out.len() - end;
    out[start..].rotate_right(length_size);
}

/// Reads a field that was added to its record after the record's release. Older files end before
/// it.
pub fn read_optional<'a, T: Field<'a> + Default>(cursor: &mut Cursor<'a>) -> Option<T> {
    if cursor.rest().is_empty() {
        Some(T::default())
    } else {
        T::read(cursor)
    }
}

/// Declares each record once, so that its writer and its reader cannot disagree. It makes a struct
/// with a method `write` for each, and the enum `MetaRecord` of them all.
///
/// A field that is added to a released record goes in its `optional` block, and its default must
/// mean "not known".
macro_rules! records {
    ($(
        $(#[$doc:meta])*
        $kind:literal => $name:ident $(<$life:lifetime>)? {
            $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)?
        } $(optional {
            $($(#[$optional_doc:meta])* $optional:ident: $optional_type:ty),* $(,)?
        })?
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $name $(<$life>)? {
                $($(#[$field_doc])* pub $field: $type,)*
                $($($(#[$optional_doc])* pub $optional: $optional_type,)*)?
            }

            impl $(<$life>)? $name $(<$life>)? {
                #[allow(dead_code, reason = "some records are only in the files of earlier releases")]
                pub fn write(&self, out: &mut Vec<u8>) {
                    encoding::write_record(out, $kind, |out| {
                        $(self.$field.write(out);)*
                        $($(self.$optional.write(out);)*)?
                    });
                }
            }
        )*

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum MetaRecord<'a> {
            $($name($name $(<$life>)?),)*
            /// A kind that a later release has added.
            Unknown,
        }

        impl<'a> MetaRecord<'a> {
            /// `None` if the payload is malformed.
            fn parse(kind: u64, payload: &'a [u8]) -> Option<Self> {
                let mut cursor = crate::base::bytes::Cursor::new(payload);
                Some(match kind {
                    $($kind => Self::$name($name {
                        $($field: Field::read(&mut cursor)?,)*
                        $($($optional: encoding::read_optional(&mut cursor)?,)*)?
                    }),)*
                    _ => Self::Unknown,
                })
            }
        }
    };
}
pub(super) use records;
