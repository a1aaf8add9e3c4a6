//! What every format is written from: one metric of one profile or of two, with its frames spelled
//! as the user asked.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::amounts;
use super::durations::Durations;
use super::findings::ReportInput;
use super::names::{FunctionId, ShownFrame, ShownFunction};
use super::noise::Estimate;
use super::sides::{Side, Weights};
use super::sources::Sources;
use crate::analysis::jit::{JitSummary, RecordedCode};
use crate::analysis::symbols::Symbols;
use crate::base::table::{Table, filled};
use crate::base::{Time, Warnings};
use crate::model::profile::{
    Amount, ContextId, Coverage, Grouping, NodeId, Profile, Relation, ThreadNumber, Tree,
};
use crate::model::{Event, FrameId, JavaMetric, JvmFacts, Metric, MetricId, Reach, Thread, Unit};

/// A profile, and the metric of it that is to be shown.
pub struct ShownProfile {
    pub profile: Profile,
    pub metric: MetricId,
    /// The generated code, if it was asked for and the input is a recording.
    pub code: Option<(RecordedCode, Symbols)>,
}

impl ShownProfile {
    pub fn new(profile: Profile, metric: MetricId) -> Self {
        Self {
            profile,
            metric,
            code: None,
        }
    }

    pub fn amount(&self) -> Amount {
        self.amount_in(|_| true)
    }

    /// The amount of the stacks whose leaf `accepts` returns true for.
    pub fn amount_in(&self, accepts: impl Fn(NodeId) -> bool) -> Amount {
        let mut sum = Amount::default();
        for bin in &self.profile.bins {
            if bin.key.metric == self.metric && accepts(bin.key.stack) {
                sum += bin.amount;
            }
        }
        sum
    }

    /// `None` if the profile does not say what it measures.
    pub fn metric(&self) -> Option<&Metric> {
        self.profile.metrics.get(self.metric)
    }

    pub fn unit(&self) -> Unit {
        self.metric().map_or(Unit::Samples, |metric| metric.unit)
    }
}

#[derive(Default)]
pub struct View {
    pub title: String,
    pub metric: Option<Metric>,
    /// The names of the other metrics that a single profile's source has samples of.
    pub other_metrics: Vec<String>,
    /// Those of all its metrics with samples that jitprof has names of its own for.
    pub events: Vec<&'static Event>,
    pub input: ReportInput,
    pub is_comparison: bool,
    /// A comparison is of weights, and not of each side's shares.
    pub is_absolute: bool,
    /// The durations of a comparison's sides, if both are known.
    pub durations: Option<Durations>,
    pub has_thread_roots: bool,
    pub grouping: Grouping,
    pub focus: Option<Focus>,
    /// The time covered. Empty if unknown, and in a comparison.
    pub span: Range<Time>,
    pub coverage: Coverage,
    /// The time that is shown as zero.
    pub origin: Time,
    /// How long after the Unix epoch the clock of those times read zero, if that is known.
    pub origin_date: Option<Duration>,
    /// Only a watch's folder has any.
    pub periods: Vec<Range<Time>>,
    pub functions: Table<FunctionId, ShownFunction>,
    pub frames: Table<FrameId, ShownFrame>,
    pub stacks: Tree<FrameId>,
    pub threads: Table<ThreadNumber, Thread>,
    /// What the process of each thread runs. Empty unless processes are told apart.
    pub programs: Table<ThreadNumber, String>,
    pub bins: Vec<ShownBin>,
    /// The other metrics that a single profile holds. They share the stacks and the threads.
    pub further: Vec<FurtherMetric>,
    /// The warnings of a single profile. A comparison has none.
    pub warnings: Warnings,
    /// A comparison has none of these either.
    pub jvms: Vec<JvmFacts>,
    /// The spans of a single profile and the contexts of its bins, as a profile without samples.
    pub spans: Profile,
    pub jit: Option<JitSummary>,
    pub source_lines: Vec<SourceLine>,
}

pub struct FurtherMetric {
    pub metric: Metric,
    pub bins: Vec<ShownBin>,
}

#[derive(serde::Serialize)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
    pub text: String,
}

/// The stacks have been cut down to one side of some methods.
pub struct Focus {
    pub pattern: String,
    pub relation: Relation,
    /// The weight of the profile before the cut.
    pub whole: u64,
}

#[derive(Clone, Copy)]
pub struct ShownBin {
    pub side: Side,
    pub thread: ThreadNumber,
    /// The leaf of the bin's stack.
    pub stack: NodeId,
    pub time: Time,
    pub context: ContextId,
    pub amount: Amount,
    /// How many samples were really taken. `amount` may count one as several.
    pub taken: u64,
}

impl View {
    /// Looks up the text of every line that a frame or a listing has.
    pub fn add_source_lines(&mut self, sources: &mut Sources) {
        let mut wanted: BTreeSet<_> = self
            .frames
            .iter()
            .map(|frame| (&self.functions[frame.function].file, frame.line))
            .collect();
        for listing in self.jit.iter().flat_map(|jit| &jit.listings) {
            wanted.extend(
                listing
                    .scopes
                    .iter()
                    .flatten()
                    .map(|position| (&position.file, position.line)),
            );
        }
        for (file, line) in wanted {
            if let Some(text) = sources.line(file, line) {
                self.source_lines.push(SourceLine {
                    file: file.clone(),
                    line,
                    text: text.to_owned(),
                });
            }
        }
    }

    /// Whether the source has samples of the event that jitprof calls `name`.
    pub fn has_event(&self, name: &str) -> bool {
        self.events.iter().any(|event| event.name == name)
    }

    pub fn java_metric(&self) -> Option<JavaMetric> {
        self.metric.as_ref()?.java
    }

    pub fn unit(&self) -> Unit {
        self.metric
            .as_ref()
            .map_or(Unit::Samples, |metric| metric.unit)
    }

    /// What weights count.
    pub fn unit_name(&self) -> &str {
        self.metric.as_ref().map_or("samples", Metric::unit_name)
    }

    /// Such as `12 samples` or `1.50 MB`.
    pub fn spell_with_unit(&self, weight: u64) -> String {
        match self.unit() {
            Unit::Samples => amounts::spell_count(weight, "sample"),
            Unit::Counts => format!("{weight} {}", self.unit_name()),
            unit @ (Unit::Microseconds | Unit::Bytes) => amounts::spell(weight, unit),
        }
    }

    /// The length to which both sides of a comparison have been brought, if they are compared for
    /// each second.
    pub fn common_duration(&self) -> Option<Duration> {
        let durations = self.durations.filter(|durations| durations.are_stretches);
        durations
            .filter(|_| self.is_absolute)
            .map(Durations::longer)
    }

    /// A weight of a comparison, such as `1.50 s` or `412.00 ms/s`.
    pub fn spell_compared(&self, weight: u64) -> String {
        match self.common_duration() {
            Some(duration) => amounts::spell_rate(weight, duration, self.unit()),
            None => amounts::spell(weight, self.unit()),
        }
    }

    /// What a heading calls the thing that is measured.
    pub fn quantity(&self) -> &'static str {
        if self.unit() == Unit::Bytes {
            "bytes"
        } else {
            "time"
        }
    }

    /// The heading of a column of weights.
    pub fn amount_heading(&self) -> &str {
        match self.unit() {
            Unit::Samples | Unit::Counts => self.unit_name(),
            Unit::Microseconds | Unit::Bytes => self.quantity(),
        }
    }

    /// The local times of day at which it starts and ends, for a watch's folder. People know an incident by those.
    pub fn dates(&self) -> Option<[ZonedDateTime; 2]> {
        let origin = self.origin_date.filter(|_| !self.periods.is_empty())?;
        let date_of = |time: Time| {
            let date = Timestamp::UNIX_EPOCH.checked_add(origin + time.since(Time::ORIGIN));
            date.ok()
                .map(|date| date.to_zoned_datetime(TimeZone::system()))
        };
        Some([date_of(self.span.start)?, date_of(self.span.end)?])
    }

    pub fn duration(&self) -> Duration {
        self.span.end.since(self.span.start)
    }

    /// How much time on a processor the samples stand for, if that is what they measure.
    pub fn cpu_time(&self) -> Option<Duration> {
        let metric = self.metric.as_ref().filter(|metric| metric.is_cpu_time)?;
        let seconds = match metric.unit {
            Unit::Microseconds => self.total_weights().first as f64 / 1e6,
            // At each tick, the JDK takes execution samples of only a few threads.
            _ if metric.reach == Reach::Java => return None,
            _ => metric.interval?.as_secs_f64() * self.samples() as f64,
        };
        Duration::try_from_secs_f64(seconds).ok()
    }

    pub fn samples(&self) -> u64 {
        self.bins.iter().map(|bin| bin.amount.samples).sum()
    }

    pub fn total_weights(&self) -> Weights {
        let mut totals = Weights::default();
        for bin in &self.bins {
            totals.add_to(bin.side, bin.amount.weight);
        }
        totals
    }

    pub fn total_estimate(&self) -> Estimate {
        let mut total = Estimate::default();
        for bin in &self.bins {
            total += Estimate::of_bin(bin);
        }
        total
    }

    /// What a graph draws each side's weights as shares of.
    pub fn scale(&self) -> Weights {
        let totals = self.total_weights();
        let larger = totals.first.max(totals.second);
        if self.is_absolute {
            Weights {
                first: larger,
                second: larger,
            }
        } else {
            totals
        }
    }

    /// For each function, whether it is Java's.
    pub fn java_functions(&self) -> Table<FunctionId, bool> {
        let mut is_java = filled(self.functions.len(), false);
        for frame in &self.frames {
            is_java[frame.function] |= frame
                .kind
                .is_java_named(&self.functions[frame.function].name);
        }
        is_java
    }

    pub fn frame_at(&self, node: NodeId) -> ShownFrame {
        self.frames[self.stacks.nodes()[node].item]
    }

    /// The frames of the stack that ends at `leaf`, leaf first.
    pub fn frames_of(&self, leaf: NodeId) -> impl Iterator<Item = ShownFrame> {
        self.stacks.ancestry(leaf).map(|node| self.frame_at(node))
    }

    pub fn is_focused_on(&self, relation: Relation) -> bool {
        self.focus.as_ref().map(|focus| focus.relation) == Some(relation)
    }
}
