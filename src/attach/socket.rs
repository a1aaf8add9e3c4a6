//! Reaching a JVM's attach socket, and having the JVM open it.
//!
//! A JVM opens the socket when it gets SIGQUIT and finds a trigger file. The same signal kills a
//! process that does not handle it, and a JVM that does not take it for an attach prints a thread
//! dump on its standard output. So we send at most one, and only once we know what it will do.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Target;
use super::setting::AttachSetting;
use crate::java::known_bugs::Operation;
use crate::sys::files::Root;
use crate::sys::procfs;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The place of the file that tells the JVM that SIGQUIT means attach.
///
/// While the file exists and the socket does not, a signal is on its way, and a second one would
/// print a thread dump. So whoever creates the file sends the signal, and the file stays until the
/// socket is there, even if we give up.
struct Trigger {
    folder: OwnedFd,
    name: String,
}

impl Trigger {
    fn remove(&self) {
        let _ = unlinkat(&self.folder, &*self.name, UnlinkatFlags::NoRemoveDir);
    }
}

impl Target {
    pub(super) fn connect(&self) -> Result<UnixStream> {
        let pid = self.pid;
        let needs_tmp = || format!("JVM {pid} needs a writable /tmp for its attach socket");
        let folder = self
            .root
            .locate(Path::new("/tmp"))
            .with_context(needs_tmp)?;
        let trigger = Trigger {
            folder,
            name: format!(".attach_pid{}", self.inner_pid),
        };

        let start = Instant::now();
        let mut is_signal_on_its_way = false;
        while start.elapsed() < CONNECT_TIMEOUT {
            ensure!(self.is_alive(), "JVM {pid} has exited");
            // A stopped JVM would act on a signal or a request long after we had given up.
            if !self.is_stopped() {
                if let Some(socket) = self.try_connect()? {
                    trigger.remove();
                    return Ok(socket);
                }
                if !is_signal_on_its_way && self.is_ready_for_signal() {
                    self.check_signal_means_attach(&trigger)?;
                    // Another client may have finished with its own trigger since we looked for the
                    // socket.
                    if self.create_trigger(&trigger).with_context(needs_tmp)?
                        && self.try_connect()?.is_none()
                    {
                        self.send_quit()
                            .inspect_err(|_| trigger.remove())
                            .with_context(|| format!("cannot signal JVM {pid}"))?;
                    }
                    is_signal_on_its_way = true;
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(self.explain_timeout(is_signal_on_its_way, &trigger))
    }

    fn explain_timeout(&self, is_signal_on_its_way: bool, trigger: &Trigger) -> anyhow::Error {
        let pid = self.pid;
        if self.is_stopped() {
            anyhow!("timed out: JVM {pid} is stopped. Resume it with kill -CONT {pid}")
        } else if is_signal_on_its_way {
            anyhow!(
                "timed out: JVM {pid} has not opened its attach socket. If it is frozen or in a long pause, try again \
                 once it runs. Otherwise remove /proc/{pid}/root/tmp/{}, and try again",
                trigger.name
            )
        } else if self.attach_setting() == AttachSetting::Disabled {
            self.disabled_error()
        } else {
            anyhow!(
                "timed out: JVM {pid} does not handle the attach signal, so none was sent. If it is still starting, try again"
            )
        }
    }

    fn disabled_error(&self) -> anyhow::Error {
        anyhow!(
            "JVM {} runs with -XX:+DisableAttachMechanism. Restart it without that flag, or with the agent",
            self.pid
        )
    }

    /// Fails if the JVM would answer the signal with a thread dump.
    fn check_signal_means_attach(&self, trigger: &Trigger) -> Result<()> {
        let pid = self.pid;
        match self.attach_setting() {
            AttachSetting::Enabled => {}
            AttachSetting::Disabled => return Err(self.disabled_error()),
            AttachSetting::Unknown(reason) => bail!(
                "cannot tell whether JVM {pid} allows attaching, so no signal was sent: {reason}. Run as root, or have \
                 the JVM open its attach socket with jcmd {pid} VM.version"
            ),
        }
        // The JVM looks in its working folder first, and then no further.
        let hiding = format!("/proc/{pid}/cwd/{}", trigger.name);
        let is_in_tmp = Root::path_of(&trigger.folder).metadata().is_ok_and(|tmp| {
            fs::metadata(format!("/proc/{pid}/cwd"))
                .is_ok_and(|cwd| (cwd.dev(), cwd.ino()) == (tmp.dev(), tmp.ino()))
        });
        if !is_in_tmp && fs::symlink_metadata(&hiding).is_ok_and(|file| file.uid() != self.uid) {
            bail!(
                "{hiding} belongs to another user, so JVM {pid} would not take our signal for an attach. Remove that file"
            );
        }
        // A JVM that is opening the socket just now has it under a temporary name for a moment, but
        // a trigger too.
        if self.has_attach_socket_open()
            && !self.has_live_trigger(trigger)
            && self.try_connect()?.is_none()
        {
            let can_reopen = self
                .library_version()
                .is_some_and(|version| version.bug_in(Operation::ReopenAttachSocket).is_none());
            ensure!(
                can_reopen,
                "/tmp/.java_pid{} of JVM {pid} was deleted, and this JVM cannot make another. Restart it, and keep \
                 cleaners of /tmp away from that file",
                self.inner_pid
            );
        }
        Ok(())
    }

    /// Whether the JVM listens on an attach socket, whether or not that still has a name.
    fn has_attach_socket_open(&self) -> bool {
        const INODE_COLUMN: usize = 6;
        let name = format!("/.java_pid{}.tmp", self.inner_pid);
        let sockets = procfs::read(self.pid, "net/unix").unwrap_or_default();
        let inodes = sockets
            .lines()
            .filter(|line| line.ends_with(&name))
            .filter_map(|line| line.split_whitespace().nth(INODE_COLUMN));
        // Containers that share a network namespace see each other's sockets there.
        let links: Vec<_> = inodes.map(|inode| format!("socket:[{inode}]")).collect();
        let mut descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid))
            .into_iter()
            .flatten()
            .flatten();
        let is_one_of_them =
            |target: std::path::PathBuf| links.iter().any(|link| target.as_os_str() == &**link);
        !links.is_empty()
            && descriptors.any(|descriptor| descriptor.path().read_link().is_ok_and(is_one_of_them))
    }

    fn try_connect(&self) -> Result<Option<UnixStream>> {
        let path = format!("/tmp/.java_pid{}", self.inner_pid);
        let cannot = || format!("cannot connect to JVM {}", self.pid);
        let connected = self
            .root
            .locate(Path::new(&path))
            .and_then(|socket| self.as_its_user(|| UnixStream::connect(Root::path_of(&socket))));
        // A dead JVM with the same pid may have left its socket.
        let absent = [
            ErrorKind::NotFound,
            ErrorKind::ConnectionRefused,
            ErrorKind::PermissionDenied,
        ];
        match connected {
            Ok(socket) if getsockopt(&socket, PeerCredentials)?.pid() as u32 == self.pid => {
                Ok(Some(socket))
            }
            Ok(_) => {
                bail!(
                    "{}: its {path} belongs to another process. Give each container a /tmp of its own",
                    cannot()
                )
            }
            Err(error) if absent.contains(&error.kind()) => Ok(None),
            Err(error) => Err(error).with_context(cannot),
        }
    }

    /// Says whether we made it. If not, another client has.
    fn create_trigger(&self, trigger: &Trigger) -> io::Result<bool> {
        let create = || {
            let flags = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            self.as_its_user(|| {
                match openat(&trigger.folder, &*trigger.name, flags, Mode::S_IRUSR) {
                    Ok(_) => Ok(true),
                    Err(Errno::EEXIST) => Ok(false),
                    Err(error) => Err(error.into()),
                }
            })
        };
        if create()? {
            return Ok(true);
        }
        if self.has_live_trigger(trigger) {
            return Ok(false);
        }
        trigger.remove();
        create()
    }

    /// Whatever else is there might be a link, have an owner that the JVM does not accept, or be
    /// left from an earlier process with this pid.
    fn has_live_trigger(&self, trigger: &Trigger) -> bool {
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let Ok(handle) = openat(&trigger.folder, &*trigger.name, flags, Mode::empty()) else {
            return false;
        };
        let Ok(file) = File::from(handle).metadata() else {
            return false;
        };
        let is_of_this_run = file
            .modified()
            .ok()
            .zip(procfs::started_at(self.pid))
            .is_some_and(|(made, started)| made >= started);
        file.is_file() && file.uid() == self.uid && is_of_this_run
    }
}
