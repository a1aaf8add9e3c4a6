//! What a sampler is to measure, how often, and how it takes stacks.

use std::time::Duration;

use crate::formats::perfdata::{
    Counter, EventAttrs, EventSpec, LARGEST_STACK_COPY, OWN_SAMPLE_TYPE, Rate, flag,
};

const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// Our own name for the default event.
const CPU: &str = "cpu";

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
    /// Without a modifier.
    name: String,
    pub counter: Counter,
    pub privilege: Privilege,
}

/// The name of an event that we do not know. perf may.
#[derive(Debug, PartialEq, Eq)]
pub struct UnknownEvent(pub String);

#[derive(Clone, Debug)]
pub struct SamplingPlan {
    /// There is at least one.
    pub events: Vec<PlannedEvent>,
    /// Samples for each second of a thread's time on a processor.
    pub frequency: u32,
    pub stacks: StackCapture,
}

impl SamplingPlan {
    /// Each of `names` may be a list with commas, as for perf.
    pub fn new(
        names: &[String],
        frequency: u32,
        stacks: StackCapture,
    ) -> Result<Self, UnknownEvent> {
        let mut events = Vec::new();
        for list in names {
            for name in list.split(',') {
                let event = PlannedEvent::parse(name).ok_or_else(|| UnknownEvent(list.clone()))?;
                if !events.contains(&event) {
                    events.push(event);
                }
            }
        }
        if events.is_empty() {
            events.extend(PlannedEvent::parse(CPU));
        }
        Ok(Self {
            events,
            frequency,
            stacks,
        })
    }

    /// For whole stacks of the default event.
    pub fn usual(frequency: u32) -> Self {
        let plan = Self::new(&[], frequency, StackCapture::Copies(LARGEST_STACK_COPY));
        plan.expect("the default event is known")
    }

    pub fn has_kernel_frames(&self) -> bool {
        self.events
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
            Rate::Frequency(self.frequency.into())
        };
        let flags = match event.privilege {
            Privilege::Any => 0,
            Privilege::User => {
                flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV | flag::EXCLUDE_CALLCHAIN_KERNEL
            }
            Privilege::Kernel => flag::EXCLUDE_USER | flag::EXCLUDE_HV,
        };
        let sample_stack_user = match self.stacks {
            StackCapture::Chains => 0,
            StackCapture::Copies(size) => size,
        };
        EventSpec {
            flags,
            sample_stack_user,
            ..EventSpec::new(event.counter, rate)
        }
    }

    /// The events of the recording that we write. Their samples have call chains, and no copies.
    pub fn recorded_events(&self) -> EventAttrs {
        let named_spec = |event: &PlannedEvent| {
            let spec = EventSpec {
                sample_type: OWN_SAMPLE_TYPE,
                is_own: true,
                ..self.spec_of(event)
            };
            (event.full_name(), spec)
        };
        let specs: Vec<_> = self.events.iter().map(named_spec).collect();
        EventAttrs::from_specs(&specs).expect("a plan has an event")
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

    /// As perf spells it.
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

    /// Whether it is all of a thread's time on a processor, which a timer can sample too.
    pub fn is_cpu_time(&self) -> bool {
        self.counter.is_clock() && self.privilege == Privilege::Any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_of(asked: &[&str]) -> Result<Vec<String>, UnknownEvent> {
        let asked: Vec<_> = asked.iter().map(ToString::to_string).collect();
        let plan = SamplingPlan::new(&asked, 997, StackCapture::Chains)?;
        Ok(plan.events.iter().map(PlannedEvent::full_name).collect())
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
