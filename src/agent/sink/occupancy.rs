//! What lives at each address of the code cache, and since when the rest has been free.
//!
//! Code runs before we hear of it, so a load is dated back to when its addresses became free.

use std::ops::Range;

use rangemap::RangeMap;

use crate::agent::jvmti::MethodId;

/// Gaps in a container that are smaller than this are only alignment.
const SMALLEST_GAP: u64 = 64;

/// Tells one compiled method from another at the same addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compilation {
    /// `None` if a walk of the code heap found it. No event will then tell of its end.
    pub method: Option<MethodId>,
    /// 0 if the JVM does not tell.
    pub compile_id: u32,
}

impl Compilation {
    pub fn is_same(self, other: Self) -> bool {
        self.compile_id == other.compile_id
            && self
                .method
                .zip(other.method)
                .is_none_or(|(ours, theirs)| ours == theirs)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Method(Compilation),
    Stub,
    /// Seen only in a replay or a walk. It may be a container that gains stubs later.
    Listed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Occupant {
    /// The code index of its load. `None` if its record was dropped.
    index: Option<u64>,
    /// Where it starts. Without this, the map would merge equal neighbours.
    address: u64,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Slot {
    /// When the occupant's load is dated, or when the addresses became free.
    since: u64,
    occupant: Option<Occupant>,
}

/// What we know of when code began and ended, at the moment at which we hear of it.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub now: u64,
    /// When a method that the JVM has unloaded stopped running.
    pub unloaded: u64,
    /// When a method that a walk had found, and that is gone now, was last known to be there.
    pub last_seen: u64,
    /// New code was not there yet at this time. 0 if all we know is when its addresses became free.
    pub not_before: u64,
}

pub struct Occupancy {
    slots: RangeMap<u64, Slot>,
    start_time: u64,
    live_methods: usize,
}

/// The methods that end code call `ended` with each code index and its end time.
impl Occupancy {
    pub fn new(start_time: u64) -> Self {
        Self {
            slots: RangeMap::new(),
            start_time,
            live_methods: 0,
        }
    }

    pub fn live_methods(&self) -> usize {
        self.live_methods
    }

    /// The kind of the code that occupies exactly `range`.
    pub fn exactly(&self, range: &Range<u64>) -> Option<Kind> {
        let (found, slot) = self.slots.get_key_value(&range.start)?;
        if found == range { slot.kind() } else { None }
    }

    /// The parts of a listed blob that no known stub covers, so that a container never hides its
    /// stubs.
    pub fn uncovered(&self, blob: &Range<u64>) -> Vec<Range<u64>> {
        let is_stub = |slot: &Slot| matches!(slot.kind(), Some(Kind::Stub | Kind::Listed));
        let (mut parts, mut next) = (Vec::new(), blob.start);
        for (stub, _) in self
            .slots
            .overlapping(blob)
            .filter(|(_, slot)| is_stub(slot))
        {
            parts.push(next..stub.start.max(next));
            next = stub.end;
        }
        parts.push(next..blob.end.max(next));
        parts.retain(|part| part == blob || part.end - part.start >= SMALLEST_GAP);
        parts
    }

    /// Ends whatever lies in the way of new code. Returns the time from which the new code can have
    /// run, or `None` if that very method is there already.
    pub fn make_room(
        &mut self,
        range: &Range<u64>,
        kind: Kind,
        times: Times,
        mut ended: impl FnMut(u64, u64),
    ) -> Option<u64> {
        let mut since = self.start_time.max(times.not_before);
        let mut in_the_way = Vec::new();
        for (old_range, slot) in self.slots.overlapping(range) {
            since = since.max(slot.since);
            let is_inside = old_range.start <= range.start && range.end <= old_range.end;
            match (slot.kind(), kind) {
                (Some(Kind::Method(old)), Kind::Method(new))
                    if old.is_same(new) && old_range == range =>
                {
                    return None;
                }
                (Some(Kind::Listed), Kind::Stub) if is_inside => {}
                (Some(_), _) => in_the_way.push(old_range.start),
                (None, _) => {}
            }
        }
        for address in in_the_way {
            since = since.max(self.vacate(address, times, &mut ended));
        }
        Some(since)
    }

    pub fn occupy(&mut self, range: Range<u64>, index: Option<u64>, kind: Kind, since: u64) {
        self.live_methods += usize::from(matches!(kind, Kind::Method(_)));
        let occupant = Occupant {
            index,
            address: range.start,
            kind,
        };
        self.slots.insert(
            range,
            Slot {
                since,
                occupant: Some(occupant),
            },
        );
    }

    /// Does nothing if other code is at `address`: a replay or a walk can overtake an unload event.
    pub fn unload(
        &mut self,
        method: MethodId,
        address: u64,
        times: Times,
        ended: impl FnMut(u64, u64),
    ) {
        let kind = self.slots.get(&address).and_then(Slot::kind);
        if matches!(kind, Some(Kind::Method(compilation)) if compilation.method == Some(method)) {
            self.vacate(address, times, ended);
        }
    }

    /// Ends the method with that `compile_id`, or else the stubs, that a walk had found in `range`.
    /// Whatever an event or a later walk has put there since stays.
    pub fn retire(
        &mut self,
        range: &Range<u64>,
        compile_id: Option<u32>,
        times: Times,
        mut ended: impl FnMut(u64, u64),
    ) {
        let kind = match compile_id {
            Some(compile_id) => Kind::Method(Compilation {
                method: None,
                compile_id,
            }),
            None => Kind::Listed,
        };
        let was_found = |slot: &Slot| slot.kind() == Some(kind);
        let found = self
            .slots
            .overlapping(range)
            .filter(|(_, slot)| was_found(slot));
        let addresses: Vec<_> = found.map(|(range, _)| range.start).collect();
        for address in addresses {
            self.vacate(address, times, &mut ended);
        }
    }

    /// Returns the time from which other code can have run there.
    fn vacate(&mut self, address: u64, times: Times, mut ended: impl FnMut(u64, u64)) -> u64 {
        let Some((
            range,
            &Slot {
                since,
                occupant: Some(occupant),
            },
        )) = self.slots.get_key_value(&address)
        else {
            return 0;
        };
        let (end, free) = match occupant.kind {
            Kind::Method(Compilation {
                method: Some(_), ..
            }) => (times.unloaded, times.unloaded),
            // It ended at some time in between, so samples of that time get neither name.
            Kind::Method(Compilation { method: None, .. }) => (times.last_seen, times.now),
            Kind::Stub | Kind::Listed => (times.now, times.now),
        };
        if let Some(index) = occupant.index {
            ended(index, end.max(since + 1));
        }
        let free = free.max(since + 1);
        self.live_methods -= usize::from(matches!(occupant.kind, Kind::Method(_)));
        self.slots.insert(
            range.clone(),
            Slot {
                since: free,
                occupant: None,
            },
        );
        free
    }
}

impl Slot {
    fn kind(&self) -> Option<Kind> {
        self.occupant.map(|occupant| occupant.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Code indexes and their end times.
    type Ended = Vec<(u64, u64)>;

    fn at(now: u64) -> Times {
        Times {
            now,
            unloaded: now - 5,
            last_seen: now - 20,
            not_before: 0,
        }
    }

    fn method(id: u32) -> Kind {
        Kind::Method(Compilation {
            method: Some(MethodId::for_test(id as usize)),
            compile_id: id,
        })
    }

    fn found(id: u32) -> Kind {
        Kind::Method(Compilation {
            method: None,
            compile_id: id,
        })
    }

    /// Returns the load's date and what it ended.
    fn load(
        map: &mut Occupancy,
        range: Range<u64>,
        index: u64,
        kind: Kind,
        now: u64,
    ) -> (u64, Ended) {
        let mut ended = Vec::new();
        let since = map
            .make_room(&range, kind, at(now), |index, time| {
                ended.push((index, time))
            })
            .unwrap();
        map.occupy(range, Some(index), kind, since);
        (since, ended)
    }

    fn unload(map: &mut Occupancy, id: usize, address: u64, now: u64) -> Ended {
        let mut ended = Vec::new();
        map.unload(MethodId::for_test(id), address, at(now), |index, time| {
            ended.push((index, time))
        });
        ended
    }

    #[test]
    fn loads_date_from_when_all_their_addresses_were_free() {
        let mut map = Occupancy::new(10);
        assert_eq!(load(&mut map, 0..100, 0, method(1), 50), (10, vec![]));
        assert_eq!(load(&mut map, 100..200, 1, method(2), 50), (10, vec![]));
        assert_eq!(unload(&mut map, 1, 0, 105), [(0, 100)]);
        assert_eq!(unload(&mut map, 2, 100, 205), [(1, 200)]);
        assert_eq!(load(&mut map, 0..40, 2, method(3), 900), (100, vec![]));
        assert_eq!(load(&mut map, 60..300, 3, method(4), 900), (200, vec![]));
        assert_eq!(map.live_methods(), 2);
    }

    #[test]
    fn a_replay_may_overtake_an_unload() {
        let mut map = Occupancy::new(10);
        load(&mut map, 0..100, 0, method(1), 50);
        assert_eq!(load(&mut map, 0..80, 1, method(2), 75), (70, vec![(0, 70)]));
        assert_eq!(unload(&mut map, 1, 0, 90), []);
        assert_eq!(
            map.make_room(&(0..80), method(2), at(95), |_, _| panic!(
                "its own event ends nothing"
            )),
            None
        );
        assert_eq!(map.exactly(&(0..80)), Some(method(2)));
    }

    #[test]
    fn a_found_method_is_the_same_as_its_event_and_ends_when_it_was_last_seen() {
        let mut map = Occupancy::new(10);
        load(&mut map, 0..100, 0, found(1), 50);
        assert_eq!(
            map.make_room(&(0..100), method(1), at(60), |_, _| panic!(
                "its own event ends nothing"
            )),
            None
        );
        assert_eq!(
            load(&mut map, 0..100, 1, method(2), 200),
            (200, vec![(0, 180)])
        );
        map.retire(&(0..100), Some(1), at(300), |_, _| {
            panic!("a walk does not end what an event brought")
        });
        assert_eq!(map.exactly(&(0..100)), Some(method(2)));

        load(&mut map, 50..150, 2, found(3), 400);
        map.retire(&(0..100), Some(2), at(500), |_, _| {
            panic!("a successor outlives the method that it overlaps")
        });
        let mut ended = Vec::new();
        map.retire(&(50..150), Some(3), at(600), |index, time| {
            ended.push((index, time))
        });
        assert_eq!(ended, [(2, 580)]);
    }

    #[test]
    fn dropped_neighbours_stay_apart_and_end_without_a_record() {
        let mut map = Occupancy::new(10);
        map.occupy(0..100, None, Kind::Stub, 10);
        map.occupy(100..200, None, Kind::Stub, 10);
        assert_eq!(load(&mut map, 0..50, 0, method(1), 90), (90, vec![]));
        assert_eq!(map.exactly(&(100..200)), Some(Kind::Stub));
    }

    #[test]
    fn containers_yield_to_their_stubs_in_either_order() {
        let mut map = Occupancy::new(10);
        load(&mut map, 8..100, 0, Kind::Stub, 20);
        load(&mut map, 200..300, 1, Kind::Stub, 20);
        assert_eq!(map.uncovered(&(0..1000)), [100..200, 300..1000]);
        load(&mut map, 300..1000, 2, Kind::Listed, 30);
        assert_eq!(load(&mut map, 400..500, 3, Kind::Stub, 90), (10, vec![]));
        assert!(map.uncovered(&(200..1000)).is_empty());
    }

    #[test]
    fn a_freed_stub_keeps_its_samples() {
        let mut map = Occupancy::new(10);
        load(&mut map, 0..100, 0, Kind::Stub, 20);
        assert_eq!(
            load(&mut map, 0..50, 1, Kind::Stub, 90),
            (90, vec![(0, 90)])
        );
    }
}
