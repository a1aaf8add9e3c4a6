//! The stacks of a view by function, as graphs and tables of methods show them.

use super::names::FunctionId;
use super::sides::Weights;
use super::view::View;
use crate::base::table::{Table, filled};
use crate::model::profile::{Merged, NodeId, Tree};

/// The stacks of a view, with the frames of one function merged.
pub struct FunctionTree {
    pub tree: Tree<FunctionId>,
    /// The weight of the stacks that end at each node.
    pub own_weights: Table<NodeId, Weights>,
    /// For each node of the view's stacks, the node that it went into.
    pub new_nodes: Table<NodeId, NodeId>,
}

impl View {
    pub fn by_function(&self) -> FunctionTree {
        let Merged { tree, new_nodes } = self.stacks.merge(|frame| self.frames[frame].function);
        let mut own_weights = filled(tree.nodes().len(), Weights::default());
        for bin in &self.bins {
            own_weights[new_nodes[bin.stack]].add_to(bin.side, bin.amount.weight);
        }
        FunctionTree {
            tree,
            own_weights,
            new_nodes,
        }
    }
}

impl FunctionTree {
    /// The weight of the stacks that pass through each node.
    pub fn total_weights(&self) -> Table<NodeId, Weights> {
        let mut weights = self.own_weights.clone();
        self.tree.accumulate(&mut weights);
        weights
    }

    pub fn function_at(&self, node: NodeId) -> FunctionId {
        self.tree.nodes()[node].item
    }
}
