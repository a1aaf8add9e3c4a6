//! Adding up the profiles of one source.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{Coverage, Filter, NodeId, Observation, Profile, ProfileBuilder, Timing};
use crate::base::Time;
use crate::base::table::Table;
use crate::model::{SpanContext, Thread};

impl Profile {
    /// The samples of the wanted threads in `parts`, which have the same metrics and come oldest first.
    /// Threads with the same name become one. The sum covers `length`, and has no times and no spans.
    pub fn sum(parts: &[&Self], length: Duration, is_wanted: impl Fn(&Thread) -> bool) -> Self {
        let metrics = parts.first().map(|part| part.metrics.clone());
        let mut builder = ProfileBuilder::new(
            metrics.unwrap_or_default(),
            Time::ORIGIN..Time::ORIGIN + length,
            Filter::default(),
            Timing::None,
        );
        let mut threads = FxHashMap::default();
        let mut jvms = Vec::new();
        for part in parts {
            builder.forget_frame_ids();
            let mut stacks: Table<NodeId, NodeId> = Table::new();
            for node in part.stacks.nodes() {
                let frame = builder.adopt(&part.frames, node.item).frame;
                stacks.push(builder.stack(node.parent.map(|parent| stacks[parent]), frame));
            }
            for bin in &part.bins {
                let thread = &part.threads[bin.key.thread];
                if !is_wanted(thread) {
                    continue;
                }
                let number = threads.entry(&thread.name);
                let observation = Observation {
                    metric: bin.key.metric,
                    thread: *number.or_insert_with(|| builder.add_thread(thread.clone())),
                    time: Time::ORIGIN,
                    spans: SpanContext::NONE,
                    amount: bin.amount,
                };
                builder.add_at(observation, stacks[bin.key.stack]);
            }
            for facts in &part.jvms {
                facts.clone().add_to(&mut jvms);
            }
        }
        Self {
            coverage: Coverage::Stretch(length),
            jvms,
            ..builder.finish()
        }
    }
}
