//! What an event counts, and perf's names for the counters that every kernel knows.

use perf_event_open_sys::bindings as kernel;

use crate::model::JavaMetric;

/// The `type` of our own events. The kernel counts its types up from 0.
const JAVA_TYPE: u32 = 0x6a70;

/// For a generic hardware counter, the bits of `config` from this one on name a kind of core.
const PERF_PMU_TYPE_SHIFT: u32 = 32;

/// The `type` and `config` of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub kind: u32,
    pub config: u64,
}

/// Each counter's usual name comes before its others.
const HARDWARE: &[(&str, u32)] = &[
    ("cycles", kernel::PERF_COUNT_HW_CPU_CYCLES),
    ("cpu-cycles", kernel::PERF_COUNT_HW_CPU_CYCLES),
    ("instructions", kernel::PERF_COUNT_HW_INSTRUCTIONS),
    ("cache-references", kernel::PERF_COUNT_HW_CACHE_REFERENCES),
    ("cache-misses", kernel::PERF_COUNT_HW_CACHE_MISSES),
    ("branches", kernel::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    (
        "branch-instructions",
        kernel::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
    ),
    ("branch-misses", kernel::PERF_COUNT_HW_BRANCH_MISSES),
    ("bus-cycles", kernel::PERF_COUNT_HW_BUS_CYCLES),
    (
        "stalled-cycles-frontend",
        kernel::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
    ),
    (
        "stalled-cycles-backend",
        kernel::PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
    ),
    ("ref-cycles", kernel::PERF_COUNT_HW_REF_CPU_CYCLES),
];

const SOFTWARE: &[(&str, u32)] = &[
    ("cpu-clock", kernel::PERF_COUNT_SW_CPU_CLOCK),
    ("task-clock", kernel::PERF_COUNT_SW_TASK_CLOCK),
    ("page-faults", kernel::PERF_COUNT_SW_PAGE_FAULTS),
    ("faults", kernel::PERF_COUNT_SW_PAGE_FAULTS),
    ("minor-faults", kernel::PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ("major-faults", kernel::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    ("context-switches", kernel::PERF_COUNT_SW_CONTEXT_SWITCHES),
    ("cs", kernel::PERF_COUNT_SW_CONTEXT_SWITCHES),
    ("cpu-migrations", kernel::PERF_COUNT_SW_CPU_MIGRATIONS),
    ("migrations", kernel::PERF_COUNT_SW_CPU_MIGRATIONS),
    ("alignment-faults", kernel::PERF_COUNT_SW_ALIGNMENT_FAULTS),
    ("emulation-faults", kernel::PERF_COUNT_SW_EMULATION_FAULTS),
];

const FREQUENT_OCCURRENCES: &[u32] = &[
    kernel::PERF_COUNT_SW_PAGE_FAULTS,
    kernel::PERF_COUNT_SW_PAGE_FAULTS_MIN,
    kernel::PERF_COUNT_SW_CONTEXT_SWITCHES,
];
const RARE_OCCURRENCES: &[u32] = &[
    kernel::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
    kernel::PERF_COUNT_SW_CPU_MIGRATIONS,
    kernel::PERF_COUNT_SW_ALIGNMENT_FAULTS,
    kernel::PERF_COUNT_SW_EMULATION_FAULTS,
];
/// A thread with this many of the frequent occurrences in a second is sampled at the wanted frequency.
const BUSY_THREADS_OCCURRENCES: u32 = 16_000;

const CACHES: &[(&str, u32)] = &[
    ("L1-dcache", kernel::PERF_COUNT_HW_CACHE_L1D),
    ("L1-icache", kernel::PERF_COUNT_HW_CACHE_L1I),
    ("LLC", kernel::PERF_COUNT_HW_CACHE_LL),
    ("dTLB", kernel::PERF_COUNT_HW_CACHE_DTLB),
    ("iTLB", kernel::PERF_COUNT_HW_CACHE_ITLB),
    ("branch", kernel::PERF_COUNT_HW_CACHE_BPU),
    ("node", kernel::PERF_COUNT_HW_CACHE_NODE),
];

// A cache's counter has the cache in its lowest byte, and these in the next two.
const READ: u32 = kernel::PERF_COUNT_HW_CACHE_OP_READ << 8;
const WRITE: u32 = kernel::PERF_COUNT_HW_CACHE_OP_WRITE << 8;
const PREFETCH: u32 = kernel::PERF_COUNT_HW_CACHE_OP_PREFETCH << 8;
const MISS: u32 = kernel::PERF_COUNT_HW_CACHE_RESULT_MISS << 16;

const CACHE_OPERATIONS: &[(&str, u32)] = &[
    ("loads", READ),
    ("load-misses", READ | MISS),
    ("stores", WRITE),
    ("store-misses", WRITE | MISS),
    ("prefetches", PREFETCH),
    ("prefetch-misses", PREFETCH | MISS),
];

impl Counter {
    pub const CPU_CLOCK: Self =
        Self::new(kernel::PERF_TYPE_SOFTWARE, kernel::PERF_COUNT_SW_CPU_CLOCK);
    const TASK_CLOCK: Self =
        Self::new(kernel::PERF_TYPE_SOFTWARE, kernel::PERF_COUNT_SW_TASK_CLOCK);
    /// An event that counts nothing.
    pub const DUMMY: Self = Self::new(kernel::PERF_TYPE_SOFTWARE, kernel::PERF_COUNT_SW_DUMMY);
    /// An event whose samples a BPF program writes.
    pub(super) const BPF_OUTPUT: Self =
        Self::new(kernel::PERF_TYPE_SOFTWARE, kernel::PERF_COUNT_SW_BPF_OUTPUT);

    const fn new(kind: u32, config: u32) -> Self {
        Self {
            kind,
            config: config as u64,
        }
    }

    /// Takes a usual name, or `r` and a processor's own number in hex.
    pub fn by_name(wanted: &str) -> Option<Self> {
        if let Some((_, counter)) = named_counters().find(|(name, _)| name == wanted) {
            return Some(counter);
        }
        Some(Self {
            kind: kernel::PERF_TYPE_RAW,
            config: u64::from_str_radix(wanted.strip_prefix('r')?, 16).ok()?,
        })
    }

    pub fn names() -> impl Iterator<Item = String> {
        named_counters().map(|(name, _)| name)
    }

    pub fn of_java(metric: JavaMetric) -> Self {
        Self::new(JAVA_TYPE, metric as u32)
    }

    pub fn java_metric(self) -> Option<JavaMetric> {
        JavaMetric::all().find(|&metric| Self::of_java(metric) == self)
    }

    pub fn usual_name(self) -> String {
        if let Some(metric) = self.java_metric() {
            return metric.name().to_owned();
        }
        let on_any_core = self.on_any_core();
        let Self { kind, config } = on_any_core;
        match named_counters().find(|&(_, counter)| counter == on_any_core) {
            Some((name, _)) => name,
            None if self == Self::DUMMY => "dummy".to_owned(),
            None if self == Self::BPF_OUTPUT => "bpf-output".to_owned(),
            None if kind == kernel::PERF_TYPE_RAW => format!("r{config:x}"),
            None => format!("event-{kind}-{config:#x}"),
        }
    }

    /// On a hybrid processor, the number of the kind of core that counts it.
    pub fn pmu_type(self) -> Option<u32> {
        let is_generic = matches!(
            self.kind,
            kernel::PERF_TYPE_HARDWARE | kernel::PERF_TYPE_HW_CACHE
        );
        let pmu_type = (self.config >> PERF_PMU_TYPE_SHIFT) as u32;
        (is_generic && pmu_type != 0).then_some(pmu_type)
    }

    fn on_any_core(self) -> Self {
        match self.pmu_type() {
            Some(_) => Self::new(self.kind, self.config as u32),
            None => self,
        }
    }

    /// Whether it counts the nanoseconds that a thread spends on a processor.
    pub fn is_clock(self) -> bool {
        self == Self::CPU_CLOCK || self == Self::TASK_CLOCK
    }

    /// How many occurrences each sample is to stand for, in place of a frequency. `None` unless the kernel
    /// counts occurrences. Those come in bursts, in which the period that it tunes overshoots so far
    /// that one sample gets a third of a JVM's start.
    pub fn fixed_period(self, frequency: u32) -> Option<u64> {
        if self.is_software_among(FREQUENT_OCCURRENCES) {
            // An even period would meet the same one of two places that take turns.
            Some(u64::from(BUSY_THREADS_OCCURRENCES / frequency.max(1)) | 1)
        } else {
            self.is_software_among(RARE_OCCURRENCES).then_some(1)
        }
    }

    /// Whether the kernel counts how often something happens.
    pub fn counts_occurrences(self) -> bool {
        self.is_software_among(FREQUENT_OCCURRENCES) || self.is_software_among(RARE_OCCURRENCES)
    }

    fn is_software_among(self, configs: &[u32]) -> bool {
        self.is_software() && u32::try_from(self.config).is_ok_and(|own| configs.contains(&own))
    }

    /// Whether the kernel counts it, with no help from the processor.
    pub fn is_software(self) -> bool {
        self.kind == kernel::PERF_TYPE_SOFTWARE
    }
}

fn named_counters() -> impl Iterator<Item = (String, Counter)> {
    let mut all = Vec::new();
    for (kind, counters) in [
        (kernel::PERF_TYPE_HARDWARE, HARDWARE),
        (kernel::PERF_TYPE_SOFTWARE, SOFTWARE),
    ] {
        for &(name, config) in counters {
            all.push((name.to_owned(), Counter::new(kind, config)));
        }
    }
    for (cache_name, cache) in CACHES {
        for (operation_name, operation) in CACHE_OPERATIONS {
            let counter = Counter::new(kernel::PERF_TYPE_HW_CACHE, cache | operation);
            all.push((format!("{cache_name}-{operation_name}"), counter));
        }
    }
    all.into_iter()
}
