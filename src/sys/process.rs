//! Signalling other processes, and acting with another user's rights.

use std::io;
use std::process::Child;
use std::thread;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Gid, Uid, getegid, geteuid};

pub use super::syscalls::PidFd;
use super::{parallel, procfs, syscalls};
use crate::base::Pid;

/// Sends a signal to whichever process has this pid now. A [`PidFd`] cannot reach the wrong one.
pub fn send_signal(pid: Pid, signal: Signal) -> nix::Result<()> {
    // `kill` takes zero and negative numbers for whole groups of processes.
    let Ok(number @ 1..) = i32::try_from(pid.0) else {
        return Err(Errno::ESRCH);
    };
    kill(nix::unistd::Pid::from_raw(number), signal)
}

/// A child whose state cannot be learnt counts as ended.
pub fn is_running(child: &mut Child) -> bool {
    matches!(child.try_wait(), Ok(None))
}

/// Has the calling thread unparked when that child ends. Without a spare thread, its parking only times out.
pub fn unpark_at_end_of(child: &Child) {
    let (pid, caller) = (
        nix::unistd::Pid::from_raw(child.id() as i32),
        thread::current(),
    );
    let _ = thread::Builder::new().spawn(move || {
        while waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) == Err(Errno::EINTR)
        {
        }
        caller.unpark();
    });
}

/// The effective user and group of a process, which decide what it may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub user: Uid,
    pub group: Gid,
}

impl Credentials {
    pub fn ours() -> Self {
        Self {
            user: geteuid(),
            group: getegid(),
        }
    }

    pub fn of(pid: Pid) -> Option<Self> {
        Some(Self {
            user: procfs::effective_user(pid)?,
            group: procfs::effective_group(pid)?,
        })
    }

    /// Runs `action` with these rights. If they are not our own, it runs on a thread that ends with
    /// it, so that the rest of this process keeps the rights that it has.
    pub fn run<T: Send>(self, action: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        if self == Self::ours() {
            return action();
        }
        parallel::on_own_thread(|| {
            syscalls::set_ids_of_this_thread(self.user, self.group)?;
            action()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn only_the_action_gets_the_other_users_rights() {
        let ours = Credentials::ours();
        let other = Credentials {
            user: Uid::from_raw(54_321),
            group: Gid::from_raw(54_322),
        };
        let seen_by_action = other.run(|| Ok(Credentials::ours()));
        if ours.user.is_root() {
            assert_eq!(seen_by_action.unwrap(), other);
        } else {
            assert!(seen_by_action.is_err());
        }
        assert_eq!(Credentials::ours(), ours);
    }

    #[test]
    fn a_pidfd_reaches_its_process_until_that_is_gone() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let handle = PidFd::open(Pid(child.id())).unwrap();
        handle.send_signal(Signal::SIGKILL).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
        assert!(handle.send_signal(Signal::SIGKILL).is_err());
    }
}
