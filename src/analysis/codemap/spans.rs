//! A JVM's spans, from the records of its meta file.

use std::time::Duration;

use super::CodeMap;
use crate::base::{Pid, Tid, Warnings};
use crate::formats::meta;
use crate::model::profile::{MOST_SPAN_NAMES, MOST_SPANS, OTHER_SPANS, Span, SpanNames};
use crate::model::{SpanId, Task};

#[derive(Default)]
pub struct SpanList {
    /// Their tasks lack the process.
    spans: Vec<Span>,
    names: SpanNames,
    has_dropped_spans: bool,
}

impl SpanList {
    pub(super) fn add(&mut self, record: &meta::Span) {
        if self.spans.len() == MOST_SPANS {
            self.has_dropped_spans = true;
            return;
        }
        let name = self.names.shared(record.name);
        self.spans.push(Span {
            id: SpanId(record.id),
            parent: SpanId(record.parent),
            trace: u128::from(record.trace_high) << 64 | u128::from(record.trace_low),
            name,
            task: Task {
                tid: Tid(record.tid),
                ..Task::default()
            },
            time: record.end - Duration::from_nanos(record.latency)..record.end,
        });
    }

    fn explain(&self, pid: Pid, warnings: &mut Warnings) {
        if self.has_dropped_spans {
            warnings.add(format!(
                "JVM {pid} has more than {MOST_SPANS} spans, so the later ones are left out, and their samples have no span. Record for a shorter time"
            ));
        }
        if self.names.has_too_many() {
            warnings.add(format!(
                "the spans of JVM {pid} have more than {MOST_SPAN_NAMES} names, so the later ones are all called {OTHER_SPANS}. Keep ids out of their names"
            ));
        }
    }
}

impl CodeMap {
    /// The spans that have ended in these JVMs since the last call.
    pub fn take_spans(
        &mut self,
        is_wanted: impl Fn(Pid) -> bool,
        warnings: &mut Warnings,
    ) -> Vec<Span> {
        let mut all = Vec::new();
        for known in self
            .dumps
            .values_mut()
            .filter(|known| !known.dump.spans.spans.is_empty())
        {
            let pid = self.processes.get(known.provenance.process).pid;
            if is_wanted(pid) {
                let mut list = std::mem::take(&mut known.dump.spans);
                list.explain(pid, warnings);
                list.spans.iter_mut().for_each(|span| span.task.pid = pid);
                if all.is_empty() {
                    all = list.spans;
                } else {
                    all.append(&mut list.spans);
                }
            }
        }
        all
    }
}
