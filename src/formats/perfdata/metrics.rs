//! What the events of a recording measure.

use crate::base::table::Table;
use crate::formats::perfdata::{EventAttr, HybridEvent, hybrid_events};
use crate::model::{Metric, MetricId, Reach, Unit};

/// The metric that an event measures, before it has any samples.
pub fn metric_of(event: &EventAttr) -> Metric {
    Metric {
        name: event.name.clone(),
        java: event.java_metric(),
        unit: match event.java_metric() {
            Some(java) => java.event().unit,
            None if event.is_off_cpu() => Unit::Microseconds,
            None if event.weighs_counts() => Unit::Counts,
            None => Unit::Samples,
        },
        interval: event.interval(),
        reach: if event.has_kernel_frames() {
            Reach::Everything
        } else {
            Reach::UserSpace
        },
        is_cpu_time: event.counter().is_clock(),
        stack_copy_size: event.stack_copy_size().or(event.unwound_copy_size()),
        max_stack: event.max_stack(),
        part_of: None,
        has_samples: false,
    }
}

/// A metric for each event, at the event's position. After those comes a sum for each event that a
/// hybrid processor has counted on several kinds of core.
pub fn metrics_of(events: &[EventAttr], has_samples: &[bool]) -> Table<MetricId, Metric> {
    let mut metrics = Table::new();
    for (event, &has_samples) in events.iter().zip(has_samples) {
        metrics.push(Metric {
            has_samples,
            ..metric_of(event)
        });
    }
    for HybridEvent { name, parts } in hybrid_events(events) {
        let sum = metrics.push_and_get_key(Metric {
            name: name.clone(),
            has_samples: parts.iter().any(|&part| has_samples[part]),
            ..metric_of(&events[parts[0]])
        });
        for part in parts {
            let metric = &mut metrics[MetricId::from(part)];
            metric.part_of = Some(sum);
            // Without stored names, only the kernel's numbers tell the kinds of core apart.
            if metric.name == name
                && let Some(pmu_type) = events[part].counter().pmu_type()
            {
                metric.name = format!("pmu-{pmu_type}/{name}/");
            }
        }
    }
    metrics
}
