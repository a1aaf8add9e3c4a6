//! What a sampler is to measure, how often, and how it takes stacks.

use std::time::Duration;

use crate::base::machine::Machine;
use crate::base::{NANOSECONDS_PER_SECOND, Time};
use crate::formats::perfdata::{
    Counter, EventAttrs, EventSpec, JAVA_SAMPLE_TYPE, LARGEST_STACK_COPY, OWN_SAMPLE_TYPE, Rate,
    flag, metric_of,
};
use crate::model::{Clock, Event, JavaMetric, MetricId, Processor, SourceInfo, WallClockSamples};
use crate::sys::{clock, kernel};

/// Our own name for the default event.
const CPU: &str = "cpu";

const USUAL_HOLDERS_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackCapture {
    /// The kernel follows frame pointers.
    Chains,
    /// At most this many bytes of the stack are copied, and unwound.
    Copies(u32),
}

/// Where an event counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    Any,
    User,
    Kernel,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedEvent {
    /// The event's name, without a modifier.
    name: String,
    pub counter: Counter,
    pub privilege: Privilege,
}

/// The name of an event that we do not know. perf may.
#[derive(Debug, PartialEq, Eq)]
pub struct UnknownEvent(pub String);

/// How the events that come from the JVM are to be taken. Setting an option also asks for its
/// event.
#[derive(Clone, Debug, Default)]
pub struct JavaSettings {
    pub allocation_interval: Option<u32>,
    pub native_memory_interval: Option<u32>,
    /// For whichever of the two kinds of memory is asked for, or else for the Java heap.
    pub is_live: bool,
    pub lock_threshold: Option<Duration>,
    pub virtual_threads: bool,
    /// Those of locks, of live objects, or of both if both are recorded. Alone, it asks for locks.
    pub holders: bool,
    pub holders_pause: Option<Duration>,
    /// The spans of OpenTelemetry and of our Java library.
    pub spans: bool,
    /// The methods whose calls are spans.
    pub traced: Vec<String>,
}

impl JavaSettings {
    pub fn has_spans(&self) -> bool {
        self.spans || !self.traced.is_empty()
    }

    fn implied_names<'a>(&self, names: &[String]) -> impl Iterator<Item = &'a str> + use<'a> {
        let native = self
            .native_memory_interval
            .map(|_| JavaMetric::NativeMemory);
        let mut single_names = names.iter().flat_map(|list| list.split(','));
        let has_native = native.is_some()
            || single_names.any(|name| name.starts_with(JavaMetric::NativeMemory.name()));
        let wants_alloc =
            self.allocation_interval.is_some() || (self.is_live && (self.holders || !has_native));
        let alloc = wants_alloc.then_some(JavaMetric::Alloc);
        let wants_lock = self.lock_threshold.is_some() || (self.holders && !self.is_live);
        let lock = wants_lock.then_some(JavaMetric::Lock);
        alloc
            .into_iter()
            .chain(native)
            .chain(lock)
            .map(|metric| metric.name())
    }

    /// Whether these settings, or any of these names, ask for what only the agent can give.
    pub fn needs_agent(&self, names: &[String]) -> bool {
        let mut single_names = names
            .iter()
            .flat_map(|list| list.split(','))
            .chain(self.implied_names(names));
        self.virtual_threads
            || self.has_spans()
            || single_names.any(|name| JavaMetric::by_name(name).is_some())
    }
}

/// An event of the recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordedEvent {
    /// An event of the kernel or the timer sampler, by its position in [`SamplingPlan::events`].
    Sampled(MetricId),
    Java(JavaMetric),
}

#[derive(Clone, Debug)]
pub struct SamplingPlan {
    /// What the kernel or the timer samples. Empty if all wanted events come from the JVM.
    pub events: Vec<PlannedEvent>,
    /// The recording's events, in the user's order. There is at least one.
    pub recorded: Vec<RecordedEvent>,
    pub java: JavaSettings,
    /// Samples for each second of a thread's time on a processor.
    pub frequency: u32,
    pub stacks: StackCapture,
    /// The timer takes the samples, and not the kernel.
    pub is_for_timer: bool,
    /// Sampling goes on for days, so it is to cost next to nothing while the JVMs are idle.
    pub is_continuous: bool,
}

impl SamplingPlan {
    /// Each of `names` may be a list with commas, as for perf.
    pub fn new(
        names: &[String],
        java: JavaSettings,
        frequency: u32,
        stacks: StackCapture,
    ) -> Result<Self, UnknownEvent> {
        let implied = java.implied_names(names);
        let mut plan = Self {
            events: Vec::new(),
            recorded: Vec::new(),
            java,
            frequency,
            stacks,
            is_for_timer: false,
            is_continuous: false,
        };
        for list in names.iter().map(String::as_str).chain(implied) {
            for name in list.split(',') {
                plan.add(name)
                    .ok_or_else(|| UnknownEvent(list.to_owned()))?;
            }
        }
        for (metric, holders) in JavaMetric::WITH_HOLDERS {
            if plan.java.holders && plan.has(metric) {
                plan.add(holders.name());
            }
        }
        // A request is slow by the clock on the wall.
        if names.is_empty() && plan.java.has_spans() {
            plan.add(JavaMetric::Wall.name());
        } else if plan.recorded.is_empty() {
            plan.add(CPU);
        }
        // A thread that runs cannot be read from outside, so its stacks are those of its CPU time.
        if plan.needs_running_stacks() && !plan.events.iter().any(PlannedEvent::is_cpu_time) {
            plan.events.extend(PlannedEvent::parse(CPU));
        }
        Ok(plan)
    }

    /// `None` if we do not know the name.
    fn add(&mut self, name: &str) -> Option<()> {
        let recorded = match JavaMetric::by_name(name) {
            Some(JavaMetric::Alloc) if self.java.is_live => RecordedEvent::Java(JavaMetric::Live),
            Some(JavaMetric::NativeMemory) if self.java.is_live => {
                RecordedEvent::Java(JavaMetric::LiveNativeMemory)
            }
            Some(metric @ JavaMetric::HeapHolders) => {
                self.add(JavaMetric::Live.name());
                RecordedEvent::Java(metric)
            }
            Some(metric) => RecordedEvent::Java(metric),
            None => {
                let event = PlannedEvent::parse(name)?;
                if self.events.contains(&event) {
                    return Some(());
                }
                self.events.push(event);
                RecordedEvent::Sampled((self.events.len() - 1).into())
            }
        };
        if !self.recorded.contains(&recorded) {
            self.recorded.push(recorded);
        }
        Some(())
    }

    pub fn knows(event: &str) -> bool {
        JavaMetric::by_name(event).is_some() || PlannedEvent::parse(event).is_some()
    }

    /// The names of all known events, our own first.
    pub fn event_names() -> Vec<String> {
        let own = Event::watched().map(|event| event.name.to_owned());
        own.chain(Counter::names()).collect()
    }

    /// A plan for whole stacks of the default event.
    pub fn usual(frequency: u32) -> Self {
        let stacks = StackCapture::Copies(LARGEST_STACK_COPY);
        Self::new(&[], JavaSettings::default(), frequency, stacks)
            .expect("the default event is known")
    }

    pub fn has(&self, metric: JavaMetric) -> bool {
        self.recorded.contains(&RecordedEvent::Java(metric))
    }

    fn needs_running_stacks(&self) -> bool {
        self.has(JavaMetric::Wall) || self.has(JavaMetric::TimeToSafepoint)
    }

    pub fn has_allocations(&self) -> bool {
        self.has(JavaMetric::Alloc) || self.has(JavaMetric::Live)
    }

    /// How long the search for what holds the live objects may stop a JVM, if there is to be one.
    pub fn holders_pause(&self) -> Option<Duration> {
        let pause = self.java.holders_pause.unwrap_or(USUAL_HOLDERS_PAUSE);
        self.has(JavaMetric::HeapHolders).then_some(pause)
    }

    pub fn drop_allocations(&mut self) {
        self.recorded.retain(|event| {
            !matches!(
                event,
                RecordedEvent::Java(JavaMetric::Alloc | JavaMetric::Live | JavaMetric::HeapHolders)
            )
        });
    }

    /// The sampled event whose stacks stand for the time that threads run.
    pub(super) fn cpu_event(&self) -> Option<MetricId> {
        let is_candidate =
            |event: &PlannedEvent| event.counter.is_clock() && event.privilege != Privilege::Kernel;
        let position = self.events.iter().position(PlannedEvent::is_cpu_time);
        position
            .or_else(|| self.events.iter().position(is_candidate))
            .map(MetricId::from)
    }

    /// What the stream must know of the samplers before their first sample.
    pub fn info(&self) -> SourceInfo {
        let clock = self.cpu_event().filter(|_| self.needs_running_stacks());
        SourceInfo {
            metrics: self.recorded_events().all().iter().map(metric_of).collect(),
            span: Time::ORIGIN..Time::NEVER,
            processor: Processor::Known(Machine::HOST),
            clock: Clock {
                is_monotonic: true,
                origin_date: Some(clock::origin_date()),
                from_cycles: None,
            },
            is_from_this_kernel: true,
            is_own: true,
            kernel_start: kernel::code_start(),
            wall_clock: clock.map(|position| WallClockSamples {
                metric: self.metric_of_sampled(position),
                period: self.period(),
            }),
        }
    }

    /// A sampler numbers its events by their positions in `events`, and a recording by `recorded`.
    pub(super) fn metric_of_sampled(&self, position: MetricId) -> MetricId {
        let sampled = RecordedEvent::Sampled(position);
        let recorded = self.recorded.iter().position(|&event| event == sampled);
        recorded.unwrap_or(self.recorded.len()).into()
    }

    /// The metric that samples of native memory come with, if any is wanted.
    pub(super) fn native_memory_metric(&self) -> Option<MetricId> {
        let is_native = |event: &RecordedEvent| {
            matches!(
                event,
                RecordedEvent::Java(JavaMetric::NativeMemory | JavaMetric::LiveNativeMemory)
            )
        };
        self.recorded.iter().position(is_native).map(MetricId::from)
    }

    pub fn has_kernel_frames(&self) -> bool {
        !self.is_for_timer
            && self
                .events
                .iter()
                .any(|event| event.privilege != Privilege::User)
    }

    /// The time between two samples of a clock.
    pub fn period(&self) -> Duration {
        Duration::from_nanos((NANOSECONDS_PER_SECOND / u64::from(self.frequency)).max(1))
    }

    /// What both the kernel and a recording are told of an event.
    pub(super) fn spec_of(&self, event: &PlannedEvent) -> EventSpec {
        let rate = if event.counter.is_clock() {
            Rate::Period(self.period().as_nanos() as u64)
        } else {
            let fixed = event.counter.fixed_period(self.frequency);
            fixed.map_or(Rate::Frequency(self.frequency.into()), Rate::Period)
        };
        let flags = match event.privilege {
            Privilege::Any if self.is_for_timer => flag::EXCLUDE_CALLCHAIN_KERNEL,
            Privilege::Any => 0,
            Privilege::User => {
                flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV | flag::EXCLUDE_CALLCHAIN_KERNEL
            }
            Privilege::Kernel => flag::EXCLUDE_USER | flag::EXCLUDE_HV,
        };
        EventSpec {
            flags,
            sample_stack_user: self.copy_size(),
            ..EventSpec::new(event.counter, rate)
        }
    }

    /// The events of the recording that we write. Their samples have call chains, and no copies.
    pub fn recorded_events(&self) -> EventAttrs {
        let specs: Vec<_> = self
            .recorded
            .iter()
            .map(|&event| self.named_spec(event))
            .collect();
        EventAttrs::from_specs(&specs).expect("a plan has an event")
    }

    fn named_spec(&self, event: RecordedEvent) -> (String, EventSpec) {
        match event {
            RecordedEvent::Sampled(position) => {
                let event = &self.events[usize::from(position)];
                let spec = EventSpec {
                    sample_type: if self.java.has_spans() {
                        JAVA_SAMPLE_TYPE
                    } else {
                        OWN_SAMPLE_TYPE
                    },
                    is_own: true,
                    ..self.spec_of(event)
                };
                (event.full_name(), spec)
            }
            RecordedEvent::Java(metric) => {
                let spec = EventSpec {
                    sample_type: JAVA_SAMPLE_TYPE,
                    sample_stack_user: if matches!(
                        metric,
                        JavaMetric::Wall | JavaMetric::TimeToSafepoint
                    ) {
                        self.copy_size()
                    } else {
                        0
                    },
                    is_own: true,
                    ..EventSpec::new(Counter::of_java(metric), Rate::Period(1))
                };
                (metric.name().to_owned(), spec)
            }
        }
    }

    fn copy_size(&self) -> u32 {
        match self.stacks {
            StackCapture::Chains => 0,
            StackCapture::Copies(size) => size,
        }
    }
}

impl PlannedEvent {
    fn parse(text: &str) -> Option<Self> {
        let (name, modifiers) = text.split_once(':').unwrap_or((text, ""));
        let name = if name == CPU { "cpu-clock" } else { name };
        Some(Self {
            name: name.to_owned(),
            counter: Counter::by_name(name)?,
            privilege: match modifiers {
                "" | "uk" | "ku" => Privilege::Any,
                "u" => Privilege::User,
                "k" => Privilege::Kernel,
                _ => return None,
            },
        })
    }

    /// The name with its modifier, as perf spells it.
    pub fn full_name(&self) -> String {
        let modifier = match self.privilege {
            Privilege::Any => "",
            Privilege::User => ":u",
            Privilege::Kernel => ":k",
        };
        format!("{}{modifier}", self.name)
    }

    /// Whether all its samples would be taken in the kernel.
    pub fn needs_kernel(&self) -> bool {
        let name = self.counter.usual_name();
        self.privilege == Privilege::Kernel
            || matches!(&*name, "context-switches" | "cpu-migrations")
    }

    /// Whether the event counts all of a thread's time on a processor, which a timer can sample
    /// too.
    pub fn is_cpu_time(&self) -> bool {
        self.counter.is_clock() && self.privilege == Privilege::Any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_of(asked: &[&str]) -> Result<Vec<String>, UnknownEvent> {
        let asked: Vec<_> = asked.iter().map(ToString::to_string).collect();
        let plan = SamplingPlan::new(&asked, JavaSettings::default(), 997, StackCapture::Chains)?;
        Ok(plan.events.iter().map(PlannedEvent::full_name).collect())
    }

    /// The events of the recording, and how many the kernel or the timer must sample for them.
    fn recorded(asked: &[&str], java: JavaSettings) -> (String, usize) {
        let asked: Vec<_> = asked.iter().map(ToString::to_string).collect();
        let plan = SamplingPlan::new(&asked, java, 997, StackCapture::Chains).unwrap();
        let events = plan.recorded_events();
        let names: Vec<_> = events.all().iter().map(|event| &*event.name).collect();
        (names.join(" "), plan.events.len())
    }

    #[test]
    fn samples_only_what_the_events_need() {
        let usual = JavaSettings::default();
        assert_eq!(
            recorded(&["lock,cpu", "lock"], usual.clone()),
            ("lock cpu-clock".into(), 1)
        );
        assert_eq!(recorded(&["alloc"], usual.clone()), ("alloc".into(), 0));
        assert_eq!(recorded(&["wall"], usual.clone()), ("wall".into(), 1));
        assert_eq!(
            recorded(&["wall,cpu"], usual.clone()),
            ("wall cpu-clock".into(), 1)
        );

        let live = JavaSettings {
            is_live: true,
            ..usual
        };
        assert_eq!(recorded(&[], live.clone()), ("alloc:live".into(), 0));
        assert_eq!(
            recorded(&["cpu,alloc"], live.clone()),
            ("cpu-clock alloc:live".into(), 1)
        );
        let held = JavaSettings {
            holders: true,
            ..live
        };
        assert_eq!(recorded(&[], held.clone()).0, "alloc:live alloc:holders");
        let both = "lock alloc:live alloc:holders holders";
        assert_eq!(recorded(&["lock"], held).0, both);
    }

    #[test]
    fn takes_the_usual_names_and_leaves_the_rest_to_perf() {
        assert_eq!(names_of(&[]).unwrap(), ["cpu-clock"]);
        assert_eq!(
            names_of(&["cpu,cycles:u", "cpu-clock", "LLC-load-misses", "r1a8:k"]).unwrap(),
            ["cpu-clock", "cycles:u", "LLC-load-misses", "r1a8:k"]
        );
        for name in [
            "cycles:P",
            "sched:sched_switch",
            "cpu/event=1,umask=2/",
            "{cycles,branches}",
            "",
        ] {
            assert_eq!(names_of(&[name]), Err(UnknownEvent(name.to_owned())));
        }
    }

    /// The numbers are those that `perf stat -vv` prints for these names.
    #[test]
    fn names_stand_for_the_counters_that_they_do_in_perf() {
        for (name, kind, config) in [
            ("branch-misses", 0, 5),
            ("major-faults", 1, 6),
            ("L1-dcache-load-misses", 3, 0x10000),
            ("dTLB-stores", 3, 0x103),
            ("r1a8", 4, 0x1a8),
        ] {
            let counter = PlannedEvent::parse(name).unwrap().counter;
            assert_eq!(counter, Counter { kind, config });
            assert_eq!(counter.usual_name(), name);
        }
    }
}
