//! Turning a tree of unnamed stacks into a profile's, with each location and each node named once.

use std::cmp::Reverse;
use std::ops::Range;

use super::locations::Location;
use super::sample_tree::Stacks;
use super::tally::StackFlaws;
use crate::analysis::codemap::{CodeMap, Place};
use crate::analysis::jit::LocationId;
use crate::analysis::symbols::Symbols;
use crate::analysis::unwind::{Site, Step};
use crate::base::table::{Table, filled};
use crate::hotspot::names::NATIVE_MARK;
use crate::model::profile::{
    Bin, BinKey, FilterMatch, NodeId, Observation, Profile, ProfileBuilder,
};
use crate::model::{Cut, FrameId, FrameKind, FrameTable, HOLDER_SEPARATOR, LONGEST_HOLDER_PATH};

const BINS_FREED_AT_ONCE: usize = 1 << 15;

#[derive(Clone, Default)]
struct NamedLocation {
    /// The location's part of [`TreeNamer::frames`], innermost first.
    frames: Range<u32>,
    summary: Summary,
    /// The profile has its frames, and what the filter makes of them is in `summary`.
    is_adopted: bool,
}

/// What the filter and the warnings need to know of a location, or of a whole stack.
#[derive(Clone, Copy, Default)]
struct Summary {
    filter_match: FilterMatch,
    flaws: StackFlaws,
}

#[derive(Clone, Copy, Default)]
struct NodeState {
    /// The summary of the stack from the root to the node.
    summary: Option<Summary>,
    /// The same stack in the profile, once a sample that the filter admits has passed through it.
    stack: Option<NodeId>,
}

pub struct TreeNamer<'a> {
    stacks: &'a Stacks,
    locations: Table<LocationId, NamedLocation>,
    /// The frames of all locations, by their ids in the symbols' table, and once adopted by those in the profile.
    frames: Vec<FrameId>,
    nodes: Table<NodeId, NodeState>,
    /// The ancestors of the current node that are still to be done, innermost first.
    path: Vec<NodeId>,
}

impl<'a> TreeNamer<'a> {
    /// Names the locations in the stacks of `bins`.
    pub fn new(stacks: &'a Stacks, bins: &[Bin], map: &CodeMap, symbols: &mut Symbols) -> Self {
        let mut locations = filled(stacks.locations.all.len(), NamedLocation::default());
        let mut frames = Vec::new();
        for id in locations_in_order(stacks, bins) {
            let start = frames.len();
            let mut flaws = name_location(stacks, id, map, symbols, &mut frames);
            let table = symbols.table();
            flaws.has_java = frames[start..]
                .iter()
                .any(|&frame| table.frames()[frame].kind.is_java());
            locations[id].summary.flaws = flaws;
            locations[id].frames = start as u32..frames.len() as u32;
        }
        Self {
            stacks,
            locations,
            frames,
            nodes: filled(stacks.tree.nodes().len(), NodeState::default()),
            path: Vec::new(),
        }
    }

    /// Adds the bins to the profile, and calls `on_added` with each that its filter admits. `table` is that
    /// of the symbols which have named the locations.
    pub fn add_all(
        mut self,
        builder: &mut ProfileBuilder,
        table: &FrameTable,
        mut bins: Vec<Bin>,
        mut on_added: impl FnMut(Bin, StackFlaws),
    ) {
        builder.reserve_bins(bins.len());
        bins.reverse();
        while let Some(bin) = bins.pop() {
            // The bins give their memory back as the profile grows.
            if bins.len().is_multiple_of(BINS_FREED_AT_ONCE) {
                bins.shrink_to_fit();
            }
            let Bin {
                key:
                    BinKey {
                        metric,
                        thread,
                        stack,
                        time,
                        context,
                    },
                amount,
            } = bin;
            let summary = self.summarise(builder, table, stack);
            if builder.admits(summary.filter_match)
                && let Some(named) = self.copy_stack(builder, stack)
            {
                builder.add_at(
                    Observation {
                        metric,
                        thread,
                        time,
                        spans: self.stacks.contexts.get(context),
                        amount,
                    },
                    named,
                );
                if summary.flaws.is_coarse {
                    builder.count_as_coarse(amount.samples);
                }
                on_added(bin, summary.flaws);
            }
        }
    }

    /// Fills `self.path`, and returns what `known` has for the ancestor at which that ends.
    fn climb<T>(&mut self, leaf: NodeId, known: impl Fn(NodeState) -> Option<T>) -> Option<T> {
        self.path.clear();
        self.stacks.tree.ancestry(leaf).find_map(|node| {
            let found = known(self.nodes[node]);
            self.path.extend(found.is_none().then_some(node));
            found
        })
    }

    fn summarise(
        &mut self,
        builder: &mut ProfileBuilder,
        table: &FrameTable,
        leaf: NodeId,
    ) -> Summary {
        let mut outer = self.climb(leaf, |state| state.summary);
        let nodes = self.stacks.tree.nodes();
        for position in 0..self.path.len() {
            self.adopt(builder, table, nodes[self.path[position]].item);
        }
        for &node in self.path.iter().rev() {
            let own = self.locations[nodes[node].item].summary;
            outer = Some(outer.map_or(own, |outer| Summary {
                filter_match: outer.filter_match.and(own.filter_match),
                flaws: outer.flaws.with_callee(own.flaws),
            }));
            self.nodes[node].summary = outer;
        }
        outer.unwrap_or_default()
    }

    fn copy_stack(&mut self, builder: &mut ProfileBuilder, leaf: NodeId) -> Option<NodeId> {
        let mut stack = self.climb(leaf, |state| state.stack);
        for &node in self.path.iter().rev() {
            let named = &self.locations[self.stacks.tree.nodes()[node].item];
            for &frame in self.frames[named.frames.start as usize..named.frames.end as usize]
                .iter()
                .rev()
            {
                if !stack.is_some_and(|caller| repeats_trampoline(builder.profile(), caller, frame))
                {
                    stack = Some(builder.stack(stack, frame));
                }
            }
            self.nodes[node].stack = stack;
        }
        stack
    }

    fn adopt(&mut self, builder: &mut ProfileBuilder, table: &FrameTable, id: LocationId) {
        let NamedLocation {
            frames,
            summary,
            is_adopted,
        } = &mut self.locations[id];
        if std::mem::replace(is_adopted, true) {
            return;
        }
        for frame in &mut self.frames[frames.start as usize..frames.end as usize] {
            let adopted = builder.adopt(table, *frame);
            summary.filter_match = summary.filter_match.and(adopted.filter_match);
            *frame = adopted.frame;
        }
    }
}

/// A trampoline builds two machine frames for one call, and a profile shows one.
fn repeats_trampoline(profile: &Profile, caller: NodeId, frame: FrameId) -> bool {
    profile.stacks.nodes()[caller].item == frame
        && profile.frames.symbol_of(frame).name.ends_with(NATIVE_MARK)
}

/// The locations that `bins` have, in the order in which they are quickest to name. The locations of one
/// method then come together, and a native function's last one tells the name of all the others.
fn locations_in_order(stacks: &Stacks, bins: &[Bin]) -> Vec<LocationId> {
    let nodes = stacks.tree.nodes();
    let mut has_samples: Table<NodeId, bool> = filled(nodes.len(), false);
    for bin in bins {
        has_samples[bin.key.stack] = true;
    }
    let mut is_needed: Table<LocationId, bool> = filled(stacks.locations.all.len(), false);
    for (id, node) in nodes.iter_enumerated().rev() {
        is_needed[node.item] |= has_samples[id];
        if let Some(parent) = node.parent {
            has_samples[parent] |= has_samples[id];
        }
    }

    let mut needed: Vec<_> = is_needed.keys().filter(|&id| is_needed[id]).collect();
    // The kernel's locations come last, since its symbols may still be on their way.
    needed.sort_by_cached_key(|&id| match stacks.locations.all[id].0 {
        Location::User {
            step: Step {
                site: Site::At(place),
                ..
            },
            ..
        } => Reverse(Some(place)),
        _ => Reverse(None),
    });
    needed
}

/// Adds the location's frames to `frames`, innermost first.
fn name_location(
    stacks: &Stacks,
    id: LocationId,
    map: &CodeMap,
    symbols: &mut Symbols,
    frames: &mut Vec<FrameId>,
) -> StackFlaws {
    let (location, time) = stacks.locations.all[id];
    let mut flaws = StackFlaws::default();
    match location {
        Location::Kernel(address) => frames.push(symbols.kernel_frame(address)),
        Location::Label(position) => {
            let label = String::from_utf8_lossy(&stacks.locations.labels[position]);
            let mut names = label.rsplit(HOLDER_SEPARATOR);
            frames.push(symbols.plain_frame(names.next().unwrap_or_default(), FrameKind::Label));
            let holders = names.take(LONGEST_HOLDER_PATH);
            frames.extend(holders.map(|holder| symbols.plain_frame(holder, FrameKind::Other)));
        }
        Location::Unknown => frames.push(symbols.plain_frame("[unknown]", FrameKind::Other)),
        Location::User {
            process,
            mut step,
            is_leaf,
        } => {
            if !is_leaf && symbols.returns_to_barrier(map, process, time, step) {
                step = Step::cut(Cut::Frozen);
            }
            if let Site::At(Place::Anonymous(gap)) = step.site {
                let pid = map.processes.get(process).pid;
                frames.push(
                    symbols
                        .frame_in_perf_map(map, pid, step.address, gap)
                        .unwrap_or_else(|| {
                            flaws.unnamed = Some(gap);
                            symbols.plain_frame("[unknown code]", FrameKind::Other)
                        }),
                );
            } else {
                symbols.name(map, step.site, frames);
            }
            match step.site {
                // A caller waits at a safepoint, so only a leaf can be misplaced.
                Site::At(Place::Code { id, .. }) if is_leaf => {
                    flaws.is_coarse = map
                        .code(id)
                        .compiled()
                        .is_some_and(|compiled| compiled.is_coarse);
                }
                Site::Cut(Cut::Frozen) => flaws.has_frozen_frames = true,
                Site::Cut(cut) => flaws.cut = Some(cut),
                _ => {}
            }
        }
    }
    flaws
}
