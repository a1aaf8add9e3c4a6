//! The agent's library: an installed one, or the copy that this executable carries.

use std::borrow::Cow;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use md5::{Digest, Md5};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

use crate::base::text::hex;
use crate::sys::files::Output;

const NAME: &str = "libjitprof.so";

pub struct AgentFile {
    installed: Option<PathBuf>,
    carried: &'static [u8],
}

impl AgentFile {
    pub fn find(carried: &'static [u8]) -> Result<Self> {
        let installed = match std::env::var_os("JITPROF_AGENT").filter(|path| !path.is_empty()) {
            Some(path) => Some(fs::canonicalize(&path).with_context(|| {
                format!(
                    "cannot find {}; correct or unset JITPROF_AGENT",
                    path.display()
                )
            })?),
            None => std::env::current_exe().ok().and_then(|executable| {
                ["", "../lib"].iter().find_map(|place| {
                    executable
                        .parent()?
                        .join(place)
                        .join(NAME)
                        .canonicalize()
                        .ok()
                })
            }),
        };
        Ok(Self { installed, carried })
    }

    pub fn bytes(&self) -> Result<Cow<'static, [u8]>> {
        let read = |path: &PathBuf| {
            fs::read(path)
                .map(Cow::Owned)
                .with_context(|| format!("cannot read {}", path.display()))
        };
        self.installed
            .as_ref()
            .map_or(Ok(self.carried.into()), read)
    }

    /// A path that lasts. The carried copy is unpacked under a name made from its contents, so a
    /// newer jitprof never replaces a file that a JVM has loaded.
    pub fn path(&self) -> Result<PathBuf> {
        if let Some(path) = &self.installed {
            return Ok(path.clone());
        }
        let variable = |name| {
            std::env::var_os(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let data_home =
            variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
        let in_home = data_home.and_then(|home| unpack(self.carried, &home.join("jitprof")).ok());
        in_home.map_or_else(|| shared_copy(self.carried), Ok)
    }

    /// For a command that root starts, and that may drop to a user who cannot read root's files.
    pub fn path_for_any_user(&self) -> Result<PathBuf> {
        let path = self.path()?;
        let is_public = path.ancestors().skip(1).all(|folder| {
            folder
                .metadata()
                .is_ok_and(|metadata| metadata.mode() & 0o001 != 0)
        });
        Ok(if geteuid().is_root() && !is_public {
            shared_copy(&self.bytes()?).unwrap_or(path)
        } else {
            path
        })
    }
}

fn shared_copy(library: &[u8]) -> Result<PathBuf> {
    let base = PathBuf::from(format!("/var/tmp/jitprof-{}", geteuid()));
    unpack(library, &base).with_context(|| {
        format!(
            "cannot unpack the agent in {}. Set XDG_DATA_HOME to a writable folder that is not noexec",
            base.display()
        )
    })
}

fn unpack(library: &[u8], base: &Path) -> io::Result<PathBuf> {
    let folder = base.join(hex(&Md5::digest(library)[..8]));
    for level in [base, &folder] {
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(level)?;
        let metadata = level.symlink_metadata()?;
        // Whoever can write here can run code in our JVMs.
        if !metadata.is_dir()
            || metadata.uid() != geteuid().as_raw()
            || statvfs(level)?.flags().contains(FsFlags::ST_NOEXEC)
        {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "it is not ours, or is noexec",
            ));
        }
        fs::set_permissions(level, Permissions::from_mode(0o755))?;
    }
    let path = folder.join(NAME);
    if !fs::read(&path).is_ok_and(|existing| existing == library) {
        let output = Output::staged(&path, 0o644)?;
        output
            .file()
            .set_permissions(Permissions::from_mode(0o644))?;
        output.fill(|out| out.write_all(library))?;
    }
    Ok(path)
}
