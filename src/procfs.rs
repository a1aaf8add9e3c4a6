//! What `/proc` says of a process. `process` is the path of its folder there: a pid, `self`, or a thread's.

use std::fmt::Display;
use std::{fs, io};

/// Names and arguments in these files may hold any bytes.
pub fn read(process: impl Display, file: &str) -> io::Result<String> {
    fs::read(format!("/proc/{process}/{file}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// A letter, such as `S` for asleep.
pub fn state(process: impl Display) -> Option<char> {
    stat_field(&read(process, "stat").ok()?, 3)?.chars().next()
}

/// In clock ticks since boot.
pub fn start_time(process: impl Display) -> Option<u64> {
    stat_field(&read(process, "stat").ok()?, 22)?.parse().ok()
}

/// Fields count from 1. The second is the command's name, which may hold spaces and parentheses.
fn stat_field(stat: &str, number: usize) -> Option<&str> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)
}

/// The words of a line of its `status`.
pub fn status_field(pid: u32, name: &str) -> Option<Vec<String>> {
    let status = read(pid, "status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(line.split_whitespace().map(String::from).collect())
}

/// The pid by which a live process knows itself.
pub fn innermost_pid(pid: u32) -> Option<u32> {
    status_field(pid, "NStgid")?.last()?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_pose_as_fields() {
        assert_eq!([3, 4].map(|number| super::stat_field("7 (a) Z (b) S 1 2", number)), [Some("S"), Some("1")]);
    }
}
