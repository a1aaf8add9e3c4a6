//! Reading the spans of all chunks: ours, async-profiler's, and the traced calls of it and of the JDK.

use std::hash::BuildHasher;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::first_pass::{ChunkInfo, Writer};
use super::frames::class_name;
use super::nesting::{Nesting, SessionThread, Ticks};
use super::sums::stated_task;
use super::threads::thread_of;
use crate::analysis::import::Budget;
use crate::analysis::import::collector::UNKNOWN;
use crate::base::table::Table;
use crate::base::{Pid, Time, Warnings};
use crate::formats::jfr::vocabulary::{
    METHOD, METHOD_TRACE, OWN_SPAN_IDS, OWN_THREAD, SPAN, STACK_FRAME, STACK_TRACE,
};
use crate::formats::jfr::{ConstantId, Pools, Record};
use crate::model::profile::{
    MOST_SPAN_NAMES, MOST_SPANS, OTHER_SPANS, Span, SpanNames, SpanNumber,
};
use crate::model::{SpanId, Task};

/// The bytes that a span takes, with its entries in the indexes.
const SPAN_COST: usize = 256;
const NO_TAG: &str = "[no tag]";

pub struct SpanReader<'a> {
    /// If there are any, only the spans of these processes.
    pids: &'a [Pid],
    pub budget: Budget,
    names: SpanNames,
    spans: Vec<Span>,
    nesting: Nesting,
    /// A span without an id gets the one after this.
    last_id: u64,
    has_dropped_spans: bool,
    spans_of_carriers: usize,
}

/// A span, and what the chunk has yet to tell of it.
struct SpanEvent {
    span: Span,
    thread: ConstantId,
    ticks: Ticks,
}

/// The contents of a `jitprof.SpanIds` event.
#[derive(Default)]
struct StatedIds {
    id: SpanId,
    parent: SpanId,
    trace: u128,
}

/// The name of each traced call, by the ids of its method and its stack.
type CallNames = FxHashMap<[ConstantId; 2], Arc<str>>;

impl<'a> SpanReader<'a> {
    pub fn new(pids: &'a [Pid], start: Time, budget: Budget) -> Self {
        Self {
            pids,
            budget,
            names: SpanNames::default(),
            spans: Vec::new(),
            nesting: Nesting::default(),
            // We may write these ids to a file, which someone may join to another.
            last_id: FxBuildHasher.hash_one(start) >> 1,
            has_dropped_spans: false,
            spans_of_carriers: 0,
        }
    }

    /// A damaged chunk adds nothing.
    pub fn read(&mut self, info: &ChunkInfo) -> Result<()> {
        if !info.has_spans {
            return Ok(());
        }
        let types = info.chunk.types()?;
        let pools = Pools::of(&info.chunk, &types)?;
        let kinds = [SPAN, METHOD_TRACE, OWN_SPAN_IDS, OWN_THREAD].map(|name| types.named(name));
        let mut records = Vec::from_iter(
            kinds
                .into_iter()
                .flatten()
                .map(|kind| Record::new(&types, kind)),
        );
        let (mut events, mut tasks) = (Vec::new(), FxHashMap::default());
        let (mut next_ids, mut call_names) = (None, CallNames::default());
        info.chunk.visit_events(|event| {
            let ids = next_ids.take();
            let record = records
                .iter_mut()
                .find(|record| record.kind.id == event.kind);
            let Some(record) = record.filter(|_| !self.budget.is_exceeded()) else {
                return Some(());
            };
            record.read(event.fields)?;
            match record.kind.name.as_str() {
                OWN_THREAD => tasks.extend([stated_task(record)]),
                OWN_SPAN_IDS => next_ids = Some(StatedIds::of(record)),
                _ if self.spans.len() + events.len() == MOST_SPANS => self.has_dropped_spans = true,
                _ => {
                    let name = self.name_of(record, &pools, info.writer, &mut call_names);
                    events.push(SpanEvent::new(record, info, name, &ids.unwrap_or_default()));
                    self.budget.spend(SPAN_COST + pools.take_bytes_read());
                }
            }
            Some(())
        })?;
        self.budget.check()?;
        self.add_all(events, info, &pools, &tasks)
    }

    fn name_of(
        &mut self,
        event: &Record,
        pools: &Pools,
        writer: Writer,
        call_names: &mut CallNames,
    ) -> Arc<str> {
        if event.kind.name == SPAN {
            let tag = pools.text_or_string(event, "tag");
            let lacks_tag = tag.is_empty() && writer != Writer::Jitprof;
            return self.names.shared(if lacks_tag { NO_TAG } else { &tag });
        }
        let ids = ["method", "stackTrace"].map(|field| event.constant(field));
        let name = call_names.entry(ids).or_insert_with(|| {
            let name = name_of_call(pools, ids, writer);
            self.names.shared(name.as_deref().unwrap_or(UNKNOWN))
        });
        Arc::clone(name)
    }

    fn add_all(
        &mut self,
        events: Vec<SpanEvent>,
        info: &ChunkInfo,
        pools: &Pools,
        tasks: &FxHashMap<ConstantId, Task>,
    ) -> Result<()> {
        let mut threads = FxHashMap::default();
        for SpanEvent {
            mut span,
            thread,
            ticks,
        } in events
        {
            let (task, is_carrier) = *threads.entry(thread).or_insert_with(|| {
                let known = thread_of(pools, thread, info.pid);
                let is_carrier =
                    info.writer == Writer::AsyncProfiler && may_be_carrier(&known.name);
                (*tasks.get(&thread).unwrap_or(&known.task), is_carrier)
            });
            self.budget.spend(pools.take_bytes_read());
            self.budget.check()?;
            if !(self.pids.is_empty() || self.pids.contains(&task.pid)) {
                continue;
            }
            if span.id == SpanId::NONE {
                self.last_id += 1;
                span.id = SpanId(self.last_id);
                if is_carrier {
                    self.spans_of_carriers += 1;
                } else if info.writer != Writer::Jitprof && thread != ConstantId::default() {
                    self.nesting
                        .add(SessionThread::of(info, thread), span.id, ticks);
                }
            }
            self.spans.push(Span { task, ..span });
        }
        Ok(())
    }

    pub fn finish(mut self, warnings: &mut Warnings) -> (Table<SpanNumber, Span>, Nesting) {
        let unplaced = self.nesting.arrange() + self.spans_of_carriers;
        let parents = FxHashMap::from_iter(self.nesting.parents());
        for span in &mut self.spans {
            span.parent = *parents.get(&span.id).unwrap_or(&span.parent);
        }
        if unplaced > 0 {
            warnings.add(format!(
                "{unplaced} of {} spans get no samples: they may have moved between threads, as virtual threads do, and the file \
                 names only the thread that ended them. jitprof record --spans or --trace follows such spans",
                self.spans.len()
            ));
        }
        if self.has_dropped_spans {
            warnings.add(format!(
                "the flight recording has more than {MOST_SPANS} spans, so the later ones are left out, and their samples have no \
                 span. Record for a shorter time"
            ));
        }
        if self.names.has_too_many() {
            warnings.add(format!(
                "the flight recording's spans have more than {MOST_SPAN_NAMES} names, so the later ones are all called {OTHER_SPANS}. \
                 Keep ids out of their names"
            ));
        }
        (self.spans.into(), self.nesting)
    }
}

impl StatedIds {
    fn of(event: &Record) -> Self {
        Self {
            id: SpanId(event.number("spanId")),
            parent: SpanId(event.number("parentId")),
            trace: u128::from_str_radix(&event.text("traceId"), 16).unwrap_or(0),
        }
    }
}

impl SpanEvent {
    fn new(event: &Record, info: &ChunkInfo, name: Arc<str>, ids: &StatedIds) -> Self {
        let (start, duration) = (event.number("startTime"), event.number("duration"));
        let clock = &info.chunk.clock;
        let began = clock.exact_time_of(start);
        Self {
            span: Span {
                id: ids.id,
                parent: ids.parent,
                trace: ids.trace,
                name,
                task: Task::default(),
                time: began..began + clock.duration_of(duration),
            },
            thread: event.constant("eventThread"),
            ticks: Ticks::new(start, duration),
        }
    }
}

/// The JDK states the method, and starts the stack at its caller. async-profiler starts the stack at
/// the method.
fn name_of_call(pools: &Pools, [method, stack]: [ConstantId; 2], writer: Writer) -> Option<String> {
    let innermost = || {
        let kind = pools.types.named(STACK_FRAME)?;
        let mut frames = pools.get(STACK_TRACE, stack)?.elements("frames", kind)?;
        pools.get(METHOD, frames.read_next()?.constant("method"))
    };
    let method = pools
        .get(METHOD, method)
        .or_else(|| innermost().filter(|_| writer != Writer::Jdk))?;
    let class = class_name(pools, method.constant("type"), writer).replace('/', ".");
    Some(format!("{class}.{}", pools.text(&method, "name")))
}

/// async-profiler gives a virtual thread's span to its last carrier, which may have run others
/// meanwhile. Only its name tells a carrier, and a program's own `ForkJoinPool` has such names too.
fn may_be_carrier(thread_name: &str) -> bool {
    thread_name.starts_with("ForkJoinPool-")
}
