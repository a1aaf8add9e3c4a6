//! The spans that one platform thread is in, and what it has logged since the last round.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::base::text::shortened;
use crate::base::{Tid, Time};
use crate::model::{EndedSpan, LONGEST_SPAN_NAME, SpanContext, SpanId};
use crate::sys::clock;

/// Threads claim room for this many records at a time, so that they seldom share a counter.
const RECORDS_PER_CLAIM: usize = 64;
/// About this many records wait in all threads together.
const MOST_RECORDS: usize = 1 << 19;
/// A thread with this many open spans forgets to close them, or closes them on other threads.
const MOST_OPEN: usize = 1 << 14;
/// A thread that has logged nothing for so many rounds gives its buffers back.
const MOST_IDLE_ROUNDS: u8 = 10;
const IDS_PER_CLAIM: u64 = 1 << 16;

pub static CLAIMED_RECORDS: AtomicUsize = AtomicUsize::new(0);
/// It starts at a random number, so the spans of several JVMs differ.
pub static NEXT_IDS: AtomicU64 = AtomicU64::new(0);

/// What makes spans. Each can be turned off alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Traced(u16),
    Library,
    OpenTelemetry,
}

#[derive(Clone, Copy)]
pub struct OpenSpan {
    pub id: SpanId,
    parent: SpanId,
    /// `None` if the thread only works for a span that was opened elsewhere.
    pub source: Option<Source>,
    start: Time,
}

/// The spans that a Java thread is in. A virtual thread takes them from carrier to carrier.
#[derive(Default)]
pub struct OpenSpans {
    pub scope: SpanId,
    /// Innermost last.
    calls: Vec<OpenSpan>,
}

impl OpenSpans {
    pub fn context(&self) -> SpanContext {
        SpanContext {
            scope: self.scope,
            call: self.calls.last().map_or(SpanId::NONE, |call| call.id),
        }
    }
}

#[derive(Default)]
pub struct Records {
    pub switches: Vec<(Time, SpanContext)>,
    /// A traced call's name is that of its source.
    pub ended: Vec<(Source, EndedSpan)>,
    pub names: FxHashMap<String, u32>,
    /// The spans that have ended and found no room.
    pub lost: u64,
    claimed: usize,
}

/// Times are taken under the lock that guards this, so whoever takes the records has all earlier ones.
#[derive(Default)]
pub struct ThreadLog {
    pub tid: Tid,
    pub open: OpenSpans,
    /// The thread's own spans, while it carries a virtual thread.
    pub of_carrier: OpenSpans,
    pub records: Records,
    logged: SpanContext,
    last_id: u64,
    idle_rounds: u8,
}

impl ThreadLog {
    pub fn new(tid: Tid) -> Self {
        Self {
            tid,
            ..Self::default()
        }
    }

    pub fn open(&mut self, source: Source) -> SpanId {
        self.last_id = self.last_id.wrapping_add(1);
        if self.last_id % IDS_PER_CLAIM <= 1 {
            self.last_id = NEXT_IDS
                .fetch_add(1, Ordering::Relaxed)
                .wrapping_mul(IDS_PER_CLAIM)
                + 1;
        }
        let id = SpanId(self.last_id);
        self.enter(id, Some(source));
        id
    }

    pub fn enter(&mut self, id: SpanId, source: Option<Source>) {
        if self.open.calls.len() == MOST_OPEN {
            self.open.calls.clear();
        }
        let (parent, start) = (self.open.context().call, clock::now());
        self.open.calls.push(OpenSpan {
            id,
            parent,
            source,
            start,
        });
        self.log_switch(start);
    }

    /// Leaves the innermost span that `is_meant`, and ends it if the thread has opened it.
    pub fn leave(&mut self, is_meant: impl Fn(&OpenSpan) -> bool, name: Option<&str>) {
        let Some(position) = self.open.calls.iter().rposition(is_meant) else {
            return;
        };
        let (
            OpenSpan {
                id,
                parent,
                source,
                start,
            },
            end,
        ) = (self.open.calls.remove(position), clock::now());
        self.log_switch(end);
        if let Some(source) = source {
            self.log_end(
                source,
                name,
                EndedSpan {
                    id,
                    parent,
                    trace: [0; 2],
                    name: 0,
                    end,
                    latency: end.since(start),
                },
            );
        }
    }

    /// Logs the spans that the thread is in, if they have changed. Without room, it logs that it is in none.
    pub fn log_switch(&mut self, now: Time) {
        let context = if self.has_room() {
            self.open.context()
        } else {
            SpanContext::NONE
        };
        if std::mem::replace(&mut self.logged, context) != context {
            self.records.switches.push((now, context));
        }
    }

    pub fn log_end(&mut self, source: Source, name: Option<&str>, mut span: EndedSpan) {
        if !self.has_room() {
            self.records.lost += 1;
            return;
        }
        if let Some(name) = name {
            let (names, name) = (&mut self.records.names, shortened(name, LONGEST_SPAN_NAME));
            span.name = names.get(&*name).copied().unwrap_or_else(|| {
                let next = names.len() as u32;
                names.insert(name.into_owned(), next);
                next
            });
        }
        span.latency = span.latency.max(Duration::from_nanos(1));
        self.records.ended.push((source, span));
    }

    /// The thread is in no span from now on.
    pub fn reset(&mut self) {
        (self.open, self.of_carrier) = Default::default();
        self.log_switch(clock::now());
    }

    /// A busy thread keeps its buffers, since growing new ones would cost it more than its spans do.
    pub fn take_records(&mut self) -> Records {
        let mut records = std::mem::take(&mut self.records);
        self.idle_rounds = if records.claimed == 0 {
            self.idle_rounds.saturating_add(1)
        } else {
            0
        };
        if self.idle_rounds < MOST_IDLE_ROUNDS {
            let (switches, ended) = (
                records.switches.drain(..).collect(),
                records.ended.drain(..).collect(),
            );
            self.records.switches = std::mem::replace(&mut records.switches, switches);
            self.records.ended = std::mem::replace(&mut records.ended, ended);
        }
        CLAIMED_RECORDS.fetch_sub(records.claimed, Ordering::Relaxed);
        records
    }

    fn has_room(&mut self) -> bool {
        let Records {
            switches,
            ended,
            claimed,
            ..
        } = &mut self.records;
        if switches.len() + ended.len() < *claimed {
            return true;
        }
        let has_room = CLAIMED_RECORDS.load(Ordering::Relaxed) < MOST_RECORDS;
        if has_room {
            CLAIMED_RECORDS.fetch_add(RECORDS_PER_CLAIM, Ordering::Relaxed);
            *claimed += RECORDS_PER_CLAIM;
        }
        has_room
    }
}
