//! How records and their fields become bytes.

use crate::base::bytes::{Cursor, from_zigzag};

pub trait Field<'a>: Sized {
    fn write(&self, out: &mut Vec<u8>);
    fn read(cursor: &mut Cursor<'a>) -> Option<Self>;
}

impl Field<'_> for u64 {
    fn write(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn read(cursor: &mut Cursor) -> Option<Self> {
        cursor.varint()
    }
}

macro_rules! narrower_than_u64 {
    ($($type:ty: $convert:expr),*) => {$(
        impl Field<'_> for $type {
            fn write(&self, out: &mut Vec<u8>) {
                u64::from(*self).write(out);
            }

            fn read(cursor: &mut Cursor) -> Option<Self> {
                cursor.varint().and_then($convert)
            }
        }
    )*};
}
narrower_than_u64!(u32: |n| n.try_into().ok(), u8: |n| n.try_into().ok(), bool: |n| Some(n != 0));

/// Zigzag-encoded, so that small negative numbers are short.
impl Field<'_> for i32 {
    fn write(&self, out: &mut Vec<u8>) {
        (((self << 1) ^ (self >> 31)) as u32).write(out);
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

/// Declares each record once, so that its writer and its reader cannot disagree.
///
/// A field that is added to a released record goes in its `optional` block, and its default must
/// mean "not known".
macro_rules! records {
    ($($(#[$doc:meta])* $kind:literal => $name:ident $(<$life:lifetime>)? {
        $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)?
    } $(optional {
        $($(#[$optional_doc:meta])* $optional:ident: $optional_type:ty),* $(,)?
    })?)*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $name $(<$life>)? {
                $($(#[$field_doc])* pub $field: $type,)*
                $($($(#[$optional_doc])* pub $optional: $optional_type,)*)?
            }

            impl $(<$life>)? $name $(<$life>)? {
                pub fn write(&self, out: &mut Vec<u8>) {
                    encoding::write_record(out, $kind, |out| {
                        $(self.$field.write(out);)*
                        $($(self.$optional.write(out);)*)?
                    });
                }
            }
        )*

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Record<'a> { $($name($name $(<$life>)?)),* }

        impl<'a> Record<'a> {
            /// `None` for an unknown kind, and `Some(None)` for a malformed record.
            fn read(kind: u64, mut cursor: Cursor<'a>) -> Option<Option<Self>> {
                match kind {
                    $($kind => Some((|| Some(Self::$name($name {
                        $($field: Field::read(&mut cursor)?,)*
                        $($($optional: encoding::read_optional(&mut cursor)?,)*)?
                    })))()),)*
                    _ => None,
                }
            }
        }
    };
}
pub(super) use records;
