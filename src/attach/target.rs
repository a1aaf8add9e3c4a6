//! A running JVM, as `/proc` shows it.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{UnlinkatFlags, unlinkat};
use regex::bytes::Regex;
use rustix::process::{Gid, Pid, PidfdFlags, Signal, Uid};

use crate::java::known_bugs::JvmVersion;
use crate::sys::files::{self, Root};
use crate::sys::procfs::{self, Mapping, status_field};

const SIGQUIT_BIT: u64 = 1 << (libc::SIGQUIT - 1);
/// A JVM that has started has the launcher's thread, and at least these of its own: the main
/// thread, the VM thread, the Reference Handler, the Finalizer and the Signal Dispatcher.
const FEWEST_THREADS: usize = 5;

pub struct Target {
    pub pid: u32,
    /// The pid by which it knows itself.
    pub inner_pid: u32,
    pub(super) root: Root,
    /// It sees other files than we do.
    pub is_foreign: bool,
    pub(super) uid: u32,
    gid: u32,
    start_time: u64,
    /// Keeps a signal from reaching a later process with the same pid. Linux has these since 5.3.
    handle: Option<OwnedFd>,
}

pub fn is_jvm(mappings: &[Mapping]) -> bool {
    has_file(mappings, "libjvm.so")
}

/// Whether one of the mapped files has a name that starts so.
fn has_file(mappings: &[Mapping], name: &str) -> bool {
    mappings
        .iter()
        .any(|mapping| mapping.file_name().starts_with(name))
}

/// Whether a process with this pid exists and is, or for all we may see could be, a JVM.
pub fn may_be_jvm(pid: u32) -> bool {
    procfs::mappings(pid).map_or_else(
        |error| error.kind() == ErrorKind::PermissionDenied && pid != 1,
        |maps| is_jvm(&maps),
    )
}

impl Target {
    /// Fails, having done nothing to the process, unless it is a HotSpot JVM that could load the
    /// agent.
    pub fn open(pid: u32) -> Result<Self> {
        let gone = || format!("there is no process {pid}");
        let handle = Pid::from_raw(pid.try_into().unwrap_or(0))
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        let start_time = procfs::start_time(pid).with_context(gone)?;
        let number =
            |name, position: usize| status_field(pid, name)?.get(position)?.parse::<u32>().ok();
        let (leader, uid, gid) = (
            number("Tgid", 0).with_context(gone)?,
            number("Uid", 1).with_context(gone)?,
            number("Gid", 1).with_context(gone)?,
        );
        ensure!(leader == pid, "{pid} is a thread; its process is {leader}");

        let ours = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        let (maps, root) = match procfs::mappings(pid).and_then(|maps| Ok((maps, Root::of(pid)?))) {
            Ok(opened) if ours.0 == 0 || ours == (uid, gid) => opened,
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(gone()),
            _ => bail!(
                "no permission to attach to process {pid}. Run as root, or as its user and group ({uid}:{gid})"
            ),
        };
        ensure!(
            is_jvm(&maps),
            "process {pid} is not a HotSpot JVM, or has not loaded libjvm.so yet. Check the pid, or give the main class instead"
        );
        ensure!(
            !has_file(&maps, "libj9vm"),
            "process {pid} is an OpenJ9 JVM; jitprof needs HotSpot"
        );
        ensure!(
            !has_file(&maps, "ld-musl-") || cfg!(target_env = "musl"),
            "process {pid} uses the musl C library, on which this agent cannot load. Use a glibc-based image, or a jitprof built on musl"
        );
        let (inner_pid, is_foreign) = (
            procfs::innermost_pid(pid).unwrap_or(pid),
            Root::of_foreign(pid).is_some(),
        );
        Ok(Self {
            pid,
            inner_pid,
            root,
            is_foreign,
            uid,
            gid,
            start_time,
            handle,
        })
    }

    fn state(&self) -> Option<char> {
        procfs::state(self.pid).filter(|_| procfs::start_time(self.pid) == Some(self.start_time))
    }

    pub fn is_alive(&self) -> bool {
        self.state()
            .is_some_and(|state| !matches!(state, 'Z' | 'X'))
    }

    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.state(), Some('T' | 't'))
    }

    pub(super) fn mappings(&self) -> Vec<Mapping> {
        procfs::mappings(self.pid).unwrap_or_default()
    }

    pub(super) fn has_loaded(&self, library: &str) -> bool {
        has_file(&self.mappings(), library)
    }

    pub(super) fn has_agent(&self) -> bool {
        self.has_loaded("libjitprof.so")
    }

    /// Where its `libjvm.so` starts in memory, and the bytes of that file.
    pub(super) fn jvm_library(&self) -> Option<(u64, &'static [u8])> {
        let mappings = self.mappings();
        let first = mappings
            .iter()
            .find(|mapping| mapping.file_name() == "libjvm.so")?;
        let file = if first.is_deleted {
            files::open_mapped_elf(self.pid, &mappings, first)?
        } else {
            self.open_file(first.path.as_ref()?).ok()?
        };
        Some((first.range.start, files::map(&file).ok()?))
    }

    /// From the text with which `libjvm.so` describes itself, for when the JVM cannot be asked.
    pub(super) fn library_version(&self) -> Option<JvmVersion> {
        let description = Regex::new(r" VM \(([0-9][^)\x00]*)\) for linux-")
            .ok()?
            .captures(self.jvm_library()?.1)?;
        JvmVersion::parse(str::from_utf8(&description[1]).ok()?)
    }

    pub(super) fn has_home(&self) -> bool {
        let environment = procfs::read(self.pid, "environ").unwrap_or_default();
        environment
            .split('\0')
            .filter_map(|entry| entry.split_once('='))
            .any(|(name, value)| ["HOME", "JITDUMPDIR"].contains(&name) && !value.is_empty())
    }

    /// Opens a file that the JVM chose, with no more rights than it has.
    pub fn open_file(&self, path: &Path) -> io::Result<fs::File> {
        self.as_its_user(|| self.root.open(path))
    }

    /// Removes a dump, its meta file and their folder if that is then empty, with no more rights
    /// than the JVM has.
    pub(super) fn remove_dump(&self, dump: &Path) {
        let remove = |path: &Path, flags| {
            let (folder, name) = path
                .parent()
                .zip(path.file_name())
                .ok_or(ErrorKind::InvalidInput)?;
            self.as_its_user(|| Ok(unlinkat(self.root.locate(folder)?, name, flags)?))
        };
        let _ = remove(dump, UnlinkatFlags::NoRemoveDir);
        let _ = remove(&dump.with_extension("meta"), UnlinkatFlags::NoRemoveDir);
        if let Some(folder) = dump.parent() {
            let _ = remove(folder, UnlinkatFlags::RemoveDir);
        }
    }

    /// Whether the JVM would act on SIGQUIT now. Early in its start, the signal would kill it or be
    /// dropped.
    pub(super) fn is_ready_for_signal(&self) -> bool {
        let caught = status_field(self.pid, "SigCgt")
            .and_then(|mask| u64::from_str_radix(mask.first()?, 16).ok());
        // It may have called exec since we looked.
        if caught.is_none_or(|caught| caught & SIGQUIT_BIT == 0) || !is_jvm(&self.mappings()) {
            return false;
        }
        // In a program that embeds a JVM, the handler may be the program's own.
        let mut names = Vec::new();
        for name in procfs::threads(self.pid).filter_map(procfs::thread_name) {
            if name.starts_with("Signal Dispatch") {
                return true;
            }
            names.push(name);
        }
        // Early updates of JDK 8 name none of their threads, and install the handler only once it
        // works.
        let names_no_threads =
            names.len() >= FEWEST_THREADS && !names.iter().any(|name| name == "VM Thread");
        names_no_threads
            && self
                .library_version()
                .is_some_and(|version| version.release == 8)
            && self.has_loaded("libjli.so")
    }

    pub(super) fn send_quit(&self) -> io::Result<()> {
        match (&self.handle, Pid::from_raw(self.pid as i32)) {
            (Some(handle), _) => Ok(rustix::process::pidfd_send_signal(handle, Signal::QUIT)?),
            (None, Some(pid)) if self.is_alive() => {
                Ok(rustix::process::kill_process(pid, Signal::QUIT)?)
            }
            (None, _) => Err(ErrorKind::NotFound.into()),
        }
    }

    /// Runs `action` with the JVM's user and group, on a thread that ends with it. The JVM accepts
    /// only such a peer, and in its folders we can then do no more than it could.
    pub(super) fn as_its_user<T: Send>(
        &self,
        action: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<T> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        if (rustix::process::geteuid(), rustix::process::getegid()) == (uid, gid) {
            return action();
        }
        let switched = || {
            rustix::thread::set_thread_groups(&[])?;
            rustix::thread::set_thread_res_gid(None, gid, None)?;
            rustix::thread::set_thread_res_uid(None, uid, None)?;
            action()
        };
        std::thread::scope(|scope| scope.spawn(switched).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
