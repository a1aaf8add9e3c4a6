//! What lives at each address of the code cache, and since when the rest has been free.
//!
//! Code runs before we hear of it, so a load is dated back to when its addresses became free.

use std::ops::Range;

use rangemap::RangeMap;

use crate::agent::jvmti::JMethodId;
use crate::base::{Address, Time};
use crate::formats::meta::CodeIndex;
use crate::reader::CompileId;

/// Gaps in a container that are smaller than this are only alignment.
const SMALLEST_GAP: u64 = 64;

/// Tells one compiled method from another at the same addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compilation {
    /// `None` if a walk of the code heap found the method. No event will then tell of its end.
    pub method: Option<JMethodId>,
    pub compile_id: CompileId,
}

impl Compilation {
    pub fn found_by_walk(compile_id: CompileId) -> Self {
        Self {
            method: None,
            compile_id,
        }
    }

    /// Unlike `==`, this counts a method that a walk has found as equal to the same method from an
    /// event.
    pub fn is_same(self, other: Self) -> bool {
        let methods_agree = match (self.method, other.method) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => true,
        };
        methods_agree && self.compile_id == other.compile_id
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OccupantKind {
    Method(Compilation),
    /// A stub that has had an event of its own.
    Stub,
    /// A stub that was seen only in a replay or a walk. Such a stub may be a container that gains
    /// stubs later.
    Listed,
}

impl OccupantKind {
    pub fn is_stub(self) -> bool {
        matches!(self, Self::Stub | Self::Listed)
    }

    /// Whether an event will tell of its end.
    fn is_reported_method(self) -> bool {
        matches!(self, Self::Method(compilation) if compilation.method.is_some())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct OccupyingCode {
    /// The index of the code's load. `None` if that record was dropped.
    index: Option<CodeIndex>,
    /// Where the code starts. Without this field, the map would merge equal neighbours.
    address: Address,
    kind: OccupantKind,
}

/// What holds for a range of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RangeState {
    /// When the occupant's load is dated, or when the addresses became free.
    since: Time,
    /// Free addresses may in truth have been free from this time on. This time is never after
    /// `since`.
    perhaps_since: Time,
    occupant: Option<OccupyingCode>,
}

impl RangeState {
    fn kind(&self) -> Option<OccupantKind> {
        self.occupant.map(|occupant| occupant.kind)
    }
}

/// What we know of when code began and ended, at the moment at which we hear of it.
#[derive(Clone, Copy, Debug)]
pub struct CodeTimes {
    pub now: Time,
    /// A method that is still on record, though the JVM has unloaded it, had its addresses to
    /// itself until this time.
    pub earliest_unload: Time,
    /// Such a method no longer ran at this time.
    pub latest_unload: Time,
    /// When a method that a walk had found, and that is gone now, was last known to be there.
    pub last_seen: Time,
    /// New code was not there yet at this time. `Time::ORIGIN` if all we know is when its addresses
    /// became free.
    pub not_before: Time,
}

impl CodeTimes {
    /// The time up to which samples get the name of an occupant that is gone now.
    fn end_of(self, kind: OccupantKind) -> Time {
        match kind {
            _ if kind.is_reported_method() => self.earliest_unload,
            OccupantKind::Method(_) => self.last_seen,
            OccupantKind::Stub | OccupantKind::Listed => self.now,
        }
    }

    /// The time from which samples may get the name of the occupant's successor. A method ended at
    /// some unknown time between `end_of` and this time, so samples in between get neither name.
    fn free_after(self, kind: OccupantKind) -> Time {
        if kind.is_reported_method() {
            self.latest_unload
        } else {
            self.now
        }
    }
}

/// When new code took its addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoadTime {
    /// From this time on, no other code can have run there.
    pub since: Time,
    /// The new code may have run from this earlier time on, though we cannot tell it from the old.
    pub in_doubt_since: Option<Time>,
}

/// The methods that end code call `on_end` with the index of each load and its end time.
pub struct Occupancy {
    ranges: RangeMap<Address, RangeState>,
    /// No load is dated before the session began.
    start_time: Time,
    live_methods: usize,
}

impl Occupancy {
    pub fn new(start_time: Time) -> Self {
        Self {
            ranges: RangeMap::new(),
            start_time,
            live_methods: 0,
        }
    }

    pub fn live_methods(&self) -> usize {
        self.live_methods
    }

    /// The kind of the code that occupies exactly `range`.
    pub fn kind_at_exactly(&self, range: &Range<Address>) -> Option<OccupantKind> {
        let (found, state) = self.ranges.get_key_value(&range.start)?;
        if found == range { state.kind() } else { None }
    }

    /// The parts of a listed blob that no known stub covers, so that a container never hides its
    /// stubs.
    pub fn uncovered_parts(&self, blob: &Range<Address>) -> Vec<Range<Address>> {
        let mut parts = Vec::new();
        let mut covered_until = blob.start;
        for (range, state) in self.ranges.overlapping(blob) {
            if state.kind().is_some_and(OccupantKind::is_stub) {
                parts.push(covered_until..range.start.max(covered_until));
                covered_until = range.end;
            }
        }
        parts.push(covered_until..blob.end.max(covered_until));
        parts.retain(|part| part == blob || part.end.offset_from(part.start) >= SMALLEST_GAP);
        parts
    }

    /// Ends whatever lies in the way of new code. `None` if that very method is there already.
    pub fn make_room(
        &mut self,
        range: &Range<Address>,
        kind: OccupantKind,
        times: CodeTimes,
        mut on_end: impl FnMut(CodeIndex, Time),
    ) -> Option<LoadTime> {
        let mut in_the_way = Vec::new();
        for (old_range, state) in self.ranges.overlapping(range) {
            let Some(old_kind) = state.kind() else {
                continue;
            };
            if let (OccupantKind::Method(old), OccupantKind::Method(new)) = (old_kind, kind)
                && old.is_same(new)
                && old_range == range
            {
                return None;
            }
            // A container makes way for a new stub, and goes on around it.
            let is_inside = old_range.start <= range.start && range.end <= old_range.end;
            let joins_container =
                is_inside && old_kind == OccupantKind::Listed && kind == OccupantKind::Stub;
            if !joins_container {
                in_the_way.push(old_range.start);
            }
        }
        for address in in_the_way {
            self.vacate(address, times, &mut on_end);
        }

        let mut since = self.start_time.max(times.not_before);
        let mut perhaps_since = since;
        for (_, state) in self.ranges.overlapping(range) {
            since = since.max(state.since);
            perhaps_since = perhaps_since.max(state.perhaps_since);
        }
        Some(LoadTime {
            since,
            in_doubt_since: (perhaps_since < since).then_some(perhaps_since),
        })
    }

    /// Puts code where `make_room` has made room. `index` is `None` if its record was dropped.
    pub fn occupy(
        &mut self,
        range: Range<Address>,
        index: Option<CodeIndex>,
        kind: OccupantKind,
        since: Time,
    ) {
        if !kind.is_stub() {
            self.live_methods += 1;
        }
        let occupant = Some(OccupyingCode {
            index,
            address: range.start,
            kind,
        });
        self.ranges.insert(
            range,
            RangeState {
                since,
                perhaps_since: since,
                occupant,
            },
        );
    }

    /// Does nothing if other code is at `address`: a replay or a walk can overtake an unload event.
    ///
    /// `is_reused` tells whether the JVM has given any of a compilation's addresses to other code
    /// by now. If it has not, no other code can have run there yet.
    pub fn unload(
        &mut self,
        method: JMethodId,
        address: Address,
        mut times: CodeTimes,
        is_reused: impl FnOnce(&Range<Address>, CompileId) -> bool,
        on_end: impl FnMut(CodeIndex, Time),
    ) {
        if let Some((range, state)) = self.ranges.get_key_value(&address)
            && let Some(OccupantKind::Method(compilation)) = state.kind()
            && compilation.method == Some(method)
        {
            if !is_reused(range, compilation.compile_id) {
                times.earliest_unload = times.latest_unload;
            }
            self.vacate(address, times, on_end);
        }
    }

    /// Ends the method with that `compile_id`, or else the stubs, that a walk had found in `range`.
    /// Whatever an event or a later walk has put there since stays.
    pub fn retire(
        &mut self,
        range: &Range<Address>,
        compile_id: Option<CompileId>,
        times: CodeTimes,
        mut on_end: impl FnMut(CodeIndex, Time),
    ) {
        let kind = match compile_id {
            Some(compile_id) => OccupantKind::Method(Compilation::found_by_walk(compile_id)),
            None => OccupantKind::Listed,
        };
        let addresses: Vec<_> = self
            .ranges
            .overlapping(range)
            .filter(|(_, state)| state.kind() == Some(kind))
            .map(|(range, _)| range.start)
            .collect();
        for address in addresses {
            self.vacate(address, times, &mut on_end);
        }
    }

    /// Ends the code at `address`, if there is any.
    fn vacate(
        &mut self,
        address: Address,
        times: CodeTimes,
        mut on_end: impl FnMut(CodeIndex, Time),
    ) {
        let Some((range, state)) = self.ranges.get_key_value(&address) else {
            return;
        };
        let Some(OccupyingCode { index, kind, .. }) = state.occupant else {
            return;
        };
        // Whatever the other times say, code ends after it began.
        let earliest_end = state.since.next();
        let end = times.end_of(kind).max(earliest_end);
        if let Some(index) = index {
            on_end(index, end);
        }
        if !kind.is_stub() {
            self.live_methods -= 1;
        }
        let since = times.free_after(kind).max(earliest_end);
        let free = RangeState {
            since,
            // A walk dates the successor of what it had found by itself.
            perhaps_since: if kind.is_reported_method() {
                end
            } else {
                since
            },
            occupant: None,
        };
        self.ranges.insert(range.clone(), free);
    }
}

#[cfg(test)]
mod tests {
    use super::OccupantKind::{Listed, Stub};
    use super::*;

    /// An `Occupancy` that takes plain numbers, and numbers its loads from 0.
    struct Scene {
        map: Occupancy,
        loads: u64,
        ends: Vec<EndedLoad>,
    }

    #[derive(Debug, PartialEq)]
    struct EndedLoad {
        index: CodeIndex,
        time: Time,
    }

    impl Scene {
        fn starting_at(time: Time) -> Self {
            Self {
                map: Occupancy::new(time),
                loads: 0,
                ends: Vec::new(),
            }
        }

        /// Returns the load's date, or `None` if the method is there already.
        fn load(&mut self, range: Range<u64>, kind: OccupantKind, now: Time) -> Option<Time> {
            Some(self.load_for_tenancy(range, kind, now)?.since)
        }

        fn load_for_tenancy(
            &mut self,
            range: Range<u64>,
            kind: OccupantKind,
            now: Time,
        ) -> Option<LoadTime> {
            let range = addresses(range);
            let on_end = |index, time| self.ends.push(EndedLoad { index, time });
            let tenancy = self.map.make_room(&range, kind, times_at(now), on_end)?;
            let index = CodeIndex(self.loads);
            self.loads += 1;
            self.map.occupy(range, Some(index), kind, tenancy.since);
            Some(tenancy)
        }

        fn unload(&mut self, id: usize, address: Address, now: Time) {
            self.unload_with(id, address, now, |_, _| false);
        }

        fn unload_with(
            &mut self,
            id: usize,
            address: Address,
            now: Time,
            is_reused: fn(&Range<Address>, CompileId) -> bool,
        ) {
            let method = JMethodId::for_test(id);
            let on_end = |index, time| self.ends.push(EndedLoad { index, time });
            self.map
                .unload(method, address, times_at(now), is_reused, on_end);
        }

        fn retire(&mut self, range: Range<u64>, id: CompileId, now: Time) {
            let range = addresses(range);
            let on_end = |index, time| self.ends.push(EndedLoad { index, time });
            self.map.retire(&range, Some(id), times_at(now), on_end);
        }

        fn kind_at(&self, range: Range<u64>) -> Option<OccupantKind> {
            self.map.kind_at_exactly(&addresses(range))
        }

        /// The loads that have ended since the last call.
        fn take_ends(&mut self) -> Vec<EndedLoad> {
            std::mem::take(&mut self.ends)
        }
    }

    fn addresses(range: Range<u64>) -> Range<Address> {
        Address(range.start)..Address(range.end)
    }

    fn times_at(now: Time) -> CodeTimes {
        CodeTimes {
            now,
            earliest_unload: Time(now.0 - 15),
            latest_unload: Time(now.0 - 5),
            last_seen: Time(now.0 - 20),
            not_before: Time::ORIGIN,
        }
    }

    fn reported(id: u32) -> OccupantKind {
        OccupantKind::Method(Compilation {
            method: Some(JMethodId::for_test(id as usize)),
            compile_id: CompileId(id),
        })
    }

    fn found(id: u32) -> OccupantKind {
        OccupantKind::Method(Compilation::found_by_walk(CompileId(id)))
    }

    fn ended(index: u64, time: Time) -> EndedLoad {
        let index = CodeIndex(index);
        EndedLoad { index, time }
    }

    #[test]
    fn addresses_that_are_reused_before_the_unload_event_have_no_name_in_between() {
        let mut scene = Scene::starting_at(Time(10));
        scene.load(0..100, reported(1), Time(50));
        scene.load(100..200, reported(2), Time(50));
        scene.unload(1, Address(0), Time(60));
        scene.unload_with(2, Address(100), Time(105), |_, _| true);
        assert_eq!(scene.take_ends(), [ended(0, Time(55)), ended(1, Time(90))]);

        let in_doubt = LoadTime {
            since: Time(100),
            in_doubt_since: Some(Time(90)),
        };
        assert_eq!(
            scene.load_for_tenancy(50..150, reported(3), Time(106)),
            Some(in_doubt)
        );
        let certain = LoadTime {
            since: Time(55),
            in_doubt_since: None,
        };
        assert_eq!(
            scene.load_for_tenancy(0..50, reported(4), Time(107)),
            Some(certain)
        );
    }

    #[test]
    fn loads_date_from_when_all_their_addresses_were_free() {
        let mut scene = Scene::starting_at(Time(10));
        assert_eq!(scene.load(0..100, reported(1), Time(50)), Some(Time(10)));
        assert_eq!(scene.load(100..200, reported(2), Time(50)), Some(Time(10)));
        assert_eq!(scene.take_ends(), []);

        scene.unload(1, Address(0), Time(105));
        assert_eq!(scene.take_ends(), [ended(0, Time(100))]);
        scene.unload(2, Address(100), Time(205));
        assert_eq!(scene.take_ends(), [ended(1, Time(200))]);

        assert_eq!(scene.load(0..40, reported(3), Time(900)), Some(Time(100)));
        assert_eq!(scene.load(60..300, reported(4), Time(900)), Some(Time(200)));
        assert_eq!(scene.take_ends(), []);
        assert_eq!(scene.map.live_methods(), 2);
    }

    #[test]
    fn a_replay_may_overtake_an_unload() {
        let mut scene = Scene::starting_at(Time(10));
        scene.load(0..100, reported(1), Time(50));
        assert_eq!(scene.load(0..80, reported(2), Time(75)), Some(Time(70)));
        assert_eq!(scene.take_ends(), [ended(0, Time(60))]);

        scene.unload(1, Address(0), Time(90));
        assert_eq!(scene.load(0..80, reported(2), Time(95)), None);
        assert_eq!(scene.take_ends(), [], "the late events end nothing");
        assert_eq!(scene.kind_at(0..80), Some(reported(2)));
    }

    #[test]
    fn a_found_method_is_the_same_as_its_event_and_ends_when_it_was_last_seen() {
        let mut scene = Scene::starting_at(Time(10));
        scene.load(0..100, found(1), Time(50));
        assert_eq!(scene.load(0..100, reported(1), Time(60)), None);
        assert_eq!(scene.take_ends(), [], "its own event ends nothing");
        assert_eq!(scene.load(0..100, reported(2), Time(200)), Some(Time(200)));
        assert_eq!(scene.take_ends(), [ended(0, Time(180))]);

        scene.retire(0..100, CompileId(1), Time(300));
        assert_eq!(scene.take_ends(), [], "what an event brought stays");
        assert_eq!(scene.kind_at(0..100), Some(reported(2)));

        scene.load(50..150, found(3), Time(400));
        scene.take_ends();
        scene.retire(0..100, CompileId(2), Time(500));
        assert_eq!(scene.take_ends(), [], "an overlapping successor stays");
        scene.retire(50..150, CompileId(3), Time(600));
        assert_eq!(scene.take_ends(), [ended(2, Time(580))]);
    }

    #[test]
    fn dropped_neighbours_stay_apart_and_end_without_a_record() {
        let mut scene = Scene::starting_at(Time(10));
        scene.map.occupy(addresses(0..100), None, Stub, Time(10));
        scene.map.occupy(addresses(100..200), None, Stub, Time(10));
        assert_eq!(scene.load(0..50, reported(1), Time(90)), Some(Time(90)));
        assert_eq!(scene.take_ends(), []);
        assert_eq!(scene.kind_at(100..200), Some(Stub));
    }

    #[test]
    fn containers_yield_to_their_stubs_in_either_order() {
        let mut scene = Scene::starting_at(Time(10));
        scene.load(8..100, Stub, Time(20));
        scene.load(200..300, Stub, Time(20));
        assert_eq!(
            scene.map.uncovered_parts(&addresses(0..1000)),
            [addresses(100..200), addresses(300..1000)]
        );
        scene.load(300..1000, Listed, Time(30));
        assert_eq!(scene.load(400..500, Stub, Time(90)), Some(Time(10)));
        assert_eq!(scene.take_ends(), []);
        assert_eq!(scene.map.uncovered_parts(&addresses(200..1000)), []);
    }

    #[test]
    fn a_freed_stub_keeps_its_samples() {
        let mut scene = Scene::starting_at(Time(10));
        scene.load(0..100, Stub, Time(20));
        assert_eq!(scene.load(0..50, Stub, Time(90)), Some(Time(90)));
        assert_eq!(scene.take_ends(), [ended(0, Time(90))]);
    }
}
