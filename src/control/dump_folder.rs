//! Choosing and making the folder for a dump.

use std::env;
use std::fs::DirBuilder;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

pub const PREFIX: &str = "java-jit-";

/// `.debug/jit` in `$JITDUMPDIR` or `$HOME`. `None` if neither is set.
pub fn default_parent() -> Option<PathBuf> {
    let base = ["JITDUMPDIR", "HOME"]
        .into_iter()
        .filter_map(env::var_os)
        .find(|base| !base.is_empty())?;
    Some(Path::new(&base).join(".debug/jit"))
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Makes `java-jit-YYYYMMDD.XXXXXXXX` in `parent`.
pub fn create_unique(parent: &Path) -> io::Result<PathBuf> {
    let days = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |time| time.as_secs() / 86_400);
    loop {
        let folder = parent.join(format!(
            "{PREFIX}{}.{:08x}",
            date(days),
            RandomState::new().hash_one(0) as u32
        ));
        match DirBuilder::new().mode(0o700).create(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            result => return result.map(|()| folder),
        }
    }
}

/// The cause and the remedy.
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
fn date(mut days_since_1970: u64) -> String {
    let (mut year, mut month) = (1970u32, 1);
    loop {
        let is_leap =
            year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
        let length = [
            31,
            28 + u64::from(is_leap),
            31,
            30,
            31,
            30,
            31,
            31,
            30,
            31,
            30,
            31,
        ][month - 1];
        if days_since_1970 < length {
            return format!("{year}{month:02}{:02}", days_since_1970 + 1);
        }
        days_since_1970 -= length;
        (year, month) = if month == 12 {
            (year + 1, 1)
        } else {
            (year, month + 1)
        };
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
