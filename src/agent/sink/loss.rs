//! What was dropped while the queue was full.
//!
//! A dropped record must not leave its addresses to their earlier occupant, or samples would get
//! that one's name. So we remember the addresses, and mark them in the files once there is room.
//! Each is remembered once, so this takes memory in proportion to the code cache and the metaspace,
//! however long the disk is stalled.

use std::ops::Range;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::output::Output;
use crate::formats::meta;
use crate::jitdump::Function;

/// What stock perf shows for code whose record was dropped.
const PLACEHOLDER_NAME: &str = "[unknown code]";
/// A load must hold as many bytes as it covers, so a long stretch is marked in pieces.
const LARGEST_PLACEHOLDER: u64 = 1 << 20;

pub struct Loss {
    pub from: u64,
    pub records: u64,
    /// For each address of code, and for each `Method*`: the earliest time from which a dropped
    /// record held it.
    code: RangeMap<u64, u64>,
    methods: FxHashMap<u64, u64>,
}

impl Loss {
    pub fn new(from: u64) -> Self {
        Self {
            from,
            records: 0,
            code: RangeMap::new(),
            methods: FxHashMap::default(),
        }
    }

    pub fn drop_code(&mut self, range: &Range<u64>, since: u64) {
        self.records += 1;
        let unmarked: Vec<_> = self.code.gaps(range).collect();
        for part in unmarked {
            self.code.insert(part, since);
        }
    }

    pub fn drop_method(&mut self, address: u64, since: u64) {
        self.records += 1;
        self.methods.entry(address).or_insert(since);
    }

    /// Stages the next piece of what makes the files true again. Returns false if that was the
    /// last.
    pub fn stage_repair(&mut self, output: &mut Output, now: u64) -> bool {
        if let Some((range, &since)) = self.code.first_range_value() {
            let piece = range.start..range.end.min(range.start + LARGEST_PLACEHOLDER);
            let blank = vec![0; (piece.end - piece.start) as usize];
            let mut placeholder = Function::new(PLACEHOLDER_NAME, piece.start, &blank);
            placeholder.timestamp = Some(since);
            let index = output.stage(&placeholder, []);
            meta::DroppedCode { index }.write(&mut output.meta);
            self.code.remove(piece);
            return true;
        }
        for (address, time) in self.methods.drain() {
            meta::DroppedMethod { time, address }.write(&mut output.meta);
        }
        meta::Loss {
            from: self.from,
            until: now,
            records: self.records,
        }
        .write(&mut output.meta);
        false
    }
}
