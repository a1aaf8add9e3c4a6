//! Self and total weights for each function.

use std::convert::Infallible;

use super::add_sides;
use crate::stacks::{Children, Profile};

/// Each has a weight for each side.
pub struct Method<'a> {
    pub name: &'a str,
    pub own: [u64; 2],
    /// Counts a recursive stack once.
    pub total: [u64; 2],
}

/// Picks one of a method's weights.
pub type Measure = fn(&Method) -> [u64; 2];

pub const MEASURES: [(&str, Measure); 2] = [
    ("self", |method| method.own),
    ("total", |method| method.total),
];

/// In order of name.
pub fn methods(profile: &Profile) -> Vec<Method<'_>> {
    let mut methods: Vec<_> = profile
        .functions
        .iter()
        .map(|function| Method {
            name: &function.name,
            own: [0; 2],
            total: [0; 2],
        })
        .collect();
    let (tree, own, _) = profile.by_function();
    let mut total = own.clone();
    tree.accumulate(&mut total, add_sides);

    let (mut path, mut times_on_path) = (Vec::<usize>::new(), vec![0u32; methods.len()]);
    let Ok(()) = Children::of(&tree, |_| ()).walk(|node, depth| {
        path.drain(depth..)
            .for_each(|left| times_on_path[left] -= 1);
        let function = tree.nodes()[node as usize].item as usize;
        let method = &mut methods[function];
        method.own = add_sides(method.own, own[node as usize]);
        if times_on_path[function] == 0 {
            method.total = add_sides(method.total, total[node as usize]);
        }
        times_on_path[function] += 1;
        path.push(function);
        Ok::<_, Infallible>(true)
    });
    methods.retain(|method| method.total != [0; 2]);
    methods.sort_unstable_by_key(|method| method.name);
    methods
}
