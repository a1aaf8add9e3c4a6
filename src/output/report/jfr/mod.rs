//! A flight recording of every metric of a profile. `docs/inputs.md` lists its events.

mod constants;
mod method_parts;
mod native_memory;
mod repeats;
mod spans;

use std::io::{self, Write};
use std::time::Duration;

use constants::{Constants, NONE};
use native_memory::NativeBlocks;
use repeats::Repetition;

use crate::base::Time;
use crate::base::table::Table;
use crate::formats::jfr::vocabulary::{
    ACTIVE_SETTING, ALLOCATION_SAMPLE, EXECUTION_SAMPLE, LIVE_OBJECT, MALLOC, MONITOR_ENTER,
    OWN_AMOUNT, OWN_HELD_OBJECT, OWN_HOLDER, OWN_JVM, OWN_METHOD, OWN_METRIC, OWN_STRETCH,
    OWN_THREAD, OWN_TIME_TO_SAFEPOINT, OWN_UNFREED, OWN_WARNING, STATE_OF_CPU_SAMPLE, THREAD_PARK,
    UNKNOWN_STATE, WALL_CLOCK_SAMPLE, state_name,
};
use crate::formats::jfr::{ChunkWriter, Encoder, Schema, TypeId, written_types};
use crate::hotspot::locks::lock_behind;
use crate::model::profile::{Bin, Coverage, NodeId, Profile};
use crate::model::{FrameKind, JavaMetric, MetricId, SpanContext, ThreadState, Unit};
use crate::output::report::facts;

/// The value of a time that is not known.
const NO_TIME: u64 = i64::MIN as u64;
/// Other tools weigh a wall-clock event as its number of samples times this interval.
const WALL_INTERVAL: Duration = Duration::from_micros(100);

/// Writes a profile that has exact times. Names in the JVM's style lose the least detail.
pub fn write_jfr(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let type_names = type_names_of(profile);
    let mut declarations = if profile.spans.is_empty() {
        written_types::all()
    } else {
        written_types::all_with_spans()
    };
    for (metric, name) in profile.metrics.iter().zip(&type_names) {
        if let Some(name) = name
            && !declarations.iter().any(|declared| declared.name == *name)
        {
            declarations.push(written_types::sample(name, &metric.name));
        }
    }
    let schema = Schema::new(declarations);

    let mut writer = EventWriter {
        profile,
        chunk: ChunkWriter::new(&schema),
        constants: Constants::new(profile),
        schema: &schema,
        repetitions: profile
            .metrics
            .keys()
            .map(|id| Repetition::of(profile, id))
            .collect(),
        native_blocks: NativeBlocks::of(profile),
        amount_type: schema.id_of(OWN_AMOUNT),
        park_type: schema.id_of(THREAD_PARK),
    };
    let id_of = |name: &Option<String>| name.as_deref().map(|name| schema.id_of(name));
    let event_types: Table<MetricId, _> = type_names.iter().map(id_of).collect();
    for (metric, event_type) in event_types.iter_enumerated() {
        if let Some(event_type) = *event_type {
            writer.describe(metric, event_type);
        }
    }
    for bin in &profile.bins {
        if let Some(event_type) = event_types[bin.key.metric] {
            writer.write_bin(bin, event_type);
            writer.chunk.check_size(writer.constants.size())?;
        }
    }
    writer.write_closing_free();
    writer.write_spans()?;
    writer.finish(out)
}

/// The type of event for each chosen metric, and for each that never happened, which is an answer too.
/// Other tools add up all execution samples, so only the first of the kernel's events gets that type.
fn type_names_of(profile: &Profile) -> Table<MetricId, Option<String>> {
    let is_written = |id: MetricId| {
        let metric = &profile.metrics[id];
        // Many of perf's events are only there for their side effects.
        let is_empty_answer = !metric.has_samples && (metric.java.is_some() || metric.is_cpu_time);
        is_empty_answer || profile.bins.iter().any(|bin| bin.key.metric == id)
    };
    let has_all_blocks = (profile.metrics.iter_enumerated())
        .any(|(id, metric)| metric.java == Some(JavaMetric::NativeMemory) && is_written(id));
    let mut kernel_events = 0;
    let mut names = Table::new();
    for (id, metric) in profile.metrics.iter_enumerated() {
        if !is_written(id) {
            names.push(None);
            continue;
        }
        kernel_events += usize::from(metric.java.is_none());
        names.push(Some(match metric.java {
            Some(JavaMetric::Wall) => WALL_CLOCK_SAMPLE.to_owned(),
            Some(JavaMetric::Alloc) => ALLOCATION_SAMPLE.to_owned(),
            Some(JavaMetric::Live) => LIVE_OBJECT.to_owned(),
            // Other tools would count a block twice.
            Some(JavaMetric::LiveNativeMemory) if has_all_blocks => OWN_UNFREED.to_owned(),
            Some(JavaMetric::NativeMemory | JavaMetric::LiveNativeMemory) => MALLOC.to_owned(),
            Some(JavaMetric::Lock) => MONITOR_ENTER.to_owned(),
            Some(JavaMetric::Holders) => OWN_HOLDER.to_owned(),
            Some(JavaMetric::HeapHolders) => OWN_HELD_OBJECT.to_owned(),
            Some(JavaMetric::TimeToSafepoint) => OWN_TIME_TO_SAFEPOINT.to_owned(),
            None if kernel_events == 1 => EXECUTION_SAMPLE.to_owned(),
            None => format!("jitprof.Sample{kernel_events}"),
        }));
    }
    names
}

struct EventWriter<'a> {
    profile: &'a Profile,
    schema: &'a Schema,
    chunk: ChunkWriter,
    constants: Constants<'a>,
    repetitions: Table<MetricId, Repetition>,
    native_blocks: NativeBlocks,
    amount_type: TypeId,
    park_type: TypeId,
}

impl<'a> EventWriter<'a> {
    fn describe(&mut self, id: MetricId, event_type: TypeId) {
        let metric = &self.profile.metrics[id];
        let interval = metric.interval.map(|interval| interval.as_nanos() as u64);
        let mut event_types = vec![event_type];
        if metric.java == Some(JavaMetric::Lock) {
            event_types.push(self.park_type);
        }
        let is_cpu_time = metric.is_cpu_time.into();
        let texts = [
            &*metric.name,
            metric.unit.stored_name(),
            metric.reach.stored_name(),
        ];
        for event_type in event_types {
            let numbers = [0, event_type.0, interval.unwrap_or(NO_TIME), is_cpu_time];
            self.write_event(self.schema.id_of(OWN_METRIC), &numbers, &texts);
        }

        // The tools that read async-profiler's files go by these settings.
        if metric.java == Some(JavaMetric::Wall) {
            self.write_setting("wall", &WALL_INTERVAL.as_nanos().to_string());
        } else if event_type == self.schema.id_of(EXECUTION_SAMPLE) {
            self.write_setting(
                "event",
                if metric.is_cpu_time {
                    "cpu"
                } else {
                    &metric.name
                },
            );
            let of_unit = match metric.unit {
                Unit::Microseconds if metric.is_cpu_time => Some(Duration::from_micros(1)),
                _ => metric.interval,
            };
            if let Some(of_unit) = of_unit {
                let interval = self.repetitions[id].interval(of_unit);
                self.write_setting("interval", &interval.as_nanos().to_string());
            }
        }
    }

    fn write_setting(&mut self, name: &str, value: &str) {
        let numbers = [0, self.schema.id_of(EXECUTION_SAMPLE).0];
        self.write_event(self.schema.id_of(ACTIVE_SETTING), &numbers, &[name, value]);
    }

    /// Writes an event whose numeric fields all come before its strings.
    fn write_event(&mut self, event_type: TypeId, numbers: &[u64], texts: &[&str]) {
        self.chunk.add_event(event_type, |fields| {
            fields.numbers(numbers);
            texts.iter().for_each(|text| fields.text(text));
        });
    }

    fn ticks_of(&self, time: Time) -> u64 {
        time.since(self.profile.span.start).as_nanos() as u64
    }

    /// States what the next event stands for: all of a bin, or nothing if it is a repeat.
    fn write_amount(&mut self, bin: Option<&Bin>) {
        let fields = bin.map_or([0; 6], |&Bin { key, amount }| {
            let context = self.profile.contexts.get(key.context);
            [
                self.ticks_of(key.time),
                amount.samples,
                amount.weight,
                amount.thousandths,
                context.scope.0,
                context.call.0,
            ]
        });
        let count = if self.profile.spans.is_empty() { 4 } else { 6 };
        self.write_event(self.amount_type, &fields[..count], &[]);
    }

    fn write_bin(&mut self, bin: &Bin, event_type: TypeId) {
        let metric = &self.profile.metrics[bin.key.metric];
        let weight = bin.amount.weight;
        let time = self.ticks_of(bin.key.time);
        let thread = self.constants.thread(bin.key.thread);
        let (label, leaf) = self.split_off_label(bin.key.stack);
        let subject = match metric.java {
            None => self.constants.state(STATE_OF_CPU_SAMPLE),
            Some(JavaMetric::Wall | JavaMetric::TimeToSafepoint) => {
                self.constants.state(state_of_label(label))
            }
            Some(JavaMetric::NativeMemory | JavaMetric::LiveNativeMemory) => {
                return self.write_blocks(bin, event_type);
            }
            Some(_) => self.constants.class_of_label(label),
        };
        let stack = leaf.map_or(NONE, |leaf| self.constants.stack(leaf));
        let nanoseconds = weight.saturating_mul(1000);

        let events = self.repetitions[bin.key.metric].events_for(bin.amount);
        let has_spans = !self.profile.spans.is_empty();
        let context = self.profile.contexts.get(bin.key.context);
        // Execution samples that are repeated for each interval tell their weight themselves.
        let needs_amounts = !(metric.unit == Unit::Samples && events == weight)
            || (has_spans && context != SpanContext::NONE);
        let is_park = metric.java == Some(JavaMetric::Lock)
            && lock_behind(&label.replace('.', "/")).is_some();
        let event_type = if is_park { self.park_type } else { event_type };
        let mut first = Some(bin);
        for (start, duration) in waits_before(time, nanoseconds, events) {
            if needs_amounts {
                self.write_amount(first.take());
            }
            let fields: &[u64] = match metric.java {
                None => &[time, thread, stack, subject],
                Some(JavaMetric::Wall) => &[
                    time,
                    thread,
                    stack,
                    subject,
                    wall_intervals(nanoseconds),
                    nanoseconds,
                ],
                Some(JavaMetric::Holders | JavaMetric::TimeToSafepoint) => {
                    &[time, thread, stack, subject, nanoseconds]
                }
                Some(JavaMetric::Alloc | JavaMetric::HeapHolders) => {
                    &[time, thread, stack, subject, weight]
                }
                Some(JavaMetric::Live) => &[time, thread, stack, subject, weight, time],
                Some(JavaMetric::NativeMemory | JavaMetric::LiveNativeMemory) => {
                    unreachable!("write_blocks has written the bin")
                }
                Some(JavaMetric::Lock) if is_park => &[
                    start, duration, thread, stack, subject, NO_TIME, NO_TIME, NONE,
                ],
                Some(JavaMetric::Lock) => &[start, duration, thread, stack, subject, NONE, NONE],
            };
            self.write_event(event_type, fields, &[]);
        }
    }

    /// The name of a stack's label frame, or "" if it has none, and the leaf of the remaining
    /// stack.
    fn split_off_label(&self, leaf: NodeId) -> (&'a str, Option<NodeId>) {
        let Profile { stacks, frames, .. } = self.profile;
        let node = stacks.nodes()[leaf];
        if frames.frames()[node.item].kind == FrameKind::Label {
            (&frames.symbol_of(node.item).name, node.parent)
        } else {
            ("", Some(leaf))
        }
    }

    fn finish(mut self, out: &mut dyn Write) -> io::Result<()> {
        let profile = self.profile;
        let method_type = self.schema.id_of(OWN_METHOD);
        for note in std::mem::take(&mut self.constants.notes) {
            let texts = [note.source_file, note.rare_kind, note.module];
            self.write_event(method_type, &[0, note.method], &texts);
        }
        for (thread, task) in std::mem::take(&mut self.constants.tasks) {
            let numbers = [0, thread, task.pid.0.into(), task.tid.0.into()];
            self.write_event(self.schema.id_of(OWN_THREAD), &numbers, &[]);
        }
        if let Coverage::Stretch(duration) = profile.coverage {
            let numbers = [0, duration.as_nanos() as u64];
            self.write_event(self.schema.id_of(OWN_STRETCH), &numbers, &[]);
        }
        for jvm in &profile.jvms {
            let summary =
                Vec::from_iter(facts::deadlock_lines(jvm).chain(facts::lines(jvm))).join("\n");
            self.write_event(
                self.schema.id_of(OWN_JVM),
                &[0, jvm.pid.into()],
                &[&summary, &serde_json::to_string(jvm)?],
            );
        }
        for warning in profile.warnings.iter() {
            self.write_event(self.schema.id_of(OWN_WARNING), &[0], &[warning]);
        }
        let origin = profile.origin_date.unwrap_or_default();
        let span = profile.span.start + origin..profile.span.end + origin;
        let write_pools = |pools: &mut Encoder| self.constants.write(self.schema, pools);
        self.chunk.finish(span, write_pools, out)
    }
}

/// JFR's name for the thread state in a wall-clock sample's label frame.
fn state_of_label(label: &str) -> &'static str {
    let mut states = ThreadState::ALL.into_iter();
    let state = states.find(|state| state.name() == label);
    state.map_or(UNKNOWN_STATE, state_name)
}

fn wall_intervals(nanoseconds: u64) -> u64 {
    let intervals = nanoseconds.div_ceil(WALL_INTERVAL.as_nanos() as u64);
    intervals.min(i32::MAX as u64)
}

/// The start and the duration of `count` waits that follow each other, and last `total` in all. The
/// last ends at `end`, since a wait is sampled when it ends, but none starts before the chunk.
fn waits_before(end: u64, total: u64, count: u64) -> impl Iterator<Item = (u64, u64)> {
    let start = end.saturating_sub(total);
    let offset = move |wait| (u128::from(total) * u128::from(wait) / u128::from(count)) as u64;
    (0..count).map(move |wait| (start + offset(wait), offset(wait + 1) - offset(wait)))
}
