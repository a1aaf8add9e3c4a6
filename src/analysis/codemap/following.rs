//! Bringing the code map up to date with the dumps of its processes.

use std::io;
use std::time::Duration;

use super::dump::{Dump, DumpBytes, Expectation, NamedThread};
use super::locate::{Announcement, Candidate, Provenance};
use super::processes::{Occupant, Process};
use super::timeline::Entry;
use super::{CodeId, CodeMap, DumpId, Gap, KnownDump, LoadedCode};
use crate::base::{Pid, Time};
use crate::model::MarkerKind;
use crate::sys::files::{Custody, shown};

/// A sample waits for its dump for at most this long. A watermark is then overdue, and the map
/// names no method that it cannot vouch for.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// We hold at most this many bytes of a copied dump that are of no use yet.
const LARGEST_BACKLOG: usize = 256 << 20;

pub struct JvmThreadNames {
    pub pid: Pid,
    /// The pid by which the JVM knows itself. If that is another, so are the ids of its threads.
    pub inner_pid: Pid,
    pub names: Vec<NamedThread>,
}

impl CodeMap {
    pub(super) fn announce(&mut self, announcement: Announcement) {
        // perf reports a mapping again when it attaches, and a writer may map its dump twice.
        let Announcement { process, path, .. } = &announcement;
        if self.processes.all[*process].announced.insert(path.clone()) {
            self.announced.push(announcement);
            self.has_dumps_to_find = true;
        }
    }

    /// Opens the dumps that have been announced, and reads what they hold.
    ///
    /// This is apart from `apply`, because a dump that no process announces is placed by the
    /// mappings of all processes.
    pub fn open_dumps(&mut self) {
        if !std::mem::take(&mut self.has_dumps_to_find) {
            return;
        }
        for announcement in std::mem::take(&mut self.announced) {
            if let Some((provenance, dump)) = self.locator.find(announcement, &self.processes) {
                self.add_dump(provenance, dump);
            }
        }
        while let Some((provenance, dump)) = self
            .locator
            .next_unannounced(&self.processes, &mut self.warnings)
        {
            self.add_dump(provenance, dump);
        }
        self.locator
            .warn_of_missing(&self.processes, &mut self.warnings);
    }

    fn add_dump(&mut self, provenance: Provenance, candidate: Candidate) {
        let process = provenance.process;
        // A dump that is still growing has too few times to judge by.
        let expected = (!self.is_live).then_some(Expectation {
            announced: provenance.announced,
            last_sample: self.end,
        });
        let added = self.dumps.try_insert_with_key(|id| {
            let dump = Dump::new(id, candidate.bytes, &self.clock, expected)?;
            Ok::<_, crate::jitdump::Error>(KnownDump {
                dump,
                provenance,
                files: Some(candidate.files),
            })
        });
        // The locator has checked the header, which is all that can be refused.
        let Ok(id) = added else {
            return;
        };
        self.processes.all[process].dumps.push(id);
        self.take_in(id, &DumpBytes::default());
        if !self.is_live {
            self.finish_dump(id);
        }
    }

    /// Reads what has been added to the dumps. `now` is a time that all changes have reached.
    pub fn follow_dumps(&mut self, now: Time) {
        let growing = self.growing_dumps();
        if growing.is_empty() {
            return;
        }
        let ended = self.processes.ended_before(now);
        for id in growing {
            if let Err(error) = self.read_on(id) {
                let fault = format!("it cannot be read any more: {error}");
                self.dumps[id].dump.add_fault(fault);
                self.finish_dump(id);
            }
            let KnownDump {
                dump, provenance, ..
            } = &self.dumps[id];
            // What follows damage in a file that we distrust could only do harm.
            let is_abandoned = self.custody == Custody::Copied && !dump.faults.is_empty();
            if is_abandoned || ended.contains(&provenance.process) {
                self.finish_dump(id);
            }
        }
    }

    /// Reads one more piece of a dump, and follows it into its next segment if it ends there.
    fn read_on(&mut self, id: DumpId) -> io::Result<()> {
        self.read_piece(id)?;
        if let Some(end) = self.dumps[id].dump.segment_end.take() {
            // The dump was read before the meta file, and may have gained its last records since.
            self.read_piece(id)?;
            if let Some(files) = &mut self.dumps[id].files {
                files.move_to_next_segment(end)?;
            }
            self.read_piece(id)?;
        }
        if self.custody == Custody::Copied && self.dumps[id].dump.backlog() > LARGEST_BACKLOG {
            return Err(io::Error::other("it holds no more whole records"));
        }
        Ok(())
    }

    fn read_piece(&mut self, id: DumpId) -> io::Result<()> {
        if let Some(files) = &mut self.dumps[id].files {
            let more = files.read_more()?;
            if !more.is_empty() {
                self.take_in(id, &more);
            }
        }
        Ok(())
    }

    /// Reads the dumps to their end. Nothing is added to the map after this.
    pub fn finish(&mut self) {
        self.open_dumps();
        self.follow_dumps(Time::ORIGIN);
        for id in self.growing_dumps() {
            self.finish_dump(id);
        }
    }

    /// Every dump has reported all code that ran up to this time.
    pub fn complete_until(&self) -> Time {
        if !self.is_live {
            return Time::NEVER;
        }
        let of_each_dump = self.dumps().map(|known| known.dump.complete_until());
        of_each_dump.min().unwrap_or(Time::NEVER)
    }

    /// Samples up to this time have waited for their dumps for long enough, by `now`.
    pub fn end_of_waiting(&self, now: Time) -> Time {
        self.complete_until().max(now - LONGEST_WAIT)
    }

    /// The names that JVMs have given for their threads since the last call.
    pub fn take_thread_names(&mut self) -> Vec<JvmThreadNames> {
        let mut all = Vec::new();
        for known in self.dumps.values_mut() {
            all.push(JvmThreadNames {
                pid: self.processes.get(known.provenance.process).pid,
                inner_pid: Pid(known.dump.header.pid),
                names: std::mem::take(&mut known.dump.thread_names),
            });
        }
        all
    }

    fn growing_dumps(&self) -> Vec<DumpId> {
        if !self.is_live {
            return Vec::new();
        }
        let growing = self.dumps.iter().filter(|(_, known)| known.files.is_some());
        growing.map(|(id, _)| id).collect()
    }

    fn take_in(&mut self, id: DumpId, more: &DumpBytes) {
        let known = &mut self.dumps[id];
        let process = &mut self.processes.all[known.provenance.process];
        for code in known.dump.read(more, &mut self.store) {
            process.add_code(code, &self.store[code]);
            if !known.dump.is_dated() {
                process.mark_reuse(&self.store[code]);
            }
        }
        if self.is_live {
            // Nothing that follows a JVM needs these, and they would pile up.
            known.dump.pauses.clear();
            known.dump.heap_sizes.clear();
        } else {
            // A finished recording has its threads' names in itself.
            known.dump.thread_names = Vec::new();
        }
        self.generation.advance();
    }

    fn finish_dump(&mut self, id: DumpId) {
        let known = &mut self.dumps[id];
        if known.files.take().is_none() {
            return;
        }
        known.dump.finish(&mut self.store);
        known.dump.process_end = self.processes.get(known.provenance.process).leader_exit;
        self.generation.advance();
        self.warn_of_flaws(id);
        self.markers.append(&mut self.dumps[id].dump.losses);
    }

    fn warn_of_flaws(&mut self, id: DumpId) {
        let KnownDump {
            dump, provenance, ..
        } = &self.dumps[id];
        let path = shown(&provenance.path);
        let mut dropped = 0u64;
        for loss in &dump.losses {
            if let MarkerKind::AgentDropped(records) = loss.kind {
                dropped = dropped.saturating_add(records);
            }
        }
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
                value: Occupant::Nameless(Gap::Ambiguous),
            });
        }
        self.undated_code.insert(code.range.clone());
    }
}
