//! The names of the files in a watch's folder.
//!
//! A name tells all that is needed to choose a file, so a reader opens only those that it wants.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::base::Pid;
use crate::model::Event;

const EXTENSION: &str = ".pb.gz";
/// The date has no colon, which some tools take for a host's name.
const DATE_FORMAT: &str = "%Y-%m-%dT%H-%M-%S%.3fZ";
const LONGEST_SERVICE: usize = 100;

/// `START_SERVICE_PID_EVENT.pb.gz`
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeriodName {
    pub start: Timestamp,
    /// As [`service_in_name`] gives it.
    pub service: String,
    pub pid: Pid,
    pub event: &'static Event,
}

impl PeriodName {
    /// `None` for any name that we would not have given.
    pub fn parse(name: &str) -> Option<Self> {
        let (start, rest) = name.strip_suffix(EXTENSION)?.split_once('_')?;
        let (rest, event) = rest.rsplit_once('_')?;
        let (service, pid) = rest.rsplit_once('_')?;
        let start = DateTime::strptime(DATE_FORMAT, start).ok()?;
        let parsed = Self {
            start: Offset::UTC.to_timestamp(start).ok()?,
            service: service_in_name(service),
            pid: pid.parse().ok()?,
            event: Event::watched().find(|known| known.name == event)?,
        };
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl fmt::Display for PeriodName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { service, pid, .. } = self;
        let (start, event) = (self.start.strftime(DATE_FORMAT), self.event.name);
        write!(out, "{start}_{service}_{pid}_{event}{EXTENSION}")
    }
}

/// A service's name, with only the characters that mean nothing to a shell or in a path.
pub fn service_in_name(service: &str) -> String {
    let make_plain = |character: char| {
        let is_plain = character.is_ascii_alphanumeric() || matches!(character, '.' | '-');
        if is_plain { character } else { '_' }
    };
    service
        .chars()
        .take(LONGEST_SERVICE)
        .map(make_plain)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_back_and_holds_nothing_hostile() {
        let name = PeriodName {
            start: "2026-01-02T03:04:05.6Z".parse().unwrap(),
            service: service_in_name("../a b_$(c)\n"),
            pid: Pid(7),
            event: crate::model::JavaMetric::Lock.event(),
        };
        let text = "2026-01-02T03-04-05.600Z_.._a_b___c___7_lock.pb.gz";
        assert_eq!(name.to_string(), text);
        assert_eq!(PeriodName::parse(text), Some(name));
    }

    #[test]
    fn the_files_of_others_are_not_taken_for_ours() {
        for name in [
            "profile.pb.gz",
            "2026-01-02T03-04-05.600Z_a_7_cycles.pb.gz",
            "2026-01-02T03-04-05.600Z_a_7_cpu.pb.gz.bak",
            "2026-01-02T03-04-05.600Z_a (copy)_7_cpu.pb.gz",
        ] {
            assert_eq!(PeriodName::parse(name), None, "{name}");
        }
    }
}
