//! Holding a command back until a sampler is following it.
//!
//! Only a process that exists can be followed. So the child starts as `jitprof gate`, which waits
//! for a byte from a FIFO and then becomes the command.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use super::own_subcommand;

const ANY_EXECUTE_BIT: u32 = libc::S_IXUSR | libc::S_IXGRP | libc::S_IXOTH;

/// Our side of the FIFO. It must outlive the child's wait, or what we wrote would be lost.
pub struct Gate {
    path: PathBuf,
    fifo: File,
}

impl Gate {
    pub fn create(folder: &Path) -> Result<Self> {
        let path = folder.join("gate");
        mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        // Opening a FIFO only for writing would block until it has a reader.
        let fifo = File::options().read(true).write(true).open(&path)?;
        Ok(Self { path, fifo })
    }

    /// A command that waits at this gate, and then becomes `command`.
    pub fn waiting_command(&self, command: &[OsString]) -> Command {
        let mut waiting = own_subcommand("gate");
        waiting.arg(&self.path).arg("--").args(command);
        waiting
    }

    /// Lets the command start.
    pub fn open(&mut self) -> io::Result<()> {
        self.fifo.write_all(b"go")
    }
}

/// The child's side: waits until the gate opens, then becomes the command. Returns only on failure.
pub fn exec_when_gate_opens(fifo: &Path, command: &[OsString]) -> Result<()> {
    File::open(fifo)?
        .read_exact(&mut [0])
        .context("the recording did not start")?;
    let program = &command[0];
    let error = Command::new(program).args(&command[1..]).exec();
    Err(error).context(format!("cannot run {}", program.display()))
}

/// Catches a mistyped command before a sampler starts. The gate would find out only afterwards.
pub fn check_program(program: &Path) -> Result<()> {
    ensure!(
        may_exist(program),
        "cannot run {}: there is no such program. Check the command after --",
        program.display()
    );
    Ok(())
}

/// Without `PATH`, the C library has a list of folders of its own.
fn may_exist(program: &Path) -> bool {
    find_program(program).is_some() || (!is_path(program) && env::var_os("PATH").is_none())
}

/// Looks for a program as `execvp` does. A program that only other users may run counts as found,
/// so that the exec can give the true reason.
pub fn find_program(program: &Path) -> Option<PathBuf> {
    if is_path(program) {
        return is_executable(program).then(|| program.to_owned());
    }
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|path| is_executable(path))
}

fn is_path(program: &Path) -> bool {
    program.as_os_str().as_encoded_bytes().contains(&b'/')
}

fn is_executable(path: &Path) -> bool {
    let Ok(metadata) = path.metadata() else {
        return false;
    };
    metadata.is_file() && metadata.permissions().mode() & ANY_EXECUTE_BIT != 0
}
