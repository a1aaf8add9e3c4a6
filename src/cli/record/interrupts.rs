//! Waiting, in a way that Ctrl-C ends.

use std::time::{Duration, Instant};
use std::{io, thread};

use nix::sys::signal::Signal;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const CAUGHT_SIGNALS: [libc::c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// Why a wait has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitEnd {
    /// What we were waiting for has happened.
    Done,
    TimedOut,
    Interrupted(Interrupt),
}

/// A signal that asks us to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Interrupt {
    pub signal: Signal,
    /// A signal from the terminal has reached our children as well.
    pub is_from_terminal: bool,
}

/// The signals that have arrived, of those that we catch.
pub struct Interrupts(SignalsInfo<WithRawSiginfo>);

impl Interrupts {
    /// From now on, the signals that ask a process to stop no longer end this one.
    pub fn catch() -> io::Result<Self> {
        SignalsInfo::new(CAUGHT_SIGNALS).map(Self)
    }

    /// Calls `is_done` once in each `interval`, until it says yes, `timeout` has passed, or a
    /// signal has arrived.
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
        interval: Duration,
        mut is_done: impl FnMut() -> bool,
    ) -> WaitEnd {
        let start = Instant::now();
        loop {
            if let Some(interrupt) = self.take_pending() {
                return WaitEnd::Interrupted(interrupt);
            }
            if is_done() {
                return WaitEnd::Done;
            }
            let time_left = timeout.map_or(Duration::MAX, |timeout| {
                timeout.saturating_sub(start.elapsed())
            });
            if time_left.is_zero() {
                return WaitEnd::TimedOut;
            }
            thread::park_timeout(interval.min(time_left));
        }
    }

    pub fn take_pending(&mut self) -> Option<Interrupt> {
        // Ctrl-\ asks a JVM for a thread dump, and is no reason to stop.
        let info = self
            .0
            .pending()
            .find(|info| info.si_signo != libc::SIGQUIT)?;
        Some(Interrupt {
            signal: Signal::try_from(info.si_signo).unwrap_or(Signal::SIGINT),
            is_from_terminal: info.si_code == libc::SI_KERNEL,
        })
    }
}
