//! What the samples of other writers measure, as the settings of their recordings tell.

use std::time::Duration;

use super::event_types::{EventType, Selection};
use super::first_pass::Writer;
use crate::base::Pid;
use crate::base::text::{shortened, single_line};
use crate::base::units::parse_duration;
use crate::model::{JavaMetric, Metric, Reach, Unit};

/// async-profiler's intervals, for which its settings have 0.
const USUAL_CPU_INTERVAL: Duration = Duration::from_millis(10);
const USUAL_WALL_INTERVAL: Duration = Duration::from_millis(50);
/// async-profiler's names for CPU time. It names no event if it was given none.
const CPU_TIME_EVENTS: [&str; 5] = ["", "cpu", "cpu-clock", "ctimer", "itimer"];
const LONGEST_METRIC_NAME: usize = 256;

/// A writer states its settings once, and they hold for its later chunks too.
#[derive(Clone, Default)]
pub struct Settings {
    pub pid: Pid,
    /// The JDK's time between execution samples.
    period: Option<Duration>,
    /// `event`, `interval` and `wall` are async-profiler's options of those names.
    event: String,
    interval: Option<Duration>,
    wall: Option<Duration>,
    /// The bytes between async-profiler's samples of native memory.
    pub malloc_interval: Option<u64>,
    datadog_cpu: Option<Duration>,
    datadog_wall: Option<Duration>,
}

impl Settings {
    /// `subject` is the type of event that the setting is for.
    pub fn set(&mut self, subject: Option<EventType>, name: &str, value: &str) {
        let nanoseconds = value.parse().ok().map(Duration::from_nanos);
        match (name, subject) {
            ("period", Some(EventType::Execution)) => self.period = parse_duration(value).ok(),
            ("interval", Some(EventType::Execution)) => self.interval = nanoseconds,
            ("interval", Some(EventType::DatadogCpu)) => self.datadog_cpu = nanoseconds,
            ("interval", Some(EventType::DatadogWall)) => self.datadog_wall = nanoseconds,
            ("nativemem", _) => self.malloc_interval = value.parse().ok(),
            ("wall", _) => self.wall = nanoseconds,
            ("event", _) => self.event = metric_name(value),
            _ => {}
        }
    }

    /// The metrics to which a type's events belong. `has` tells which other types the chunk has.
    pub fn metrics_of(
        &self,
        event_type: EventType,
        writer: Writer,
        has: impl Fn(EventType) -> bool,
    ) -> Vec<(Metric, Selection)> {
        let metric = match event_type {
            EventType::Execution if writer == Writer::Jdk => {
                jdk_metric("cpu", Unit::Samples, self.period)
            }
            EventType::Execution => return self.async_profilers_metrics(has(EventType::Wall)),
            EventType::DatadogCpu => cpu_metric(self.datadog_cpu),
            EventType::CpuTime => jdk_metric("cpu-time", Unit::Microseconds, None),
            EventType::NativeMethod => Metric {
                is_cpu_time: false,
                ..jdk_metric("native", Unit::Samples, None)
            },
            EventType::Wall => wall_metric(self.wall.or(self.interval)),
            EventType::DatadogWall => wall_metric(self.datadog_wall),
            // Both kinds of event would count each byte.
            EventType::NewTlab | EventType::OutsideTlab if has(EventType::Allocation) => {
                return Vec::new();
            }
            EventType::Allocation
            | EventType::DatadogAllocation
            | EventType::NewTlab
            | EventType::OutsideTlab => java_metric(JavaMetric::Alloc),
            EventType::LiveObject => java_metric(JavaMetric::Live),
            EventType::Monitor => java_metric(JavaMetric::Lock),
            EventType::Park => return vec![(java_metric(JavaMetric::Lock), Selection::Locks)],
            EventType::Malloc => {
                return vec![
                    (java_metric(JavaMetric::NativeMemory), Selection::All),
                    (
                        java_metric(JavaMetric::LiveNativeMemory),
                        Selection::Unfreed,
                    ),
                ];
            }
        };
        vec![(metric, Selection::All)]
    }

    /// What async-profiler's execution samples measure. Older releases have no other type for
    /// wall-clock time.
    fn async_profilers_metrics(&self, has_wall_events: bool) -> Vec<(Metric, Selection)> {
        let wall = wall_metric(self.wall.or(self.interval));
        if self.event == "wall" || (self.event.is_empty() && self.wall.is_some()) {
            return vec![(wall, Selection::All)];
        }
        let first = if CPU_TIME_EVENTS.contains(&self.event.as_str()) {
            cpu_metric(self.interval)
        } else {
            Metric::named(&self.event, Unit::Samples, Reach::UserSpace)
        };
        if self.wall.is_some() && !has_wall_events {
            vec![(first, Selection::CpuStates), (wall, Selection::WallStates)]
        } else {
            vec![(first, Selection::All)]
        }
    }
}

pub fn metric_name(text: &str) -> String {
    single_line(&shortened(text, LONGEST_METRIC_NAME)).into_owned()
}

fn cpu_metric(stated: Option<Duration>) -> Metric {
    let or_usual = |stated| match stated {
        Duration::ZERO => USUAL_CPU_INTERVAL,
        _ => stated,
    };
    Metric {
        interval: stated.map(or_usual),
        is_cpu_time: true,
        ..Metric::named("cpu", Unit::Samples, Reach::UserSpace)
    }
}

fn wall_metric(stated: Option<Duration>) -> Metric {
    let stated = stated.filter(|interval| !interval.is_zero());
    Metric {
        interval: Some(stated.unwrap_or(USUAL_WALL_INTERVAL)),
        ..java_metric(JavaMetric::Wall)
    }
}

fn jdk_metric(name: &str, unit: Unit, interval: Option<Duration>) -> Metric {
    Metric {
        interval,
        is_cpu_time: true,
        ..Metric::named(name, unit, Reach::Java)
    }
}

fn java_metric(java: JavaMetric) -> Metric {
    Metric {
        java: Some(java),
        ..Metric::named(java.name(), java.event().unit, Reach::UserSpace)
    }
}
