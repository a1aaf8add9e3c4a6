//! The thread that works for one `jitprof record`, for as long as that is connected. However the
//! command ends, so does all that it has ordered.
//!
//! It runs the `timer` sampler, passes on the `java_events`, and helps with wall-clock profiles.

mod connection;
mod timer;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use connection::Connection;
use timer::TimerSampling;
pub use timer::{add_this_thread, on_vm_death, remove_this_thread};

use super::error::PANIC_MESSAGE;
use super::java_events::{self, Subscription};
use super::lifecycle::Agent;
use super::thread;
use super::threads::JavaThreadList;
use crate::base::{Address, Tid};
use crate::capture::wall::WallClock;
use crate::formats::protocol::sampling::{AgentMessage, SamplingOrder, WallReader};
use crate::model::JavaThreadNews;
use crate::sys::limits::cannot_start_thread;

/// How often we pass on events, and news of threads.
const ROUND: Duration = Duration::from_millis(20);

/// One message tells of at most this many threads.
const THREADS_PER_MESSAGE: usize = 4096;

/// A JVM that is starting waits no longer than this for its recording to begin.
const PATIENCE_AT_START_UP: Duration = Duration::from_secs(2);

/// A sampler thread that may not have begun its work yet.
pub struct Beginning(mpsc::Receiver<()>);

impl Beginning {
    /// Without this, a program could run for a while before a busy command has given its order.
    pub fn wait(self) {
        // After a time-out the recording begins late, and after a hang-up there is none.
        let _ = self.0.recv_timeout(PATIENCE_AT_START_UP);
    }
}

/// Connects to a recording, without waiting for it. The work begins when that says so.
pub fn connect(
    agent: &'static Agent,
    name: &Path,
    listener: Option<u64>,
) -> Result<Beginning, String> {
    let connection = Connection::open(name, listener)
        .map_err(|error| format!("cannot connect to {}: {}", name.display(), error.desc()))?;
    let connection = Arc::new(connection);
    java_events::note_phase(agent);
    let (has_begun, beginning) = mpsc::channel();
    let spawned = thread::spawn("sampler", move || {
        let Some(order) = connection.wait_for_order() else {
            return;
        };
        let work = || serve(agent, &connection, order, &has_begun);
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            connection.report(PANIC_MESSAGE.to_owned());
        }
    });
    spawned.map_err(|error| cannot_start_thread(&error))?;
    Ok(Beginning(beginning))
}

fn serve(
    agent: &'static Agent,
    connection: &Arc<Connection>,
    order: SamplingOrder,
    has_begun: &mpsc::Sender<()>,
) {
    let mut timer = order.timer.and_then(|order| {
        let started = TimerSampling::start(order, connection);
        started.map_err(|problem| connection.report(problem)).ok()
    });
    let mut wall = order
        .wall
        .map(|reader| WallHelp::start(agent, connection, reader));
    let mut subscription = order
        .events
        .is_any()
        .then(|| Subscription::start(agent, connection, order.events));
    // This fails if nobody waits.
    let _ = has_begun.send(());
    connection.send(&AgentMessage::Begun);

    loop {
        let mut pause = if wall.is_some() || subscription.is_some() {
            ROUND
        } else {
            Duration::MAX
        };
        match timer.as_mut().map(|timer| timer.tend(connection)) {
            Some(Ok(until_due)) => pause = pause.min(until_due),
            Some(Err(problem)) => {
                timer = None;
                connection.report(problem);
            }
            None => {}
        }
        if let Some(wall) = &mut wall {
            pause = pause.min(wall.tend());
        }
        if let Some(subscription) = &mut subscription {
            subscription.pass_events_on();
        }
        if connection.has_news(pause) {
            break;
        }
    }

    // What follows can take a while, and is no part of the recording.
    drop(timer);
    if let Some(wall) = wall {
        wall.finish();
    }
    drop(subscription);
}

/// `error` is that of reading the process's own threads, which the command could not read either.
fn why_no_wall_profile(error: &io::Error) -> String {
    let cause_and_remedy = if error.kind() == io::ErrorKind::NotFound {
        "this kernel has no /proc/PID/syscall to tell where a thread waits, as under gVisor. \
         -e cpu,lock works without it"
    } else {
        "neither jitprof nor the JVM may read /proc/PID/syscall, which tells where a thread \
         waits. Run jitprof as root, with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    };
    format!("there is no wall-clock profile: {cause_and_remedy}")
}

/// The agent's part in a wall-clock profile.
struct WallHelp<'a> {
    agent: &'a Agent,
    connection: &'a Connection,
    /// As they were when we last told of them.
    threads: JavaThreadList,
    /// `None` if the command reads the threads.
    clock: Option<WallClock>,
}

impl<'a> WallHelp<'a> {
    fn start(agent: &'a Agent, connection: &'a Connection, reader: WallReader) -> Self {
        let mut clock = None;
        if reader == WallReader::Agent {
            match WallClock::open("self", connection.largest_stack() as usize) {
                Ok(opened) => {
                    if let Some(flaw) = opened.flaw() {
                        connection.report(flaw.to_owned());
                    }
                    clock = Some(opened);
                }
                Err(error) => connection.report(why_no_wall_profile(&error)),
            }
        }
        let mut help = Self {
            agent,
            connection,
            threads: JavaThreadList::default(),
            clock,
        };
        help.pass_news_on();
        // The reader waits for its first news, and a JVM that is starting has no threads yet.
        help.tell(&[]);
        help
    }

    fn pass_news_on(&mut self) {
        for changes in self.threads.catch_up().chunks(THREADS_PER_MESSAGE) {
            self.tell(changes);
        }
    }

    fn tell(&mut self, changes: &[(Tid, Option<Address>)]) {
        let layout = self
            .agent
            .hotspot
            .threads
            .as_ref()
            .and_then(|threads| threads.for_wall);
        let news = JavaThreadNews {
            layout,
            changes: changes.to_vec(),
        };
        match &mut self.clock {
            Some(clock) => clock.take_news(news),
            None => self.connection.send(&AgentMessage::JavaThreads(news)),
        }
    }

    /// Returns the time until more is due.
    fn tend(&mut self) -> Duration {
        self.pass_news_on();
        let Some(clock) = &mut self.clock else {
            return Duration::MAX;
        };
        clock.sweep_if_due(&mut |look| self.connection.send(&AgentMessage::Wall(look)));
        clock.time_until_due()
    }

    fn finish(self) {
        if let Some(clock) = self.clock {
            clock.finish(&mut |look| self.connection.send(&AgentMessage::Wall(look)));
        }
    }
}
