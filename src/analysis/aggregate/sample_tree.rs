//! Samples, counted in a prefix tree of their stacks before any frame has a name.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use crate::analysis::codemap::ProcessId;
use crate::analysis::jit::CodeHits;
use crate::analysis::unwind::Step;
use crate::base::table::{Table, table_id};
use crate::base::{Address, Time};
use crate::model::Sample;
use crate::model::profile::{Amount, Bin, BinKey, NodeId, ThreadNumber, Tree};

/// Threads share this many last stacks, which bounds the memory. Steps are compared, so sharing costs
/// only time.
const REMEMBERED_STACKS: usize = 64;

table_id!(LocationId);

/// One entry of a stack, which can stand for several frames where methods were inlined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Location {
    User {
        process: ProcessId,
        step: Step,
        is_leaf: bool,
    },
    Kernel(Address),
    /// By its position in [`Stacks::labels`].
    Label(usize),
    /// The sample has no stack at all.
    Unknown,
}

#[derive(Default)]
pub struct Stacks {
    pub tree: Tree<LocationId>,
    /// Each location, and the time of a sample that has it.
    pub locations: IndexMap<Location, Time, FxBuildHasher>,
    pub labels: IndexSet<Box<[u8]>, FxBuildHasher>,
}

/// The callers of a thread's last sample, outermost first. Its next stack mostly differs only near the
/// leaf.
#[derive(Clone, Default)]
struct LastStack {
    process: ProcessId,
    callers: Vec<(Step, NodeId)>,
}

struct Row {
    amount: Amount,
    first_sample: Time,
}

#[derive(Default)]
pub struct SampleTree {
    stacks: Stacks,
    rows: IndexMap<BinKey, Row, FxBuildHasher>,
    last_stacks: Vec<LastStack>,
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
        let time = sample.time;
        let mut node = None;
        if let Some((&step, callers)) = steps.split_first() {
            let caller = self.add_callers(process, thread, time, callers);
            let leaf = Location::User {
                process,
                step,
                is_leaf: true,
            };
            node = Some(self.stacks.child(caller, leaf, time));
        }
        for address in sample.kernel_positions().rev() {
            node = Some(self.stacks.child(node, Location::Kernel(address), time));
        }
        if let label @ [_, ..] = sample.detail.label {
            let labels = &mut self.stacks.labels;
            let known = labels.get_index_of(label);
            let position = known.unwrap_or_else(|| labels.insert_full(label.into()).0);
            node = Some(self.stacks.child(node, Location::Label(position), time));
        }

        let key = BinKey {
            metric: sample.metric,
            thread,
            stack: node.unwrap_or_else(|| self.stacks.child(None, Location::Unknown, time)),
            time: shown_time,
        };
        let row = self.rows.entry(key).or_insert(Row {
            amount: Amount::default(),
            first_sample: time,
        });
        row.first_sample = row.first_sample.min(time);
        row.amount += Amount {
            samples: 1,
            weight: sample.weight,
            thousandths: sample.detail.thousandths,
        };
    }

    fn add_callers(
        &mut self,
        process: ProcessId,
        thread: ThreadNumber,
        time: Time,
        callers: &[Step],
    ) -> Option<NodeId> {
        self.last_stacks
            .resize_with(REMEMBERED_STACKS, LastStack::default);
        let last = &mut self.last_stacks[usize::from(thread) % REMEMBERED_STACKS];
        if std::mem::replace(&mut last.process, process) != process {
            last.callers.clear();
        }
        let pairs = callers.iter().rev().zip(&last.callers);
        let shared = pairs.take_while(|(step, (old, _))| *step == old).count();
        last.callers.truncate(shared);

        let mut node = last.callers.last().map(|&(_, node)| node);
        for &step in callers.iter().rev().skip(shared) {
            let location = Location::User {
                process,
                step,
                is_leaf: false,
            };
            let child = self.stacks.child(node, location, time);
            last.callers.push((step, child));
            node = Some(child);
        }
        node
    }

    /// About how many bytes it holds, with the room that its hash tables leave.
    pub fn size(&self) -> usize {
        let Stacks {
            tree, locations, ..
        } = &self.stacks;
        24 * tree.nodes().len() + 96 * (locations.len() + self.rows.len())
    }

    /// The bins are in the order of their first samples' times. So a profile does not depend on the
    /// order in which its samples came.
    pub fn finish(self) -> (Stacks, Vec<Bin>) {
        let mut rows: Vec<_> = self.rows.into_iter().collect();
        rows.sort_by_key(|(_, row)| row.first_sample);
        let bins = rows
            .into_iter()
            .map(|(key, Row { amount, .. })| Bin { key, amount });
        (self.stacks, bins.collect())
    }
}

impl Stacks {
    fn child(&mut self, parent: Option<NodeId>, location: Location, time: Time) -> NodeId {
        let entry = self.locations.entry(location);
        let id = LocationId::from(entry.index());
        entry.or_insert(time);
        self.tree.child(parent, id)
    }

    pub fn location(&self, id: LocationId) -> (Location, Time) {
        let (&location, &time) = self
            .locations
            .get_index(id.into())
            .expect("the tree made this id");
        (location, time)
    }

    /// `counts` has the samples that end at each node.
    pub fn code_hits(&self, mut counts: Table<NodeId, u64>) -> CodeHits {
        // A label is no code, so its samples are those of the frame before it.
        for (id, node) in self.tree.nodes().iter_enumerated() {
            if let (Some(parent), (Location::Label(_), _)) = (node.parent, self.location(node.item))
            {
                let count = std::mem::take(&mut counts[id]);
                counts[parent] += count;
            }
        }
        CodeHits::count(&self.tree, &counts, |id| match self.location(id).0 {
            Location::User { step, .. } => Some(step.site),
            _ => None,
        })
    }
}
