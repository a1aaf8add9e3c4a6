//! The widest branches of a view's stacks, as the rows of a tree in text. It serves for calls, and
//! for the paths to live objects.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::names::{FunctionId, ShownFrame, ShownFunction};
use super::sides::percent;
use super::view::View;
use crate::base::table::{Table, filled};
use crate::hotspot::names::class_of_method;
use crate::model::profile::{Amount, Children, NodeId, Relation, Tree};
use crate::model::{FrameId, FrameKind, JavaMetric};

/// The percentages below which a branch is left out. Each is tried until the tree is short enough.
const THRESHOLDS: [f64; 8] = [1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 20.0, 35.0];

/// A tree is short enough with this many rows for each that a table may have.
const LENGTH_IN_TABLES: usize = 3;

/// In a chain, a library with more frames than this in a row shows only its first and its last.
const MOST_FRAMES_OF_LIBRARY: usize = 6;

/// A row shows the lines that have this percentage of it.
const SMALLEST_LINE: f64 = 10.0;
const MOST_LINES: usize = 3;

pub struct PrunedTree {
    /// Each branch comes before its own branches, and the widest first.
    pub rows: Vec<Row>,
    /// Branches with less than this percentage are left out.
    pub threshold: f64,
}

pub struct Row {
    /// With what shows its place in the tree.
    pub name: String,
    pub total: Amount,
    /// The weight of the stacks that end here.
    pub own: u64,
}

/// Which frames of a *chain* are shown. In a chain, each frame is the only branch of the one before.
#[derive(Clone, Copy, PartialEq)]
enum Folding {
    /// All, each indented further.
    None,
    /// Its ends, and where it goes from one library to another.
    WithinLibraries,
    /// Only its ends.
    All,
}

impl PrunedTree {
    /// No row has more than `rows` branches. A view of callers starts at the method and goes outwards.
    pub fn of(view: &View, rows: usize) -> Self {
        let callers;
        let (tree, own) = if view.is_focused_on(Relation::Callers) {
            let own;
            (callers, own) = invert(view);
            (&callers, own)
        } else {
            (&view.stacks, own_amounts(view))
        };
        let mut totals = own.clone();
        tree.accumulate(&mut totals);
        let pruner = Pruner {
            view,
            tree,
            children: Children::of(tree, |_| ()),
            own,
            totals,
            whole: view.total_weights().first,
            most_branches: rows,
        };

        // Every holder in a path matters, and paths are short.
        let (first, last) = match view.java_metric() {
            Some(JavaMetric::HeapHolders) => (Folding::None, Folding::None),
            _ => (Folding::WithinLibraries, Folding::All),
        };
        let gentle = THRESHOLDS.into_iter().filter(|&threshold| threshold <= 5.0);
        let attempts = (gentle.map(|threshold| (threshold, first)))
            .chain(THRESHOLDS.map(|threshold| (threshold, last)));
        let mut pruned = None;
        for (threshold, folding) in attempts {
            let attempt = pruned.insert(pruner.prune(threshold, folding));
            if attempt.rows.len() <= rows.saturating_mul(LENGTH_IN_TABLES) {
                break;
            }
        }
        pruned.expect("there are attempts")
    }
}

fn own_amounts(view: &View) -> Table<NodeId, Amount> {
    let mut amounts = filled(view.stacks.nodes().len(), Amount::default());
    for bin in &view.bins {
        amounts[bin.stack] += bin.amount;
    }
    amounts
}

/// The stacks from their leaves to their roots, without labels, and the amount that ends at each node.
fn invert(view: &View) -> (Tree<FrameId>, Table<NodeId, Amount>) {
    let mut tree = Tree::default();
    let mut amounts = Table::new();
    for (leaf, &amount) in own_amounts(view).iter_enumerated() {
        if amount.weight == 0 {
            continue;
        }
        let nodes = view.stacks.ancestry(leaf);
        let frames = nodes.map(|node| view.stacks.nodes()[node].item);
        let root = frames
            .filter(|&frame| view.frames[frame].kind != FrameKind::Label)
            .fold(None, |callee, frame| Some(tree.child(callee, frame)));
        amounts.resize(tree.nodes().len(), Amount::default());
        if let Some(root) = root {
            amounts[root] += amount;
        }
    }
    (tree, amounts)
}

struct Pruner<'a> {
    view: &'a View,
    tree: &'a Tree<FrameId>,
    children: Children,
    own: Table<NodeId, Amount>,
    totals: Table<NodeId, Amount>,
    whole: u64,
    most_branches: usize,
}

/// The nodes of one function that become one row.
struct Branch {
    function: FunctionId,
    nodes: Vec<NodeId>,
    total: Amount,
    own: u64,
}

/// A chain that is still to be written.
struct Pending {
    start: Branch,
    /// What its first row starts with, and what the others do.
    first_margin: String,
    margin: String,
}

impl Pruner<'_> {
    fn prune(&self, threshold: f64, folding: Folding) -> PrunedTree {
        let mut rows = Vec::new();
        let roots = self.branches(self.children.below(None), threshold);
        let mut pending = Vec::from_iter(fork(roots, "", folding));
        while let Some(next) = pending.pop() {
            let mut chain = vec![next.start];
            let branches = loop {
                let nodes = chain.last().into_iter().flat_map(|last| &last.nodes);
                let below = nodes.flat_map(|&node| self.children.below(Some(node)));
                match <[Branch; 1]>::try_from(self.branches(below, threshold)) {
                    Ok([only]) => chain.push(only),
                    Err(branches) => break branches,
                }
            };
            let (mut margin, mut first_margin) = (next.margin, Some(next.first_margin));
            for mut row in self.rows_of(&chain, threshold, folding) {
                let start = first_margin.take();
                row.name.insert_str(0, start.as_ref().unwrap_or(&margin));
                rows.push(row);
                if folding == Folding::None {
                    margin += "  ";
                }
            }
            pending.extend(fork(branches, &margin, folding));
        }
        PrunedTree { rows, threshold }
    }

    fn is_wide(&self, weight: u64, threshold: f64) -> bool {
        percent(weight, self.whole) >= threshold
    }

    fn frame_at(&self, node: NodeId) -> ShownFrame {
        self.view.frames[self.tree.nodes()[node].item]
    }

    fn function_of(&self, branch: &Branch) -> &ShownFunction {
        &self.view.functions[branch.function]
    }

    /// The wide branches among `nodes`, the widest first.
    fn branches<'a>(&self, nodes: impl Iterator<Item = &'a NodeId>, threshold: f64) -> Vec<Branch> {
        let mut by_function = FxHashMap::default();
        for &node in nodes {
            let function = self.frame_at(node).function;
            let branch = by_function.entry(function).or_insert_with(|| Branch {
                function,
                nodes: Vec::new(),
                total: Amount::default(),
                own: 0,
            });
            branch.nodes.push(node);
            branch.total += self.totals[node];
            branch.own += self.own[node].weight;
        }
        let mut branches = Vec::from_iter(by_function.into_values());
        branches.retain(|branch| self.is_wide(branch.total.weight, threshold));
        branches
            .sort_by_key(|branch| (Reverse(branch.total.weight), &self.function_of(branch).name));
        branches.truncate(self.most_branches);
        branches
    }

    fn rows_of(&self, chain: &[Branch], threshold: f64, folding: Folding) -> Vec<Row> {
        let mut is_shown = match folding {
            Folding::WithinLibraries => self.edges_of_libraries(chain),
            _ => vec![folding == Folding::None; chain.len()],
        };
        // A tree of callers must show the direct one.
        let kept_at_start = 1 + usize::from(self.view.is_focused_on(Relation::Callers));
        for (position, branch) in chain.iter().enumerate() {
            // The last frame may be a label, which says little without its method.
            let is_at_end = position < kept_at_start || position + 2 >= chain.len();
            is_shown[position] |= is_at_end || self.is_wide(branch.own, threshold);
        }

        let mut rows = Vec::new();
        let mut rest = chain;
        for run in is_shown.chunk_by(bool::eq) {
            let part;
            (part, rest) = rest.split_at(run.len());
            if let [false, _, ..] = run {
                rows.push(Row {
                    name: format!("[{} more frames]", part.len()),
                    total: part[0].total,
                    own: part.iter().map(|branch| branch.own).sum(),
                });
            } else {
                rows.extend(part.iter().map(|branch| self.row_of(branch)));
            }
        }
        rows
    }

    /// For each frame of a chain, whether it tells which library runs. Of the JDK and of native
    /// code, only the call does with which the last library leaves its own code.
    fn edges_of_libraries(&self, chain: &[Branch]) -> Vec<bool> {
        let libraries = chain
            .iter()
            .map(|branch| self.function_of(branch).library());
        let positions = libraries.enumerate();
        let positions = Vec::from_iter(positions.filter_map(|(at, library)| Some((at, library?))));
        let mut is_edge = vec![false; chain.len()];
        for run in positions.chunk_by(|a, b| a.1 == b.1) {
            for (index, &(position, _)) in run.iter().enumerate() {
                is_edge[position] =
                    run.len() <= MOST_FRAMES_OF_LIBRARY || index == 0 || index + 1 == run.len();
            }
        }
        let is_java = |branch: &Branch| self.frame_at(branch.nodes[0]).kind.is_java();
        let after_libraries = positions.last().map(|&(position, _)| position + 1);
        let entry = after_libraries.or_else(|| chain.iter().position(is_java));
        if let Some(is_edge) = entry.and_then(|position| is_edge.get_mut(position)) {
            *is_edge = true;
        }
        is_edge
    }

    /// Lines tell overloads apart, and take far less room than parameters.
    fn row_of(&self, branch: &Branch) -> Row {
        let whole_name = &self.function_of(branch).name;
        let (mut name, _) = FrameKind::strip_suffix(whole_name);
        let kind = &whole_name[name.len()..];
        let lines = self.hot_lines(branch);
        if !lines.is_empty() && name.ends_with(')') && class_of_method(name).is_some() {
            name = name.split_once('(').map_or(name, |(start, _)| start);
        }
        let colon = if lines.is_empty() { "" } else { ":" };
        Row {
            name: format!("{name}{colon}{}{kind}", lines.join(",")),
            total: branch.total,
            own: branch.own,
        }
    }

    /// The hottest first.
    fn hot_lines(&self, branch: &Branch) -> Vec<String> {
        let mut weights = FxHashMap::<u32, u64>::default();
        for &node in &branch.nodes {
            *weights.entry(self.frame_at(node).line).or_default() += self.totals[node].weight;
        }
        let mut lines = Vec::from_iter(weights.into_iter().filter(|&(line, _)| line != 0));
        lines.sort_by_key(|&(line, weight)| (Reverse(weight), line));
        let is_hot =
            |&(_, weight): &(u32, u64)| percent(weight, branch.total.weight) >= SMALLEST_LINE;
        let hot = lines.into_iter().take(MOST_LINES).take_while(is_hot);
        hot.map(|(line, _)| line.to_string()).collect()
    }
}

/// The chains that start at `branches`, the last first.
fn fork(branches: Vec<Branch>, margin: &str, folding: Folding) -> impl Iterator<Item = Pending> {
    let is_drawn = folding != Folding::None && branches.len() > 1;
    let last_first = branches.into_iter().rev().enumerate();
    last_first.map(move |(from_end, start)| {
        let (first, other) = match from_end {
            _ if !is_drawn => ("", ""),
            0 => ("└─ ", "   "),
            _ => ("├─ ", "│  "),
        };
        Pending {
            start,
            first_margin: format!("{margin}{first}"),
            margin: format!("{margin}{other}"),
        }
    })
}
