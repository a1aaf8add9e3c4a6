//! Following the dumps of JVMs that are running.

use std::io;

use anyhow::Result;
use slotmap::SecondaryMap;

use super::locate::Locator;
use super::{CodeSource, SearchPaths, ThreadNames};
use crate::analysis::codemap::dump::DumpFiles;
use crate::analysis::codemap::{CodeMap, DumpId, KnownDump, NamedThread};
use crate::base::Time;
use crate::model::Task;
use crate::sys::files::FileAccess;

/// We hold at most this many bytes of a copied dump that are of no use yet.
const LARGEST_BACKLOG: usize = 256 << 20;

pub struct GrowingDumps {
    locator: Locator,
    access: FileAccess,
    /// The files that have not been read to their end.
    files: SecondaryMap<DumpId, DumpFiles>,
    thread_names: ThreadNames,
}

impl GrowingDumps {
    pub fn new(paths: &SearchPaths, thread_names: ThreadNames) -> Result<Self> {
        let is_clock_monotonic = true;
        Ok(Self {
            locator: Locator::new(paths, is_clock_monotonic)?,
            access: paths.access,
            files: SecondaryMap::new(),
            thread_names,
        })
    }

    /// Reads one more piece of a dump, and follows it into its next segment if it ends there.
    fn poll(&mut self, map: &mut CodeMap, id: DumpId) -> io::Result<()> {
        let files = &mut self.files[id];
        read_piece(files, map, id)?;
        if let Some(end) = map.dumps[id].dump.segment_end.take() {
            // The dump was read before the meta file, and may have gained its last records since.
            read_piece(files, map, id)?;
            files.move_to_next_segment(end)?;
            read_piece(files, map, id)?;
        }
        if self.access == FileAccess::Copied && map.dump(id).backlog() > LARGEST_BACKLOG {
            return Err(io::Error::other("it holds no more whole records"));
        }
        Ok(())
    }
}

fn read_piece(files: &mut DumpFiles, map: &mut CodeMap, id: DumpId) -> io::Result<()> {
    let more = files.read_more()?;
    if !more.is_empty() {
        map.extend_dump(id, &more);
    }
    Ok(())
}

impl CodeSource for GrowingDumps {
    fn update(&mut self, map: &mut CodeMap, now: Time) -> Time {
        self.files.retain(|id, _| map.dumps.contains_key(id));
        for (provenance, candidate) in self.locator.find_all(map) {
            // A dump that is still growing has too few times to judge its clock by.
            if let Some(id) = map.add_dump(provenance, candidate.bytes, None) {
                self.files.insert(id, candidate.files);
            }
        }

        for id in self.files.keys().collect::<Vec<_>>() {
            let result = self.poll(map, id);
            let KnownDump { dump, provenance } = &mut map.dumps[id];
            if let Err(error) = &result {
                dump.add_fault(format!("it cannot be read any more: {error}"));
            }
            // What follows damage in a file that we distrust could only do harm.
            let is_abandoned = self.access == FileAccess::Copied && !dump.faults.is_empty();
            let has_ended = map.processes.has_ended_before(provenance.process, now);
            if result.is_err() || is_abandoned || has_ended {
                self.files.remove(id);
                map.finish_dump(id);
            }
        }
        let of_each_dump = map.dumps().map(|known| known.dump.complete_until());
        of_each_dump.min().unwrap_or(Time::NEVER)
    }

    fn finish(&mut self, map: &mut CodeMap) {
        self.update(map, Time::ORIGIN);
        for (id, _) in self.files.drain() {
            map.finish_dump(id);
        }
    }

    fn take_thread_names(&mut self, map: &mut CodeMap) -> Vec<(Task, NamedThread)> {
        self.thread_names.take_from(map)
    }
}
