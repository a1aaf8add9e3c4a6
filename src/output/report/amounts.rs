//! Weights as people read them.

use std::time::Duration;

use crate::base::Time;
use crate::model::Unit;

/// Such as `1 sample` or `2 samples`. `noun` is in the singular.
pub fn spell_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Negative if `time` is before `origin`.
pub fn seconds_since(origin: Time, time: Time) -> f64 {
    time.since(origin).as_secs_f64() - origin.since(time).as_secs_f64()
}

/// A time or a size comes with its unit. Any other weight is a bare number.
pub fn spell(weight: u64, unit: Unit) -> String {
    match unit {
        Unit::Samples | Unit::Counts => weight.to_string(),
        Unit::Microseconds => scaled(weight, 1000.0, &["us", "ms", "s"]),
        Unit::Bytes => scaled(weight, 1024.0, &["B", "KB", "MB", "GB", "TB"]),
    }
}

/// A time that is too short for two digits of microseconds is spelled in nanoseconds.
pub fn spell_seconds(seconds: f64) -> String {
    match (1e9 * seconds).round() as u64 {
        short @ 1..10_000 => format!("{short} ns"),
        _ => spell((1e6 * seconds).round() as u64, Unit::Microseconds),
    }
}

/// What `weight` in `duration` comes to in each second.
pub fn spell_rate(weight: u64, duration: Duration, unit: Unit) -> String {
    let rate = weight as f64 / duration.as_secs_f64();
    match unit {
        Unit::Samples | Unit::Counts => format!("{rate:.2}/s"),
        Unit::Microseconds | Unit::Bytes => format!("{}/s", spell(rate.round() as u64, unit)),
    }
}

/// Each of `units` is `step` times the one before.
fn scaled(weight: u64, step: f64, units: &[&str]) -> String {
    let mut value = weight as f64;
    let mut position = 0;
    // Otherwise a value just below the step would be rounded up to it.
    let largest = step - 0.005;
    while value >= largest && position + 1 < units.len() {
        value /= step;
        position += 1;
    }
    let decimals = if position == 0 { 0 } else { 2 };
    format!("{value:.decimals$} {}", units[position])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_follows_the_size() {
        assert_eq!(spell(999, Unit::Microseconds), "999 us");
        assert_eq!(spell(1500, Unit::Microseconds), "1.50 ms");
        assert_eq!(spell(999_999, Unit::Microseconds), "1.00 s");
        assert_eq!(spell(7_200_000_000, Unit::Microseconds), "7200.00 s");
        assert_eq!(spell(3 << 29, Unit::Bytes), "1.50 GB");
        assert_eq!(spell(1500, Unit::Counts), "1500");
        let times = [0.0, 2.4e-7, 9.999e-6, 1e-5, 0.0015].map(spell_seconds);
        assert_eq!(times, ["0 us", "240 ns", "9999 ns", "10 us", "1.50 ms"]);
    }
}
