//! The agent's half of the timer sampler, for where the kernel refuses perf_event_open.
//!
//! Each thread gets a timer on its own CPU time (`cpu_timer.rs`), which sends it a signal. The
//! handler (`handler.rs`) has the kernel copy the thread's registers and stack into a socket. The
//! command at the other end does all the rest. When it hangs up, however it ends, so does sampling.

mod cpu_timer;
mod handler;
mod timers;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use handler::{Outlet, OutletSlot, SampleSignal};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, MsgFlags, sockopt};
use parking_lot::RwLock;
use timers::ThreadTimers;

use super::error::PANIC_MESSAGE;
use super::thread;
use crate::control::timer::{self, LARGEST_TIMER_COPY, TimerMessage, TimerOrder};
use crate::sys::clock::CpuTimer;
use crate::sys::current_tid;

/// All processors tick at once, and one socket holds only so many stacks. So we make a connection
/// for each processor, up to this many.
const MOST_CONNECTIONS: usize = 16;

/// What we ask for each connection. The kernel grants at most twice `net.core.wmem_max`.
const SEND_BUFFER_SIZE: usize = 4 * LARGEST_TIMER_COPY as usize;

/// No event tells of the JVM's own threads, so we look for them. Most start with the JVM, so the
/// pause starts short and doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const USUAL_PAUSE: Duration = Duration::from_millis(100);
/// With many threads, the pause is this many times the CPU time of a look.
const PAUSE_FACTOR: u32 = 200;

/// The timers of each recording that is sampling.
static RUNNING: RwLock<Vec<Arc<ThreadTimers>>> = RwLock::new(Vec::new());

/// Connects to a recording, without waiting for it. Sampling begins when that says so.
pub fn connect(name: &Path) -> Result<(), String> {
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    let sockets = (0..processors.min(MOST_CONNECTIONS))
        .map(|_| open_connection(name))
        .collect::<nix::Result<Vec<_>>>()
        .map_err(|error| format!("cannot connect to {}: {}", name.display(), error.desc()))?;
    let sockets: Arc<[OwnedFd]> = sockets.into();

    let spawned = thread::spawn("sampler", move || {
        let result = catch_unwind(AssertUnwindSafe(|| serve(&sockets)));
        if let Err(problem) = result.unwrap_or_else(|_| Err(PANIC_MESSAGE.to_owned())) {
            report(&sockets[0], &problem);
        }
    });
    spawned.map_err(|error| thread::cannot_spawn(&error))
}

/// Gives the calling thread its timers at once, since it may end before we look for threads again.
pub fn add_this_thread() {
    for timers in RUNNING.read().iter() {
        timers.add(current_tid());
    }
}

fn open_connection(name: &Path) -> nix::Result<OwnedFd> {
    let socket = timer::connect(name)?;
    socket::setsockopt(&socket, sockopt::SndBuf, &SEND_BUFFER_SIZE)?;
    Ok(socket)
}

/// Samples from the command's order until it hangs up.
fn serve(sockets: &Arc<[OwnedFd]>) -> Result<(), String> {
    let control = &sockets[0];
    let Some(mut order) = wait_for_order(control) else {
        return Ok(());
    };
    // A message that is larger than the buffer would never go.
    let buffer_size = socket::getsockopt(control, sockopt::SndBuf).unwrap_or_default();
    order.stack_size = order.stack_size.min(buffer_size as u32 / 4 * 3);

    let signal = SampleSignal::install()?;
    let slot = OutletSlot::claim(Outlet::new(Arc::clone(sockets), order.stack_size))?;
    let timers = Registration::new(ThreadTimers::new(signal, slot.number(), order.period));

    let mut has_reported_refusal = false;
    let mut pause = FIRST_PAUSE;
    loop {
        signal.check_still_ours()?;
        let cost = CpuTimer::start();
        timers.0.look_for_threads();
        if !has_reported_refusal && let Some(refusal) = timers.0.refusal() {
            report(control, &refusal);
            has_reported_refusal = true;
        }
        // The command sends nothing after its order, so any news is its end.
        if has_news(control, Some(pause.max(PAUSE_FACTOR * cost.used()))) {
            return Ok(());
        }
        pause = USUAL_PAUSE.min(2 * pause);
    }
}

/// Keeps timers in `RUNNING` for as long as it lives.
struct Registration(Arc<ThreadTimers>);

impl Registration {
    fn new(timers: ThreadTimers) -> Self {
        let timers = Arc::new(timers);
        RUNNING.write().push(Arc::clone(&timers));
        Self(timers)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        RUNNING
            .write()
            .retain(|timers| !Arc::ptr_eq(timers, &self.0));
    }
}

/// `None` if the command hangs up first.
fn wait_for_order(control: &OwnedFd) -> Option<TimerOrder> {
    while !has_news(control, None) {}
    let mut bytes = [0; 256];
    let size = socket::recv(control.as_raw_fd(), &mut bytes, MsgFlags::empty()).ok()?;
    TimerOrder::parse(&bytes[..size])
}

/// Waits for a message or a hang-up, and says whether one came in time.
fn has_news(socket: &OwnedFd, patience: Option<Duration>) -> bool {
    let timeout = match patience {
        Some(time) => PollTimeout::try_from(time).unwrap_or(PollTimeout::MAX),
        None => PollTimeout::NONE,
    };
    let mut watched = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
    !matches!(poll(&mut watched, timeout), Ok(0) | Err(nix::Error::EINTR))
}

/// The command shows this to its user.
fn report(control: &OwnedFd, problem: &str) {
    let message = TimerMessage::problem_to_bytes(problem);
    let _ = socket::send(control.as_raw_fd(), &message, MsgFlags::MSG_NOSIGNAL);
}
