//! Reading the types that a chunk declares. They come as a tree of elements with attributes.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::encoding::Decoder;
use super::vocabulary::STRING;
use super::{FieldPosition, TypeId};
use crate::base::text::shortened;

/// Real trees are five elements deep.
const DEEPEST_ELEMENT: usize = 16;
/// A type may have this many fields. Real ones have up to about 30.
const MOST_FIELDS: usize = 1024;
/// The limit on strings, and on types and fields together. The JDK has about 2,000 of each.
const MOST_ENTRIES: u64 = 1 << 17;
/// The JDK's metadata has about 100 KB.
const LARGEST_METADATA: usize = 16 << 20;
/// Names of types and fields are cut here, since many can each copy one string.
const LONGEST_NAME: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    /// A number, or the id of a constant.
    Number,
    Byte,
    /// A float of this many bytes.
    Float(u64),
    Text,
    /// The fields of this type.
    Nested(TypeId),
}

pub(super) struct Field {
    name: String,
    pub encoding: Encoding,
    pub is_array: bool,
}

pub struct Type {
    pub id: TypeId,
    pub name: String,
    pub(super) fields: Vec<Field>,
}

impl Type {
    pub fn position_of(&self, name: &str) -> FieldPosition {
        FieldPosition(self.fields.iter().position(|field| field.name == name))
    }

    pub(super) fn encoding(&self) -> Encoding {
        match self.name.as_str() {
            "char" | "short" | "int" | "long" => Encoding::Number,
            "boolean" | "byte" => Encoding::Byte,
            "float" => Encoding::Float(4),
            "double" => Encoding::Float(8),
            STRING => Encoding::Text,
            _ => Encoding::Nested(self.id),
        }
    }
}

#[derive(Default)]
pub struct Types {
    by_id: FxHashMap<TypeId, Type>,
    ids: FxHashMap<String, TypeId>,
}

impl Types {
    pub(super) fn parse(event: &[u8]) -> Option<Self> {
        let mut decoder = Decoder(event);
        // Skip the event's time, its duration and its own id.
        decoder.skip_numbers(3)?;
        let mut strings = Vec::new();
        let count = decoder.number()?;
        if count > MOST_ENTRIES || event.len() > LARGEST_METADATA {
            return None;
        }
        for _ in 0..count {
            strings.push(decoder.text()?.decode());
        }
        let mut parser = Parser {
            decoder,
            strings: &strings,
            types: Self::default(),
            room: MOST_ENTRIES,
        };
        parser.parse_element(None, 0)?;

        let mut types = parser.types;
        types.resolve_encodings();
        Some(types)
    }

    /// A field can come before the declaration of its type.
    fn resolve_encodings(&mut self) {
        let encodings: FxHashMap<_, _> = self
            .by_id
            .values()
            .map(|kind| (kind.id, kind.encoding()))
            .collect();
        for field in self.by_id.values_mut().flat_map(|kind| &mut kind.fields) {
            if let Encoding::Nested(id) = field.encoding
                && let Some(&encoding) = encodings.get(&id)
            {
                field.encoding = encoding;
            }
        }
    }

    pub fn get(&self, id: TypeId) -> Option<&Type> {
        self.by_id.get(&id)
    }

    pub fn named(&self, name: &str) -> Option<&Type> {
        self.get(*self.ids.get(name)?)
    }
}

struct Parser<'a> {
    decoder: Decoder<'a>,
    strings: &'a [Cow<'a, str>],
    types: Types,
    /// How many more types and fields may come.
    room: u64,
}

/// The attributes of an element that say how values are encoded.
#[derive(Default)]
struct Attributes<'a> {
    name: &'a str,
    id: Option<TypeId>,
    class: Option<TypeId>,
    is_in_pool: bool,
    is_array: bool,
}

impl<'a> Parser<'a> {
    fn string(&mut self) -> Option<&'a str> {
        let position = usize::try_from(self.decoder.number()?).ok()?;
        Some(self.strings.get(position)?)
    }

    /// `parent` is the type that the element above declares, if it does.
    fn parse_element(&mut self, parent: Option<TypeId>, depth: usize) -> Option<()> {
        if depth > DEEPEST_ELEMENT {
            return None;
        }
        let element = self.string()?;
        let attributes = self.parse_attributes()?;
        let mut declared = None;
        match (element, parent) {
            ("class", _) => declared = Some(self.add_type(&attributes)?),
            ("field", Some(owner)) => self.add_field(owner, &attributes)?,
            _ => {}
        }
        for _ in 0..self.decoder.number()? {
            self.parse_element(declared, depth + 1)?;
        }
        Some(())
    }

    fn parse_attributes(&mut self) -> Option<Attributes<'a>> {
        let mut attributes = Attributes::default();
        for _ in 0..self.decoder.number()? {
            let key = self.string()?;
            let value = self.string()?;
            match key {
                "name" => attributes.name = value,
                "id" => attributes.id = value.parse().ok().map(TypeId),
                "class" => attributes.class = value.parse().ok().map(TypeId),
                "constantPool" => attributes.is_in_pool = value == "true",
                "dimension" => attributes.is_array = value != "0",
                _ => {}
            }
        }
        Some(attributes)
    }

    fn add_type(&mut self, attributes: &Attributes) -> Option<TypeId> {
        self.room = self.room.checked_sub(1)?;
        let id = attributes.id?;
        let name = shortened(attributes.name, LONGEST_NAME).into_owned();
        self.types.ids.insert(name.clone(), id);
        self.types.by_id.insert(
            id,
            Type {
                id,
                name,
                fields: Vec::new(),
            },
        );
        Some(id)
    }

    fn add_field(&mut self, owner: TypeId, attributes: &Attributes) -> Option<()> {
        self.room = self.room.checked_sub(1)?;
        let kind = attributes.class?;
        let fields = &mut self.types.by_id.get_mut(&owner)?.fields;
        if fields.len() == MOST_FIELDS {
            return None;
        }
        fields.push(Field {
            name: shortened(attributes.name, LONGEST_NAME).into_owned(),
            encoding: if attributes.is_in_pool {
                Encoding::Number
            } else {
                Encoding::Nested(kind)
            },
            is_array: attributes.is_array,
        });
        Some(())
    }
}
