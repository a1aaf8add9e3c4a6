//! What a reader should know before any table, each with its figures and the command to run next.
//!
//! This file has the rules, and `next_step.rs` spells the commands.

mod next_step;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use next_step::Question;
pub use next_step::ReportInput;
use serde::Serialize;

use super::amounts::{spell, spell_seconds};
use super::facts::deadlock_lines;
use super::summary::{labels, weights_by_activity};
use super::view::View;
use crate::hotspot::allocation::has_allocation_events;
use crate::hotspot::known_bugs::JvmVersion;
use crate::model::profile::{Activity, Coverage};
use crate::model::{JavaMetric, JvmFacts, MemoryGrowth, Stops, ThreadState, Unit};

/// Less lost time than this is no finding, however short the profile.
const FEWEST_SECONDS: f64 = 0.1;

/// The parts of the profile's time from which each kind of lost time is a finding.
const PAUSED_PART: f64 = 0.1;
const SLOW_SAFEPOINT_PART: f64 = 0.05;
const THROTTLED_PART: f64 = 0.05;
const LOCK_PART: f64 = 0.25;

/// One pause of this length is a finding. It is G1's default goal.
const LONG_PAUSE_SECONDS: f64 = 0.2;
const LONG_TIME_TO_SAFEPOINT_SECONDS: f64 = 0.1;

/// On a busy machine, the threads that the end of a pause wakes take the processor from the VM Thread.
/// The JVM counts that time for the safepoint, which then outlasts its pause by up to this much.
const SECONDS_TO_LEAVE_SAFEPOINT: f64 = 0.005;

/// A JVM is warming up if its compilers have the first part of the CPU time, and they and the
/// interpreter the second. Every JVM starts so, which is why a short run is no finding.
const COMPILING_PART: f64 = 0.1;
const COLD_PART: f64 = 0.3;
const FEWEST_COLD_SECONDS: f64 = 1.0;

/// A JVM's own start takes less native memory than this.
const FEWEST_NATIVE_BYTES: u64 = 64 << 20;
const NATIVE_PART: f64 = 0.1;

/// The field names are part of the JSON format, so they must not change.
#[derive(Serialize)]
pub struct Finding {
    pub kind: &'static str,
    /// `None` if it is of several JVMs, or the profile does not say.
    pub pid: Option<u32>,
    /// The first line has the figures. Only a deadlock has more lines.
    pub text: String,
    pub advice: String,
    /// `None` if the input was a stream, and the JVM cannot be recorded again.
    pub command: Option<String>,
}

/// The most urgent first. Apart from deadlocks, each kind names only the JVM that has it worst.
pub fn findings(view: &View) -> Vec<Finding> {
    let seconds = match view.coverage {
        Coverage::Stretch(duration) => duration.as_secs_f64(),
        Coverage::Run => view.duration().as_secs_f64(),
    };
    let rules = Rules { view, seconds };
    let mut findings = Vec::from_iter(view.jvms.iter().filter_map(|jvm| rules.deadlock(jvm)));
    // The threads of a deadlock wait all the time, so their lock would be found again.
    let lock = findings.is_empty().then(|| rules.lock()).flatten();
    let others = [
        rules.gc_pauses(),
        rules.time_to_safepoint(),
        rules.safepoints(),
        rules.throttling(),
        lock,
        rules.native_growth(),
        rules.kept_by_malloc(),
        rules.warm_up(),
    ];
    findings.extend(others.into_iter().flatten());
    findings
}

struct Rules<'a> {
    view: &'a View,
    /// How long the profile lasts. 0 if unknown.
    seconds: f64,
}

impl Rules<'_> {
    fn finding(
        &self,
        kind: &'static str,
        pid: Option<u32>,
        text: String,
        next: Question,
    ) -> Finding {
        let (advice, command) = next.advice_and_command(self.view, pid);
        Finding {
            kind,
            pid,
            text,
            advice,
            command,
        }
    }

    fn is_much(&self, seconds: f64, part: f64) -> bool {
        self.seconds > 0.0 && seconds >= FEWEST_SECONDS.max(part * self.seconds)
    }

    /// Such as `612.56 ms of 1.60 s`.
    fn spell_part(&self, seconds: f64) -> String {
        let whole = (self.seconds > 0.0).then(|| format!(" of {}", spell_seconds(self.seconds)));
        spell_seconds(seconds) + &whole.unwrap_or_default()
    }

    /// The JVM with the greatest `figure`, and that figure. A JVM that has none is fine.
    fn worst(&self, figure: impl Fn(&JvmFacts) -> Option<f64>) -> Option<(&JvmFacts, f64)> {
        let jvms = self.view.jvms.iter();
        jvms.filter_map(|jvm| Some((jvm, figure(jvm)?)))
            .max_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn only_pid(&self) -> Option<u32> {
        match &self.view.jvms[..] {
            [only] => Some(only.pid),
            _ => None,
        }
    }

    /// A recording of live objects ends with a pause that jitprof has asked for.
    fn has_own_pause(&self) -> bool {
        self.view.has_event(JavaMetric::Live.name())
    }

    fn deadlock(&self, jvm: &JvmFacts) -> Option<Finding> {
        let text = Vec::from_iter(deadlock_lines(jvm)).join("\n");
        let mut events = [JavaMetric::Lock, JavaMetric::Wall].into_iter();
        let event = events.find(|event| self.view.has_event(event.name()));
        let event = event.unwrap_or(JavaMetric::Lock);
        let next = Question {
            shape: &["--java", "-t", "--format", "tree"],
            ..Question::of(event.name(), "which other threads are stuck")
        };
        (!text.is_empty()).then(|| self.finding("deadlock", Some(jvm.pid), text, next))
    }

    fn gc_pauses(&self) -> Option<Finding> {
        let is_much = |pauses: &Stops| {
            if self.has_own_pause() {
                return self.is_much(pauses.seconds - pauses.longest_seconds, PAUSED_PART);
            }
            self.is_much(pauses.seconds, PAUSED_PART)
                || pauses.longest_seconds >= LONG_PAUSE_SECONDS
        };
        let (jvm, seconds) = self.worst(|jvm| Some(jvm.gc_pauses.filter(is_much)?.seconds))?;
        let text = format!(
            "GC pauses stopped JVM {} for {}, at most {} at once",
            jvm.pid,
            self.spell_part(seconds),
            spell_seconds(jvm.gc_pauses?.longest_seconds)
        );
        let version = jvm.version.as_deref().and_then(JvmVersion::parse);
        let next = if version.is_some_and(|version| !has_allocation_events(version.release)) {
            Question::of("cpu", "the hot code, which may be what allocates")
        } else {
            Question::of(JavaMetric::Alloc.name(), "what allocates")
        };
        Some(self.finding("gc_pauses", Some(jvm.pid), text, next))
    }

    fn time_to_safepoint(&self) -> Option<Finding> {
        let is_much = |waits: &Stops| {
            self.is_much(waits.seconds, SLOW_SAFEPOINT_PART)
                || waits.longest_seconds >= LONG_TIME_TO_SAFEPOINT_SECONDS
        };
        let (jvm, seconds) =
            self.worst(|jvm| Some(jvm.time_to_safepoint.filter(is_much)?.seconds))?;
        let text = format!(
            "JVM {} waited {} for threads to reach a safepoint, at most {} at once",
            jvm.pid,
            self.spell_part(seconds),
            spell_seconds(jvm.time_to_safepoint?.longest_seconds)
        );
        let next = Question::of(
            JavaMetric::TimeToSafepoint.name(),
            "the code that it waited for",
        );
        Some(self.finding("time_to_safepoint", Some(jvm.pid), text, next))
    }

    /// The time at safepoints that the two rules above do not cover.
    fn safepoints(&self) -> Option<Finding> {
        let (jvm, seconds) = self.worst(|jvm| {
            let known = [jvm.gc_pauses, jvm.time_to_safepoint].into_iter().flatten();
            let rest = jvm.safepoints?.seconds - known.map(|stops| stops.seconds).sum::<f64>();
            let pauses = jvm.gc_pauses.map_or(0, |pauses| pauses.count);
            let at_least = rest - pauses as f64 * SECONDS_TO_LEAVE_SAFEPOINT;
            (self.is_much(at_least, PAUSED_PART) && !self.has_own_pause()).then_some(rest)
        })?;
        let subject = match jvm.gc_pauses {
            Some(_) => "Safepoints other than GC pauses",
            None => "Safepoints, which include GC pauses,",
        };
        let part = self.spell_part(seconds);
        let text = format!("{subject} stopped JVM {} for {part}", jvm.pid);
        let next = Question {
            shape: &["--thread", "VM Thread", "--format", "tree"],
            ..Question::of("cpu", "what its VM Thread did")
        };
        Some(self.finding("safepoints", Some(jvm.pid), text, next))
    }

    fn throttling(&self) -> Option<Finding> {
        let is_much = |&seconds: &f64| self.is_much(seconds, THROTTLED_PART);
        let (jvm, seconds) = self.worst(|jvm| jvm.throttled_seconds.filter(is_much))?;
        let text = format!(
            "A CPU quota throttled JVM {} for {} in {}, summed over processors",
            jvm.pid,
            spell_seconds(seconds),
            spell_seconds(self.seconds)
        );
        let next = Question {
            shape: &["--by", "thread"],
            ..Question::of("cpu", "which threads use the quota up")
        };
        Some(self.finding("throttling", Some(jvm.pid), text, next))
    }

    fn lock(&self) -> Option<Finding> {
        let of_lock = |waits, next| {
            let first = labels(waits, 1).into_iter().next()?;
            Some((first.amount, format!("a {}", first.name), next))
        };
        let (waited, lock, next) = match (self.view.java_metric(), &self.view.input.lock_waits) {
            (Some(JavaMetric::Lock), _) => {
                let next = Question::of(JavaMetric::Holders.name(), "what its holders did");
                of_lock(self.view, next)?
            }
            (_, Some(waits)) => of_lock(waits, Question::of(JavaMetric::Lock.name(), "where"))?,
            // The wall clock does not tell locks apart, or a park for a lock from any other.
            (Some(JavaMetric::Wall), None) => {
                let mut labels = labels(self.view, usize::MAX).into_iter();
                let blocked = labels.find(|label| label.name == ThreadState::Blocked.name())?;
                let next = Question::of(JavaMetric::Lock.name(), "which ones");
                (blocked.amount, "monitors".to_owned(), next)
            }
            _ => return None,
        };
        let text = format!(
            "Threads waited {} in {} for {lock}, summed over threads",
            spell(waited, Unit::Microseconds),
            spell_seconds(self.seconds)
        );
        self.is_much(waited as f64 / 1e6, LOCK_PART)
            .then(|| self.finding("lock", self.only_pid(), text, next))
    }

    /// The JVM in which a `part` of the resident memory has grown most, with that growth and the
    /// resident memory at the end.
    fn worst_growth(&self, part: fn(&MemoryGrowth) -> Option<i64>) -> Option<(u32, [String; 2])> {
        let growths = self.view.jvms.iter().filter_map(|jvm| {
            let memory = jvm.memory.as_ref()?;
            let bytes = u64::try_from(part(memory)?).ok()?;
            let resident = *memory.resident_bytes.last()?;
            let is_much = bytes >= FEWEST_NATIVE_BYTES.max((NATIVE_PART * resident as f64) as u64);
            is_much.then_some((jvm.pid, [bytes, resident]))
        });
        let (pid, sizes) = growths.min_by_key(|&(_, [bytes, _])| Reverse(bytes))?;
        Some((pid, sizes.map(|bytes| spell(bytes, Unit::Bytes))))
    }

    fn native_growth(&self) -> Option<Finding> {
        // Where the resident part is unknown, a large mapping must not count for more than the process has grown.
        let (pid, [growth, resident]) = self.worst_growth(|memory| {
            let outside_heap = memory.growth_bytes.saturating_sub(memory.java_heap_bytes);
            let at_most = memory.unfreed_bytes.min(outside_heap);
            Some(memory.unfreed_resident_bytes.unwrap_or(at_most))
        })?;
        let text = format!(
            "JVM {pid} grew by {growth} of native memory that was not freed, and has {resident} resident"
        );
        let next = Question::of(JavaMetric::LiveNativeMemory.name(), "what allocated it");
        Some(self.finding("native_memory", Some(pid), text, next))
    }

    fn kept_by_malloc(&self) -> Option<Finding> {
        let (pid, [growth, resident]) =
            self.worst_growth(|memory| memory.kept_by_allocator_bytes)?;
        let text = format!(
            "JVM {pid} grew by {growth} that was freed and is only kept by malloc, and has {resident} resident"
        );
        // The few blocks that stay are what keeps the allocator from returning the pages around them.
        let event = JavaMetric::LiveNativeMemory.name();
        let next = Question::of(event, "the blocks that may pin it");
        let mut finding = self.finding("kept_by_malloc", Some(pid), text, next);
        let remedy = "That is no leak: try MALLOC_ARENA_MAX=2, or another allocator. ";
        finding.advice.insert_str(0, remedy);
        Some(finding)
    }

    fn warm_up(&self) -> Option<Finding> {
        let view = self.view;
        // The shares of a selection say nothing of the JVM.
        if view.input.is_filtered || view.focus.is_some() || !view.grouping.is_of_code() {
            return None;
        }
        let cpu_seconds = view.cpu_time()?.as_secs_f64();
        let weights = weights_by_activity(view);
        let whole = view.total_weights().first.max(1) as f64;
        let [compiling, interpreting] = [Activity::JitCompiler, Activity::Interpreted]
            .map(|activity| cpu_seconds * weights[activity as usize] as f64 / whole);
        let is_cold = compiling >= COMPILING_PART * cpu_seconds
            && compiling + interpreting >= FEWEST_COLD_SECONDS.max(COLD_PART * cpu_seconds);
        let text = format!(
            "Warm-up is in the profile: of {} of CPU time, the JIT compilers took {} and the interpreter {}",
            spell_seconds(cpu_seconds),
            spell_seconds(compiling),
            spell_seconds(interpreting)
        );
        let next = Question {
            needs_later_recording: true,
            ..Question::of("cpu", "warm code")
        };
        is_cold.then(|| self.finding("warm_up", self.only_pid(), text, next))
    }
}
