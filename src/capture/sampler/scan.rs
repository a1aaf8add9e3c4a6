//! Learning from `/proc` what the kernel has not told us: what was there before we came, and all
//! that happens when there is no perf event to tell of it.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::{Object, ReadCache};
use rustc_hash::FxHashSet;

use crate::base::text::single_line;
use crate::base::{Address, Pid, Tid, Time};
use crate::formats::perfdata::{FileId, ListedIds, MmapRecord, Sideband, change_of};
use crate::model::{Change, Task};
use crate::sys::files::Root;
use crate::sys::procfs::{self, Mapping};

/// Finds the executable memory that a process has gained.
pub struct MappingScan {
    pid: Pid,
    known: FxHashSet<MappingKey>,
}

#[derive(PartialEq, Eq, Hash)]
struct MappingKey {
    range: Range<u64>,
    file_offset: u64,
    inode: u64,
}

impl MappingScan {
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            known: FxHashSet::default(),
        }
    }

    /// The mappings that are new since the last call, all dated `since`.
    pub fn changes(&mut self, since: Time) -> Vec<(Time, Change)> {
        let earlier = std::mem::take(&mut self.known);
        let mut changes = Vec::new();
        let mappings = procfs::mappings(self.pid).unwrap_or_default();
        for mapping in mappings.iter().filter(|mapping| mapping.is_executable) {
            let key = MappingKey {
                range: mapping.range.clone(),
                file_offset: mapping.file_offset,
                inode: mapping.inode,
            };
            if !earlier.contains(&key) {
                changes.extend(self.change_for(mapping).map(|change| (since, change)));
            }
            self.known.insert(key);
        }
        changes
    }

    /// What the kernel's own record of the mapping would have said.
    fn change_for(&self, mapping: &Mapping) -> Option<Change> {
        let path = match &mapping.path {
            Some(path) => path,
            None if mapping.is_vdso => Path::new("[vdso]"),
            None => Path::new("//anon"),
        };
        let build_id = self.build_id_of(mapping);
        let id = match (&build_id, mapping.inode) {
            (Some(build_id), _) => FileId::BuildId(build_id),
            (None, 0) => FileId::Unknown,
            (None, inode) => FileId::Inode(inode),
        };
        let record = MmapRecord {
            pid: self.pid,
            start: Address(mapping.range.start),
            size: mapping.range.end - mapping.range.start,
            file_offset: mapping.file_offset,
            path: path.as_os_str().as_encoded_bytes(),
            id,
        };
        change_of(Sideband::Mmap(record), Time::ORIGIN, &ListedIds::default())
    }

    fn build_id_of(&self, mapping: &Mapping) -> Option<Vec<u8>> {
        let file = Root::of(self.pid).ok()?.open(mapping.path.as_ref()?).ok()?;
        // An overlay file system may add high bits to an inode's number.
        if file.metadata().ok()?.ino() as u32 != mapping.inode as u32 {
            return None;
        }
        // The process could cut the file short under a mapping of ours.
        let bytes = ReadCache::new(file);
        let elf = object::File::parse(&bytes).ok()?;
        Some(elf.build_id().ok()??.to_vec())
    }
}

/// Gives `task` the name that the kernel has for the thread which we know as `tid`.
pub fn name_of(task: Task, tid: Tid) -> Option<Change> {
    let name = procfs::thread_name(format_args!("{}/task/{tid}", task.pid))?;
    Some(Change::Rename {
        task,
        name: single_line(&name).into_owned(),
    })
}
