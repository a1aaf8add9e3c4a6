//! What `/proc` says of a process.
//!
//! A parameter called `process` is the path of a folder there: a pid, `self`, or one of those that
//! [`threads`] gives.

#[cfg(feature = "_agent-code")]
mod blocked_call;
#[cfg(feature = "cli")]
mod container;
mod maps;
mod stat;
mod status;
#[cfg(feature = "cli")]
mod thread_ids;

use std::fmt::Display;
use std::io::Read;
use std::path::PathBuf;
use std::{fs, io};

#[cfg(feature = "_agent-code")]
pub use blocked_call::{BlockedCall, blocked_call, is_in_brief_wait};
#[cfg(feature = "cli")]
pub use container::container_of;
pub use maps::{DELETED_SUFFIX, Mapping, mappings, read_maps_through};
pub use stat::{StartTicks, exit_status, is_asleep, start_ticks, started_at, state};
pub use status::{
    Capability, Kilobytes, blocks_signal, catches_signal, effective_group, effective_user,
    has_capability, innermost_pid, innermost_tid, library_size, parent, resident_bytes,
    thread_group,
};
#[cfg(feature = "cli")]
pub use thread_ids::ThreadIds;

use super::folder::readable_entries;
use crate::base::{Pid, Tid};

/// The path of one of a process's files.
pub fn path(process: impl Display, file: &str) -> PathBuf {
    format!("/proc/{process}/{file}").into()
}

/// The text of one of a process's files. Names and arguments in it may hold any bytes, so those
/// that are not UTF-8 are replaced.
pub fn read(process: impl Display, file: &str) -> io::Result<String> {
    // A process can give itself hundreds of megabytes of mappings' names.
    const MOST_BYTES: u64 = 32 << 20;
    let mut bytes = Vec::with_capacity(1024);
    fs::File::open(path(process, file))?
        .take(MOST_BYTES)
        .read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The share of these addresses whose pages are in RAM. `None` if there are none, or the process has ended.
#[cfg(feature = "cli")]
pub fn resident_share(pid: Pid, addresses: &[crate::base::Address]) -> Option<f64> {
    use std::os::unix::fs::FileExt;

    let pagemap = fs::File::open(path(pid, "pagemap")).ok()?;
    let mut present = 0;
    for address in addresses {
        let mut entry = [0; 8];
        let page = address.0 / super::page_size() as u64;
        pagemap.read_exact_at(&mut entry, 8 * page).ok()?;
        present += u64::from_ne_bytes(entry) >> 63;
    }
    (!addresses.is_empty()).then(|| present as f64 / addresses.len() as f64)
}

/// The value that a variable had in a process's environment when that started, unless it was empty.
pub fn environment_variable(pid: Pid, name: &str) -> Option<String> {
    let environment = read(pid, "environ").ok()?;
    let mut entries = environment.split('\0');
    let value = entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))?;
    (!value.is_empty()).then(|| value.to_owned())
}

/// Every process that we can see.
pub fn all_pids() -> io::Result<Vec<Pid>> {
    let pid_of = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    Ok(fs::read_dir("/proc")?.filter_map(pid_of).collect())
}

/// The folders of a process's threads, in the order in which the threads were made.
pub fn threads(process: impl Display) -> impl Iterator<Item = String> {
    let entries = readable_entries(&path(&process, "task"));
    entries.map(move |entry| format!("{process}/task/{}", entry.file_name().display()))
}

/// The folder of one of our own threads.
pub fn own_thread(tid: Tid) -> String {
    format!("self/task/{tid}")
}

/// The ids of a process's threads.
pub fn thread_ids(process: impl Display) -> Vec<Tid> {
    let entries = readable_entries(&path(process, "task"));
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    numbers.map(Tid).collect()
}

/// A thread's name, which the kernel cuts to 15 bytes.
pub fn thread_name(thread: impl Display) -> Option<String> {
    let line = read(thread, "comm").ok()?;
    Some(line.trim_end_matches('\n').to_owned())
}

/// The processes that any of a process's threads has started.
pub fn children(pid: Pid) -> Vec<Pid> {
    let mut children = Vec::new();
    for thread in threads(pid) {
        let list = read(thread, "children").unwrap_or_default();
        let words = list.split_whitespace();
        children.extend(words.filter_map(|word| word.parse::<Pid>().ok()));
    }
    children
}

/// A process and all its descendants.
pub fn family(root: Pid) -> Vec<Pid> {
    let mut found = Vec::new();
    let mut unvisited = vec![root];
    while let Some(pid) = unvisited.pop() {
        unvisited.extend(children(pid));
        found.push(pid);
    }
    found
}

/// A process's working folder, as the process sees it.
pub fn working_folder(pid: Pid) -> io::Result<PathBuf> {
    path(pid, "cwd").read_link()
}

/// What each of a process's descriptors stands for: a path, or a text such as `socket:[INODE]`.
pub fn open_files(process: impl Display) -> impl Iterator<Item = PathBuf> {
    let descriptors = readable_entries(&path(process, "fd"));
    descriptors.filter_map(|descriptor| descriptor.path().read_link().ok())
}

/// The number of a descriptor with which the process holds a file of this name, which may have been deleted.
#[cfg(feature = "cli")]
pub fn descriptor_of(pid: Pid, name: &str) -> Option<u32> {
    readable_entries(&path(pid, "fd")).find_map(|descriptor| {
        let file = descriptor.path().read_link().ok()?;
        let is_meant = file.file_name()?.to_str()?.trim_end_matches(DELETED_SUFFIX) == name;
        descriptor
            .file_name()
            .to_str()?
            .parse()
            .ok()
            .filter(|_| is_meant)
    })
}

/// Whether a process holds a Unix socket that was bound to a path that ends in `path_end`. The
/// socket may have been renamed or deleted since.
pub fn has_unix_socket(pid: Pid, path_end: &str) -> bool {
    // The columns are Num, RefCount, Protocol, Flags, Type, St, Inode and Path.
    const INODE_COLUMN: usize = 6;

    let table = read(pid, "net/unix").unwrap_or_default();
    let sockets: Vec<PathBuf> = table
        .lines()
        .filter(|line| line.ends_with(path_end))
        .filter_map(|line| line.split_whitespace().nth(INODE_COLUMN))
        .map(|inode| format!("socket:[{inode}]").into())
        .collect();
    // The table is that of a whole network namespace, which several containers may share. So a
    // socket in it counts only if this process has it open.
    !sockets.is_empty() && open_files(pid).any(|file| sockets.contains(&file))
}
