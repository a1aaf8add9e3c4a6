//! A JVM's facts as lines of text, for the text report, the page and flight recordings.

use super::amounts::{spell, spell_count};
use crate::model::{JvmFacts, Stops, Unit};

const UNMEASURED: &str = "not measured";

/// The first line names the JVM.
pub fn lines(jvm: &JvmFacts) -> [String; 6] {
    let bytes = |bytes| spell(bytes, Unit::Bytes);
    let version = jvm.version.iter().map(|version| format!("JDK {version}"));
    let collector = jvm
        .collector
        .iter()
        .map(|collector| format!("collector {collector}"));
    let heap = [
        (jvm.heap_used_bytes, "in use at the end"),
        (jvm.heap_peak_bytes, "at the most"),
        (jvm.heap_limit_bytes, "allowed"),
    ];
    let heap = Vec::from_iter(
        heap.into_iter()
            .filter_map(|(size, words)| Some(format!("{} {words}", bytes(size?)))),
    );
    let row = |name: &str, value: Option<String>| {
        format!("  {name:<19}{}", value.as_deref().unwrap_or(UNMEASURED))
    };
    [
        Vec::from_iter(
            [format!("JVM {}", jvm.pid)]
                .into_iter()
                .chain(version)
                .chain(collector),
        )
        .join(", "),
        row("heap", (!heap.is_empty()).then(|| heap.join(", "))),
        row(
            "GC pauses",
            jvm.gc_pauses.map(|stops| spell_stops(stops, true)),
        ),
        row(
            "safepoints",
            jvm.safepoints.map(|stops| spell_stops(stops, true)),
        ),
        row(
            "time to safepoint",
            jvm.time_to_safepoint.map(|stops| spell_stops(stops, false)),
        ),
        row("CPU throttled", jvm.throttled_seconds.map(spell_seconds)),
    ]
}

pub fn deadlock_lines(jvm: &JvmFacts) -> impl Iterator<Item = String> {
    jvm.deadlocks.iter().flat_map(|deadlock| {
        let heading = format!(
            "Deadlock of {} in JVM {}",
            spell_count(deadlock.threads.len() as u64, "thread"),
            jvm.pid
        );
        let links = deadlock.links().flat_map(|(waiter, holder)| {
            let link = format!(
                "  \"{}\" waits for a {} that \"{}\" holds",
                waiter.name, waiter.lock, holder.name
            );
            [link]
                .into_iter()
                .chain(waiter.stack.iter().map(|frame| format!("      at {frame}")))
        });
        [heading].into_iter().chain(links)
    })
}

fn spell_stops(stops: Stops, has_count: bool) -> String {
    let times = format!(
        "{} in all, the longest {}",
        spell_seconds(stops.seconds),
        spell_seconds(stops.longest_seconds)
    );
    match stops.count {
        0 => "none".to_owned(),
        count if has_count => format!("{count}, {times}"),
        _ => times,
    }
}

fn spell_seconds(seconds: f64) -> String {
    spell((1e6 * seconds).round() as u64, Unit::Microseconds)
}
