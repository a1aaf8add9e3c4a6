//! The JVM's counts of the events after which it may free code or metadata.

use std::ops::Range;

use crate::hotspot::known_bugs::FIRST_RELEASE_WITHOUT_SWEEPER;
use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::reader::PerfCounters;
use crate::reader::perf_counters::PerfData;

// The JVM's tables do not have these variables.
/// The sweeper's count of its scans of the stacks.
const SCAN_COUNT: &str = "_ZN14NMethodSweeper11_traversalsE";
/// The count of redefinitions, and the flag that older releases have in its place.
const REDEFINITION_COUNT: &str = "_ZN11JvmtiExport19_redefinition_countE";
const REDEFINITION_FLAG: &str = "_ZN11JvmtiExport22_has_redefined_a_classE";

/// Where the counts of one JVM are. Most are among its performance counters, which `-XX:-UsePerfData`
/// turns off.
pub struct Counters {
    /// In the order of the fields of [`Counts`], with `major_pauses` last. It is a sum of several.
    places: Vec<Range<usize>>,
    has_perf_data: bool,
    has_scans: bool,
    counts_redefinitions: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// If `libjvm.so` lacks its symbols, this is so as soon as the JVM has any agent.
    pub may_have_redefined: bool,
    /// 0 where the JVM does not count them.
    pub redefinitions: u64,
    /// The sweeper's scans of the stacks.
    pub scans: Option<u64>,
    pub unloaded_classes: Option<u64>,
    pub safepoints: Option<u64>,
    /// How long the VM Thread has spent on its operations. Known only where `safepoints` is.
    pub operation_time: u64,
    /// Changes at the end of each pause of a collection that can free code or metadata. Nothing takes the
    /// place of what a pause frees before then. Without performance counters, this counts every collection.
    pub major_pauses: u64,
}

impl Counters {
    /// The JVM must have started. `find_symbol` gives the address of a variable of `libjvm.so`.
    pub fn find(
        memory: &impl Memory,
        structs: &VmStructs,
        release: u32,
        find_symbol: impl Fn(&str) -> Option<usize>,
    ) -> Result<Self, Missing> {
        let has_agent = structs.static_address("JvmtiExport::_can_hotswap_or_post_breakpoint")?;
        let redefinitions = find_symbol(REDEFINITION_COUNT);
        let mut places = vec![match redefinitions {
            Some(count) => place(count, 8),
            None => place(find_symbol(REDEFINITION_FLAG).unwrap_or(has_agent), 1),
        }];
        let scans = (release < FIRST_RELEASE_WITHOUT_SWEEPER)
            .then(|| find_symbol(SCAN_COUNT))
            .flatten();
        places.extend(scans.map(|count| place(count, 8)));
        let of_perf_data = PerfData::probe(structs)
            .ok()
            .and_then(|layout| places_among(&layout.counters(memory)?));
        let has_perf_data = of_perf_data.is_some();
        if let Some(counters) = of_perf_data {
            places.extend(counters.into_iter().map(|counter| place(counter, 8)));
        } else {
            let heap = memory.pointer(structs.static_address("Universe::_collectedHeap")?, 0);
            let heap = heap.ok_or_else(|| Missing::new("its heap"))?;
            places.push(place(
                heap.saturating_add(structs.offset("CollectedHeap::_total_collections")?),
                4,
            ));
        }
        Ok(Self {
            places,
            has_perf_data,
            has_scans: scans.is_some(),
            counts_redefinitions: redefinitions.is_some(),
        })
    }

    pub fn read(&self, memory: &impl Memory) -> Option<Counts> {
        let mut bytes = Vec::with_capacity(8 * self.places.len());
        if memory.append_all(&self.places, &mut bytes) < self.places.len() {
            return None;
        }
        let mut rest = &bytes[..];
        let mut values = self.places.iter().filter_map(|place| {
            let digits = rest.split_off(..place.len())?.iter().rev();
            Some(digits.fold(0, |value, &byte| value << 8 | u64::from(byte)))
        });
        let redefinitions = values.next()?;
        Some(Counts {
            may_have_redefined: redefinitions != 0,
            redefinitions: redefinitions * u64::from(self.counts_redefinitions),
            scans: self.has_scans.then(|| values.next()).flatten(),
            unloaded_classes: self.has_perf_data.then(|| values.next()).flatten(),
            safepoints: self.has_perf_data.then(|| values.next()).flatten(),
            operation_time: if self.has_perf_data {
                values.next()?
            } else {
                0
            },
            major_pauses: values.fold(0, u64::wrapping_add),
        })
    }
}

fn place(address: usize, size: usize) -> Range<usize> {
    address..address.saturating_add(size)
}

/// The addresses of the counters of unloaded classes, of safepoints, of operations, and of major pauses.
fn places_among(counters: &PerfCounters) -> Option<Vec<usize>> {
    let mut places = vec![
        counters.find("java.cls.unloadedClasses")?,
        counters.find("sun.rt.safepoints")?,
        counters.find("sun.threads.vmOperationTime")?,
    ];
    // Under every collector, number 0 counts only young collections, which free neither.
    places
        .extend((1..=2).filter_map(|number| {
            counters.find(&format!("sun.gc.collector.{number}.lastExitTime"))
        }));
    (places.len() > 3).then_some(places)
}
