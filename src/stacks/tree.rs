//! Stacks that share their outer frames.

use rustc_hash::FxHashMap;

/// The parent of a root.
pub const NO_NODE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub parent: u32,
    pub item: u32,
}

/// A prefix tree. Parents come before their children.
#[derive(Debug, Default)]
pub struct Tree {
    nodes: Vec<Node>,
    /// Each node's first child. Most nodes never get another, and so stay out of the hash table.
    first_child: Vec<u32>,
    other_children: FxHashMap<(u32, u32), u32>,
}

impl Tree {
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Adds the node unless it exists.
    pub fn child(&mut self, parent: u32, item: u32) -> u32 {
        let new = self.nodes.len() as u32;
        let node = match self.first_child.get_mut(parent as usize) {
            Some(first) if *first == NO_NODE => {
                *first = new;
                new
            }
            Some(first) if self.nodes[*first as usize].item == item => *first,
            _ => *self.other_children.entry((parent, item)).or_insert(new),
        };
        if node == new {
            self.nodes.push(Node { parent, item });
            self.first_child.push(NO_NODE);
        }
        node
    }

    /// The items from `node` up to its root.
    pub fn ancestry(&self, node: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(self.nodes.get(node as usize), |node| {
            self.nodes.get(node.parent as usize)
        })
        .map(|node| node.item)
    }

    /// The tree in which items are replaced by `merge`, and each of this tree's nodes in it.
    pub fn merged(&self, merge: impl Fn(u32) -> u32) -> (Self, Vec<u32>) {
        let (mut tree, mut places) = (Self::default(), Vec::with_capacity(self.nodes.len()));
        for node in &self.nodes {
            places.push(tree.child(
                places.get(node.parent as usize).copied().unwrap_or(NO_NODE),
                merge(node.item),
            ));
        }
        (tree, places)
    }

    /// Turns each node's own amount into that of its whole subtree.
    pub fn accumulate<T: Copy>(&self, amounts: &mut [T], add: impl Fn(T, T) -> T) {
        for (position, node) in self
            .nodes
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, node)| node.parent != NO_NODE)
        {
            amounts[node.parent as usize] = add(amounts[node.parent as usize], amounts[position]);
        }
    }
}

/// A tree's nodes by parent, for walking down it.
pub struct Children {
    /// Where each node's children start in `nodes`. The roots come last.
    starts: Vec<u32>,
    nodes: Vec<u32>,
}

impl Children {
    /// Siblings are ordered by the `key` of their items.
    pub fn of<K: Ord>(tree: &Tree, key: impl Fn(u32) -> K) -> Self {
        let count = tree.nodes.len();
        let group = |node: &Node| (node.parent as usize).min(count);
        let mut starts = vec![0; count + 2];
        tree.nodes.iter().for_each(|node| starts[group(node)] += 1);
        (1..starts.len()).for_each(|position| starts[position] += starts[position - 1]);
        let mut nodes = vec![0; count];
        for (position, node) in tree.nodes.iter().enumerate() {
            starts[group(node)] -= 1;
            nodes[starts[group(node)] as usize] = position as u32;
        }
        for bounds in starts.windows(2) {
            nodes[bounds[0] as usize..bounds[1] as usize]
                .sort_unstable_by_key(|&node| key(tree.nodes[node as usize].item));
        }
        Self { starts, nodes }
    }

    /// Visits nodes depth first with their depth. `visit` says whether to go on into a node's
    /// children.
    pub fn walk<E>(&self, mut visit: impl FnMut(u32, usize) -> Result<bool, E>) -> Result<(), E> {
        let of = |group: usize| {
            self.nodes[self.starts[group] as usize..self.starts[group + 1] as usize].iter()
        };
        let mut path = vec![of(self.nodes.len())];
        while let Some(siblings) = path.last_mut() {
            match siblings.next() {
                Some(&node) if visit(node, path.len() - 1)? => path.push(of(node as usize)),
                Some(_) => {}
                None => _ = path.pop(),
            }
        }
        Ok(())
    }
}
