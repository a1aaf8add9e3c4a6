//! A JVM's facts, from the records of its meta file.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{CodeMap, Dump};
use crate::base::{Pid, Time};
use crate::formats::meta::{self, MetaRecord};
use crate::model::{JvmFacts, MemoryGrowth, Stops};

/// What a meta file has said of its JVM, beside the pauses.
#[derive(Default)]
pub struct History {
    settings: JvmFacts,
    vitals: Vec<meta::Vitals>,
    resident: Vec<meta::Resident>,
    /// When each was seen, and its text. Most are seen again and again, so they share it.
    deadlocks: Vec<(Time, Arc<str>)>,
}

impl History {
    pub(super) fn add(&mut self, record: MetaRecord) {
        let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        match record {
            MetaRecord::Settings(settings) => self.settings.add(JvmFacts {
                version: known(settings.version),
                collector: known(settings.collector),
                heap_limit_bytes: Some(settings.heap_limit).filter(|&limit| limit > 0),
                ..JvmFacts::default()
            }),
            MetaRecord::Vitals(vitals) => self.vitals.push(vitals),
            MetaRecord::Resident(reading) => self.resident.push(reading),
            MetaRecord::Deadlock(meta::Deadlock { time, text }) => {
                let mut latest = self.deadlocks.iter().rev().take(16).map(|(_, text)| text);
                let shared = latest.find(|known| ***known == *text).cloned();
                self.deadlocks
                    .push((time, shared.unwrap_or_else(|| text.into())));
            }
            _ => {}
        }
    }

    pub(super) fn forget_the_past(&mut self) {
        self.vitals.clear();
        self.resident.clear();
        self.deadlocks.clear();
    }
}

impl CodeMap {
    /// What each JVM's files say of this time. Without one, all that they say counts.
    pub fn facts_during(
        &self,
        span: Option<&Range<Time>>,
        is_wanted: impl Fn(Pid) -> bool,
    ) -> Vec<JvmFacts> {
        let mut dumps = Vec::from_iter(self.dumps().filter(|known| known.dump.has_meta));
        dumps.sort_by_key(|known| known.dump.header.timestamp);
        let mut all = Vec::new();
        for known in dumps {
            let pid = self.processes.get(known.provenance.process).pid;
            let facts = facts_of(&known.dump, span.unwrap_or(&(Time::ORIGIN..Time::NEVER)));
            if is_wanted(pid) && facts != JvmFacts::default() {
                JvmFacts {
                    pid: pid.0,
                    program: known.dump.program_name().map(str::to_owned),
                    ..facts
                }
                .add_to(&mut all);
            }
        }
        all
    }

    /// What has been learnt of each JVM since the last call.
    pub fn take_facts(&mut self) -> Vec<JvmFacts> {
        let all = self.facts_during(None, |_| true);
        for known in self.dumps.values_mut() {
            known.dump.history.forget_the_past();
            known.dump.pauses.clear();
        }
        all
    }
}

fn facts_of(dump: &Dump, span: &Range<Time>) -> JvmFacts {
    let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
    let stops = |count, sum, longest| Stops {
        count,
        seconds: seconds(sum),
        longest_seconds: seconds(longest),
    };
    let mut facts = dump.history.settings.clone();
    for vitals in dump
        .history
        .vitals
        .iter()
        .filter(|vitals| span.contains(&vitals.time))
    {
        let heap = Some(vitals.heap_used).filter(|&used| used > 0);
        facts.add(JvmFacts {
            heap_used_bytes: heap,
            heap_peak_bytes: heap,
            gc_pauses: vitals.has_pauses.then(Stops::default),
            safepoints: vitals.has_safepoints.then(|| {
                stops(
                    vitals.safepoints,
                    vitals.safepoint_time,
                    vitals.longest_safepoint,
                )
            }),
            time_to_safepoint: vitals.has_safepoints.then(|| {
                stops(
                    vitals.safepoints,
                    vitals.reaching_time,
                    vitals.longest_reaching,
                )
            }),
            throttled_seconds: vitals
                .has_throttling
                .then(|| seconds(vitals.throttled_time)),
            ..JvmFacts::default()
        });
    }
    for pause in dump.pauses.iter().filter(|pause| span.contains(&pause.end)) {
        let length = pause.end.since(pause.start).as_nanos() as u64;
        facts.add(JvmFacts {
            gc_pauses: Some(stops(1, length, length)),
            ..JvmFacts::default()
        });
    }
    // Of safepoints that come close together only the sum is known, but each pause lies inside one.
    if let Some((safepoints, pauses)) = facts.safepoints.as_mut().zip(facts.gc_pauses) {
        let longest = safepoints.longest_seconds.max(pauses.longest_seconds);
        safepoints.longest_seconds = longest.min(safepoints.seconds);
    }
    let mut seen = FxHashSet::default();
    let texts = dump
        .history
        .deadlocks
        .iter()
        .filter(|(time, text)| span.contains(time) && seen.insert(Arc::as_ptr(text)));
    let deadlocks = texts
        .filter_map(|(_, text)| serde_json::from_str(text).ok())
        .collect();
    facts.add(JvmFacts {
        deadlocks,
        memory: growth_during(&dump.history.resident, span),
        ..JvmFacts::default()
    });
    facts
}

fn growth_during(readings: &[meta::Resident], span: &Range<Time>) -> Option<MemoryGrowth> {
    const MOST_STEPS: usize = 24;
    let readings = Vec::from_iter(
        readings
            .iter()
            .filter(|reading| span.contains(&reading.time)),
    );
    let [first, .., last] = readings[..] else {
        return None;
    };
    let change =
        |amount: fn(&meta::Resident) -> u64| amount(last).wrapping_sub(amount(first)) as i64;
    let steps = MOST_STEPS.min(readings.len() - 1) as u32;
    let at_step = |step| {
        let time = first.time + last.time.since(first.time) * step / steps;
        readings[readings
            .partition_point(|reading| reading.time <= time)
            .saturating_sub(1)]
        .total
    };
    let (growth, heap, unfreed) = (
        change(|at| at.total),
        change(|at| at.java_heap),
        change(|at| at.unfreed),
    );
    let resident = (first.has_unfreed_resident && last.has_unfreed_resident)
        .then(|| change(|at| at.unfreed_resident));
    let kept = (first.has_kept && last.has_kept).then(|| change(|at| at.kept));
    let parts = [heap, resident.unwrap_or(unfreed), kept.unwrap_or(0)];
    Some(MemoryGrowth {
        resident_bytes: (0..=steps).map(at_step).collect(),
        resident_peak_bytes: readings.iter().map(|reading| reading.total).max()?,
        growth_bytes: growth,
        java_heap_bytes: heap,
        unfreed_bytes: unfreed,
        unfreed_resident_bytes: resident,
        kept_by_allocator_bytes: kept,
        unexplained_bytes: parts.into_iter().fold(growth, i64::saturating_sub),
    })
}
