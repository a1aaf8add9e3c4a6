//! Names from `/tmp/perf-PID.map`, for generated code that no dump has.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use nix::unistd::{Uid, geteuid};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::base::{Address, Pid};
use crate::perfmap;
use crate::sys::files::Root;
use crate::sys::procfs;
use crate::sys::rights::opener_for;

/// Another user may have written the file, so we read no more of it than this.
const LARGEST_MAP: u64 = 256 << 20;

/// Each process's map is read when it is first needed.
#[derive(Default)]
pub struct PerfMaps(FxHashMap<Pid, RangeMap<Address, String>>);

impl PerfMaps {
    pub fn name_at(&mut self, pid: Pid, address: Address) -> Option<&str> {
        let names = self
            .0
            .entry(pid)
            .or_insert_with(|| read(pid).unwrap_or_default());
        names.get(&address).map(String::as_str)
    }
}

/// Where lines overlap, the later one wins.
fn read(pid: Pid) -> Option<RangeMap<Address, String>> {
    let mut text = Vec::new();
    open(pid)?.take(LARGEST_MAP).read_to_end(&mut text).ok()?;
    let mut names = RangeMap::new();
    for (start, size, name) in perfmap::parse(&text) {
        let range = Address(start)..Address(start).saturating_add(size);
        if !range.is_empty() {
            names.insert(range, String::from_utf8_lossy(name).into_owned());
        }
    }
    Some(names)
}

/// Anyone can make a file of this name. So it counts only if it is root's, ours, or of the user who runs that process.
fn open(pid: Pid) -> Option<File> {
    let inner_pid = Root::of_foreign(pid)
        .and_then(|_| procfs::innermost_pid(pid))
        .unwrap_or(pid);
    let file = opener_for(pid).ok()?(&perfmap::path_for(inner_pid.0)).ok()?;
    let owner = Uid::from_raw(file.metadata().ok()?.uid());
    (owner.is_root() || owner == geteuid() || Some(owner) == procfs::effective_user(pid))
        .then_some(file)
}
