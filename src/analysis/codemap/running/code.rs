//! Reading the code at an address of one JVM, and checking later that it is still there.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::frees::Frees;
use super::jvm::{JvmReader, Resident};
use super::methods::{MethodReader, ScopeSlots};
use super::records::Records;
use crate::analysis::codemap::{CodeId, CodeMap};
use crate::base::{Address, Time};
use crate::formats::meta::{self, CodeIndex};
use crate::hotspot::memory::Memory;
use crate::hotspot::names::UNKNOWN_CODE;
use crate::jitdump::Function;
use crate::reader::{BlobKind, Nmethod, ReadAhead, ScopeMethods};

/// No piece of a JVM's code is larger.
pub(super) const LARGEST_CODE: u64 = 16 << 20;

pub(super) const C2_TIER: u8 = 4;

/// The code of one JVM that the map has, and takes to be in its place.
#[derive(Default)]
pub(super) struct KnownCode {
    /// By the start of the code. No two overlap.
    loads: BTreeMap<Address, Load>,
    /// No later load may be dated back beyond these times, since the addresses had another meaning.
    vacated: RangeMap<Address, Time>,
}

struct Load {
    end: Address,
    id: CodeId,
    /// `None` for code that the JVM never frees.
    resident: Option<Resident>,
    /// When we last saw it in its block.
    read_at: Time,
}

impl KnownCode {
    fn start_of_load_at(&self, address: Address) -> Option<Address> {
        let (&start, load) = self.loads.range(..=address).next_back()?;
        (address < load.end).then_some(start)
    }

    /// Ends a load with the last time at which it is known to have been there.
    fn end(&mut self, map: &CodeMap, records: &mut Records, start: Address) {
        if let Some(load) = self.loads.remove(&start) {
            let code = map.code(load.id);
            let time = code.checked_until.min(crate::sys::clock::now()).next();
            meta::Unload {
                index: code.index,
                time,
            }
            .write(&mut records.meta);
            self.vacate(start..load.end, time);
        }
    }

    fn vacate(&mut self, range: Range<Address>, time: Time) {
        self.vacated
            .insert(range.clone(), time.max(self.vacated_at(&range)));
    }

    fn vacated_at(&self, range: &Range<Address>) -> Time {
        self.vacated
            .overlapping(range)
            .map(|(_, &time)| time)
            .max()
            .unwrap_or_default()
    }

    /// Ends what lies in the way of new code, and returns the earliest time that the code may be dated to.
    pub fn make_room(
        &mut self,
        map: &CodeMap,
        records: &mut Records,
        range: &Range<Address>,
    ) -> Time {
        while let Some((&start, _)) = self
            .loads
            .range(..range.end)
            .next_back()
            .filter(|(_, load)| load.end > range.start)
        {
            self.end(map, records, start);
        }
        self.vacated_at(range)
    }

    /// Commits the records of a load that has been seen at `now`. Returns the time from which it holds.
    pub fn add(
        &mut self,
        map: &mut CodeMap,
        records: &mut Records,
        resident: Option<Resident>,
        now: Time,
    ) -> Option<Time> {
        let id = records.commit(map)?;
        let code = &mut map.store[id];
        if resident.is_some() {
            code.checked_until = now.max(code.lifetime.start);
        }
        self.loads.insert(
            code.range.start,
            Load {
                end: code.range.end,
                id,
                resident,
                read_at: now,
            },
        );
        Some(code.lifetime.start)
    }

    /// For a compiled method that a census has found freed.
    pub fn end_resident(&mut self, map: &CodeMap, records: &mut Records, resident: &Resident) {
        let start = resident.blob.code.start;
        if self
            .loads
            .get(&start)
            .is_some_and(|load| load.resident.as_ref() == Some(resident))
        {
            self.end(map, records, start);
        }
    }

    pub fn keep_until(&self, time: Time, map: &mut CodeMap, frees: &Frees) {
        for load in self
            .loads
            .values()
            .filter(|load| frees.has_kept_code(load.read_at))
        {
            let code = &mut map.store[load.id];
            code.checked_until = code.checked_until.max(time);
        }
    }

    pub fn forget_unused_since(&mut self, map: &CodeMap, records: &mut Records, time: Time) {
        let idle = self
            .loads
            .iter()
            .filter(|(_, load)| map.code(load.id).checked_until < time);
        for start in idle.map(|(&start, _)| start).collect::<Vec<_>>() {
            self.end(map, records, start);
        }
    }
}

impl JvmReader {
    pub(super) fn read_code(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
        address: Address,
    ) -> Option<Time> {
        let known = self.code.start_of_load_at(address);
        if let Some(from) = known.and_then(|start| self.check(map, memory, records, start)) {
            return Some(from);
        }
        let from = self.read_new_code(map, memory, records, address);
        records.commit(map);
        // Code that has gone was there until a moment that we cannot tell.
        from.or(known.map(|_| Time::NEVER))
    }

    /// Confirms a load up to the start of the round, and returns its start. Otherwise ends it.
    fn check(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
        start: Address,
    ) -> Option<Time> {
        let load = self.code.loads.get_mut(&start)?;
        let code = &mut map.store[load.id];
        let from = code.lifetime.start;
        let Some(resident) = &load.resident else {
            return Some(from);
        };
        let mut is_there = resident.nmethod.is_some() && self.frees.has_kept_code(load.read_at);
        let mut is_whole = false;
        if !is_there {
            let memory = ReadAhead::new(memory);
            is_there = self.cache.still_has(&memory, resident);
            load.read_at = self.round;
            // A dead method whose memory nothing has taken is the last code that has run there.
            let nmethods = &self.cache.layout.nmethods;
            let bytes = &mut self.translator.code;
            is_whole = !is_there
                && resident.nmethod.is_some_and(|dead| {
                    nmethods.compile_id_at(&memory, dead.header) == Some(dead.compile_id)
                })
                && memory
                    .copy_range(start.to_usize()..load.end.to_usize(), bytes)
                    .is_some()
                && is_only_patched(&code.bytes, bytes);
        }
        if is_there || is_whole {
            code.checked_until = code.checked_until.max(self.round);
        }
        if !is_there {
            self.code.end(map, records, start);
            records.commit(map);
        }
        (is_there || is_whole).then_some(from)
    }

    fn read_new_code(
        &mut self,
        map: &mut CodeMap,
        unbuffered: &impl Memory,
        records: &mut Records,
        address: Address,
    ) -> Option<Time> {
        if (self.vm.interpreter_start..self.vm.interpreter_end).contains(&address) {
            return self.read_interpreter(map, unbuffered, records);
        }
        if !self.cache.may_hold(address) {
            return self.read_trampoline(map, unbuffered, records, address);
        }
        let memory = ReadAhead::new(unbuffered);
        let header = self.cache.header_before(&memory, address)?;
        let (resident, kind) = self.cache.resident_at(&memory, header)?;
        let code = &resident.blob.code;
        if !code.contains(&address) || code.end.offset_from(code.start) > LARGEST_CODE {
            return None;
        }
        match (kind.clone(), resident.nmethod) {
            (BlobKind::Nmethod { is_wrapper }, Some(nmethod)) => {
                let read = self.translate(&memory, records, &resident, nmethod)?;
                // A method that is still alive proves that all we have read is its own.
                if self.check_methods(unbuffered).is_none()
                    || !self.cache.still_has(&ReadAhead::new(unbuffered), &resident)
                {
                    return Some(Time::NEVER);
                }
                self.add_method(map, records, resident, &read, is_wrapper)
            }
            (BlobKind::Stub(name), _) => {
                self.read_stub(map, unbuffered, records, resident, &name, address)
            }
            (BlobKind::Nmethod { .. }, None) => None,
        }
    }

    /// Leaves the code, its scopes and its lines in the translator.
    fn translate(
        &mut self,
        memory: &impl Memory,
        records: &mut Records,
        resident: &Resident,
        nmethod: Nmethod,
    ) -> Option<ReadNmethod> {
        let (layout, code) = (&self.cache.layout, &resident.blob.code);
        if !layout.nmethods.is_installed(memory, nmethod) {
            return None;
        }
        let header = layout
            .blobs
            .method_header(memory, nmethod.header.to_usize(), code)?;
        let translator = &mut self.translator;
        memory.copy_range(
            code.start.to_usize()..code.end.to_usize(),
            &mut translator.code,
        )?;
        translator.begin(records.options.inlines);

        let wants_scopes = records.options.wants_scopes();
        let mut reader = MethodReader {
            methods: &mut self.methods,
            layout: &layout.nmethods.metadata,
            memory,
            frees: &self.frees,
            records,
            round: self.round,
        };
        let mut methods = ScopeSlots {
            reader: &mut reader,
            slots: Vec::new(),
            by_address: FxHashMap::default(),
        };
        methods.slot_for(nmethod.method)?;
        // A scope between safepoints describes no local variables. If the method has none, nothing tells.
        let (mut has_scopes, mut has_exact_scopes) = (false, !methods.slots[0].has_locals);
        if wants_scopes {
            layout
                .nmethods
                .visit_scopes(memory, nmethod, |end, scopes| {
                    has_scopes = true;
                    has_exact_scopes |= !scopes.first()?.describes_locals;
                    translator.add_range(
                        &mut methods,
                        end.into(),
                        scopes.iter().map(|scope| (scope.method, scope.bci)),
                    )
                })?;
        }
        translator.finish(&mut methods, nmethod.method)?;
        Some(ReadNmethod {
            header,
            methods: methods.slots,
            // C2's code may have no safepoint at all, and still have inlined others.
            is_coarse: (has_scopes || (wants_scopes && header.tier == C2_TIER))
                && !has_exact_scopes,
        })
    }

    fn add_method(
        &mut self,
        map: &mut CodeMap,
        records: &mut Records,
        resident: Resident,
        read: &ReadNmethod,
        is_wrapper: bool,
    ) -> Option<Time> {
        let (header, method) = (read.header, &read.methods[0]);
        let range = resident.blob.code.clone();
        let seen_since = self
            .census
            .note(records, &resident, header, method.id, is_wrapper);
        if let Some(deoptimisations) = &mut self.deoptimisations {
            deoptimisations.add_host(&resident, self.round);
        }
        let from = self
            .frees
            .code
            .min(seen_since)
            .max(self.code.make_room(map, records, &range));

        let name = method.info.display_name(records.options.names);
        let function = Function::new(&name, range.start.0, &self.translator.code);
        let index = records.add_load(function, from);
        add_frame_layout(records, index, header.frame);
        meta::Compiled {
            index,
            reported: seen_since.min(self.round),
            method: method.id,
            tier: header.tier,
            osr: header.is_osr,
            native: is_wrapper,
            scopes: self.translator.scopes(),
            compile_id: header.compile_id.0,
            is_coarse: read.is_coarse,
        }
        .write(&mut records.meta);
        self.code.add(map, records, Some(resident), self.round)
    }

    /// Puts a placeholder at an address of the code cache that a sample has, and that we cannot name.
    pub fn give_up(
        &mut self,
        map: &mut CodeMap,
        records: &mut Records,
        address: Address,
        time: Time,
    ) {
        if !self.cache.may_hold(address) {
            return;
        }
        // The placeholder would hide a part of code that is older, so that must be read anew.
        if let Some(start) = self.code.start_of_load_at(address)
            && map.code(self.code.loads[&start].id).lifetime.start <= time
        {
            self.code.end(map, records, start);
        }
        let index = records.add_load(Function::new(UNKNOWN_CODE, address.0, &[0]), time);
        meta::DroppedCode {
            index,
            is_in_doubt: true,
        }
        .write(&mut records.meta);
        if let Some(id) = records.commit(map) {
            map.store[id].checked_until = time;
        }
        self.code.vacate(address..address + 1, time.next());
    }

    pub(super) fn keep_code_for_good(
        &mut self,
        map: &mut CodeMap,
        memory: &impl Memory,
        records: &mut Records,
    ) {
        for start in self.code.loads.keys().copied().collect::<Vec<_>>() {
            self.check(map, memory, records, start);
        }
        for load in self.code.loads.values() {
            map.store[load.id].checked_until = Time::NEVER;
        }
    }
}

/// What has been read of a compiled method, apart from what the translator holds.
struct ReadNmethod {
    header: crate::reader::BlobHeader,
    /// The translator's slots. The first is the method itself.
    methods: Vec<std::sync::Arc<super::methods::Method>>,
    is_coarse: bool,
}

pub(super) fn add_frame_layout(records: &mut Records, index: CodeIndex, frame: meta::FrameLayout) {
    if frame.size > 0 {
        meta::FrameLayout { index, ..frame }.write(&mut records.meta);
    }
}

/// The JVM patches a few bytes here and there. A blob that has taken the place has changed long runs.
fn is_only_patched(earlier: &[u8], now: &[u8]) -> bool {
    const RUN: usize = 64;
    let changed =
        |(earlier, now): (&[u8], &[u8])| earlier.iter().zip(now).filter(|(a, b)| a != b).count();
    earlier
        .chunks(RUN)
        .zip(now.chunks(RUN))
        .all(|run| changed(run) < RUN / 4)
}
