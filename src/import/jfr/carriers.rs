//! The types of event that carry samples, and what one such event stands for.

use std::time::Duration;

use crate::formats::jfr::vocabulary::{
    ALLOCATION_IN_NEW_TLAB, ALLOCATION_OUTSIDE_TLAB, ALLOCATION_SAMPLE, CPU_TIME_SAMPLE,
    EXECUTION_SAMPLE, LIVE_OBJECT, MONITOR_ENTER, NATIVE_METHOD_SAMPLE, THREAD_PARK,
    WALL_CLOCK_SAMPLE,
};
use crate::formats::jfr::{ChunkClock, FieldPosition, Record, Type};
use crate::profile::Amount;

/// A report shows the metric of the earliest of these that a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Execution,
    CpuTime,
    Wall,
    /// A thread in a native method, whether it runs or waits.
    NativeMethod,
    Allocation,
    NewTlab,
    OutsideTlab,
    Live,
    Monitor,
    Park,
}

impl Carrier {
    pub const BY_NAME: [(&str, Self); 10] = [
        (EXECUTION_SAMPLE, Self::Execution),
        (CPU_TIME_SAMPLE, Self::CpuTime),
        (WALL_CLOCK_SAMPLE, Self::Wall),
        (NATIVE_METHOD_SAMPLE, Self::NativeMethod),
        (ALLOCATION_SAMPLE, Self::Allocation),
        (ALLOCATION_IN_NEW_TLAB, Self::NewTlab),
        (ALLOCATION_OUTSIDE_TLAB, Self::OutsideTlab),
        (LIVE_OBJECT, Self::Live),
        (MONITOR_ENTER, Self::Monitor),
        (THREAD_PARK, Self::Park),
    ];

    /// Our own further types have the fields of an execution sample.
    pub fn of(kind: &Type) -> Self {
        let known = Self::BY_NAME
            .into_iter()
            .find(|&(name, _)| name == kind.name);
        known.map_or(Self::Execution, |(_, carrier)| carrier)
    }
}

/// Where the events of one type have what we need. The fields differ from release to release.
pub struct Layout {
    pub carrier: Carrier,
    pub time: FieldPosition,
    pub thread: FieldPosition,
    pub stack: FieldPosition,
    /// A thread's state or a class.
    pub subject: FieldPosition,
    /// What the weight comes from.
    measure: FieldPosition,
    object_size: FieldPosition,
}

impl Layout {
    pub fn of(kind: &Type) -> Self {
        let carrier = Carrier::of(kind);
        let (thread, subject, measure) = match carrier {
            Carrier::Execution | Carrier::NativeMethod | Carrier::Wall => {
                ("sampledThread", "state", "samples")
            }
            Carrier::CpuTime => ("eventThread", "state", "samplingPeriod"),
            Carrier::Allocation => ("eventThread", "objectClass", "weight"),
            Carrier::NewTlab => ("eventThread", "objectClass", "tlabSize"),
            Carrier::OutsideTlab | Carrier::Live => {
                ("eventThread", "objectClass", "allocationSize")
            }
            Carrier::Monitor => ("eventThread", "monitorClass", "duration"),
            Carrier::Park => ("eventThread", "parkedClass", "duration"),
        };
        Self {
            carrier,
            time: kind.position_of("startTime"),
            thread: kind.position_of(thread),
            stack: kind.position_of("stackTrace"),
            subject: kind.position_of(subject),
            measure: kind.position_of(measure),
            object_size: kind.position_of("allocationSize"),
        }
    }

    /// `wall_interval` is `None` unless the event is a sample of wall-clock time.
    pub fn amount_of(
        &self,
        event: &Record,
        clock: &ChunkClock,
        wall_interval: Option<Duration>,
    ) -> Amount {
        let measure = event.number_at(self.measure);
        let microseconds =
            || (clock.duration_of(measure) + Duration::from_nanos(500)).as_micros() as u64;
        let one_sample = |weight, thousandths| Amount {
            samples: 1,
            weight,
            thousandths,
        };
        match self.carrier {
            Carrier::Execution | Carrier::NativeMethod | Carrier::Wall => {
                let samples = measure.max(1);
                let each = wall_interval.map_or(1, |interval| interval.as_micros() as u64);
                Amount {
                    samples,
                    weight: samples.saturating_mul(each),
                    thousandths: 0,
                }
            }
            Carrier::CpuTime => one_sample(microseconds(), 0),
            Carrier::Monitor | Carrier::Park => one_sample(microseconds(), 1000),
            Carrier::Allocation | Carrier::NewTlab | Carrier::OutsideTlab | Carrier::Live => {
                let bytes = measure.cast_signed().max(0).cast_unsigned();
                let objects = bytes
                    .saturating_mul(1000)
                    .checked_div(event.number_at(self.object_size));
                one_sample(bytes, objects.unwrap_or(0))
            }
        }
    }
}
