//! Dumps, as read by `linux-perf-data`, a reader that we did not write.

use std::fs::File;
use std::path::Path;

use linux_perf_data::jitdump::{JitDumpReader, JitDumpRecord};

use super::sandbox::Sandbox;

#[derive(Debug, PartialEq)]
pub struct Load {
    pub name: String,
    pub address: u64,
    pub code: Vec<u8>,
    pub lines: Vec<LineEntry>,
    /// Where its record ends in the dump.
    pub file_end: u64,
}

impl Load {
    pub fn end(&self) -> u64 {
        self.address + self.code.len() as u64
    }
}

#[derive(Debug, PartialEq)]
pub struct LineEntry {
    pub address: u64,
    pub file: String,
    pub line: u32,
}

pub fn lossy_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Reads the loads of a dump, and asserts that it ends with a whole record.
pub fn loads(path: &Path) -> Vec<Load> {
    let mut reader = JitDumpReader::new(File::open(path).unwrap()).unwrap();
    let mut loads = Vec::new();
    // The lines of a load come in the record before it.
    let mut lines = Vec::new();
    while let Some(record) = reader.next_record().unwrap() {
        let file_end = record.start_offset + u64::from(record.record_size);
        match record.parse().unwrap() {
            JitDumpRecord::CodeDebugInfo(info) => {
                let entries = info.entries.iter().map(|entry| LineEntry {
                    address: entry.code_addr,
                    file: lossy_text(&entry.file_path.as_slice()),
                    line: entry.line,
                });
                lines = entries.collect();
            }
            JitDumpRecord::CodeLoad(load) => loads.push(Load {
                name: lossy_text(&load.function_name.as_slice()),
                address: load.code_addr,
                code: load.code_bytes.as_slice().into_owned(),
                lines: std::mem::take(&mut lines),
                file_end,
            }),
            _ => {}
        }
    }
    assert_eq!(
        reader.next_record_offset(),
        file_size(path),
        "{} has a partial record",
        path.display()
    );
    loads
}

pub fn file_size(path: &Path) -> u64 {
    path.metadata().unwrap().len()
}

impl Sandbox {
    /// The loads of the sandbox's only dump.
    #[track_caller]
    pub fn loads(&self) -> Vec<Load> {
        loads(&self.only_dump())
    }
}

pub fn has_load(loads: &[Load], name: &str) -> bool {
    loads.iter().any(|load| load.name == name)
}

/// Asserts that no two loads overlap. That holds while no code is unloaded.
#[track_caller]
pub fn assert_disjoint(loads: &[Load]) {
    let mut sorted: Vec<_> = loads.iter().collect();
    sorted.sort_by_key(|load| load.address);
    for pair in sorted.windows(2) {
        assert!(
            pair[0].end() <= pair[1].address,
            "{} overlaps {}",
            pair[0].name,
            pair[1].name
        );
    }
}
