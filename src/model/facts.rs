//! What a report says of a JVM itself, beside its samples.

use serde::{Deserialize, Serialize};

use super::Cut;
use crate::base::text::{shortened, single_line};

/// A report names no more deadlocks of one JVM.
const MOST_DEADLOCKS: usize = 8;
const LONGEST_TEXT: usize = 1024;

/// The field names are part of the JSON format, so they must not change. `None` means unmeasured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JvmFacts {
    pub pid: u32,
    /// The main class or the jar.
    pub program: Option<String>,
    pub version: Option<String>,
    pub collector: Option<String>,
    pub heap_limit_bytes: Option<u64>,
    /// At the last reading.
    pub heap_used_bytes: Option<u64>,
    /// At the highest reading.
    pub heap_peak_bytes: Option<u64>,
    pub gc_pauses: Option<Stops>,
    /// These include the pauses.
    pub safepoints: Option<Stops>,
    /// The part of each safepoint in which the JVM waited for its threads to stop.
    pub time_to_safepoint: Option<Stops>,
    pub throttled_seconds: Option<f64>,
    pub deadlocks: Vec<Deadlock>,
    /// Only a recording of native memory has this.
    pub memory: Option<MemoryGrowth>,
}

/// How the memory that a JVM has in RAM has changed between the first reading and the last. The changes add up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryGrowth {
    /// At even steps from the first reading to the last.
    pub resident_bytes: Vec<u64>,
    pub resident_peak_bytes: u64,
    pub growth_bytes: i64,
    pub java_heap_bytes: i64,
    /// The native memory that has been allocated and not freed, in RAM or not.
    pub unfreed_bytes: i64,
    /// The part of that which is in RAM. Where this is unmeasured, all of it counts.
    pub unfreed_resident_bytes: Option<i64>,
    /// What has been freed, and what the allocator has not returned to the kernel.
    pub kept_by_allocator_bytes: Option<i64>,
    pub unexplained_bytes: i64,
}

/// Times for which the application was stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stops {
    pub count: u64,
    pub seconds: f64,
    pub longest_seconds: f64,
}

/// Each thread waits for a lock that the next one holds, and the last for one that the first holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadlock {
    pub threads: Vec<DeadlockedThread>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadlockedThread {
    pub name: String,
    /// The class of the lock that it waits for.
    pub lock: String,
    /// Innermost first.
    pub stack: Vec<String>,
}

impl JvmFacts {
    /// Takes in the facts of a later time. Their texts may come from any file.
    pub fn add(&mut self, mut later: Self) {
        let threads = later
            .deadlocks
            .iter_mut()
            .flat_map(|deadlock| &mut deadlock.threads);
        let of_threads = threads.flat_map(|thread| {
            [&mut thread.name, &mut thread.lock]
                .into_iter()
                .chain(&mut thread.stack)
        });
        for text in of_threads
            .chain(&mut later.program)
            .chain(&mut later.version)
            .chain(&mut later.collector)
        {
            *text = single_line(&shortened(text, LONGEST_TEXT)).into_owned();
        }
        self.program = later.program.or(self.program.take());
        self.version = later.version.or(self.version.take());
        self.collector = later.collector.or(self.collector.take());
        self.heap_limit_bytes = later.heap_limit_bytes.or(self.heap_limit_bytes);
        self.heap_used_bytes = later.heap_used_bytes.or(self.heap_used_bytes);
        self.memory = later.memory.or(self.memory.take());
        self.heap_peak_bytes = later.heap_peak_bytes.max(self.heap_peak_bytes);
        for (sum, stops) in [
            (&mut self.gc_pauses, later.gc_pauses),
            (&mut self.safepoints, later.safepoints),
            (&mut self.time_to_safepoint, later.time_to_safepoint),
        ] {
            if let Some(stops) = stops {
                sum.get_or_insert_default().add(stops);
            }
        }
        if let Some(seconds) = later.throttled_seconds {
            *self.throttled_seconds.get_or_insert_default() += seconds;
        }
        for deadlock in later.deadlocks {
            let has_room = self.deadlocks.len() < MOST_DEADLOCKS;
            let mut all_known = self.deadlocks.iter_mut();
            match all_known.find(|known| known.may_be(&deadlock)) {
                Some(known) if known.has_gaps() => *known = deadlock,
                None if has_room => self.deadlocks.push(deadlock),
                _ => {}
            }
        }
    }

    /// The facts that hold for any part of their time.
    pub fn lasting(&self) -> Self {
        Self {
            pid: self.pid,
            program: self.program.clone(),
            version: self.version.clone(),
            collector: self.collector.clone(),
            heap_limit_bytes: self.heap_limit_bytes,
            ..Self::default()
        }
    }

    /// Adds these facts to those that `all` has of the same JVM.
    pub fn add_to(self, all: &mut Vec<Self>) {
        /// A folder can have any number of JVMs. A report tells of the first ones.
        const MOST_JVMS: usize = 256;
        let pid = self.pid;
        if all.len() < MOST_JVMS && all.iter().all(|known| known.pid != pid) {
            all.push(Self {
                pid,
                ..Self::default()
            });
        }
        if let Some(known) = all.iter_mut().find(|known| known.pid == pid) {
            known.add(self);
        }
    }
}

impl Stops {
    fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.seconds += other.seconds;
        self.longest_seconds = self.longest_seconds.max(other.longest_seconds);
    }
}

impl Deadlock {
    /// A deadlock is seen again and again, and not every time are all its frames known.
    fn may_be(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|deadlock| {
            let threads = deadlock.threads.iter();
            threads.map(|thread| (&thread.name, &thread.lock))
        });
        self == other || (ours.eq(theirs) && (self.has_gaps() || other.has_gaps()))
    }

    fn has_gaps(&self) -> bool {
        let mut frames = self.threads.iter().flat_map(|thread| &thread.stack);
        frames.any(|frame| frame == Cut::Broken.name())
    }

    /// Each thread, with the one that holds its lock.
    pub fn links(&self) -> impl Iterator<Item = (&DeadlockedThread, &DeadlockedThread)> {
        self.threads.iter().zip(self.threads.iter().cycle().skip(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadlock_is_named_once_and_with_its_whole_stacks() {
        let at = |frame: &str| Deadlock {
            threads: vec![DeadlockedThread {
                name: "worker".to_owned(),
                lock: "Account".to_owned(),
                stack: vec![frame.to_owned()],
            }],
        };
        let gap = Cut::Broken.name();
        let mut facts = JvmFacts::default();
        facts.add(JvmFacts {
            deadlocks: [gap, "A.pay()", gap, "A.pay()", "A.book()"].map(at).into(),
            ..JvmFacts::default()
        });
        assert_eq!(facts.deadlocks, ["A.pay()", "A.book()"].map(at));
    }

    #[test]
    fn later_facts_add_up_and_what_nobody_has_measured_stays_unknown() {
        let stops = |seconds| {
            Some(Stops {
                count: 1,
                seconds,
                longest_seconds: seconds,
            })
        };
        let of = |pid, heap, seconds| JvmFacts {
            pid,
            version: Some("21\n".to_owned()),
            heap_used_bytes: heap,
            heap_peak_bytes: heap,
            gc_pauses: stops(seconds),
            ..JvmFacts::default()
        };
        let mut all = Vec::new();
        for facts in [
            of(1, Some(9), 2.0),
            of(2, None, 8.0),
            of(1, Some(4), 1.0),
            of(1, None, 0.5),
        ] {
            facts.add_to(&mut all);
        }
        let first = &all[0];
        assert_eq!(
            first.gc_pauses,
            Some(Stops {
                count: 3,
                seconds: 3.5,
                longest_seconds: 2.0
            })
        );
        assert_eq!(
            (first.heap_used_bytes, first.heap_peak_bytes),
            (Some(4), Some(9))
        );
        assert_eq!((first.safepoints, first.throttled_seconds), (None, None));
        assert!(!first.version.as_ref().unwrap().contains('\n'));
        assert_eq!(all.len(), 2);
    }
}
