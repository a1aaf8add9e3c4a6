//! `a;b;c COUNT`, root first and sorted. A comparison has two counts.

use std::io::{self, Write};

use crate::stacks::{Children, Profile};

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let names: Vec<_> = profile
        .functions
        .iter()
        .map(|function| function.name.replace(';', "|"))
        .collect();
    let (tree, weights, _) = profile.by_function();
    let (mut line, mut lengths) = (Vec::new(), vec![0]);
    Children::of(&tree, |function| &names[function as usize]).walk(|node, depth| {
        lengths.truncate(depth + 1);
        line.truncate(lengths[depth]);
        line.extend(if depth > 0 { &b";"[..] } else { b"" });
        line.extend(names[tree.nodes()[node as usize].item as usize].as_bytes());
        lengths.push(line.len());
        match weights[node as usize] {
            [0, 0] => {}
            [before, after] if profile.is_comparison => out
                .write_all(&line)
                .and_then(|()| writeln!(out, " {before} {after}"))?,
            [weight, _] => out
                .write_all(&line)
                .and_then(|()| writeln!(out, " {weight}"))?,
        }
        Ok(true)
    })
}
