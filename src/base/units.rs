//! Sizes and durations as people spell them.

use std::time::Duration;

/// Splits `1.5 GB` into its number and its lower-case unit.
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

/// Bytes, from `4096`, `64k`, `10MB` or `1.5GiB`. Units are powers of 1024, as in the JVM's own
/// flags.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = split(text).and_then(|(number, unit)| {
        let power = match unit
            .strip_suffix("ib")
            .or(unit.strip_suffix('b'))
            .unwrap_or(&unit)
        {
            "" => 0,
            "k" => 1,
            "m" => 2,
            "g" => 3,
            "t" => 4,
            _ => return None,
        };
        Some((number * 1024f64.powi(power)) as u64)
    });
    size.ok_or_else(|| "expected a size such as 4096, 64K, 500M or 4G".to_owned())
}

/// From `30` (seconds), `500ms`, `30s`, `2m`, `1.5h` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = split(text).and_then(|(number, unit)| {
        let seconds = match unit.as_str() {
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            "w" | "week" | "weeks" => 604_800.0,
            _ => return None,
        };
        // Nanoseconds must fit 64 bits wherever the duration goes.
        Some(number * seconds)
            .filter(|&total| total < 1e9)
            .map(Duration::from_secs_f64)
    });
    duration.ok_or_else(|| "expected a duration such as 30, 30s, 500ms, 2m or 7d".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [
            ("4096", 4096),
            ("64k", 65_536),
            (" 1.5 GiB", 3 << 29),
            ("10MB", 10 << 20),
            ("7b", 7),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "G", "-1", "1X", "1,5G", "1e3"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for (text, millis) in [
            ("30", 30_000),
            ("30s", 30_000),
            ("2m", 120_000),
            ("500MS", 500),
            ("1.5 h", 5_400_000),
        ] {
            assert_eq!(
                parse_duration(text),
                Ok(Duration::from_millis(millis)),
                "{text}"
            );
        }
        for text in ["", "s", "-1s", "3 fortnights", "99999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
