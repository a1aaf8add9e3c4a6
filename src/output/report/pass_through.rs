//! Finding the methods that only pass their time on, as the layers of a framework do.

use rustc_hash::{FxHashMap, FxHashSet};

use super::methods::MethodRow;
use super::names::FunctionId;
use super::sides::percent;
use super::view::View;
use crate::base::table::filled;
use crate::model::profile::NodeId;

/// A method passes through if one callee has this percentage of its total, and the callee has this
/// percentage of its own total from that method.
const NEARLY_ALL: f64 = 95.0;

/// The names of those among `methods` whose row would repeat that of a callee. The last method of
/// a chain is not among them.
pub fn passing_through<'a>(view: &'a View, methods: &[MethodRow]) -> FxHashSet<&'a str> {
    let by_name = methods
        .iter()
        .map(|row| (row.name, row.total.weights.first));
    let by_name = FxHashMap::from_iter(by_name);
    let name_of = |function: FunctionId| &*view.functions[function].name;
    let totals = Vec::from_iter(view.functions.keys().map(|id| by_name.get(name_of(id))));
    let total_of = |function: FunctionId| totals[usize::from(function)].copied();

    let mut weights = filled::<NodeId, u64>(view.stacks.nodes().len(), 0);
    for bin in &view.bins {
        weights[bin.stack] += bin.amount.weight;
    }
    // Only a method's innermost call in a stack counts, or the methods of a recursion would all
    // pass through to each other.
    let mut last_stack = filled::<FunctionId, _>(view.functions.len(), None);
    let mut calls = FxHashMap::<_, u64>::default();
    for (leaf, &weight) in weights.iter_enumerated().filter(|(_, weight)| **weight > 0) {
        let mut callee = None;
        for caller in view.frames_of(leaf).map(|frame| frame.function) {
            let Some(total) = total_of(caller) else {
                continue;
            };
            let is_innermost = last_stack[caller].replace(leaf) != Some(leaf);
            if let Some((callee, its_total)) = callee.replace((caller, total))
                && is_innermost
            {
                let larger_total = total.max(its_total);
                *calls.entry((caller, callee, larger_total)).or_default() += weight;
            }
        }
    }
    calls.retain(|&(.., larger_total), weight| percent(*weight, larger_total) >= NEARLY_ALL);
    calls.keys().map(|&(caller, ..)| name_of(caller)).collect()
}
