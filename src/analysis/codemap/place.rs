//! Answering what was at an address of a process at some time.

use std::ops::Range;
use std::time::Duration;

use super::processes::{Backing, Occupant, Process};
use super::timeline::Answer;
use super::{CodeId, CodeMap, ModuleId, Origin, ProcessId};
use crate::base::{Address, Time};

/// Other writers write a load after its code has begun to run. We accept a delay of up to this
/// long.
const LONGEST_LOAD_DELAY: Duration = Duration::from_secs(5);
/// A lookup follows a chain of forks through at most this many parents.
const MOST_ANCESTORS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Place {
    Code {
        id: CodeId,
        offset: u32,
    },
    File {
        module: ModuleId,
        offset: u64,
    },
    /// Executable memory that neither a file nor a dump accounts for.
    Anonymous(UnnamedReason),
    Unmapped,
}

impl Place {
    pub const UNREAD: Self = Self::Anonymous(UnnamedReason::Unread);

    pub fn is_in(self, code: CodeId) -> bool {
        matches!(self, Self::Code { id, .. } if id == code)
    }
}

/// Why generated code has no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum UnnamedReason {
    NoDump,
    NotInDump,
    /// What the dump has there was gone by then.
    Unloaded,
    AfterStop,
    /// The agent dropped its record.
    Dropped,
    /// The address may have passed to other code, at a time that we cannot tell.
    InDoubt,
    /// The address had several occupants, and no common clock tells them apart.
    Ambiguous,
    /// Reading the running JVM may tell. No sink gets this.
    Unread,
}

impl UnnamedReason {
    /// The words that follow a count of samples in a message.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoDump => "in a process without a usable dump",
            Self::NotInDump | Self::Unread => "in code that the dump lacks",
            Self::Unloaded => "where the dump's code had been unloaded",
            Self::AfterStop => "after the agent had stopped",
            Self::Dropped => "whose record the agent had dropped",
            Self::InDoubt => "in code that the JVM may have replaced before jitprof learnt of it",
            Self::Ambiguous => "at reused addresses, with no times to tell the code apart",
        }
    }
}

/// When a piece of code loses its name, and why.
pub(super) struct CodeEnd {
    pub time: Time,
    pub reason: UnnamedReason,
}

/// What the dumps of a process say of an address.
enum InDumps {
    /// The dumps decide the place, whatever is mapped there.
    Decided(Place),
    /// The code that was there has ended.
    Ended(UnnamedReason),
    Nothing,
}

fn overlap(first: &Range<Time>, second: &Range<Time>) -> Range<Time> {
    first.start.max(second.start)..first.end.min(second.end)
}

impl CodeMap {
    /// The answer holds for its span of time only until the map's generation changes.
    pub fn find(&self, process: ProcessId, address: Address, time: Time) -> Answer<Place> {
        let mut process = self.processes.get(process);
        let mut answer = self.find_in(process, address, time);
        // A forked process has its parent's memory as it was at the fork.
        for _ in 0..MOST_ANCESTORS {
            let (Place::Unmapped, Some(parent)) = (answer.found, process.parent) else {
                break;
            };
            let parent = self.processes.get(parent);
            answer.found = self.find_in(parent, address, process.start).found;
            process = parent;
        }
        answer
    }

    /// For an address in the stack of a thread that has not moved: the code that was last there still is.
    pub fn vouch_for(&mut self, process: ProcessId, address: Address, time: Time) {
        let entry = self.processes.get(process).code.find(address, time).found;
        if let Some(Occupant::Code(id)) = entry.map(|entry| entry.value)
            && let code = &mut self.store[id]
            && code.lifetime.end == Time::NEVER
            && !matches!(code.origin, Origin::Placeholder(_))
        {
            code.checked_until = code.checked_until.max(time);
        }
    }

    /// Whether the process has had more than one piece of generated code at this address.
    pub fn was_reused(&self, process: ProcessId, address: Address) -> bool {
        let code = &self.processes.get(process).code;
        let from_the_start = code.find(address, Time::ORIGIN).found;
        let first = from_the_start.or_else(|| code.find_next(address, Time::ORIGIN));
        let last = code.find(address, Time::NEVER).found;
        first.map(|entry| entry.value) != last.map(|entry| entry.value)
    }

    fn find_in(&self, process: &Process, address: Address, time: Time) -> Answer<Place> {
        let in_dumps = self.find_in_dumps(process, address, time);
        if let InDumps::Decided(place) = in_dumps.found {
            return Answer {
                found: place,
                valid: in_dumps.valid,
            };
        }
        let mapping = process.mappings.find(address, time);
        let mut valid = overlap(&in_dumps.valid, &mapping.valid);
        let backing = mapping.found.map(|entry| entry.value);
        if let Some(Backing::File { module, base }) = backing {
            let offset = address.offset_from(base);
            return Answer {
                found: Place::File { module, offset },
                valid,
            };
        }
        if process.is_read_on_demand
            && (backing.is_some() || !matches!(in_dumps.found, InDumps::Nothing))
        {
            return Answer {
                found: Place::UNREAD,
                valid: time..time,
            };
        }
        if let InDumps::Ended(reason) = in_dumps.found {
            return Answer {
                found: Place::Anonymous(reason),
                valid,
            };
        }

        if let Some(id) = self.find_late_load(process, address, time) {
            let earliest = self.code(id).lifetime.start - LONGEST_LOAD_DELAY;
            if time >= earliest {
                valid.start = valid.start.max(earliest);
                return Answer {
                    found: self.place_in(id, address),
                    valid,
                };
            }
            valid.end = valid.end.min(earliest);
        }
        let found = match backing {
            None => Place::Unmapped,
            Some(_) if process.dumps.is_empty() => Place::Anonymous(UnnamedReason::NoDump),
            Some(_) => Place::Anonymous(UnnamedReason::NotInDump),
        };
        Answer { found, valid }
    }

    fn find_in_dumps(&self, process: &Process, address: Address, time: Time) -> Answer<InDumps> {
        let Answer {
            found: entry,
            mut valid,
        } = process.code.find(address, time);
        let found = match entry.map(|entry| entry.value) {
            None => InDumps::Nothing,
            Some(Occupant::Nameless(reason)) => InDumps::Decided(Place::Anonymous(reason)),
            Some(Occupant::Gone(reason)) => InDumps::Ended(reason),
            Some(Occupant::Code(id)) => {
                let code = self.code(id);
                let end = CodeEnd::of(code, self.dump_of(id).trusted_until());
                if process.is_read_on_demand {
                    valid.end = valid.end.min(code.checked_until.next());
                }
                if process.is_read_on_demand && time > code.checked_until {
                    InDumps::Ended(UnnamedReason::Unread)
                } else if let Origin::Placeholder(reason) = code.origin {
                    InDumps::Decided(Place::Anonymous(reason))
                } else if time < end.time {
                    valid.end = valid.end.min(end.time);
                    InDumps::Decided(self.place_in(id, address))
                } else {
                    valid.start = valid.start.max(end.time);
                    InDumps::Ended(end.reason)
                }
            }
        };
        Answer { found, valid }
    }

    /// The next code at `address`, if its writer does not date its loads back as our agent does.
    fn find_late_load(&self, process: &Process, address: Address, time: Time) -> Option<CodeId> {
        match process.code.find_next(address, time)?.value {
            Occupant::Code(id) if !self.dump_of(id).has_meta => Some(id),
            _ => None,
        }
    }

    fn place_in(&self, id: CodeId, address: Address) -> Place {
        let offset = address.offset_from(self.code(id).range.start) as u32;
        Place::Code { id, offset }
    }
}

impl CodeEnd {
    /// `dump_end` is the time from which the code's dump is no longer trusted for methods.
    pub fn of(code: &super::LoadedCode, dump_end: Time) -> Self {
        if code.is_method() && dump_end <= code.lifetime.end {
            Self {
                time: dump_end,
                reason: UnnamedReason::AfterStop,
            }
        } else {
            Self {
                time: code.lifetime.end,
                reason: UnnamedReason::Unloaded,
            }
        }
    }
}
