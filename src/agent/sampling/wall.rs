//! The agent's part in a wall-clock profile. The agent tells where the JVM keeps its threads, and
//! reads those threads itself if the command may not.

use std::io;
use std::time::Duration;

use crate::agent::connection::Connection;
use crate::agent::feature::Context;
use crate::agent::hotspot::continuations::LAYOUT;
use crate::agent::threads::{JavaThreadList, Threads};
use crate::base::{Address, Tid};
use crate::capture::wall::WallClock;
use crate::formats::protocol::sampling::{AgentMessage, WallReader};
use crate::model::{JavaThreadChanges, JavaThreadLayout};
use crate::reader::SafepointLayout;

/// One message tells of at most this many threads.
const THREADS_PER_MESSAGE: usize = 4096;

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

pub struct WallHelper<'a> {
    connection: &'a Connection,
    layout: Option<JavaThreadLayout>,
    threads: &'a Threads,
    /// The threads as they were when we last told of them.
    told: JavaThreadList,
    /// `None` if the command reads the threads.
    clock: Option<WallClock>,
}

impl<'a> WallHelper<'a> {
    pub fn start(
        context: &Context,
        threads: &'a Threads,
        connection: &'a Connection,
        reader: WallReader,
    ) -> Self {
        let mut clock = None;
        if reader == WallReader::Agent {
            match WallClock::open("self", connection.largest_stack() as usize) {
                Ok(opened) => {
                    if let Some(limitation) = opened.limitation() {
                        connection.send_problem(limitation.to_owned());
                    }
                    clock = Some(opened);
                }
                Err(error) => connection.send_problem(why_no_wall_profile(&error)),
            }
        }
        let layout = context.hotspot.threads.as_ref();
        let mut help = Self {
            connection,
            layout: layout.and_then(|layout| layout.for_wall),
            threads,
            told: JavaThreadList::default(),
            clock,
        };
        help.pass_news_on();
        // The reader waits for its first news, and a JVM that is starting has no threads yet.
        help.tell(&[]);
        help
    }

    fn pass_news_on(&mut self) {
        for changes in self
            .threads
            .update(&mut self.told)
            .chunks(THREADS_PER_MESSAGE)
        {
            self.tell(changes);
        }
    }

    fn tell(&mut self, changes: &[(Tid, Option<Address>)]) {
        let news = JavaThreadChanges {
            layout: self.layout.map(|layout| JavaThreadLayout {
                continuations: LAYOUT.get().copied(),
                ..layout
            }),
            changes: changes.to_vec(),
        };
        match &mut self.clock {
            Some(clock) => clock.apply_changes(news),
            None => self.connection.send(&AgentMessage::JavaThreads(news)),
        }
    }

    pub fn set_safepoints(&mut self, layout: SafepointLayout) {
        if let Some(clock) = &mut self.clock {
            clock.set_safepoints(layout);
        }
    }

    /// Returns the time until more is due.
    pub fn poll(&mut self) -> Duration {
        self.pass_news_on();
        let Some(clock) = &mut self.clock else {
            return Duration::MAX;
        };
        clock.sweep_if_due(&mut |look| self.connection.send(&AgentMessage::Wall(look)));
        clock.time_until_due()
    }

    pub fn finish(self) {
        if let Some(clock) = self.clock {
            clock.finish(&mut |look| self.connection.send(&AgentMessage::Wall(look)));
        }
    }
}
