//! Turning a tree of unnamed stacks into a profile's, with each location and each node named once.

use std::ops::Range;

use super::sample_tree::{Location, LocationId, Stacks};
use super::tally::StackFlaws;
use crate::analysis::codemap::{CodeMap, Place};
use crate::analysis::symbols::Symbols;
use crate::analysis::unwind::{Site, Step};
use crate::base::table::{Table, filled};
use crate::hotspot::names::NATIVE_MARK;
use crate::model::profile::{
    Amount, BinKey, NodeId, Observation, Profile, ProfileBuilder, Verdict,
};
use crate::model::{Cut, FrameId, FrameKind};

#[derive(Clone)]
struct NamedLocation {
    /// Its part of [`TreeNamer::frames`], innermost first.
    frames: Range<u32>,
    summary: Summary,
}

/// What the filter and the warnings need to know of a location, or of a whole stack.
#[derive(Clone, Copy, Default)]
struct Summary {
    verdict: Verdict,
    flaws: StackFlaws,
}

#[derive(Clone, Copy, Default)]
struct NodeState {
    /// That of the stack from the root to the node.
    summary: Option<Summary>,
    /// That stack in the profile, once a sample that the filter admits has passed through it.
    stack: Option<NodeId>,
}

pub struct TreeNamer<'a> {
    stacks: &'a Stacks,
    map: &'a CodeMap,
    symbols: &'a mut Symbols,
    locations: Table<LocationId, Option<NamedLocation>>,
    /// The profile's frames for all named locations.
    frames: Vec<FrameId>,
    nodes: Table<NodeId, NodeState>,
    /// The ancestors of the current node that are still to be done, innermost first.
    path: Vec<NodeId>,
}

impl<'a> TreeNamer<'a> {
    pub fn new(stacks: &'a Stacks, map: &'a CodeMap, symbols: &'a mut Symbols) -> Self {
        Self {
            stacks,
            map,
            symbols,
            locations: filled(stacks.locations.len(), None),
            frames: Vec::new(),
            nodes: filled(stacks.tree.nodes().len(), NodeState::default()),
            path: Vec::new(),
        }
    }

    /// Adds a bin of the unnamed tree to the profile. `None` if the profile's filter leaves it out.
    pub fn add(
        &mut self,
        builder: &mut ProfileBuilder,
        key: BinKey,
        amount: Amount,
    ) -> Option<StackFlaws> {
        let BinKey {
            metric,
            thread,
            stack,
            time,
        } = key;
        if !builder.wants_thread(thread) {
            return None;
        }
        let summary = self.summarise(builder, stack);
        if !builder.admits(summary.verdict) {
            return None;
        }
        let named = self.copy_stack(builder, stack)?;
        builder.add_at(
            Observation {
                metric,
                thread,
                time,
                amount,
            },
            named,
        );
        Some(summary.flaws)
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

    fn summarise(&mut self, builder: &mut ProfileBuilder, leaf: NodeId) -> Summary {
        let mut outer = self.climb(leaf, |state| state.summary);
        let nodes = self.stacks.tree.nodes();
        for position in 0..self.path.len() {
            let id = nodes[self.path[position]].item;
            if self.locations[id].is_none() {
                self.locations[id] = Some(self.name(builder, id));
            }
        }
        for &node in self.path.iter().rev() {
            let named = self.locations[nodes[node].item].as_ref();
            let own = named.map(|named| named.summary).unwrap_or_default();
            outer = Some(outer.map_or(own, |outer| Summary {
                verdict: outer.verdict.and(own.verdict),
                flaws: outer.flaws.with_callee(own.flaws),
            }));
            self.nodes[node].summary = outer;
        }
        outer.unwrap_or_default()
    }

    fn copy_stack(&mut self, builder: &mut ProfileBuilder, leaf: NodeId) -> Option<NodeId> {
        let mut stack = self.climb(leaf, |state| state.stack);
        for &node in self.path.iter().rev() {
            let named = self.locations[self.stacks.tree.nodes()[node].item].as_ref()?;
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

    fn name(&mut self, builder: &mut ProfileBuilder, id: LocationId) -> NamedLocation {
        let start = self.frames.len();
        let mut summary = Summary {
            flaws: self.push_frames(id),
            ..Summary::default()
        };
        let table = self.symbols.table();
        for frame in &mut self.frames[start..] {
            summary.flaws.has_java |= table.frames()[*frame].kind.is_java();
            let adopted = builder.adopt(table, *frame);
            summary.verdict = summary.verdict.and(adopted.verdict);
            *frame = adopted.frame;
        }
        NamedLocation {
            frames: start as u32..self.frames.len() as u32,
            summary,
        }
    }

    /// Adds the location's frames to `self.frames`, by their ids in the table of the symbols.
    fn push_frames(&mut self, id: LocationId) -> StackFlaws {
        let Self {
            map,
            symbols,
            frames,
            ..
        } = self;
        let (location, time) = self.stacks.location(id);
        let mut flaws = StackFlaws::default();
        match location {
            Location::Kernel(address) => frames.push(symbols.kernel_frame(address)),
            Location::Label(position) => {
                let label = String::from_utf8_lossy(&self.stacks.labels[position]);
                frames.push(symbols.plain_frame(&label, FrameKind::Label));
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
                            .frame_in_perf_map(pid, step.address, gap)
                            .unwrap_or_else(|| {
                                flaws.unnamed = Some(gap);
                                symbols.plain_frame("[unknown code]", FrameKind::Other)
                            }),
                    );
                } else {
                    symbols.name(map, step.site, frames);
                }
                match step.site {
                    Site::Cut(Cut::Frozen) => flaws.has_frozen_frames = true,
                    Site::Cut(cut) => flaws.cut = Some(cut),
                    _ => {}
                }
            }
        }
        flaws
    }
}

/// A trampoline builds two machine frames for one call, and a profile shows one.
fn repeats_trampoline(profile: &Profile, caller: NodeId, frame: FrameId) -> bool {
    profile.stacks.nodes()[caller].item == frame
        && profile.frames.symbol_of(frame).name.ends_with(NATIVE_MARK)
}
