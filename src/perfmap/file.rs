//! Opening the map safely in a folder that every user can write to.

use std::fs::{Metadata, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::{io, process};

use nix::unistd::geteuid;
use parking_lot::Mutex;

use crate::base::Pid;
use crate::sys::append::AppendFile;
use crate::sys::procfs;

static MAP: Mutex<Option<OpenPerfMap>> = Mutex::new(None);

struct OpenPerfMap {
    /// The process that the file is for. After a fork, that is no longer this one.
    pid: Pid,
    file: AppendFile,
}

/// Appends whole lines to this process's map, in one write.
pub fn append(lines: &str) -> io::Result<()> {
    let pid = Pid(process::id());
    let mut map = MAP.lock();
    if let Some(map) = &mut *map
        && map.pid == pid
    {
        return map.file.append(lines.as_bytes());
    }
    let file = open(&super::path())?;
    let map = map.insert(OpenPerfMap { pid, file });
    map.file.append(lines.as_bytes())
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
    if !is_plain_file_of_ours(&metadata) {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "it is a link or belongs to another user",
        ));
    }
    if metadata.len() > 0 && is_older_than_this_process(&metadata) {
        file.set_len(0)?;
    }
    Ok(AppendFile::new(file))
}

/// A file with a second name may be one of ours to which another user has made a hard link.
fn is_plain_file_of_ours(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.nlink() == 1 && metadata.uid() == geteuid().as_raw()
}

fn is_older_than_this_process(metadata: &Metadata) -> bool {
    let Some(started) = procfs::started_at("self") else {
        return false;
    };
    metadata.modified().is_ok_and(|modified| modified < started)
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

        let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
        file.as_file().set_modified(an_hour_ago).unwrap();
        assert_eq!(append_to(file.path()).unwrap(), "new\n");
    }

    #[test]
    fn refuses_links_and_fifos() {
        let folder = tempfile::tempdir().unwrap();
        let victim = folder.path().join("victim");
        fs::write(&victim, "precious").unwrap();

        let symlink = folder.path().join("symlink");
        std::os::unix::fs::symlink(&victim, &symlink).unwrap();
        assert!(append_to(&symlink).is_err());

        let hard_link = folder.path().join("hard");
        fs::hard_link(&victim, &hard_link).unwrap();
        assert!(append_to(&hard_link).is_err());

        let fifo = folder.path().join("fifo");
        nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(append_to(&fifo).is_err());

        assert_eq!(fs::read_to_string(victim).unwrap(), "precious");
    }
}
