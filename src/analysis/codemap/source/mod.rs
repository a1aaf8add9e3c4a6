//! Where the code map learns of generated code.
//!
//! [`FinishedDumps`] reads the dumps of a recording whole, and [`GrowingDumps`] follows those of JVMs
//! that are running. `locate.rs` finds the files for both.

mod growing;
mod locate;
mod thread_names;

use anyhow::Result;
pub use growing::GrowingDumps;
pub use locate::{Announcement, Provenance, SearchPaths};
use locate::{Candidate, Locator};
pub use thread_names::ThreadNames;

use super::dump::ExpectedTimes;
use super::processes::{Occupant, Process};
use super::timeline::Entry;
use super::{
    CodeId, CodeMap, Dump, DumpBytes, DumpId, KnownDump, LoadedCode, NamedThread, UnnamedReason,
};
use crate::base::Time;
use crate::model::{SourceInfo, Task};
use crate::sys::files::shown;

pub trait CodeSource: Send {
    /// Adds to the map the code that has become known. The map has had every change before `now`.
    /// Returns the time up to which the map has all code that has run.
    fn update(&mut self, map: &mut CodeMap, now: Time) -> Time;

    /// Adds what is left. No update follows.
    fn finish(&mut self, _map: &mut CodeMap) {}

    /// The whole names of threads that JVMs have given since the last call.
    fn take_thread_names(&mut self, _map: &mut CodeMap) -> Vec<(Task, NamedThread)> {
        Vec::new()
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
    fn update(&mut self, map: &mut CodeMap, _now: Time) -> Time {
        for (provenance, Candidate { bytes, .. }) in self.locator.find_all(map) {
            let expected = ExpectedTimes {
                announced: provenance.announced,
                last_sample: self.last_sample,
            };
            if let Some(id) = map.add_dump(provenance, bytes, Some(expected)) {
                map.finish_dump(id);
            }
        }
        Time::NEVER
    }
}

impl CodeMap {
    /// Adds a dump with the code of its first bytes. `None` if its header is refused, which the locator
    /// has ruled out.
    fn add_dump(
        &mut self,
        provenance: Provenance,
        first: DumpBytes,
        expected: Option<ExpectedTimes>,
    ) -> Option<DumpId> {
        let process = provenance.process;
        let added = self.dumps.try_insert_with_key(|id| {
            Dump::new(id, first, &self.clock, expected).map(|dump| KnownDump { dump, provenance })
        });
        let id = added.ok()?;
        self.processes.all[process].dumps.push(id);
        self.extend_dump(id, &DumpBytes::default());
        Some(id)
    }

    fn extend_dump(&mut self, id: DumpId, more: &DumpBytes) {
        let known = &mut self.dumps[id];
        let process = &mut self.processes.all[known.provenance.process];
        for code in known.dump.read(more, &mut self.store) {
            process.add_code(code, &self.store[code]);
            if !known.dump.is_dated() {
                process.mark_reuse(&self.store[code]);
            }
        }
        self.generation.advance();
    }

    fn finish_dump(&mut self, id: DumpId) {
        let known = &mut self.dumps[id];
        known.dump.finish(&mut self.store);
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
