//! Samples, counted in a prefix tree of their stacks before any frame has a name.
//!
//! To walk the tree takes about as long as to read and unwind the samples. So [`SampleTree::add`] only
//! notes how a stack differs from its thread's last, and full batches of notes go to another thread.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use indexmap::IndexMap;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use super::locations::{Location, Locations};
use crate::analysis::codemap::ProcessId;
use crate::analysis::jit::{CodeHits, LocationId};
use crate::analysis::unwind::Step;
use crate::base::Time;
use crate::base::table::{Table, filled};
use crate::model::Sample;
use crate::model::profile::{
    Amount, Bin, BinKey, Contexts, NodeId, Observation, ThreadNumber, Tree,
};

/// Threads share this many last stacks, which bounds the memory. Steps are compared, so sharing costs
/// only time.
const REMEMBERED_STACKS: usize = 64;
const SAMPLES_IN_BATCH: usize = 4096;

#[derive(Default)]
pub struct SampleTree {
    locations: Locations,
    /// For each thread, the process and the callers of its last sample, outermost first.
    last_callers: Vec<(ProcessId, Vec<Step>)>,
    notes: Notes,
    counts: Arc<Mutex<Counts>>,
    /// The thread that is counting the last full batch.
    counting: Option<JoinHandle<()>>,
    size: usize,
}

#[derive(Default)]
struct Notes {
    samples: Vec<NotedSample>,
    /// The new locations of all the samples, each sample's outermost first.
    locations: Vec<LocationId>,
}

struct NotedSample {
    observation: Observation,
    taken_at: Time,
    /// The sample's stack is this many locations of its thread's last stack, and then `new` of its own.
    shared: usize,
    new: usize,
}

#[derive(Default)]
struct Counts {
    tree: Tree<LocationId>,
    /// Each bin's amount, and the time of its first sample.
    bins: IndexMap<BinKey, (Amount, Time), FxBuildHasher>,
    /// For each thread, the nodes of its last stack, outermost first.
    last_stacks: Vec<Vec<NodeId>>,
    contexts: Contexts,
}

pub struct Stacks {
    pub tree: Tree<LocationId>,
    pub locations: Locations,
    pub contexts: Contexts,
}

impl SampleTree {
    /// `steps` are the sample's user stack, leaf first.
    pub fn add(
        &mut self,
        process: ProcessId,
        thread: ThreadNumber,
        shown_time: Time,
        sample: &Sample,
        steps: &[Step],
    ) {
        let Self {
            locations,
            notes,
            last_callers,
            ..
        } = self;
        let (time, start) = (sample.time, notes.locations.len());
        let (last_process, last) = last_of(last_callers, thread);
        if std::mem::replace(last_process, process) != process {
            last.clear();
        }
        let callers = steps.iter().skip(1).rev();
        let shared = callers
            .clone()
            .zip(&*last)
            .take_while(|(new, old)| new == old)
            .count();
        last.truncate(shared);
        last.extend(callers.skip(shared));

        let user = |step, is_leaf| Location::User {
            process,
            step,
            is_leaf,
        };
        let callers = last[shared..].iter().map(|&step| user(step, false));
        let leaf = steps.first().map(|&step| user(step, true));
        let kernel = sample.kernel_positions().rev().map(Location::Kernel);
        callers.chain(leaf).chain(kernel).for_each(|location| {
            notes.locations.push(locations.id_of(location, time));
        });
        if !sample.detail.label.is_empty() {
            notes
                .locations
                .push(locations.id_of_label(sample.detail.label, time));
        } else if notes.locations.len() == start {
            notes
                .locations
                .push(locations.id_of(Location::Unknown, time));
        }

        let amount = Amount {
            samples: 1,
            weight: sample.weight,
            thousandths: sample.detail.thousandths,
        };
        notes.samples.push(NotedSample {
            observation: Observation {
                metric: sample.metric,
                thread,
                time: shown_time,
                spans: sample.spans,
                amount,
            },
            taken_at: time,
            shared,
            new: notes.locations.len() - start,
        });
        if notes.samples.len() == SAMPLES_IN_BATCH {
            self.count_in_background();
        }
    }

    /// About how many bytes it held after its last full batch.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bins are in the order of their first samples' times. So a profile does not depend on the
    /// order in which its samples came.
    pub fn finish(mut self) -> (Stacks, Vec<Bin>) {
        self.locations.freeze();
        self.wait_for_counting();
        let mut counts = std::mem::take(&mut *self.counts.lock());
        counts.add(&self.notes);
        let Counts {
            mut tree,
            bins,
            contexts,
            ..
        } = counts;
        tree.freeze();

        let mut bins: Vec<_> = bins.into_iter().collect();
        bins.sort_by_cached_key(|&(_, (_, first_sample))| first_sample);
        let bins = bins
            .into_iter()
            .map(|(key, (amount, _))| Bin { key, amount });
        let locations = self.locations;
        (
            Stacks {
                tree,
                locations,
                contexts,
            },
            bins.collect(),
        )
    }

    fn count_in_background(&mut self) {
        self.wait_for_counting();
        let counts = self.counts.lock();
        self.size = 24 * counts.tree.nodes().len()
            + 96 * counts.bins.len()
            + 160 * self.locations.all.len();
        drop(counts);

        let (counts, notes) = (
            Arc::clone(&self.counts),
            Arc::new(std::mem::take(&mut self.notes)),
        );
        let count = move || counts.lock().add(&notes);
        // A limit on threads may refuse another.
        self.counting = thread::Builder::new()
            .spawn(count.clone())
            .map_err(|_| count())
            .ok();
    }

    fn wait_for_counting(&mut self) {
        if let Some(Err(panic)) = self.counting.take().map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
    }
}

fn last_of<T: Default>(remembered: &mut Vec<T>, thread: ThreadNumber) -> &mut T {
    remembered.resize_with(REMEMBERED_STACKS, T::default);
    &mut remembered[usize::from(thread) % REMEMBERED_STACKS]
}

impl Counts {
    fn add(&mut self, notes: &Notes) {
        let mut locations = notes.locations.iter();
        for sample in &notes.samples {
            let Observation {
                metric,
                thread,
                time,
                spans,
                amount,
            } = sample.observation;
            let path = last_of(&mut self.last_stacks, thread);
            path.truncate(sample.shared);
            for &location in locations.by_ref().take(sample.new) {
                path.push(self.tree.child(path.last().copied(), location));
            }
            let key = BinKey {
                metric,
                thread,
                stack: path[path.len() - 1],
                time,
                context: self.contexts.id_of(spans),
            };
            let (sum, first_sample) = self
                .bins
                .entry(key)
                .or_insert((Amount::default(), Time::NEVER));
            *sum += amount;
            *first_sample = sample.taken_at.min(*first_sample);
        }
    }
}

impl Stacks {
    /// `hits` are numbers of samples, each with the node at which their stack ends.
    pub fn into_code_hits(self, hits: &[(NodeId, u64)]) -> CodeHits {
        let (nodes, locations) = (self.tree.nodes(), &self.locations.all);
        let mut counts: Table<NodeId, u64> = filled(nodes.len(), 0);
        for &(leaf, count) in hits {
            // A label is no code, so its samples are those of the frame before it.
            let is_label = matches!(locations[nodes[leaf].item], (Location::Label(_), _));
            counts[nodes[leaf].parent.filter(|_| is_label).unwrap_or(leaf)] += count;
        }
        let sites = locations.iter().map(|(location, _)| match location {
            Location::User { step, .. } => Some(step.site),
            _ => None,
        });
        CodeHits::new(self.tree, sites.collect(), counts)
    }
}
