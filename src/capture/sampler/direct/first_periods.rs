//! Giving threads that run little their true share of a clock's samples.
//!
//! Each thread has a timer on each processor, which first fires after a whole period there. So what
//! a thread runs after its last sample is never counted, and a thread that runs for less than a
//! period gets no sample at all. We add a second timer, which first fires at some part of a period
//! and covers the start of the thread's time. The regular timer takes over with a sample of half a
//! period, which is on average what will follow its last.
//!
//! The second timer is one of two kinds:
//!
//! - A *probe* is opened for a thread that exists. It fires once, and covers one period.
//! - An *inherited timer* is opened for a thread that keeps starting others, which may have done
//!   their work before they could get probes. The children inherit the timer, and it covers their
//!   first periods (`inherited_weights.rs`). It cannot be stopped after those, so we replace it often.

use super::processors::affinity_of;
use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::access::{kernel_spec, open_idle_event};
use super::inherited_weights::{self, COVERED_PERIODS, InheritedPeriods};
use super::rings::{OpenEvent, Rings};
use crate::base::phases::Phases;
use crate::base::{Tid, Time};
use crate::capture::sampler::SamplingPlan;
use crate::formats::perfdata::{EventId, EventSpec, Rate, SampleRecord, flag};
use crate::model::MetricId;
use crate::sys::clock;
use crate::sys::perf_event::PerfEvent;

/// The most probes and inherited timers that are open at a time, on all processors together.
const MOST_EVENTS: usize = 32_768;
/// The rings fill meanwhile, so we open about this many probes before we read them again.
const PROBES_AT_A_TIME: usize = 32;

/// A thread gets an inherited timer once it has started this many threads, which a JVM does not as
/// it starts.
const CHURN_FOR_INHERITED_TIMER: u32 = 64;
/// A child that has ended counts as this many, since it shows that each task gets a thread.
const CHURN_OF_AN_END: u32 = 16;
/// An inherited timer is replaced after this long, if its thread has had any churn meanwhile.
const INHERITED_TIMER_LIFETIME: Duration = Duration::from_secs(2);
/// An inherited timer's period changes this often, so that its thread's children get many different
/// ones.
const PERIOD_CHANGE_INTERVAL: Duration = Duration::from_millis(3);
/// Once no thread has started for this long, the period changes only this often.
const IDLE_PERIOD_CHANGE_INTERVAL: Duration = Duration::from_millis(50);
/// A thread takes about this long to start. A shorter period would only fill the rings.
const SHORTEST_INHERITED_PERIOD: Duration = Duration::from_micros(50);
/// An inherited timer goes on firing at its period, which would slow down a thread that turns out
/// to be busy. So it is replaced once a thread has had this many samples that we had no use for.
const MOST_WASTED_SAMPLES: u32 = 64;

/// We remember at least this many of the timers that have fired.
const REMEMBERED_TIMERS: usize = 1 << 16;

pub struct FirstPeriods {
    metric: MetricId,
    /// The settings of the regular timer.
    spec: EventSpec,
    period: Duration,
    threads: FxHashMap<Tid, FollowedThread>,
    /// The threads that are to get probes.
    waiting: VecDeque<Tid>,
    probes: FxHashMap<EventId, OpenEvent>,
    /// By the thread that each was opened for.
    inherited: FxHashMap<Tid, InheritedTimer>,
    most_events: usize,
    fired: FiredTimers,
    phases: Phases,
    last_start: Time,
    /// A sample weighs whole periods. This fraction is carried over to the next sample.
    carried: f64,
}

#[derive(Default)]
struct FollowedThread {
    parent: Option<Tid>,
    cover: Cover,
    /// The processors on which the thread's first period has been counted.
    counted: Vec<u32>,
    probes: Vec<EventId>,
    /// The starts and ends of the thread's children since the thread last got an inherited timer.
    churn: u32,
    wasted_samples: u32,
}

/// Where a thread's early samples come from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Cover {
    #[default]
    None,
    Probes,
    /// From the inherited timer of this ancestor.
    Inherited(Tid),
}

struct InheritedTimer {
    events: Vec<OpenEvent>,
    /// Between threads whose events are all the same, the kernel swaps the events in place of
    /// stopping and starting them. The inherited timer would then end with some child, and keep its
    /// last period. This event, which no child inherits, prevents that.
    _mark: PerfEvent,
    opened: Time,
    expires: Time,
    /// When the timer's period last changed.
    period_changed_at: Time,
    periods: InheritedPeriods,
}

impl InheritedTimer {
    fn open(rings: &Rings, regular: EventSpec, creator: Tid) -> nix::Result<Self> {
        let mark = open_idle_event(regular, creator)?;
        let spec = EventSpec {
            flags: regular.flags | flag::INHERIT,
            ..regular
        };
        let events = rings.open_events(spec, creator, affinity_of(creator))?;
        for open in &events {
            open.event.enable()?;
        }
        let opened = clock::now();
        Ok(Self {
            events,
            _mark: mark,
            opened,
            expires: opened + INHERITED_TIMER_LIFETIME,
            period_changed_at: Time::ORIGIN,
            periods: InheritedPeriods::default(),
        })
    }
}

/// The timers that have fired lately. Nothing tells when a timer ends, since the kernel passes
/// timers between threads that have inherited the same events.
#[derive(Default)]
struct FiredTimers {
    recent: FxHashMap<EventId, u32>,
    older: FxHashMap<EventId, u32>,
}

impl FiredTimers {
    /// Counts a sample, and returns how many the timer has had with it.
    fn add(&mut self, timer: EventId) -> u32 {
        if self.recent.len() >= REMEMBERED_TIMERS {
            self.older = std::mem::take(&mut self.recent);
        }
        let earlier = || self.older.get(&timer).copied().unwrap_or(0);
        let count = self.recent.entry(timer).or_insert_with(earlier);
        *count = count.saturating_add(1);
        *count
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
            inherited: FxHashMap::default(),
            most_events: most_events.min(MOST_EVENTS),
            fired: FiredTimers::default(),
            phases: Phases::default(),
            last_start: Time::ORIGIN,
            carried: 0.0,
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
        match cover {
            Cover::Inherited(creator) => {
                if let Some(timer) = self.inherited.get_mut(&creator) {
                    timer.periods.count_inheritor();
                }
            }
            Cover::None | Cover::Probes => self.waiting.push_back(tid),
        }
        self.last_start = self.last_start.max(start);
        self.add_churn(parent, 1);
        self.threads.insert(
            tid,
            FollowedThread {
                parent,
                cover,
                ..FollowedThread::default()
            },
        );
    }

    fn cover_for_child_of(&mut self, parent: Tid, start: Time) -> Cover {
        if self
            .inherited
            .get(&parent)
            .is_some_and(|timer| timer.opened < start)
        {
            return Cover::Inherited(parent);
        }
        // Nothing has told of the start of a command's first thread.
        match self.threads.entry(parent).or_default().cover {
            inherited @ Cover::Inherited(_) => inherited,
            Cover::None | Cover::Probes => Cover::None,
        }
    }

    pub fn note_end(&mut self, tid: Tid) {
        let Some(thread) = self.threads.remove(&tid) else {
            return;
        };
        for probe in &thread.probes {
            self.probes.remove(probe);
        }
        self.add_churn(thread.parent, CHURN_OF_AN_END);
    }

    fn add_churn(&mut self, parent: Option<Tid>, amount: u32) {
        if let Some(tid) = parent
            && let Some(parent) = self.threads.get_mut(&tid)
        {
            let was_below = parent.churn < CHURN_FOR_INHERITED_TIMER;
            parent.churn = parent.churn.saturating_add(amount);
            if was_below && parent.churn >= CHURN_FOR_INHERITED_TIMER {
                self.waiting.push_front(tid);
            }
        }
    }

    /// How many periods a sample of the regular timer stands for.
    pub fn weigh_regular(&mut self, sample: &SampleRecord) -> u64 {
        let number = self.fired.add(sample.stream_id);
        if number > COVERED_PERIODS {
            return 1;
        }
        let mut covered = 0;
        if let Some(thread) = self.threads.get_mut(&sample.tid) {
            let is_counted = thread.counted.contains(&sample.cpu);
            covered = match thread.cover {
                Cover::Inherited(_) => COVERED_PERIODS,
                Cover::Probes => 1,
                Cover::None => is_counted.into(),
            };
            if !is_counted {
                thread.counted.push(sample.cpu);
            }
        }
        let takes_over = number == covered.max(1);
        let own_period = f64::from(number > covered);
        self.whole_periods(own_period + if takes_over { 0.5 } else { 0.0 })
    }

    /// How many periods a sample of a probe or an inherited timer stands for.
    pub fn weigh_early(&mut self, sample: &SampleRecord) -> u64 {
        let is_probe = self.probes.remove(&sample.identifier).is_some();
        // An inherited timer also fires on the thread that it was opened for, which is not its
        // purpose.
        let is_inherited = sample.stream_id != sample.identifier;
        let number = match (is_probe, is_inherited) {
            (true, _) => 1,
            (false, true) => self.fired.add(sample.stream_id),
            (false, false) => return 0,
        };
        let Some(thread) = self.threads.get_mut(&sample.tid) else {
            return (number == 1).into();
        };
        if number == 1 {
            thread.counted.push(sample.cpu);
            return 1;
        }
        let Cover::Inherited(creator) = thread.cover else {
            return 0;
        };
        let period = Duration::from_nanos(sample.period).div_duration_f64(self.period);
        let weight = inherited_weights::weight_of(number, period);
        thread.wasted_samples += u32::from(weight == 0.0);
        if thread.wasted_samples >= MOST_WASTED_SAMPLES
            && let Some(timer) = self.inherited.get_mut(&creator)
        {
            timer.expires = Time::ORIGIN;
        }
        self.whole_periods(weight)
    }

    fn whole_periods(&mut self, periods: f64) -> u64 {
        let sum = self.carried + periods;
        self.carried = sum.fract();
        sum as u64
    }

    /// Opens and closes what is due. Returns the time until more is.
    pub fn poll(&mut self, rings: &Rings) -> Duration {
        let now = clock::now();
        self.replace_old_inherited(rings, now);

        let enough = self.probes.len() + PROBES_AT_A_TIME;
        while self.probes.len() < enough
            && let Some(tid) = self.waiting.pop_front()
        {
            self.open_inherited_if_due(rings, tid, CHURN_FOR_INHERITED_TIMER);
            self.open_probes(rings, tid);
        }

        let interval = if now.since(self.last_start) < IDLE_PERIOD_CHANGE_INTERVAL {
            PERIOD_CHANGE_INTERVAL
        } else {
            IDLE_PERIOD_CHANGE_INTERVAL
        };
        for timer in self
            .inherited
            .values_mut()
            .filter(|timer| timer.period_changed_at + interval <= now)
        {
            let period = timer.periods.draw(&mut self.phases, self.period);
            let period = period.max(SHORTEST_INHERITED_PERIOD);
            for open in &timer.events {
                // Setting the period fails only once the thread has ended.
                let _ = open.event.set_period(period.as_nanos() as u64);
            }
            timer.period_changed_at = now;
        }

        if !self.waiting.is_empty() {
            return Duration::ZERO;
        }
        let next_change = self
            .inherited
            .values()
            .map(|timer| timer.period_changed_at + interval)
            .min();
        next_change.unwrap_or(Time::NEVER).since(now)
    }

    fn has_room_for_events(&self, rings: &Rings) -> bool {
        let processors = rings.processors().len();
        self.probes.len() + (self.inherited.len() + 1) * processors <= self.most_events
    }

    fn open_probes(&mut self, rings: &Rings, tid: Tid) {
        let has_room = self.has_room_for_events(rings);
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        if !has_room || thread.cover != Cover::None {
            return;
        }
        let is_allowed = affinity_of(tid);
        for processor in rings
            .processors()
            .filter(|&processor| is_allowed(processor) && !thread.counted.contains(&processor))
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

    fn open_inherited_if_due(&mut self, rings: &Rings, tid: Tid, least_churn: u32) {
        let has_room = self.has_room_for_events(rings) && !self.inherited.contains_key(&tid);
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        // A thread that has inherited a timer passes that timer on to its own children.
        if !has_room || thread.churn < least_churn || matches!(thread.cover, Cover::Inherited(_)) {
            return;
        }
        thread.churn = 0;
        // Without an inherited timer, the children still get their regular samples.
        if let Ok(timer) = InheritedTimer::open(rings, self.spec, tid) {
            self.inherited.insert(tid, timer);
        }
    }

    /// Closing an inherited timer ends all its copies. The threads that have outlived it get
    /// probes.
    fn replace_old_inherited(&mut self, rings: &Rings, now: Time) {
        let old = self.inherited.extract_if(|_, timer| timer.expires <= now);
        let creators: Vec<Tid> = old.map(|(creator, _)| creator).collect();
        for creator in creators {
            self.open_inherited_if_due(rings, creator, 1);
            for (&tid, thread) in &mut self.threads {
                if thread.cover == Cover::Inherited(creator) {
                    thread.cover = Cover::None;
                    self.waiting.push_back(tid);
                }
            }
        }
    }
}
