//! Adding up the wanted samples of one chunk, by the ids of their stacks and threads.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::earlier_bytes::EarlierBytes;
use super::event_types::{Layout, Selection};
use super::first_pass::{ChunkInfo, MetricSource};
use super::native_memory::Unfreed;
use super::nesting::{Nesting, SessionThread};
use super::scan::WallEpoch;
use crate::analysis::aggregate::Extent;
use crate::base::{Pid, Tid, Time};
use crate::formats::jfr::vocabulary::{OWN_AMOUNT, OWN_METHOD, OWN_THREAD};
use crate::formats::jfr::{CHECKPOINT, ConstantId, Pools, RawEvent, Record, Types};
use crate::model::profile::Amount;
use crate::model::{JavaMetric, MetricId, SpanContext, SpanId, Task};

/// Samples with equal keys are added up. Sorting by key puts the samples of one stack together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SampleKey {
    pub stack: ConstantId,
    pub subject: ConstantId,
    /// A position among the chunk's wanted sources.
    pub wanted: usize,
    pub thread: ConstantId,
    pub time: Time,
    /// The ids of a [`SpanContext`], which has no order.
    span_ids: [u64; 2],
}

impl SampleKey {
    pub fn context(&self) -> SpanContext {
        let [scope, call] = self.span_ids.map(SpanId);
        SpanContext { scope, call }
    }
}

/// A source whose metric the user has asked for, with what is needed to decode its events.
pub struct WantedSource<'types, 'a> {
    pub source: &'types MetricSource,
    pub metric: MetricId,
    pub extent: Extent,
    pub layout: Layout,
    pub event: Record<'types, 'a>,
}

/// The summed samples of one chunk, and the constants and notes that name them.
pub struct ChunkSums<'types, 'a> {
    pub info: &'types ChunkInfo<'a>,
    pub wanted_sources: Vec<WantedSource<'types, 'a>>,
    pub by_key: FxHashMap<SampleKey, Amount>,
    pub pools: Pools<'types, 'a>,
    /// The fields of each method's `jitprof.Method`.
    pub method_notes: FxHashMap<ConstantId, &'a [u8]>,
    /// The ids from each thread's `jitprof.Thread` event.
    pub tasks: FxHashMap<ConstantId, Task>,
    /// A decoder for each of jitprof's own event types that describe samples.
    own_events: Vec<Record<'types, 'a>>,
    nesting: &'types Nesting,
    /// The ids of the spans that a `jitprof.Amount` states for the event that follows it.
    next_span_ids: Option<[u64; 2]>,
    /// The time and the amount that it states.
    next_amount: Option<(Time, Amount)>,
}

impl<'types, 'a> ChunkSums<'types, 'a> {
    pub fn new(
        info: &'types ChunkInfo<'a>,
        types: &'types Types,
        wanted_sources: Vec<WantedSource<'types, 'a>>,
        nesting: &'types Nesting,
    ) -> Self {
        let own_types = [OWN_AMOUNT, OWN_METHOD, OWN_THREAD].map(|name| types.named(name));
        Self {
            info,
            wanted_sources,
            by_key: FxHashMap::default(),
            pools: Pools::new(types),
            method_notes: FxHashMap::default(),
            tasks: FxHashMap::default(),
            own_events: (own_types.into_iter().flatten())
                .map(|kind| Record::new(types, kind))
                .collect(),
            nesting,
            next_span_ids: None,
            next_amount: None,
        }
    }

    /// `place` gives the time under which a sample is added up, and how much of it counts. The result
    /// is `None` if the event is malformed.
    pub fn add(
        &mut self,
        event: &RawEvent<'a>,
        earlier_bytes: &EarlierBytes,
        unfreed: &Unfreed,
        place: impl Fn(Time, Amount, Extent) -> Option<(Time, Amount)>,
    ) -> Option<()> {
        if event.kind == CHECKPOINT {
            return self.pools.add_checkpoint(event.fields);
        }
        let (next_amount, next_span_ids) = (self.next_amount.take(), self.next_span_ids.take());
        // An event with an amount of zero repeats the one before it, for other tools.
        if next_amount.is_some_and(|(_, amount)| amount == Amount::default()) {
            return Some(());
        }
        for (position, wanted) in self.wanted_sources.iter_mut().enumerate() {
            if wanted.source.type_id != event.kind {
                continue;
            }
            let mut malloc_interval = self.info.malloc_interval.unwrap_or(0);
            if wanted.source.selection == Selection::Unfreed {
                if !unfreed.events.contains(&event.id()) {
                    continue;
                }
                malloc_interval = malloc_interval.max(unfreed.interval);
            }
            wanted.event.read(event.fields)?;
            let (time, mut amount) =
                next_amount.unwrap_or_else(|| wanted.measure(self.info, malloc_interval));
            if let Some(&bytes) = earlier_bytes.get(&event.id()) {
                amount.weight = amount.weight.saturating_sub(bytes);
            }
            let Some((time, amount)) = place(time, amount, wanted.extent) else {
                continue;
            };
            let constant = |position| ConstantId(wanted.event.number_at(position));
            let thread = constant(wanted.layout.thread);
            let span_ids = next_span_ids.unwrap_or_else(|| {
                let ticks = wanted.layout.ticks_of(&wanted.event);
                let call = self
                    .nesting
                    .innermost(SessionThread::of(self.info, thread), ticks);
                [SpanId::NONE.0, call.0]
            });
            let key = SampleKey {
                stack: constant(wanted.layout.stack),
                subject: constant(wanted.layout.subject),
                wanted: position,
                thread,
                time,
                span_ids,
            };
            *self.by_key.entry(key).or_default() += amount;
        }
        self.add_own_event(event)
    }

    fn add_own_event(&mut self, event: &RawEvent<'a>) -> Option<()> {
        let mut own_events = self.own_events.iter_mut();
        let Some(fields) = own_events.find(|record| record.kind.id == event.kind) else {
            return Some(());
        };
        fields.read(event.fields)?;
        match fields.kind.name.as_str() {
            OWN_AMOUNT => {
                let amount = Amount {
                    samples: fields.number("samples"),
                    weight: fields.number("weight"),
                    thousandths: fields.number("thousandths"),
                };
                self.next_span_ids =
                    Some(["scopeSpanId", "callSpanId"].map(|id| fields.number(id)));
                let clock = &self.info.chunk.clock;
                self.next_amount = Some((clock.time_of(fields.number("startTime")), amount));
            }
            OWN_METHOD => {
                self.method_notes
                    .insert(fields.constant("method"), event.fields);
            }
            _ => {
                self.tasks.extend([stated_task(fields)]);
            }
        }
        Some(())
    }
}

/// The contents of a `jitprof.Thread` event.
pub fn stated_task(event: &Record) -> (ConstantId, Task) {
    let task = Task {
        pid: Pid(event.number("pid") as u32),
        tid: Tid(event.number("tid") as u32),
    };
    (event.constant("thread"), task)
}

impl WantedSource<'_, '_> {
    /// The time and the amount of the event that has been read.
    fn measure(&self, info: &ChunkInfo, malloc_interval: u64) -> (Time, Amount) {
        let (clock, metric) = (&info.chunk.clock, &self.source.metric);
        let time = self.layout.time_of(&self.event, clock);
        let wall_interval = metric
            .interval
            .filter(|_| metric.java == Some(JavaMetric::Wall))
            .map(|interval| stretched(interval, &info.epochs, time));
        (
            time,
            self.layout
                .amount_of(&self.event, clock, wall_interval, malloc_interval),
        )
    }
}

/// The time that a wall-clock sample stands for, when a tick samples only some of the threads.
fn stretched(interval: Duration, epochs: &[WallEpoch], time: Time) -> Duration {
    let begun = epochs.partition_point(|epoch| epoch.start <= time);
    epochs
        .get(begun.saturating_sub(1))
        .map_or(interval, |epoch| {
            Duration::from_nanos((interval.as_nanos() as f64 * epoch.threads_per_sample) as u64)
        })
}
