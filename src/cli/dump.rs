//! `jitprof dump`

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::input::{cannot_read, open_dump};
use super::{say, warn_all};
use crate::base::text::single_line;
use crate::formats::meta;
use crate::jitdump::{Payload, Reader, Record};
use crate::sys::files;

const MOST_FAULTS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct DumpArguments {
    /// A jit-PID.dump of any runtime
    file: PathBuf,
    /// Print one JSON object for each line
    #[arg(long)]
    json: bool,
    /// List nothing, and exit with 1 if the dump or its meta file has a fault
    #[arg(long)]
    check: bool,
}

impl DumpArguments {
    pub fn run(self) -> Result<()> {
        let dump = open_dump(&self.file)?;
        let reader = Reader::new(files::map(
            &File::open(&self.file).with_context(|| cannot_read(&self.file))?,
        )?)?;
        if self.check {
            return self.check(reader, dump.faults);
        }
        let compiled: FxHashMap<_, _> = dump
            .codes
            .iter()
            .filter_map(|code| code.compiled)
            .map(|compiled| (compiled.index, compiled))
            .collect();
        let header = reader.header();
        let first = json!({
            "type": "header", "version": header.version, "elf_machine": header.elf_machine, "pid": header.pid,
            "timestamp": header.timestamp, "arch_timestamps": header.arch_timestamps, "big_endian": header.big_endian,
        });
        let mut out = BufWriter::new(io::stdout().lock());
        for fields in [first]
            .into_iter()
            .chain(reader.flatten().map(|record| describe(&record, &compiled)))
        {
            if self.json {
                writeln!(out, "{fields}")?
            } else {
                write_plain(&fields, &mut out)?
            }
        }
        out.flush()?;
        warn_all(&dump.faults.clone().into());
        Ok(())
    }

    fn check(&self, mut reader: Reader, mut faults: Vec<String>) -> Result<()> {
        let (mut indexes, mut pending_lines, mut records) = (FxHashSet::default(), None, 0);
        for Record {
            offset, payload, ..
        } in reader.by_ref().flatten()
        {
            records += 1;
            let mut require = |holds: bool, fault: &str| {
                faults.extend((!holds).then(|| format!("{fault} at offset {offset}")))
            };
            match payload {
                Payload::DebugInfo(info) => {
                    require(info.lines.is_complete(), "fewer line entries than declared");
                    require(
                        pending_lines.replace(info.address).is_none(),
                        "line entries follow others that no load took",
                    );
                }
                Payload::Load(load) => {
                    require(indexes.insert(load.index), "a code index is used again");
                    require(
                        pending_lines
                            .take()
                            .is_none_or(|address| address == load.address),
                        "the line entries before this load are for other code",
                    );
                }
                Payload::Move(moved) => require(
                    indexes.contains(&moved.index),
                    "a move of code that was never loaded",
                ),
                _ => {}
            }
        }
        let (file, tail) = (self.file.display(), reader.unread().len());
        if !faults.is_empty() {
            faults
                .iter()
                .take(MOST_FAULTS_SHOWN)
                .for_each(|fault| say(&format!("{file}: {fault}")));
            bail!(
                "{file} has {} faults; the records around them are still usable",
                faults.len()
            );
        }
        // A writer that is running or was killed leaves this, and every reader copes.
        if tail > 0 {
            super::warn(&format!(
                "{file} ends in {tail} bytes of an unfinished record"
            ));
        }
        say(&format!("{file}: {records} records, no faults"));
        Ok(())
    }
}

fn describe(record: &Record, compiled: &FxHashMap<u64, meta::Compiled>) -> Value {
    // Addresses can exceed what JSON readers hold in a number.
    let hex = |address: u64| format!("{address:#x}");
    let text = String::from_utf8_lossy;
    let mut fields = match &record.payload {
        Payload::Load(load) => json!({
            "type": "load", "pid": load.pid, "tid": load.tid, "index": load.index, "address": hex(load.address), "size": load.code.len(), "name": text(load.name),
        }),
        Payload::Move(moved) => {
            json!({ "type": "move", "index": moved.index, "old_address": hex(moved.old_address), "address": hex(moved.new_address), "size": moved.size })
        }
        Payload::DebugInfo(info) => {
            let lines: Vec<_> = info
                .lines
                .clone()
                .map(|line| json!({ "address": hex(line.address), "file": text(line.file), "line": line.line }))
                .collect();
            json!({ "type": "debug_info", "address": hex(info.address), "lines": lines })
        }
        Payload::Unwinding(tables) => {
            json!({ "type": "unwinding", "eh_frame_size": tables.eh_frame.len(), "eh_frame_hdr_size": tables.eh_frame_hdr.len(), "mapped": tables.mapped })
        }
        Payload::Close => json!({ "type": "close" }),
        Payload::Unknown { kind, data } => {
            json!({ "type": "unknown", "id": kind, "size": data.len() })
        }
    };
    (fields["offset"], fields["timestamp"]) = (record.offset.into(), record.timestamp.into());
    if let Payload::Load(load) = &record.payload
        && let Some(compiled) = compiled.get(&load.index)
    {
        (fields["tier"], fields["osr"]) = (compiled.tier.into(), compiled.osr.into());
    }
    fields
}

/// The type, `key=value` for each field with lists counted, and the name.
fn write_plain(fields: &Value, out: &mut impl Write) -> io::Result<()> {
    write!(out, "{:<10}", fields["type"].as_str().unwrap_or_default())?;
    for (key, value) in fields
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !["type", "name"].contains(&key.as_str()))
    {
        match value {
            Value::Array(items) => write!(out, " {key}={}", items.len())?,
            Value::String(text) => write!(out, " {key}={text}")?,
            _ => write!(out, " {key}={value}")?,
        }
    }
    fields["name"]
        .as_str()
        .map_or(Ok(()), |name| write!(out, " {}", single_line(name)))?;
    writeln!(out)
}
