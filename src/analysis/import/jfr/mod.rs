//! The samples of a flight recording, from the JDK, async-profiler, Datadog's profiler or us.
//!
//! A first pass finds the chunks and what they measure. A second adds up the wanted samples of one
//! chunk at a time, on two threads, and names only the stacks that those have. Spans are read between the two, since a
//! span's event can lie in a later chunk than its samples.

mod earlier_bytes;
mod event_types;
mod first_pass;
mod frames;
mod native_memory;
mod nesting;
mod samples;
mod scan;
mod settings;
mod spans;
mod sums;
#[cfg(test)]
mod tests;
mod threads;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use first_pass::{ChunkInfo, FirstPass, Writer};
use samples::{SampleContext, SampleReader};
use spans::SpanReader;

use super::{Budget, TooLarge};
use crate::analysis::aggregate::ProfileRequest;
use crate::analysis::symbols::Naming;
use crate::base::table::Table;
use crate::base::{Pid, Time, Warnings};
use crate::formats::jfr::{Chunk, OtherVersion, find_chunk};
use crate::model::profile::{Coverage, Profile};
use crate::model::{Metric, MetricId};
use crate::sys::parallel::join;

/// Each attempt at a chunk can read all the rest of the file.
const MOST_DAMAGED_CHUNKS: usize = 16;
/// A profiler that the JVM's flags load begins within this time.
const LONGEST_JVM_START: Duration = Duration::from_secs(3);
const REMEDY_FOR_DAMAGE: &str =
    "Copy the file again, once its writer has stopped or dumped the recording";

pub struct FlightRecording<'a> {
    chunks: Vec<ChunkInfo<'a>>,
    budget: Budget,
    pub metrics: Table<MetricId, Metric>,
    /// Counted from the Unix epoch.
    pub span: Range<Time>,
}

impl<'a> FlightRecording<'a> {
    pub fn open(bytes: &'a [u8], budget: Budget, warnings: &mut Warnings) -> Result<Self> {
        let mut first_pass = FirstPass::new(budget);
        let mut chunks = Vec::new();
        let mut damage = Vec::new();
        let mut offset = 0;
        while offset < bytes.len() {
            match Chunk::at_start_of(&bytes[offset..])
                .and_then(|chunk| first_pass.read_chunk(chunk, offset))
            {
                Ok(info) => {
                    offset += info.chunk.bytes.len();
                    chunks.push(info);
                    first_pass.budget.check()?;
                }
                Err(error) => {
                    damage.push(describe_damage(offset, &error));
                    ensure!(
                        damage.len() <= MOST_DAMAGED_CHUNKS,
                        "more than {MOST_DAMAGED_CHUNKS} of its chunks are damaged. {REMEDY_FOR_DAMAGE}"
                    );
                    offset += 1;
                    offset += find_chunk(&bytes[offset..]).unwrap_or(bytes.len());
                }
            }
        }

        let spans = chunks.iter().map(|info| info.chunk.clock.span.clone());
        let Some(span) = spans.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
        else {
            bail!("{}", damage.first().map_or("it is empty", String::as_str));
        };
        for message in damage {
            warnings.add(message);
        }
        let budget = first_pass.budget;
        let metrics = first_pass.finish(&mut chunks, warnings)?;
        Ok(Self {
            chunks,
            budget,
            metrics,
            span: span.start..span.end.max(span.start.next()),
        })
    }

    pub fn profile(&self, request: &ProfileRequest, naming: Naming) -> Result<Profile> {
        let mut warnings = Warnings::default();
        let mut span_reader = SpanReader::new(&request.pids, self.span.start, self.budget);
        let mut span_results =
            Vec::from_iter(self.chunks.iter().map(|info| span_reader.read(info)));
        let budget = span_reader.budget;
        let (spans, nesting) = span_reader.finish(&mut warnings);
        let context = SampleContext::new(self, request, naming, nesting, budget, &mut warnings);
        let read = |chunks: &[ChunkInfo], mut results: Vec<Result<()>>| {
            let mut reader = SampleReader::new(&context);
            for (info, result) in chunks
                .iter()
                .zip(&mut results)
                .filter(|(_, result)| result.is_ok())
            {
                *result = reader.read(info);
                if result.as_ref().is_err_and(|error| error.is::<TooLarge>()) {
                    break;
                }
            }
            (reader, results)
        };
        let (earlier, later) = self.chunks.split_at(self.chunks.len().div_ceil(2));
        let of_later = span_results.split_off(earlier.len());
        let ((mut reader, results), (later_reader, later_results)) =
            join(|| read(earlier, span_results), || read(later, of_later));

        let mut damaged_chunks = 0;
        for (info, result) in self
            .chunks
            .iter()
            .zip(results.into_iter().chain(later_results))
        {
            if let Err(error) = result {
                if error.is::<TooLarge>() {
                    return Err(error);
                }
                let message = describe_damage(info.offset, &error);
                damaged_chunks += 1;
                ensure!(
                    damaged_chunks < self.chunks.len().min(MOST_DAMAGED_CHUNKS),
                    message
                );
                warnings.add(message);
            }
        }
        reader.append(later_reader)?;
        let mut profile = reader.finish();
        profile.spans = spans;
        profile.warnings.append(warnings);
        for facts in self
            .chunks
            .iter()
            .flat_map(|info| &info.jvms)
            .filter(|facts| request.pids.is_empty() || request.pids.contains(&Pid(facts.pid)))
        {
            let facts = if request.span == self.span {
                facts.clone()
            } else {
                facts.lasting()
            };
            facts.add_to(&mut profile.jvms);
        }
        profile.origin_date = Some(Duration::ZERO);
        profile.coverage = self.coverage().of_part(&request.span, &self.span);
        Ok(profile)
    }

    fn coverage(&self) -> Coverage {
        let whole = Coverage::Stretch(self.span.end.since(self.span.start));
        let mut lifetimes = self.chunks.iter().map(|info| info.lifetime);
        let began_late = |jvm_start| self.span.start.since(jvm_start) > LONGEST_JVM_START;
        match self.chunks[0].writer {
            Writer::Jitprof => (lifetimes.filter_map(|lifetime| lifetime.stretch))
                .reduce(Duration::saturating_add)
                .map_or(Coverage::Run, Coverage::Stretch),
            Writer::Jdk if lifetimes.any(|lifetime| lifetime.has_shutdown) => Coverage::Run,
            Writer::Jdk => whole,
            // async-profiler does not note the JVM's end, but is usually either attached or left on
            // for a whole run.
            Writer::AsyncProfiler => {
                let mut jvm_starts = lifetimes.filter_map(|lifetime| lifetime.jvm_start);
                if jvm_starts.any(began_late) {
                    whole
                } else {
                    Coverage::Run
                }
            }
        }
    }
}

fn describe_damage(offset: usize, error: &anyhow::Error) -> String {
    let cause = format!("the flight recording's chunk at byte {offset} cannot be used: {error}");
    if error.is::<OtherVersion>() {
        return cause;
    }
    format!("{cause}. {REMEDY_FOR_DAMAGE}")
}
