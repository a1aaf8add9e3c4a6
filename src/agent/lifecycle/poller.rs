//! The poller thread, which does for a session what no event prompts: it polls the features, ends
//! leases, repairs losses, and records the code cache's size and watermarks. It does no I/O on the
//! dump's disk, so it runs on when that disk stalls.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Agent;
use crate::agent::error::PANIC_MESSAGE;
use crate::agent::hotspot::ProcessMemory;
use crate::agent::session::Session;
use crate::agent::sink::{Recorder, SessionEnd};
use crate::agent::thread;
use crate::base::Time;
use crate::formats::meta::CodeHeapSize;
use crate::reader::{HeapSize, VitalsReader};
use crate::sys::clock;

/// The longest that the thread sleeps, and the shortest time between two watermarks.
const TICK: Duration = Duration::from_millis(100);

/// While nothing is loaded, watermarks are this far apart.
const QUIET_INTERVAL: Duration = Duration::from_secs(1);

struct Poller {
    agent: &'static Agent,
    session: Arc<Session>,
    last_watermark_at: Time,
    dump_size_at_last_watermark: u64,
    heap_sizes: Vec<HeapSize>,
    /// `None` until the JVM is up.
    vitals: Option<(VitalsReader, ProcessMemory)>,
}

/// Starts the thread, which ends with the session.
pub fn start(agent: &'static Agent, session: &Arc<Session>) {
    let mut poller = Poller {
        agent,
        session: Arc::clone(session),
        last_watermark_at: Time::ORIGIN,
        dump_size_at_last_watermark: 0,
        heap_sizes: Vec::new(),
        vitals: None,
    };
    let spawned = thread::spawn("poller", move || {
        if thread::panics(|| poller.run()) {
            poller.session.stop(SessionEnd::Failure(PANIC_MESSAGE));
        }
    });
    if let Err(message) = spawned {
        session.stop(SessionEnd::Failure(&message));
    }
}

impl Poller {
    fn run(&mut self) {
        loop {
            self.session.repair_loss();
            let mut pause = TICK;
            for feature in self.agent.features() {
                pause = pause.min(feature.poll(&self.session));
            }
            self.record_growth_of_code_cache();
            self.record_vitals();
            self.write_watermark_if_due();

            let is_open = self.session.queue.stays_open_for(pause);
            if !is_open || !self.session.holders.any_remain() {
                break;
            }
        }
        // If the writer has failed, this only frees what the session holds.
        self.session.stop(SessionEnd::Stop);
    }

    fn record_growth_of_code_cache(&mut self) {
        let Ok(cache) = &self.agent.context.hotspot.code_cache else {
            return;
        };
        let sizes = cache.heap_sizes();
        for (heap, size) in (0..).zip(&sizes) {
            if self.heap_sizes.get(heap as usize) != Some(size) {
                self.session.record(|recorder, time| {
                    recorder.add_note(CodeHeapSize {
                        time,
                        heap,
                        committed: size.committed,
                        reserved: size.reserved,
                        lacks_pauses: false,
                    });
                });
            }
        }
        self.heap_sizes = sizes;
    }

    fn record_vitals(&mut self) {
        if self.vitals.is_none()
            && self.agent.is_jvm_up.load(Ordering::Relaxed)
            && let Some(layout) = &self.agent.context.hotspot.vitals
            && let Ok(memory) = ProcessMemory::open()
        {
            let reader = layout.open(&memory, "self", |settings| {
                self.session
                    .record(|recorder, _| recorder.add_note(settings));
            });
            self.vitals = Some((reader, memory));
        }
        if let Some((reader, memory)) = &mut self.vitals
            && let Some(vitals) = reader.poll(memory, clock::now(), false)
        {
            self.session.record(|recorder, _| recorder.add_note(vitals));
        }
    }

    fn write_watermark_if_due(&mut self) {
        let now = clock::now();
        if now.since(self.last_watermark_at) < self.watermark_interval() {
            return;
        }
        let features = self.agent.features();
        let times = features.map(|feature| feature.complete_until(&self.session));
        let complete_until = times.into_iter().fold(now, Time::min);
        self.session.record_watermark(complete_until);
        self.last_watermark_at = now;
        self.dump_size_at_last_watermark = self.dump_size();
    }

    fn watermark_interval(&self) -> Duration {
        let has_new_loads = self.dump_size() != self.dump_size_at_last_watermark;
        if has_new_loads { TICK } else { QUIET_INTERVAL }
    }

    fn dump_size(&self) -> u64 {
        self.session.ask_recorder(Recorder::dump_size).unwrap_or(0)
    }
}
