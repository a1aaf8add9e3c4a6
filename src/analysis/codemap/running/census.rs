//! Listing a JVM's compiled methods now and then, so that `jit` has those that no sample needs too.
//!
//! A census also tells since when a method has been in its place, which spares its first sample any doubt.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::code::C2_TIER;
use super::jvm::{JvmReader, Resident};
use super::methods::MethodReader;
use super::records::Records;
use crate::analysis::codemap::CodeMap;
use crate::base::{Address, Time};
use crate::formats::meta::{self, MethodId};
use crate::hotspot::memory::Memory;
use crate::reader::{BlobHeader, BlobKind, HeapSize, ReadAhead};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

/// The search for new blocks takes one part in this many of a core, with pauses within these bounds.
const SEARCH_PAUSE_FACTOR: u32 = 500;
const SHORTEST_PAUSE: Duration = Duration::from_millis(90);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Checking that the known blocks still hold the same takes one part in this many.
const CHECK_PAUSE_FACTOR: u32 = 1000;
/// So many headers are read at once.
pub(super) const HEADERS_AT_ONCE: usize = 128;

pub(super) struct Census {
    /// By the address of the blob's header.
    listed: FxHashMap<Address, Listed>,
    heap_sizes: Vec<Option<HeapSize>>,
    search_budget: CpuBudget,
    check_budget: CpuBudget,
    /// When all that is listed was last checked.
    checked_at: Time,
    marks: Vec<u8>,
}

struct Listed {
    resident: Resident,
    since: Time,
}

/// A compiled method that a census has read, and has not checked yet.
struct Newcomer {
    resident: Resident,
    header: BlobHeader,
    method: MethodId,
    is_wrapper: bool,
}

impl Default for Census {
    fn default() -> Self {
        Self {
            listed: FxHashMap::default(),
            heap_sizes: Vec::new(),
            search_budget: CpuBudget::one_part_in(SEARCH_PAUSE_FACTOR)
                .with_pauses(SHORTEST_PAUSE..=LONGEST_PAUSE),
            check_budget: CpuBudget::one_part_in(CHECK_PAUSE_FACTOR),
            checked_at: Time::ORIGIN,
            marks: Vec::new(),
        }
    }
}

impl Census {
    /// [`Time::NEVER`] if no census has seen it.
    pub fn seen_since(&self, resident: &Resident) -> Time {
        let listed = self
            .listed
            .get(&resident.blob.header)
            .filter(|listed| listed.resident == *resident);
        listed.map_or(Time::NEVER, |listed| listed.since)
    }

    /// The `Method*` of each compiled method that is listed.
    pub fn methods(&self) -> impl Iterator<Item = usize> {
        let listed = self.listed.values();
        listed.filter_map(|listed| Some(listed.resident.nmethod?.method.to_usize()))
    }

    /// Lists a compiled method unless it is listed. Returns what [`Self::seen_since`] gave before.
    pub fn note(
        &mut self,
        records: &mut Records,
        resident: &Resident,
        header: BlobHeader,
        method: MethodId,
        is_wrapper: bool,
    ) -> Time {
        let since = self.seen_since(resident);
        if since == Time::NEVER && records.path().is_some() {
            let (time, code) = (clock::now(), &resident.blob.code);
            self.insert(records, resident.clone(), time);
            meta::Compilation {
                id: header.compile_id.0,
                time,
                method,
                tier: header.tier,
                osr: header.is_osr,
                native: is_wrapper,
                size: code.end.offset_from(code.start) as u32,
            }
            .write(&mut records.meta);
        }
        since
    }

    fn insert(&mut self, records: &mut Records, resident: Resident, since: Time) {
        if let Some(earlier) = self
            .listed
            .insert(resident.blob.header, Listed { resident, since })
        {
            note_end(records, &earlier.resident);
        }
    }
}

fn note_end(records: &mut Records, resident: &Resident) {
    if let Some(nmethod) = resident.nmethod {
        meta::CompilationEnd {
            id: nmethod.compile_id.0,
            time: clock::now(),
        }
        .write(&mut records.meta);
    }
}

impl JvmReader {
    /// Does what is due, or all if this census is the last. Without files there is no use for one.
    pub fn take_census(
        &mut self,
        map: &CodeMap,
        memory: &impl Memory,
        records: &mut Records,
        is_last: bool,
    ) -> Option<()> {
        records.path().filter(|_| records.has_room())?;
        let _meter = map.budgets.meter(self.pid, Duration::ZERO);
        if !is_last && !self.census.search_budget.time_until_due().is_zero() {
            return None;
        }
        self.begin_round(memory);
        self.poll_once(memory)?;
        let is_check_due = is_last || self.census.check_budget.time_until_due().is_zero();
        if is_check_due && !self.frees.has_kept_code(self.census.checked_at) {
            let cost = CpuStopwatch::start();
            self.drop_what_is_gone(map, memory, records)?;
            self.census.check_budget.charge(cost.used(), clock::now());
        }

        let cost = CpuStopwatch::start();
        self.cache.refresh(memory);
        self.note_heap_sizes(records);
        let mut unlisted = Vec::new();
        for heap in &self.cache.heaps {
            let headers = self
                .cache
                .layout
                .heaps
                .headers(memory, heap, &mut self.census.marks)?;
            unlisted.extend(
                headers
                    .map(Address::from_usize)
                    .filter(|header| !self.census.listed.contains_key(header)),
            );
        }
        self.census.search_budget.charge(cost.used(), clock::now());
        for headers in unlisted.chunks(HEADERS_AT_ONCE) {
            self.list_blocks(memory, records, headers);
        }
        self.poll_deoptimisations(memory, records, is_last);
        Some(())
    }

    fn note_heap_sizes(&mut self, records: &mut Records) {
        let sizes: Vec<_> = self.cache.heaps.iter().map(|heap| heap.size()).collect();
        for (heap, size) in (0..).zip(&sizes) {
            if let Some(HeapSize {
                committed,
                reserved,
            }) = *size
                && self.census.heap_sizes.get(heap as usize) != Some(size)
            {
                meta::CodeHeapSize {
                    time: self.round,
                    heap,
                    committed,
                    reserved,
                    lacks_pauses: !records.has_agent,
                }
                .write(&mut records.meta);
            }
        }
        self.census.heap_sizes = sizes;
    }

    /// A buffer with the headers of these blobs, and of their blocks.
    fn fetch_headers<'a, M: Memory>(
        &self,
        memory: &'a M,
        headers: impl Iterator<Item = Address>,
    ) -> ReadAhead<'a, M> {
        let fetched = ReadAhead::new(memory);
        fetched
            .fetch(headers.map(|header| self.cache.layout.heaps.start_of_block(header.to_usize())));
        fetched
    }

    fn drop_what_is_gone(
        &mut self,
        map: &CodeMap,
        memory: &impl Memory,
        records: &mut Records,
    ) -> Option<()> {
        let listed: Vec<_> = self.census.listed.keys().copied().collect();
        let mut gone = Vec::new();
        for headers in listed.chunks(HEADERS_AT_ONCE) {
            let fetched = self.fetch_headers(memory, headers.iter().copied());
            gone.extend(headers.iter().filter(|header| {
                !self
                    .cache
                    .still_has(&fetched, &self.census.listed[header].resident)
            }));
        }
        // All would seem to be gone from a JVM that has ended.
        self.frees.poll(memory)?;
        self.census.checked_at = self.round;
        for Listed { resident, .. } in gone
            .iter()
            .filter_map(|header| self.census.listed.remove(header))
        {
            note_end(records, &resident);
            self.code.end_resident(map, records, &resident);
        }
        Some(())
    }

    /// What is not listed now, such as a method that is being installed, is tried again by the next census.
    fn list_blocks(
        &mut self,
        memory: &impl Memory,
        records: &mut Records,
        headers: &[Address],
    ) -> Option<()> {
        let fetched = self.fetch_headers(memory, headers.iter().copied());
        let mut newcomers = Vec::new();
        for &header in headers {
            match self.cache.resident_at(&fetched, header) {
                Some((resident, &BlobKind::Nmethod { is_wrapper })) => {
                    newcomers.extend(self.read_newcomer(&fetched, records, resident, is_wrapper));
                }
                // A scratch buffer comes and goes with no sign, so its block is looked at each time.
                Some((resident, BlobKind::Stub(name)))
                    if !crate::reader::is_scratch_buffer(name) =>
                {
                    self.census.insert(records, resident, clock::now());
                }
                _ => {}
            }
        }
        if newcomers.is_empty() {
            return Some(());
        }
        self.check_methods(memory)?;
        let fetched = self.fetch_headers(
            memory,
            newcomers
                .iter()
                .map(|newcomer| newcomer.resident.blob.header),
        );
        for Newcomer {
            resident,
            header,
            method,
            is_wrapper,
        } in newcomers
        {
            if self.cache.still_has(&fetched, &resident) {
                self.census
                    .note(records, &resident, header, method, is_wrapper);
                if let Some(deoptimisations) = &mut self.deoptimisations
                    && header.tier == C2_TIER
                {
                    deoptimisations.add_host(&resident, self.round);
                }
            }
        }
        Some(())
    }

    fn read_newcomer(
        &mut self,
        memory: &impl Memory,
        records: &mut Records,
        resident: Resident,
        is_wrapper: bool,
    ) -> Option<Newcomer> {
        let (layout, nmethod) = (&self.cache.layout, resident.nmethod?);
        if !layout.nmethods.is_installed(memory, nmethod) {
            return None;
        }
        let mut reader = MethodReader {
            methods: &mut self.methods,
            layout: &layout.nmethods.metadata,
            memory,
            frees: &self.frees,
            records,
            round: self.round,
        };
        Some(Newcomer {
            header: layout.blobs.method_header(
                memory,
                nmethod.header.to_usize(),
                &resident.blob.code,
            )?,
            method: reader.get(nmethod.method)?.id,
            resident,
            is_wrapper,
        })
    }
}
