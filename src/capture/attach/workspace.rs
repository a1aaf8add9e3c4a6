//! A private folder among the target's files, for the agent, its answer and perhaps its dump.
//!
//! All access goes through descriptors and single names, so the target cannot redirect it.

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Target;
use crate::formats::protocol::dump_folder::TEMPORARY_PARENTS;
use crate::formats::protocol::options::path_option;
use crate::formats::protocol::sampling;
use crate::jitdump::file_name::dump_name;
use crate::sys::files::Root;
use crate::sys::procfs;

const SOCKET_NAME: &str = "sampler";

/// Dropping a workspace removes the folder, unless a dump is left in it.
pub struct Workspace<'a> {
    target: &'a Target,
    parent: OwnedFd,
    folder: OwnedFd,
    name: String,
    path_inside: PathBuf,
}

impl<'a> Workspace<'a> {
    pub fn create(target: &'a Target) -> Result<Self> {
        let mut parents = TEMPORARY_PARENTS.map(PathBuf::from).to_vec();
        if let Ok(working_folder) = procfs::working_folder(target.pid) {
            parents.push(working_folder);
        }
        // On a noexec mount, the JVM can neither load the agent nor map the dump as perf needs it.
        parents.sort_by_cached_key(|parent| target.root.locate(parent).is_ok_and(is_noexec));
        for parent in &parents {
            if let Ok(workspace) = Self::create_in(target, parent) {
                return Ok(workspace);
            }
        }
        bail!(
            "JVM {} has no writable folder. Give it one at /tmp, /var/tmp or /dev/shm",
            target.pid
        )
    }

    pub(super) fn is_noexec(&self) -> bool {
        is_noexec(&self.folder)
    }

    fn create_in(target: &'a Target, parent_path: &Path) -> io::Result<Self> {
        let parent = target.root.locate(parent_path)?;
        let random_number = RandomState::new().hash_one(0);
        let name = format!("jitprof-{random_number:016x}");
        let folder = target.rights.run(|| {
            mkdirat(&parent, name.as_str(), Mode::S_IRWXU)?;
            let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            Ok(openat(&parent, name.as_str(), flags, Mode::empty())?)
        })?;
        let workspace = Self {
            target,
            parent,
            folder,
            path_inside: parent_path.join(&name),
            name,
        };
        target.rights.share(&workspace.folder)?;
        Ok(workspace)
    }

    /// The agent's option that puts the dump here.
    pub(super) fn dir_option(&self) -> String {
        path_option("dir", &self.path_inside)
    }

    /// Writes a new file, which belongs to the target's user.
    pub(super) fn place(&self, name: &'static str, contents: &[u8]) -> Result<(Entry<'_>, File)> {
        let create = || {
            let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            // The folder is private. The group's bits are for the JVM's user, if we have stayed root.
            let mode = Mode::S_IRWXU | Mode::S_IRWXG;
            let mut file = File::from(openat(&self.folder, name, flags, mode)?);
            file.write_all(contents).map(|()| file)
        };
        let entry = self.entry(name);
        let file = self.target.rights.run(create).with_context(|| {
            let (path, pid) = (entry.path_inside.display(), self.target.pid);
            format!("cannot write {path} for JVM {pid}; free some space there")
        })?;
        Ok((entry, file))
    }

    /// Makes a socket for the agent's samples, which belongs to the target's user.
    pub(super) fn listen(&self) -> Result<(Entry<'_>, UnixListener)> {
        let path = Root::path_of(&self.folder).join(SOCKET_NAME);
        let listen = || {
            let listener = sampling::listen(&path)?;
            // A socket's mode is cut by the umask, whatever its folder has been shared with.
            if self.target.rights.stays_root() {
                fs::set_permissions(&path, Permissions::from_mode(0o770))?;
            }
            Ok(listener)
        };
        let entry = self.entry(SOCKET_NAME);
        let listener = self.target.rights.run(listen).with_context(|| {
            let (path, pid) = (entry.path_inside.display(), self.target.pid);
            format!("cannot make the socket {path} for JVM {pid}")
        })?;
        Ok((entry, listener))
    }

    fn entry(&self, name: &'static str) -> Entry<'_> {
        Entry {
            workspace: self,
            name,
            path_inside: self.path_inside.join(name),
        }
    }

    /// Removes the dump that the agent wrote here, if any.
    pub(super) fn discard_dump(&self) {
        let dump = self.path_inside.join(dump_name(self.target.inner_pid));
        self.target.remove_dump(&dump);
    }

    fn unlink(&self, folder: &OwnedFd, name: &str, flags: UnlinkatFlags) {
        let unlink = || Ok(unlinkat(folder, name, flags)?);
        let _ = self.target.rights.run(unlink);
    }
}

fn is_noexec(folder: impl AsFd) -> bool {
    fstatvfs(folder).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOEXEC))
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        self.unlink(&self.parent, &self.name, UnlinkatFlags::RemoveDir);
    }
}

/// A name in a workspace. Dropping the entry removes the name, and leaves open what it has named.
pub(super) struct Entry<'a> {
    workspace: &'a Workspace<'a>,
    name: &'static str,
    /// The entry's path as the target sees it.
    pub path_inside: PathBuf,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let workspace = self.workspace;
        workspace.unlink(&workspace.folder, self.name, UnlinkatFlags::NoRemoveDir);
    }
}
