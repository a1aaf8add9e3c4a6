//! A private folder among the target's files, for the agent, its answer and perhaps its dump.
//!
//! All access goes through descriptors and single names, so the target cannot redirect it.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Target;
use super::lease::Lock;
use crate::control::options::escape;

const LONGEST_REPLY: u64 = 1 << 16;

/// Dropping it removes the folder, unless a dump is left in it.
pub struct Workspace<'a> {
    target: &'a Target,
    parent: OwnedFd,
    folder: OwnedFd,
    name: String,
    path_inside: PathBuf,
}

/// Dropping it removes the file.
pub struct Placed<'a> {
    workspace: &'a Workspace<'a>,
    name: &'static str,
    file: File,
    pub path_inside: PathBuf,
}

impl<'a> Workspace<'a> {
    pub fn create(target: &'a Target) -> Result<Self> {
        let working_folder = std::fs::read_link(format!("/proc/{}/cwd", target.pid)).ok();
        let mut candidates = ["/tmp", "/var/tmp", "/dev/shm"]
            .map(PathBuf::from)
            .into_iter()
            .chain(working_folder);
        candidates.find_map(|parent| Self::create_in(target, &parent).ok()).with_context(|| {
            format!(
                "JVM {} has no folder that is both writable and not noexec. Give it one at /tmp, /var/tmp or /dev/shm",
                target.pid
            )
        })
    }

    fn create_in(target: &'a Target, parent_path: &Path) -> io::Result<Self> {
        let parent = target.root.locate(parent_path)?;
        if fstatvfs(&parent)?.flags().contains(FsFlags::ST_NOEXEC) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let name = format!("jitprof-{:016x}", RandomState::new().hash_one(0));
        let folder = target.as_its_user(|| {
            mkdirat(&parent, &*name, Mode::S_IRWXU)?;
            Ok(openat(
                &parent,
                &*name,
                OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC,
                Mode::empty(),
            )?)
        })?;
        Ok(Self {
            target,
            parent,
            folder,
            path_inside: parent_path.join(&name),
            name,
        })
    }

    /// As the target sees it.
    pub fn path_inside(&self) -> &Path {
        &self.path_inside
    }

    /// The agent's option that puts the dump here.
    pub(super) fn dir_option(&self) -> String {
        format!("dir={}", escape(&self.path_inside.to_string_lossy()))
    }

    pub(super) fn place(&self, name: &'static str, contents: &[u8]) -> Result<Placed<'_>> {
        let path_inside = self.path_inside.join(name);
        let cannot = || {
            format!(
                "cannot write {} for JVM {}; free some space there",
                path_inside.display(),
                self.target.pid
            )
        };
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = self
            .target
            .as_its_user(|| Ok(openat(&self.folder, name, flags, Mode::S_IRWXU)?))
            .with_context(cannot)?;
        let mut placed = Placed {
            workspace: self,
            name,
            file: file.into(),
            path_inside: path_inside.clone(),
        };
        placed.file.write_all(contents).with_context(cannot)?;
        Ok(placed)
    }

    /// Removes the dump that the agent wrote here, if any.
    pub(super) fn discard_dump(&self) {
        self.target.remove_dump(
            &self
                .path_inside
                .join(format!("jit-{}.dump", self.target.inner_pid)),
        );
    }

    fn remove(&self, name: &str) {
        let _ = self
            .target
            .as_its_user(|| Ok(unlinkat(&self.folder, name, UnlinkatFlags::NoRemoveDir)?));
    }
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        let _ = self.target.as_its_user(|| {
            Ok(unlinkat(
                &self.parent,
                &*self.name,
                UnlinkatFlags::RemoveDir,
            )?)
        });
    }
}

impl Placed<'_> {
    /// The lock outlasts the file's name.
    pub(super) fn lock(&self) -> io::Result<Lock> {
        self.file.lock()?;
        Ok(Lock {
            path_inside: self.path_inside.clone(),
            _file: self.file.try_clone()?,
        })
    }

    pub fn read(&self) -> io::Result<String> {
        let (mut file, mut bytes) = (&self.file, Vec::new());
        file.rewind()?;
        file.take(LONGEST_REPLY).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Placed<'_> {
    fn drop(&mut self) {
        self.workspace.remove(self.name);
    }
}
