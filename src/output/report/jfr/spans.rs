//! A profile's spans, as async-profiler's events.

use std::io;

use rustc_hash::FxHashSet;

use super::EventWriter;
use crate::base::table::{Table, filled};
use crate::formats::jfr::vocabulary::{OWN_SPAN_IDS, SPAN};
use crate::model::profile::{Profile, SpanIndex, SpanNumber};

impl EventWriter<'_> {
    pub(super) fn write_spans(&mut self) -> io::Result<()> {
        let profile = self.profile;
        if profile.spans.is_empty() {
            return Ok(());
        }
        let (ids_type, span_type) = (self.schema.id_of(OWN_SPAN_IDS), self.schema.id_of(SPAN));
        let spans = profile.spans.iter().zip(needed_spans(profile));
        for (span, _) in spans.filter(|&(_, is_needed)| is_needed) {
            // Ticks are signed, and a span may have begun before the chunk.
            let start = span.time.start.0.wrapping_sub(profile.span.start.0);
            let trace = match span.trace {
                0 => String::new(),
                trace => format!("{trace:032x}"),
            };
            self.write_event(ids_type, &[start, span.id.0, span.parent.0], &[&trace]);
            let fields = [
                start,
                span.latency().as_nanos() as u64,
                self.constants.thread_of_task(span.task),
                self.constants.string(&span.name),
            ];
            self.write_event(span_type, &fields, &[]);
            self.chunk.check_size(self.constants.size())?;
        }
        Ok(())
    }
}

/// For each span, whether it overlaps the profile's time, has samples, or is an ancestor of such a span.
fn needed_spans(profile: &Profile) -> Table<SpanNumber, bool> {
    let contexts = FxHashSet::from_iter(profile.bins.iter().map(|bin| bin.key.context));
    let sampled = contexts.into_iter().flat_map(|id| {
        let context = profile.contexts.get(id);
        [context.scope, context.call]
    });
    let time = &profile.span;
    let overlapping = (profile.spans.iter())
        .filter(|span| span.time.start < time.end && time.start <= span.time.end);

    let index = SpanIndex::new(profile);
    let mut is_needed: Table<SpanNumber, bool> = filled(profile.spans.len(), false);
    for id in sampled.chain(overlapping.map(|span| span.id)) {
        let mut next = index.ancestry(id).next();
        while let Some(span) = next.filter(|&span| !is_needed[span]) {
            is_needed[span] = true;
            next = index.parent_of(span);
        }
    }
    is_needed
}
