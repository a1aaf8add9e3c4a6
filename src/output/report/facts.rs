//! A JVM's facts as lines of text, for the text report, the page and flight recordings.

use super::amounts::{spell, spell_count, spell_seconds};
use crate::model::{JvmFacts, MemoryGrowth, Stops, Unit};

const UNMEASURED: &str = "not measured";

/// The first line names the JVM.
pub fn lines(jvm: &JvmFacts) -> Vec<String> {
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
    let mut lines = vec![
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
    ];
    lines.extend(jvm.memory.iter().flat_map(growth_lines));
    lines
}

fn row(name: &str, value: Option<String>) -> String {
    format!("  {name:<19}{}", value.as_deref().unwrap_or(UNMEASURED))
}

fn growth_lines(memory: &MemoryGrowth) -> [String; 6] {
    let bytes = |bytes: Option<&u64>| spell(bytes.copied().unwrap_or(0), Unit::Bytes);
    let change = |bytes: i64| {
        let sign = if bytes < 0 { '-' } else { '+' };
        format!("{sign}{}", spell(bytes.unsigned_abs(), Unit::Bytes))
    };
    let resident = &memory.resident_bytes;
    let course = format!(
        "{} to {}, {} at the most  {}",
        bytes(resident.first()),
        bytes(resident.last()),
        bytes(Some(&memory.resident_peak_bytes)),
        sparkline(resident)
    );
    let unfreed = change(memory.unfreed_bytes);
    let unfreed = match memory.unfreed_resident_bytes {
        Some(resident) => format!(
            "{}, the resident part of the profile's {unfreed}",
            change(resident)
        ),
        None => format!("{unfreed}, as in the profile, some of which may not be resident"),
    };
    let kept = memory.kept_by_allocator_bytes;
    let kept = kept.map(|kept| format!("{}, freed but not returned to the kernel", change(kept)));
    [
        row("resident memory", Some(course)),
        row("its growth", Some(change(memory.growth_bytes))),
        row("  Java heap", Some(change(memory.java_heap_bytes))),
        row("  not freed", Some(unfreed)),
        row("  kept by malloc", kept),
        row("  not explained", Some(change(memory.unexplained_bytes))),
    ]
}

/// A bar for each value. The scale starts at the lowest, and spans at least a tenth of the highest, so that noise stays flat.
fn sparkline(values: &[u64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let (lowest, highest) = (values.iter().min(), values.iter().max());
    let (lowest, highest) = (*lowest.unwrap_or(&0), *highest.unwrap_or(&0));
    let range = (highest - lowest).max(highest / 10).max(1) as f64;
    let bar = |&value: &u64| {
        BARS[((value - lowest) as f64 / range * (BARS.len() - 1) as f64).round() as usize]
    };
    values.iter().map(bar).collect()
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
