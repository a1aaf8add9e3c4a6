//! Choosing the parts of a listing that are worth reading.

use std::cmp::Reverse;
use std::ops::Range;

/// Instructions are taken, the hottest first, until they have this many percent of the samples.
const COVERED_PERCENT: u64 = 90;
/// No more are taken once this many are shown, with their context.
const MOST_ROWS: usize = 60;
/// A call is shown if it has this many percent of the samples in and below the code.
const HOT_CALL_PERCENT: u64 = 10;
/// A sample mostly falls on the instruction after the slow one, so more context comes before it.
const ROWS_BEFORE: usize = 3;
const ROWS_AFTER: usize = 2;
/// A gap this short would save no line, since a region starts with a heading and its scope.
const LONGEST_FILLED_GAP: usize = 3;

/// The samples of an instruction, or of several.
#[derive(Clone, Copy, Default)]
pub struct Heat {
    pub own: u64,
    pub in_calls: u64,
}

impl Heat {
    pub fn of(rows: impl IntoIterator<Item = Self>) -> Self {
        rows.into_iter().fold(Self::default(), |sum, row| Self {
            own: sum.own + row.own,
            in_calls: sum.in_calls + row.in_calls,
        })
    }

    pub fn total(self) -> u64 {
        self.own + self.in_calls
    }
}

/// Ranges of `rows` that do not touch. Those with the most samples of their own come first.
pub fn hot_regions(rows: &[Heat]) -> Vec<Range<usize>> {
    let whole = Heat::of(rows.iter().copied());
    let mut is_shown = vec![false; rows.len()];
    let context_of =
        |row: usize| row.saturating_sub(ROWS_BEFORE)..rows.len().min(row + 1 + ROWS_AFTER);

    let mut hottest = Vec::from_iter((0..rows.len()).filter(|&row| rows[row].own > 0));
    hottest.sort_by_key(|&row| Reverse(rows[row].own));
    let (mut covered, mut count) = (0, 0);
    for row in hottest {
        if count >= MOST_ROWS || covered * 100 >= whole.own * COVERED_PERCENT {
            break;
        }
        for near in context_of(row) {
            if !std::mem::replace(&mut is_shown[near], true) {
                covered += rows[near].own;
                count += 1;
            }
        }
    }
    for (row, heat) in rows.iter().enumerate() {
        if heat.in_calls > 0 && heat.in_calls * 100 >= whole.total() * HOT_CALL_PERCENT {
            is_shown[context_of(row)].fill(true);
        }
    }

    let mut regions = Vec::<Range<usize>>::new();
    for row in (0..rows.len()).filter(|&row| is_shown[row]) {
        match regions.last_mut() {
            Some(last) if row - last.end <= LONGEST_FILLED_GAP => last.end = row + 1,
            _ => regions.push(row..row + 1),
        }
    }
    regions.sort_by_cached_key(|region| {
        let heat = Heat::of(rows[region.clone()].iter().copied());
        Reverse((heat.own, heat.in_calls))
    });
    regions
}

#[cfg(test)]
mod tests {
    use super::*;

    fn regions_of(sampled: &[(usize, u64, u64)]) -> Vec<Range<usize>> {
        let mut rows = vec![Heat::default(); 1000];
        for &(row, own, in_calls) in sampled {
            rows[row] = Heat { own, in_calls };
        }
        hot_regions(&rows)
    }

    #[test]
    fn the_hottest_come_first_and_stray_samples_are_left_out() {
        let sampled = [(1, 30, 0), (500, 2, 0), (990, 35, 0), (999, 33, 0)];
        assert_eq!(regions_of(&sampled), [987..1000, 0..4]);
        assert!(regions_of(&[]).is_empty());
    }

    #[test]
    fn a_hot_call_does_not_hide_the_codes_own_samples() {
        let sampled = [(10, 0, 900), (50, 3, 0), (90, 0, 20)];
        assert_eq!(regions_of(&sampled), [47..53, 7..13]);
    }

    #[test]
    fn a_flat_listing_stays_short() {
        let sampled = Vec::from_iter((0..1000).map(|row| (row, 1, 0)));
        let shown: usize = regions_of(&sampled).iter().map(Range::len).sum();
        assert_eq!(shown, MOST_ROWS);
    }
}
