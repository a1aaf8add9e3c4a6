//! From an address and a time to what was there.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// How far to look for the entry that replaces a found one, before settling for a shorter validity.
const LOOKAHEAD: usize = 16;

#[derive(Debug)]
pub struct Entry<T> {
    pub range: Range<u64>,
    pub from: u64,
    pub value: T,
}

/// Each entry hides what it overlaps, from its time on. Among entries of one time, the last wins.
///
/// Entries are filed in grids of different cell sizes, so that each is in at most two cells, among
/// others of its size. Memory is linear however they overlap.
#[derive(Debug)]
pub struct Timeline<T> {
    /// In time order.
    entries: Vec<Entry<T>>,
    cells: FxHashMap<(u32, u64), Vec<u32>>,
    /// Each grid's cell size as a shift, and the addresses that its entries span.
    grids: Vec<(u32, Range<u64>)>,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl<T> Timeline<T> {
    pub fn new(mut entries: Vec<Entry<T>>) -> Self {
        entries.retain(|entry| !entry.range.is_empty());
        entries.sort_by_key(|entry| entry.from);
        let (mut cells, mut grids) = (
            FxHashMap::<_, Vec<u32>>::default(),
            Vec::<(u32, Range<u64>)>::new(),
        );
        for (position, Entry { range, .. }) in entries.iter().enumerate() {
            let shift = ((range.end - range.start).ilog2() + 1)
                .next_multiple_of(3)
                .clamp(9, 63);
            for cell in range.start >> shift..=(range.end - 1) >> shift {
                cells
                    .entry((shift, cell))
                    .or_default()
                    .push(position as u32);
            }
            match grids.iter_mut().find(|(known, _)| *known == shift) {
                Some((_, span)) => *span = span.start.min(range.start)..span.end.max(range.end),
                None => grids.push((shift, range.clone())),
            }
        }
        Self {
            entries,
            cells,
            grids,
        }
    }

    /// For each cell that holds `address`: the positions of its entries up to `time`, and of those
    /// after.
    fn cells_at(&self, address: u64, time: u64) -> impl Iterator<Item = (&[u32], &[u32])> {
        let grids = self
            .grids
            .iter()
            .filter(move |(_, span)| span.contains(&address));
        let cells = grids.filter_map(move |&(shift, _)| self.cells.get(&(shift, address >> shift)));
        cells.map(move |cell| {
            cell.split_at(
                cell.partition_point(|&position| self.entries[position as usize].from <= time),
            )
        })
    }

    /// The entry at `address` at `time`, and a span of time around that for which the answer is the
    /// same.
    pub fn find(&self, address: u64, time: u64) -> (Option<&Entry<T>>, Range<u64>) {
        let covers = |position: &&u32| self.entries[**position as usize].range.contains(&address);
        let (mut latest, mut until) = (None, u64::MAX);
        for (earlier, later) in self.cells_at(address, time) {
            latest = earlier
                .iter()
                .rev()
                .take_while(|&position| Some(position) > latest)
                .find(covers)
                .or(latest);
            let next = later
                .iter()
                .take(LOOKAHEAD)
                .find(covers)
                .or(later.get(LOOKAHEAD));
            until = next.map_or(until, |&position| {
                until.min(self.entries[position as usize].from)
            });
        }
        let entry = latest.map(|&position| &self.entries[position as usize]);
        (entry, entry.map_or(0, |entry| entry.from)..until)
    }

    /// The first entry at `address` after `time`.
    pub fn next(&self, address: u64, time: u64) -> Option<&Entry<T>> {
        let covers = |position: &&u32| self.entries[**position as usize].range.contains(&address);
        self.cells_at(address, time)
            .filter_map(|(_, later)| later.iter().find(covers))
            .min()
            .map(|&position| &self.entries[position as usize])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dev::testing::seeded;

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn agrees_with_a_linear_search(
            loads in prop::collection::vec((0..9000u64, prop_oneof![0..200u64, 0..9000u64], 0..30u64), 0..150),
            address in 0..9000u64,
            time in 0..30u64,
        ) {
            let entries = loads.iter().enumerate().map(|(value, &(start, size, from))| Entry { range: start..start + size, from, value });
            let timeline = Timeline::new(entries.collect());
            let here = || loads.iter().enumerate().filter(|(_, (start, size, _))| (*start..start + size).contains(&address)).map(|(n, load)| (load.2, n));
            let expected = |time| here().filter(|&(from, _)| from <= time).max().map(|(_, n)| n);

            let (found, valid) = timeline.find(address, time);
            prop_assert!(valid.contains(&time));
            for time in valid.start..valid.end.min(31) {
                prop_assert_eq!(found.map(|entry| entry.value), expected(time));
            }
            let next = here().filter(|&(from, _)| from > time).min().map(|(_, n)| n);
            prop_assert_eq!(timeline.next(address, time).map(|entry| entry.value), next);
        }
    }
}
