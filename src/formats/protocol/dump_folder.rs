//! Choosing and making the folder for a dump.

use std::env;
use std::fs::DirBuilder;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

/// The start of the name of a dump's folder.
pub const PREFIX: &str = "java-jit-";
/// Where such folders go, below a home folder.
pub const DEBUG_JIT: &str = ".debug/jit";

/// Where a temporary folder goes, in the order in which they are tried.
pub const TEMPORARY_PARENTS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// The start of the name of the temporary folder of a JVM that cannot reach its recording's folder.
pub const FALLBACK_PREFIX: &str = "jitprof-record-";

const OWNER_ONLY: u32 = 0o700;
const SECONDS_PER_DAY: u64 = 24 * 60 * 60;

/// `.debug/jit` in `$JITDUMPDIR` or `$HOME`. `None` if neither is set.
pub fn default_parent() -> Option<PathBuf> {
    let base = ["JITDUMPDIR", "HOME"]
        .into_iter()
        .filter_map(env::var_os)
        .find(|base| !base.is_empty())?;
    Some(Path::new(&base).join(DEBUG_JIT))
}

/// Makes `folder` and its missing parents, for their owner only.
pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(OWNER_ONLY)
        .create(folder)
}

/// Whether the user has said where dumps go, other than by an option.
pub fn is_named_in_environment() -> bool {
    env::var_os("JITDUMPDIR").is_some_and(|base| !base.is_empty())
}

/// The folder that holds a recording, given the one for dumps in the recording's kept folder.
pub fn folder_of_recording(dump_home: &Path) -> &Path {
    dump_home.ancestors().nth(2).unwrap_or(dump_home)
}

/// Whether a dump lies in a temporary folder, from which its recording is to take it.
pub fn is_in_fallback_folder(dump: &Path) -> bool {
    let name = dump.parent().and_then(Path::file_name).unwrap_or_default();
    name.as_encoded_bytes()
        .starts_with(FALLBACK_PREFIX.as_bytes())
}

/// Makes a folder such as `java-jit-YYYYMMDD.XXXXXXXX` in `parent`.
pub fn create_unique(parent: &Path, prefix: &str) -> io::Result<PathBuf> {
    let days = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |time| time.as_secs() / SECONDS_PER_DAY);
    let today = date(days);
    loop {
        let random = RandomState::new().hash_one(0) as u32;
        let folder = parent.join(format!("{prefix}{today}.{random:08x}"));
        match DirBuilder::new().mode(OWNER_ONLY).create(&folder) {
            Ok(()) => return Ok(folder),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
    }
}

/// A message with the cause and the remedy.
pub fn cannot_write(path: &Path, error: &io::Error) -> String {
    let remedy = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "Free some space, or choose another disk with the option dir=PATH"
        }
        io::ErrorKind::FileTooLarge => "Raise the file size limit (ulimit -f)",
        _ => "Name a writable folder with the option dir=PATH or with JITDUMPDIR",
    };
    format!("cannot write {}: {error}. {remedy}", path.display())
}

/// `YYYYMMDD` in UTC. The C library's local time would read the time zone files during the JVM's
/// start-up.
fn date(days_since_1970: u64) -> String {
    let mut year = 1970;
    let mut month = 1;
    let mut days_left = days_since_1970;
    while days_left >= days_in_month(year, month) {
        days_left -= days_in_month(year, month);
        month += 1;
        if month > 12 {
            month = 1;
            year += 1;
        }
    }
    let day = days_left + 1;
    format!("{year}{month:02}{day:02}")
}

fn days_in_month(year: u32, month: u32) -> u64 {
    let is_leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    match month {
        2 if is_leap => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates() {
        assert_eq!(
            [0, 11_016, 20_088].map(super::date),
            ["19700101", "20000229", "20241231"]
        );
    }
}
