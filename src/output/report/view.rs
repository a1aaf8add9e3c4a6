//! What every format is written from: one metric of one profile or of two, with its frames spelled
//! as the user asked.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use rustc_hash::FxHashMap;

use super::amounts;
use super::durations::Durations;
use super::findings::ReportInput;
use super::names::{FunctionId, NameDetails, NameSpeller, ShownFrame, ShownFunction};
use super::noise::Estimate;
use super::sides::{Side, Weights};
use super::sources::Sources;
use crate::analysis::jit::{JitSummary, RecordedCode};
use crate::analysis::symbols::Symbols;
use crate::base::table::{Table, filled};
use crate::base::text::single_line;
use crate::base::{Time, Warnings};
use crate::model::profile::{
    Amount, ContextId, Coverage, Grouping, Merged, NodeId, Profile, Relation, ThreadNumber, Tree,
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

/// The stacks of a view, with the frames of one function merged.
pub struct FunctionTree {
    pub tree: Tree<FunctionId>,
    /// The weight of the stacks that end at each node.
    pub own_weights: Table<NodeId, Weights>,
    /// For each node of the view's stacks, the node that it went into.
    pub new_nodes: Table<NodeId, NodeId>,
}

impl View {
    /// Two profiles make a comparison.
    pub fn new(title: &str, profiles: Vec<ShownProfile>, details: NameDetails) -> Self {
        let mut speller = NameSpeller::new(details, profiles.iter().map(|shown| &shown.profile));
        let mut view = Self {
            title: single_line(title).into_owned(),
            metric: profiles
                .iter()
                .rev()
                .find_map(ShownProfile::metric)
                .cloned(),
            is_comparison: profiles.len() > 1,
            has_thread_roots: details.threads,
            ..Self::default()
        };
        if let [first, second] = &profiles[..] {
            view.durations = Durations::of(first, second);
        }
        if let [only] = &profiles[..] {
            view.span = only.profile.span.clone();
            view.coverage = only.profile.coverage;
            view.origin_date = only.profile.origin_date;
            view.origin = only.profile.start_of_source;
            view.periods = only.profile.periods.clone();
            let others = only
                .profile
                .metrics
                .iter_enumerated()
                .filter(|&(id, other)| id != only.metric && other.has_samples);
            view.other_metrics = others.map(|(_, other)| other.name.clone()).collect();
            let sampled = only
                .profile
                .metrics
                .iter()
                .filter(|metric| metric.has_samples);
            view.events = sampled.filter_map(Metric::event).collect();
            view.warnings = only.profile.warnings.clone();
            view.jvms = only.profile.jvms.clone();
        }
        for (side, shown) in [Side::First, Side::Second].into_iter().zip(profiles) {
            view.add(side, shown, &mut speller);
        }
        view.functions = speller.functions;
        view.frames = speller.frames;
        view
    }

    fn add(&mut self, side: Side, shown: ShownProfile, speller: &mut NameSpeller) {
        let ShownProfile {
            mut profile,
            metric,
            ..
        } = shown;
        let frames = speller.spell_all(&profile.frames);
        let keeps_ids = frames.iter_enumerated().all(|(old, &new)| old == new);
        // The tree is most of a profile, and mostly serves as it is.
        let takes_tree = side == Side::First && keeps_ids && !speller.details.threads;
        if takes_tree {
            self.stacks = std::mem::take(&mut profile.stacks);
        }
        let mut copier = StackCopier {
            from: &profile.stacks,
            frames: &frames,
            copies: FxHashMap::default(),
        };

        let earlier_threads = self.threads.len();
        let mut roots = FxHashMap::default();
        let mut further_bins = BTreeMap::<MetricId, Vec<ShownBin>>::new();
        for bin in &profile.bins {
            let mut stack = bin.key.stack;
            if !takes_tree {
                let root = *roots.entry(bin.key.thread).or_insert_with(|| {
                    let frame = speller.thread_root(&profile.threads[bin.key.thread])?;
                    Some(self.stacks.child(None, frame))
                });
                stack = copier.copy(stack, root, &mut self.stacks);
            }
            let mut amount = bin.amount;
            // A report counts a sample once for each interval that it stands for.
            if profile
                .metrics
                .get(bin.key.metric)
                .is_some_and(|metric| metric.unit == Unit::Samples)
            {
                amount.samples = amount.weight;
            }
            let thread = ThreadNumber::from(earlier_threads + usize::from(bin.key.thread));
            let bins = if bin.key.metric == metric {
                &mut self.bins
            } else {
                further_bins.entry(bin.key.metric).or_default()
            };
            bins.push(ShownBin {
                side,
                thread,
                stack,
                time: bin.key.time,
                context: bin.key.context,
                amount,
                taken: bin.amount.samples,
            });
        }
        self.threads.extend(profile.threads);
        self.programs.extend(profile.programs);
        if !self.is_comparison {
            self.spans = Profile {
                span: profile.span,
                start_of_source: profile.start_of_source,
                spans: profile.spans,
                contexts: profile.contexts,
                ..Profile::default()
            };
        }
        for (id, bins) in further_bins {
            self.further.push(FurtherMetric {
                metric: profile.metrics[id].clone(),
                bins,
            });
        }
    }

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

    pub fn by_function(&self) -> FunctionTree {
        let Merged { tree, new_nodes } = self.stacks.merge(|frame| self.frames[frame].function);
        let mut own_weights = filled(tree.nodes().len(), Weights::default());
        for bin in &self.bins {
            own_weights[new_nodes[bin.stack]].add_to(bin.side, bin.amount.weight);
        }
        FunctionTree {
            tree,
            own_weights,
            new_nodes,
        }
    }
}

impl FunctionTree {
    /// The weight of the stacks that pass through each node.
    pub fn total_weights(&self) -> Table<NodeId, Weights> {
        let mut weights = self.own_weights.clone();
        self.tree.accumulate(&mut weights);
        weights
    }

    pub fn function_at(&self, node: NodeId) -> FunctionId {
        self.tree.nodes()[node].item
    }
}

/// Copies stacks from a profile's tree into a view's.
struct StackCopier<'a> {
    from: &'a Tree<FrameId>,
    /// What each of the profile's frames is in the view.
    frames: &'a Table<FrameId, FrameId>,
    copies: FxHashMap<CopyKey, NodeId>,
}

#[derive(PartialEq, Eq, Hash)]
struct CopyKey {
    original: NodeId,
    root: Option<NodeId>,
}

impl StackCopier<'_> {
    /// Copies the stack that ends at `leaf`, below `root` if there is one. Returns its new leaf.
    fn copy(&mut self, leaf: NodeId, root: Option<NodeId>, into: &mut Tree<FrameId>) -> NodeId {
        let mut parent = root;
        let mut uncopied = Vec::new();
        for original in self.from.ancestry(leaf) {
            if let Some(&copy) = self.copies.get(&CopyKey { original, root }) {
                parent = Some(copy);
                break;
            }
            uncopied.push(original);
        }
        for &original in uncopied.iter().rev() {
            let copy = into.child(parent, self.frames[self.from.nodes()[original].item]);
            self.copies.insert(CopyKey { original, root }, copy);
            parent = Some(copy);
        }
        self.copies[&CopyKey {
            original: leaf,
            root,
        }]
    }
}
