//! Writing the metadata: the types that a chunk declares.

use indexmap::IndexSet;

use super::vocabulary::STRING;
use super::{Encoder, TypeId};

/// The ids below this one are those of the metadata and of checkpoints.
const FIRST_TYPE_ID: usize = 2;

const PRIMITIVES: [&str; 9] = [
    "boolean", "char", "float", "double", "byte", "short", "int", "long", STRING,
];

const LABEL: &str = "jdk.jfr.Label";
const CATEGORY: &str = "jdk.jfr.Category";
const TIMESTAMP: &str = "jdk.jfr.Timestamp";
const TIMESPAN: &str = "jdk.jfr.Timespan";
const DATA_AMOUNT: &str = "jdk.jfr.DataAmount";
/// The annotation that marks the annotations that give a number its unit.
const CONTENT_TYPE: &str = "jdk.jfr.ContentType";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Value,
    /// A value that stands for its only field.
    Wrapper,
    /// An event, with the category under which a viewer groups it.
    Event(&'static str),
    Annotation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Plain,
    /// The id of a constant.
    Constant,
    Array,
    Moment,
    Duration,
    Bytes,
}

#[derive(Clone, Copy)]
pub struct FieldSpec {
    pub name: &'static str,
    pub kind: &'static str,
    pub meaning: Meaning,
}

pub struct Declaration {
    pub name: String,
    pub label: String,
    pub role: Role,
    pub fields: Vec<FieldSpec>,
}

impl Declaration {
    pub fn new(name: &str, label: &str, role: Role, fields: &[FieldSpec]) -> Self {
        Self {
            name: name.to_owned(),
            label: label.to_owned(),
            role,
            fields: fields.to_vec(),
        }
    }
}

/// A type's position gives its id.
pub struct Schema(Vec<Declaration>);

impl Schema {
    /// Adds the primitives and the annotations to `declarations`.
    pub fn new(mut declarations: Vec<Declaration>) -> Self {
        for name in PRIMITIVES {
            declarations.push(Declaration::new(name, "", Role::Value, &[]));
        }
        let annotation = |name, meaning| {
            let value = FieldSpec {
                name: "value",
                kind: STRING,
                meaning,
            };
            Declaration::new(name, "", Role::Annotation, &[value])
        };
        for name in [LABEL, TIMESTAMP, TIMESPAN, DATA_AMOUNT] {
            declarations.push(annotation(name, Meaning::Plain));
        }
        declarations.push(annotation(CATEGORY, Meaning::Array));
        declarations.push(Declaration::new(CONTENT_TYPE, "", Role::Annotation, &[]));
        Self(declarations)
    }

    pub fn id_of(&self, name: &str) -> TypeId {
        let position = self.0.iter().position(|declared| declared.name == name);
        TypeId((FIRST_TYPE_ID + position.expect("we use only the types that we declare")) as u64)
    }

    /// Writes the fields of the metadata event.
    pub(super) fn write(&self, out: &mut Encoder) {
        let mut types = Element::new("metadata");
        types.children = self
            .0
            .iter()
            .map(|declared| self.type_element(declared))
            .collect();
        let region = Element::new("region")
            .with("locale", "en_US")
            .with("gmtOffset", "0");
        let root = Element {
            children: vec![types, region],
            ..Element::new("root")
        };

        let mut strings = IndexSet::new();
        let mut tree = Encoder::default();
        root.write(&mut strings, &mut tree);

        // The event's time, its duration and its own id come first.
        out.numbers(&[0, 0, 1, strings.len() as u64]);
        for string in strings {
            out.text(string);
        }
        out.0.extend(tree.0);
    }

    fn type_element(&self, declared: &Declaration) -> Element {
        let id = self.id_of(&declared.name).0.to_string();
        let mut element = Element::new("class")
            .with("name", &declared.name)
            .with("id", &id);
        match declared.role {
            Role::Value => {}
            Role::Wrapper => element = element.with("simpleType", "true"),
            Role::Annotation => {
                element = element.with("superType", "java.lang.annotation.Annotation");
            }
            Role::Event(category) => {
                element = element.with("superType", "jdk.jfr.Event");
                element
                    .children
                    .push(self.annotation(CATEGORY).with("value-0", category));
            }
        }
        if !declared.label.is_empty() {
            element
                .children
                .push(self.annotation(LABEL).with("value", &declared.label));
        }
        if [TIMESTAMP, TIMESPAN, DATA_AMOUNT].contains(&declared.name.as_str()) {
            element.children.push(self.annotation(CONTENT_TYPE));
        }
        element.children.extend(
            declared
                .fields
                .iter()
                .map(|field| self.field_element(field)),
        );
        element
    }

    fn field_element(&self, field: &FieldSpec) -> Element {
        let class = self.id_of(field.kind).0.to_string();
        let element = Element::new("field")
            .with("name", field.name)
            .with("class", &class);
        let (annotation, unit) = match field.meaning {
            Meaning::Plain => return element,
            Meaning::Constant => return element.with("constantPool", "true"),
            Meaning::Array => return element.with("dimension", "1"),
            Meaning::Moment => (TIMESTAMP, "TICKS"),
            Meaning::Duration => (TIMESPAN, "TICKS"),
            Meaning::Bytes => (DATA_AMOUNT, "BYTES"),
        };
        Element {
            children: vec![self.annotation(annotation).with("value", unit)],
            ..element
        }
    }

    fn annotation(&self, name: &str) -> Element {
        Element::new("annotation").with("class", &self.id_of(name).0.to_string())
    }
}

struct Element {
    name: &'static str,
    attributes: Vec<(&'static str, String)>,
    children: Vec<Element>,
}

impl Element {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            attributes: Vec::new(),
            children: Vec::new(),
        }
    }

    fn with(mut self, key: &'static str, value: &str) -> Self {
        self.attributes.push((key, value.to_owned()));
        self
    }

    /// Elements refer to their strings by position in `strings`.
    fn write<'a>(&'a self, strings: &mut IndexSet<&'a str>, out: &mut Encoder) {
        let mut position_of = |string: &'a str| strings.insert_full(string).0 as u64;
        out.numbers(&[position_of(self.name), self.attributes.len() as u64]);
        for (key, value) in &self.attributes {
            out.numbers(&[position_of(key), position_of(value)]);
        }
        out.number(self.children.len() as u64);
        for child in &self.children {
            child.write(strings, out);
        }
    }
}
