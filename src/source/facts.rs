//! What a source knows before its first event.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::base::machine::Machine;
use crate::base::table::{Table, table_id};
use crate::base::{Address, Time, Warnings};
use crate::java::metric::JavaMetric;

#[derive(Clone)]
pub struct Facts {
    pub metrics: Table<MetricId, Metric>,
    /// The time that its samples cover, or that a live source is asked to cover.
    pub span: Range<Time>,
    pub processor: Processor,
    pub clock: Clock,
    /// It was sampled under the kernel that we run on, whose symbols and vDSO therefore apply.
    pub is_from_this_kernel: bool,
    /// Where that kernel's code began.
    pub kernel_start: Option<Address>,
    /// The processes are running, so their dumps still grow.
    pub is_live: bool,
    /// perf took the samples, so its flags are the remedy for their flaws.
    pub is_from_perf: bool,
}

table_id!(MetricId);

/// What a series of samples measures. The command and perf call it an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    pub name: String,
    /// If it is one of those, each stack ends in a label.
    pub java: Option<JavaMetric>,
    pub unit: Unit,
    /// The intended time between samples, where that is known.
    pub interval: Option<Duration>,
    /// Each interval is time that a thread has spent on a processor.
    pub is_cpu_time: bool,
    /// How many bytes of the stack each sample copies, if any.
    pub stack_copy_size: Option<u32>,
    /// The most frames that a sample's call chain can have.
    pub max_stack: usize,
    pub has_samples: bool,
}

impl Metric {
    /// `cycles` for `cycles:u`, or for `cycles/period=1000/`.
    pub fn name_without_modifiers(&self) -> &str {
        self.name.split([':', '/']).next().unwrap_or_default()
    }
}

/// What the weight of a sample counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A sample weighs as many of the metric's intervals as it stands for, which is mostly 1.
    Samples,
    /// A sample weighs as much as its counter has counted since the last one.
    Counts,
    Microseconds,
    Bytes,
}

#[derive(Clone, Copy)]
pub enum Processor {
    Known(Machine),
    Unsupported,
    /// The source does not say, as a recording does not whose perf was killed.
    Unstated,
}

/// How the times of samples relate to the times in dumps.
#[derive(Clone, Default)]
pub struct Clock {
    /// Samples are dated by `CLOCK_MONOTONIC`, as most dumps are.
    pub is_monotonic: bool,
    /// For a dump that is dated by the processor's cycle counter: from a count to a sample's time.
    pub from_cycles: Option<std::sync::Arc<dyn Fn(u64) -> Time + Send + Sync>>,
}

/// Finds the metric that the user has named, or else the first that has samples.
pub fn choose_metric(
    metrics: &Table<MetricId, Metric>,
    wanted: Option<&str>,
    warnings: &mut Warnings,
) -> Result<MetricId> {
    let Some(first) = metrics.position(|metric| metric.has_samples) else {
        let reason = match metrics.first().and_then(|metric| metric.java) {
            Some(java) => java.reason_for_none(),
            None => "Record for longer or with a higher -F, while the program is busy",
        };
        bail!("it holds no samples. {reason}");
    };
    let sampled = metrics.iter().filter(|metric| metric.has_samples);
    let names: Vec<_> = sampled.map(|metric| &*metric.name).collect();
    let list = names.join(", ");

    let Some(wanted) = wanted else {
        if names.len() > 1 {
            warnings.add(format!(
                "showing only {}. The recording has {list}; choose one with --event",
                metrics[first].name
            ));
        }
        return Ok(first);
    };
    // `cycles` also means `cycles:u` or `cycles/period=1000/`.
    let has_only_modifiers_added = |metric: &Metric| {
        let rest = metric.name.strip_prefix(wanted);
        rest.is_some_and(|rest| rest.starts_with([':', '/']))
    };
    let exact = metrics.position(|metric| metric.name == wanted);
    let is_cpu_time = |metric: &Metric| wanted == "cpu" && metric.is_cpu_time;
    let found = exact.or_else(|| metrics.position(has_only_modifiers_added));
    match found.or_else(|| metrics.position(is_cpu_time)) {
        Some(id) => {
            if let Metric {
                has_samples: false,
                java: Some(java),
                ..
            } = metrics[id]
            {
                bail!(
                    "it holds no samples of {wanted}. {}",
                    java.reason_for_none()
                );
            }
            Ok(id)
        }
        None => bail!("it has no event '{wanted}'. Choose from: {list}"),
    }
}
