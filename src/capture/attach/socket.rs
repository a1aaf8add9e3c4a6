//! Connecting to a JVM's attach socket, which the JVM opens only when it is first asked to.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use super::Target;
use super::setting::AttachSetting;
use super::trigger::Trigger;
use crate::base::Pid;
use crate::sys::files::Root;
use crate::sys::procfs;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The errors that mean that this JVM has no socket yet. A dead JVM with the same pid may have left
/// one, which refuses connections or belongs to another user.
const NO_SOCKET_YET: [ErrorKind; 3] = [
    ErrorKind::NotFound,
    ErrorKind::ConnectionRefused,
    ErrorKind::PermissionDenied,
];

/// How far we have got with having the JVM open its socket.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SignalProgress {
    NotSent,
    OnItsWay,
}

impl Target {
    pub(super) fn connect(&self) -> Result<UnixStream> {
        let trigger = Trigger::locate(self)?;
        let mut signal = SignalProgress::NotSent;
        let start = Instant::now();
        while start.elapsed() < CONNECT_TIMEOUT {
            ensure!(self.is_alive(), "JVM {} has exited", self.pid);
            // A stopped JVM would act on a signal or a request long after we had given up.
            if !self.is_stopped() {
                if let Some(socket) = self.try_connect()? {
                    trigger.remove();
                    return Ok(socket);
                }
                if signal == SignalProgress::NotSent && self.is_ready_for_signal() {
                    self.ask_for_socket(&trigger)?;
                    signal = SignalProgress::OnItsWay;
                }
            }
            thread::sleep(POLL_INTERVAL);
        }
        Err(self.explain_timeout(signal, &trigger))
    }

    fn explain_timeout(&self, signal: SignalProgress, trigger: &Trigger) -> anyhow::Error {
        let pid = self.pid;
        if self.is_stopped() {
            anyhow!("timed out: JVM {pid} is stopped. Resume it with kill -CONT {pid}")
        } else if signal == SignalProgress::OnItsWay {
            anyhow!(
                "timed out: JVM {pid} has not opened its attach socket. \
                 If it is frozen or in a long pause, try again once it runs. \
                 Otherwise remove /proc/{pid}/root/tmp/{}, and try again",
                trigger.name()
            )
        } else if self.attach_setting() == AttachSetting::Disabled {
            self.attach_is_disabled_error()
        } else {
            anyhow!(
                "timed out: JVM {pid} does not handle the attach signal, so none was sent. \
                 If it is still starting, try again"
            )
        }
    }

    /// Gives `None` if the JVM has no socket yet.
    pub(super) fn try_connect(&self) -> Result<Option<UnixStream>> {
        let pid = self.pid;
        let path = self.socket_path();
        let socket = match self.connect_to(Path::new(&path)) {
            Ok(socket) => socket,
            Err(error) if NO_SOCKET_YET.contains(&error.kind()) => return Ok(None),
            Err(error) => return Err(error).context(format!("cannot connect to JVM {pid}")),
        };
        let peer = Pid(getsockopt(&socket, PeerCredentials)?.pid() as u32);
        ensure!(
            peer == pid,
            "cannot connect to JVM {pid}: its {path} belongs to another process. \
             Give each container a /tmp of its own"
        );
        Ok(Some(socket))
    }

    fn connect_to(&self, path: &Path) -> io::Result<UnixStream> {
        // The JVM accepts only its own user, or from JDK 10 on root.
        let handle = self.root.locate(path)?;
        self.rights
            .run(|| UnixStream::connect(Root::path_of(&handle)))
    }

    /// The socket's path as the JVM sees it.
    pub(super) fn socket_path(&self) -> String {
        format!("/tmp/{}", self.socket_name())
    }

    fn socket_name(&self) -> String {
        format!(".java_pid{}", self.inner_pid)
    }

    /// Whether the JVM listens on an attach socket, whether or not that still has a name.
    pub(super) fn has_attach_socket_open(&self) -> bool {
        // The JVM binds the socket under a temporary name and then renames it. The kernel goes on
        // listing it by the first.
        let first_name = format!("/{}.tmp", self.socket_name());
        procfs::has_unix_socket(self.pid, &first_name)
    }
}
