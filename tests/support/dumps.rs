//! Dumps, as read by `linux-perf-data`, a reader that we did not write.

use std::fs::File;
use std::path::Path;

use linux_perf_data::jitdump::{JitDumpReader, JitDumpRecord};

#[derive(Debug, PartialEq)]
pub struct Load {
    pub name: String,
    pub address: u64,
    pub code: Vec<u8>,
    /// Address, file and line.
    pub lines: Vec<(u64, String, u32)>,
    /// Where its record ends in the dump.
    pub file_end: u64,
}

impl Load {
    pub fn end(&self) -> u64 {
        self.address + self.code.len() as u64
    }
}

/// Also asserts that the file ends with a whole record.
pub fn loads(path: &Path) -> Vec<Load> {
    let mut reader = JitDumpReader::new(File::open(path).unwrap()).unwrap();
    let (mut loads, mut lines) = (Vec::new(), Vec::new());
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    while let Some(record) = reader.next_record().unwrap() {
        let file_end = record.start_offset + u64::from(record.record_size);
        match record.parse().unwrap() {
            JitDumpRecord::CodeDebugInfo(info) => {
                lines = info
                    .entries
                    .iter()
                    .map(|entry| {
                        (
                            entry.code_addr,
                            text(&entry.file_path.as_slice()),
                            entry.line,
                        )
                    })
                    .collect();
            }
            JitDumpRecord::CodeLoad(load) => loads.push(Load {
                name: text(&load.function_name.as_slice()),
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
        path.metadata().unwrap().len(),
        "{} has a partial record",
        path.display()
    );
    loads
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
