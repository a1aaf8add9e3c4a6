//! Adding up the wanted samples of one chunk, by the ids of their stacks and threads.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::carriers::Layout;
use super::earlier_bytes::EarlierBytes;
use super::findings::WallEpoch;
use super::survey::{Feed, SurveyedChunk};
use crate::analysis::aggregate::Extent;
use crate::base::{Pid, Tid, Time};
use crate::formats::jfr::vocabulary::{OWN_AMOUNT, OWN_METHOD, OWN_THREAD};
use crate::formats::jfr::{CHECKPOINT, ConstantId, Pools, RawEvent, Record, Types};
use crate::model::profile::Amount;
use crate::model::{JavaMetric, MetricId, Task};

/// What the samples have in common that are added up. The order puts those of one stack together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SampleKey {
    pub stack: ConstantId,
    pub subject: ConstantId,
    /// A position among the chunk's routes.
    pub route: usize,
    pub thread: ConstantId,
    pub time: Time,
}

/// A feed whose metric is wanted.
pub struct Route<'types, 'a> {
    pub feed: &'types Feed,
    pub metric: MetricId,
    pub extent: Extent,
    pub layout: Layout,
    pub event: Record<'types, 'a>,
}

/// All that the events of one chunk have given.
pub struct Harvest<'types, 'a> {
    pub surveyed: &'types SurveyedChunk<'a>,
    pub routes: Vec<Route<'types, 'a>>,
    pub sums: FxHashMap<SampleKey, Amount>,
    pub pools: Pools<'types, 'a>,
    /// The fields of each method's `jitprof.Method`.
    pub method_notes: FxHashMap<ConstantId, &'a [u8]>,
    /// What each thread's `jitprof.Thread` has said.
    pub tasks: FxHashMap<ConstantId, Task>,
    /// For the types of our own that bear on samples.
    own_events: Vec<Record<'types, 'a>>,
    /// What a `jitprof.Amount` has said of the event that follows it.
    announced: Option<(Time, Amount)>,
}

impl<'types, 'a> Harvest<'types, 'a> {
    pub fn new(
        surveyed: &'types SurveyedChunk<'a>,
        types: &'types Types,
        routes: Vec<Route<'types, 'a>>,
    ) -> Self {
        let own_types = [OWN_AMOUNT, OWN_METHOD, OWN_THREAD].map(|name| types.named(name));
        Self {
            surveyed,
            routes,
            sums: FxHashMap::default(),
            pools: Pools::new(types),
            method_notes: FxHashMap::default(),
            tasks: FxHashMap::default(),
            own_events: (own_types.into_iter().flatten())
                .map(|kind| Record::new(types, kind))
                .collect(),
            announced: None,
        }
    }

    /// `place` gives the time under which a sample is added up, and how much of it counts. The result
    /// is `None` if the event is malformed.
    pub fn add(
        &mut self,
        event: &RawEvent<'a>,
        earlier_bytes: &EarlierBytes,
        place: impl Fn(Time, Amount, Extent) -> Option<(Time, Amount)>,
    ) -> Option<()> {
        if event.kind == CHECKPOINT {
            return self.pools.add_checkpoint(event.fields);
        }
        let announced = self.announced.take();
        // Such an event repeats the one before it, for other tools.
        if announced.is_some_and(|(_, amount)| amount == Amount::default()) {
            return Some(());
        }
        for (position, route) in self.routes.iter_mut().enumerate() {
            if route.feed.event_type != event.kind {
                continue;
            }
            route.event.read(event.fields)?;
            let (time, mut amount) = announced.unwrap_or_else(|| route.measure(self.surveyed));
            if let Some(&bytes) = earlier_bytes.get(&event.id()) {
                amount.weight = amount.weight.saturating_sub(bytes);
            }
            let Some((time, amount)) = place(time, amount, route.extent) else {
                continue;
            };
            let constant = |position| ConstantId(route.event.number_at(position));
            let key = SampleKey {
                stack: constant(route.layout.stack),
                subject: constant(route.layout.subject),
                route: position,
                thread: constant(route.layout.thread),
                time,
            };
            *self.sums.entry(key).or_default() += amount;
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
                let clock = &self.surveyed.chunk.clock;
                self.announced = Some((clock.time_of(fields.number("startTime")), amount));
            }
            OWN_METHOD => {
                self.method_notes
                    .insert(fields.constant("method"), event.fields);
            }
            _ => {
                let task = Task {
                    pid: Pid(fields.number("pid") as u32),
                    tid: Tid(fields.number("tid") as u32),
                };
                self.tasks.insert(fields.constant("thread"), task);
            }
        }
        Some(())
    }
}

impl Route<'_, '_> {
    /// The time and the amount of the event that has been read.
    fn measure(&self, surveyed: &SurveyedChunk) -> (Time, Amount) {
        let (clock, metric) = (&surveyed.chunk.clock, &self.feed.metric);
        let time = self.layout.time_of(&self.event, clock);
        let wall_interval = metric
            .interval
            .filter(|_| metric.java == Some(JavaMetric::Wall))
            .map(|interval| stretched(interval, &surveyed.epochs, time));
        (
            time,
            self.layout.amount_of(&self.event, clock, wall_interval),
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
