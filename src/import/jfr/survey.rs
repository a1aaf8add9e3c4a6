//! The first pass: what each chunk's events measure.

use std::time::Duration;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::carriers::Carrier;
use crate::base::table::Table;
use crate::base::text::single_line;
use crate::base::units::parse_duration;
use crate::base::{Pid, Warnings};
use crate::formats::jfr::vocabulary::{
    ACTIVE_SETTING, EXECUTION_SAMPLE, JVM_INFORMATION, OWN_METRIC, OWN_WARNING,
};
use crate::formats::jfr::{Chunk, Record, TypeId, Types};
use crate::java::metric::JavaMetric;
use crate::source::{Metric, MetricId, Reach, Unit};

/// async-profiler's intervals, for which its settings have 0.
const USUAL_CPU_INTERVAL: Duration = Duration::from_millis(10);
const USUAL_WALL_INTERVAL: Duration = Duration::from_millis(50);
/// Its names for CPU time. It names no event if it was given none.
const CPU_TIME_EVENTS: [&str; 5] = ["", "cpu", "cpu-clock", "ctimer", "itimer"];

/// A file of ours has a few of each. More are passed over.
const MOST_METRICS: usize = 256;
const MOST_WARNINGS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Jdk,
    AsyncProfiler,
    Jitprof,
}

/// The events of one type that belong to one metric.
pub struct Feed {
    pub event_type: TypeId,
    /// Its name.
    pub metric: String,
    /// Some of these events are of CPU time and some of wall-clock time, as their states tell.
    pub is_mixed: bool,
    /// What one sample weighs, if the metric is wall-clock time.
    pub wall_interval: Option<Duration>,
}

pub struct SurveyedChunk<'a> {
    pub chunk: Chunk<'a>,
    /// In the file.
    pub offset: usize,
    pub writer: Writer,
    pub pid: Pid,
    pub feeds: Vec<Feed>,
}

/// A writer states these once, and they hold for its later chunks too.
#[derive(Clone, Default)]
struct Settings {
    pid: Pid,
    /// The JDK's time between execution samples.
    period: Option<Duration>,
    /// The rest are async-profiler's.
    event: String,
    interval: Option<Duration>,
    wall: Option<Duration>,
}

struct RankedMetric {
    rank: usize,
    metric: Metric,
}

#[derive(Default)]
pub struct Surveyor {
    settings: Settings,
    metrics: Vec<RankedMetric>,
    warnings: Vec<String>,
}

/// What the events of one chunk have told. It counts only if the chunk is whole.
struct Findings {
    settings: Settings,
    present: FxHashSet<TypeId>,
    own_metrics: Vec<(TypeId, Metric)>,
    warnings: Vec<String>,
}

impl Surveyor {
    pub fn survey<'a>(&mut self, chunk: Chunk<'a>, offset: usize) -> Result<SurveyedChunk<'a>> {
        let types = chunk.types()?;
        let mut findings = Findings::of(&chunk, &types, self.settings.clone())?;
        let writer = if types.named(OWN_METRIC).is_some() {
            Writer::Jitprof
        } else if types.named("jdk.GarbageCollection").is_some() {
            Writer::Jdk
        } else {
            Writer::AsyncProfiler
        };

        let mut metrics = match writer {
            Writer::Jitprof => std::mem::take(&mut findings.own_metrics),
            Writer::Jdk | Writer::AsyncProfiler => findings.usual_metrics(&types, writer),
        };
        metrics.retain(|(event_type, _)| findings.present.contains(event_type));
        let mut feeds = Vec::new();
        for (position, (event_type, metric)) in metrics.iter().enumerate() {
            let carrier = types
                .get(*event_type)
                .map_or(Carrier::Execution, Carrier::of);
            let rank = if writer == Writer::Jitprof {
                position
            } else {
                carrier as usize
            };
            self.add_metric(rank, metric);
            feeds.push(Feed {
                event_type: *event_type,
                metric: metric.name.clone(),
                is_mixed: metrics
                    .iter()
                    .filter(|(other, _)| other == event_type)
                    .count()
                    > 1,
                wall_interval: metric
                    .interval
                    .filter(|_| metric.java == Some(JavaMetric::Wall)),
            });
        }

        self.warnings.append(&mut findings.warnings);
        self.warnings.truncate(MOST_WARNINGS);
        self.settings = findings.settings;
        Ok(SurveyedChunk {
            chunk,
            offset,
            writer,
            pid: self.settings.pid,
            feeds,
        })
    }

    fn add_metric(&mut self, rank: usize, metric: &Metric) {
        let has_room = self.metrics.len() < MOST_METRICS;
        match self
            .metrics
            .iter_mut()
            .find(|known| known.metric.name == metric.name)
        {
            // Samples of two rates say nothing about time.
            Some(known) if known.metric.interval != metric.interval => known.metric.interval = None,
            None if has_room => self.metrics.push(RankedMetric {
                rank,
                metric: metric.clone(),
            }),
            _ => {}
        }
    }

    /// `warnings` gets those that a file of ours has kept.
    pub fn finish(mut self, warnings: &mut Warnings) -> Table<MetricId, Metric> {
        warnings.append(self.warnings.into());
        self.metrics.sort_by_key(|ranked| ranked.rank);
        self.metrics
            .into_iter()
            .map(|ranked| ranked.metric)
            .collect()
    }
}

impl Findings {
    fn of(chunk: &Chunk, types: &Types, settings: Settings) -> Result<Self> {
        let mut findings = Self {
            settings,
            present: FxHashSet::default(),
            own_metrics: Vec::new(),
            warnings: Vec::new(),
        };
        let telling_types = [ACTIVE_SETTING, JVM_INFORMATION, OWN_METRIC, OWN_WARNING]
            .into_iter()
            .filter_map(|name| types.named(name));
        let mut records: FxHashMap<_, _> = telling_types
            .map(|kind| (kind.id, Record::new(types, kind)))
            .collect();
        chunk.visit_events(|event| {
            findings.present.insert(event.kind);
            if let Some(record) = records.get_mut(&event.kind) {
                record.read(event.fields)?;
                findings.note(record, chunk, types);
            }
            Some(())
        })?;
        Ok(findings)
    }

    fn note(&mut self, event: &Record, chunk: &Chunk, types: &Types) {
        match event.kind.name.as_str() {
            ACTIVE_SETTING => {
                let subject = types.get(TypeId(event.number("id")));
                let is_of_samples = subject.is_some_and(|kind| kind.name == EXECUTION_SAMPLE);
                self.settings
                    .set(&event.text("name"), &event.text("value"), is_of_samples);
            }
            JVM_INFORMATION => self.settings.pid = Pid(event.number("pid") as u32),
            OWN_METRIC if self.own_metrics.len() < MOST_METRICS => {
                self.own_metrics
                    .push((TypeId(event.number("eventType")), own_metric(event, chunk)));
            }
            OWN_WARNING if self.warnings.len() < MOST_WARNINGS => self
                .warnings
                .push(single_line(&event.text("message")).into_owned()),
            _ => {}
        }
    }

    /// The metrics of another writer's chunk, each with a type of event that carries it.
    fn usual_metrics(&self, types: &Types, writer: Writer) -> Vec<(TypeId, Metric)> {
        let mut present = Vec::new();
        for (name, carrier) in Carrier::BY_NAME {
            if let Some(kind) = types.named(name)
                && self.present.contains(&kind.id)
            {
                present.push((kind.id, carrier));
            }
        }
        let has = |wanted| present.iter().any(|&(_, carrier)| carrier == wanted);

        let mut metrics = Vec::new();
        for &(event_type, carrier) in &present {
            let mut add = |metric| metrics.push((event_type, metric));
            match carrier {
                Carrier::Execution if writer == Writer::Jdk => {
                    add(jdk_metric("cpu", Unit::Samples, self.settings.period));
                }
                Carrier::Execution => self
                    .settings
                    .async_profilers_metrics(has(Carrier::Wall))
                    .into_iter()
                    .for_each(add),
                Carrier::CpuTime => add(jdk_metric("cpu-time", Unit::Microseconds, None)),
                Carrier::NativeMethod => add(Metric {
                    is_cpu_time: false,
                    ..jdk_metric("native", Unit::Samples, None)
                }),
                Carrier::Wall => add(self.settings.wall_metric()),
                // Both kinds of event would count each byte.
                Carrier::NewTlab | Carrier::OutsideTlab if has(Carrier::Allocation) => {}
                Carrier::Allocation | Carrier::NewTlab | Carrier::OutsideTlab => {
                    add(java_metric(JavaMetric::Alloc));
                }
                Carrier::Live => add(java_metric(JavaMetric::Live)),
                Carrier::Monitor | Carrier::Park => add(java_metric(JavaMetric::Lock)),
            }
        }
        metrics
    }
}

impl Settings {
    fn set(&mut self, name: &str, value: &str, is_of_samples: bool) {
        let nanoseconds = value.parse().ok().map(Duration::from_nanos);
        match name {
            "period" if is_of_samples => self.period = parse_duration(value).ok(),
            "interval" if is_of_samples => self.interval = nanoseconds,
            "wall" => self.wall = nanoseconds,
            "event" => self.event = single_line(value).into_owned(),
            _ => {}
        }
    }

    fn wall_metric(&self) -> Metric {
        let stated = self
            .wall
            .or(self.interval)
            .filter(|interval| !interval.is_zero());
        Metric {
            interval: Some(stated.unwrap_or(USUAL_WALL_INTERVAL)),
            ..java_metric(JavaMetric::Wall)
        }
    }

    /// What its execution samples measure. Older releases have no other type for wall-clock time.
    fn async_profilers_metrics(&self, has_wall_events: bool) -> Vec<Metric> {
        if self.event == "wall" || (self.event.is_empty() && self.wall.is_some()) {
            return vec![self.wall_metric()];
        }
        let mut first = Metric::named(&self.event, Unit::Samples, Reach::UserSpace);
        if CPU_TIME_EVENTS.contains(&self.event.as_str()) {
            first.name = "cpu".to_owned();
            first.is_cpu_time = true;
            first.interval = self.interval.map(|stated| {
                if stated.is_zero() {
                    USUAL_CPU_INTERVAL
                } else {
                    stated
                }
            });
        }
        if self.wall.is_some() && !has_wall_events {
            vec![first, self.wall_metric()]
        } else {
            vec![first]
        }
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
        ..Metric::named(java.name(), Unit::of(java), Reach::UserSpace)
    }
}

fn own_metric(event: &Record, chunk: &Chunk) -> Metric {
    let name = event.text("name");
    let unit = Unit::by_stored_name(&event.text("unit")).unwrap_or(Unit::Counts);
    let reach = Reach::by_stored_name(&event.text("reach")).unwrap_or(Reach::Java);
    let interval = chunk.clock.duration_of(event.number("interval"));
    Metric {
        java: JavaMetric::by_name(&name),
        interval: (!interval.is_zero()).then_some(interval),
        is_cpu_time: event.number("cpuTime") != 0,
        ..Metric::named(&single_line(&name), unit, reach)
    }
}
