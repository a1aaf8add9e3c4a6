//! The agent's library: an installed one, or the copy that this executable carries.

use std::borrow::Cow;
use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use md5::{Digest, Md5};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use object::{Object, ObjectSection, ReadCache};

use crate::base::text::hex;
use crate::formats::protocol::ELF_NOTES;
use crate::sys::files::Output;

pub const AGENT_FILE_NAME: &str = "libjitprof.so";

// An unpacked agent is for anyone to read, and for us alone to change.
const FOLDER_MODE: u32 = 0o755;
const FILE_MODE: u32 = 0o644;
/// This much of the library's digest goes into the name of its folder.
const DIGEST_BYTES: usize = 8;

#[derive(Clone)]
pub struct AgentFile {
    installed: Option<PathBuf>,
    carried: &'static [u8],
}

impl AgentFile {
    /// Takes the library that `JITPROF_AGENT` names, or else one that is installed with this
    /// executable, or else the `carried` one.
    pub fn find(carried: &'static [u8]) -> Result<Self> {
        let installed = named_by_user()?.or_else(installed_with_executable);
        Ok(Self { installed, carried })
    }

    /// Fails if the library is the agent of another version. The JVM says best what is wrong with a
    /// file that is no agent at all.
    pub fn of_our_version(self) -> Result<Self> {
        let Some(path) = &self.installed else {
            return Ok(self);
        };
        if has_other_notes(path) == Some(true) {
            let remedy = match named_by_user()? {
                Some(_) => "Unset JITPROF_AGENT, or set it to this version's agent",
                None => "Remove that file, or replace it with this version's",
            };
            bail!(
                "{} is the agent of another version of jitprof. {remedy}",
                path.display()
            );
        }
        Ok(self)
    }

    pub fn bytes(&self) -> Result<Cow<'static, [u8]>> {
        let Some(path) = &self.installed else {
            return Ok(self.carried.into());
        };
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(bytes.into())
    }

    /// A path that lasts. The carried copy is unpacked under a name made from its contents, so a
    /// newer jitprof never replaces a file that a JVM has loaded.
    pub fn path(&self) -> Result<PathBuf> {
        if let Some(path) = &self.installed {
            return Ok(path.clone());
        }
        if let Some(data_home) = data_home()
            && let Ok(path) = unpack(self.carried, &data_home.join("jitprof"))
        {
            return Ok(path);
        }
        unpack_outside_home(self.carried)
    }

    /// A path for a command that we start. If root starts it, it may drop to a user who cannot read
    /// root's files.
    pub fn path_for_any_user(&self) -> Result<PathBuf> {
        let path = self.path()?;
        if !geteuid().is_root() || can_anyone_reach(&path) {
            return Ok(path);
        }
        Ok(unpack_outside_home(&self.bytes()?).unwrap_or(path))
    }
}

fn has_other_notes(library: &Path) -> Option<bool> {
    let bytes = ReadCache::new(File::open(library).ok()?);
    let elf = object::File::parse(&bytes).ok()?;
    Some(elf.section_by_name(".note.jitprof")?.data().ok()? != ELF_NOTES)
}

fn named_by_user() -> Result<Option<PathBuf>> {
    let named = env::var_os("JITPROF_AGENT").unwrap_or_default();
    if named.is_empty() {
        return Ok(None);
    }
    let path = fs::canonicalize(&named).with_context(|| {
        let named = named.display();
        format!("cannot find {named}; correct or unset JITPROF_AGENT")
    })?;
    Ok(Some(path))
}

/// Searches beside the executable, and in the `lib` that belongs to its `bin`.
fn installed_with_executable() -> Option<PathBuf> {
    let executable = env::current_exe().ok()?;
    let bin = executable.parent()?;
    [bin.to_owned(), bin.join("../lib")]
        .iter()
        .find_map(|folder| folder.join(AGENT_FILE_NAME).canonicalize().ok())
}

/// The folder for the user's data, as the XDG Base Directory Specification defines it.
fn data_home() -> Option<PathBuf> {
    if let Some(folder) = absolute_path_in_variable("XDG_DATA_HOME") {
        return Some(folder);
    }
    Some(absolute_path_in_variable("HOME")?.join(".local/share"))
}

fn absolute_path_in_variable(name: &str) -> Option<PathBuf> {
    let path = env::var_os(name).map(PathBuf::from);
    path.filter(|path| path.is_absolute())
}

/// Whether every user may enter all the folders above `path`.
fn can_anyone_reach(path: &Path) -> bool {
    path.ancestors().skip(1).all(|folder| {
        folder
            .metadata()
            .is_ok_and(|metadata| metadata.mode() & libc::S_IXOTH != 0)
    })
}

fn unpack_outside_home(library: &[u8]) -> Result<PathBuf> {
    let base = PathBuf::from(format!("/var/tmp/jitprof-{}", geteuid()));
    unpack(library, &base).with_context(|| {
        format!(
            "cannot unpack the agent in {}. \
             Set XDG_DATA_HOME to a writable folder that is not noexec",
            base.display()
        )
    })
}

/// Writes `library` to `BASE/DIGEST/libjitprof.so`, unless it is there already.
fn unpack(library: &[u8], base: &Path) -> io::Result<PathBuf> {
    let folder = base.join(hex(&Md5::digest(library)[..DIGEST_BYTES]));
    create_folder_of_ours(base)?;
    create_folder_of_ours(&folder)?;

    let path = folder.join(AGENT_FILE_NAME);
    if fs::read(&path).is_ok_and(|existing| existing == library) {
        return Ok(path);
    }
    let output = Output::staged(&path, FILE_MODE)?;
    // The umask may have taken some of the permissions away.
    let permissions = Permissions::from_mode(FILE_MODE);
    output.file().set_permissions(permissions)?;
    output.fill(|out| out.write_all(library))?;
    Ok(path)
}

/// Whoever can write in the folder can run code in our JVMs, so one that exists must be our own.
fn create_folder_of_ours(folder: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(FOLDER_MODE)
        .create(folder)?;
    let metadata = folder.symlink_metadata()?;
    let is_ours = metadata.is_dir() && metadata.uid() == geteuid().as_raw();
    if !is_ours || statvfs(folder)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the folder is not ours, or is noexec",
        ));
    }
    fs::set_permissions(folder, Permissions::from_mode(FOLDER_MODE))
}
