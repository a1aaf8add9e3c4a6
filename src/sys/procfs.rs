//! What `/proc` says of a process. `process` is the path of its folder there: a pid, `self`, or a
//! thread's.

use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use nix::time::ClockId;
use nix::unistd::{SysconfVar, sysconf};

/// Names and arguments in these files may hold any bytes.
pub fn read(process: impl Display, file: &str) -> io::Result<String> {
    fs::read(format!("/proc/{process}/{file}"))
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// A letter, such as `S` for asleep.
pub fn state(process: impl Display) -> Option<char> {
    stat_field(&read(process, "stat").ok()?, 3)?.chars().next()
}

/// In clock ticks since boot.
pub fn start_time(process: impl Display) -> Option<u64> {
    stat_field(&read(process, "stat").ok()?, 22)?.parse().ok()
}

/// The same on the clock that dates files.
pub fn started_at(process: impl Display) -> Option<SystemTime> {
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK).ok()??;
    let started = Duration::from_secs(start_time(process)?).checked_div(ticks_per_second as u32)?;
    let uptime = Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?);
    SystemTime::now().checked_sub(uptime.checked_sub(started)?)
}

/// The folders of a process's threads, in the order in which the threads were made.
pub fn threads(process: impl Display) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{process}/task"))
        .into_iter()
        .flatten()
        .flatten();
    entries.map(move |entry| format!("{process}/task/{}", entry.file_name().display()))
}

/// The processes that its threads have started.
pub fn children(pid: u32) -> Vec<u32> {
    let lists = threads(pid).filter_map(|thread| read(thread, "children").ok());
    lists
        .flat_map(|list| {
            Vec::from_iter(
                list.split_whitespace()
                    .filter_map(|child| child.parse().ok()),
            )
        })
        .collect()
}

/// A thread's name, which the kernel cuts to 15 bytes.
pub fn thread_name(thread: impl Display) -> Option<String> {
    Some(read(thread, "comm").ok()?.trim_end_matches('\n').to_owned())
}

/// Fields count from 1. The second is the command's name, which may hold spaces and parentheses.
fn stat_field(stat: &str, number: usize) -> Option<&str> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)
}

/// The words of a line of its `status`.
pub fn status_field(pid: u32, name: &str) -> Option<Vec<String>> {
    let status = read(pid, "status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(line.split_whitespace().map(String::from).collect())
}

/// The pid by which a live process knows itself.
pub fn innermost_pid(pid: u32) -> Option<u32> {
    status_field(pid, "NStgid")?.last()?.parse().ok()
}

/// A line of a process's `maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_writable: bool,
    pub is_executable: bool,
    pub file_offset: u64,
    pub inode: u64,
    /// As the process sees it. `None` for memory that no file holds.
    pub path: Option<PathBuf>,
    /// The file no longer has that name.
    pub is_deleted: bool,
}

/// The kernel adds this to the path of a file that no longer has that name.
pub const DELETED_SUFFIX: &str = " (deleted)";

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        let modes = fields.next()?;
        let file_offset = hex(fields.next()?)?;
        let _device = fields.next()?;
        let inode = fields.next()?.parse().ok()?;
        let name = fields.next().unwrap_or_default().trim_start();
        Some(Self {
            range: hex(start)?..hex(end)?,
            is_writable: modes.contains('w'),
            is_executable: modes.contains('x'),
            file_offset,
            inode,
            path: name
                .starts_with('/')
                .then(|| name.strip_suffix(DELETED_SUFFIX).unwrap_or(name).into()),
            is_deleted: name.ends_with(DELETED_SUFFIX),
        })
    }

    /// Empty for memory that no file holds.
    pub fn file_name(&self) -> &str {
        self.path
            .as_ref()
            .and_then(|path| path.file_name()?.to_str())
            .unwrap_or_default()
    }
}

/// In ascending order of address.
pub fn mappings(process: impl Display) -> io::Result<Vec<Mapping>> {
    Ok(read(process, "maps")?
        .lines()
        .filter_map(Mapping::parse)
        .collect())
}

#[cfg(test)]
mod tests {
    use super::Mapping;

    #[test]
    fn mappings_with_and_without_a_file() {
        let library =
            Mapping::parse("10-2f r-xp 00001000 fe:00 77      /tmp/a b.so (deleted)").unwrap();
        assert_eq!(
            (library.range.clone(), library.file_offset, library.inode),
            (0x10..0x2f, 0x1000, 77)
        );
        assert_eq!(
            (
                library.file_name(),
                library.is_deleted,
                library.is_executable
            ),
            ("a b.so", true, true)
        );
        for line in [
            "10-20 rw-p 00000000 00:00 0 ",
            "10-20 rw-p 00000000 00:00 0      [heap]",
        ] {
            let anonymous = Mapping::parse(line).unwrap();
            assert_eq!((anonymous.path, anonymous.is_writable), (None, true));
        }
    }

    #[test]
    fn a_name_cannot_pose_as_fields() {
        assert_eq!(
            [3, 4].map(|number| super::stat_field("7 (a) Z (b) S 1 2", number)),
            [Some("S"), Some("1")]
        );
    }
}
