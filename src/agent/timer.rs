//! The timer thread, which does for a session what no event prompts: it ends leases, walks the code
//! heap, repairs losses and writes watermarks. It does no I/O on the dump's disk, so it runs on
//! when that stalls.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::backlog::Backlog;
use super::hotspot::Hotspot;
use super::session::Session;
use super::sink::Ending;
use super::sources::Source;
use super::{PANIC_MESSAGE, thread};
use crate::jitdump::now;

const TICK: Duration = Duration::from_millis(100);
const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;
/// While nothing is loaded and no recording is following us, watermarks are this far apart.
const QUIET_INTERVAL: u64 = NANOSECONDS_PER_SECOND;
/// A reader takes a file whose last watermark is older than this to have been cut off, and names no
/// later method.
pub const WATERMARK_LIFETIME: u64 = 2 * NANOSECONDS_PER_SECOND;
/// The JVM lets a method run just before it queues the method's event. We allow this long for that.
const QUEUEING_MARGIN: u64 = NANOSECONDS_PER_SECOND / 20;

struct Timer {
    session: Arc<Session>,
    hotspot: &'static Hotspot,
    backlog: &'static Backlog,
    /// Every event about code that ran before this time has been delivered.
    events_complete: u64,
    /// When the last watermark was written, and the dump's size then.
    last_watermark: u64,
    last_dump_size: u64,
}

/// The thread ends with the session.
pub fn start(session: &Arc<Session>, hotspot: &'static Hotspot, backlog: &'static Backlog) {
    let mut timer = Timer {
        session: Arc::clone(session),
        hotspot,
        backlog,
        events_complete: 0,
        last_watermark: 0,
        last_dump_size: 0,
    };
    let spawned = thread::spawn("timer", move || {
        if catch_unwind(AssertUnwindSafe(|| timer.run())).is_err() {
            timer.session.stop(Ending::Failure(PANIC_MESSAGE));
        }
    });
    if let Err(error) = spawned {
        session.stop(Ending::Failure(&thread::cannot_spawn(&error)));
    }
}

impl Timer {
    fn run(&mut self) {
        loop {
            self.session.walk_if_due(self.hotspot);
            self.session.repair_loss();
            self.write_watermark();
            let pause = self
                .session
                .time_until_walk()
                .map_or(TICK, |time| time.min(TICK));
            if !self.session.queue.stays_open_for(pause) || !self.session.holders.any_remain() {
                // If the writer has failed, this only frees what the session holds.
                return self.session.stop(Ending::Stop);
            }
        }
    }

    fn write_watermark(&mut self) {
        let now = now();
        let since_last = now - self.last_watermark;
        let is_wanted_often =
            self.session.dump_size() != self.last_dump_size || self.session.holders.has_lease();
        if since_last
            < if is_wanted_often {
                TICK.as_nanos() as u64
            } else {
                QUIET_INTERVAL
            }
        {
            return;
        }
        if self.session.sources.new_methods == Source::Walk || self.is_backlog_empty() {
            self.events_complete = now.saturating_sub(QUEUEING_MARGIN);
        }
        let time = self.events_complete.min(self.session.walked_until());
        self.session
            .record(|recorder, _| recorder.watermark(time, now + WATERMARK_LIFETIME));
        self.last_watermark = now;
        self.last_dump_size = self.session.dump_size();
    }

    fn is_backlog_empty(&self) -> bool {
        !self.session.is_collecting() && self.backlog.looks_empty()
    }
}
