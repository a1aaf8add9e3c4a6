//! The bounded queue of uploads, and the sender thread that empties it, however slow the store is.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use parking_lot::{Condvar, Mutex};

use super::{Failure, Transport, Upload};
use crate::base::phases::Phases;
use crate::output::report::spell_count;
use crate::output::store::{Log, ThrottledCount};
use crate::sys::limits::cannot_start_thread;

/// After a temporary failure we pause for up to this long, and twice as long after each further one.
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);
/// At the end, the store gets this long to take what is left.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// About this much memory goes with an upload, beside its body.
const UPLOAD_OVERHEAD: usize = 256;

impl Upload {
    fn size(&self) -> usize {
        self.body.len() + UPLOAD_OVERHEAD
    }
}

#[derive(Default)]
struct State {
    /// Oldest first.
    waiting: VecDeque<Upload>,
    size: usize,
    /// The sender has an upload in flight, which is not in `waiting`.
    is_sending: bool,
    is_closing: bool,
    stored: u64,
    refused: ThrottledCount,
    dropped: ThrottledCount,
}

impl State {
    fn pop_oldest(&mut self) -> Option<Upload> {
        let oldest = self.waiting.pop_front()?;
        self.size -= oldest.size();
        Some(oldest)
    }

    fn unsent(&self) -> u64 {
        self.waiting.len() as u64 + u64::from(self.is_sending)
    }
}

struct Shared {
    state: Mutex<State>,
    /// Signalled whenever `state` changes.
    changed: Condvar,
    store_name: String,
    log: Log,
}

pub struct UploadQueue {
    shared: Arc<Shared>,
    capacity: usize,
}

impl UploadQueue {
    pub fn start(transport: Box<dyn Transport>, capacity: usize, log: Log) -> Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            changed: Condvar::new(),
            store_name: transport.name(),
            log,
        });
        let mut sender = Sender {
            shared: Arc::clone(&shared),
            transport,
            back_off: None,
            failures: ThrottledCount::default(),
            has_logged_failure: false,
            phases: Phases::random(),
        };
        let builder = thread::Builder::new().name("jitprof-sender".into());
        let spawned = builder.spawn(move || sender.run());
        spawned.map_err(|error| anyhow!(cannot_start_thread(&error)))?;
        Ok(Self { shared, capacity })
    }

    /// If the queue is full, the oldest uploads make way.
    pub fn add(&self, newest: Upload) {
        let mut state = self.shared.state.lock();
        while state.size + newest.size() > self.capacity && state.pop_oldest().is_some() {
            state.dropped.add(1);
        }
        state.size += newest.size();
        state.waiting.push_back(newest);
        let to_log = state.dropped.take_if_due();
        drop(state);
        self.shared.changed.notify_all();
        if let Some(total) = to_log {
            (self.shared.log)(&format!(
                "warning: {} dropped so far, because {} has not taken them in time. --queue-size \
                 says how much may wait",
                spell_count(total, "profile"),
                self.shared.store_name
            ));
        }
    }

    /// The sender may still be waiting for a response afterwards. Its thread ends with the process.
    pub fn close(self) -> Result<()> {
        let Shared {
            state,
            changed,
            store_name,
            log,
        } = &*self.shared;
        let mut state = state.lock();
        state.is_closing = true;
        changed.notify_all();
        changed.wait_while_for(&mut state, |state| state.unsent() > 0, FLUSH_TIMEOUT);

        let stored = format!(
            "stored {} in {store_name}",
            spell_count(state.stored, "profile")
        );
        let (refused, dropped) = (
            state.refused.total(),
            state.dropped.total() + state.unsent(),
        );
        if refused + dropped == 0 {
            log(&stored);
            return Ok(());
        }
        let totals = format!("{stored}; {refused} refused, {dropped} dropped");
        ensure!(state.stored > 0, "{totals}. The warnings above say why");
        log(&format!("warning: {totals}"));
        Ok(())
    }
}

struct Sender {
    shared: Arc<Shared>,
    transport: Box<dyn Transport>,
    /// The longest pause after the last attempt, if that has failed.
    back_off: Option<Duration>,
    failures: ThrottledCount,
    has_logged_failure: bool,
    phases: Phases,
}

impl Sender {
    fn run(&mut self) {
        loop {
            let next = self.take_next();
            match self.transport.send(&next) {
                Ok(()) => self.note_stored(),
                Err(Failure::Refused(reason)) => self.note_refused(&reason),
                Err(Failure::Temporary { reason, pause }) => {
                    self.put_back(next, &reason);
                    thread::sleep(pause);
                    self.back_off();
                }
            }
        }
    }

    fn take_next(&self) -> Upload {
        let mut state = self.shared.state.lock();
        state.is_sending = false;
        self.shared.changed.notify_all();
        loop {
            match state.pop_oldest() {
                Some(next) if next.created.elapsed() > self.transport.max_age() => {
                    state.dropped.add(1);
                }
                Some(next) => {
                    state.is_sending = true;
                    return next;
                }
                None => self.shared.changed.wait(&mut state),
            }
        }
    }

    fn note_stored(&mut self) {
        self.back_off = None;
        if std::mem::take(&mut self.has_logged_failure) {
            (self.shared.log)(&format!("{} takes profiles again", self.shared.store_name));
        }
        self.shared.state.lock().stored += 1;
    }

    fn note_refused(&mut self, reason: &str) {
        self.back_off = None;
        let mut state = self.shared.state.lock();
        state.refused.add(1);
        let to_log = state.refused.take_if_due();
        drop(state);
        if let Some(total) = to_log {
            (self.shared.log)(&format!(
                "warning: {} has refused a profile, {total} so far: {reason}",
                self.shared.store_name
            ));
        }
    }

    /// Requeues a failed upload at the front: it is the first to be retried, or to be dropped.
    fn put_back(&mut self, oldest: Upload, reason: &str) {
        let mut state = self.shared.state.lock();
        state.size += oldest.size();
        state.waiting.push_front(oldest);
        state.is_sending = false;
        drop(state);

        self.failures.add(1);
        if self.failures.take_if_due().is_some() {
            self.has_logged_failure = true;
            (self.shared.log)(&format!(
                "warning: {} takes no profiles, so they wait and are sent again: {reason}",
                self.shared.store_name
            ));
        }
    }

    /// The end of the watch cuts a long pause short.
    fn back_off(&mut self) {
        let longest = self
            .back_off
            .map_or(FIRST_BACK_OFF, |last| LONGEST_BACK_OFF.min(2 * last));
        self.back_off = Some(longest);
        // Hosts that have failed together should not all come back together.
        let pause = longest / 2 + self.phases.next_part_of(longest / 2);
        thread::sleep(FIRST_BACK_OFF / 2);
        let mut state = self.shared.state.lock();
        let rest = pause.saturating_sub(FIRST_BACK_OFF / 2);
        self.shared
            .changed
            .wait_while_for(&mut state, |state| !state.is_closing, rest);
    }
}
