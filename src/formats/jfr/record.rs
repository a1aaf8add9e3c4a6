//! Reading the fields of an event or a constant, as its type declares them.

use std::borrow::Cow;

use super::encoding::{Decoder, Text};
use super::metadata::Encoding;
use super::{ConstantId, Type, Types};

/// Real values nest two deep, and a type that holds itself would never end.
const DEEPEST_NESTING: usize = 16;

/// Which of a type's fields has some name. A field that the type lacks reads as zero or empty.
#[derive(Clone, Copy)]
pub struct FieldPosition(pub(super) Option<usize>);

impl FieldPosition {
    pub fn exists(self) -> bool {
        self.0.is_some()
    }
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Number(u64),
    Float(f32),
    Text(Text<'a>),
    /// The array's length, and then its elements.
    Array(Decoder<'a>),
    Other,
}

/// The values of one event or constant. A record can be reused for many reads.
pub struct Record<'types, 'a> {
    pub kind: &'types Type,
    types: &'types Types,
    values: Vec<Value<'a>>,
}

impl<'types, 'a> Record<'types, 'a> {
    pub fn new(types: &'types Types, kind: &'types Type) -> Self {
        Self {
            kind,
            types,
            values: Vec::new(),
        }
    }

    /// `None` if the bytes are malformed.
    pub fn read(&mut self, bytes: &'a [u8]) -> Option<()> {
        self.read_from(&mut Decoder(bytes))
    }

    #[inline]
    fn read_from(&mut self, decoder: &mut Decoder<'a>) -> Option<()> {
        self.values.clear();
        for field in &self.kind.fields {
            let start = *decoder;
            self.values.push(match field.encoding {
                _ if field.is_array => {
                    skip_array(self.types, field.encoding, decoder, 0)?;
                    Value::Array(start)
                }
                Encoding::Number => Value::Number(decoder.number()?),
                Encoding::Byte => Value::Number(decoder.byte()?.into()),
                Encoding::Text => Value::Text(decoder.text()?),
                Encoding::Float(4) => {
                    Value::Float(f32::from_be_bytes(*decoder.take(4)?.first_chunk()?))
                }
                Encoding::Float(_) | Encoding::Nested(_) => {
                    skip_value(self.types, field.encoding, decoder, 0)?;
                    Value::Other
                }
            });
        }
        Some(())
    }

    fn value_at(&self, position: FieldPosition) -> Option<&Value<'a>> {
        self.values.get(position.0?)
    }

    #[inline]
    pub fn number_at(&self, position: FieldPosition) -> u64 {
        match self.value_at(position) {
            Some(&Value::Number(number)) => number,
            _ => 0,
        }
    }

    pub fn float_at(&self, position: FieldPosition) -> Option<f32> {
        match self.value_at(position)? {
            &Value::Float(number) => Some(number),
            _ => None,
        }
    }

    pub fn number(&self, field: &str) -> u64 {
        self.number_at(self.kind.position_of(field))
    }

    pub fn constant(&self, field: &str) -> ConstantId {
        ConstantId(self.number(field))
    }

    /// For a string that does not lie in a pool.
    pub fn text(&self, field: &str) -> Cow<'a, str> {
        self.raw_text(field).map(Text::decode).unwrap_or_default()
    }

    pub(super) fn raw_text(&self, field: &str) -> Option<Text<'a>> {
        match self.value_at(self.kind.position_of(field))? {
            Value::Text(text) => Some(*text),
            _ => None,
        }
    }

    /// The elements of an array, which are of the type `kind`.
    pub fn elements(&self, field: &str, kind: &'types Type) -> Option<Elements<'types, 'a>> {
        let Some(&Value::Array(mut decoder)) = self.value_at(self.kind.position_of(field)) else {
            return None;
        };
        let mut element = Self::new(self.types, kind);
        element.values = vec![Value::Other; kind.fields.len()];
        Some(Elements {
            left: decoder.number()?,
            decoder,
            element,
            has_only_numbers: has_only_numbers(kind),
        })
    }
}

/// The part of an array that has not been read yet.
pub struct Elements<'types, 'a> {
    pub left: u64,
    decoder: Decoder<'a>,
    element: Record<'types, 'a>,
    has_only_numbers: bool,
}

impl<'types, 'a> Elements<'types, 'a> {
    /// From the next element to the end of the record that holds the array.
    pub fn bytes_left(&self) -> &'a [u8] {
        self.decoder.0
    }

    /// `None` at the end, or if the bytes are malformed.
    #[inline]
    pub fn read_next(&mut self) -> Option<&Record<'types, 'a>> {
        let left = self.left.checked_sub(1)?;
        if self.has_only_numbers {
            for value in &mut self.element.values {
                *value = Value::Number(self.decoder.number()?);
            }
        } else {
            self.element.read_from(&mut self.decoder)?;
        }
        self.left = left;
        Some(&self.element)
    }
}

/// Every value takes at least a byte, so the work is bounded by the input.
pub(super) fn skip_value(
    types: &Types,
    encoding: Encoding,
    decoder: &mut Decoder,
    depth: usize,
) -> Option<()> {
    match encoding {
        Encoding::Number => decoder.number().map(drop),
        Encoding::Byte => decoder.byte().map(drop),
        Encoding::Float(size) => decoder.take(size).map(drop),
        Encoding::Text => decoder.text().map(drop),
        Encoding::Nested(id) => {
            let fields = &types.get(id)?.fields;
            if fields.is_empty() || depth > DEEPEST_NESTING {
                return None;
            }
            for field in fields {
                if field.is_array {
                    skip_array(types, field.encoding, decoder, depth + 1)?;
                } else {
                    skip_value(types, field.encoding, decoder, depth + 1)?;
                }
            }
            Some(())
        }
    }
}

fn skip_array(types: &Types, element: Encoding, decoder: &mut Decoder, depth: usize) -> Option<()> {
    let length = decoder.number()?;
    if let Encoding::Nested(id) = element {
        let kind = types.get(id)?;
        if has_only_numbers(kind) {
            return decoder.skip_numbers(length.checked_mul(kind.fields.len() as u64)?);
        }
    }
    for _ in 0..length {
        skip_value(types, element, decoder, depth)?;
    }
    Some(())
}

/// Whether every field is a single number. Stack frames are such a type and fill most of a file, so
/// these types have a fast path.
fn has_only_numbers(kind: &Type) -> bool {
    let mut fields = kind.fields.iter();
    !kind.fields.is_empty()
        && fields.all(|field| field.encoding == Encoding::Number && !field.is_array)
}
