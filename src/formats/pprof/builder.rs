//! Filling the tables of a pprof, with each entry once. Ids run from 1 in table order, as some
//! stores demand.

use prost::Message;
use rustc_hash::FxHashMap;

use super::{
    Function, Label, Line, Location, Mapping, Pprof, PprofSample, REACH_COMMENT, ValueType, mark_of,
};
use crate::formats::pprof::FACTS_COMMENT;
use crate::model::{FrameKind, JvmFacts};

/// A tag and a length take at most this many bytes.
const FRAMING_SIZE: usize = 6;

#[derive(Clone, Copy)]
pub struct NamedFrame<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
    pub kind: FrameKind,
    pub module: Option<&'a str>,
}

impl<'a> NamedFrame<'a> {
    /// A frame of no particular kind or module.
    pub fn plain(name: &'a str, file: &'a str, line: u32) -> Self {
        Self {
            name,
            file,
            line,
            kind: FrameKind::Other,
            module: None,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct FunctionKey {
    name: u64,
    filename: u64,
}

#[derive(PartialEq, Eq, Hash)]
struct LocationKey {
    mapping_id: u64,
    line: Line,
}

pub struct PprofBuilder {
    pub pprof: Pprof,
    strings: FxHashMap<String, u64>,
    /// Each mapping's id, by the position of its file name.
    mappings: FxHashMap<u64, u64>,
    functions: FxHashMap<FunctionKey, u64>,
    locations: FxHashMap<LocationKey, u64>,
    size: usize,
}

impl PprofBuilder {
    pub fn new() -> Self {
        let mut builder = Self {
            pprof: Pprof::default(),
            strings: FxHashMap::default(),
            mappings: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
            size: 0,
        };
        builder.string("");
        // pprof takes the first mapping for that of the program.
        builder.mapping(FrameKind::Other, None);
        builder
    }

    /// What has been added takes no more bytes than this.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns the position by which the other messages refer to `text`.
    pub fn string(&mut self, text: &str) -> u64 {
        if let Some(&position) = self.strings.get(text) {
            return position;
        }
        let position = self.pprof.string_table.len() as u64;
        self.pprof.string_table.push(text.into());
        self.strings.insert(text.to_owned(), position);
        self.size += FRAMING_SIZE + text.len();
        position
    }

    pub fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType {
            r#type: self.string(name),
            unit: self.string(unit),
        }
    }

    pub fn label(&mut self, key: &str, value: &str) -> Label {
        Label {
            key: self.string(key),
            str: self.string(value),
        }
    }

    pub fn add_sample_type(&mut self, name: &str, unit: &str) {
        let value_type = self.value_type(name, unit);
        self.pprof.sample_type.push(value_type);
    }

    pub fn add_comment(&mut self, text: &str) {
        let comment = self.string(text);
        self.pprof.comment.push(comment);
    }

    pub fn add_reach_comment(&mut self, event: &str, reach: &str) {
        self.add_comment(&format!("{REACH_COMMENT}{event} in {reach}"));
    }

    pub fn add_facts(&mut self, jvms: &[JvmFacts]) {
        for text in jvms
            .iter()
            .filter_map(|facts| serde_json::to_string(facts).ok())
        {
            self.add_comment(&format!("{FACTS_COMMENT}{text}"));
        }
    }

    pub fn add_sample(&mut self, sample: PprofSample) {
        self.size += FRAMING_SIZE + sample.encoded_len();
        self.pprof.sample.push(sample);
    }

    /// Returns the id by which samples refer to the frame.
    pub fn location(&mut self, frame: NamedFrame) -> u64 {
        let key = LocationKey {
            mapping_id: self.mapping(frame.kind, frame.module),
            line: Line {
                function_id: self.function(frame.name, frame.file),
                line: frame.line.into(),
            },
        };
        *self.locations.entry(key).or_insert_with_key(|key| {
            let location = Location {
                id: self.pprof.location.len() as u64 + 1,
                mapping_id: key.mapping_id,
                line: vec![key.line],
            };
            self.size += FRAMING_SIZE + location.encoded_len();
            self.pprof.location.push(location);
            self.pprof.location.len() as u64
        })
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let key = FunctionKey {
            name: self.string(name),
            filename: self.string(file),
        };
        *self.functions.entry(key).or_insert_with_key(|key| {
            let function = Function {
                id: self.pprof.function.len() as u64 + 1,
                name: key.name,
                filename: key.filename,
            };
            self.size += FRAMING_SIZE + function.encoded_len();
            self.pprof.function.push(function);
            self.pprof.function.len() as u64
        })
    }

    fn mapping(&mut self, kind: FrameKind, module: Option<&str>) -> u64 {
        let filename = match module {
            Some(module) => self.string(&format!("{} {module}", mark_of(kind))),
            None => self.string(mark_of(kind)),
        };
        *self.mappings.entry(filename).or_insert_with(|| {
            let mapping = Mapping {
                id: self.pprof.mapping.len() as u64 + 1,
                filename,
                has_functions: true,
            };
            self.size += FRAMING_SIZE + mapping.encoded_len();
            self.pprof.mapping.push(mapping);
            self.pprof.mapping.len() as u64
        })
    }
}
