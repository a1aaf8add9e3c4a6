//! What `--from` and `--to` take.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::{Timestamp, ZonedDateTime, civil};

use crate::base::Time;
use crate::base::units::parse_duration;

const EXPECTED: &str = "expected a time after the start such as 10s, one before now such as -15m, \
                        a time of today such as 14:30, or a date such as 2026-05-17T14:30";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeBound {
    AfterStart(Duration),
    Date(Timestamp),
}

impl FromStr for TimeBound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(offset) = parse_duration(text) {
            return Ok(Self::AfterStart(offset));
        }
        parse_date(text, &ZonedDateTime::now())
            .map(Self::Date)
            .ok_or(EXPECTED)
    }
}

/// The text means the same time whenever it is parsed.
impl fmt::Display for TimeBound {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AfterStart(offset) => write!(out, "{}s", offset.as_secs_f64()),
            Self::Date(date) => date.fmt(out),
        }
    }
}

/// A time without an offset from UTC is in the zone of `now`.
fn parse_date(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    if let Some(ago) = text.strip_prefix('-') {
        return now.timestamp().checked_sub(parse_duration(ago).ok()?).ok();
    }
    if let Ok(exact) = text.parse() {
        return Some(exact);
    }
    let today = |time: civil::Time| now.date().to_datetime(time);
    let local = text.parse().or_else(|_| text.parse().map(today)).ok()?;
    now.time_zone().to_timestamp(local).ok()
}

impl TimeBound {
    /// The nearest time in `span`, whose clock read zero `origin_date` after the Unix epoch.
    pub fn within(self, span: &Range<Time>, origin_date: Option<Duration>) -> Result<Time> {
        let time = match self {
            Self::AfterStart(offset) => span.start + offset,
            Self::Date(date) => {
                let origin_date = origin_date
                    .context("it has no dates. Give --from and --to as times after its start")?;
                let since_epoch = Duration::try_from(date.as_duration()).unwrap_or_default();
                Time::ORIGIN + since_epoch.saturating_sub(origin_date)
            }
        };
        Ok(time.max(span.start).min(span.end))
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};

    use super::*;

    #[test]
    fn dates_are_local_unless_they_say_otherwise() {
        let now: Timestamp = "2026-05-17T23:00Z".parse().unwrap();
        let now = now.to_zoned_datetime(TimeZone::fixed(offset(2)));
        for (text, expected) in [
            ("-15m", "2026-05-17T22:45:00Z"),
            ("00:30", "2026-05-17T22:30:00Z"),
            ("2026-05-01", "2026-04-30T22:00:00Z"),
            ("2026-05-01 14:30", "2026-05-01T12:30:00Z"),
            ("2026-05-01T14:30:05.5Z", "2026-05-01T14:30:05.5Z"),
        ] {
            assert_eq!(
                parse_date(text, &now).unwrap().to_string(),
                expected,
                "{text}"
            );
        }
        assert_eq!(parse_date("yesterday", &now), None);
    }
}
