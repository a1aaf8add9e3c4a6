//! The bounded queue between the JVM's threads and the writer thread.
//!
//! The queue's lock is held only to copy or swap buffers, never across I/O.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::batch::{QueueBatch, QueueEntry};
use crate::base::Warnings;

/// The most bytes that wait for the disk, give or take one event's.
pub const CAPACITY: usize = 32 << 20;
/// After a write, the writer lets records gather for this long. The wait bounds its system calls,
/// and spares a busy JVM the cost of waking it for each event.
const GATHERING_TIME: Duration = Duration::from_millis(5);
/// Whoever waits for the writer gives up after this long.
const TIMEOUT: Duration = Duration::from_secs(5);

/// What the writer thread found when it made the files.
#[derive(Clone, Default)]
pub struct OpenedFiles {
    pub dump_path: Option<PathBuf>,
    /// What went wrong without preventing a recording.
    pub warnings: Warnings,
}

#[derive(Default)]
struct QueueState {
    waiting: QueueBatch,
    /// How many bytes have been pushed and written since the queue was made.
    pushed: usize,
    written: usize,

    /// The writer is to take what waits without letting more gather.
    is_urgent: bool,
    is_writer_idle: bool,
    /// No more entries are taken.
    is_closed: bool,
    /// The writer has closed the files.
    is_finished: bool,
    is_temporary: bool,
    opened: Option<OpenedFiles>,
    failure: Option<String>,
}

impl QueueState {
    fn unwritten(&self) -> usize {
        self.pushed - self.written
    }

    fn is_half_empty(&self) -> bool {
        self.unwritten() < CAPACITY / 2
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<QueueState>,
    /// The writer waits here for entries.
    work: Condvar,
    /// Other threads wait here for the writer.
    progress: Condvar,
    /// The poller thread sleeps here.
    closing: Condvar,
    is_poller_wanted: AtomicBool,
}

/// What the JVM's threads do. None of this waits.
impl Queue {
    pub fn is_open(&self) -> bool {
        !self.state.lock().is_closed
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().unwritten() >= CAPACITY
    }

    /// Whether a burst of records would fit.
    pub fn is_half_empty(&self) -> bool {
        self.state.lock().is_half_empty()
    }

    /// Takes the entry even if the queue is full: a caller asks that before it makes one.
    pub fn push(&self, entry: QueueEntry) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        state.waiting.push(entry);
        state.pushed += entry.size();
        state.is_urgent |= entry.is_urgent;
        if entry.is_urgent || state.is_writer_idle {
            state.is_writer_idle = false;
            self.work.notify_one();
        }
    }

    /// If the poller thread is awake, it skips its next sleep. This takes no lock, so a collector's
    /// callback may call it.
    pub fn wake_poller(&self) {
        self.is_poller_wanted.store(true, Ordering::Relaxed);
        self.closing.notify_all();
    }

    /// Has the writer write what waits, and end.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.work.notify_one();
        self.closing.notify_all();
    }

    /// Closes the queue because of a failure. Says whether it is the first.
    pub fn fail(&self, message: &str) -> bool {
        let mut state = self.state.lock();
        let is_first = state.failure.is_none();
        if is_first {
            state.failure = Some(message.to_owned());
        }
        drop(state);
        self.close();
        is_first
    }

    pub fn failure(&self) -> Option<String> {
        self.state.lock().failure.clone()
    }

    /// `None` if there is no dump, or none yet.
    pub fn dump_path(&self) -> Option<PathBuf> {
        self.state.lock().opened.as_ref()?.dump_path.clone()
    }

    /// Decides whether the writer removes the dump, its meta file and their folder when it ends.
    pub fn set_temporary(&self, is_temporary: bool) {
        self.state.lock().is_temporary = is_temporary;
    }

    pub fn is_temporary(&self) -> bool {
        self.state.lock().is_temporary
    }
}

/// Waiting for the writer, which is only for the start and the end of a session and for an attach.
impl Queue {
    /// `None` if the files could not be made, or have not been made in that time.
    pub fn wait_until_opened(&self, timeout: Duration) -> Option<OpenedFiles> {
        let mut state = self.state.lock();
        self.progress.wait_while_for(
            &mut state,
            |state| state.opened.is_none() && !state.is_finished,
            timeout,
        );
        state.opened.clone()
    }

    /// Says whether there is room now, which there is not if the disk has stalled.
    pub fn wait_for_room(&self) -> bool {
        self.wait_for_writer(self.state.lock(), QueueState::is_half_empty)
    }

    /// Says whether all that was pushed before is written now, and the files are closed if the
    /// queue is.
    pub fn flush(&self) -> bool {
        let mut state = self.state.lock();
        let goal = state.pushed;
        state.is_urgent = true;
        self.work.notify_one();
        self.wait_for_writer(state, |state| !state.is_closed && state.written >= goal)
    }

    /// Sleeps for `time`, or until the queue is closed or the poller is woken. Says whether the
    /// queue is still open.
    pub fn stays_open_for(&self, time: Duration) -> bool {
        let mut state = self.state.lock();
        if !state.is_closed && !self.is_poller_wanted.load(Ordering::Relaxed) {
            self.closing.wait_for(&mut state, time);
        }
        self.is_poller_wanted.store(false, Ordering::Relaxed);
        !state.is_closed
    }

    /// Says whether `is_done` came true, or the writer ended, before the timeout.
    fn wait_for_writer(
        &self,
        mut state: MutexGuard<QueueState>,
        is_done: impl Fn(&QueueState) -> bool,
    ) -> bool {
        let deadline = Instant::now() + TIMEOUT;
        while !state.is_finished && !is_done(&state) {
            if self.progress.wait_until(&mut state, deadline).timed_out() {
                return false;
            }
        }
        true
    }
}

/// What the writer thread does.
impl Queue {
    pub(super) fn mark_opened(&self, opened: OpenedFiles) {
        self.state.lock().opened = Some(opened);
        self.progress.notify_all();
    }

    /// Waits for entries, and swaps them into `batch`. Returns false once the queue is closed and
    /// empty.
    pub(super) fn take_batch(&self, batch: &mut QueueBatch) -> bool {
        batch.clear();
        let mut state = self.state.lock();
        self.work.wait_while_for(
            &mut state,
            |state| !state.is_urgent && !state.is_closed,
            GATHERING_TIME,
        );
        while state.waiting.is_empty() && !state.is_closed {
            state.is_writer_idle = true;
            self.work.wait(&mut state);
        }
        state.is_urgent = false;
        std::mem::swap(&mut state.waiting, batch);
        !batch.is_empty()
    }

    pub(super) fn mark_written(&self, bytes: usize) {
        self.state.lock().written += bytes;
        self.progress.notify_all();
    }

    pub(super) fn mark_finished(&self) {
        let mut state = self.state.lock();
        state.is_finished = true;
        state.waiting = QueueBatch::default();
        self.progress.notify_all();
    }
}
