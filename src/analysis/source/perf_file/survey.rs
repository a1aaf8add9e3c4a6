//! The first pass over a recording, for everything but the samples' contents.

use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::DeferredChains;
use crate::base::{Address, Pid, Tid, Time};
use crate::formats::perfdata::{
    DeferredRecord, ListedIds, RecordStream, Recording, SampleRecord, Sideband, TimeConv, change_of,
};
use crate::model::{Change, Marker, MarkerKind, Task, is_made_up};

/// The disorder of a file is measured for blocks of this many samples.
pub const BLOCK_SIZE: usize = 64;

#[derive(Default)]
pub struct Survey {
    /// In time order.
    pub changes: Vec<(Time, Change)>,
    /// For each of the recording's files and each block in it: the time of the earliest sample in
    /// that block or any later one.
    pub floors: Vec<Vec<Time>>,
    /// For each event.
    pub has_samples: Vec<bool>,
    pub sampled_tasks: FxHashSet<Task>,
    pub time_conversion: Option<TimeConv>,
    pub kernel_start: Option<Address>,
    pub deferred_chains: DeferredChains,
    /// perf has not listed all the mappings of some process.
    pub lacks_mappings: bool,
    /// The processes that have mapped any code.
    processes: FxHashSet<Pid>,
    /// The time of the last sample, of those whose times are real.
    last_sample: Time,
    /// The kernel counts what it loses in two ways, and a recording may have either or both.
    lost_records: Losses,
    lost_samples: Losses,
}

#[derive(Default)]
struct Losses {
    markers: Vec<Marker>,
    total: u64,
}

impl Losses {
    fn add(&mut self, time: Time, count: u64) {
        self.total = self.total.saturating_add(count);
        self.markers.push(Marker {
            span: time..time,
            kind: MarkerKind::SamplerLost(count),
        });
    }
}

impl Survey {
    pub fn of(recording: &Recording) -> Result<Self> {
        let has_samples = vec![false; recording.events.all().len()];
        let mut survey = Self {
            has_samples,
            ..Self::default()
        };
        let listed_ids = recording.features.build_ids();
        for stream in recording.streams() {
            survey.add_file(recording, stream, &listed_ids)?;
        }
        survey.changes.sort_by_key(|&(time, _)| time);
        Ok(survey)
    }

    /// From the first sample to just after the last, leaving out those whose times are made up.
    pub fn span(&self) -> Range<Time> {
        let first = self.floors.iter().filter_map(|floors| floors.first()).min();
        let first = first.copied().unwrap_or_default();
        first.min(self.last_sample)..self.last_sample.next()
    }

    /// The thread that an off-CPU sample is of. For the long waits that it reports one by one, perf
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

    /// Those of the two counts that tells of more.
    pub fn take_losses(&mut self) -> Vec<Marker> {
        if self.lost_samples.total > self.lost_records.total {
            std::mem::take(&mut self.lost_samples.markers)
        } else {
            std::mem::take(&mut self.lost_records.markers)
        }
    }

    fn add_file(
        &mut self,
        recording: &Recording,
        mut stream: RecordStream,
        listed_ids: &ListedIds,
    ) -> Result<()> {
        let mut floors = Vec::new();
        let mut samples = 0;
        while stream.visit_next(|record| {
            if record.is_sample() {
                let sample = recording.sample(record)?;
                self.add_sample(&sample);
                let block = samples / BLOCK_SIZE;
                floors.resize(block + 1, Time::NEVER);
                floors[block] = sample.time.min(floors[block]);
                samples += 1;
            } else if let Some(sideband) = Sideband::parse(record) {
                let time = recording.events.time_of(record).unwrap_or(Time::ORIGIN);
                self.add_sideband(time, sideband, listed_ids);
                self.lacks_mappings |= record.ends_mappings_early();
            } else if let Some(deferred) = DeferredRecord::parse(&recording.events, record) {
                self.deferred_chains.add(&deferred);
            }
            Ok(())
        })? {}

        // So far each floor covers only its own block.
        let mut earliest_from_here = Time::NEVER;
        for floor in floors.iter_mut().rev() {
            earliest_from_here = earliest_from_here.min(*floor);
            *floor = earliest_from_here;
        }
        self.floors.push(floors);
        Ok(())
    }

    fn add_sample(&mut self, sample: &SampleRecord) {
        self.has_samples[sample.event] = true;
        if !is_made_up(sample.time) {
            self.last_sample = self.last_sample.max(sample.time);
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
            Sideband::Lost(count) => self.lost_records.add(time, count),
            Sideband::LostSamples(count) => self.lost_samples.add(time, count),
            Sideband::TimeConv(conversion) => self.time_conversion = Some(conversion),
        }
    }
}
