//! Scanning the events of one chunk for the first pass, which names no stack trace.

use std::time::Duration;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::event_types::{EventType, Layout};
use super::settings::{Settings, metric_name};
use crate::base::text::single_line;
use crate::base::{Pid, Time};
use crate::formats::jfr::vocabulary::{
    ACTIVE_SETTING, DATADOG_WALL_EPOCH, FREE, JVM_INFORMATION, OWN_JVM, OWN_METRIC, OWN_STRETCH,
    OWN_WARNING, SHUTDOWN,
};
use crate::formats::jfr::{Chunk, ConstantId, FieldPosition, Record, Type, TypeId, Types};
use crate::model::{JavaMetric, JvmFacts, Metric, Reach, Unit};

/// A file of ours has a few metrics and warnings. Any beyond these limits are skipped.
pub const MOST_METRICS: usize = 256;
pub const MOST_WARNINGS: usize = 64;
/// Datadog's chunks last a minute, and have at most an epoch for each tick.
const MOST_EPOCHS: usize = 1 << 20;

/// At each tick, Datadog's profiler takes wall-clock samples of only some threads, chosen by chance.
#[derive(Clone, Copy)]
pub struct WallEpoch {
    pub start: Time,
    /// How many threads each sample stands for, from `start` on.
    pub threads_per_sample: f64,
}

/// Statistics of a chunk's events of one type.
pub struct TypeStats<'types, 'a> {
    pub event: Record<'types, 'a>,
    pub count: u64,
    pub has_stacks: bool,
    /// The states or classes of the events, if those can decide whether an event is a sample.
    pub subjects: FxHashSet<ConstantId>,
    purpose: Purpose,
}

/// Why the fields of a type's events are read.
#[derive(Clone, Copy)]
enum Purpose {
    Note,
    Subject(FieldPosition),
    /// Only until one event has a stack.
    Stack(FieldPosition),
    None,
}

pub struct ChunkScan<'types, 'a> {
    pub by_type: FxHashMap<TypeId, TypeStats<'types, 'a>>,
    pub notes: RecordingNotes,
}

/// The contents of the events that describe the recording itself.
#[derive(Default)]
pub struct RecordingNotes {
    pub settings: Settings,
    pub own_metrics: Vec<(TypeId, Metric)>,
    pub warnings: Vec<String>,
    pub jvms: Vec<JvmFacts>,
    pub epochs: Vec<WallEpoch>,
    pub lifetime: Lifetime,
}

/// Which part of the JVM's lifetime a chunk covers.
#[derive(Clone, Copy, Default)]
pub struct Lifetime {
    pub jvm_start: Option<Time>,
    pub has_shutdown: bool,
    /// How long a program that ran on was profiled. Only a file of ours states this.
    pub stretch: Option<Duration>,
}

impl<'types, 'a> ChunkScan<'types, 'a> {
    /// `settings` are those of the chunks before.
    pub fn of(chunk: &Chunk<'a>, types: &'types Types, settings: Settings) -> Result<Self> {
        let mut by_type = FxHashMap::default();
        let mut notes = RecordingNotes {
            settings,
            ..RecordingNotes::default()
        };
        chunk.visit_events(|event| {
            let stats = match by_type.get_mut(&event.kind) {
                Some(known) => known,
                None => match types.get(event.kind) {
                    Some(kind) => by_type
                        .entry(kind.id)
                        .or_insert(TypeStats::new(types, kind)),
                    None => return Some(()),
                },
            };
            stats.count += 1;
            match stats.purpose {
                Purpose::Note => {
                    stats.event.read(event.fields)?;
                    notes.add(&stats.event, chunk, types);
                }
                Purpose::Subject(subject) => {
                    stats.event.read(event.fields)?;
                    let subject = ConstantId(stats.event.number_at(subject));
                    stats.subjects.insert(subject);
                }
                // A malformed event of a type that we do not read does no harm.
                Purpose::Stack(stack) if !stats.has_stacks => {
                    stats.has_stacks = stats.event.read(event.fields).is_some()
                        && stats.event.number_at(stack) != 0;
                }
                Purpose::Stack(_) | Purpose::None => {}
            }
            Some(())
        })?;
        notes.epochs.sort_by_key(|epoch| epoch.start);
        Ok(Self { by_type, notes })
    }
}

impl<'types> TypeStats<'types, '_> {
    fn new(types: &'types Types, kind: &'types Type) -> Self {
        let stack = kind.position_of("stackTrace");
        let purpose = match (kind.name.as_str(), EventType::named(&kind.name)) {
            (
                ACTIVE_SETTING | JVM_INFORMATION | SHUTDOWN | OWN_METRIC | OWN_STRETCH
                | OWN_WARNING | OWN_JVM | DATADOG_WALL_EPOCH,
                _,
            ) => Purpose::Note,
            (_, Some(EventType::Execution | EventType::Park)) => {
                Purpose::Subject(Layout::of(kind).subject)
            }
            (FREE, _) => Purpose::None,
            (_, None) if stack.exists() => Purpose::Stack(stack),
            _ => Purpose::None,
        };
        Self {
            event: Record::new(types, kind),
            count: 0,
            has_stacks: false,
            subjects: FxHashSet::default(),
            purpose,
        }
    }
}

impl RecordingNotes {
    fn add(&mut self, event: &Record, chunk: &Chunk, types: &Types) {
        match event.kind.name.as_str() {
            ACTIVE_SETTING => {
                let subject = types.get(TypeId(event.number("id")));
                let subject = subject.and_then(|kind| EventType::named(&kind.name));
                self.settings
                    .set(subject, &event.text("name"), &event.text("value"));
            }
            JVM_INFORMATION => {
                self.settings.pid = Pid(event.number("pid") as u32);
                let milliseconds = event.number("jvmStartTime");
                self.lifetime.jvm_start = Some(Time(milliseconds.saturating_mul(1_000_000)));
            }
            SHUTDOWN => self.lifetime.has_shutdown = true,
            OWN_JVM => {
                if let Ok(facts) = serde_json::from_str::<JvmFacts>(&event.text("facts")) {
                    facts.add_to(&mut self.jvms);
                }
            }
            OWN_STRETCH => {
                self.lifetime.stretch = Some(chunk.clock.duration_of(event.number("duration")));
            }
            OWN_METRIC if self.own_metrics.len() < MOST_METRICS => {
                let type_id = TypeId(event.number("eventType"));
                if self.own_metrics.iter().all(|known| known.0 != type_id) {
                    self.own_metrics.push((type_id, own_metric(event, chunk)));
                }
            }
            OWN_WARNING if self.warnings.len() < MOST_WARNINGS => self
                .warnings
                .push(single_line(&event.text("message")).into_owned()),
            DATADOG_WALL_EPOCH if self.epochs.len() < MOST_EPOCHS => {
                self.epochs.extend(wall_epoch(event, chunk));
            }
            _ => {}
        }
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
        ..Metric::named(&metric_name(&name), unit, reach)
    }
}

/// The profiler writes an epoch's event when the number of threads has changed, and gives it the new
/// number. So that number holds from the event's end.
fn wall_epoch(event: &Record, chunk: &Chunk) -> Option<WallEpoch> {
    let chosen = event
        .number("numSuccessfulSamples")
        .saturating_add(event.number("numFailedSamples"));
    let length = Duration::from_millis(event.number("duration").min(u32::MAX.into()));
    (chosen > 0).then(|| WallEpoch {
        start: chunk.clock.time_of(event.number("startTime")) + length,
        threads_per_sample: (event.number("samplePoolSize") as f64 / chosen as f64).max(1.0),
    })
}
