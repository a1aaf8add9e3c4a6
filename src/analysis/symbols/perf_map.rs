//! Names from `/tmp/perf-PID.map`, for generated code that no dump has.

use std::fs::File;
use std::io::Read;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::base::{Address, Pid};
use crate::perfmap;
use crate::sys::files::Root;
use crate::sys::procfs;

/// Any user may have written the file, so we read no more of it than this.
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
    open_in_container(pid)
        .or_else(|| open_on_host(pid))?
        .take(LARGEST_MAP)
        .read_to_end(&mut text)
        .ok()?;
    let mut names = RangeMap::new();
    for (start, size, name) in perfmap::parse(&text) {
        let range = Address(start)..Address(start).saturating_add(size);
        if !range.is_empty() {
            names.insert(range, String::from_utf8_lossy(name).into_owned());
        }
    }
    Some(names)
}

fn open_in_container(pid: Pid) -> Option<File> {
    let root = Root::of_foreign(pid)?;
    root.open(&perfmap::path_for(procfs::innermost_pid(pid)?.0))
        .ok()
}

fn open_on_host(pid: Pid) -> Option<File> {
    Root::ours().ok()?.open(&perfmap::path_for(pid.0)).ok()
}
