//! What was dropped while the queue was full.
//!
//! A dropped record must not leave its addresses to their earlier occupant, or samples would get
//! that one's name. So we remember the addresses, and mark them in the files once there is room.
//! Each is remembered once, so this takes memory in proportion to the code cache and the metaspace,
//! however long the disk is stalled.

use std::ops::Range;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::staging::StagingArea;
use crate::base::{Address, Time};
use crate::formats::meta;

/// A load must hold as many bytes as it covers, so a long stretch is marked in pieces.
const LARGEST_PLACEHOLDER: u64 = 1 << 20;

#[derive(Default)]
pub struct DroppedRecords {
    /// When the queue was found full.
    pub began: Time,
    pub count: u64,
    /// For each address of code, the earliest time from which a dropped record held it.
    code: RangeMap<Address, Time>,
    /// For each `Method*`, the earliest time from which a dropped record held it.
    methods: FxHashMap<Address, Time>,
}

impl DroppedRecords {
    pub fn new(began: Time) -> Self {
        Self {
            began,
            ..Self::default()
        }
    }

    pub fn drop_code(&mut self, range: &Range<Address>, since: Time) {
        self.count += 1;
        let unmarked: Vec<_> = self.code.gaps(range).collect();
        for part in unmarked {
            self.code.insert(part, since);
        }
    }

    pub fn drop_method(&mut self, address: Address, since: Time) {
        self.count += 1;
        self.methods.entry(address).or_insert(since);
    }

    /// Stages the next piece of what makes the files true again, and says whether it was the last.
    pub fn stage_repair(&mut self, staging: &mut StagingArea, now: Time) -> bool {
        if let Some((range, &since)) = self.code.first_range_value() {
            let piece = range.start..range.end.min(range.start + LARGEST_PLACEHOLDER);
            let index = staging.stage_placeholder(&piece, since);
            staging.stage_meta(meta::DroppedCode {
                index,
                is_in_doubt: false,
            });
            self.code.remove(piece);
            return false;
        }
        for (address, since) in self.methods.drain() {
            staging.stage_meta(meta::DroppedMethod {
                time: since,
                address,
            });
        }
        staging.stage_meta(meta::Loss {
            from: self.began,
            until: now,
            records: self.count,
        });
        true
    }
}
