//! What the columns of a pprof's values measure.

use std::time::Duration;

use super::index::IndexedPprof;
use crate::base::text::single_line;
use crate::formats::pprof::REACH_COMMENT;
use crate::model::{EVENTS, Event, Metric, Reach, Unit};

const SAMPLES: &str = "samples";
const CPU: &str = "cpu";
/// Pyroscope states this period in every CPU profile that it exports, whatever the rate was.
const PYROSCOPE_PERIOD: Duration = Duration::from_secs(1);

/// One metric of a pprof, and the columns that hold it.
pub struct Measure {
    /// `None` if the file only counts samples, and does not say of what.
    pub metric: Option<Metric>,
    pub weight: usize,
    /// For a time, how many nanoseconds a weight of 1 stands for.
    pub nanoseconds: Option<u64>,
    /// How many samples were taken.
    pub samples: Option<usize>,
    /// How many objects or waits they stand for.
    pub count: Option<usize>,
}

/// Returns at least one measure, since a pprof has a column. Only a lone measure can lack a metric.
pub fn measures_of(pprof: &IndexedPprof) -> Vec<Measure> {
    let types = pprof.head.sample_type.iter();
    let names: Vec<_> = types.map(|column| pprof.string(column.r#type)).collect();
    let samples = names.iter().position(|name| name == SAMPLES);
    let is_count = |name: &str| name.ends_with("_objects") || name == "contentions";

    let mut measures = Vec::new();
    for (column, name) in names.iter().enumerate() {
        if Some(column) == samples || is_count(name) {
            continue;
        }
        let unit = pprof.string(pprof.head.sample_type[column].unit);
        measures.push(Measure {
            metric: Some(metric_of(pprof, name, &unit, column)),
            weight: column,
            nanoseconds: nanoseconds_in(&unit),
            samples,
            // Every writer puts the column of counts just before that of their weight.
            count: column
                .checked_sub(1)
                .filter(|&before| is_count(&names[before])),
        });
    }
    if measures.is_empty() {
        let interval = cpu_interval_of(pprof).filter(|_| samples.is_some());
        let column = samples.unwrap_or(0);
        measures.push(Measure {
            metric: interval.map(|_| cpu_metric(pprof, column)),
            weight: column,
            nanoseconds: interval.map(|interval| interval.as_nanos() as u64),
            samples: Some(column),
            count: None,
        });
    }
    measures
}

fn metric_of(pprof: &IndexedPprof, name: &str, unit: &str, column: usize) -> Metric {
    let unit = match unit {
        "bytes" => Unit::Bytes,
        time if nanoseconds_in(time).is_some() => Unit::Microseconds,
        _ => Unit::Counts,
    };
    if name == CPU && unit == Unit::Microseconds {
        return cpu_metric(pprof, column);
    }
    let is_meant = |event: &&Event| {
        let in_stores = event.in_stores.as_ref().map(|types| types.values.weight);
        event.unit == unit && (event.pprof.weight == name || in_stores == Some(name))
    };
    let java = EVENTS.iter().find(is_meant).and_then(|event| event.java);
    let name = java.map_or(single_line(name), |java| java.name().into());
    Metric {
        java,
        has_samples: pprof.is_column_used[column],
        ..Metric::named(&name, unit, reach_of(pprof))
    }
}

/// The metric is named as a recording's would be, so that the two can be compared.
fn cpu_metric(pprof: &IndexedPprof, column: usize) -> Metric {
    let interval = cpu_interval_of(pprof);
    let unit = if interval.is_some() {
        Unit::Samples
    } else {
        Unit::Microseconds
    };
    let stated_name = stated_sampling(pprof).map(|(name, _)| name);
    Metric {
        interval,
        is_cpu_time: true,
        has_samples: pprof.is_column_used[column],
        ..Metric::named(stated_name.as_deref().unwrap_or(CPU), unit, reach_of(pprof))
    }
}

fn cpu_interval_of(pprof: &IndexedPprof) -> Option<Duration> {
    let period_type = pprof
        .head
        .period_type
        .filter(|period| pprof.string(period.r#type) == CPU)?;
    let nanoseconds = pprof
        .head
        .period
        .checked_mul(nanoseconds_in(&pprof.string(period_type.unit))?)?;
    let period = Duration::from_nanos(nanoseconds);
    let is_nominal = period == PYROSCOPE_PERIOD && stated_sampling(pprof).is_none();
    (nanoseconds > 0 && !is_nominal).then_some(period)
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    match unit {
        "nanoseconds" | "ns" => Some(1),
        "microseconds" | "us" => Some(1_000),
        "milliseconds" | "ms" => Some(1_000_000),
        "seconds" | "s" => Some(1_000_000_000),
        _ => None,
    }
}

/// Another writer's kernel frames cannot be told from others, so we make no claim about those.
fn reach_of(pprof: &IndexedPprof) -> Reach {
    stated_sampling(pprof).map_or(Reach::UserSpace, |(_, reach)| reach)
}

/// The name of the event and its reach, from a comment of ours.
fn stated_sampling(pprof: &IndexedPprof) -> Option<(String, Reach)> {
    pprof.head.comment.iter().find_map(|&comment| {
        let text = pprof.string(comment);
        let (name, reach) = text.strip_prefix(REACH_COMMENT)?.rsplit_once(" in ")?;
        Some((
            single_line(name).into_owned(),
            Reach::by_stored_name(reach)?,
        ))
    })
}
