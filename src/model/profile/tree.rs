//! Stacks that share their outer frames.

use std::hash::Hash;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use crate::base::table::{Table, table_id};

table_id!(NodeId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node<Item> {
    /// `None` for a root.
    pub parent: Option<NodeId>,
    pub item: Item,
}

/// A prefix tree. Parents come before their children.
#[derive(Debug)]
pub struct Tree<Item> {
    nodes: Table<NodeId, Node<Item>>,
    /// Most nodes never get a second child, and so stay out of the hash table.
    first_children: Table<NodeId, Option<NodeId>>,
    other_children: FxHashMap<Node<Item>, NodeId>,
}

impl<Item> Default for Tree<Item> {
    fn default() -> Self {
        Self {
            nodes: Table::new(),
            first_children: Table::new(),
            other_children: FxHashMap::default(),
        }
    }
}

/// A tree whose items have been replaced, so that some of its nodes have become one.
pub struct Merged<Item> {
    pub tree: Tree<Item>,
    /// For each node of the original, the node that it went into.
    pub new_nodes: Table<NodeId, NodeId>,
}

impl<Item: Copy + Eq + Hash> Tree<Item> {
    pub fn nodes(&self) -> &Table<NodeId, Node<Item>> {
        &self.nodes
    }

    /// Adds the node unless it exists.
    pub fn child(&mut self, parent: Option<NodeId>, item: Item) -> NodeId {
        let node = Node { parent, item };
        let new = self.nodes.next_key();
        let found = match parent.map(|parent| &mut self.first_children[parent]) {
            Some(first @ None) => *first.insert(new),
            Some(Some(first)) if self.nodes[*first].item == item => *first,
            _ => *self.other_children.entry(node).or_insert(new),
        };
        if found == new {
            self.nodes.push(node);
            self.first_children.push(None);
        }
        found
    }

    /// Frees the memory that finding a child takes. [`Self::child`] must not be called after this.
    pub fn freeze(&mut self) {
        self.first_children = Table::new();
        self.other_children = FxHashMap::default();
        self.nodes.shrink_to_fit();
    }

    /// `node` and its ancestors, up to its root.
    pub fn ancestry(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    pub fn merge<New: Copy + Eq + Hash>(&self, replace: impl Fn(Item) -> New) -> Merged<New> {
        let mut tree = Tree::default();
        let mut new_nodes = Table::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let parent = node.parent.map(|parent| new_nodes[parent]);
            new_nodes.push(tree.child(parent, replace(node.item)));
        }
        Merged { tree, new_nodes }
    }

    /// Turns each node's own amount into that of its whole subtree.
    pub fn accumulate<T: Copy + AddAssign>(&self, amounts: &mut Table<NodeId, T>) {
        for (id, node) in self.nodes.iter_enumerated().rev() {
            if let Some(parent) = node.parent {
                let amount = amounts[id];
                amounts[parent] += amount;
            }
        }
    }
}

/// A tree's nodes by parent, for walking down it.
pub struct Children {
    /// All nodes, with siblings next to each other.
    nodes: Vec<NodeId>,
    /// Where in `nodes` each family starts, and then where the last one ends.
    starts: Vec<u32>,
}

/// The roots are family 0, and the children of each node follow in the order of the nodes.
fn family_of(parent: Option<NodeId>) -> usize {
    parent.map_or(0, |parent| usize::from(parent) + 1)
}

impl Children {
    /// Siblings are ordered by the `key` of their items.
    pub fn of<Item, Key: Ord>(tree: &Tree<Item>, key: impl Fn(&Item) -> Key) -> Self {
        // This is a counting sort by family. Each start begins as its family's end.
        let families = tree.nodes.len() + 1;
        let mut starts = vec![0; families + 1];
        for node in &tree.nodes {
            starts[family_of(node.parent)] += 1;
        }
        for family in 1..starts.len() {
            starts[family] += starts[family - 1];
        }
        let mut nodes: Vec<_> = tree.nodes.keys().collect();
        for (id, node) in tree.nodes.iter_enumerated() {
            let start = &mut starts[family_of(node.parent)];
            *start -= 1;
            nodes[*start as usize] = id;
        }

        for bounds in starts.windows(2) {
            let siblings = &mut nodes[bounds[0] as usize..bounds[1] as usize];
            siblings.sort_unstable_by_key(|&id| key(&tree.nodes[id].item));
        }
        Self { nodes, starts }
    }

    /// `None` stands for the parent of the roots.
    pub fn below(&self, parent: Option<NodeId>) -> std::slice::Iter<'_, NodeId> {
        let family = family_of(parent);
        self.nodes[self.starts[family] as usize..self.starts[family + 1] as usize].iter()
    }

    /// Each node, before its children and after those of its elder siblings.
    pub fn depth_first(&self) -> impl Iterator<Item = Visit> {
        let mut path = vec![self.below(None)];
        std::iter::from_fn(move || {
            loop {
                if let Some(&node) = path.last_mut()?.next() {
                    let depth = path.len() - 1;
                    path.push(self.below(Some(node)));
                    return Some(Visit { node, depth });
                }
                path.pop();
            }
        })
    }
}

#[derive(Clone, Copy)]
pub struct Visit {
    pub node: NodeId,
    /// 0 for a root.
    pub depth: usize,
}
