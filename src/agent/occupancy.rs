//! What lives at each address of the code cache, and since when the rest has been free.
//!
//! Code runs before its event arrives, so a load is dated back to when its addresses became free.

use std::ops::Range;

use rangemap::RangeMap;

use super::jvmti::MethodId;

/// Gaps in a container that are smaller than this are only alignment.
const SMALLEST_GAP: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Method(MethodId),
    Stub,
    /// Seen only in a replay. It may be a container that gains stubs later.
    Replayed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Slot {
    /// When the occupant's load is dated, or when the addresses became free.
    since: u64,
    occupant: Option<(u64, Kind)>,
}

/// When code that turns out to be gone stopped running, as far as we can tell.
#[derive(Clone, Copy, Debug)]
pub struct EndTimes {
    pub method: u64,
    pub stub: u64,
}

pub struct Occupancy {
    slots: RangeMap<u64, Slot>,
    start_time: u64,
    live_methods: usize,
}

impl Occupancy {
    pub fn new(start_time: u64) -> Self {
        Self { slots: RangeMap::new(), start_time, live_methods: 0 }
    }

    pub fn live_methods(&self) -> usize {
        self.live_methods
    }

    /// The kind of the code that occupies exactly `range`.
    pub fn exactly(&self, range: &Range<u64>) -> Option<Kind> {
        let (found, slot) = self.slots.get_key_value(&range.start)?;
        slot.occupant.filter(|_| found == range).map(|(_, kind)| kind)
    }

    /// The parts of a replayed blob that no known stub covers, so that a container never hides its stubs.
    pub fn uncovered(&self, blob: &Range<u64>) -> Vec<Range<u64>> {
        let is_stub = |slot: &Slot| matches!(slot.occupant, Some((_, Kind::Stub | Kind::Replayed)));
        let (mut parts, mut next) = (Vec::new(), blob.start);
        for (stub, _) in self.slots.overlapping(blob).filter(|(_, slot)| is_stub(slot)) {
            parts.push(next..stub.start.max(next));
            next = stub.end;
        }
        parts.push(next..blob.end.max(next));
        parts.retain(|part| part == blob || part.end - part.start >= SMALLEST_GAP);
        parts
    }

    /// Ends whatever lies in the way of new code, telling `ended` each code index and time. Returns the time from
    /// which the new code can have run, or `None` if that very method is there already.
    pub fn make_room(
        &mut self,
        range: &Range<u64>,
        kind: Kind,
        times: EndTimes,
        mut ended: impl FnMut(u64, u64),
    ) -> Option<u64> {
        let (mut since, mut in_the_way) = (self.start_time, Vec::new());
        for (old_range, slot) in self.slots.overlapping(range) {
            since = since.max(slot.since);
            let is_inside = old_range.start <= range.start && range.end <= old_range.end;
            match slot.occupant {
                Some((_, old @ Kind::Method(_))) if old == kind && old_range == range => return None,
                Some((_, Kind::Replayed)) if is_inside && kind == Kind::Stub => {}
                Some(_) => in_the_way.push(old_range.start),
                None => {}
            }
        }
        for (index, time) in in_the_way.into_iter().filter_map(|address| self.vacate(address, times)) {
            ended(index, time);
            since = since.max(time);
        }
        Some(since)
    }

    pub fn occupy(&mut self, range: Range<u64>, index: u64, kind: Kind, since: u64) {
        self.live_methods += usize::from(matches!(kind, Kind::Method(_)));
        self.slots.insert(range, Slot { since, occupant: Some((index, kind)) });
    }

    /// Returns the code index and end time, unless other code is at `address`: a replay can overtake an unload event.
    pub fn unload(&mut self, method: MethodId, address: u64, times: EndTimes) -> Option<(u64, u64)> {
        self.slots.get(&address)?.occupant.filter(|&(_, kind)| kind == Kind::Method(method))?;
        self.vacate(address, times)
    }

    fn vacate(&mut self, address: u64, times: EndTimes) -> Option<(u64, u64)> {
        let (range, slot) = self.slots.get_key_value(&address)?;
        let (index, kind) = slot.occupant?;
        let is_method = matches!(kind, Kind::Method(_));
        let time = if is_method { times.method } else { times.stub }.max(slot.since + 1);
        self.live_methods -= usize::from(is_method);
        self.slots.insert(range.clone(), Slot { since: time, occupant: None });
        Some((index, time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: u64) -> EndTimes {
        EndTimes { method: time - 5, stub: time }
    }

    fn method(id: usize) -> Kind {
        Kind::Method(MethodId::for_test(id))
    }

    /// Returns the load's date and what it ended.
    fn load(map: &mut Occupancy, range: Range<u64>, index: u64, kind: Kind, now: u64) -> (u64, Vec<(u64, u64)>) {
        let mut ended = Vec::new();
        let since = map.make_room(&range, kind, at(now), |index, time| ended.push((index, time))).unwrap();
        map.occupy(range, index, kind, since);
        (since, ended)
    }

    #[test]
    fn loads_date_from_when_all_their_addresses_were_free() {
        let mut map = Occupancy::new(10);
        assert_eq!(load(&mut map, 0..100, 0, method(1), 50), (10, vec![]));
        assert_eq!(load(&mut map, 100..200, 1, method(2), 50), (10, vec![]));
        assert_eq!(map.unload(MethodId::for_test(1), 0, at(105)), Some((0, 100)));
        assert_eq!(map.unload(MethodId::for_test(2), 100, at(205)), Some((1, 200)));
        assert_eq!(load(&mut map, 0..40, 2, method(3), 900), (100, vec![]));
        assert_eq!(load(&mut map, 60..300, 3, method(4), 900), (200, vec![]));
        assert_eq!(map.live_methods(), 2);
    }

    #[test]
    fn a_replay_may_overtake_an_unload() {
        let mut map = Occupancy::new(10);
        load(&mut map, 0..100, 0, method(1), 50);
        assert_eq!(load(&mut map, 0..80, 1, method(2), 75), (70, vec![(0, 70)]));
        assert_eq!(map.unload(MethodId::for_test(1), 0, at(90)), None);
        assert_eq!(map.make_room(&(0..80), method(2), at(95), |_, _| panic!("its own event ends nothing")), None);
        assert_eq!(map.exactly(&(0..80)), Some(method(2)));
    }

    #[test]
    fn containers_yield_to_their_stubs_in_either_order() {
        let mut map = Occupancy::new(10);
        load(&mut map, 8..100, 0, Kind::Stub, 20);
        load(&mut map, 200..300, 1, Kind::Stub, 20);
        assert_eq!(map.uncovered(&(0..1000)), [100..200, 300..1000]);
        load(&mut map, 300..1000, 2, Kind::Replayed, 30);
        assert_eq!(load(&mut map, 400..500, 3, Kind::Stub, 90), (10, vec![]));
        assert!(map.uncovered(&(200..1000)).is_empty());
    }

    #[test]
    fn a_freed_stub_keeps_its_samples() {
        let mut map = Occupancy::new(10);
        load(&mut map, 0..100, 0, Kind::Stub, 20);
        assert_eq!(load(&mut map, 0..50, 1, Kind::Stub, 90), (90, vec![(0, 90)]));
    }
}
