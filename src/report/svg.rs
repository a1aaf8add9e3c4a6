//! A flame graph without scripts.

use std::convert::Infallible;
use std::io::{self, Write};

use super::palette::label_and_colour;
use super::{add_sides, percent};
use crate::stacks::{Children, Kind, Profile};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: usize = 16;
const HEADER: usize = 56;
const CHARACTER_WIDTH: f64 = 6.7;
const NARROWEST_BOX: f64 = 0.1;

struct Box {
    node: usize,
    depth: usize,
    x: f64,
    width: f64,
}

fn escape(text: &str) -> String {
    // XML has no way to write these two.
    text.replace(['\u{fffe}', '\u{ffff}'], "?")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// Drops the parameters and then the package before cutting a name short.
fn fit(name: &str, room: usize) -> String {
    let bare = name.split_once('(').map_or(name, |(bare, _)| bare);
    let short = bare
        .rmatch_indices('.')
        .nth(1)
        .map_or(bare, |(dot, _)| &bare[dot + 1..]);
    let fitting = [name, bare, short]
        .into_iter()
        .find(|name| !name.is_empty() && name.chars().count() <= room);
    fitting.map_or_else(
        || short.chars().take(room - 1).chain(['…']).collect(),
        String::from,
    )
}

/// Red for more and blue for less, stronger towards ±1.
fn change_colour(change: f64) -> u32 {
    let faded = (235.0 - 160.0 * change.abs().sqrt()) as u32;
    if change > 0.0 {
        0xf5_00_00 | faded << 8 | faded
    } else {
        faded << 16 | faded << 8 | if change < 0.0 { 0xf5 } else { faded }
    }
}

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let (tree, mut weights, places) = profile.by_function();
    tree.accumulate(&mut weights, add_sides);
    let whole = profile.total_weights();
    let shares = |node: usize| [0, 1].map(|side| percent(weights[node][side], whole[side]));
    // In a comparison both sides give width, so that what vanished is still seen.
    let sides = if profile.is_comparison { 2.0 } else { 1.0 };

    let (mut boxes, mut next_x) = (Vec::new(), vec![MARGIN]);
    let Ok(()) = Children::of(&tree, |function| &profile.functions[function as usize].name).walk(
        |node, depth| {
            let (node, x) = (node as usize, next_x[depth]);
            let width = (WIDTH - 2.0 * MARGIN) * shares(node).iter().sum::<f64>() / sides / 100.0;
            next_x.truncate(depth);
            next_x.extend([x + width, x]);
            boxes.extend((width >= NARROWEST_BOX).then_some(Box {
                node,
                depth,
                x,
                width,
            }));
            Ok::<_, Infallible>(width >= NARROWEST_BOX)
        },
    );

    let kinds = heaviest_kinds(profile, &places, tree.nodes().len());
    let change = |node| shares(node)[1] - shares(node)[0];
    let largest_change = boxes
        .iter()
        .map(|drawn| change(drawn.node).abs())
        .fold(f64::MIN_POSITIVE, f64::max);
    let height = HEADER + ROW * boxes.iter().map(|drawn| drawn.depth + 1).max().unwrap_or(0) + ROW;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="11">"#
    )?;
    writeln!(out, r##"<rect width="100%" height="100%" fill="#fff"/>"##)?;
    writeln!(
        out,
        r#"<text x="{MARGIN}" y="20" font-size="15">{} ({} samples)</text>"#,
        escape(&profile.title),
        profile.samples()
    )?;
    let legend: Vec<_> = match profile.is_comparison {
        true => vec![
            ("grew", change_colour(1.0)),
            ("shrank", change_colour(-1.0)),
        ],
        false => Kind::ALL
            .into_iter()
            .filter(|&kind| boxes.iter().any(|drawn| kinds[drawn.node] == kind))
            .map(label_and_colour)
            .collect(),
    };
    for (position, (label, colour)) in legend.into_iter().enumerate() {
        let x = MARGIN + 110.0 * position as f64;
        writeln!(
            out,
            r##"<rect x="{x}" y="31" width="11" height="11" fill="#{colour:06x}"/><text x="{}" y="41">{label}</text>"##,
            x + 15.0
        )?;
    }

    for Box {
        node,
        depth,
        x,
        width,
    } in boxes
    {
        let (name, y) = (
            &profile.functions[tree.nodes()[node].item as usize].name,
            HEADER + ROW * depth,
        );
        let [before, after] = shares(node);
        let (amount, colour) = match profile.is_comparison {
            true => (
                format!("{before:.2}% before, {after:.2}% after"),
                change_colour(change(node) / largest_change),
            ),
            false => (
                format!(
                    "{} {}, {before:.2}%",
                    weights[node][0],
                    escape(profile.unit())
                ),
                label_and_colour(kinds[node]).1,
            ),
        };
        write!(
            out,
            r##"<g><title>{} ({amount})</title><rect x="{x:.1}" y="{y}" width="{width:.1}" height="{}" fill="#{colour:06x}""##,
            escape(name),
            ROW - 1
        )?;
        match ((width - 4.0) / CHARACTER_WIDTH) as usize {
            0..3 => writeln!(out, "/></g>")?,
            room => writeln!(
                out,
                r##" stroke="#fff" stroke-width="0.5"/><text x="{:.1}" y="{}">{}</text></g>"##,
                x + 2.0,
                y + 11,
                escape(&fit(name, room))
            )?,
        }
    }
    writeln!(out, "</svg>")
}

/// For each merged node, the kind of the heaviest frame that went into it.
fn heaviest_kinds(profile: &Profile, places: &[u32], count: usize) -> Vec<Kind> {
    let mut weights = vec![0; places.len()];
    profile
        .bins
        .iter()
        .for_each(|bin| weights[bin.node as usize] += bin.weight);
    profile.stacks.accumulate(&mut weights, |a, b| a + b);
    let mut heaviest = vec![(0, Kind::Other); count];
    for ((node, &place), weight) in profile.stacks.nodes().iter().zip(places).zip(weights) {
        if weight > heaviest[place as usize].0 {
            heaviest[place as usize] = (weight, profile.frames[node.item as usize].kind);
        }
    }
    heaviest.into_iter().map(|(_, kind)| kind).collect()
}
