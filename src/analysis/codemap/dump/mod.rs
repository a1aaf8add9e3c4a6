//! What one dump and its meta file have said so far. `reading.rs` adds to it as the files grow.

mod dating;
mod input;
mod methods;
mod reading;

use std::ops::Range;
use std::time::Duration;

pub use dating::{ANNOUNCEMENT_TOLERANCE, Dating, ExpectedTimes, may_be_monotonic};
pub use input::{DumpBytes, DumpFiles, FileOpener};
pub use methods::{InterpretedMethod, MethodDirectory};
use reading::Reading;

use super::{LoadedCode, Origin};
use crate::base::machine::Machine;
use crate::base::{Address, Tid, Time};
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

/// What a Java thread is called from some time on.
pub struct NamedThread {
    pub time: Time,
    /// In the JVM's own namespace.
    pub tid: Tid,
    pub name: String,
    pub is_ending: bool,
}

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
    pub heap_sizes: Vec<meta::CodeHeapSize>,
    pub(super) thread_names: Vec<NamedThread>,
    /// The files that are being read have ended, and the session goes on in others.
    pub(super) segment_end: Option<meta::SegmentEnd>,
    id: DumpId,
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
    pub fn machine(&self) -> Option<Machine> {
        Machine::from_elf(self.header.elf_machine)
    }

    pub fn is_dated(&self) -> bool {
        !matches!(self.dating, Dating::Undated(_))
    }

    /// All code that ran up to this time has been read. Another writer's dump will never tell, so
    /// there is no use in waiting for it.
    pub fn complete_until(&self) -> Time {
        if self.has_ended() || !self.has_meta {
            return Time::NEVER;
        }
        self.last_watermark.map_or(Time::ORIGIN, |last| last.time)
    }

    pub fn next_watermark_due(&self) -> Time {
        self.last_watermark
            .map_or(Time::ORIGIN, |last| last.expires)
    }

    /// A damaged file can have a fault in every other byte, so only the first ones are kept.
    pub(super) fn add_fault(&mut self, fault: String) {
        const MOST_FAULTS: usize = 1000;
        if self.faults.len() < MOST_FAULTS {
            self.faults.push(fault);
        }
    }

    /// Whether nothing more will be read.
    fn has_ended(&self) -> bool {
        self.reading.is_none() || self.agent_has_ended()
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
        if !self.has_ended() {
            return self.complete_until().next();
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

    /// As `trusted_until`, but `Time::NEVER` while a later record can still move that time.
    pub fn final_end(&self) -> Time {
        if self.has_ended() {
            self.trusted_until()
        } else {
            Time::NEVER
        }
    }

    /// No later record refers to a method with a smaller id.
    pub fn oldest_method(&self) -> MethodId {
        self.last_watermark.unwrap_or_default().oldest_method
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
        if time >= self.trusted_until() {
            return None;
        }
        self.methods.interpreted_at(address, time)
    }
}
