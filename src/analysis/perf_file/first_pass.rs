//! The first pass over a recording, for everything but the samples' contents.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::DeferredChains;
use crate::base::{Address, Pid, Tid, Time};
use crate::formats::perfdata::{
    DeferredRecord, ListedIds, Recording, SampleRecord, Sideband, TimeConv, change_of,
};
use crate::model::{Change, Task};

/// `perf record --off-cpu` adds up the waits of each stack, and gives the sums times from here on,
/// which sort after every real one.
const FIRST_MADE_UP_TIME: Time = Time(u64::MAX << 32);

/// Whether a sample with this time was in fact taken at no particular moment.
pub fn is_made_up(time: Time) -> bool {
    time >= FIRST_MADE_UP_TIME
}

#[derive(Default)]
pub struct FirstPass {
    /// In time order.
    pub changes: Vec<(Time, Change)>,
    /// For each event, whether it has a sample.
    pub has_samples: Vec<bool>,
    pub sampled_tasks: FxHashSet<Task>,
    pub time_conversion: Option<TimeConv>,
    pub kernel_start: Option<Address>,
    pub deferred_chains: DeferredChains,
    /// perf has not listed all the mappings of some process.
    pub lacks_mappings: bool,
    /// The processes that have mapped any code.
    processes: FxHashSet<Pid>,
    /// From the first sample to just after the last, leaving out those whose times are made up.
    pub span: Option<Range<Time>>,
    /// The kernel counts what it loses in two ways, and a recording may have either or both.
    lost_records: u64,
    lost_samples: u64,
}

impl FirstPass {
    pub fn of(recording: &Recording) -> Result<Self> {
        let has_samples = vec![false; recording.events.all().len()];
        let mut first_pass = Self {
            has_samples,
            ..Self::default()
        };
        let listed_ids = recording.features.build_ids();
        recording.visit_records(|record| {
            if record.is_sample() {
                first_pass.add_sample(&recording.sample(record)?);
            } else if let Some(sideband) = Sideband::parse(record) {
                let time = recording.events.time_of(record).unwrap_or(Time::ORIGIN);
                first_pass.add_sideband(time, sideband, &listed_ids);
                first_pass.lacks_mappings |= record.ends_mappings_early();
            } else if let Some(deferred) = DeferredRecord::parse(&recording.events, record) {
                first_pass.deferred_chains.add(&deferred);
            }
            Ok(())
        })?;
        first_pass.changes.sort_by_key(|&(time, _)| time);
        Ok(first_pass)
    }

    pub fn lost(&self) -> u64 {
        self.lost_records.max(self.lost_samples)
    }

    /// The thread that an off-CPU sample is of. For the long waits that it records one by one, perf
    /// stores the ids of the process and the thread in each other's places, unless it is very new.
    pub fn task_of_wait(&self, stated: Task) -> Task {
        let swapped = Task {
            pid: Pid(stated.tid.0),
            tid: Tid(stated.pid.0),
        };
        if !self.processes.contains(&stated.pid) && self.processes.contains(&swapped.pid) {
            swapped
        } else {
            stated
        }
    }

    fn add_sample(&mut self, sample: &SampleRecord) {
        self.has_samples[sample.event] = true;
        if !is_made_up(sample.time) {
            let span = self.span.get_or_insert(sample.time..sample.time);
            *span = span.start.min(sample.time)..span.end.max(sample.time.next());
        }
        self.sampled_tasks.insert(Task {
            pid: sample.pid,
            tid: sample.tid,
        });
    }

    fn add_sideband(&mut self, time: Time, sideband: Sideband, listed_ids: &ListedIds) {
        if let Sideband::Mmap(mapping) = &sideband {
            self.processes.insert(mapping.pid);
        }
        match sideband {
            Sideband::Mmap(_) | Sideband::Comm { .. } | Sideband::Fork(_) | Sideband::Exit(_) => {
                let change = change_of(sideband, time, listed_ids);
                self.changes.extend(change.map(|change| (time, change)));
            }
            Sideband::KernelMmap(mapping) => {
                // For the kernel itself, perf puts the address of its first symbol in this field.
                if mapping.path.starts_with(b"[kernel.kallsyms]") {
                    self.kernel_start = Some(Address(mapping.file_offset));
                }
            }
            Sideband::Lost(count) => self.lost_records = self.lost_records.saturating_add(count),
            Sideband::LostSamples(count) => {
                self.lost_samples = self.lost_samples.saturating_add(count);
            }
            Sideband::TimeConv(conversion) => self.time_conversion = Some(conversion),
        }
    }
}
