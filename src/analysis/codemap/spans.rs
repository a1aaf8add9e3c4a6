//! A JVM's spans, from the records of its meta file.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::CodeMap;
use crate::base::text::single_line;
use crate::base::{Pid, Tid, Warnings};
use crate::formats::meta;
use crate::model::profile::Span;
use crate::model::{SpanId, Task};

const MOST_SPANS: usize = 4_000_000;
const MOST_NAMES: usize = 10_000;
const OTHER_NAMES: &str = "[other spans]";

#[derive(Default)]
pub struct SpanList {
    /// Their tasks lack the process.
    spans: Vec<Span>,
    names: FxHashSet<Arc<str>>,
    has_dropped_spans: bool,
}

impl SpanList {
    pub(super) fn add(&mut self, record: &meta::Span) {
        if self.spans.len() == MOST_SPANS {
            self.has_dropped_spans = true;
            return;
        }
        let name = self.shared(&single_line(record.name));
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

    fn shared(&mut self, name: &str) -> Arc<str> {
        let has_place = self.names.len() < MOST_NAMES || self.names.contains(name);
        let name = if has_place { name } else { OTHER_NAMES };
        self.names.get(name).cloned().unwrap_or_else(|| {
            let new = Arc::from(name);
            self.names.insert(Arc::clone(&new));
            new
        })
    }

    fn explain(&self, pid: Pid, warnings: &mut Warnings) {
        if self.has_dropped_spans {
            warnings.add(format!(
                "JVM {pid} has more than {MOST_SPANS} spans, so the later ones are left out, and their samples have no span. Record for a shorter time"
            ));
        }
        if self.names.len() > MOST_NAMES {
            warnings.add(format!(
                "the spans of JVM {pid} have more than {MOST_NAMES} names, so the later ones are all called {OTHER_NAMES}. Keep ids out of their names"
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
