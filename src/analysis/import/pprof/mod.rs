//! The samples of a pprof file, or of the folder that `watch` fills with them.

mod folder;
mod frames;
mod index;
mod measures;
mod samples;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
pub use folder::WatchFolder;
use index::IndexedPprof;
use measures::measures_of;
use samples::PprofReader;

use super::Budget;
use crate::analysis::aggregate::ProfileRequest;
use crate::analysis::symbols::Naming;
use crate::base::Time;
use crate::base::table::Table;
use crate::formats::pprof::{FACTS_COMMENT, REACH_COMMENT, STRETCH_COMMENT};
use crate::model::profile::{Coverage, Profile};
use crate::model::{JvmFacts, Metric, MetricId};

/// The time that a pprof covers, counted from the Unix epoch.
fn span_of(pprof: &IndexedPprof) -> Range<Time> {
    let start = Time(pprof.head.time_nanos);
    start..start + Duration::from_nanos(pprof.head.duration_nanos)
}

/// Other tools do not say what they cover. Those that give a duration sample a running service.
fn coverage_of(pprof: &IndexedPprof) -> Coverage {
    let mut comments = pprof.head.comment.iter().map(|&id| pprof.string(id));
    let is_ours = comments.clone().any(|text| text.starts_with(REACH_COMMENT));
    let duration = Duration::from_nanos(pprof.head.duration_nanos);
    if duration.is_zero() || (is_ours && !comments.any(|text| text == STRETCH_COMMENT)) {
        return Coverage::Run;
    }
    Coverage::Stretch(duration)
}

fn add_facts(pprof: &IndexedPprof, all: &mut Vec<JvmFacts>) {
    for &comment in &pprof.head.comment {
        if let Some(Ok(facts)) = pprof
            .string(comment)
            .strip_prefix(FACTS_COMMENT)
            .map(serde_json::from_str::<JvmFacts>)
        {
            facts.add_to(all);
        }
    }
}

/// One file, of any writer.
pub struct PprofFile {
    pprof: IndexedPprof,
    budget: Budget,
    /// Empty if the file does not say what it measures.
    pub metrics: Table<MetricId, Metric>,
    pub span: Range<Time>,
}

impl PprofFile {
    /// The error is [`super::TooLarge`] if it is a pprof, but past a limit.
    pub fn open(bytes: Bytes, mut budget: Budget) -> Result<Self> {
        let pprof = IndexedPprof::parse(bytes, &mut budget)?;
        let measures = measures_of(&pprof).into_iter();
        Ok(Self {
            metrics: measures.filter_map(|measure| measure.metric).collect(),
            span: span_of(&pprof),
            pprof,
            budget,
        })
    }

    pub fn profile(&self, request: &ProfileRequest, naming: Naming) -> Result<Profile> {
        let (metrics, span) = (self.metrics.clone(), self.span.clone());
        let mut reader = PprofReader::new(metrics, span, request, naming, self.budget);
        for (position, measure) in measures_of(&self.pprof).iter().enumerate() {
            if request.metrics.contains(&position.into()) {
                reader.add(&self.pprof, measure, position.into())?;
            }
        }
        let mut jvms = Vec::new();
        add_facts(&self.pprof, &mut jvms);
        Ok(Profile {
            jvms,
            coverage: coverage_of(&self.pprof),
            ..reader.finish()
        })
    }
}
