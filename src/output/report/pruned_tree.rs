//! The widest branches of a view's stacks, as the rows of a tree in text. It serves for calls, and
//! for the paths to live objects.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::names::FunctionId;
use super::sides::percent;
use super::view::View;
use crate::base::table::{Table, filled};
use crate::hotspot::names::library_of_method;
use crate::model::profile::{Amount, Children, NodeId, Relation, Tree};
use crate::model::{FrameId, FrameKind, JavaMetric};

/// The percentages below which a branch is left out. Each is tried until the tree is short enough.
const THRESHOLDS: [f64; 8] = [1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 20.0, 35.0];

/// A tree is short enough with this many rows for each that a table may have.
const LENGTH_IN_TABLES: usize = 3;

/// A folded chain keeps its first frame, and this many at its end.
const KEPT_AT_END: usize = 2;
const FEWEST_FOLDED: usize = 3;

pub struct PrunedTree {
    /// Each branch comes before its own branches, and the widest first.
    pub rows: Vec<Row>,
    /// Branches with less than this percentage are left out.
    pub threshold: f64,
}

pub struct Row {
    /// With the indentation of its depth.
    pub name: String,
    pub total: Amount,
    /// The weight of the stacks that end here.
    pub own: u64,
}

/// Which chains of frames without a side branch are shortened.
#[derive(Clone, Copy, PartialEq)]
enum Folding {
    None,
    WithinLibrary,
    All,
}

impl PrunedTree {
    /// No row has more than `rows` branches. A view of callers starts at the method and goes outwards.
    pub fn of(view: &View, rows: usize) -> Self {
        let callers = view.is_focused_on(Relation::Callers).then(|| invert(view));
        let (tree, own) = match &callers {
            Some((tree, own)) => (tree, own.clone()),
            None => (&view.stacks, own_amounts(view)),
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
            _ => (Folding::WithinLibrary, Folding::All),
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
    /// 0 if the line is unknown, or if the nodes have several.
    line: u32,
    nodes: Vec<NodeId>,
    total: Amount,
}

impl Pruner<'_> {
    fn prune(&self, threshold: f64, folding: Folding) -> PrunedTree {
        let mut rows = Vec::new();
        let roots = self.branches(self.children.below(None), threshold);
        let mut waiting = Vec::from_iter(roots.into_iter().rev().map(|root| (0, root)));
        while let Some((depth, start)) = waiting.pop() {
            let mut chain = vec![start];
            let fork = loop {
                let nodes = chain.last().into_iter().flat_map(|last| &last.nodes);
                let below = nodes.flat_map(|&node| self.children.below(Some(node)));
                match <[Branch; 1]>::try_from(self.branches(below, threshold)) {
                    Ok([only]) => chain.push(only),
                    Err(branches) => break branches,
                }
            };
            let shown = self.rows_of(&chain, folding);
            let next_depth = depth + shown.len();
            for (depth, mut row) in (depth..).zip(shown) {
                row.name.insert_str(0, &"  ".repeat(depth));
                rows.push(row);
            }
            waiting.extend(fork.into_iter().rev().map(|branch| (next_depth, branch)));
        }
        PrunedTree { rows, threshold }
    }

    /// The wide branches among `nodes`, the widest first. The narrow lines of a function make one
    /// branch, so that a method with many lines does not vanish.
    fn branches<'a>(&self, nodes: impl Iterator<Item = &'a NodeId>, threshold: f64) -> Vec<Branch> {
        let is_wide = |branch: &Branch| percent(branch.total.weight, self.whole) >= threshold;
        let mut by_line = BTreeMap::new();
        for &node in nodes.filter(|&&node| self.totals[node].weight > 0) {
            let frame = self.view.frames[self.tree.nodes()[node].item];
            let branch = Branch {
                function: frame.function,
                line: frame.line,
                nodes: vec![node],
                total: self.totals[node],
            };
            branch.add_to(&mut by_line);
        }
        let mut merged = BTreeMap::new();
        for mut branch in by_line.into_values() {
            if !is_wide(&branch) {
                branch.line = 0;
            }
            branch.add_to(&mut merged);
        }
        let mut branches = Vec::from_iter(merged.into_values().filter(is_wide));
        branches.sort_by_key(|branch| (Reverse(branch.total.weight), self.name_of(branch)));
        branches.truncate(self.most_branches);
        branches
    }

    fn name_of(&self, branch: &Branch) -> &str {
        &self.view.functions[branch.function].name
    }

    /// Each branch of `chain` is the only one of the branch before it.
    fn rows_of(&self, mut chain: &[Branch], folding: Folding) -> Vec<Row> {
        let mut rows = Vec::new();
        while !chain.is_empty() {
            let length = match folding {
                Folding::None => 1,
                Folding::WithinLibrary => self.length_of_first_library(chain),
                Folding::All => chain.len(),
            };
            let (part, rest) = chain.split_at(length);
            let folded = &part[1..part.len().saturating_sub(KEPT_AT_END).max(1)];
            let mut shown = &part[1..];
            rows.push(self.row_of(&part[0]));
            if folded.len() >= FEWEST_FOLDED {
                rows.push(Row {
                    name: format!("[{} more frames]", folded.len()),
                    total: folded[0].total,
                    own: folded.iter().map(|branch| self.own_weight(branch)).sum(),
                });
                shown = &shown[folded.len()..];
            }
            rows.extend(shown.iter().map(|branch| self.row_of(branch)));
            chain = rest;
        }
        rows
    }

    /// The JDK and native code count towards the library that has called them.
    fn length_of_first_library(&self, chain: &[Branch]) -> usize {
        let library_of = |branch| library_of_method(self.name_of(branch));
        let first = library_of(&chain[0]);
        let is_other = |branch| library_of(branch).is_some_and(|library| Some(library) != first);
        chain.iter().position(is_other).unwrap_or(chain.len())
    }

    fn own_weight(&self, branch: &Branch) -> u64 {
        branch.nodes.iter().map(|&node| self.own[node].weight).sum()
    }

    fn row_of(&self, branch: &Branch) -> Row {
        let mut name = self.name_of(branch).to_owned();
        if branch.line != 0 {
            // As in every report, the line comes before the frame's kind.
            let (bare, _) = FrameKind::strip_suffix(&name);
            name.insert_str(bare.len(), &format!(":{}", branch.line));
        }
        Row {
            name,
            total: branch.total,
            own: self.own_weight(branch),
        }
    }
}

impl Branch {
    fn add_to(self, branches: &mut BTreeMap<(FunctionId, u32), Self>) {
        let key = (self.function, self.line);
        if let Some(known) = branches.get_mut(&key) {
            known.nodes.extend(self.nodes);
            known.total += self.total;
        } else {
            branches.insert(key, self);
        }
    }
}
