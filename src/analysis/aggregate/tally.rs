//! Counting the stacks that are incomplete, and saying why.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::codemap::UnnamedReason;
use crate::formats::perfdata::LARGEST_STACK_COPY;
use crate::formats::protocol::sampling::LARGEST_TIMER_COPY;
use crate::model::profile::ThreadNumber;
use crate::model::{Cut, DEEPEST_JAVA_STACK, Metric};

/// What is wrong with a stack.
#[derive(Clone, Copy, Default)]
pub struct StackFlaws {
    /// Why generated code in it has no name.
    pub unnamed: Option<UnnamedReason>,
    /// Frames are missing between two that are known.
    pub has_inner_gap: bool,
    /// The stack lacks frames that a virtual thread has on the heap.
    pub has_frozen_frames: bool,
    /// Why its outermost frames are missing.
    pub cut: Option<Cut>,
    /// The stack has a Java frame. Warnings count only the threads that run Java code.
    pub has_java: bool,
    /// The innermost Java frame is in code whose lines and inlining are known only at its safepoints.
    pub is_coarse: bool,
}

impl StackFlaws {
    /// The flaws of this stack when it goes on in frames that have the flaws `callee`.
    pub fn with_callee(self, callee: Self) -> Self {
        Self {
            unnamed: callee.unnamed.or(self.unnamed),
            has_inner_gap: self.has_inner_gap || callee.cut.is_some(),
            has_frozen_frames: self.has_frozen_frames || callee.has_frozen_frames,
            cut: self.cut,
            has_java: self.has_java || callee.has_java,
            is_coarse: if callee.has_java {
                callee.is_coarse
            } else {
                self.is_coarse
            },
        }
    }
}

#[derive(Clone, Default)]
struct FlawCounts {
    samples: u64,
    too_deep: u64,
    unreadable: u64,
    broken: u64,
    inner_gaps: u64,
    frozen: u64,
    deferred: u64,
    coarse: u64,
    unnamed: BTreeMap<UnnamedReason, u64>,
}

#[derive(Clone, Default)]
struct ThreadTally {
    counts: FlawCounts,
    has_shown_java: bool,
    is_in_jvm: bool,
}

impl ThreadTally {
    /// A JVM's thread whose stacks are all cut may have Java frames beyond the cuts.
    fn may_run_java(&self) -> bool {
        let FlawCounts {
            samples,
            too_deep,
            unreadable,
            broken,
            ..
        } = self.counts;
        self.has_shown_java || (self.is_in_jvm && too_deep + unreadable + broken == samples)
    }
}

/// The flaws in the stacks of one metric.
#[derive(Clone, Default)]
pub struct Tally(FxHashMap<ThreadNumber, ThreadTally>);

impl Tally {
    pub fn count(&mut self, thread: ThreadNumber, is_jvm: bool, stack: StackFlaws, samples: u64) {
        let ThreadTally {
            counts,
            has_shown_java,
            is_in_jvm,
        } = self.0.entry(thread).or_default();
        *is_in_jvm |= is_jvm;
        *has_shown_java |= stack.has_java || stack.unnamed.is_some();
        counts.samples += samples;
        counts.inner_gaps += samples * u64::from(stack.has_inner_gap);
        counts.frozen += samples * u64::from(stack.has_frozen_frames);
        counts.coarse += samples * u64::from(stack.is_coarse);
        match stack.cut {
            Some(Cut::TooDeep) => counts.too_deep += samples,
            Some(Cut::Unreadable) => counts.unreadable += samples,
            Some(Cut::Broken | Cut::Frozen) => counts.broken += samples,
            Some(Cut::Deferred) => counts.deferred += samples,
            Some(Cut::Unsampled) | None => {}
        }
        if let Some(gap) = stack.unnamed {
            *counts.unnamed.entry(gap).or_default() += samples;
        }
    }

    /// The compilers' and collectors' threads can have most of the samples, and would hide how much
    /// of the application is cut. So if any thread runs Java code, only those that do count.
    ///
    /// Without `has_jvm`, generated code is another runtime's.
    pub fn explain(&self, metric: &Metric, has_jvm: bool) -> Vec<String> {
        let has_java = has_jvm && self.0.values().any(|thread| thread.has_shown_java);
        let mut total = FlawCounts::default();
        for thread in self.0.values() {
            if !has_java || thread.may_run_java() {
                total.add(&thread.counts);
            }
        }
        let stacks = if has_java {
            "stacks of threads that run Java code"
        } else {
            "stacks"
        };
        let explain = |(count, flaw)| {
            let percent = 100.0 * count as f64 / total.samples as f64;
            format!(
                "{count} of {} {stacks} ({percent:.1}%) {flaw}",
                total.samples
            )
        };
        total
            .flaws(metric, has_jvm)
            .into_iter()
            .map(explain)
            .collect()
    }
}

impl FlawCounts {
    fn add(&mut self, other: &Self) {
        self.samples += other.samples;
        self.too_deep += other.too_deep;
        self.unreadable += other.unreadable;
        self.broken += other.broken;
        self.inner_gaps += other.inner_gaps;
        self.frozen += other.frozen;
        self.deferred += other.deferred;
        self.coarse += other.coarse;
        for (&gap, count) in &other.unnamed {
            *self.unnamed.entry(gap).or_default() += count;
        }
    }

    /// The flaws that are worth a warning, each with the number of stacks that have it.
    fn flaws(&self, metric: &Metric, has_jvm: bool) -> Vec<(u64, String)> {
        let mut flaws = Vec::new();
        // Up to 1% changes no reading, and is normal: some samples are taken while a frame is being
        // built. A short recording can have two standard deviations more by chance.
        let normal = self.samples as f64 / 100.0;
        let mut add_if_notable = |count: u64, flaw: String| {
            if count as f64 > normal + 2.0 * normal.sqrt() {
                flaws.push((count, flaw));
            }
        };
        add_if_notable(self.too_deep, too_deep_text(metric));
        add_if_notable(self.unreadable, UNREADABLE_TEXT.to_owned());
        add_if_notable(self.broken, broken_text(metric, has_jvm));
        add_if_notable(self.deferred, DEFERRED_TEXT.to_owned());
        add_if_notable(self.inner_gaps, INNER_GAP_TEXT.to_owned());
        add_if_notable(self.frozen, FROZEN_TEXT.to_owned());
        add_if_notable(self.coarse, COARSE_TEXT.to_owned());
        for (&gap, &count) in &self.unnamed {
            add_if_notable(count, unnamed_text(gap));
        }
        flaws
    }
}

const UNREADABLE_TEXT: &str = "are cut short at a page that the kernel could not copy, because it \
                               was untouched or swapped out. --stacks fp gets past such pages";
const DEFERRED_TEXT: &str = "lack their user-space callers, which the kernel had put off until a \
                             moment that the recording does not have. Record with --call-graph \
                             fp, without defer";
pub const COARSE_TEXT: &str = "end in code that has lines and inlining only at its safepoints, so an inlined method's time may \
                           go to its neighbour. Add --recompile to record -p, or restart the JVM with \
                           -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
const USE_WALL: &str = "For a JVM, jitprof record -e wall has whole stacks";
const INNER_GAP_TEXT: &str =
    "have a gap, marked [unknown caller], such as code without unwind tables leaves";
const FROZEN_TEXT: &str = "have a gap, marked [unknown caller], where a resumed virtual thread has \
                           frames on the heap. The agent of jitprof record fills it in, and for \
                           any other event than cpu and wall needs --virtual-threads";

fn too_deep_text(metric: &Metric) -> String {
    match metric.stack_copy_size {
        Some(size) if size < LARGEST_STACK_COPY => format!(
            "are cut short: they are larger than the {size} bytes that were copied. Raise that \
             with jitprof record --stack-size, up to 64K"
        ),
        Some(LARGEST_STACK_COPY) => "are cut short: they are larger than the 64K that the kernel \
                                     can copy. --sampler timer copies 256K"
            .to_owned(),
        Some(size) if size < LARGEST_TIMER_COPY => format!(
            "are cut short: they are larger than the {size} bytes that were copied. Raise that \
             with jitprof record --sampler timer --stack-size, up to 256K"
        ),
        Some(size) => {
            format!("are cut short: they are larger than the {size} bytes that were copied")
        }
        None if metric.java.is_some() => format!("are cut short at {DEEPEST_JAVA_STACK} frames"),
        None if metric.is_off_cpu() => format!(
            "are cut short at the {} frames that perf keeps of a wait. {USE_WALL}",
            metric.max_stack
        ),
        None => "are cut short: they are deeper than the kernel records. Use jitprof record \
                 --stacks full, or raise the sysctl kernel.perf_event_max_stack"
            .to_owned(),
    }
}

fn broken_text(metric: &Metric, has_jvm: bool) -> String {
    const FLAW: &str = "are cut short at a frame whose caller is unknown";

    if metric.stack_copy_size.is_some() || metric.java.is_some() {
        FLAW.to_owned()
    } else if !has_jvm {
        format!("{FLAW}. A call chain needs frame pointers in the generated code and its callers")
    } else if metric.is_off_cpu() {
        format!("{FLAW}. {USE_WALL}")
    } else {
        format!("{FLAW}. Without frame pointers in the JVM, use jitprof record --stacks full")
    }
}

fn unnamed_text(gap: UnnamedReason) -> String {
    let mut text = format!("have frames without a name, {}", gap.reason());
    if gap == UnnamedReason::NoDump {
        text += ". Names need the dump of an agent that ran meanwhile";
    }
    text
}
