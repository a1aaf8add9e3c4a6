//! `jitprof dump --check`: whether the records of a dump agree with each other.

use std::path::Path;

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use crate::cli::{say, warn};
use crate::jitdump::{Payload, Reader, Record};

const MOST_FAULTS_SHOWN: usize = 20;

#[derive(Default)]
struct Checker {
    faults: Vec<String>,
    records: u64,
    indexes: FxHashSet<u64>,
    /// The address of the code whose line entries have come, and whose load has not.
    pending_lines: Option<u64>,
}

/// `faults` are those that reading the dump and its meta file has found.
pub fn check(path: &Path, mut reader: Reader, faults: Vec<String>) -> Result<()> {
    let mut checker = Checker {
        faults,
        ..Checker::default()
    };
    for record in reader.by_ref().flatten() {
        checker.check_record(&record);
    }
    let file = path.display();
    if !checker.faults.is_empty() {
        for fault in checker.faults.iter().take(MOST_FAULTS_SHOWN) {
            say(&format!("{file}: {fault}"));
        }
        let count = checker.faults.len();
        bail!("{file} has {count} faults; the records around them are still usable");
    }
    // A writer that is running or was killed leaves an unfinished record, and every reader copes.
    let tail = reader.unread().len();
    if tail > 0 {
        warn(&format!(
            "{file} ends in {tail} bytes of an unfinished record"
        ));
    }
    say(&format!("{file}: {} records, no faults", checker.records));
    Ok(())
}

impl Checker {
    fn check_record(&mut self, record: &Record) {
        self.records += 1;
        let mut add_fault = |fault: &str| {
            self.faults
                .push(format!("{fault} at offset {}", record.offset));
        };
        match &record.payload {
            Payload::DebugInfo(info) => {
                if !info.lines.is_complete() {
                    add_fault("fewer line entries than declared");
                }
                if self.pending_lines.is_some() {
                    add_fault("line entries follow others that no load took");
                }
                self.pending_lines = Some(info.address);
            }
            Payload::Load(load) => {
                let is_new = self.indexes.insert(load.index);
                if !is_new {
                    add_fault("a code index is used again");
                }
                if self
                    .pending_lines
                    .is_some_and(|address| address != load.address)
                {
                    add_fault("the line entries before this load are for other code");
                }
                self.pending_lines = None;
            }
            Payload::Move(moved) if !self.indexes.contains(&moved.index) => {
                add_fault("a move of code that was never loaded");
            }
            _ => {}
        }
    }
}
