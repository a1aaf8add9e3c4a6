//! Deciding how the times in a dump relate to those of the samples.
//!
//! Our agent's times are always on `CLOCK_MONOTONIC`. Other writers leave theirs at zero, take them
//! from another clock, or say wrongly that they count cycles, so theirs must fit the recording.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use crate::base::Time;
use crate::jitdump::{self, Header, Payload};
use crate::model::Clock;

/// A dump is created just before it is announced. A file further off than this is of another run,
/// or on another clock.
pub const ANNOUNCEMENT_TOLERANCE: Duration = Duration::from_secs(60);
/// A count of cycles is not this close to the time of the announcement by chance.
const CLOSE_MATCH: Duration = Duration::from_millis(100);
/// On the wall clock, this time is in September 2001, and no machine has been up for those 31
/// years.
const EARLIEST_WALL_CLOCK_TIME: u64 = 1_000_000_000_000_000_000;

/// Whether a dump's timestamp can be a time since the machine started.
pub fn may_be_monotonic(timestamp: u64) -> bool {
    (1..EARLIEST_WALL_CLOCK_TIME).contains(&timestamp)
}

/// How the times in a dump become times on the samples' clock.
#[derive(Clone)]
pub enum Dating {
    SameClock,
    /// The dump is on the samples' clock, though its header says that its times count cycles.
    SameClockDespiteFlag,
    FromCycles(Arc<dyn Fn(u64) -> Time + Send + Sync>),
    /// The clocks do not compare, so only what holds at all times is of use.
    Undated(Mismatch),
}

/// Why a dump's times are of no use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mismatch {
    /// The recording's times are not on `CLOCK_MONOTONIC`.
    RecordingsClock,
    NoTimes,
    WallClock,
    OtherClock,
    /// The dump's times count cycles, and the recording does not say how long those take.
    Cycles,
    /// The dump's times are said to count cycles, and as such do not fit the recording.
    NotCycles,
}

/// What a finished recording says of the time in which a dump was written.
#[derive(Clone, Copy)]
pub struct ExpectedTimes {
    /// `Time::ORIGIN` if the dump is older than the recording, or was not announced.
    pub announced: Time,
    pub last_sample: Time,
}

impl ExpectedTimes {
    fn window(self) -> RangeInclusive<Time> {
        let end = self.last_sample.max(self.announced);
        self.announced - ANNOUNCEMENT_TOLERANCE..=end + ANNOUNCEMENT_TOLERANCE
    }

    fn is_close_to_announcement(self, time: Time) -> bool {
        let close = self.announced - CLOSE_MATCH..=self.announced + CLOSE_MATCH;
        self.announced != Time::ORIGIN && close.contains(&time)
    }
}

/// The timestamps of a dump's loads.
struct LoadTimes {
    earliest: u64,
    latest: u64,
    /// A zero before all other times only means that the code was there from the start.
    has_late_zero: bool,
}

impl LoadTimes {
    /// `None` if there are no loads.
    fn of(reader: jitdump::Reader) -> Option<Self> {
        let mut times = None;
        for record in reader.flatten() {
            if matches!(record.payload, Payload::Load(_)) {
                let times = times.get_or_insert(Self {
                    earliest: u64::MAX,
                    latest: 0,
                    has_late_zero: false,
                });
                times.add(record.timestamp);
            }
        }
        times
    }

    fn add(&mut self, timestamp: u64) {
        if timestamp == 0 {
            self.has_late_zero |= self.latest > 0;
        } else {
            self.earliest = self.earliest.min(timestamp);
            self.latest = self.latest.max(timestamp);
        }
    }
}

impl Dating {
    /// The dating that the header states, unchecked.
    pub fn as_stated(header: &Header, clock: &Clock) -> Self {
        match &clock.from_cycles {
            Some(convert) if header.arch_timestamps => Self::FromCycles(Arc::clone(convert)),
            None if header.arch_timestamps => Self::Undated(Mismatch::Cycles),
            _ if clock.is_monotonic => Self::SameClock,
            _ => Self::Undated(Mismatch::RecordingsClock),
        }
    }

    /// Checks what the header states against the times of the loads.
    pub fn checked(reader: jitdump::Reader, clock: &Clock, expected: ExpectedTimes) -> Self {
        let header = *reader.header();
        let stated = Self::as_stated(&header, clock);
        let Some(loads) = LoadTimes::of(reader) else {
            return stated;
        };
        if loads.latest == 0 || loads.has_late_zero {
            return Self::Undated(Mismatch::NoTimes);
        }
        if !may_be_monotonic(loads.earliest) {
            return Self::Undated(Mismatch::WallClock);
        }
        let created = Time(header.timestamp);
        if header.arch_timestamps
            && clock.is_monotonic
            && expected.is_close_to_announcement(created)
        {
            return Self::SameClockDespiteFlag;
        }

        let dated =
            [header.timestamp, loads.earliest, loads.latest].map(|time| stated.convert(time));
        let [Some(created), Some(earliest), Some(latest)] = dated else {
            return stated;
        };
        // A process may go on to load all its code after the recording, so a header that fits
        // is enough. V8's header is on the wall clock, and its loads are on the right one.
        let window = expected.window();
        let do_loads_fit = earliest <= *window.end() && latest >= *window.start();
        if do_loads_fit || window.contains(&created) || !may_be_monotonic(header.timestamp) {
            stated
        } else if header.arch_timestamps {
            Self::Undated(Mismatch::NotCycles)
        } else {
            Self::Undated(Mismatch::OtherClock)
        }
    }

    pub(super) fn convert(&self, timestamp: u64) -> Option<Time> {
        match self {
            Self::SameClock | Self::SameClockDespiteFlag => Some(Time(timestamp)),
            Self::FromCycles(convert) => Some(convert(timestamp)),
            Self::Undated(_) => None,
        }
    }

    /// What the user should know about the times of the dump at `path`.
    pub fn warning(&self, path: &str, clock: &Clock) -> Option<String> {
        let mismatch = match self {
            Self::SameClock | Self::FromCycles(_) => return None,
            Self::SameClockDespiteFlag => {
                return Some(format!(
                    "{path} says that its times count cycles, but they are on CLOCK_MONOTONIC, and \
                     are read as such. Its writer should not set JITDUMP_FLAGS_ARCH_TIMESTAMP"
                ));
            }
            Self::Undated(mismatch) => mismatch,
        };
        let flaw = match mismatch {
            Mismatch::RecordingsClock => {
                let warning = "the recording's clock is not the dump's, so code at reused \
                               addresses has no names. Add -k mono to perf record";
                return Some(warning.to_owned());
            }
            Mismatch::NoTimes => "has loads without a time",
            Mismatch::WallClock => "is dated by the wall clock",
            Mismatch::OtherClock => "is dated by another clock than the recording",
            Mismatch::Cycles => {
                "says that its times count cycles, which the recording cannot \
                                 convert"
            }
            Mismatch::NotCycles => {
                "says that its times count cycles, and they do not fit the \
                                    recording"
            }
        };
        let for_perf = if clock.is_monotonic {
            ""
        } else {
            ", and pass -k mono to perf record"
        };
        Some(format!(
            "{path} {flaw}, so code at reused addresses has no names. Have its writer date each \
             record by CLOCK_MONOTONIC{for_perf}"
        ))
    }
}
