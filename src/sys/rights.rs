//! With whose rights we act among a JVM's files.
//!
//! The JVM chooses many of the paths that we open, so we should be able to do no more there than it
//! could. Root therefore takes on the JVM's ids, if it has the capabilities for that.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::base::Pid;
use crate::sys::files::{self, Root};
use crate::sys::process::Credentials;
use crate::sys::procfs::{self, Capability};

#[derive(Clone, Copy)]
pub struct Rights {
    /// The JVM's ids.
    pub theirs: Credentials,
    /// We are root and cannot take on their ids, as in a pod that has dropped most capabilities.
    stays_root: bool,
}

impl Rights {
    /// Fails if we could not connect to that JVM.
    pub fn towards(pid: Pid, theirs: Credentials) -> Result<Self> {
        let ours = Credentials::ours();
        let Credentials { user, group } = theirs;
        ensure!(
            ours == theirs || ours.user.is_root(),
            "no permission to attach to process {pid}. \
             Run as root, or as its user and group ({user}:{group})"
        );
        let has_all = |wanted: [Capability; 2]| wanted.into_iter().all(procfs::has_capability);
        let stays_root = if ours == theirs || has_all([Capability::Setuid, Capability::Setgid]) {
            false
        } else if has_all([Capability::DacOverride, Capability::Kill]) {
            true
        } else {
            bail!(
                "no permission to attach to process {pid}: this root lacks the capabilities \
                 CAP_SETUID and CAP_SETGID. Add those, or run as its user and group ({user}:{group})"
            );
        };
        Ok(Self { theirs, stays_root })
    }

    pub fn stays_root(self) -> bool {
        self.stays_root
    }

    /// Runs an action whose paths we have chosen.
    pub fn run<T: Send>(self, action: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        if self.stays_root {
            action()
        } else {
            self.theirs.run(action)
        }
    }

    /// Opens a file that the JVM has chosen.
    pub fn open(self, root: &Root, path: &Path) -> io::Result<File> {
        let file = self.run(|| root.open(path))?;
        let metadata = file.metadata()?;
        let is_public = metadata.mode() & libc::S_IROTH != 0;
        if self.stays_root && !is_public && !self.is_theirs(&metadata) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(file)
    }

    pub fn is_theirs(self, file: &Metadata) -> bool {
        file.uid() == self.theirs.user.as_raw()
    }

    /// Whether the JVM takes a file for one of an attach client's.
    pub fn is_clients(self, file: &Metadata) -> bool {
        self.is_theirs(file) || (self.stays_root && file.uid() == 0)
    }

    /// Lets the JVM use a folder that [`Self::run`] has made, and all that is made in it.
    pub fn share(self, folder: &OwnedFd) -> io::Result<()> {
        if self.stays_root {
            files::share_folder(folder, self.theirs.user)?;
        }
        Ok(())
    }
}

/// Opens the files that a process names, as it sees them and with no more rights than it has. The
/// opener keeps the process's root and ids, so it still works after the process has exited.
pub fn opener_for(
    pid: Pid,
) -> io::Result<impl Fn(&Path) -> io::Result<File> + Send + Sync + use<>> {
    let root = Root::of_foreign(pid).map_or_else(Root::ours, Ok)?;
    let rights = Credentials::of(pid).and_then(|theirs| Rights::towards(pid, theirs).ok());
    Ok(move |path: &Path| match rights {
        Some(rights) => rights.open(&root, path),
        None => root.open(path),
    })
}
