//! HotSpot's attach protocol, version 1.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::fcntl::{OFlag, openat};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Target;
use crate::files::Root;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Loading the agent replays all compiled code.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// A JVM that is starting drops the signal, but a second one too soon makes it print a thread dump.
const SIGNAL_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_ARGUMENT: usize = 1024;
const LONGEST_ANSWER: u64 = 1 << 20;

/// The file that tells the JVM that SIGQUIT means attach. It is removed when this is dropped.
struct Trigger {
    folder: OwnedFd,
    name: String,
}

impl Drop for Trigger {
    fn drop(&mut self) {
        let _ = unlinkat(&self.folder, &*self.name, UnlinkatFlags::NoRemoveDir);
    }
}

impl Target {
    /// The JVM's status, and its text.
    pub(super) fn command(&self, name: &str, arguments: [&str; 3]) -> Result<(i32, String)> {
        ensure!(
            arguments.iter().all(|text| text.len() < LONGEST_ARGUMENT),
            "the agent's options are longer than the {LONGEST_ARGUMENT} bytes that a JVM accepts"
        );
        let mut socket = self.connect()?;
        let mut answer = Vec::new();
        let exchanged = (socket.set_read_timeout(Some(ANSWER_TIMEOUT)))
            .and_then(|()| socket.write_all(format!("1\0{name}\0{}\0", arguments.join("\0")).as_bytes()))
            .and_then(|()| socket.take(LONGEST_ANSWER).read_to_end(&mut answer));
        exchanged.with_context(|| {
            format!("JVM {} did not answer; it may be frozen or in a long pause. Once it runs again, jitprof detach undoes any late effect", self.pid)
        })?;
        let answer = String::from_utf8_lossy(&answer);
        let (status, text) = answer.split_once('\n').unwrap_or((&answer, ""));
        Ok((
            status
                .parse()
                .ok()
                .with_context(|| format!("JVM {} hung up without an answer; it may be exiting", self.pid))?,
            text.to_owned(),
        ))
    }

    fn connect(&self) -> Result<UnixStream> {
        let (pid, start) = (self.pid, Instant::now());
        let (mut trigger, mut last_signal) = (None, None::<Instant>);
        while start.elapsed() < CONNECT_TIMEOUT {
            ensure!(self.is_alive(), "JVM {pid} has exited");
            // A stopped JVM would act on a signal or a request long after we had given up.
            if !self.is_stopped() {
                if let Some(socket) = self.try_connect().with_context(|| format!("cannot connect to JVM {pid}"))? {
                    return Ok(socket);
                }
                if last_signal.is_none_or(|time| time.elapsed() > SIGNAL_INTERVAL) {
                    ensure!(
                        !self.refuses_attach(),
                        "JVM {pid} runs with -XX:+DisableAttachMechanism. Restart it without that flag, or with the agent"
                    );
                    if trigger.is_none() {
                        trigger = Some(
                            self.place_trigger()
                                .with_context(|| format!("JVM {pid} needs a writable /tmp for its attach socket"))?,
                        );
                    }
                    last_signal = self
                        .signal_if_ready()
                        .with_context(|| format!("cannot signal JVM {pid}"))?
                        .then(Instant::now)
                        .or(last_signal);
                }
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        match last_signal {
            _ if self.is_stopped() => bail!("timed out: JVM {pid} is stopped. Resume it with kill -CONT {pid}"),
            None => bail!(
                "timed out: JVM {pid} does not handle the attach signal, so none was sent. If it is still starting, try again"
            ),
            Some(_) => bail!(
                "timed out: JVM {pid} did not open its attach socket. It may be frozen, or /tmp/.java_pid{} was deleted",
                self.inner_pid
            ),
        }
    }

    fn try_connect(&self) -> io::Result<Option<UnixStream>> {
        let path = format!("/tmp/.java_pid{}", self.inner_pid);
        let connected = self
            .root
            .locate(Path::new(&path))
            .and_then(|socket| self.as_its_user(|| UnixStream::connect(Root::path_of(&socket))));
        match connected {
            Ok(socket) if getsockopt(&socket, PeerCredentials)?.pid() as u32 == self.pid => Ok(Some(socket)),
            Ok(_) => Err(io::Error::other(format!(
                "its {path} belongs to another process. Give each container a /tmp of its own"
            ))),
            // A dead JVM with the same pid may have left its socket.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn place_trigger(&self) -> io::Result<Trigger> {
        let (folder, name) = (self.root.locate(Path::new("/tmp"))?, format!(".attach_pid{}", self.inner_pid));
        // Whatever is there already might be a link, or have an owner that the JVM does not accept.
        let _ = unlinkat(&folder, &*name, UnlinkatFlags::NoRemoveDir);
        self.as_its_user(|| {
            Ok(openat(&folder, &*name, OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC, Mode::S_IRUSR)?)
        })?;
        Ok(Trigger { folder, name })
    }
}
