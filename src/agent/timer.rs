//! The timer thread, which does for a session what no event prompts: it ends leases, walks the code
//! heap, dates unloads, repairs losses, and records pauses, sizes and watermarks. It does no I/O on
//! the dump's disk, so it runs on when that stalls.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::error::PANIC_MESSAGE;
use super::hotspot::{HeapSize, Hotspot};
use super::session::Session;
use super::sink::{Recorder, SessionEnd};
use super::{code, collections, interpreter, thread};
use crate::base::Time;
use crate::formats::meta::CodeHeapSize;
use crate::sys::clock;
use crate::sys::limits::cannot_start_thread;

/// The longest that the thread sleeps, and the shortest time between two watermarks.
const TICK: Duration = Duration::from_millis(100);
/// While only watches hold the session, the thread sleeps for up to this long.
const LEISURELY_TICK: Duration = Duration::from_millis(750);
/// While nothing is loaded and no recording is following us, watermarks are this far apart.
const QUIET_INTERVAL: Duration = Duration::from_secs(1);

struct SessionTimer {
    session: Arc<Session>,
    hotspot: &'static Hotspot,
    last_watermark_at: Time,
    dump_size_at_last_watermark: u64,
    heap_sizes: Vec<HeapSize>,
}

/// Starts the thread, which ends with the session.
pub fn start(session: &Arc<Session>, hotspot: &'static Hotspot) {
    let mut timer = SessionTimer {
        session: Arc::clone(session),
        hotspot,
        last_watermark_at: Time::ORIGIN,
        dump_size_at_last_watermark: 0,
        heap_sizes: Vec::new(),
    };
    let spawned = thread::spawn("timer", move || {
        if catch_unwind(AssertUnwindSafe(|| timer.run())).is_err() {
            timer.session.stop(SessionEnd::Failure(PANIC_MESSAGE));
        }
    });
    if let Err(error) = spawned {
        session.stop(SessionEnd::Failure(&cannot_start_thread(&error)));
    }
}

impl SessionTimer {
    fn run(&mut self) {
        loop {
            code::walk_if_due(&self.session, self.hotspot);
            self.session.repair_loss();
            collections::record_pauses(&self.session);
            self.record_growth_of_code_cache();
            self.write_watermark_if_due();

            let tick = if self.session.holders.are_all_watches() {
                LEISURELY_TICK
            } else {
                TICK
            };
            let until_walk = self.session.code.time_until_walk();
            let until_look = code::watch_after_collection(&self.session);
            let pause = until_walk
                .into_iter()
                .chain(until_look)
                .fold(tick, Duration::min);
            let is_open = self.session.queue.stays_open_for(pause);
            if !is_open || !self.session.holders.any_remain() {
                break;
            }
        }
        // If the writer has failed, this only frees what the session holds.
        self.session.stop(SessionEnd::Stop);
    }

    fn record_growth_of_code_cache(&mut self) {
        let Ok(cache) = &self.hotspot.code_cache else {
            return;
        };
        let sizes = cache.heap_sizes();
        for (heap, size) in (0..).zip(&sizes) {
            if self.heap_sizes.get(heap as usize) != Some(size) {
                let HeapSize {
                    committed,
                    reserved,
                } = *size;
                self.session.record(|recorder, time| {
                    recorder.add_note(CodeHeapSize {
                        time,
                        heap,
                        committed,
                        reserved,
                    });
                });
            }
        }
        self.heap_sizes = sizes;
    }

    fn write_watermark_if_due(&mut self) {
        let now = clock::now();
        if now.since(self.last_watermark_at) < self.watermark_interval() {
            return;
        }
        let complete_until = code::complete_until(&self.session).min(interpreter::complete_until());
        self.session.record_watermark(complete_until);
        self.last_watermark_at = now;
        self.dump_size_at_last_watermark = self.dump_size();
    }

    fn watermark_interval(&self) -> Duration {
        let has_new_loads = self.dump_size() != self.dump_size_at_last_watermark;
        if has_new_loads || self.session.is_followed() {
            TICK
        } else {
            QUIET_INTERVAL
        }
    }

    fn dump_size(&self) -> u64 {
        self.session.ask_recorder(Recorder::dump_size).unwrap_or(0)
    }
}
