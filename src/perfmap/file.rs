//! Opening the map safely in a folder that every user can write to.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::unistd::geteuid;
use parking_lot::Mutex;

use crate::sys::append::AppendFile;
use crate::sys::procfs;

/// The open map and the pid it is for, which differs from ours after a fork.
static MAP: Mutex<Option<(u32, AppendFile)>> = Mutex::new(None);

/// Appends whole lines in one write.
pub fn append(lines: &str) -> io::Result<()> {
    let pid = std::process::id();
    let mut map = MAP.lock();
    let (_, file) = match &mut *map {
        Some(open) if open.0 == pid => open,
        other => other.insert((pid, open(&super::path_for(pid))?)),
    };
    file.append(lines.as_bytes())
}

/// Opens the map at `path` for append, and empties it if an earlier process with our pid left it.
pub fn open(path: &Path) -> io::Result<AppendFile> {
    // O_NONBLOCK keeps a planted FIFO from hanging us.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(flags)
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() != 1 || metadata.uid() != geteuid().as_raw() {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "it is a link or belongs to another user",
        ));
    }
    if metadata.len() > 0
        && procfs::started_at("self")
            .is_some_and(|start| metadata.modified().is_ok_and(|time| time < start))
    {
        file.set_len(0)?;
    }
    Ok(AppendFile::new(file))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::{Duration, SystemTime};

    use super::*;

    fn append_to(path: &Path) -> io::Result<String> {
        open(path)?.append(b"new\n")?;
        fs::read_to_string(path)
    }

    #[test]
    fn keeps_this_process_lines_and_drops_an_earlier_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "old\n").unwrap();
        file.as_file().set_modified(SystemTime::now()).unwrap();
        assert_eq!(append_to(file.path()).unwrap(), "old\nnew\n");
        file.as_file()
            .set_modified(SystemTime::now() - Duration::from_secs(3600))
            .unwrap();
        assert_eq!(append_to(file.path()).unwrap(), "new\n");
    }

    #[test]
    fn refuses_links_and_fifos() {
        let folder = tempfile::tempdir().unwrap();
        let [victim, symlink, hard_link, fifo] =
            ["victim", "symlink", "hard", "fifo"].map(|n| folder.path().join(n));
        fs::write(&victim, "precious").unwrap();
        std::os::unix::fs::symlink(&victim, &symlink).unwrap();
        assert!(append_to(&symlink).is_err());
        fs::hard_link(&victim, &hard_link).unwrap();
        assert!(append_to(&hard_link).is_err());
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(append_to(&fifo).is_err());
        assert_eq!(fs::read_to_string(victim).unwrap(), "precious");
    }
}
