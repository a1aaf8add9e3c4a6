//! The bounded queue between the JVM's threads and the writer thread.
//!
//! Its lock is held only to copy or swap buffers, never across I/O.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

/// The most bytes that wait for the disk, give or take one event's.
pub const CAPACITY: usize = 32 << 20;
/// After a write, the writer lets records gather for this long. That bounds its system calls, and
/// spares a busy JVM the cost of waking it for each event.
const GATHERING_TIME: Duration = Duration::from_millis(5);
/// Whoever waits for the writer gives up after this long.
const PATIENCE: Duration = Duration::from_secs(5);

/// The records of one event, for each file.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub time: u64,
    pub meta: &'a [u8],
    pub dump: &'a [u8],
    pub perf_map: &'a [u8],
}

/// An entry's time, and where it ends in each buffer of its batch.
#[derive(Clone, Copy, Default)]
pub struct EntryEnd {
    pub time: u64,
    pub meta: usize,
    pub dump: usize,
    pub perf_map: usize,
}

/// Entries, one after another.
#[derive(Default)]
pub struct Batch {
    pub meta: Vec<u8>,
    pub dump: Vec<u8>,
    pub perf_map: Vec<u8>,
    pub ends: Vec<EntryEnd>,
}

/// What the writer thread found when it made the files.
#[derive(Clone, Default)]
pub struct Opened {
    pub dump_path: Option<PathBuf>,
    /// What went wrong without preventing a recording.
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct State {
    waiting: Batch,
    /// These count bytes since the queue was made.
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
    opened: Option<Opened>,
    failure: Option<String>,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    /// The writer waits on this one.
    work: Condvar,
    /// Those who wait for the writer do so on this one.
    progress: Condvar,
    closing: Condvar,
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
        self.state.lock().unwritten() < CAPACITY / 2
    }

    /// Takes the entry even if the queue is full: a caller asks that before it makes one.
    pub fn push(&self, entry: Entry, is_urgent: bool) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        let batch = &mut state.waiting;
        batch.meta.extend_from_slice(entry.meta);
        batch.dump.extend_from_slice(entry.dump);
        batch.perf_map.extend_from_slice(entry.perf_map);
        batch.ends.push(EntryEnd {
            time: entry.time,
            meta: batch.meta.len(),
            dump: batch.dump.len(),
            perf_map: batch.perf_map.len(),
        });
        state.pushed += entry.size();
        state.is_urgent |= is_urgent;
        if is_urgent || state.is_writer_idle {
            state.is_writer_idle = false;
            self.work.notify_one();
        }
    }

    /// Has the writer write what waits, and end.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.work.notify_one();
        self.closing.notify_all();
    }

    /// The same, because of a failure. Says whether it is the first.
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

    /// Whether the writer removes the dump, its meta file and their folder when it ends.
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
    pub fn wait_until_opened(&self, patience: Duration) -> Option<Opened> {
        let mut state = self.state.lock();
        self.progress.wait_while_for(
            &mut state,
            |state| state.opened.is_none() && !state.is_finished,
            patience,
        );
        state.opened.clone()
    }

    /// Says whether there is room now.
    pub fn wait_for_room(&self) -> bool {
        self.wait_for_writer(self.state.lock(), |state| state.unwritten() < CAPACITY / 2)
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

    /// Sleeps for `time` unless the queue is closed meanwhile. Says whether it is still open.
    pub fn stays_open_for(&self, time: Duration) -> bool {
        let mut state = self.state.lock();
        self.closing
            .wait_while_for(&mut state, |state| !state.is_closed, time);
        !state.is_closed
    }

    fn wait_for_writer(
        &self,
        mut state: MutexGuard<State>,
        is_done: impl Fn(&State) -> bool,
    ) -> bool {
        let deadline = Instant::now() + PATIENCE;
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
    pub(super) fn report_opened(&self, opened: Opened) {
        self.state.lock().opened = Some(opened);
        self.progress.notify_all();
    }

    /// Waits for entries, and swaps them into `batch`. Returns false once the queue is closed and
    /// empty.
    pub(super) fn take(&self, batch: &mut Batch) -> bool {
        batch.clear();
        let mut state = self.state.lock();
        self.work.wait_while_for(
            &mut state,
            |state| !state.is_urgent && !state.is_closed,
            GATHERING_TIME,
        );
        while state.waiting.ends.is_empty() && !state.is_closed {
            state.is_writer_idle = true;
            self.work.wait(&mut state);
        }
        state.is_urgent = false;
        std::mem::swap(&mut state.waiting, batch);
        !batch.ends.is_empty()
    }

    pub(super) fn report_written(&self, bytes: usize) {
        self.state.lock().written += bytes;
        self.progress.notify_all();
    }

    pub(super) fn report_finished(&self) {
        let mut state = self.state.lock();
        state.is_finished = true;
        state.waiting = Batch::default();
        self.progress.notify_all();
    }
}

impl State {
    fn unwritten(&self) -> usize {
        self.pushed - self.written
    }
}

impl Entry<'_> {
    pub fn size(&self) -> usize {
        self.meta.len() + self.dump.len() + self.perf_map.len()
    }
}

impl EntryEnd {
    /// The bytes of its batch up to here.
    pub fn size(&self) -> usize {
        self.meta + self.dump + self.perf_map
    }
}

impl Batch {
    /// Gives back the memory that a burst has taken.
    fn clear(&mut self) {
        const USUAL_BYTES: usize = 256 << 10;
        for buffer in [&mut self.meta, &mut self.dump, &mut self.perf_map] {
            buffer.clear();
            buffer.shrink_to(USUAL_BYTES);
        }
        self.ends.clear();
        self.ends.shrink_to(USUAL_BYTES / size_of::<EntryEnd>());
    }
}
