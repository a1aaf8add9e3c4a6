//! `/proc/PID/maps`: a line for each mapping of a process.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::Pid;

/// The kernel adds this to the path of a file that no longer has that name.
pub const DELETED_SUFFIX: &str = " (deleted)";

/// A line holds the addresses, permissions, offset, device, inode and path. Only the last of these
/// may hold spaces.
const FIELD_COUNT: usize = 6;

/// A line of a process's `maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub is_writable: bool,
    pub is_executable: bool,
    pub file_offset: u64,
    pub inode: u64,
    /// The file's path as the process sees it, or `None` for memory that no file holds.
    pub path: Option<PathBuf>,
    /// Whether the file has lost that name since it was mapped.
    pub is_deleted: bool,
    /// Whether the mapping is the library that the kernel puts into every process.
    pub is_vdso: bool,
}

type MapsReader = Arc<Mutex<dyn FnMut() -> io::Result<String> + Send>>;

/// By the folders of the processes whose `maps` we may not read ourselves.
static OTHER_READERS: Mutex<BTreeMap<String, MapsReader>> = Mutex::new(BTreeMap::new());

/// A process's mappings, in ascending order of address.
pub fn mappings(process: impl Display) -> io::Result<Vec<Mapping>> {
    let maps = super::read(&process, "maps").or_else(|error| {
        let reader = OTHER_READERS.lock().get(&process.to_string()).cloned();
        reader.ok_or(error)?.lock()()
    })?;
    Ok(maps.lines().filter_map(Mapping::parse).collect())
}

/// Has [`mappings`] take the text from `read` whenever the kernel refuses it.
pub fn read_maps_through(pid: Pid, read: impl FnMut() -> io::Result<String> + Send + 'static) {
    let mut readers = OTHER_READERS.lock();
    readers.retain(|process, _| super::path(process, "").exists());
    readers.insert(pid.to_string(), Arc::new(Mutex::new(read)));
}

impl Mapping {
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(FIELD_COUNT, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let permissions = fields.next()?;
        let file_offset = parse_hex(fields.next()?)?;
        let _device = fields.next()?;
        let inode = fields.next()?.parse().ok()?;
        let name = fields.next().unwrap_or_default().trim_start();
        Some(Self {
            range: parse_hex(start)?..parse_hex(end)?,
            is_writable: permissions.contains('w'),
            is_executable: permissions.contains('x'),
            file_offset,
            inode,
            path: path_in_name(name),
            is_deleted: name.ends_with(DELETED_SUFFIX),
            is_vdso: name == "[vdso]",
        })
    }

    /// The last part of the path. It is empty for memory that no file holds.
    pub fn file_name(&self) -> &str {
        self.path
            .as_ref()
            .and_then(|path| path.file_name()?.to_str())
            .unwrap_or_default()
    }
}

fn parse_hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

/// Memory that no file holds has an empty name, or one such as `[heap]`.
fn path_in_name(name: &str) -> Option<PathBuf> {
    if !name.starts_with('/') {
        return None;
    }
    Some(name.strip_suffix(DELETED_SUFFIX).unwrap_or(name).into())
}

#[cfg(test)]
mod tests {
    use super::Mapping;

    #[test]
    fn mappings_with_and_without_a_file() {
        let line = "10-2f r-xp 00001000 fe:00 77      /tmp/a b.so (deleted)";
        let library = Mapping::parse(line).unwrap();
        assert_eq!(library.range, 0x10..0x2f);
        assert_eq!(library.file_offset, 0x1000);
        assert_eq!(library.inode, 77);
        assert_eq!(library.file_name(), "a b.so");
        assert!(library.is_deleted);
        assert!(library.is_executable);

        for line in [
            "10-20 rw-p 00000000 00:00 0 ",
            "10-20 rw-p 00000000 00:00 0      [heap]",
        ] {
            let anonymous = Mapping::parse(line).unwrap();
            assert_eq!(anonymous.path, None);
            assert!(anonymous.is_writable);
        }
    }
}
