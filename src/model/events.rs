//! The events that jitprof has names of its own for. Each is one row of [`EVENTS`], from which flags,
//! reports and stores take all that they know of it.

use super::Unit;

/// An event that the JVM must take part in. Recordings store the variant's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JavaMetric {
    Wall = 0,
    Alloc = 1,
    /// The allocations that were still in use when the recording ended.
    Live = 2,
    Lock = 3,
    /// The time of `Lock`, by the stacks of the threads that held the locks.
    Holders = 4,
    TimeToSafepoint = 5,
    NativeMemory = 6,
    /// The part of `NativeMemory` that had not been freed when the recording ended.
    LiveNativeMemory = 7,
    /// The bytes of `Live`, by the paths from a root to the objects.
    HeapHolders = 8,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    /// `None` for CPU time.
    pub java: Option<JavaMetric>,
    pub name: &'static str,
    pub unit: Unit,
    /// What the last frame of each stack names, if that is no code.
    pub label: &'static str,
    /// The words that follow the total in a report.
    pub meaning: &'static str,
    /// Why a recording may have no samples of the event, and what to do about that.
    pub reason_for_none: &'static str,
    /// The names that pprof has for Go.
    pub pprof: ValueTypes,
    /// `None` if `watch` does not have the event.
    pub in_stores: Option<StoreTypes>,
}

/// What a pprof calls the values of a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ValueTypes {
    /// For the number of objects or waits, if the event has one.
    pub count: Option<&'static str>,
    pub weight: &'static str,
}

/// The names that Pyroscope's Java agent has for an event, and that its pages know.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoreTypes {
    pub name: &'static str,
    pub values: ValueTypes,
    /// The type and the unit of the sampling period.
    pub period: (&'static str, &'static str),
}

const fn values(count: Option<&'static str>, weight: &'static str) -> ValueTypes {
    ValueTypes { count, weight }
}

pub static EVENTS: [Event; 10] = [
    Event {
        java: None,
        name: "cpu",
        unit: Unit::Samples,
        label: "",
        meaning: "of CPU time",
        reason_for_none: "The program was idle. -e wall shows what it waits for",
        pprof: values(None, "cpu"),
        in_stores: Some(StoreTypes {
            name: "process_cpu",
            values: values(None, "cpu"),
            period: ("cpu", "nanoseconds"),
        }),
    },
    Event {
        java: Some(JavaMetric::Wall),
        name: "wall",
        unit: Unit::Microseconds,
        label: "state",
        meaning: "elapsed, summed over threads",
        reason_for_none: "No thread of a JVM was seen. Record for longer",
        pprof: values(None, "wall"),
        in_stores: Some(StoreTypes {
            name: "wall",
            values: values(None, "wall"),
            period: ("wall", "nanoseconds"),
        }),
    },
    Event {
        java: Some(JavaMetric::Alloc),
        name: "alloc",
        unit: Unit::Bytes,
        label: "class",
        meaning: "allocated",
        reason_for_none: "No allocation was sampled. Record for longer, or with a smaller \
                          --alloc-interval",
        pprof: values(Some("alloc_objects"), "alloc_space"),
        in_stores: Some(StoreTypes {
            name: "memory",
            values: values(Some("alloc_in_new_tlab_objects"), "alloc_in_new_tlab_bytes"),
            period: ("space", "bytes"),
        }),
    },
    Event {
        java: Some(JavaMetric::Live),
        name: "alloc:live",
        unit: Unit::Bytes,
        label: "class",
        meaning: "still reachable at the end",
        reason_for_none: "No sampled object was still in use at the end. Record for longer, or \
                          with a smaller --alloc-interval",
        pprof: values(Some("inuse_objects"), "inuse_space"),
        in_stores: None,
    },
    Event {
        java: Some(JavaMetric::Lock),
        name: "lock",
        unit: Unit::Microseconds,
        label: "lock",
        meaning: "spent waiting for locks, summed over threads",
        reason_for_none: "No thread waited for a lock, or none for as long as --lock-threshold. \
                          Use -e wall to see what else they wait for",
        pprof: values(Some("contentions"), "delay"),
        in_stores: Some(StoreTypes {
            name: "mutex",
            values: values(Some("contentions"), "delay"),
            period: ("mutex", "count"),
        }),
    },
    Event {
        java: Some(JavaMetric::Holders),
        name: "holders",
        unit: Unit::Microseconds,
        label: "lock",
        meaning: "that other threads waited for the holders of locks",
        reason_for_none: "No thread was seen to wait for a lock. Use -e wall to see what else they wait for",
        pprof: values(None, "caused_delay"),
        in_stores: Some(StoreTypes {
            name: "holders",
            values: values(None, "caused_delay"),
            period: ("wall", "nanoseconds"),
        }),
    },
    Event {
        java: Some(JavaMetric::TimeToSafepoint),
        name: "ttsp",
        unit: Unit::Microseconds,
        label: "state",
        meaning: "that the JVM waited for threads to reach a safepoint",
        reason_for_none: "The JVM has had no safepoint. Record for longer",
        pprof: values(None, "ttsp"),
        in_stores: Some(StoreTypes {
            name: "ttsp",
            values: values(None, "ttsp"),
            period: ("wall", "nanoseconds"),
        }),
    },
    Event {
        java: Some(JavaMetric::NativeMemory),
        name: "nativemem",
        unit: Unit::Bytes,
        label: "call",
        meaning: "of native memory allocated",
        reason_for_none: "No call of malloc or mmap was sampled. Record for longer, or with a smaller \
                          --nativemem-interval",
        pprof: values(Some("malloc_objects"), "malloc_bytes"),
        in_stores: Some(StoreTypes {
            name: "memory",
            values: values(Some("malloc_objects"), "malloc_bytes"),
            // Pyroscope's parser gives `profiler.Malloc` no period, and that is part of a series' type.
            period: ("", ""),
        }),
    },
    Event {
        java: Some(JavaMetric::LiveNativeMemory),
        name: "nativemem:live",
        unit: Unit::Bytes,
        label: "call",
        meaning: "of native memory not freed at the end",
        reason_for_none: "All native memory that was sampled has been freed. Record for longer, or with a \
                          smaller --nativemem-interval",
        pprof: values(Some("malloc_inuse_objects"), "malloc_inuse_bytes"),
        in_stores: None,
    },
    Event {
        java: Some(JavaMetric::HeapHolders),
        name: "alloc:holders",
        unit: Unit::Bytes,
        label: "class",
        meaning: "still reachable at the end, by what holds it",
        reason_for_none: "No sampled object was still in use at the end. Record for longer, or \
                          with a smaller --alloc-interval",
        pprof: values(Some("held_objects"), "held_space"),
        in_stores: None,
    },
];

impl Event {
    pub const CPU: &'static Self = &EVENTS[0];

    /// The events that `watch` has, which are also those that `-e` offers by name.
    pub fn watched() -> impl Iterator<Item = &'static Self> + Clone {
        EVENTS.iter().filter(|event| event.in_stores.is_some())
    }
}

impl JavaMetric {
    /// The events that `--holders` applies to, each with the event of its holders.
    pub const WITH_HOLDERS: [(Self, Self); 2] =
        [(Self::Live, Self::HeapHolders), (Self::Lock, Self::Holders)];

    pub fn all() -> impl Iterator<Item = Self> {
        EVENTS.iter().filter_map(|event| event.java)
    }

    pub fn by_name(name: &str) -> Option<Self> {
        EVENTS.iter().find(|event| event.name == name)?.java
    }

    pub fn event(self) -> &'static Event {
        let mut events = EVENTS.iter();
        events
            .find(|event| event.java == Some(self))
            .expect("each variant has a row")
    }

    pub fn name(self) -> &'static str {
        self.event().name
    }
}
