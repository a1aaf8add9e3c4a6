//! Sizes and durations as people spell them.

use std::time::Duration;

use super::text::split_after_number;

const MINUTE: f64 = 60.0;
const HOUR: f64 = 60.0 * MINUTE;
const DAY: f64 = 24.0 * HOUR;
const WEEK: f64 = 7.0 * DAY;
/// Durations must be shorter than this, so that their nanoseconds fit 64 bits wherever they go.
const TOO_MANY_SECONDS: f64 = 1e9;

/// Bytes, from `4096`, `64k`, `10MB` or `1.5GiB`. Units are powers of 1024, as in the JVM's own
/// flags.
pub fn parse_size(text: &str) -> Result<u64, String> {
    Quantity::parse(text)
        .and_then(Quantity::into_bytes)
        .ok_or_else(|| "expected a size such as 4096, 64K, 500M or 4G".to_owned())
}

/// A duration, from `30` (seconds), `500ms`, `30s`, `2m`, `1.5h` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    Quantity::parse(text)
        .and_then(Quantity::into_duration)
        .ok_or_else(|| "expected a duration such as 30, 30s, 500ms, 2m or 7d".to_owned())
}

/// The two parts of a text such as `1.5 GB`.
struct Quantity {
    number: f64,
    /// The unit in lower case, which may be empty.
    unit: String,
}

impl Quantity {
    fn parse(text: &str) -> Option<Self> {
        let (number, unit) = split_after_number(text.trim());
        Some(Self {
            number: number.parse().ok()?,
            unit: unit.trim().to_ascii_lowercase(),
        })
    }

    fn into_bytes(self) -> Option<u64> {
        let unit = self.unit.as_str();
        let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b'));
        let power = match prefix.unwrap_or(unit) {
            "" => 0,
            "k" => 1,
            "m" => 2,
            "g" => 3,
            "t" => 4,
            _ => return None,
        };
        Some((self.number * 1024f64.powi(power)) as u64)
    }

    fn into_duration(self) -> Option<Duration> {
        let seconds_per_unit = match self.unit.as_str() {
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
            "h" | "hour" | "hours" => HOUR,
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => WEEK,
            _ => return None,
        };
        let seconds = self.number * seconds_per_unit;
        if seconds >= TOO_MANY_SECONDS {
            return None;
        }
        Some(Duration::from_secs_f64(seconds))
    }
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
