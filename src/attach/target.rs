//! A running JVM, as `/proc` shows it.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Gid, Pid, PidfdFlags, Signal, Uid};

use crate::files::Root;
use crate::procfs::{self, status_field};

const SIGQUIT_BIT: u64 = 1 << (libc::SIGQUIT - 1);

pub struct Target {
    pub pid: u32,
    /// The pid by which it knows itself.
    pub inner_pid: u32,
    pub(super) root: Root,
    /// It sees other files than we do.
    pub is_foreign: bool,
    uid: u32,
    gid: u32,
    start_time: u64,
    /// Keeps a signal from reaching a later process with the same pid. Linux has these since 5.3.
    handle: Option<OwnedFd>,
}

pub(super) fn is_jvm(maps: &str) -> bool {
    maps.lines().any(|line| line.trim_end_matches(" (deleted)").ends_with("/libjvm.so"))
}

/// Whether a process with this pid exists and is, or for all we may see could be, a JVM.
pub fn may_be_jvm(pid: u32) -> bool {
    procfs::read(pid, "maps")
        .map_or_else(|error| error.kind() == ErrorKind::PermissionDenied && pid != 1, |maps| is_jvm(&maps))
}

impl Target {
    /// Fails, having done nothing to the process, unless it is a HotSpot JVM that could load the agent.
    pub fn open(pid: u32) -> Result<Self> {
        let gone = || format!("there is no process {pid}");
        let handle = Pid::from_raw(pid.try_into().unwrap_or(0))
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        let start_time = procfs::start_time(pid).with_context(gone)?;
        let number = |name, position: usize| status_field(pid, name)?.get(position)?.parse::<u32>().ok();
        let (leader, uid, gid) = (
            number("Tgid", 0).with_context(gone)?,
            number("Uid", 1).with_context(gone)?,
            number("Gid", 1).with_context(gone)?,
        );
        ensure!(leader == pid, "{pid} is a thread; its process is {leader}");

        let ours = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let (maps, root) = match procfs::read(pid, "maps").and_then(|maps| Ok((maps, Root::of(pid)?))) {
            Ok(opened) if ours.0 == 0 || ours == (uid, gid) => opened,
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(gone()),
            _ => bail!("no permission to attach to process {pid}. Run as root, or as its user and group ({uid}:{gid})"),
        };
        ensure!(
            is_jvm(&maps),
            "process {pid} is not a HotSpot JVM, or has not loaded libjvm.so yet. Check the pid, or give the main class instead"
        );
        ensure!(!maps.contains("/libj9vm"), "process {pid} is an OpenJ9 JVM; jitprof needs HotSpot");
        ensure!(
            !maps.contains("/ld-musl-") || cfg!(target_env = "musl"),
            "process {pid} uses the musl C library, on which this agent cannot load. Use a glibc-based image, or a jitprof built on musl"
        );
        let (inner_pid, is_foreign) = (procfs::innermost_pid(pid).unwrap_or(pid), Root::of_foreign(pid).is_some());
        Ok(Self { pid, inner_pid, root, is_foreign, uid, gid, start_time, handle })
    }

    fn state(&self) -> Option<char> {
        procfs::state(self.pid).filter(|_| procfs::start_time(self.pid) == Some(self.start_time))
    }

    pub fn is_alive(&self) -> bool {
        self.state().is_some_and(|state| !matches!(state, 'Z' | 'X'))
    }

    pub(super) fn is_stopped(&self) -> bool {
        matches!(self.state(), Some('T' | 't'))
    }

    pub(super) fn has_agent(&self) -> bool {
        self.executable_files()
            .iter()
            .any(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libjitprof.so")))
    }

    /// As it sees them. The name of a deleted file ends in ` (deleted)`.
    pub fn executable_files(&self) -> Vec<PathBuf> {
        let maps = procfs::read(self.pid, "maps").unwrap_or_default();
        let executable = maps.lines().filter(|line| line.split(' ').nth(1).is_some_and(|modes| modes.contains('x')));
        executable.filter_map(|line| Some(line[line.find(" /")? + 1..].into())).collect()
    }

    pub(super) fn has_home(&self) -> bool {
        let environment = procfs::read(self.pid, "environ").unwrap_or_default();
        environment
            .split('\0')
            .filter_map(|entry| entry.split_once('='))
            .any(|(name, value)| ["HOME", "JITDUMPDIR"].contains(&name) && !value.is_empty())
    }

    /// Such a JVM would answer our signal with a thread dump on its standard output.
    pub(super) fn refuses_attach(&self) -> bool {
        // The launcher's environment variables come before its arguments, and the last flag wins.
        let words = ["environ", "cmdline"].map(|name| procfs::read(self.pid, name).unwrap_or_default()).concat();
        let by_flag = words.rfind("DisableAttachMechanism").is_some_and(|at| words[..at].ends_with('+'));
        by_flag || self.published_capabilities().is_some_and(|capabilities| capabilities == b'0')
    }

    /// The first character of the performance counter that says whether attach works, wherever the flag came from.
    fn published_capabilities(&self) -> Option<u8> {
        const COUNTER: &[u8] = b"sun.rt.jvmCapabilities\0";
        let maps = procfs::read(self.pid, "maps").ok()?;
        let line = maps.lines().find(|line| line.contains("/hsperfdata_"))?;
        let mut counters = Vec::new();
        io::Read::read_to_end(
            &mut io::Read::take(self.root.open(line[line.find(" /")? + 1..].as_ref()).ok()?, 1 << 21),
            &mut counters,
        )
        .ok()?;
        let name = counters.windows(COUNTER.len()).position(|window| window == COUNTER)?;
        counters[name + COUNTER.len()..].iter().copied().find(|&byte| byte != 0)
    }

    fn has_thread(&self, name: &str) -> bool {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        threads.any(|thread| fs::read(thread.path().join("comm")).is_ok_and(|found| found.starts_with(name.as_bytes())))
    }

    /// Opens a file that the JVM chose, with no more rights than it has.
    pub fn open_file(&self, path: &Path) -> io::Result<fs::File> {
        self.as_its_user(|| self.root.open(path))
    }

    /// Sends SIGQUIT if the JVM handles it, and says whether it did. Without a handler, the signal would kill it.
    pub(super) fn signal_if_ready(&self) -> io::Result<bool> {
        let mask = |name| u64::from_str_radix(status_field(self.pid, name)?.first()?, 16).ok();
        let handles = mask("SigCgt").is_some_and(|caught| caught & SIGQUIT_BIT != 0);
        // It may have called exec since we looked.
        let maps = procfs::read(self.pid, "maps").unwrap_or_default();
        // In a program that embeds a JVM, the handler may be the program's own. JDK 8 may not name its threads.
        let is_the_jvms = maps.contains("/libjli.so") || self.has_thread("Signal Dispatch");
        if !(handles && is_jvm(&maps) && is_the_jvms && self.is_alive()) {
            return Ok(false);
        }
        match (&self.handle, Pid::from_raw(self.pid as i32)) {
            (Some(handle), _) => rustix::process::pidfd_send_signal(handle, Signal::QUIT)?,
            (None, Some(pid)) => rustix::process::kill_process(pid, Signal::QUIT)?,
            (None, None) => return Ok(false),
        }
        Ok(true)
    }

    /// Runs `action` with the JVM's user and group, on a thread that ends with it. The JVM accepts only such a peer,
    /// and in its folders we can then do no more than it could.
    pub(super) fn as_its_user<T: Send>(&self, action: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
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
