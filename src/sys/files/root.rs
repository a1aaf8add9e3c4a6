//! Paths as another process sees them. That process is not trusted, so no symlink of its leads
//! outside its root.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat, openat2};
use nix::sys::stat::{Mode, fstat};

use crate::base::Pid;
use crate::sys::procfs;

/// These flags give a handle that names a file without opening it.
const LOCATE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// The folder that a process calls `/`. It stays usable after the process has exited, for as long
/// as its mounts exist.
pub struct Root(OwnedFd);

impl Root {
    pub fn ours() -> io::Result<Self> {
        Self::at(Path::new("/"))
    }

    pub fn of(pid: Pid) -> io::Result<Self> {
        Self::at(&procfs::path(pid, "root"))
    }

    /// The root of a running process, if that process sees other files than we do.
    pub fn of_foreign(pid: Pid) -> Option<Self> {
        if FileSystemView::of(pid)? == FileSystemView::of("self")? {
            return None;
        }
        Self::of(pid).ok()
    }

    fn at(folder: &Path) -> io::Result<Self> {
        Ok(Self(open(folder, LOCATE, Mode::empty())?))
    }

    /// A handle that names the file without opening it, so that a device or a FIFO has no effect.
    pub fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        let confined = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
        let how = OpenHow::new().flags(LOCATE).resolve(confined);
        match openat2(&self.0, path, how) {
            // The call is missing before Linux 5.6, a seccomp filter may forbid it, and it gives up
            // if a rename happens meanwhile.
            Err(Errno::ENOSYS | Errno::EPERM | Errno::EAGAIN) => self.locate_without_links(path),
            result => Ok(result?),
        }
    }

    /// Stays inside the root without the kernel's help, by refusing every symlink and every `..`.
    fn locate_without_links(&self, path: &Path) -> io::Result<OwnedFd> {
        let mut handle = self.0.try_clone()?;
        for component in path.components() {
            match component {
                Component::Normal(name) => {
                    handle = openat(&handle, name, LOCATE | OFlag::O_NOFOLLOW, Mode::empty())?;
                    if file_type(&handle)? == libc::S_IFLNK {
                        return Err(Errno::ELOOP.into());
                    }
                }
                Component::ParentDir => return Err(Errno::EXDEV.into()),
                Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(handle)
    }

    /// Opens a regular file for reading.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        open_if_regular(&self.locate(path)?)
    }

    /// Opens a regular file through one of the links in `/proc` that lead to a file itself,
    /// whatever its path.
    pub(super) fn open_through_link(link: &Path) -> io::Result<File> {
        open_if_regular(&open(link, LOCATE, Mode::empty())?)
    }

    /// A path by which this process reaches exactly that open file.
    pub fn path_of(handle: &impl AsRawFd) -> PathBuf {
        procfs::path("self", &format!("fd/{}", handle.as_raw_fd()))
    }
}

fn open_if_regular(handle: &OwnedFd) -> io::Result<File> {
    if file_type(handle)? != libc::S_IFREG {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "not a regular file",
        ));
    }
    // The file's owner could hold up even root's open with a lease.
    File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(Root::path_of(handle))
}

fn file_type(handle: &OwnedFd) -> io::Result<libc::mode_t> {
    Ok(fstat(handle)?.st_mode & libc::S_IFMT)
}

/// Two processes see the same files if they agree in all of this.
#[derive(PartialEq, Eq)]
struct FileSystemView {
    mount_namespace: u64,
    root_device: u64,
    root_inode: u64,
}

impl FileSystemView {
    fn of(process: impl Display) -> Option<Self> {
        let namespace = procfs::path(&process, "ns/mnt").metadata().ok()?;
        let root = procfs::path(&process, "root").metadata().ok()?;
        Some(Self {
            mount_namespace: namespace.ino(),
            root_device: root.dev(),
            root_inode: root.ino(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("root");
        fs::create_dir(&inner).unwrap();
        fs::write(outer.path().join("file"), "outside").unwrap();
        fs::write(inner.join("file"), "inside").unwrap();
        symlink("..", inner.join("up")).unwrap();
        symlink(outer.path(), inner.join("absolute")).unwrap();
        let root = Root::at(&inner).unwrap();

        let through_link = root.open(Path::new("/up/file")).unwrap();
        assert_eq!(io::read_to_string(through_link).unwrap(), "inside");
        assert!(root.open(Path::new("/absolute/file")).is_err());

        assert!(root.locate_without_links(Path::new("/file")).is_ok());
        for path in ["/up/file", "/../file", "/absolute"] {
            let located = root.locate_without_links(Path::new(path));
            assert!(located.is_err(), "{path}");
        }
    }
}
