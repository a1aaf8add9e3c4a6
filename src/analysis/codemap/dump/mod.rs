//! What one dump and its meta file have said so far. `reading.rs` adds to it.

mod dating;
mod input;
mod methods;
mod reading;

use super::Answer;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::time::Duration;

pub use dating::{ANNOUNCEMENT_TOLERANCE, Dating, ExpectedTimes, may_be_monotonic};
pub use input::DumpBytes;
pub use methods::{InterpretedMethod, MethodDirectory};
use reading::Reading;

use super::{LoadedCode, Origin};
use crate::base::machine::Machine;
use crate::base::{Address, Time};
use crate::formats::meta::{self, MethodId};
use crate::hotspot::names::{NATIVE_MARK, Style};
use crate::jitdump::Header;

slotmap::new_key_type! {
    pub struct DumpId;
}

/// A Java method. Its id means something only in its dump.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DumpMethod {
    pub dump: DumpId,
    pub method: MethodId,
}

/// Each compilation that a list of the code cache has shown, by its id, and when it was found freed.
pub type ListedCompilations = FxHashMap<u32, (meta::Compilation, Option<Time>)>;

pub struct Dump {
    pub header: Header,
    /// Our agent wrote the dump, so its loads are dated back already.
    pub has_meta: bool,
    /// The dump holds a JVM's code, whichever agent wrote it.
    pub is_hotspot: bool,
    pub vm: Option<meta::Vm>,
    /// How the dump spells methods.
    pub style: Style,
    pub methods: MethodDirectory,
    /// How many records the agent dropped because its disk was too slow.
    pub dropped_records: u64,
    pub(super) bytes_read: u64,
    /// What was wrong with records that had to be passed over.
    pub faults: Vec<String>,
    /// What the JVM runs. Empty if unknown.
    pub program: String,
    /// The garbage collector's pauses.
    pub pauses: Vec<Range<Time>>,
    pub(super) history: super::facts::History,
    pub spans: super::spans::SpanList,
    pub heap_sizes: Vec<meta::CodeHeapSize>,
    pub compilations: ListedCompilations,
    /// The JVM's counts of deoptimisations, in the order in which they were read, and when they last were.
    pub traps: Vec<meta::MethodTraps>,
    pub traps_read_at: Option<Time>,
    /// The dump is of a running JVM, and gets what samples need when they need it.
    pub is_read_on_demand: bool,

    pub id: DumpId,
    pub(super) dating: Dating,
    /// When the agent stopped following the JVM, or could no longer write.
    stopped: Option<Time>,
    last_watermark: Option<meta::Watermark>,
    /// When its process ended, if that is known.
    pub(super) process_end: Option<Time>,
    /// `None` once the files have been read to their end.
    reading: Option<Reading>,
}

impl Dump {
    /// The JVM's main class, or its jar without the folder.
    pub fn program_name(&self) -> Option<&str> {
        let name = self.program.rsplit('/').next();
        name.filter(|name| !name.is_empty())
    }

    pub fn machine(&self) -> Option<Machine> {
        Machine::from_elf(self.header.elf_machine)
    }

    pub fn is_dated(&self) -> bool {
        !matches!(self.dating, Dating::Undated(_))
    }

    /// A damaged file can have a fault in every other byte, so only the first ones are kept.
    fn add_fault(&mut self, fault: String) {
        const MOST_FAULTS: usize = 1000;
        if self.faults.len() < MOST_FAULTS {
            self.faults.push(fault);
        }
    }

    /// The agent ends its files with a stop, or at exit with a watermark that never expires.
    fn agent_has_ended(&self) -> bool {
        let has_exited = self
            .last_watermark
            .is_some_and(|last| last.expires == Time::NEVER);
        self.stopped.is_some() || has_exited
    }

    /// From this time on, any method may have been replaced without our knowing. Stubs stay.
    pub fn trusted_until(&self) -> Time {
        if !self.has_meta || !self.is_dated() {
            return Time::NEVER;
        }

        // A file that lacks the watermark which it promised was cut off, by a kill or by a disk
        // that is full or stalled.
        let expiry = self.last_watermark.map_or(Time::NEVER, |last| last.expires);
        expiry
            .min(self.stopped.unwrap_or(Time::NEVER))
            .min(self.start_of_lost_records())
    }

    /// A JVM that is killed takes its last records with it, and those may have told of new code at
    /// old addresses.
    fn start_of_lost_records(&self) -> Time {
        /// How long the JVM may take to deliver an event, and the agent to write it.
        const TIME_IN_FLIGHT: Duration = Duration::from_millis(25);

        match (self.process_end, self.last_watermark) {
            (Some(end), Some(last)) if !self.agent_has_ended() => {
                (end - TIME_IN_FLIGHT).max(last.time.next())
            }
            _ => Time::NEVER,
        }
    }

    /// The code's name in another style, where the meta file allows that.
    pub fn styled_name(&self, code: &LoadedCode, style: Style) -> String {
        match &code.origin {
            Origin::Method(compiled) => self.methods.name(compiled.method, style),
            Origin::Trampoline { method, .. } => self.methods.name(*method, style) + NATIVE_MARK,
            Origin::Undescribed | Origin::Stub(_) | Origin::Placeholder(_) => {
                code.name().into_owned()
            }
        }
    }

    /// The method that a `Method*` stood for at `time`.
    pub fn interpreted_at(&self, address: Address, time: Time) -> Option<&InterpretedMethod> {
        self.interpreted_during(address, time).found
    }

    /// The same, with the times around `time` for which that holds.
    pub fn interpreted_during(
        &self,
        address: Address,
        time: Time,
    ) -> Answer<Option<&InterpretedMethod>> {
        let known = self.methods.interpreted_at(address, time);
        match known.filter(|_| time < self.trusted_until()) {
            Some((method, span)) => Answer {
                found: Some(method),
                valid: span.start..span.end.min(self.trusted_until()),
            },
            None => Answer {
                found: None,
                valid: time..time,
            },
        }
    }
}
