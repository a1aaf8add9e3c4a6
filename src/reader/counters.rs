//! The JVM's counts of the events after which it may free code or metadata.

use std::ops::Range;

use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::reader::PerfCounters;
use crate::reader::perf_counters::PerfData;

/// The variable in which the sweeper counts its scans of the stacks. The JVM's tables do not have it.
pub const SCAN_COUNT: &str = "_ZN14NMethodSweeper11_traversalsE";

/// Where the counts of one JVM are. Most are among its performance counters, which `-XX:-UsePerfData`
/// turns off.
pub struct Counters {
    /// In the order of the fields of [`Counts`], with `major_pauses` last. It is a sum of several.
    places: Vec<Range<usize>>,
    has_perf_data: bool,
    has_scans: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// The JVM has an agent of any kind, which may have redefined classes.
    pub can_redefine: bool,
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
    /// The JVM must have started. `scans` is the address of [`SCAN_COUNT`], unless `libjvm.so` lacks that symbol.
    pub fn find(
        memory: &impl Memory,
        structs: &VmStructs,
        scans: Option<usize>,
    ) -> Result<Self, Missing> {
        let can_redefine =
            structs.static_address("JvmtiExport::_can_hotswap_or_post_breakpoint")?;
        let mut places = vec![place(can_redefine, 1)];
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
        Some(Counts {
            can_redefine: values.next()? != 0,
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
