//! A cache in front of the code map.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{CodeMap, Place, ProcessId};

/// Remembers answers, since most addresses come up again and again.
pub struct Resolver<'a> {
    pub map: &'a CodeMap,
    known: FxHashMap<(ProcessId, u64), (Place, Range<u64>)>,
}

impl<'a> Resolver<'a> {
    pub fn new(map: &'a CodeMap) -> Self {
        Self {
            map,
            known: FxHashMap::default(),
        }
    }

    pub fn find(&mut self, process: ProcessId, address: u64, time: u64) -> Place {
        self.find_with_span(process, address, time).0
    }

    /// As [`CodeMap::find`].
    pub fn find_with_span(
        &mut self,
        process: ProcessId,
        address: u64,
        time: u64,
    ) -> (Place, Range<u64>) {
        if let Some(known) = self
            .known
            .get(&(process, address))
            .filter(|(_, valid)| valid.contains(&time))
        {
            return known.clone();
        }
        let found = self.map.find(process, address, time);
        // Stray words are endless, and quick to look up.
        if found.0 != Place::Unmapped {
            self.known.insert((process, address), found.clone());
        }
        found
    }
}
