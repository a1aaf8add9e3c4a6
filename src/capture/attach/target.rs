//! A running JVM, as `/proc` shows it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::closed_process::check_is_jvm_beside_us;
use super::find::{has_mapped, is_jvm};
use crate::base::{Pid, Time};

use crate::jitdump::file_name::meta_path;
use crate::sys::clock;
use crate::sys::files::Root;
use crate::sys::process::{self, Credentials, PidFd};
use crate::sys::procfs::{self, Mapping, StartTicks};
use crate::sys::rights::Rights;

// The letters by which `/proc` gives the states of a process.
const ZOMBIE: char = 'Z';
const DEAD: char = 'X';
const STOPPED_BY_SIGNAL: char = 'T';
const STOPPED_BY_TRACER: char = 't';

// How often we check whether a JVM has ended. A handle wakes us when it does.
const SLEEP_WITHOUT_HANDLE: Duration = Duration::from_secs(1);
const SLEEP_WITH_HANDLE: Duration = Duration::from_secs(60);

pub struct Target {
    pub pid: Pid,
    /// The pid by which the JVM knows itself.
    pub inner_pid: Pid,
    pub(super) root: Root,
    /// Whether the JVM sees other files than we do, as in a container.
    pub is_foreign: bool,
    pub(super) rights: Rights,
    /// Whether the kernel shows us the JVM's mappings.
    pub(super) is_readable: bool,
    /// The start time tells the JVM from a later process with the same pid.
    start: StartTicks,
    /// The handle keeps a signal from reaching such a process. `None` before Linux 5.3.
    handle: Option<PidFd>,
}

impl Target {
    /// Fails unless the process is a HotSpot JVM that could load the agent. Nothing is done to any
    /// other process.
    pub fn open(pid: Pid) -> Result<Self> {
        let target = Self::identify(pid)?;
        if !target.is_readable {
            Self::identify(pid)?.serve_mappings()?;
        }
        check_can_load_agent(pid, &target.mappings())?;
        Ok(target)
    }

    /// Unlike [`Self::open`], this never asks the JVM anything.
    pub(super) fn identify(pid: Pid) -> Result<Self> {
        let handle = PidFd::open(pid).ok();
        let start = procfs::start_ticks(pid).with_context(|| no_such_process(pid))?;
        let leader = procfs::thread_group(pid).with_context(|| no_such_process(pid))?;
        let credentials = Credentials::of(pid).with_context(|| no_such_process(pid))?;
        ensure!(leader == pid, "{pid} is a thread; its process is {leader}");
        let rights = Rights::towards(pid, credentials)?;

        let (root, is_readable) = match Root::of(pid) {
            Ok(root) => (root, true),
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(no_such_process(pid)),
            Err(_) => {
                check_is_jvm_beside_us(pid)?;
                (Root::ours()?, false)
            }
        };
        Ok(Self {
            pid,
            inner_pid: procfs::innermost_pid(pid).unwrap_or(pid),
            root,
            is_foreign: Root::of_foreign(pid).is_some(),
            rights,
            is_readable,
            start,
            handle,
        })
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self.state(), None | Some(ZOMBIE | DEAD))
    }

    /// Returns once the JVM has ended, `other` can be read, or `limit` has passed. Says whether
    /// `other` can be read.
    pub fn wait_for_end_or(&self, other: BorrowedFd, limit: Option<Duration>) -> bool {
        let deadline = limit.map_or(Time::NEVER, |limit| clock::now() + limit);
        let mut watched = vec![PollFd::new(other, PollFlags::POLLIN)];
        let mut longest_sleep = SLEEP_WITHOUT_HANDLE;
        if let Some(handle) = &self.handle {
            watched.push(PollFd::new(handle.as_fd(), PollFlags::POLLIN));
            longest_sleep = SLEEP_WITH_HANDLE;
        }
        while self.is_alive() && clock::now() < deadline {
            let sleep = deadline.since(clock::now()).min(longest_sleep);
            // After a signal, or a failure, we check again.
            if ppoll(&mut watched, Some(sleep.into()), None).is_ok()
                && watched[0].any() == Some(true)
            {
                return true;
            }
        }
        false
    }

    /// The signal that has ended the JVM. The signal is known only until the JVM's parent has
    /// waited for it.
    pub fn fatal_signal(&self) -> Option<Signal> {
        let status = procfs::exit_status(self.pid)?;
        let number = self.state().and(status.signal())?;
        Signal::try_from(number).ok()
    }

    /// A handle on one of the JVM's folders, which outlasts the JVM and its container.
    pub fn locate(&self, folder: &Path) -> io::Result<OwnedFd> {
        self.root.locate(folder)
    }

    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.state(), Some(STOPPED_BY_SIGNAL | STOPPED_BY_TRACER))
    }

    /// Gives `None` if the JVM is gone, even if another process has its pid now.
    fn state(&self) -> Option<char> {
        // For the process itself, the kernel would add up the times of all its threads.
        let first_thread = format!("{0}/task/{0}", self.pid);
        let state = procfs::state(&first_thread)?;
        if procfs::start_ticks(&first_thread)? != self.start {
            return None;
        }
        Some(state)
    }

    /// The mappings that the JVM has now. There are none once it is gone.
    pub fn mappings(&self) -> Vec<Mapping> {
        procfs::mappings(self.pid).unwrap_or_default()
    }

    pub(super) fn has_loaded(&self, library: &str) -> bool {
        has_mapped(&self.mappings(), library)
    }

    /// Whether `java` or another of the JDK's commands started it, as opposed to a program that
    /// embeds a JVM.
    pub(super) fn has_java_launcher(&self) -> bool {
        self.has_loaded("libjli.so")
    }

    pub(super) fn send_signal(&self, signal: Signal) -> io::Result<()> {
        self.rights.run(|| match &self.handle {
            Some(handle) => handle.send_signal(signal),
            None if self.is_alive() => Ok(process::send_signal(self.pid, signal)?),
            None => Err(ErrorKind::NotFound.into()),
        })
    }

    /// Opens a file that the JVM chose, with no more rights than it has.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        self.rights.open(&self.root, path)
    }

    /// Removes a dump, its meta file and their folder if that is then empty, with no more rights
    /// than the JVM has.
    pub fn remove_dump(&self, dump: &Path) {
        let _ = self.unlink(dump, UnlinkatFlags::NoRemoveDir);
        let _ = self.unlink(&meta_path(dump), UnlinkatFlags::NoRemoveDir);
        if let Some(folder) = dump.parent() {
            let _ = self.unlink(folder, UnlinkatFlags::RemoveDir);
        }
    }

    fn unlink(&self, path: &Path, flags: UnlinkatFlags) -> io::Result<()> {
        let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
        let name = path.file_name().ok_or(ErrorKind::InvalidInput)?;
        self.rights.run(|| {
            let folder = self.root.locate(folder)?;
            let entry = Root::path_of(&folder).join(name).symlink_metadata()?;
            if self.rights.stays_root() && !self.rights.is_theirs(&entry) {
                return Err(ErrorKind::PermissionDenied.into());
            }
            Ok(unlinkat(folder, name, flags)?)
        })
    }
}

fn no_such_process(pid: Pid) -> String {
    format!("there is no process {pid}")
}

fn check_can_load_agent(pid: Pid, mappings: &[Mapping]) -> Result<()> {
    ensure!(
        is_jvm(mappings),
        "process {pid} is not a HotSpot JVM, or has not loaded libjvm.so yet. \
         Check the pid, or give the main class instead"
    );
    ensure!(
        !has_mapped(mappings, "libj9vm"),
        "process {pid} is an OpenJ9 JVM; jitprof needs HotSpot"
    );
    Ok(())
}
