//! `/proc/PID/status`: lines of a name, a colon and some words.

use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid};

use crate::base::{Pid, Tid};

/// The process that a thread belongs to. `/proc` has a folder for each thread id too, so a number
/// that was given as a pid may turn out to be one of those.
pub fn thread_group(pid: Pid) -> Option<Pid> {
    words_of(pid, "Tgid")?.first()?.parse().ok()
}

/// The pid by which a running process knows itself.
pub fn innermost_pid(pid: Pid) -> Option<Pid> {
    words_of(pid, "NStgid")?.last()?.parse().ok()
}

/// The id by which a running thread knows itself.
pub fn innermost_tid(tid: Tid) -> Option<Tid> {
    words_of(Pid(tid.0), "NSpid")?.last()?.parse().ok().map(Tid)
}

pub fn parent(pid: Pid) -> Option<Pid> {
    words_of(pid, "PPid")?.first()?.parse().ok()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kilobytes(u64);

/// How much of a running process's memory is executable and not writable, apart from its own
/// program. The kernel keeps count of this, so it is as cheap to ask of a large process as of a
/// small one.
pub fn library_size(pid: Pid) -> Option<Kilobytes> {
    words_of(pid, "VmLib")?.first()?.parse().ok().map(Kilobytes)
}

/// How much of a running process is in RAM. The kernel counts reserved huge pages apart.
pub fn resident_bytes(process: impl std::fmt::Display) -> Option<u64> {
    let kilobytes = |name| words_of(&process, name)?.first()?.parse::<u64>().ok();
    Some(1024 * (kilobytes("VmRSS")? + kilobytes("HugetlbPages").unwrap_or(0)))
}

pub fn effective_user(pid: Pid) -> Option<Uid> {
    effective_id(pid, "Uid").map(Uid::from_raw)
}

pub fn effective_group(pid: Pid) -> Option<Gid> {
    effective_id(pid, "Gid").map(Gid::from_raw)
}

/// The numbers are those of capabilities(7).
#[derive(Clone, Copy)]
pub enum Capability {
    DacOverride = 1,
    Kill = 5,
    Setgid = 6,
    Setuid = 7,
}

/// Whether this process has the capability in effect.
pub fn has_capability(capability: Capability) -> bool {
    mask_of(Pid(std::process::id()), "CapEff").is_some_and(|mask| mask >> capability as u8 & 1 != 0)
}

/// Whether a process has a handler for this signal.
pub fn catches_signal(pid: Pid, signal: Signal) -> bool {
    // Signals count from 1, and bits from 0.
    let bit = 1 << (signal as i32 - 1);
    mask_of(pid, "SigCgt").is_some_and(|mask| mask & bit != 0)
}

/// Whether a thread blocks the signal with this number. One that is gone does.
pub fn blocks_signal(tid: Tid, signal: i32) -> bool {
    mask_of(Pid(tid.0), "SigBlk").is_none_or(|mask| mask >> (signal - 1) & 1 != 0)
}

fn mask_of(pid: Pid, name: &str) -> Option<u64> {
    u64::from_str_radix(words_of(pid, name)?.first()?, 16).ok()
}

fn effective_id(pid: Pid, name: &str) -> Option<u32> {
    let [_real, effective, ..] = &words_of(pid, name)?[..] else {
        return None;
    };
    effective.parse().ok()
}

/// The words of the line with this name.
fn words_of(process: impl std::fmt::Display, name: &str) -> Option<Vec<String>> {
    let status = super::read(process, "status").ok()?;
    let words = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(words.split_whitespace().map(String::from).collect())
}
