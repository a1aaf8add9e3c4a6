//! A line for each record of a dump, as JSON or as `key=value` pairs.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::analysis::codemap::{CompiledCode, LoneDump};
use crate::base::text::single_line;
use crate::formats::meta::CodeIndex;
use crate::jitdump::{Header, Line, Payload, Reader, Record};

pub struct Listing<'a> {
    /// What the meta file says of the loads that are Java methods.
    compiled: FxHashMap<CodeIndex, &'a CompiledCode>,
    as_json: bool,
}

impl<'a> Listing<'a> {
    pub fn new(lone: &'a LoneDump, as_json: bool) -> Self {
        let compiled = lone
            .loads()
            .filter_map(|code| Some((code.index, code.compiled()?)));
        Self {
            compiled: compiled.collect(),
            as_json,
        }
    }

    pub fn write(&self, reader: Reader, out: &mut impl Write) -> io::Result<()> {
        self.write_line(&header_fields(reader.header()), out)?;
        for record in reader.flatten() {
            self.write_line(&self.record_fields(&record), out)?;
        }
        Ok(())
    }

    fn record_fields(&self, record: &Record) -> Value {
        let mut fields = payload_fields(&record.payload);
        fields["offset"] = record.offset.into();
        fields["timestamp"] = record.timestamp.into();
        if let Payload::Load(load) = &record.payload
            && let Some(compiled) = self.compiled.get(&CodeIndex(load.index))
        {
            fields["tier"] = compiled.tier.into();
            fields["osr"] = compiled.osr.into();
        }
        fields
    }

    fn write_line(&self, fields: &Value, out: &mut impl Write) -> io::Result<()> {
        if self.as_json {
            writeln!(out, "{fields}")
        } else {
            write_plain(fields, out)
        }
    }
}

/// An address can exceed what JSON readers hold in a number.
fn address_text(address: u64) -> String {
    format!("{address:#x}")
}

fn header_fields(header: &Header) -> Value {
    json!({
        "type": "header",
        "version": header.version,
        "elf_machine": header.elf_machine,
        "pid": header.pid,
        "timestamp": header.timestamp,
        "arch_timestamps": header.arch_timestamps,
        "big_endian": header.big_endian,
    })
}

fn payload_fields(payload: &Payload) -> Value {
    match payload {
        Payload::Load(load) => json!({
            "type": "load",
            "pid": load.pid,
            "tid": load.tid,
            "index": load.index,
            "address": address_text(load.address),
            "size": load.code.len(),
            "name": String::from_utf8_lossy(load.name),
        }),
        Payload::Move(moved) => json!({
            "type": "move",
            "index": moved.index,
            "old_address": address_text(moved.old_address),
            "address": address_text(moved.new_address),
            "size": moved.size,
        }),
        Payload::DebugInfo(info) => json!({
            "type": "debug_info",
            "address": address_text(info.address),
            "lines": info.lines.clone().map(line_fields).collect::<Vec<_>>(),
        }),
        Payload::Unwinding(tables) => json!({
            "type": "unwinding",
            "eh_frame_size": tables.eh_frame.len(),
            "eh_frame_hdr_size": tables.eh_frame_hdr.len(),
            "mapped": tables.mapped,
        }),
        Payload::Close => json!({ "type": "close" }),
        Payload::Unknown { kind, data } => json!({
            "type": "unknown",
            "id": kind,
            "size": data.len(),
        }),
    }
}

fn line_fields(entry: Line) -> Value {
    json!({
        "address": address_text(entry.address),
        "file": String::from_utf8_lossy(entry.file),
        "line": entry.line,
    })
}

/// The type comes first and the name last. A list is shown as its length.
fn write_plain(fields: &Value, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{:<10}", fields["type"].as_str().unwrap_or_default())?;
    for (key, value) in fields.as_object().into_iter().flatten() {
        match value {
            _ if key == "type" || key == "name" => {}
            Value::Array(items) => write!(out, " {key}={}", items.len())?,
            Value::String(text) => write!(out, " {key}={text}")?,
            _ => write!(out, " {key}={value}")?,
        }
    }
    if let Some(name) = fields["name"].as_str() {
        write!(out, " {}", single_line(name))?;
    }
    writeln!(out)
}
