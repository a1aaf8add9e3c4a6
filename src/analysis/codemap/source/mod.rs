//! Where the code map learns of generated code.
//!
//! [`FinishedDumps`] reads the dumps of a recording whole, and `locate.rs` finds those. The other source is
//! [`RunningJvms`](super::RunningJvms).

mod locate;

use super::{DumpMethod, ProcessId};
use crate::base::Address;
use crate::formats::meta;
use crate::model::{Batch, Change, Deadlock};
use anyhow::Result;
use std::io;

pub use locate::{Announcement, Provenance, SearchPaths};
use locate::{Candidate, Locator};

use super::dump::ExpectedTimes;
use super::processes::{Occupant, Process};
use super::timeline::Entry;
use super::{CodeId, CodeMap, Dump, DumpBytes, DumpId, KnownDump, LoadedCode, UnnamedReason};
use crate::base::Pid;
use crate::base::Time;
use crate::model::SourceInfo;
use crate::sys::files::shown;

/// What a sample needs of a running JVM, and the map lacks or has not checked up to the sample's time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unread {
    Code(Address),
    /// The address is a `Method*`, if it is anything.
    Method(Address),
}

/// Only a source that reads on demand has more to do than `update`.
pub trait CodeSource: Send {
    const READS_ON_DEMAND: bool = false;

    /// Takes from a batch what is for the source, before the map has the batch's changes.
    fn take_from(&mut self, _batch: &mut Batch) {}

    /// Adds to the map what its latest changes have made known. Returns changes of the source's own.
    fn update(&mut self, map: &mut CodeMap) -> io::Result<Vec<(Time, Change)>>;

    /// Samples from this time on may have code that can be read only later.
    fn unreadable_since(&self) -> Time {
        Time::NEVER
    }

    /// Adds to the map what can be learnt for a sample at `time`.
    fn read(&mut self, _map: &mut CodeMap, _process: ProcessId, _unread: Unread, _time: Time) {}

    /// A stack has an address that could not be read. Makes sure that no later report names it either.
    fn give_up(&mut self, _map: &mut CodeMap, _process: ProcessId, _address: Address, _time: Time) {
    }

    /// Keeps a deadlock with the JVM's other facts.
    fn add_deadlock(&mut self, _process: ProcessId, _time: Time, _deadlock: &Deadlock) {}

    /// The same for a reading of its memory.
    fn add_resident_memory(&mut self, _process: ProcessId, _reading: &meta::Resident) {}

    /// Holds up that JVM's exit, should it come, until a round has reached `time`.
    fn keep_alive_until(&mut self, _process: ProcessId, _time: Time) {}

    /// The share of these addresses whose pages are in RAM now, if that can be read.
    fn resident_share(&self, _process: ProcessId, _addresses: &[Address]) -> Option<f64> {
        None
    }

    /// Every sample up to `limit` has been unwound. The sinks make those last after this.
    fn end_round(&mut self, _map: &mut CodeMap, _limit: Time) -> io::Result<()> {
        Ok(())
    }

    /// About how many bytes the source holds for these processes.
    fn memory_of(&self, _is_charged: impl Fn(Pid) -> bool) -> usize {
        0
    }

    /// The methods that the source may still refer to.
    fn methods_in_use(&self) -> impl Iterator<Item = DumpMethod> {
        std::iter::empty()
    }
}

pub struct FinishedDumps {
    locator: Locator,
    last_sample: Time,
}

impl FinishedDumps {
    /// Fails if a path that the user has named is of no use.
    pub fn new(info: &SourceInfo, paths: &SearchPaths) -> Result<Self> {
        Ok(Self {
            locator: Locator::new(paths, info.clock.is_monotonic)?,
            last_sample: info.span.end,
        })
    }
}

impl CodeSource for FinishedDumps {
    fn update(&mut self, map: &mut CodeMap) -> io::Result<Vec<(Time, Change)>> {
        for (provenance, Candidate { bytes, .. }) in self.locator.find_all(map) {
            let expected = ExpectedTimes {
                announced: provenance.announced,
                last_sample: self.last_sample,
            };
            if let Some(id) = map.add_dump(provenance, bytes, Some(expected)) {
                map.finish_dump(id);
            }
        }
        Ok(Vec::new())
    }
}

impl CodeMap {
    /// Adds a dump with the code of its first bytes. `None` if its header is refused, which the locator
    /// has ruled out.
    pub(super) fn add_dump(
        &mut self,
        provenance: Provenance,
        first: DumpBytes,
        expected: Option<ExpectedTimes>,
    ) -> Option<DumpId> {
        let process = provenance.process;
        let mut records = DumpBytes::default();
        let added = self.dumps.try_insert_with_key(|id| {
            Dump::new(id, first, &self.clock, expected).map(|(dump, rest)| {
                records = rest;
                KnownDump { dump, provenance }
            })
        });
        let id = added.ok()?;
        self.processes.all[process].dumps.push(id);
        self.extend_dump(id, &records);
        self.generation.advance();
        Some(id)
    }

    /// Returns the last of the new code. The caller advances the generation if an answer may have changed.
    pub(super) fn extend_dump(&mut self, id: DumpId, piece: &DumpBytes) -> Option<CodeId> {
        let known = &mut self.dumps[id];
        let process = &mut self.processes.all[known.provenance.process];
        let added = known.dump.read(piece, &mut self.store);
        for &code in &added {
            process.add_code(code, &self.store[code]);
            if !known.dump.is_dated() {
                process.mark_reuse(&self.store[code]);
            }
        }
        added.last().copied()
    }

    fn finish_dump(&mut self, id: DumpId) {
        let known = &mut self.dumps[id];
        known.dump.finish();
        known.dump.process_end = self.processes.get(known.provenance.process).leader_exit;
        self.generation.advance();
        self.warn_of_dump(id);
    }

    fn warn_of_dump(&mut self, id: DumpId) {
        let KnownDump { dump, provenance } = &self.dumps[id];
        let path = shown(&provenance.path);
        let dropped = dump.dropped_records;
        if dropped > 0 {
            self.warnings.add(format!(
                "the agent dropped {dropped} records of {path}, because its disk was too slow, so \
                 some code has no name. Choose a faster disk with the agent's option dir=PATH"
            ));
        }
        if let Some(fault) = dump.faults.first() {
            self.warnings.add(format!(
                "{path} is damaged, so some names may be missing: {fault}"
            ));
        }
        if self.has_stack_copies && dump.is_hotspot && !dump.has_meta {
            self.warnings.add(format!(
                "{path} has no meta file beside it, so stacks lack inlined and interpreted \
                 methods, and have gaps unless the JVM kept frame pointers. Record with jitprof's \
                 agent, and keep its two files together"
            ));
        }
        if let Some(warning) = dump.dating.warning(&path, &self.clock)
            && !self.warnings.iter().any(|earlier| earlier == warning)
        {
            self.warnings.add(warning);
        }
    }
}

impl Process {
    fn add_code(&mut self, id: CodeId, code: &LoadedCode) {
        self.code.add(Entry {
            range: code.range.clone(),
            from: code.lifetime.start,
            value: Occupant::Code(id),
        });
    }

    /// Without times, an address that has had two occupants can be given to neither.
    fn mark_reuse(&mut self, code: &LoadedCode) {
        if code.range.is_empty() {
            return;
        }
        for earlier in self.undated_code.overlapping(&code.range) {
            self.code.add(Entry {
                range: earlier.start.max(code.range.start)..earlier.end.min(code.range.end),
                from: Time::ORIGIN,
                value: Occupant::Nameless(UnnamedReason::Ambiguous),
            });
        }
        self.undated_code.insert(code.range.clone());
    }
}
