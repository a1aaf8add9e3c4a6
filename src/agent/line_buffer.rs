//! Line tables, which say at which bytecode index each source line of a method starts.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::formats::meta::LineTable;

/// An entry of a line table.
#[derive(Clone, Copy)]
pub struct LineStart {
    pub bci: u32,
    pub line: u32,
}

/// Where one table lies in a `LineBuffer`. The default is the table of a method without lines.
#[derive(Clone, Copy, Default)]
pub struct LineSpan {
    start: u32,
    end: u32,
}

/// The line tables of any number of methods, in one allocation that can be used again.
#[derive(Default)]
pub struct LineBuffer {
    /// Each is a bytecode index and a line, which is the form that `LineTable::pack` takes.
    pairs: Vec<(u32, u32)>,
}

impl LineBuffer {
    pub fn clear(&mut self) {
        self.pairs.clear();
    }

    /// Adds one method's table, whose entries may come in any order.
    pub fn add_table(&mut self, entries: impl Iterator<Item = LineStart>) -> LineSpan {
        let start = self.pairs.len();
        let pairs = entries.map(|entry| (entry.bci, entry.line));
        self.pairs.extend(pairs);
        self.pairs[start..].sort_by_key(|&(bci, _)| bci);
        LineSpan {
            start: start as u32,
            end: self.pairs.len() as u32,
        }
    }

    pub fn entries(&self, table: LineSpan) -> impl Iterator<Item = LineStart> {
        let pairs = self.pairs_of(table).iter();
        pairs.map(|&(bci, line)| LineStart { bci, line })
    }

    pub fn hash_of(&self, table: LineSpan) -> u64 {
        FxBuildHasher.hash_one(self.pairs_of(table))
    }

    /// An index before the first entry gets that entry's line. An empty table gives 0.
    pub fn line_at(&self, table: LineSpan, bci: u32) -> u32 {
        let pairs = self.pairs_of(table);
        let started = pairs.partition_point(|&(start, _)| start <= bci);
        let pair = pairs.get(started.saturating_sub(1));
        pair.map_or(0, |&(_, line)| line)
    }

    /// The table as the meta file holds it. Its bytes replace those in `storage`.
    pub fn pack<'a>(&self, table: LineSpan, storage: &'a mut Vec<u8>) -> LineTable<'a> {
        LineTable::pack(self.pairs_of(table), storage)
    }

    fn pairs_of(&self, table: LineSpan) -> &[(u32, u32)] {
        &self.pairs[table.start as usize..table.end as usize]
    }
}
