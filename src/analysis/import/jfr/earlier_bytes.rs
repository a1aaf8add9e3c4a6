//! The bytes in the JDK's allocation samples that were allocated before the recording.
//!
//! A `jdk.ObjectAllocationSample` weighs all that its thread has allocated since its last sample. So
//! a thread's first sample carries the thread's whole past (JDK-8307488, and again JDK-8362573). The
//! JDK's usual settings also record how much each thread had allocated when the recording began, and
//! which threads began later. Where a file tells neither, the first sample weighs nothing.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::first_pass::{ChunkInfo, Writer};
use crate::analysis::import::Budget;
use crate::base::Time;
use crate::formats::jfr::vocabulary::{ALLOCATION_SAMPLE, THREAD};
use crate::formats::jfr::{ConstantId, EventId, Pools, Record};

const THREAD_START: &str = "jdk.ThreadStart";
const THREAD_STATISTICS: &str = "jdk.ThreadAllocationStatistics";
const THREAD_GROUP: &str = "jdk.types.ThreadGroup";
const GROUP_OF_CARRIERS: &str = "CarrierThreads";

/// The first samples of carriers are sought among this many. The JDK takes 300 a second.
const MOST_EARLY_SAMPLES: usize = 1 << 16;
const MOST_CARRIERS: usize = 1024;

/// How many bytes to take from the weight of each event that has too many.
pub type EarlierBytes = FxHashMap<EventId, u64>;

#[derive(Clone, Copy)]
struct AllocationSample {
    id: EventId,
    thread: ConstantId,
    time: Time,
    weight: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ThreadKind {
    Platform,
    /// A virtual thread's samples weigh what its carrier has allocated, and do not say which
    /// carrier that is.
    Virtual,
    Carrier,
}

#[derive(Default)]
struct ThreadHistory {
    kind: Option<ThreadKind>,
    /// The earliest time for which the thread's allocated bytes are known, and those bytes.
    baseline: Option<(Time, u64)>,
    first_sample: Option<AllocationSample>,
}

/// The chunks of one recording. A file can join several recordings.
#[derive(Default)]
struct Run {
    threads: FxHashMap<ConstantId, ThreadHistory>,
    early_samples: Vec<AllocationSample>,
}

pub fn earlier_bytes(chunks: &[ChunkInfo], budget: &mut Budget) -> EarlierBytes {
    let of_jdk: Vec<_> = (chunks.iter())
        .filter(|info| info.writer == Writer::Jdk)
        .collect();
    let continues =
        |first: &&ChunkInfo, second: &&ChunkInfo| second.chunk.clock.adjoins(&first.chunk.clock);
    let mut bytes = EarlierBytes::default();
    for chunks in of_jdk.chunk_by(continues) {
        let mut run = Run::default();
        for info in chunks {
            // The pass that reads the samples warns of a damaged chunk.
            let _ = run.read(info, budget);
        }
        run.finish(&mut bytes);
    }
    bytes
}

impl Run {
    fn read(&mut self, info: &ChunkInfo, budget: &mut Budget) -> anyhow::Result<()> {
        let chunk = &info.chunk;
        let types = chunk.types()?;
        let mut records: Vec<_> = [ALLOCATION_SAMPLE, THREAD_START, THREAD_STATISTICS]
            .into_iter()
            .filter_map(|name| Some(Record::new(&types, types.named(name)?)))
            .collect();
        let mut unclassified = Vec::new();
        chunk.visit_events(|event| {
            let Some(fields) = records
                .iter_mut()
                .find(|record| record.kind.id == event.kind)
            else {
                return Some(());
            };
            fields.read(event.fields)?;
            let time = chunk.clock.time_of(fields.number("startTime"));
            let is_sample = fields.kind.name == ALLOCATION_SAMPLE;
            let thread = fields.constant(if is_sample { "eventThread" } else { "thread" });
            let history = self.threads.entry(thread).or_insert_with(|| {
                unclassified.push(thread);
                ThreadHistory::default()
            });
            if is_sample {
                let sample = AllocationSample {
                    id: event.id(),
                    thread,
                    time,
                    weight: fields.number("weight"),
                };
                if history.first_sample.is_none_or(|first| time < first.time) {
                    history.first_sample = Some(sample);
                }
                if self.early_samples.len() < MOST_EARLY_SAMPLES {
                    self.early_samples.push(sample);
                }
            } else if history.baseline.is_none_or(|(known, _)| time < known) {
                // The event of a thread's start lacks this field, which then reads as zero.
                history.baseline = Some((time, fields.number("allocated")));
            }
            Some(())
        })?;

        let pools = Pools::of(chunk, &types)?;
        for thread in unclassified {
            budget.check()?;
            self.threads.entry(thread).or_default().kind = kind_of(&pools, thread);
            budget.spend(pools.take_bytes_read());
        }
        Ok(())
    }

    fn finish(mut self, bytes: &mut EarlierBytes) {
        let mut carriers = Vec::new();
        for (&thread, history) in &self.threads {
            let baseline = history.baseline.map(|(_, allocated)| allocated);
            match (history.kind, baseline, history.first_sample) {
                (Some(ThreadKind::Virtual), ..) => {}
                (Some(ThreadKind::Carrier), Some(allocated), _) => {
                    carriers.push((Reverse(allocated), thread));
                }
                (_, _, Some(first)) => _ = bytes.insert(first.id, baseline.unwrap_or(u64::MAX)),
                (_, _, None) => {}
            }
        }

        // A carrier's first sample is the earliest that is heavy enough to hold the carrier's past.
        carriers.sort_unstable();
        self.early_samples.sort_by_key(|sample| sample.time);
        for (Reverse(allocated), carrier) in carriers.into_iter().take(MOST_CARRIERS) {
            let fits = |sample: &&AllocationSample| {
                sample.weight >= allocated
                    && (sample.thread == carrier
                        || self.threads[&sample.thread].kind == Some(ThreadKind::Virtual))
                    && !bytes.contains_key(&sample.id)
            };
            if let Some(first) = self.early_samples.iter().find(fits) {
                bytes.insert(first.id, allocated);
            }
        }
    }
}

fn kind_of(pools: &Pools, id: ConstantId) -> Option<ThreadKind> {
    let thread = pools.get(THREAD, id)?;
    Some(if thread.number("virtual") != 0 {
        ThreadKind::Virtual
    } else if pools.text_of(THREAD_GROUP, thread.constant("group"), "name") == GROUP_OF_CARRIERS {
        ThreadKind::Carrier
    } else {
        ThreadKind::Platform
    })
}
