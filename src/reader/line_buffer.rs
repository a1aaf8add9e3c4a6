//! Line tables, which say at which bytecode index each source line of a method starts.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::formats::meta::{LineStart, LineTable};

/// Where one table lies in a `LineBuffer`. The default is the table of a method without lines.
#[derive(Clone, Copy, Default)]
pub struct LineSpan {
    start: u32,
    end: u32,
}

/// The line tables of any number of methods, in one allocation that can be used again.
#[derive(Default)]
pub struct LineBuffer {
    entries: Vec<LineStart>,
}

impl LineBuffer {
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// Adds one method's table, whose entries may come in any order.
    pub fn add_table(&mut self, entries: impl Iterator<Item = LineStart>) -> LineSpan {
        let start = self.entries.len();
        self.entries.extend(entries);
        self.entries[start..].sort_by_key(|entry| entry.bci);
        LineSpan {
            start: start as u32,
            end: self.entries.len() as u32,
        }
    }

    pub fn entries(&self, table: LineSpan) -> &[LineStart] {
        &self.entries[table.start as usize..table.end as usize]
    }

    pub fn hash_of(&self, table: LineSpan) -> u64 {
        FxBuildHasher.hash_one(self.entries(table))
    }

    pub fn line_at(&self, table: LineSpan, bci: u32) -> u32 {
        line_at(self.entries(table), bci)
    }

    /// The table as the meta file holds it. Its bytes replace those in `storage`.
    pub fn pack<'a>(&self, table: LineSpan, storage: &'a mut Vec<u8>) -> LineTable<'a> {
        LineTable::pack(self.entries(table), storage)
    }
}

/// `entries` are sorted. An index before the first entry gets that entry's line, and an empty table
/// gives 0.
pub fn line_at(entries: &[LineStart], bci: u32) -> u32 {
    let started = entries.partition_point(|entry| entry.bci <= bci);
    entries
        .get(started.saturating_sub(1))
        .map_or(0, |entry| entry.line)
}
