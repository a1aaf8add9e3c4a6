//! The second pass: adding up a chunk's samples, and putting them in the profile.

use std::ops::Range;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::FlightRecording;
use super::carriers::{Carrier, Layout};
use super::frames::{FrameNamer, MethodNote, Subject};
use super::survey::{Feed, SurveyedChunk, Writer};
use crate::base::table::Table;
use crate::base::text::single_line;
use crate::base::{Pid, Tid, Time};
use crate::codemap::Thread;
use crate::formats::jfr::vocabulary::{OWN_AMOUNT, OWN_METHOD, THREAD};
use crate::formats::jfr::{
    CHECKPOINT, ChunkClock, ConstantId, Pools, RawEvent, Record, TypeId, Types,
};
use crate::java::metric::JavaMetric;
use crate::pipeline::{ChosenTime, Extent, ProfileRequest};
use crate::profile::{Amount, Observation, Profile, ProfileBuilder, ThreadNumber, Timing};
use crate::source::{Metric, MetricId, Task};
use crate::symbols::{FrameTable, Naming};

/// What the samples have in common that are added up. The order puts those of one stack together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SampleKey {
    stack: ConstantId,
    subject: ConstantId,
    /// A position among the chunk's routes.
    route: usize,
    thread: ConstantId,
    time: Time,
}

/// A feed whose metric is wanted.
struct Route<'types, 'a> {
    feed: &'types Feed,
    metric: MetricId,
    extent: Extent,
    layout: Layout,
    event: Record<'types, 'a>,
}

/// All that the events of one chunk have given.
struct Harvest<'types, 'a> {
    routes: Vec<Route<'types, 'a>>,
    sums: FxHashMap<SampleKey, Amount>,
    pools: Pools<'types, 'a>,
    notes: FxHashMap<ConstantId, MethodNote>,
    /// For the two types of our own that bear on samples.
    amount_event: Option<Record<'types, 'a>>,
    method_event: Option<Record<'types, 'a>>,
    /// What a `jitprof.Amount` has said of the event that follows it.
    announced: Option<Amount>,
}

pub struct SampleReader<'a> {
    metrics: &'a Table<MetricId, Metric>,
    whole_span: &'a Range<Time>,
    request: &'a ProfileRequest,
    chosen_time: ChosenTime,
    naming: Naming,
    builder: ProfileBuilder,
    table: FrameTable,
    threads: FxHashMap<Thread, ThreadNumber>,
    /// Of the samples that the profile has got.
    samples: u64,
    cut_by_jdk: u64,
    has_seen_wanted: bool,
    has_seen_other_parks: bool,
}

impl<'a> SampleReader<'a> {
    pub fn new(
        recording: &'a FlightRecording,
        request: &'a ProfileRequest,
        naming: Naming,
    ) -> Self {
        Self {
            metrics: &recording.metrics,
            whole_span: &recording.span,
            request,
            chosen_time: ChosenTime::new(&request.span, &recording.span),
            naming,
            builder: ProfileBuilder::new(
                recording.metrics.clone(),
                request.span.clone(),
                request.filter.clone(),
                request.timing,
            ),
            table: FrameTable::default(),
            threads: FxHashMap::default(),
            samples: 0,
            cut_by_jdk: 0,
            has_seen_wanted: false,
            has_seen_other_parks: false,
        }
    }

    /// A chunk that fails adds nothing.
    pub fn read(&mut self, surveyed: &SurveyedChunk) -> Result<()> {
        let types = surveyed.chunk.types()?;
        let record_of = |name| types.named(name).map(|kind| Record::new(&types, kind));
        let mut harvest = Harvest {
            routes: self.routes_of(surveyed, &types),
            sums: FxHashMap::default(),
            pools: Pools::new(&types),
            notes: FxHashMap::default(),
            amount_event: record_of(OWN_AMOUNT),
            method_event: record_of(OWN_METHOD),
            announced: None,
        };
        if !harvest.routes.is_empty() {
            surveyed
                .chunk
                .visit_events(|event| harvest.add(&event, &surveyed.chunk.clock, self))?;
            self.add_to_profile(harvest, surveyed);
        }
        Ok(())
    }

    fn routes_of<'types, 'bytes>(
        &self,
        surveyed: &'types SurveyedChunk,
        types: &'types Types,
    ) -> Vec<Route<'types, 'bytes>> {
        let mut routes = Vec::new();
        for feed in &surveyed.feeds {
            let mut wanted = self.request.metrics.iter().copied();
            if let Some(metric) = wanted.find(|&id| self.metrics[id].name == feed.metric)
                && let Some(kind) = types.get(feed.event_type)
            {
                let extent = match surveyed.writer {
                    Writer::Jitprof => Extent::of_own(&self.metrics[metric]),
                    Writer::Jdk | Writer::AsyncProfiler => Extent::Moment,
                };
                routes.push(Route {
                    feed,
                    metric,
                    extent,
                    layout: Layout::of(kind),
                    event: Record::new(types, kind),
                });
            }
        }
        routes
    }

    /// The time under which a sample is added up, and how much of it counts. That is nothing if it
    /// lies outside the wanted part.
    fn place_in_time(&self, time: Time, amount: Amount, extent: Extent) -> Option<(Time, Amount)> {
        let ProfileRequest { span, timing, .. } = self.request;
        // A last sample can come just after the end that its chunk states.
        let time = time.min(Time(self.whole_span.end.0 - 1));
        let weight = self.chosen_time.weight_of(time, amount.weight, extent)?;
        let time = timing.round(self.chosen_time.moment_of(time), span);
        Some((time, Amount { weight, ..amount }))
    }

    fn add_to_profile(&mut self, harvest: Harvest, surveyed: &SurveyedChunk) {
        let Harvest {
            routes,
            sums,
            pools,
            notes,
            ..
        } = harvest;
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_unstable_by_key(|&(key, _)| key);

        let mut namer = FrameNamer::new(&pools, &notes, surveyed.writer, self.naming);
        let mut threads = FxHashMap::default();
        let mut frames = Vec::new();
        for (key, amount) in sums {
            let Route {
                feed,
                metric,
                layout,
                ..
            } = &routes[key.route];
            let java = self.metrics[*metric].java;
            let subject = match java {
                Some(JavaMetric::Wall) | None => Subject::State(key.subject),
                Some(_) if layout.carrier == Carrier::Park => Subject::Parked(key.subject),
                Some(_) => Subject::Class(key.subject),
            };
            if feed.is_mixed && namer.is_state_of_cpu_sample(key.subject) == java.is_some() {
                continue;
            }
            if layout.carrier == Carrier::Park && !namer.is_lock(key.subject) {
                self.has_seen_other_parks = true;
                continue;
            }
            self.has_seen_wanted = true;
            let thread = *threads
                .entry(key.thread)
                .or_insert_with(|| self.number_of(thread_of(&pools, key.thread, surveyed.pid)));
            let Some(thread) = thread.filter(|&thread| self.builder.wants_thread(thread)) else {
                continue;
            };

            frames.clear();
            if java.is_some() {
                frames.push(namer.label(subject, &mut self.table));
            }
            let stack = namer.stack(key.stack, &mut self.table);
            frames.extend(&stack.frames);
            let observation = Observation {
                metric: *metric,
                thread,
                time: key.time,
                amount,
            };
            if self.builder.add(observation, &self.table, &frames) {
                self.samples = self.samples.saturating_add(amount.samples);
                if stack.is_truncated && surveyed.writer == Writer::Jdk {
                    self.cut_by_jdk = self.cut_by_jdk.saturating_add(amount.samples);
                }
            }
        }
    }

    /// `None` for a thread of a process that is not wanted.
    fn number_of(&mut self, thread: Thread) -> Option<ThreadNumber> {
        let pids = &self.request.pids;
        if !(pids.is_empty() || pids.contains(&thread.task.pid)) {
            return None;
        }
        Some(
            *self
                .threads
                .entry(thread)
                .or_insert_with_key(|thread| self.builder.add_thread(thread.clone())),
        )
    }

    pub fn finish(self) -> Result<Profile> {
        if self.has_seen_other_parks && !self.has_seen_wanted {
            bail!(
                "it holds no samples of lock. Its threads have parked only to wait for work. Choose another --event"
            );
        }
        let mut profile = self.builder.finish();
        if self.request.timing == Timing::Exact {
            profile.bins.sort_by_key(|bin| bin.key.time);
        }
        if self.cut_by_jdk > 0 {
            let percent = 100.0 * self.cut_by_jdk as f64 / self.samples as f64;
            profile.warnings.add(format!(
                "{} of {} stacks ({percent:.1}%) are cut short: they are deeper than JFR records. Start the JVM with \
                 -XX:FlightRecorderOptions:stackdepth=2048",
                self.cut_by_jdk, self.samples
            ));
        }
        Ok(profile)
    }
}

impl<'a> Harvest<'_, 'a> {
    /// `None` if the event is malformed.
    fn add(
        &mut self,
        event: &RawEvent<'a>,
        clock: &ChunkClock,
        reader: &SampleReader,
    ) -> Option<()> {
        let announced = self.announced.take();
        for (position, route) in self.routes.iter_mut().enumerate() {
            if route.feed.event_type != event.kind {
                continue;
            }
            let Route {
                feed,
                extent,
                layout,
                event: fields,
                ..
            } = route;
            fields.read(event.fields)?;
            let time = clock.time_of(fields.number_at(layout.time));
            let amount =
                announced.unwrap_or_else(|| layout.amount_of(fields, clock, feed.wall_interval));
            let Some((time, amount)) = reader.place_in_time(time, amount, *extent) else {
                continue;
            };
            let key = SampleKey {
                stack: ConstantId(fields.number_at(layout.stack)),
                subject: ConstantId(fields.number_at(layout.subject)),
                route: position,
                thread: ConstantId(fields.number_at(layout.thread)),
                time,
            };
            *self.sums.entry(key).or_default() += amount;
        }

        if event.kind == CHECKPOINT {
            self.pools.add_checkpoint(event.fields)?;
        } else if let Some(fields) = of_type(&mut self.amount_event, event.kind) {
            fields.read(event.fields)?;
            self.announced = Some(Amount {
                samples: fields.number("samples"),
                weight: fields.number("weight"),
                thousandths: fields.number("thousandths"),
            });
        } else if let Some(fields) = of_type(&mut self.method_event, event.kind) {
            fields.read(event.fields)?;
            self.notes
                .insert(fields.constant("method"), MethodNote::of(fields));
        }
        Some(())
    }
}

fn of_type<'record, 'types, 'a>(
    record: &'record mut Option<Record<'types, 'a>>,
    kind: TypeId,
) -> Option<&'record mut Record<'types, 'a>> {
    record.as_mut().filter(|record| record.kind.id == kind)
}

/// `pid` is that of the JVM which has written the chunk.
fn thread_of(pools: &Pools, id: ConstantId, pid: Pid) -> Thread {
    let Some(thread) = pools.get(THREAD, id) else {
        return Thread {
            task: Task {
                pid,
                tid: Tid::default(),
            },
            name: "unknown thread".to_owned(),
        };
    };
    let mut name = pools.text(&thread, "javaName");
    if name.is_empty() {
        name = pools.text(&thread, "osName");
    }
    // There can be millions of these, and they count as one.
    if name.is_empty() && thread.number("virtual") != 0 {
        name = "virtual threads".into();
    }
    let pid = match thread.number("osProcessId") {
        0 => pid,
        stated => Pid(stated as u32),
    };
    Thread {
        task: Task {
            pid,
            tid: Tid(thread.number("osThreadId") as u32),
        },
        name: single_line(&name).into_owned(),
    }
}
