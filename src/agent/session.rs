//! One recording: from start-up or an attach until the JVM exits, a detach, the end of the last
//! lease, or a failure.
//!
//! The recorder's lock is never held across I/O, or across a call into the JVM, where a thread can
//! be suspended or wait for a collection.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::holders::{Holder, Holders};
use super::jvmti::EntryPoint;
use super::sink::{MethodIds, Queue, Recorder, SessionEnd, start_writer};
use crate::base::Time;
use crate::formats::protocol::options::{Options, Request};
use crate::sys::clock;

/// How long a session waits for its files to be made. Only stock perf needs them first: it takes
/// code for unnamed if the code cache has grown between the session's start and the dump's marker.
const OPENING_TIMEOUT: Duration = Duration::from_millis(500);
/// A reader takes a file whose last watermark is older than this to have been cut off, and names no
/// later method.
const WATERMARK_LIFETIME: Duration = Duration::from_secs(2);

const OUT_OF_IDS: &str = "the agent has named four billion methods. Attach again";

pub struct Session {
    pub options: Options,
    pub entry_point: EntryPoint,
    pub start_time: Time,
    pub queue: Arc<Queue>,
    pub holders: Holders,
    pub method_ids: MethodIds,

    /// `None` once recording has stopped.
    recorder: Mutex<Option<Recorder>>,
    /// Values whose destructors undo what the session has done to the JVM.
    guards: Mutex<Vec<Box<dyn Send>>>,
    is_attaching: AtomicBool,
}

impl Session {
    /// If the files cannot be made, the session is not recording and its queue says why.
    pub fn start(options: Options, entry_point: EntryPoint, holder: Holder) -> Self {
        let queue = Arc::new(Queue::default());
        queue.set_temporary(has_temporary_dump(&options));
        let holders = Holders::new(holder);
        start_writer(&queue, &options, entry_point);
        queue.wait_until_opened(OPENING_TIMEOUT);

        let start_time = clock::now();
        let recorder = Recorder::new(Arc::clone(&queue), &options, start_time);
        Self {
            start_time,
            queue,
            holders,
            method_ids: MethodIds::default(),
            entry_point,
            guards: Mutex::default(),
            recorder: Mutex::new(Some(recorder)),
            is_attaching: AtomicBool::new(false),
            options,
        }
    }

    pub fn is_recording(&self) -> bool {
        self.queue.is_open()
    }

    /// Has the writer finish the files, without waiting for it. A failure gives one warning.
    pub fn stop(&self, end: SessionEnd) {
        let mut guard = self.recorder.lock();
        if let Some(recorder) = guard.take() {
            recorder.close(clock::now(), end);
        }
        drop(guard);
        self.holders.clear();
        self.guards.lock().clear();
    }

    /// Drops `guard` when the session stops, on whichever thread that happens.
    pub fn keep_until_stop(&self, guard: impl Send + 'static) {
        self.guards.lock().push(Box::new(guard));
    }

    /// Lets `stage` add the records of one event, and queues them. `stage` is given the time, and
    /// runs under the recorder's lock. The result is `None` if recording has stopped.
    pub fn record<T>(&self, stage: impl FnOnce(&mut Recorder, Time) -> T) -> Option<T> {
        self.with_recorder(|recorder, now| recorder.transact(now, |recorder| stage(recorder, now)))
    }

    /// Says that all code which ran before `complete_until` is on record.
    pub fn record_watermark(&self, complete_until: Time) {
        if self.method_ids.are_running_out() {
            return self.stop(SessionEnd::Failure(OUT_OF_IDS));
        }

        self.record(|recorder, now| {
            recorder.add_watermark(complete_until, now + WATERMARK_LIFETIME);
        });
    }

    /// Goes on with marking what was dropped while the queue was full.
    pub fn repair_loss(&self) {
        self.with_recorder(Recorder::repair_loss);
    }

    /// Runs `action` under the recorder's lock. If it fails, the session stops before any other
    /// thread can record anything.
    fn with_recorder<T>(
        &self,
        action: impl FnOnce(&mut Recorder, Time) -> Result<T, String>,
    ) -> Option<T> {
        let mut guard = self.recorder.lock();
        let recorder = guard.as_mut()?;
        let now = clock::now();
        match action(recorder, now) {
            Ok(result) => Some(result),
            Err(message) => {
                guard.take()?.close(now, SessionEnd::Failure(&message));
                None
            }
        }
    }

    /// Asks what is on record, under the recorder's lock. `None` if recording has stopped.
    pub fn ask_recorder<T>(&self, question: impl FnOnce(&Recorder) -> T) -> Option<T> {
        self.recorder.lock().as_ref().map(question)
    }

    /// Whether the JVM's attach thread is listing what exists.
    pub fn is_attaching(&self) -> bool {
        self.is_attaching.load(Ordering::Relaxed)
    }

    pub fn set_attaching(&self, is_attaching: bool) {
        self.is_attaching.store(is_attaching, Ordering::Relaxed);
    }
}

/// A lease whose dump lies beside its reply has no use for the dump once it has ended.
fn has_temporary_dump(options: &Options) -> bool {
    let reply_folder = options.reply.as_deref().and_then(Path::parent);
    options.request == Request::Lease && options.dir.as_deref() == reply_folder
}

/// Keeps a listing of what exists from making records faster than the disk takes them.
pub struct Pace {
    may_wait: bool,
}

impl Pace {
    /// Only the listing of an attach waits, because the JVM's attach thread serves no application.
    pub fn new(session: &Session) -> Self {
        Self {
            may_wait: session.is_attaching(),
        }
    }

    pub fn wait_for_room(&mut self, session: &Session) {
        if self.may_wait {
            // After one stall the listing waits no more, and records are dropped as any others
            // would be.
            self.may_wait = session.queue.wait_for_room();
        }
    }
}
