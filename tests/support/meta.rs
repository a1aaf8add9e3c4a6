//! Meta files, read by `docs/meta-format.md` alone. Each function takes the path of a dump, and
//! reads the meta file beside it.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

/// The magic, and version 1.
const FILE_HEADER: &[u8] = b"JITPMETA\x01\0\0\0";

const KIND_METHOD: u64 = 1;
const KIND_COMPILED: u64 = 2;
const KIND_INTERPRETED: u64 = 8;
const KIND_WATERMARK: u64 = 9;

/// In LEB128, this bit is set in all bytes of a number but its last.
const CONTINUES: u8 = 0x80;

/// Takes an LEB128 number from the front of `bytes`, if all of it is there.
fn try_number(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().position(|byte| byte & CONTINUES == 0)?;
    let mut value = 0;
    for byte in bytes.split_off(..=last)?.iter().rev() {
        value = (value << 7) | u64::from(byte & !CONTINUES);
    }
    Some(value)
}

/// Takes a length and that many bytes from the front of `bytes`, if all of them are there.
fn try_list<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = try_number(bytes)? as usize;
    bytes.split_off(..length)
}

fn number(fields: &mut &[u8]) -> u64 {
    try_number(fields).unwrap()
}

fn list(fields: &mut &[u8]) -> Vec<u8> {
    try_list(fields).unwrap().to_vec()
}

fn string(fields: &mut &[u8]) -> String {
    String::from_utf8(list(fields)).unwrap()
}

/// Calls `visit` with the kind and the fields of each record.
fn for_each_record(dump: &Path, mut visit: impl FnMut(u64, &mut &[u8])) {
    let file = std::fs::read(dump.with_extension("meta")).unwrap();
    let mut rest = file.strip_prefix(FILE_HEADER).unwrap();
    // The agent may be in the middle of a write, so the last record may be cut off anywhere.
    while let Some(kind) = try_number(&mut rest)
        && let Some(mut fields) = try_list(&mut rest)
    {
        visit(kind, &mut fields);
    }
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct MethodName {
    pub class: String,
    pub name: String,
    pub descriptor: String,
    pub file: String,
}

#[derive(Debug, PartialEq)]
pub struct MethodBody {
    pub bytecode_size: u64,
    /// The table is left as the file packs it.
    pub line_table: Vec<u8>,
}

pub fn interpreted_methods(dump: &Path) -> BTreeMap<MethodName, MethodBody> {
    let mut names = HashMap::new();
    let mut methods = BTreeMap::new();
    for_each_record(dump, |kind, fields| match kind {
        KIND_METHOD => {
            let id = number(fields);
            let name = MethodName {
                class: string(fields),
                name: string(fields),
                descriptor: string(fields),
                file: string(fields),
            };
            names.insert(id, name);
        }
        KIND_INTERPRETED => {
            let id = number(fields);
            let _time = number(fields);
            let _method_address = number(fields);
            let _bytecode_address = number(fields);
            let body = MethodBody {
                bytecode_size: number(fields),
                line_table: list(fields),
            };
            methods.insert(names[&id].clone(), body);
        }
        _ => {}
    });
    methods
}

#[derive(Debug)]
pub struct Watermark {
    pub time: u64,
    pub dump_size: u64,
}

pub fn watermarks(dump: &Path) -> Vec<Watermark> {
    let mut found = Vec::new();
    for_each_record(dump, |kind, fields| {
        if kind == KIND_WATERMARK {
            found.push(Watermark {
                time: number(fields),
                dump_size: number(fields),
            });
        }
    });
    found
}

/// The JVM's report of a compiled method.
pub struct CompileEvent {
    /// The place of the method's load in the dump.
    pub code_index: usize,
    pub time: u64,
}

pub fn compile_events(dump: &Path) -> Vec<CompileEvent> {
    let mut found = Vec::new();
    for_each_record(dump, |kind, fields| {
        if kind == KIND_COMPILED {
            found.push(CompileEvent {
                code_index: number(fields) as usize,
                time: number(fields),
            });
        }
    });
    found
}
