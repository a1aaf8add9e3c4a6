//! Giving threads that run little their true share of a clock's samples.
//!
//! Each thread has a timer on each processor, which first fires after a whole period there. So what
//! a thread runs after its last sample is never counted, and a thread that runs for less than a
//! period gets no sample at all. We add a second timer, which first fires at some part of a period.
//! That *early sample* stands for the first period. The regular timer's first sample then stands
//! for what follows the last, which is half a period on average.
//!
//! The second timer is one of two kinds:
//!
//! - A *probe* is opened for a thread that exists, and fires once.
//! - A *scout* is opened for a thread that keeps starting others which end before they could get
//!   probes. They inherit it. It cannot be stopped after one sample, so we replace it often.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::access::{kernel_spec, open_idle_event};
use super::rings::{OpenEvent, Rings};
use crate::base::phases::Phases;
use crate::base::{Tid, Time};
use crate::formats::perfdata::{EventId, EventSpec, Rate, SampleRecord, flag};
use crate::sampler::SamplingPlan;
use crate::source::MetricId;
use crate::sys::clock;
use crate::sys::perf_event::PerfEvent;

/// The most probes and scouts that are open at a time, on all processors together.
const MOST_EVENTS: usize = 32_768;
/// The rings fill meanwhile, so we open about this many probes before we read them again.
const PROBES_AT_A_TIME: usize = 32;

/// A thread that ends this soon after its start counts as short-lived.
const SHORT_LIFE: Duration = Duration::from_millis(100);
/// A thread gets a scout once this many of its children have been so.
const SHORT_LIVES_FOR_A_SCOUT: u32 = 4;
const SCOUT_LIFE: Duration = Duration::from_millis(500);
/// A scout's period changes this often, so that its children get many different ones.
const SCOUT_TURN: Duration = Duration::from_millis(3);
/// Taking a sample takes about this long, so a thread would not get on with a shorter period.
const SHORTEST_SCOUT_PERIOD: Duration = Duration::from_micros(20);
/// A scout goes on firing at its period, which would slow down a thread that turns out to be busy.
/// So it is replaced once a thread has had this many samples that we had no use for.
const MOST_WASTED_SAMPLES: u32 = 64;

/// We remember at least this many of the timers that have fired.
const REMEMBERED_TIMERS: usize = 1 << 16;

pub struct FirstPeriods {
    metric: MetricId,
    /// That of the regular timer.
    spec: EventSpec,
    period: Duration,
    threads: FxHashMap<Tid, FollowedThread>,
    /// The threads that are to get probes.
    waiting: VecDeque<Tid>,
    probes: FxHashMap<EventId, OpenEvent>,
    /// By the thread that each was opened for.
    scouts: FxHashMap<Tid, Scout>,
    most_events: usize,
    fired: FiredTimers,
    phases: Phases,
    /// Weights are whole, so of two halves the first counts as nothing and the second as one.
    has_half: bool,
}

#[derive(Default)]
struct FollowedThread {
    start: Time,
    parent: Option<Tid>,
    cover: Cover,
    /// The processors on which its first period has been counted.
    counted: Vec<u32>,
    probes: Vec<EventId>,
    /// How many of its children have been short-lived since it last got a scout.
    short_lives: u32,
    wasted_samples: u32,
}

/// Where a thread's early samples come from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Cover {
    #[default]
    None,
    Probes,
    /// From the scout of this ancestor.
    Scout(Tid),
}

struct Scout {
    events: Vec<OpenEvent>,
    /// Between threads whose events are all the same, the kernel swaps those in place of stopping
    /// and starting them. The scout would then end with some child, and keep its last period. This
    /// event, which no child inherits, prevents that.
    _mark: PerfEvent,
    opened: Time,
    expires: Time,
    next_turn: Time,
}

impl Scout {
    fn open(rings: &Rings, regular: EventSpec, creator: Tid) -> nix::Result<Self> {
        let mark = open_idle_event(regular, creator)?;
        let spec = EventSpec {
            flags: regular.flags | flag::INHERIT,
            ..regular
        };
        let events = rings.open_events(spec, creator, |_| true)?;
        for open in &events {
            open.event.enable()?;
        }
        let opened = clock::now();
        Ok(Self {
            events,
            _mark: mark,
            opened,
            expires: opened + SCOUT_LIFE,
            next_turn: Time::ORIGIN,
        })
    }
}

/// The timers that have fired lately. Nothing tells when a timer ends, since the kernel passes
/// timers between threads that have inherited the same events.
#[derive(Default)]
struct FiredTimers {
    recent: FxHashSet<EventId>,
    older: FxHashSet<EventId>,
}

impl FiredTimers {
    /// Says whether this is the timer's first sample.
    fn add(&mut self, timer: EventId) -> bool {
        let is_first = self.recent.insert(timer) && !self.older.contains(&timer);
        if self.recent.len() >= REMEMBERED_TIMERS {
            self.older = std::mem::take(&mut self.recent);
        }
        is_first
    }
}

impl FirstPeriods {
    /// For the plan's first clock, if it has one. Other counters start with short periods anyway.
    pub fn new(plan: &SamplingPlan, most_events: usize) -> Option<Self> {
        let position = plan
            .events
            .iter()
            .position(|event| event.counter.is_clock())?;
        Some(Self {
            metric: position.into(),
            spec: kernel_spec(plan, &plan.events[position]),
            period: plan.period(),
            threads: FxHashMap::default(),
            waiting: VecDeque::new(),
            probes: FxHashMap::default(),
            scouts: FxHashMap::default(),
            most_events: most_events.min(MOST_EVENTS),
            fired: FiredTimers::default(),
            phases: Phases::default(),
            has_half: false,
        })
    }

    pub fn metric(&self) -> MetricId {
        self.metric
    }

    pub fn note_start(&mut self, tid: Tid, parent: Option<Tid>, start: Time) {
        if self.threads.contains_key(&tid) {
            return;
        }
        let cover = parent.map_or(Cover::None, |parent| self.cover_for_child_of(parent, start));
        if cover == Cover::None {
            self.waiting.push_back(tid);
        }
        self.threads.insert(
            tid,
            FollowedThread {
                start,
                parent,
                cover,
                ..FollowedThread::default()
            },
        );
    }

    fn cover_for_child_of(&mut self, parent: Tid, start: Time) -> Cover {
        if self
            .scouts
            .get(&parent)
            .is_some_and(|scout| scout.opened < start)
        {
            return Cover::Scout(parent);
        }
        // Nothing has told of the start of a command's first thread.
        match self.threads.entry(parent).or_default().cover {
            inherited @ Cover::Scout(_) => inherited,
            Cover::None | Cover::Probes => Cover::None,
        }
    }

    pub fn note_end(&mut self, tid: Tid, end: Time) {
        let Some(thread) = self.threads.remove(&tid) else {
            return;
        };
        for probe in &thread.probes {
            self.probes.remove(probe);
        }
        if end.since(thread.start) < SHORT_LIFE
            && let Some(parent_id) = thread.parent
            && let Some(parent) = self.threads.get_mut(&parent_id)
        {
            parent.short_lives += 1;
            if parent.short_lives == SHORT_LIVES_FOR_A_SCOUT {
                self.waiting.push_front(parent_id);
            }
        }
    }

    /// How many periods a sample of the regular timer stands for.
    pub fn weigh_regular(&mut self, sample: &SampleRecord) -> u64 {
        if !self.fired.add(sample.stream_id) {
            return 1;
        }
        let mut first_period = 1;
        if let Some(thread) = self.threads.get_mut(&sample.tid) {
            if thread.cover != Cover::None || thread.counted.contains(&sample.cpu) {
                first_period = 0;
            }
            thread.counted.push(sample.cpu);
        }
        let halves = u64::from(self.has_half);
        self.has_half = !self.has_half;
        first_period + halves
    }

    /// The same for a sample of any other timer.
    pub fn weigh_early(&mut self, sample: &SampleRecord) -> u64 {
        let is_probe = self.probes.remove(&sample.identifier).is_some();
        // A scout also fires on the thread that it was opened for, which is not its purpose.
        let is_inherited = sample.stream_id != sample.identifier;
        let is_due = is_probe || (is_inherited && self.fired.add(sample.stream_id));
        let Some(thread) = self.threads.get_mut(&sample.tid) else {
            return is_due.into();
        };
        if is_due {
            thread.counted.push(sample.cpu);
            return 1;
        }
        if let Cover::Scout(creator) = thread.cover {
            thread.wasted_samples += 1;
            if thread.wasted_samples >= MOST_WASTED_SAMPLES
                && let Some(scout) = self.scouts.get_mut(&creator)
            {
                scout.expires = Time::ORIGIN;
            }
        }
        0
    }

    /// Opens and closes what is due. Returns the time until more is.
    pub fn tend(&mut self, rings: &Rings) -> Duration {
        let now = clock::now();
        self.replace_old_scouts(rings, now);

        let enough = self.probes.len() + PROBES_AT_A_TIME;
        while self.probes.len() < enough
            && let Some(tid) = self.waiting.pop_front()
        {
            self.open_scout_if_due(rings, tid, SHORT_LIVES_FOR_A_SCOUT);
            self.open_probes(rings, tid);
        }

        for scout in self
            .scouts
            .values_mut()
            .filter(|scout| scout.next_turn <= now)
        {
            let period = self
                .phases
                .next_part_of(self.period)
                .max(SHORTEST_SCOUT_PERIOD);
            for open in &scout.events {
                // This fails only once the thread has ended.
                let _ = open.event.set_period(period.as_nanos() as u64);
            }
            scout.next_turn = now + SCOUT_TURN;
        }

        if !self.waiting.is_empty() {
            return Duration::ZERO;
        }
        let next_turn = self.scouts.values().map(|scout| scout.next_turn).min();
        next_turn.unwrap_or(Time::NEVER).since(now)
    }

    fn has_room_for_events(&self, rings: &Rings) -> bool {
        let processors = rings.processors().len();
        self.probes.len() + (self.scouts.len() + 1) * processors <= self.most_events
    }

    fn open_probes(&mut self, rings: &Rings, tid: Tid) {
        let has_room = self.has_room_for_events(rings);
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        if !has_room || thread.cover != Cover::None {
            return;
        }
        for processor in rings
            .processors()
            .filter(|processor| !thread.counted.contains(processor))
        {
            let part = self.phases.next_part_of(self.period);
            let spec = EventSpec {
                rate: Rate::Period(part.as_nanos() as u64),
                ..self.spec
            };
            // A thread without probes still gets its regular samples.
            for open in rings
                .open_events(spec, tid, |other| other == processor)
                .unwrap_or_default()
            {
                if open.event.enable_for_one_sample().is_ok() {
                    thread.probes.push(open.id);
                    self.probes.insert(open.id, open);
                }
            }
        }
        thread.cover = Cover::Probes;
    }

    fn open_scout_if_due(&mut self, rings: &Rings, tid: Tid, fewest_short_lives: u32) {
        let has_room = self.has_room_for_events(rings) && !self.scouts.contains_key(&tid);
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        // The children of a thread that has inherited a scout inherit that too.
        if !has_room
            || thread.short_lives < fewest_short_lives
            || matches!(thread.cover, Cover::Scout(_))
        {
            return;
        }
        thread.short_lives = 0;
        // Without a scout, the children still get their regular samples.
        if let Ok(scout) = Scout::open(rings, self.spec, tid) {
            self.scouts.insert(tid, scout);
        }
    }

    /// Closing a scout ends all its copies. The threads that have outlived it get probes.
    fn replace_old_scouts(&mut self, rings: &Rings, now: Time) {
        let old = self.scouts.extract_if(|_, scout| scout.expires <= now);
        let creators: Vec<Tid> = old.map(|(creator, _)| creator).collect();
        for creator in creators {
            self.open_scout_if_due(rings, creator, 1);
            for (&tid, thread) in &mut self.threads {
                if thread.cover == Cover::Scout(creator) {
                    thread.cover = Cover::None;
                    self.waiting.push_back(tid);
                }
            }
        }
    }
}
