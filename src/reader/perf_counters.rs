//! The JVM's performance counters, which `jstat` shows. `-XX:-UsePerfData` turns them off.

use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::{IntField, Missing, VmStructs};

/// The JVM allows at most 2 MB of performance counters.
const LARGEST_PERF_MEMORY: usize = 2 << 20;

/// Where HotSpot keeps its performance counters: a prologue, and then entries that each have a name.
#[derive(Clone, Copy)]
pub struct PerfData {
    // The static variables that point to the prologue, and past the last entry.
    prologue: usize,
    top: usize,
    first_entry: IntField,
    // Fields of an entry.
    length: IntField,
    name_offset: IntField,
    data_offset: IntField,
}

impl PerfData {
    pub fn probe(structs: &VmStructs) -> Result<Self, Missing> {
        Ok(Self {
            prologue: structs.static_address("PerfMemory::_prologue")?,
            top: structs.static_address("PerfMemory::_top")?,
            first_entry: structs.int_field("PerfDataPrologue::entry_offset")?,
            length: structs.int_field("PerfDataEntry::entry_length")?,
            name_offset: structs.int_field("PerfDataEntry::name_offset")?,
            data_offset: structs.int_field("PerfDataEntry::data_offset")?,
        })
    }

    /// The JVM must have started.
    pub fn counters(&self, memory: &impl Memory) -> Option<PerfCounters> {
        let start = memory.pointer(self.prologue, 0)?;
        let size = memory
            .word(self.top)?
            .checked_sub(start)?
            .min(LARGEST_PERF_MEMORY);
        let mut bytes = Vec::new();
        memory.copy_range(start..start + size, &mut bytes)?;
        let copy = &bytes[..];
        let number_at =
            |entry: usize, field: IntField| usize::try_from(field.value_in(&copy, entry)?).ok();

        let mut counters = Vec::new();
        let mut entry = number_at(0, self.first_entry)?;
        while let Some(length @ 1..) = number_at(entry, self.length) {
            let name = copy.get(entry.checked_add(number_at(entry, self.name_offset)?)?..)?;
            let name = &name[..memchr::memchr(0, name)?];
            counters.push((
                name.to_vec(),
                (start + entry).checked_add(number_at(entry, self.data_offset)?)?,
            ));
            entry = entry.checked_add(length)?;
        }
        Some(PerfCounters(counters))
    }
}

/// The name and the address of each counter.
#[derive(Default)]
pub struct PerfCounters(Vec<(Vec<u8>, usize)>);

impl PerfCounters {
    pub fn find(&self, wanted: &str) -> Option<usize> {
        let (_, address) = self.0.iter().find(|(name, _)| name == wanted.as_bytes())?;
        Some(*address)
    }
}
