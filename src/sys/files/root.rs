//! Paths as another process sees them. That process is not trusted, so no symlink of its leads
//! outside its root.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat, openat2};
use nix::sys::stat::{Mode, fstat};

const LOCATE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// It stays usable after the process has exited, for as long as its mounts exist.
pub struct Root(OwnedFd);

impl Root {
    pub fn ours() -> io::Result<Self> {
        Ok(Self(open("/", LOCATE, Mode::empty())?))
    }

    pub fn of(pid: u32) -> io::Result<Self> {
        Ok(Self(open(
            format!("/proc/{pid}/root").as_str(),
            LOCATE,
            Mode::empty(),
        )?))
    }

    /// The root of a live process that sees other files than we do.
    pub fn of_foreign(pid: u32) -> Option<Self> {
        let view = |process: &str| {
            let [namespace, root] = ["ns/mnt", "root"]
                .map(|link| Path::new("/proc").join(process).join(link).metadata().ok());
            Some((namespace?.ino(), root.map(|root| (root.dev(), root.ino()))?))
        };
        (view(&pid.to_string())? != view("self")?).then(|| Self::of(pid).ok())?
    }

    /// A handle that names the file without opening it, so that a device or a FIFO has no effect.
    pub fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        let confined = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
        match openat2(
            &self.0,
            path,
            OpenHow::new().flags(LOCATE).resolve(confined),
        ) {
            // Before Linux 5.6, under a seccomp filter, or during a rename.
            Err(Errno::ENOSYS | Errno::EPERM | Errno::EAGAIN) => self.locate_without_links(path),
            result => Ok(result?),
        }
    }

    fn locate_without_links(&self, path: &Path) -> io::Result<OwnedFd> {
        path.components()
            .try_fold(self.0.try_clone()?, |folder, component| match component {
                Component::Normal(name) => {
                    let next = openat(&folder, name, LOCATE | OFlag::O_NOFOLLOW, Mode::empty())?;
                    if fstat(&next)?.st_mode & libc::S_IFMT == libc::S_IFLNK {
                        Err(Errno::ELOOP.into())
                    } else {
                        Ok(next)
                    }
                }
                Component::ParentDir => Err(Errno::EXDEV.into()),
                _ => Ok(folder),
            })
    }

    /// Opens a regular file for reading.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        Self::open_regular(self.locate(path)?)
    }

    /// The same for one of the links in `/proc` that lead to a file itself, whatever its path.
    pub(super) fn open_through_link(link: &Path) -> io::Result<File> {
        Self::open_regular(open(link, LOCATE, Mode::empty())?)
    }

    fn open_regular(handle: OwnedFd) -> io::Result<File> {
        if fstat(&handle)?.st_mode & libc::S_IFMT != libc::S_IFREG {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "not a regular file",
            ));
        }
        File::open(Self::path_of(&handle))
    }

    /// A path by which this process reaches exactly that open file.
    pub fn path_of(handle: &impl AsRawFd) -> PathBuf {
        format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("root");
        std::fs::create_dir(&inner).unwrap();
        std::fs::write(outer.path().join("file"), "outside").unwrap();
        std::fs::write(inner.join("file"), "inside").unwrap();
        symlink("..", inner.join("up")).unwrap();
        symlink(outer.path(), inner.join("absolute")).unwrap();

        let root = Root(open(&inner, LOCATE, Mode::empty()).unwrap());
        assert_eq!(
            io::read_to_string(root.open(Path::new("/up/file")).unwrap()).unwrap(),
            "inside"
        );
        assert!(root.open(Path::new("/absolute/file")).is_err());
        assert!(root.locate_without_links(Path::new("/file")).is_ok());
        assert!(
            ["/up/file", "/../file", "/absolute"]
                .iter()
                .all(|path| root.locate_without_links(Path::new(path)).is_err())
        );
    }
}
