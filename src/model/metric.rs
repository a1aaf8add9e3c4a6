//! What a series of samples measures.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Event;
use crate::base::Warnings;
use crate::base::table::{Table, table_id};
use crate::model::{EventName, JavaMetric, OFF_CPU_EVENT};

table_id!(MetricId);

/// What a series of samples measures. The command and perf call it an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    pub name: String,
    /// Each stack of a Java metric ends in a label frame.
    pub java: Option<JavaMetric>,
    pub unit: Unit,
    /// The intended time between samples, where that is known.
    pub interval: Option<Duration>,
    pub reach: Reach,
    /// Each interval is time that a thread has spent on a processor.
    pub is_cpu_time: bool,
    /// How many bytes of the stack each sample copies, if any.
    pub stack_copy_size: Option<u32>,
    /// The most frames that a sample's call chain can have.
    pub max_stack: usize,
    /// If it is of one kind of core, the metric that adds up all kinds. That one has no samples but
    /// those of its parts.
    pub part_of: Option<MetricId>,
    pub has_samples: bool,
}

impl Metric {
    /// A metric of an imported file, which tells nothing else about its sampling.
    pub fn named(name: &str, unit: Unit, reach: Reach) -> Self {
        Self {
            name: name.to_owned(),
            java: None,
            unit,
            interval: None,
            reach,
            is_cpu_time: false,
            stack_copy_size: None,
            max_stack: usize::MAX,
            part_of: None,
            has_samples: true,
        }
    }

    /// `cycles` for `cycles:u`, `cycles/period=1000/` or `cpu/cycles/P`.
    pub fn name_without_modifiers(&self) -> &str {
        EventName::parse(&self.name).event
    }

    /// `None` for an event of perf's other than CPU time.
    pub fn event(&self) -> Option<&'static Event> {
        let cpu = self.is_cpu_time.then_some(Event::CPU);
        self.java.map(JavaMetric::event).or(cpu)
    }

    /// What its weights count.
    pub fn unit_name(&self) -> &str {
        if self.unit == Unit::Counts {
            &self.name
        } else {
            self.unit.stored_name()
        }
    }

    /// What it means that it has no samples.
    pub fn meaning_of_none(&self) -> String {
        let otherwise = "Record for longer or with a higher -F, while the program is busy";
        let reason = self
            .event()
            .map_or(otherwise, |event| event.reason_for_none);
        format!("{} has no samples. {reason}", self.name)
    }

    /// Whether it is that of `perf record --off-cpu`.
    pub fn is_off_cpu(&self) -> bool {
        self.name_without_modifiers() == OFF_CPU_EVENT
    }
}

/// The code that a metric's samples can be in. Of any other, nothing is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Everything,
    UserSpace,
    /// Only Java methods, as in the JDK's own flight recordings.
    Java,
}

impl Reach {
    pub fn stored_name(self) -> &'static str {
        match self {
            Self::Everything => "everything",
            Self::UserSpace => "user space",
            Self::Java => "Java",
        }
    }

    pub fn by_stored_name(name: &str) -> Option<Self> {
        [Self::Everything, Self::UserSpace, Self::Java]
            .into_iter()
            .find(|reach| reach.stored_name() == name)
    }
}

/// What the weight of a sample counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    /// A sample weighs as many of the metric's intervals as it stands for, which is mostly 1.
    Samples,
    /// A sample weighs as much as its counter has counted since the last one.
    Counts,
    Microseconds,
    Bytes,
}

impl Unit {
    pub fn stored_name(self) -> &'static str {
        match self {
            Self::Samples => "samples",
            Self::Counts => "count",
            Self::Microseconds => "microseconds",
            Self::Bytes => "bytes",
        }
    }

    pub fn by_stored_name(name: &str) -> Option<Self> {
        [Self::Samples, Self::Counts, Self::Microseconds, Self::Bytes]
            .into_iter()
            .find(|unit| unit.stored_name() == name)
    }
}

/// Finds the metric that the user has named, or else the first that has samples.
pub fn choose_metric(
    metrics: &Table<MetricId, Metric>,
    wanted: Option<&str>,
    warnings: &mut Warnings,
) -> Result<MetricId> {
    ensure!(!metrics.is_empty(), "it holds no samples");
    let first = metrics.position(|metric| metric.has_samples);
    let first = first.unwrap_or(MetricId::from(0));
    let first = metrics[first].part_of.unwrap_or(first);
    let sampled = metrics
        .iter()
        .filter(|metric| metric.has_samples && metric.part_of.is_none());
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
    find_metric(metrics, wanted).with_context(|| {
        let whole = metrics.iter().filter(|metric| metric.part_of.is_none());
        let names: Vec<_> = whole.map(|metric| &*metric.name).collect();
        let of_all = wanted.strip_suffix(":live");
        let cause = if of_all.is_some_and(|of_all| names.contains(&of_all)) {
            ", since it does not tell what was freed, as jitprof record --live does"
        } else {
            ""
        };
        format!(
            "it has no event '{wanted}'{cause}. Choose from: {}",
            names.join(", ")
        )
    })
}

fn find_metric(metrics: &Table<MetricId, Metric>, wanted: &str) -> Option<MetricId> {
    // `cpu` is also how the name `cpu/cycles/P` starts, so its own meaning comes first.
    let is_cpu_time = |metric: &Metric| wanted == "cpu" && metric.is_cpu_time;
    // A name without a kind of core means all of them.
    let is_meant_without_pmu = |metric: &Metric| {
        let name = EventName::parse(&metric.name).without_pmu();
        metric.part_of.is_none() && is_short_for(wanted, &name)
    };
    metrics
        .position(|metric| metric.name == wanted)
        .or_else(|| metrics.position(is_cpu_time))
        .or_else(|| metrics.position(|metric| is_short_for(wanted, &metric.name)))
        .or_else(|| metrics.position(is_meant_without_pmu))
}

/// `cycles` also means `cycles:u` or `cycles/period=1000/`, and `cpu/cycles/` means `cpu/cycles/P`.
fn is_short_for(wanted: &str, name: &str) -> bool {
    let rest = name.strip_prefix(wanted.strip_suffix('/').unwrap_or(wanted));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
}
