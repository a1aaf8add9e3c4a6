//! A POSIX timer on the CPU time of one thread, which signals that thread.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::time::Duration;
use std::{io, ptr};

use nix::errno::Errno;
use nix::sys::time::TimeSpec;

use crate::agent::cpu_clocks::CpuClock;
use crate::base::Tid;

/// The kernel's id of a timer, which is deleted on drop. The C library's type would be a pointer.
pub struct ThreadCpuTimer(c_int);

impl ThreadCpuTimer {
    /// The handler of `signal` will find `value` in its `siginfo_t`.
    pub fn create(tid: Tid, clock: CpuClock, signal: c_int, value: usize) -> io::Result<Self> {
        let clock = clock.of_thread(tid).as_raw();
        // SAFETY: the struct holds only numbers and a pointer, for which zero is valid.
        let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_notify_thread_id = tid.0 as c_int;
        event.sigev_signo = signal;
        event.sigev_value.sival_ptr = ptr::without_provenance_mut(value);

        let mut id: c_int = 0;
        // SAFETY: the kernel only reads `event`, and writes an `int` to `id`.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_timer_create, clock, &raw const event, &raw mut id)
        })?;
        Ok(Self(id))
    }

    /// The timer fires after `first`, and from then on after each `period`.
    pub fn start(self, first: Duration, period: Duration) -> io::Result<Self> {
        let times = libc::itimerspec {
            it_value: *TimeSpec::from(first).as_ref(),
            it_interval: *TimeSpec::from(period).as_ref(),
        };
        let relative: c_int = 0;
        let unwanted = ptr::null_mut::<libc::itimerspec>();
        // SAFETY: the kernel only reads `times`, and the other pointer may be null.
        Errno::result(unsafe {
            libc::syscall(
                libc::SYS_timer_settime,
                self.0,
                relative,
                &raw const times,
                unwanted,
            )
        })?;
        Ok(self)
    }
}

impl Drop for ThreadCpuTimer {
    fn drop(&mut self) {
        // SAFETY: this call takes no pointers, and the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
