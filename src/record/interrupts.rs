//! Waiting, in a way that Ctrl-C ends.

use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Done,
    TimeUp,
    /// One from the terminal has reached our children as well.
    Interrupted {
        signal: Signal,
        is_from_terminal: bool,
    },
}

/// From its creation on, these signals no longer end the process.
pub struct Interrupts(SignalsInfo<WithRawSiginfo>);

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        SignalsInfo::new([libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT]).map(Self)
    }

    pub fn wait(&mut self, limit: Option<Duration>, mut is_done: impl FnMut() -> bool) -> Ending {
        let start = Instant::now();
        loop {
            // Ctrl-\ asks a JVM for a thread dump, and is no reason to stop.
            if let Some(info) = self.0.pending().find(|info| info.si_signo != libc::SIGQUIT) {
                let signal = Signal::try_from(info.si_signo).unwrap_or(Signal::SIGINT);
                return Ending::Interrupted {
                    signal,
                    is_from_terminal: info.si_code == libc::SI_KERNEL,
                };
            }
            if is_done() {
                return Ending::Done;
            }
            if limit.is_some_and(|limit| start.elapsed() >= limit) {
                return Ending::TimeUp;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
