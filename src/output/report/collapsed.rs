//! `a;b;c COUNT`, root first and sorted. A comparison has two counts.

use std::io::{self, Write};

use super::names::FunctionId;
use super::view::View;
use crate::base::table::Table;
use crate::model::profile::{Children, Visit};

pub fn write(view: &View, out: &mut impl Write) -> io::Result<()> {
    let names: Table<FunctionId, String> = view
        .functions
        .iter()
        .map(|function| function.name.replace(';', "|"))
        .collect();
    let stacks = view.by_function();
    let children = Children::of(&stacks.tree, |&function| &names[function]);

    let mut line = String::new();
    // For each depth, how much of `line` holds the callers of a frame there.
    let mut prefix_lengths = vec![0];
    for Visit { node, depth } in children.depth_first() {
        prefix_lengths.truncate(depth + 1);
        line.truncate(prefix_lengths[depth]);
        if depth > 0 {
            line.push(';');
        }
        line += &names[stacks.function_at(node)];
        prefix_lengths.push(line.len());

        let weights = stacks.own_weights[node];
        if weights.is_zero() {
            continue;
        }
        if view.is_comparison {
            writeln!(out, "{line} {} {}", weights.first, weights.second)?;
        } else {
            writeln!(out, "{line} {}", weights.first)?;
        }
    }
    Ok(())
}
