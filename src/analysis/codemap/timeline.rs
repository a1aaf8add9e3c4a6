//! From an address and a time to what was there.

use std::ops::Range;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::base::table::{Table, table_id};
use crate::base::{Address, Time};

/// How far to look for the entry that replaces a found one, before settling for a shorter validity.
const LOOKAHEAD: usize = 16;
/// The smallest cells take 2^9 bytes, and those of each further grid are 2^3 times larger.
const SMALLEST_CELL_SHIFT: u32 = 9;
const CELL_SHIFT_STEP: u32 = 3;

#[derive(Clone, Debug)]
pub struct Entry<T> {
    pub range: Range<Address>,
    pub from: Time,
    pub value: T,
}

/// An answer, and a span of time around the question's for which the answer is the same.
#[derive(Clone, Debug)]
pub struct Answer<T> {
    pub found: T,
    pub valid: Range<Time>,
}

table_id!(EntryId);

/// An entry's place in time order. Among entries of one time, the one added last is the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    from: Time,
    id: EntryId,
}

/// The address space, cut into cells of one size.
#[derive(Debug)]
struct Grid {
    /// A cell takes 2^shift bytes.
    shift: u32,
    /// The addresses between its lowest entry and its highest.
    span: Range<Address>,
    /// By the cell's number, the entries that touch it, in time order.
    cells: FxHashMap<u64, Vec<Rank>>,
}

/// Each entry hides what it overlaps, from its time on. Entries may be added in any order.
///
/// An entry is filed in the grid whose cells are just larger than it is. So it is in at most two
/// cells, among others of its size, and memory is linear however entries overlap.
#[derive(Debug)]
pub struct Timeline<T> {
    entries: Table<EntryId, Entry<T>>,
    grids: Vec<Grid>,
}

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self {
            entries: Table::new(),
            grids: Vec::new(),
        }
    }
}

impl<T> Timeline<T> {
    pub fn add(&mut self, entry: Entry<T>) {
        let Range { start, end } = entry.range;
        if start >= end {
            return;
        }
        let rank = Rank {
            from: entry.from,
            id: self.entries.push_and_get_key(entry),
        };
        let grid = self.grid_for(start..end);
        for number in start.0 >> grid.shift..=(end.0 - 1) >> grid.shift {
            let cell = grid.cells.entry(number).or_default();
            cell.insert(cell.partition_point(|&other| other < rank), rank);
        }
    }

    fn grid_for(&mut self, range: Range<Address>) -> &mut Grid {
        let size_in_bits = range.end.offset_from(range.start).ilog2() + 1;
        let shift = size_in_bits
            .next_multiple_of(CELL_SHIFT_STEP)
            .clamp(SMALLEST_CELL_SHIFT, 63);
        let position = self.grids.iter().position(|grid| grid.shift == shift);
        let position = position.unwrap_or(self.grids.len());
        if position == self.grids.len() {
            self.grids.push(Grid {
                shift,
                span: range.clone(),
                cells: FxHashMap::default(),
            });
        }
        let grid = &mut self.grids[position];
        grid.span = grid.span.start.min(range.start)..grid.span.end.max(range.end);
        grid
    }

    pub fn entries(&self) -> &[Entry<T>] {
        &self.entries.raw
    }

    /// The cells that hold `address`.
    fn cells_at(&self, address: Address) -> impl Iterator<Item = &[Rank]> {
        let grids = self
            .grids
            .iter()
            .filter(move |grid| grid.span.contains(&address));
        grids.filter_map(move |grid| {
            grid.cells
                .get(&(address.0 >> grid.shift))
                .map(Vec::as_slice)
        })
    }

    /// The entry at `address` at `time`, if there is one.
    pub fn find(&self, address: Address, time: Time) -> Answer<Option<&Entry<T>>> {
        let covers = |rank: &&Rank| self.entries[rank.id].range.contains(&address);
        let mut latest = None;
        let mut until = Time::NEVER;
        for cell in self.cells_at(address) {
            let (earlier, later) = cell.split_at(cell.partition_point(|rank| rank.from <= time));
            let mut candidates = earlier.iter().rev().take_while(|&rank| Some(rank) > latest);
            latest = candidates.find(covers).or(latest);
            let successor = later.iter().take(LOOKAHEAD).find(covers);
            if let Some(limit) = successor.or(later.get(LOOKAHEAD)) {
                until = until.min(limit.from);
            }
        }
        Answer {
            found: latest.map(|rank| &self.entries[rank.id]),
            valid: latest.map_or(Time::ORIGIN, |rank| rank.from)..until,
        }
    }

    /// The first entry at `address` after `time`.
    pub fn find_next(&self, address: Address, time: Time) -> Option<&Entry<T>> {
        let covers = |rank: &&Rank| self.entries[rank.id].range.contains(&address);
        let first_of_each_cell = self.cells_at(address).filter_map(|cell| {
            let later = &cell[cell.partition_point(|rank| rank.from <= time)..];
            later.iter().find(covers)
        });
        first_of_each_cell.min().map(|rank| &self.entries[rank.id])
    }
}

impl<T: Clone + Eq> Timeline<T> {
    /// Forgets what is hidden from `horizon` on. Answers about earlier times no longer hold.
    ///
    /// `simplify` may change each entry that is visible at the horizon. Neighbours that it makes
    /// equal are merged.
    pub fn retire(&mut self, horizon: Time, mut simplify: impl FnMut(&mut Entry<T>)) {
        let mut entries = std::mem::take(self).entries.raw;
        entries.sort_by_key(|entry| entry.from);
        let future = entries.split_off(entries.partition_point(|entry| entry.from <= horizon));

        let mut visible = RangeMap::new();
        for mut entry in entries {
            simplify(&mut entry);
            visible.insert(entry.range, (entry.from, entry.value));
        }
        for (range, (from, value)) in visible {
            self.add(Entry { range, from, value });
        }
        for entry in future {
            self.add(entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::dev::testing::seeded;

    const LAST_TIME: u64 = 30;

    /// Each entry's value is its position in the list.
    fn any_entries() -> impl Strategy<Value = Vec<Entry<usize>>> {
        let size = prop_oneof![0..200u64, 0..9000u64];
        prop::collection::vec((0..9000u64, size, 0..LAST_TIME), 0..150).prop_map(|entries| {
            let entries = entries.into_iter().enumerate();
            let entries = entries.map(|(value, (start, size, from))| Entry {
                range: Address(start)..Address(start + size),
                from: Time(from),
                value,
            });
            entries.collect()
        })
    }

    fn timeline_of(entries: &[Entry<usize>]) -> Timeline<usize> {
        let mut timeline = Timeline::default();
        for entry in entries {
            timeline.add(entry.clone());
        }
        timeline
    }

    /// The entries that hold `address`, in time order.
    fn history(entries: &[Entry<usize>], address: Address) -> Vec<&Entry<usize>> {
        let mut history: Vec<_> = entries
            .iter()
            .filter(|entry| entry.range.contains(&address))
            .collect();
        history.sort_by_key(|entry| entry.from);
        history
    }

    fn value_of(entry: Option<&Entry<usize>>) -> Option<usize> {
        entry.map(|entry| entry.value)
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn agrees_with_a_linear_search(
            entries in any_entries(),
            address in (0..9000u64).prop_map(Address),
            time in (0..LAST_TIME).prop_map(Time),
        ) {
            let timeline = timeline_of(&entries);
            let history = history(&entries, address);
            let answer = timeline.find(address, time);
            prop_assert!(answer.valid.contains(&time));
            for other in answer.valid.start.0..answer.valid.end.0.min(LAST_TIME + 1) {
                let expected = history.iter().copied().rfind(|entry| entry.from <= Time(other));
                prop_assert_eq!(value_of(answer.found), value_of(expected));
            }
            let next = history.iter().copied().find(|entry| entry.from > time);
            prop_assert_eq!(value_of(timeline.find_next(address, time)), value_of(next));
        }

        #[test]
        fn retiring_changes_no_later_answer(
            entries in any_entries(),
            address in (0..9000u64).prop_map(Address),
            horizon in 0..LAST_TIME,
        ) {
            let whole = timeline_of(&entries);
            let mut retired = timeline_of(&entries);
            retired.retire(Time(horizon), |_| {});
            for time in (horizon..=LAST_TIME).map(Time) {
                let expected = value_of(whole.find(address, time).found);
                prop_assert_eq!(value_of(retired.find(address, time).found), expected);
            }
        }
    }
}
