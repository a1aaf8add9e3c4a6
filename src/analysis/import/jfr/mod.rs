//! The samples of a flight recording, from the JDK, async-profiler, Datadog's profiler or us.
//!
//! A first pass finds the chunks and what they measure. A second adds up the wanted samples of one
//! chunk at a time, and names only the stacks that those have.

mod carriers;
mod earlier_bytes;
mod findings;
mod frames;
mod harvest;
mod samples;
mod settings;
mod survey;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use samples::SampleReader;
use survey::{SurveyedChunk, Surveyor, Writer};

use super::{Budget, TooLarge};
use crate::analysis::aggregate::ProfileRequest;
use crate::analysis::symbols::Naming;
use crate::base::table::Table;
use crate::base::{Time, Warnings};
use crate::formats::jfr::{Chunk, OtherVersion, find_chunk};
use crate::model::profile::{Coverage, Profile};
use crate::model::{Metric, MetricId};

/// Each attempt at a chunk can read all the rest of the file.
const MOST_DAMAGED_CHUNKS: usize = 16;
/// A profiler that the JVM's flags load begins within this time.
const LONGEST_JVM_START: Duration = Duration::from_secs(3);
const REMEDY_FOR_DAMAGE: &str =
    "Copy the file again, once its writer has stopped or dumped the recording";

pub struct FlightRecording<'a> {
    chunks: Vec<SurveyedChunk<'a>>,
    budget: Budget,
    pub metrics: Table<MetricId, Metric>,
    /// Counted from the Unix epoch.
    pub span: Range<Time>,
}

impl<'a> FlightRecording<'a> {
    pub fn open(bytes: &'a [u8], budget: Budget, warnings: &mut Warnings) -> Result<Self> {
        let mut surveyor = Surveyor::new(budget);
        let mut chunks = Vec::new();
        let mut damage = Vec::new();
        let mut offset = 0;
        while offset < bytes.len() {
            match Chunk::at_start_of(&bytes[offset..])
                .and_then(|chunk| surveyor.survey(chunk, offset))
            {
                Ok(surveyed) => {
                    offset += surveyed.chunk.bytes.len();
                    chunks.push(surveyed);
                    surveyor.budget.check()?;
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

        let spans = chunks
            .iter()
            .map(|surveyed| surveyed.chunk.clock.span.clone());
        let Some(span) = spans.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
        else {
            bail!("{}", damage.first().map_or("it is empty", String::as_str));
        };
        for flaw in damage {
            warnings.add(flaw);
        }
        let budget = surveyor.budget;
        let metrics = surveyor.finish(&mut chunks, warnings)?;
        Ok(Self {
            chunks,
            budget,
            metrics,
            span: span.start..span.end.max(span.start.next()),
        })
    }

    pub fn profile(&self, request: &ProfileRequest, naming: Naming) -> Result<Profile> {
        let mut reader = SampleReader::new(self, request, naming);
        let mut warnings = Warnings::default();
        let mut damaged_chunks = 0;
        for surveyed in &self.chunks {
            if let Err(error) = reader.read(surveyed) {
                if error.is::<TooLarge>() {
                    return Err(error);
                }
                let flaw = describe_damage(surveyed.offset, &error);
                damaged_chunks += 1;
                ensure!(
                    damaged_chunks < self.chunks.len().min(MOST_DAMAGED_CHUNKS),
                    flaw
                );
                warnings.add(flaw);
            }
        }
        let mut profile = reader.finish();
        profile.warnings.append(warnings);
        profile.origin_date = Some(Duration::ZERO);
        profile.coverage = self.coverage().of_part(&request.span, &self.span);
        Ok(profile)
    }

    fn coverage(&self) -> Coverage {
        let whole = Coverage::Stretch(self.span.end.since(self.span.start));
        let mut lives = self.chunks.iter().map(|surveyed| surveyed.life);
        let began_late = |jvm_start| self.span.start.since(jvm_start) > LONGEST_JVM_START;
        match self.chunks[0].writer {
            Writer::Jitprof => (lives.filter_map(|life| life.stretch))
                .reduce(Duration::saturating_add)
                .map_or(Coverage::Run, Coverage::Stretch),
            Writer::Jdk if lives.any(|life| life.has_shutdown) => Coverage::Run,
            Writer::Jdk => whole,
            // It does not note the JVM's end, but is usually either attached or left on for a whole run.
            Writer::AsyncProfiler if lives.filter_map(|life| life.jvm_start).any(began_late) => {
                whole
            }
            Writer::AsyncProfiler => Coverage::Run,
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
