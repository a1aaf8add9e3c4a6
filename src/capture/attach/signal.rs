//! Having a JVM open its attach socket.
//!
//! A JVM opens the socket when it gets SIGQUIT and finds a trigger file. The same signal kills a
//! process that does not handle it, and a JVM that does not take it for an attach prints a thread
//! dump on its standard output. So we send at most one, and only once we know what it will do.

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sys::signal::Signal;

use super::setting::AttachSetting;
use super::trigger::{Trigger, TriggerMaker};
use super::{Target, is_jvm};
use crate::base::Pid;
use crate::hotspot::known_bugs::{JvmVersion, Operation};
use crate::sys::procfs;

/// A JVM that has started has the launcher's thread, and at least these of its own: the main
/// thread, the VM thread, the Reference Handler, the Finalizer and the Signal Dispatcher.
const FEWEST_THREADS: usize = 5;

/// The Signal Dispatcher's name in the kernel, up to JDK 25 and after it.
const SIGNAL_THREAD_NAMES: [&str; 2] = ["Signal Dispatch", "Signal ..atcher"];

pub fn has_signal_dispatcher(pid: Pid) -> bool {
    let mut names = procfs::threads(pid).filter_map(procfs::thread_name);
    names.any(|name| SIGNAL_THREAD_NAMES.contains(&name.as_str()))
}

impl Target {
    /// Whether the JVM would act on SIGQUIT now. Early in its start, the signal would kill it or be
    /// dropped.
    pub(super) fn is_ready_for_signal(&self) -> bool {
        // The process may have called exec since we found it to be a JVM.
        let is_still_jvm = || !self.is_readable || is_jvm(&self.mappings());
        if !procfs::catches_signal(self.pid, Signal::SIGQUIT) || !is_still_jvm() {
            return false;
        }
        // In a program that embeds a JVM, the handler may be the program's own. So we also check
        // for the thread that acts on the JVM's signals.
        has_signal_dispatcher(self.pid) || self.is_early_jdk_8_that_has_started()
    }

    /// Early updates of JDK 8 name none of their threads, and install the handler only once it
    /// works.
    fn is_early_jdk_8_that_has_started(&self) -> bool {
        let thread_names: Vec<_> = procfs::threads(self.pid)
            .filter_map(procfs::thread_name)
            .collect();
        let names_its_threads = thread_names.iter().any(|name| name == "VM Thread");
        if thread_names.len() < FEWEST_THREADS || names_its_threads {
            return false;
        }
        let version = self.library_version();
        version.is_some_and(|version| version.release == 8) && self.has_java_launcher()
    }

    /// Makes sure that one signal is on its way, which may be another client's.
    pub(super) fn ask_for_socket(&self, trigger: &Trigger) -> Result<()> {
        self.check_attach_is_enabled()?;
        self.check_root_is_accepted()?;
        trigger.check_is_not_hidden()?;
        self.check_deleted_socket_can_be_replaced(trigger)?;

        if trigger.create()? == TriggerMaker::AnotherClient {
            return Ok(());
        }
        // Another client may have finished with its own trigger since we checked for the socket.
        if self.try_connect()?.is_some() {
            return Ok(());
        }
        if let Err(error) = self.send_signal(Signal::SIGQUIT) {
            trigger.remove();
            return Err(error).context(format!("cannot signal JVM {}", self.pid));
        }
        Ok(())
    }

    /// Before JDK 10, a JVM takes a trigger of root's for none, and prints a thread dump.
    fn check_root_is_accepted(&self) -> Result<()> {
        ensure!(
            !self.rights.stays_root() || self.release().is_some_and(|release| release >= 10),
            "no permission to attach to JVM {}, which may accept only its own user: this root \
             lacks the capabilities CAP_SETUID and CAP_SETGID. Add those",
            self.pid
        );
        Ok(())
    }

    fn release(&self) -> Option<u32> {
        let in_counters = || JvmVersion::parse(&self.counter("java.property.java.vm.version")?);
        Some(self.library_version().or_else(in_counters)?.release)
    }

    fn check_attach_is_enabled(&self) -> Result<()> {
        let pid = self.pid;
        match self.attach_setting() {
            AttachSetting::Enabled => Ok(()),
            AttachSetting::Disabled => Err(self.attach_is_disabled_error()),
            AttachSetting::Unknown { reason } => bail!(
                "cannot tell whether JVM {pid} allows attaching, so no signal was sent: {reason}. \
                 Run as root with CAP_SYS_PTRACE, or have the JVM open its attach socket with \
                 jcmd {pid} VM.version"
            ),
        }
    }

    pub(super) fn attach_is_disabled_error(&self) -> anyhow::Error {
        anyhow!(
            "JVM {} runs with -XX:+DisableAttachMechanism. \
             Restart it without that flag, or under jitprof record -- COMMAND",
            self.pid
        )
    }

    /// A JVM with JDK-8225690 does not notice that its socket has been deleted, and answers the
    /// signal with a thread dump.
    fn check_deleted_socket_can_be_replaced(&self, trigger: &Trigger) -> Result<()> {
        // A JVM that is opening the socket just now has it under a temporary name for a moment, but
        // has a trigger too.
        let is_deleted =
            self.has_attach_socket_open() && !trigger.is_current() && self.try_connect()?.is_none();
        if !is_deleted {
            return Ok(());
        }
        let can_reopen = self
            .library_version()
            .is_some_and(|version| version.bug_in(Operation::ReopenAttachSocket).is_none());
        ensure!(
            can_reopen,
            "{} of JVM {} was deleted, and this JVM cannot make another. \
             Restart it, and keep cleaners of /tmp away from that file",
            self.socket_path(),
            self.pid
        );
        Ok(())
    }
}
