//! The logs of all threads: what the hooks and the mounts of virtual threads do to them, and emptying them.

use std::cell::OnceCell;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::thread_log::{NEXT_IDS, OpenSpans, Records, Source, ThreadLog};
use crate::agent::jvmti::{JThread, Jvmti, LocalFrame, SpanListener, TelemetrySpan};
use crate::base::Tid;
use crate::model::{EndedSpan, SpanContext, SpanId};
use crate::sys::{clock, current_tid};

/// Carriers seldom meet at the lock of one of so many maps.
const SHARDS: usize = 64;
/// A virtual thread that leaves its carrier beyond this number loses its spans.
const MOST_UNMOUNTED: usize = 2 << 20;

type SharedLog = Arc<Mutex<ThreadLog>>;

thread_local! {
    static OWN_LOG: OnceCell<SharedLog> = const { OnceCell::new() };
}

pub static SPAN_LOGS: LazyLock<SpanLogs> = LazyLock::new(SpanLogs::new);

pub struct SpanLogs {
    // Code that was rewritten can still be running after its class has been restored.
    pub is_on: AtomicBool,
    pub follows_library: AtomicBool,
    pub follows_scopes: AtomicBool,
    /// A new log reaches `all` through this channel, so its thread takes no shared lock.
    new_logs: Sender<SharedLog>,
    /// Only the holder of the hub's lock takes this one.
    all: Mutex<(Receiver<SharedLog>, Vec<SharedLog>)>,
    /// The spans of the virtual threads that are on no carrier, by their ids. A shard may be locked while a log is.
    unmounted: [Mutex<FxHashMap<i64, OpenSpans>>; SHARDS],
}

impl SpanLogs {
    fn new() -> Self {
        NEXT_IDS.store(RandomState::new().hash_one(0), Ordering::Relaxed);
        let (new_logs, receiver) = channel();
        Self {
            is_on: AtomicBool::default(),
            follows_library: AtomicBool::default(),
            follows_scopes: AtomicBool::default(),
            new_logs,
            all: Mutex::new((receiver, Vec::new())),
            unmounted: std::array::from_fn(|_| Mutex::default()),
        }
    }

    /// Runs `change` with the calling thread's log, if the flag is set. Reading it under the lock keeps a change from following
    /// a [`Self::reset`].
    fn with_own<T>(
        &self,
        is_wanted: &AtomicBool,
        change: impl FnOnce(&mut ThreadLog) -> T,
    ) -> Option<T> {
        is_wanted.load(Ordering::Relaxed).then_some(())?;
        // A thread that is ending may have lost its log already.
        let result = OWN_LOG.try_with(|own| {
            let mut log = own.get_or_init(|| self.new_log()).lock();
            is_wanted.load(Ordering::Relaxed).then(|| change(&mut log))
        });
        result.ok()?
    }

    fn new_log(&self) -> SharedLog {
        let log = Arc::new(Mutex::new(ThreadLog::new(current_tid())));
        // Sending cannot fail, since `self` has the receiver too.
        let _ = self.new_logs.send(Arc::clone(&log));
        log
    }

    fn shard_of(&self, thread: i64) -> &Mutex<FxHashMap<i64, OpenSpans>> {
        &self.unmounted[thread as usize % SHARDS]
    }

    fn id_of(&self, jvm: Jvmti, thread: JThread) -> Option<i64> {
        self.is_on
            .load(Ordering::Relaxed)
            .then(|| jvm.with_frame(|frame| frame.id_of(thread)))??
    }

    pub fn on_mount(&self, jvm: Jvmti, thread: JThread) {
        let id = self.id_of(jvm, thread);
        self.with_own(&self.is_on, |log| {
            let own = id.and_then(|id| self.shard_of(id).lock().remove(&id));
            log.of_carrier = std::mem::replace(&mut log.open, own.unwrap_or_default());
            log.log_switch(clock::now());
        });
    }

    pub fn on_unmount(&self, jvm: Jvmti, thread: JThread) {
        let own = self.with_own(&self.is_on, |log| {
            let own = std::mem::replace(&mut log.open, std::mem::take(&mut log.of_carrier));
            log.log_switch(clock::now());
            own
        });
        if let Some(own) = own.filter(|own| own.context() != SpanContext::NONE)
            && let Some(id) = self.id_of(jvm, thread)
        {
            let mut shard = self.shard_of(id).lock();
            if shard.len() < MOST_UNMOUNTED / SHARDS && self.is_on.load(Ordering::Relaxed) {
                shard.insert(id, own);
            }
        }
    }

    /// `None` unless the thread is virtual, on no carrier, and in a span.
    pub fn of_unmounted(&self, frame: LocalFrame, thread: JThread) -> Option<SpanContext> {
        let id = self
            .is_on
            .load(Ordering::Relaxed)
            .then(|| frame.id_of(thread))??;
        self.shard_of(id).lock().get(&id).map(OpenSpans::context)
    }

    /// Takes every thread out of its spans, since nothing may tell of their ends.
    pub fn reset(&self) {
        let (new_logs, logs) = &mut *self.all.lock();
        logs.extend(new_logs.try_iter());
        logs.iter().for_each(|log| log.lock().reset());
        self.unmounted
            .iter()
            .for_each(|shard| *shard.lock() = FxHashMap::default());
    }

    /// Empties each log, and forgets those whose threads have ended.
    pub fn take_all(&self) -> Vec<(Tid, Records)> {
        let (new_logs, logs) = &mut *self.all.lock();
        logs.extend(new_logs.try_iter());
        let mut all = Vec::new();
        logs.retain(|log| {
            let has_thread = Arc::strong_count(log) > 1;
            let mut log = log.lock();
            if !has_thread {
                // Another thread may get its id.
                log.reset();
            }
            all.push((log.tid, log.take_records()));
            has_thread
        });
        all
    }
}

impl SpanListener for SpanLogs {
    fn on_call(&self, method: u16) {
        self.with_own(&self.is_on, |log| log.open(Source::Traced(method)));
    }

    fn on_return(&self, method: u16) {
        self.with_own(&self.is_on, |log| {
            log.leave(|span| span.source == Some(Source::Traced(method)), None);
        });
    }

    fn on_open(&self) -> SpanId {
        self.with_own(&self.follows_library, |log| log.open(Source::Library))
            .unwrap_or_default()
    }

    fn on_close(&self, id: SpanId, name: &str) {
        self.with_own(&self.follows_library, |log| {
            log.leave(|span| span.id == id && span.source.is_some(), Some(name));
        });
    }

    fn on_enter(&self, id: SpanId) {
        self.with_own(&self.follows_library, |log| log.enter(id, None));
    }

    fn on_leave(&self, id: SpanId) {
        self.with_own(&self.follows_library, |log| {
            log.leave(|span| span.id == id && span.source.is_none(), None);
        });
    }

    fn on_scope(&self, id: SpanId) {
        self.with_own(&self.follows_scopes, |log| {
            if std::mem::replace(&mut log.open.scope, id) != id {
                log.log_switch(clock::now());
            }
        });
    }

    fn on_end(&self, span: &TelemetrySpan) {
        self.with_own(&self.is_on, |log| {
            let ended = EndedSpan {
                id: span.id,
                parent: span.parent,
                trace: [(span.trace >> 64) as u64, span.trace as u64],
                name: 0,
                end: clock::now(),
                latency: Duration::from_nanos(span.nanoseconds),
            };
            log.log_end(Source::OpenTelemetry, Some(span.name), ended);
        });
    }
}
