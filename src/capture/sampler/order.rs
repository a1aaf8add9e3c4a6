//! What a plan asks of the agent in each JVM.

use std::time::Duration;

use super::SamplingPlan;
use crate::formats::protocol::sampling::{AllocationConfig, JavaEventConfig, NativeMemoryConfig};
use crate::model::{JavaEventKind, JavaMetric, JvmUpdate, UpdateContent};

const USUAL_ALLOCATION_INTERVAL: u32 = 512 << 10;
/// Native memory is allocated far more slowly than the Java heap, so a leak needs a finer interval.
const USUAL_NATIVE_MEMORY: NativeMemoryConfig = NativeMemoryConfig {
    interval: 64 << 10,
    highest_rate: Some(1000),
    follows_blocks: true,
    round: Duration::from_millis(20),
};
const CONTINUOUS_NATIVE_MEMORY: NativeMemoryConfig = NativeMemoryConfig {
    interval: 512 << 10,
    highest_rate: Some(100),
    follows_blocks: false,
    round: Duration::from_millis(100),
};
/// The mean time between two samplings of the virtual threads that are on no carrier.
const UNMOUNTED_INTERVAL: Duration = Duration::from_millis(25);
const CONTINUOUS_UNMOUNTED_INTERVAL: Duration = Duration::from_millis(100);

impl SamplingPlan {
    pub(super) fn native_memory_config(&self) -> Option<NativeMemoryConfig> {
        self.native_memory_metric()?;
        let usual = if self.is_continuous {
            CONTINUOUS_NATIVE_MEMORY
        } else {
            USUAL_NATIVE_MEMORY
        };
        Some(
            self.java
                .native_memory_interval
                .map_or(usual, |interval| NativeMemoryConfig {
                    interval,
                    highest_rate: None,
                    ..usual
                }),
        )
    }

    /// An agent that serves several recordings sends each of them what any of them wants.
    pub(super) fn wants(&self, update: &JvmUpdate) -> bool {
        let UpdateContent::Event(event) = &update.content else {
            return true;
        };
        match event.kind {
            JavaEventKind::Allocation { .. } => self.has_allocations(),
            JavaEventKind::Wait { duration, .. } => {
                self.has(JavaMetric::Lock) && Some(duration) >= self.java.lock_threshold
            }
            JavaEventKind::Holding { .. } => self.has(JavaMetric::Holders),
            JavaEventKind::Unmounted { .. } => self.has(JavaMetric::Wall),
            JavaEventKind::Deadlocked { .. } | JavaEventKind::Mount | JavaEventKind::Unmount => {
                true
            }
        }
    }

    pub fn java_event_config(&self) -> JavaEventConfig {
        let allocations = AllocationConfig {
            interval: self
                .java
                .allocation_interval
                .unwrap_or(USUAL_ALLOCATION_INTERVAL),
            may_thin: self.java.allocation_interval.is_none() && !self.has(JavaMetric::Live),
            is_live: self.has(JavaMetric::Live),
            holders_pause: self.holders_pause(),
        };
        JavaEventConfig {
            allocations: self.has_allocations().then_some(allocations),
            lock_threshold: self
                .has(JavaMetric::Lock)
                .then(|| self.java.lock_threshold.unwrap_or_default()),
            virtual_threads: self.java.virtual_threads,
            unmounted_interval: self.has(JavaMetric::Wall).then_some(if self.is_continuous {
                CONTINUOUS_UNMOUNTED_INTERVAL
            } else {
                UNMOUNTED_INTERVAL
            }),
            deadlocks: [JavaMetric::Wall, JavaMetric::Lock, JavaMetric::Holders]
                .into_iter()
                .any(|metric| self.has(metric)),
            holders: self.has(JavaMetric::Holders),
            spans: self.java.has_spans(),
            library_spans: self.java.spans,
        }
    }

    /// Whether the agent has anything to tell, beside samples of the timer's.
    pub fn has_agent_events(&self) -> bool {
        self.java_event_config().is_any() || self.native_memory_metric().is_some()
    }

    /// Whether any event would have no samples at all without the agent.
    pub fn needs_agent(&self) -> bool {
        self.java_event_config().has_callbacks()
            || self.has(JavaMetric::Holders)
            || self.native_memory_metric().is_some()
    }
}
