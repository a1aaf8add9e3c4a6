//! The JVM's settings, and the figures that tell how it fares. No argument and no property is read, since those may be secrets.

use std::fmt::Display;
use std::time::Duration;

use super::perf_counters::PerfData;
use super::{SafepointCounts, SafepointLayout};
use crate::base::Time;
use crate::formats::meta;
use crate::hotspot::flag_table::{Flag, FlagTable};
use crate::hotspot::known_bugs::JvmVersion;
use crate::hotspot::memory::Memory;
use crate::hotspot::vmstructs::{Missing, VmStructs};
use crate::sys::cgroup::Throttling;

/// Without a safepoint, readings are this far apart.
const QUIET_INTERVAL: Duration = Duration::from_secs(1);
/// From this release on, the counter of the time in safepoints leaves out the time to reach them.
const FIRST_RELEASE_THAT_COUNTS_REACHING_APART: u32 = 13;
/// The flag of each collector, and its name.
const COLLECTORS: [(&str, &str); 7] = [
    ("UseG1GC", "G1"),
    ("UseParallelGC", "Parallel"),
    ("UseZGC", "ZGC"),
    ("UseShenandoahGC", "Shenandoah"),
    ("UseConcMarkSweepGC", "CMS"),
    ("UseEpsilonGC", "Epsilon"),
    ("UseSerialGC", "Serial"),
];

pub struct VitalsLayout {
    /// Those of [`COLLECTORS`].
    collectors: [Option<Flag>; COLLECTORS.len()],
    heap_limit: Option<Flag>,
    perf_data: Option<PerfData>,
    /// The address of the variable that points to the version.
    version: usize,
}

pub struct VitalsReader {
    pub safepoints: SafepointLayout,
    /// The counters of the bytes in use in each space of the heap.
    spaces: Vec<usize>,
    throttling: Option<Throttling>,
    counts_reaching_apart: bool,
    /// What has been told so far. `None` before the first reading.
    told: Option<Told>,
}

#[derive(Clone, Copy)]
struct Told {
    time: Time,
    ended_safepoints: u64,
    counts: SafepointCounts,
    throttled: Option<Duration>,
}

impl VitalsLayout {
    /// `memory` is asked only for the table of flags.
    pub fn probe(structs: &VmStructs, memory: &impl Memory) -> Result<Self, Missing> {
        let names: [_; COLLECTORS.len() + 1] = std::array::from_fn(|position| {
            COLLECTORS
                .get(position)
                .map_or("MaxHeapSize", |(flag, _)| flag)
        });
        let [collectors @ .., heap_limit] = FlagTable::probe(structs)?.find_all(memory, names);
        Ok(Self {
            collectors,
            heap_limit,
            perf_data: PerfData::probe(structs).ok(),
            version: structs.static_address("Abstract_VM_Version::_s_vm_release")?,
        })
    }

    /// The JVM must have started.
    pub fn open(
        &self,
        memory: &impl Memory,
        process: impl Display,
        take_settings: impl FnOnce(meta::Settings),
    ) -> VitalsReader {
        let release = memory
            .pointer(self.version, 0)
            .and_then(|text| memory.name_at(text))
            .unwrap_or_default();
        let parsed = JvmVersion::parse(&release);
        let version = match parsed {
            // The JVM of JDK 8 has a numbering of its own.
            Some(JvmVersion {
                release: 8, update, ..
            }) => format!("8u{update}"),
            _ => release,
        };
        let is_on = |flag: &Option<Flag>| flag.and_then(|flag| flag.is_on(memory)) == Some(true);
        let collector = self
            .collectors
            .iter()
            .position(is_on)
            .map(|position| COLLECTORS[position]);
        let limit = self.heap_limit.and_then(|flag| memory.word(flag.value));
        take_settings(meta::Settings {
            version: &version,
            collector: collector.map_or("", |(_, name)| name),
            heap_limit: limit.unwrap_or(0) as u64,
        });

        let counters = self
            .perf_data
            .and_then(|data| data.counters(memory))
            .unwrap_or_default();
        let spaces = [(0, 0), (0, 1), (0, 2), (1, 0)].into_iter();
        VitalsReader {
            safepoints: SafepointLayout::of_counters(&counters),
            spaces: spaces
                .filter_map(|(generation, space)| {
                    counters.find(&format!(
                        "sun.gc.generation.{generation}.space.{space}.used"
                    ))
                })
                .collect(),
            throttling: Throttling::of(process),
            counts_reaching_apart: parsed
                .is_some_and(|version| version.release >= FIRST_RELEASE_THAT_COUNTS_REACHING_APART),
            told: None,
        }
    }
}

impl VitalsReader {
    /// What has happened since the last result. `None` if that can wait, unless this reading `is_last`.
    pub fn poll(&mut self, memory: &impl Memory, now: Time, is_last: bool) -> Option<meta::Vitals> {
        let read = self.safepoints.counts(memory);
        if read.is_none() && self.safepoints.has_counters() {
            return None;
        }
        let counts = read.unwrap_or_default();
        let is_quiet = |told: &Told| {
            told.counts.stopped_time == counts.stopped_time && now.since(told.time) < QUIET_INTERVAL
        };
        if !is_last && self.told.as_ref().is_some_and(is_quiet) {
            return None;
        }
        let mut new = Told {
            time: now,
            ended_safepoints: counts.begun.saturating_sub(counts.is_in_progress.into()),
            counts,
            throttled: self.throttling.as_ref().and_then(Throttling::time),
        };
        let old = self.told.unwrap_or(new);
        let mut safepoint_time = counts.stopped_time.saturating_sub(old.counts.stopped_time);
        // The JVM counts a safepoint at its beginning, and adds its times later.
        if safepoint_time == 0 {
            (new.ended_safepoints, new.counts) = (old.ended_safepoints, old.counts);
        }
        self.told = Some(new);

        let safepoints = new.ended_safepoints.saturating_sub(old.ended_safepoints);
        let reaching_time = new
            .counts
            .reaching_time
            .saturating_sub(old.counts.reaching_time);
        if self.counts_reaching_apart {
            safepoint_time = safepoint_time.saturating_add(reaching_time);
        }
        let last = counts.last_times.filter(|_| !counts.is_in_progress);
        let throttled = new
            .throttled
            .zip(old.throttled)
            .map(|(new, old)| new.saturating_sub(old));
        Some(meta::Vitals {
            time: now,
            has_safepoints: read.is_some(),
            safepoints,
            safepoint_time,
            longest_safepoint: longest(
                safepoints,
                safepoint_time,
                last.map(|[begin, _, end]| end.saturating_sub(begin)),
            ),
            reaching_time,
            longest_reaching: longest(
                safepoints,
                reaching_time,
                last.map(|[begin, reached, _]| reached.saturating_sub(begin)),
            ),
            heap_used: memory
                .words(&self.spaces)
                .unwrap_or_default()
                .into_iter()
                .fold(0, u64::saturating_add),
            has_throttling: throttled.is_some(),
            throttled_time: throttled.unwrap_or_default().as_nanos() as u64,
            has_pauses: true,
        })
    }
}

/// The least that the longest of `count` times can be, given their sum and perhaps the last one.
fn longest(count: u64, sum: u64, last: Option<u64>) -> u64 {
    match last {
        Some(last) if count > 1 && last <= sum => last.max((sum - last) / (count - 1)),
        _ => sum / count.max(1),
    }
}
