//! Adding up a stream's samples in a profile.
//!
//! [`ProfileSink`] only counts the samples, in a tree of their stacks (`sample_tree.rs`). At the end,
//! `naming.rs` names each place in that tree once, however many samples it has.

mod chosen_time;
mod locations;
mod naming;
mod sample_tree;
mod tally;

use std::io;
use std::ops::Range;

use anyhow::Result;
pub use chosen_time::{ChosenTime, Extent};
use indexmap::IndexMap;
pub use naming::TreeNamer;
use rustc_hash::FxBuildHasher;
pub use sample_tree::SampleTree;
pub use tally::COARSE_TEXT;
use tally::Tally;

use crate::analysis::codemap::{CodeMap, ProcessId, SearchPaths, TaskIds, ThreadId};
use crate::analysis::jit::RecordedCode;
use crate::analysis::perf_file::PerfFile;
use crate::analysis::stream::Sink;
use crate::analysis::symbols::{CommonFiles, Symbols};
use crate::analysis::unwind::Step;
use crate::base::table::{Table, filled};
use crate::base::{Pid, Time, Warnings};
use crate::model::profile::{
    Amount, Bin, Coverage, Filter, Profile, ProfileBuilder, ThreadNumber, Timing,
};
use crate::model::{JvmFacts, Metric, MetricId, Sample, SourceInfo, Unit};
use crate::sys::parallel::{drop_in_background, join};

/// Which samples are wanted, and what the profile is to know of them.
#[derive(Clone)]
pub struct ProfileRequest {
    pub metrics: Vec<MetricId>,
    pub span: Range<Time>,
    /// If there are any, only the samples of these processes.
    pub pids: Vec<Pid>,
    pub filter: Filter,
    pub timing: Timing,
    pub wants_code: bool,
}

impl ProfileRequest {
    pub fn for_all(metrics: &Table<MetricId, Metric>, span: &Range<Time>, timing: Timing) -> Self {
        Self {
            metrics: metrics.keys().collect(),
            span: span.clone(),
            pids: Vec::new(),
            filter: Filter::default(),
            timing,
            wants_code: false,
        }
    }

    fn wants_process(&self, pid: Pid) -> bool {
        self.pids.is_empty() || self.pids.contains(&pid)
    }
}

/// The profile, and the code in which the samples of its first metric were.
pub struct Outcome {
    pub profile: Profile,
    /// Only if the request has asked for it.
    pub code: Option<(RecordedCode, Symbols)>,
    /// Whether any process has announced a dump.
    pub has_dumps: bool,
}

const SUMS_HAVE_NO_TIMES: &str = "perf has added up off-CPU time over the whole recording. Those sums \
                             are all shown at the start, and --from and --to leave none of them \
                             out";

/// Makes the profile of a finished recording.
pub fn profile_of(
    mut file: PerfFile,
    paths: &SearchPaths,
    request: ProfileRequest,
    symbols: Symbols,
) -> Result<Outcome> {
    let mut stream = file.start_stream(paths, ProfileSink::new(&file.info, request.clone()))?;
    // Symbols cannot leave the thread that has read them, so the samples take the other thread.
    let common_files = CommonFiles::of(&stream.map);
    let send_samples = || {
        file.send_samples(&mut stream)?;
        anyhow::Ok(stream.finish()?)
    };
    join(|| symbols.preload(&common_files), send_samples).1?;
    Ok(stream
        .sink
        .into_profile(stream.map, &file.info, request, symbols))
}

/// The tree numbers a thread by its position here. Each has the last process that it ran in.
type SampledThreads = IndexMap<ThreadId, ProcessId, FxBuildHasher>;

pub struct ProfileSink {
    request: ProfileRequest,
    chosen_time: ChosenTime,
    metrics: Table<MetricId, Metric>,
    tree: SampleTree,
    threads: SampledThreads,
    has_sums: bool,
    has_frame_pointer_chains: bool,
}

impl Sink for ProfileSink {
    fn wants(&self, sample: &Sample) -> bool {
        self.wanted_part_of(sample).is_some()
    }

    fn add_sample(
        &mut self,
        _map: &CodeMap,
        ids: TaskIds,
        sample: &Sample,
        steps: &[Step],
    ) -> io::Result<()> {
        let Some(sample) = self.wanted_part_of(sample) else {
            return Ok(());
        };
        self.has_sums |= sample.is_sum;
        self.has_frame_pointer_chains |= !sample.user_chain.is_empty() && !sample.is_unwound();
        let ProfileRequest { span, timing, .. } = &self.request;
        let shown_time = if sample.is_sum {
            span.start
        } else {
            let time = self.chosen_time.moment_of(sample.time);
            Extent::of_own(&self.metrics[sample.metric]).round(time, sample.weight, *timing, span)
        };
        let thread = ThreadNumber::from(self.threads.insert_full(ids.thread, ids.process).0);
        self.tree
            .add(ids.process, thread, shown_time, &sample, steps);
        Ok(())
    }
}

impl ProfileSink {
    pub fn new(info: &SourceInfo, request: ProfileRequest) -> Self {
        Self {
            chosen_time: ChosenTime::new(&request.span, &info.span),
            request,
            metrics: info.metrics.clone(),
            tree: SampleTree::default(),
            threads: IndexMap::default(),
            has_sums: false,
            has_frame_pointer_chains: false,
        }
    }

    /// For a source whose end is not known yet. Its profile can be of any of its metrics.
    pub fn open_ended(info: &SourceInfo, timing: Timing) -> Self {
        // Only the end will tell where the slices lie.
        let timing = match timing {
            Timing::None => Timing::None,
            Timing::Slices(_) | Timing::Exact => Timing::Exact,
        };
        Self::new(
            info,
            ProfileRequest::for_all(&info.metrics, &info.span, timing),
        )
    }

    /// About how many bytes it holds.
    pub fn size(&self) -> usize {
        self.tree.size()
    }

    /// The sample, with the metric and the weight by which it counts in the profile.
    fn wanted_part_of<'a>(&self, sample: &Sample<'a>) -> Option<Sample<'a>> {
        let metrics = &self.request.metrics;
        let sum = self.metrics[sample.metric].part_of;
        let metric = sum
            .filter(|sum| metrics.contains(sum))
            .unwrap_or(sample.metric);
        if !metrics.contains(&metric) || !self.request.wants_process(sample.task.pid) {
            return None;
        }
        let mut weight = sample.weight;
        if !sample.is_sum {
            let extent = Extent::of_own(&self.metrics[metric]);
            weight = self.chosen_time.weight_of(sample.time, weight, extent)?;
        }
        Some(Sample {
            metric,
            weight,
            ..*sample
        })
    }

    /// Names the samples. `request` may ask for less than the sink has collected.
    pub fn into_profile(
        self,
        mut map: CodeMap,
        info: &SourceInfo,
        request: ProfileRequest,
        mut symbols: Symbols,
    ) -> Outcome {
        let (metrics, span, timing) = (&request.metrics, &request.span, request.timing);
        // The bins come to the builder with their times rounded.
        let (all_metrics, filter) = (info.metrics.clone(), request.filter.clone());
        let mut builder = ProfileBuilder::new(all_metrics, span.clone(), filter, Timing::Exact);
        let (stacks, mut bins) = self.tree.finish();
        bins.retain(|bin| metrics.contains(&bin.key.metric));
        if self.request.timing != timing || self.request.span != *span {
            for Bin { key, amount } in &mut bins {
                let extent = Extent::of_own(&info.metrics[key.metric]);
                key.time = extent.round(key.time, amount.weight, timing, span);
            }
        }
        let is_in_jvm = add_threads(&mut builder, &mut bins, &self.threads, &map);
        let namer = TreeNamer::new(&stacks, &bins, &map, &mut symbols);

        let mut warnings = std::mem::take(&mut map.warnings);
        if self.has_sums {
            warnings.add(SUMS_HAVE_NO_TIMES);
        }
        let mut missing_symbols = Warnings::default();
        symbols.explain(&map, &mut missing_symbols);
        let coverage = coverage_of(&map, &info.span).of_part(span, &info.span);
        let (has_dumps, has_jvm) = (map.processes.has_announced_dump(), map.has_any_jvm());
        let jvms = facts_for(&request, info, &map);
        let spans = map
            .take_spans(|pid| request.wants_process(pid), &mut warnings)
            .into();
        let table = symbols.take_table(&map);
        // The profile is about to grow, so the map and the symbols go now unless the code is wanted.
        let code = if request.wants_code {
            Some((map, symbols))
        } else {
            drop_in_background(map);
            drop(symbols);
            None
        };

        let mut tallies: Table<MetricId, Tally> = filled(info.metrics.len(), Tally::default());
        let mut hits = Vec::new();
        namer.add_all(&mut builder, &table, bins, |Bin { key, amount }, flaws| {
            tallies[key.metric].count(key.thread, is_in_jvm[key.thread], flaws, amount.samples);
            if request.wants_code && key.metric == metrics[0] {
                hits.push((key.stack, hit_count(amount, info.metrics[key.metric].unit)));
            }
        });
        explain_flaws(info, &tallies, metrics.len(), has_jvm, &mut warnings);
        warnings.append(missing_symbols);

        let profile = Profile {
            origin_date: info.clock.origin_date,
            start_of_source: info.span.start,
            coverage,
            warnings,
            jvms,
            spans,
            ..builder.finish()
        };
        let code = code.map(|(map, symbols)| {
            let mut hits = stacks.into_code_hits(&hits);
            hits.knows_callers_of_stubs = !self.has_frame_pointer_chains;
            (
                RecordedCode::new(map, symbols.style(), hits, request.pids, span.start),
                symbols,
            )
        });
        Outcome {
            profile,
            code,
            has_dumps,
        }
    }
}

fn explain_flaws(
    info: &SourceInfo,
    tallies: &Table<MetricId, Tally>,
    shown_metrics: usize,
    has_jvm: bool,
    warnings: &mut Warnings,
) {
    for (metric, tally) in info.metrics.iter().zip(tallies) {
        let prefix = if shown_metrics > 1 {
            &format!("{}: ", metric.name)
        } else {
            ""
        };
        for flaw in tally.explain(metric, has_jvm) {
            warnings.add(format!("{prefix}{flaw}"));
        }
    }
}

/// Gives the bins the profile's numbers for their threads, and drops those of threads that the filter
/// leaves out. Returns whether each thread is a JVM's.
fn add_threads(
    builder: &mut ProfileBuilder,
    bins: &mut Vec<Bin>,
    threads: &SampledThreads,
    map: &CodeMap,
) -> Table<ThreadNumber, bool> {
    let mut numbers: Table<ThreadNumber, _> = filled(threads.len(), None);
    let mut is_in_jvm = Table::new();
    bins.retain_mut(|Bin { key, .. }| {
        let (&thread, &process) = threads
            .get_index(key.thread.into())
            .expect("the sink made this number");
        key.thread = *numbers[key.thread].get_or_insert_with(|| {
            is_in_jvm.push(map.has_jvm(process));
            builder.add_thread(map.processes.thread(thread).clone())
        });
        builder.wants_thread(key.thread)
    });
    is_in_jvm
}

/// A report counts a sample once for each interval that it stands for.
fn hit_count(amount: Amount, unit: Unit) -> u64 {
    if unit == Unit::Samples {
        amount.weight.min(u32::MAX.into())
    } else {
        amount.samples
    }
}

/// A dump that perf has recorded may cover much more time than the samples do.
fn facts_for(request: &ProfileRequest, info: &SourceInfo, map: &CodeMap) -> Vec<JvmFacts> {
    let is_whole = request.span == info.span && info.is_own;
    map.facts_during((!is_whole).then_some(&request.span), |pid| {
        request.wants_process(pid)
    })
}

fn coverage_of(map: &CodeMap, span: &Range<Time>) -> Coverage {
    if map.processes.has_run_ended() {
        Coverage::Run
    } else {
        Coverage::Stretch(span.end.since(span.start))
    }
}
