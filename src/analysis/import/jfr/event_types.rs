//! The JFR event types that hold samples, and what one such event stands for.

use std::time::Duration;

use super::native_memory::amount_of_block;
use super::nesting::Ticks;
use crate::base::Time;
use crate::formats::jfr::vocabulary::{
    ALLOCATION_IN_NEW_TLAB, ALLOCATION_OUTSIDE_TLAB, ALLOCATION_SAMPLE, CLASS, CPU_TIME_SAMPLE,
    DATADOG_ALLOCATION_SAMPLE, DATADOG_CPU_SAMPLE, DATADOG_WALL_SAMPLE, EXECUTION_SAMPLE,
    LIVE_OBJECT, MALLOC, MONITOR_ENTER, NATIVE_METHOD_SAMPLE, OWN_HELD_OBJECT, OWN_HOLDER,
    OWN_UNFREED, STATE_OF_CPU_SAMPLE, THREAD_PARK, THREAD_STATE, WALL_CLOCK_SAMPLE,
};
use crate::formats::jfr::{ChunkClock, ConstantId, FieldPosition, Pools, Record, Type};
use crate::hotspot::locks::lock_behind;
use crate::model::profile::Amount;

/// By default, a report shows the metric of the first type in this list that a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    Execution,
    DatadogCpu,
    CpuTime,
    Wall,
    DatadogWall,
    /// A thread in a native method, whether it runs or waits.
    NativeMethod,
    Allocation,
    DatadogAllocation,
    NewTlab,
    OutsideTlab,
    LiveObject,
    Monitor,
    Park,
    Malloc,
}

impl EventType {
    /// In the order of the variants, since `name` indexes this table.
    pub const BY_NAME: [(&str, Self); 14] = [
        (EXECUTION_SAMPLE, Self::Execution),
        (DATADOG_CPU_SAMPLE, Self::DatadogCpu),
        (CPU_TIME_SAMPLE, Self::CpuTime),
        (WALL_CLOCK_SAMPLE, Self::Wall),
        (DATADOG_WALL_SAMPLE, Self::DatadogWall),
        (NATIVE_METHOD_SAMPLE, Self::NativeMethod),
        (ALLOCATION_SAMPLE, Self::Allocation),
        (DATADOG_ALLOCATION_SAMPLE, Self::DatadogAllocation),
        (ALLOCATION_IN_NEW_TLAB, Self::NewTlab),
        (ALLOCATION_OUTSIDE_TLAB, Self::OutsideTlab),
        (LIVE_OBJECT, Self::LiveObject),
        (MONITOR_ENTER, Self::Monitor),
        (THREAD_PARK, Self::Park),
        (MALLOC, Self::Malloc),
    ];

    pub fn named(name: &str) -> Option<Self> {
        let known = Self::BY_NAME.into_iter().find(|&(known, _)| known == name);
        known.map(|(_, event_type)| event_type)
    }

    /// An event type that only jitprof writes has the fields of one that others write.
    pub fn of(kind: &Type) -> Self {
        let own = match kind.name.as_str() {
            OWN_HOLDER | OWN_HELD_OBJECT => Self::Allocation,
            OWN_UNFREED => Self::Malloc,
            _ => Self::Execution,
        };
        Self::named(&kind.name).unwrap_or(own)
    }

    pub fn name(self) -> &'static str {
        Self::BY_NAME[self as usize].0
    }

    pub fn is_datadogs(self) -> bool {
        matches!(
            self,
            Self::DatadogCpu | Self::DatadogWall | Self::DatadogAllocation
        )
    }
}

/// Which of a type's events are samples of a metric, as their state or their class tells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    All,
    /// Older releases of async-profiler have one type for CPU time and wall-clock time.
    CpuStates,
    WallStates,
    /// A thread that parks on anything but a lock waits for work.
    Locks,
    /// The blocks that no free has matched. [`super::native_memory::Unfreed`] tells those.
    Unfreed,
}

impl Selection {
    pub fn admits(self, pools: &Pools, subject: ConstantId) -> bool {
        let is_of_cpu = || pools.text_of(THREAD_STATE, subject, "name") == STATE_OF_CPU_SAMPLE;
        match self {
            Self::All | Self::Unfreed => true,
            Self::CpuStates => is_of_cpu(),
            Self::WallStates => !is_of_cpu(),
            Self::Locks => lock_behind(&pools.text_of(CLASS, subject, "name")).is_some(),
        }
    }
}

/// Where the events of one type have what we need. The fields differ from release to release.
pub struct Layout {
    pub event_type: EventType,
    start: FieldPosition,
    pub thread: FieldPosition,
    pub stack: FieldPosition,
    /// A thread's state or a class.
    pub subject: FieldPosition,
    /// The field from which the weight is computed.
    measure: FieldPosition,
    object_size: FieldPosition,
    /// When the sampled thing began, and for how long it went on.
    activity: (FieldPosition, FieldPosition),
}

impl Layout {
    pub fn of(kind: &Type) -> Self {
        let event_type = EventType::of(kind);
        let (thread, subject, measure) = match event_type {
            EventType::Execution | EventType::NativeMethod | EventType::Wall => {
                ("sampledThread", "state", "samples")
            }
            EventType::DatadogCpu | EventType::DatadogWall => ("eventThread", "state", "weight"),
            EventType::CpuTime => ("eventThread", "state", "samplingPeriod"),
            EventType::Allocation | EventType::DatadogAllocation => {
                ("eventThread", "objectClass", "weight")
            }
            EventType::NewTlab => ("eventThread", "objectClass", "tlabSize"),
            EventType::OutsideTlab | EventType::LiveObject => {
                ("eventThread", "objectClass", "allocationSize")
            }
            EventType::Monitor => ("eventThread", "monitorClass", "duration"),
            EventType::Park => ("eventThread", "parkedClass", "duration"),
            // It has no subject: the call is the last frame of its stack.
            EventType::Malloc => ("eventThread", "", "size"),
        };
        let (began, lasted) = match event_type {
            EventType::LiveObject => ("allocationTime", "duration"),
            // async-profiler writes one event for all the samples of a thread that has not moved.
            EventType::Wall => ("startTime", "timeSpan"),
            _ => ("startTime", "duration"),
        };
        Self {
            event_type,
            activity: (kind.position_of(began), kind.position_of(lasted)),
            start: kind.position_of("startTime"),
            thread: kind.position_of(thread),
            stack: kind.position_of("stackTrace"),
            subject: kind.position_of(subject),
            measure: kind.position_of(measure),
            object_size: kind.position_of(if event_type == EventType::DatadogAllocation {
                "size"
            } else {
                "allocationSize"
            }),
        }
    }

    /// A wait is dated by its end, as in our own recordings.
    pub fn time_of(&self, event: &Record, clock: &ChunkClock) -> Time {
        let mut ticks = event.number_at(self.start);
        if matches!(self.event_type, EventType::Monitor | EventType::Park) {
            ticks = ticks.wrapping_add_signed(event.number_at(self.measure).cast_signed().max(0));
        }
        clock.time_of(ticks)
    }

    /// A span must cover these ticks for the sample to be in it.
    pub fn ticks_of(&self, event: &Record) -> Ticks {
        Ticks::new(
            event.number_at(self.activity.0),
            event.number_at(self.activity.1),
        )
    }

    /// `wall_interval` is the time that one sample stands for, if the metric is wall-clock time.
    /// `malloc_interval` is the bytes between two samples of native memory.
    pub fn amount_of(
        &self,
        event: &Record,
        clock: &ChunkClock,
        wall_interval: Option<Duration>,
        malloc_interval: u64,
    ) -> Amount {
        let measure = event.number_at(self.measure);
        let microseconds =
            || (clock.duration_of(measure) + Duration::from_nanos(500)).as_micros() as u64;
        let one_sample = |weight, thousandths| Amount {
            samples: 1,
            weight,
            thousandths,
        };
        match self.event_type {
            EventType::Execution
            | EventType::NativeMethod
            | EventType::Wall
            | EventType::DatadogCpu
            | EventType::DatadogWall => {
                let samples = measure.max(1);
                let each = wall_interval.map_or(1, |interval| interval.as_micros() as u64);
                Amount {
                    samples,
                    weight: samples.saturating_mul(each),
                    thousandths: 0,
                }
            }
            EventType::CpuTime => one_sample(microseconds(), 0),
            EventType::Monitor | EventType::Park => one_sample(microseconds(), 1000),
            EventType::Malloc => amount_of_block(measure, malloc_interval),
            EventType::DatadogAllocation => {
                let objects = f64::from(event.float_at(self.measure).unwrap_or(1.0));
                let bytes = objects * event.number_at(self.object_size) as f64;
                one_sample(bytes.round() as u64, (1000.0 * objects).round() as u64)
            }
            EventType::Allocation
            | EventType::NewTlab
            | EventType::OutsideTlab
            | EventType::LiveObject => {
                let bytes = measure.cast_signed().max(0).cast_unsigned();
                let objects = bytes
                    .saturating_mul(1000)
                    .checked_div(event.number_at(self.object_size));
                one_sample(bytes, objects.unwrap_or(0))
            }
        }
    }
}
