//! The paths to live objects as a tree in text, the widest branch first.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::sides::percent;
use super::summary::Part;
use super::view::View;
use crate::model::profile::Amount;

/// A branch with less than this percentage is left out.
const NARROWEST_BRANCH: f64 = 1.0;

/// A row for each branch, with its depth. No holder has more than `rows` branches.
pub fn branches(view: &View, rows: usize) -> Vec<(usize, Part<'_>)> {
    let mut of_stacks = FxHashMap::<_, Amount>::default();
    for bin in &view.bins {
        *of_stacks.entry(bin.stack).or_default() += bin.amount;
    }
    // Each path has its names with the root last, and loses them as it goes down the tree.
    let path_of = |(stack, amount)| {
        let frames = view.frames_of(stack);
        let names = frames.map(|frame| &*view.functions[frame.function].name);
        (names.collect::<Vec<_>>(), amount)
    };
    let whole = view.total_weights().first;
    let mut waiting = split(of_stacks.into_iter().map(path_of).collect(), 0, rows);
    let mut tree = Vec::new();
    while let Some(branch) = waiting.pop() {
        let Amount {
            weight,
            thousandths,
            ..
        } = branch.amount;
        if percent(weight, whole) >= NARROWEST_BRANCH {
            let part = Part {
                count: (thousandths > 0).then(|| branch.amount.count()),
                ..Part::new(branch.name, weight, whole)
            };
            tree.push((branch.depth, part));
            waiting.extend(split(branch.paths, branch.depth + 1, rows));
        }
    }
    tree
}

type Path<'a> = (Vec<&'a str>, Amount);

#[derive(Default)]
struct Branch<'a> {
    name: &'a str,
    depth: usize,
    amount: Amount,
    paths: Vec<Path<'a>>,
}

/// The widest `rows` branches that the paths take next, the widest last.
fn split(paths: Vec<Path>, depth: usize, rows: usize) -> Vec<Branch> {
    let mut by_name = FxHashMap::<&str, Branch>::default();
    for (mut names, amount) in paths {
        if let Some(name) = names.pop() {
            let branch = by_name.entry(name).or_default();
            (branch.name, branch.depth) = (name, depth);
            branch.amount += amount;
            branch.paths.push((names, amount));
        }
    }
    let mut branches: Vec<_> = by_name.into_values().collect();
    branches.sort_by_key(|branch| (Reverse(branch.amount.weight), branch.name));
    branches.truncate(rows);
    branches.reverse();
    branches
}
