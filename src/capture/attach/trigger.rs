//! The file that tells a JVM that SIGQUIT means attach.
//!
//! While the file exists and the socket does not, a signal is on its way, and a second one would
//! print a thread dump. So whoever creates the file sends the signal, and the file stays until the
//! socket is there, even if we give up.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Target;
use crate::sys::files::Root;
use crate::sys::procfs;

/// The place of a JVM's trigger file, which need not exist.
pub struct Trigger<'a> {
    target: &'a Target,
    /// The JVM's `/tmp`.
    folder: OwnedFd,
    name: String,
}

/// Who has created the file, and so has to send the signal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TriggerMaker {
    ThisClient,
    AnotherClient,
}

impl<'a> Trigger<'a> {
    pub fn locate(target: &'a Target) -> Result<Self> {
        let folder = target.root.locate(Path::new("/tmp"));
        Ok(Self {
            target,
            folder: folder.with_context(|| needs_writable_tmp(target))?,
            name: format!(".attach_pid{}", target.inner_pid),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes sure that a file is there that the JVM will accept.
    pub fn create(&self) -> Result<TriggerMaker> {
        self.create_or_replace()
            .with_context(|| needs_writable_tmp(self.target))
    }

    fn create_or_replace(&self) -> io::Result<TriggerMaker> {
        let maker = self.create_unless_present()?;
        if maker == TriggerMaker::ThisClient || self.is_current() {
            return Ok(maker);
        }
        self.remove();
        self.create_unless_present()
    }

    fn create_unless_present(&self) -> io::Result<TriggerMaker> {
        let flags = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let create = || match openat(&self.folder, self.name(), flags, Mode::S_IRUSR) {
            Ok(_) => Ok(TriggerMaker::ThisClient),
            Err(Errno::EEXIST) => Ok(TriggerMaker::AnotherClient),
            Err(error) => Err(error.into()),
        };
        self.target.rights.run(create)
    }

    pub fn remove(&self) {
        let _ = unlinkat(&self.folder, self.name(), UnlinkatFlags::NoRemoveDir);
    }

    /// Whether a client has made the file for this JVM. Whatever else is there might be a link,
    /// have an owner that the JVM does not accept, or be left from an earlier process with its pid.
    pub fn is_current(&self) -> bool {
        let Ok(file) = self.symlink_metadata() else {
            return false;
        };
        file.is_file() && self.target.rights.is_clients(&file) && self.is_newer_than_jvm(&file)
    }

    fn symlink_metadata(&self) -> io::Result<Metadata> {
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        File::from(openat(&self.folder, self.name(), flags, Mode::empty())?).metadata()
    }

    fn is_newer_than_jvm(&self, file: &Metadata) -> bool {
        let Some(started) = procfs::started_at(self.target.pid) else {
            return false;
        };
        file.modified().is_ok_and(|made| made >= started)
    }

    /// The JVM tries its working folder first. A trigger there hides ours, even if the JVM does not
    /// accept that trigger's owner.
    pub fn check_is_not_hidden(&self) -> Result<()> {
        let pid = self.target.pid;
        let working_folder = procfs::path(pid, "cwd");
        if is_same_file(&working_folder, &Root::path_of(&self.folder)) {
            return Ok(());
        }
        let other_trigger = working_folder.join(&self.name);
        if let Ok(file) = other_trigger.symlink_metadata()
            && !self.target.rights.is_clients(&file)
        {
            bail!(
                "{} belongs to another user, so JVM {pid} would not take our signal for an attach. \
                 Remove that file",
                other_trigger.display()
            );
        }
        Ok(())
    }
}

fn needs_writable_tmp(target: &Target) -> String {
    let pid = target.pid;
    format!("JVM {pid} needs a writable /tmp for its attach socket")
}

fn is_same_file(first: &Path, second: &Path) -> bool {
    if let Ok(first) = first.metadata()
        && let Ok(second) = second.metadata()
    {
        return first.dev() == second.dev() && first.ino() == second.ino();
    }
    false
}
