//! The stacks that have samples, in the order of a depth-first walk. `stack-tree.js` says what the
//! columns mean.

use serde::Serialize;

use super::packed::Packed;
use crate::base::table::{Table, filled};
use crate::model::profile::{Node, NodeId};

#[derive(Default, Serialize)]
pub struct StackColumns {
    length: Packed,
    shared: Packed,
    frame: Packed,
    /// The row of the stack that ends at each sampled node.
    #[serde(skip)]
    rows: Table<NodeId, Option<u32>>,
}

impl StackColumns {
    pub fn new<Frame: Copy + Into<usize>>(
        nodes: &Table<NodeId, Node<Frame>>,
        sampled: impl Iterator<Item = NodeId>,
    ) -> Self {
        let mut columns = Self {
            rows: filled(nodes.len(), None),
            ..Self::default()
        };
        for node in sampled {
            columns.rows[node] = Some(0);
        }
        let links = Links::between(nodes, |node| columns.rows[node].is_some());

        let mut shared = 0;
        let mut pending = Vec::from_iter(links.first_root.map(|root| (root, 0)));
        while let Some((node, depth)) = pending.pop() {
            pending.extend(links.next_sibling[node].map(|sibling| (sibling, depth)));
            pending.extend(links.first_child[node].map(|child| (child, depth + 1)));

            shared = depth.min(shared);
            columns.frame.push(nodes[node].item.into() as u64);
            if let Some(row) = &mut columns.rows[node] {
                *row = columns.length.len() as u32;
                columns.length.push(depth + 1);
                columns.shared.push(shared);
                shared = depth + 1;
            }
        }
        columns
    }

    /// The row of the stack that ends at one of the sampled nodes.
    pub fn row_of(&self, node: NodeId) -> u64 {
        self.rows[node].unwrap_or_default().into()
    }
}

/// Links to children and siblings, for a tree whose nodes know only their parents.
struct Links {
    first_root: Option<NodeId>,
    first_child: Table<NodeId, Option<NodeId>>,
    next_sibling: Table<NodeId, Option<NodeId>>,
}

impl Links {
    /// Leaves out the nodes that lead to no sample.
    fn between<Frame>(
        nodes: &Table<NodeId, Node<Frame>>,
        is_sampled: impl Fn(NodeId) -> bool,
    ) -> Self {
        let mut links = Self {
            first_root: None,
            first_child: filled(nodes.len(), None),
            next_sibling: filled(nodes.len(), None),
        };
        // Children come after their parents, so in reverse a node's children are linked before it.
        for (id, node) in nodes.iter_enumerated().rev() {
            if !is_sampled(id) && links.first_child[id].is_none() {
                continue;
            }
            let first = match node.parent {
                Some(parent) => &mut links.first_child[parent],
                None => &mut links.first_root,
            };
            links.next_sibling[id] = first.replace(id);
        }
        links
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, to_value};

    use super::*;
    use crate::model::profile::Tree;

    #[test]
    fn each_stack_stores_only_what_the_one_before_it_lacks() {
        let mut tree = Tree::<usize>::default();
        let mut add = |frames: &[usize]| {
            let step = |parent, &frame| Some(tree.child(parent, frame));
            frames.iter().fold(None, step).unwrap()
        };
        let sampled = [add(&[1, 2, 3]), add(&[7]), add(&[1, 4, 5]), add(&[1, 2])];
        add(&[1, 2, 9]);

        let columns = StackColumns::new(tree.nodes(), sampled.into_iter());
        assert_eq!(sampled.map(|node| columns.row_of(node)), [1, 3, 2, 0]);
        let packed = |numbers: &[u64]| Packed::of(numbers, |&number| number);
        let expected = json!({
            "length": packed(&[2, 3, 3, 1]),
            "shared": packed(&[0, 2, 1, 0]),
            "frame": packed(&[1, 2, 3, 4, 5, 7]),
        });
        assert_eq!(to_value(&columns).unwrap(), expected);
    }
}
