//! The processors on which a process can run. Each costs every thread a descriptor, and some
//! microseconds as it starts.

use std::collections::BTreeSet;
use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};

use crate::base::{Pid, Tid};
use crate::sys::procfs;

pub type Processors = BTreeSet<u32>;

/// Without `/sys`, these are all that the kernel may ever have.
pub fn online() -> Processors {
    read_list("/sys/devices/system/cpu/online").unwrap_or_else(|| {
        let count = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_CONF);
        (0..count.ok().flatten().unwrap_or(1) as u32).collect()
    })
}

/// Those that are online and in the process's cpuset. Its affinity would not do, since any thread can
/// widen its own.
pub fn allowed_for(pid: Pid) -> Processors {
    let online = online();
    let group = procfs::read(pid, "cpuset").unwrap_or_default();
    let group = group.trim_end();
    let cpuset = read_list(&format!("/sys/fs/cgroup{group}/cpuset.cpus.effective")).or_else(|| {
        read_list(&format!(
            "/sys/fs/cgroup/cpuset{group}/cpuset.effective_cpus"
        ))
    });
    // In a container, the path may lead to another group than the process's.
    let is_used = affinity_of(Tid(pid.0));
    let is_credible = |cpuset: &Processors| online.difference(cpuset).all(|&other| !is_used(other));
    match cpuset.filter(is_credible) {
        Some(cpuset) => &online & &cpuset,
        None => online,
    }
}

/// Tells whether the thread may run on a processor at this moment.
pub fn affinity_of(tid: Tid) -> impl Fn(u32) -> bool {
    let set = sched_getaffinity(nix::unistd::Pid::from_raw(tid.0 as i32));
    move |processor| {
        let is_set = |set: CpuSet| set.is_set(processor as usize);
        set.and_then(is_set).unwrap_or(true)
    }
}

fn read_list(path: &str) -> Option<Processors> {
    parse_list(&fs::read_to_string(path).ok()?)
}

fn parse_list(list: &str) -> Option<Processors> {
    let mut processors = Processors::new();
    for range in list.trim_end().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        processors.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(u32::from));
    }
    Some(processors)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_lists_numbers_and_ranges() {
        assert_eq!(parse_list("0-2,7,9-10\n"), Some([0, 1, 2, 7, 9, 10].into()));
        assert_eq!(parse_list("\n"), None);
    }
}
