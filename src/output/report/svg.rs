//! A flame graph without scripts.

use std::io::{self, Write};

use super::function_tree::FunctionTree;
use super::palette::{Colour, Swatch};
use super::sides::{Shares, Weights};
use super::view::View;
use crate::base::table::{Table, filled};
use crate::model::profile::{Children, NodeId, Visit};
use crate::model::{FrameKind, Unit};

// Sizes in pixels.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: usize = 16;
const HEADER: usize = 56;
const LEGEND_STEP: f64 = 110.0;
const CHARACTER_WIDTH: f64 = 6.7;
const NARROWEST_BAR: f64 = 0.1;

/// A bar with room for fewer characters gets no text.
const SHORTEST_TEXT: usize = 3;

/// One function, on top of its callers.
struct Bar<'a> {
    name: &'a str,
    kind: FrameKind,
    weights: Weights,
    shares: Shares,
    depth: usize,
    x: f64,
    width: f64,
}

pub fn write(view: &View, out: &mut impl Write) -> io::Result<()> {
    let bars = lay_out(view);
    let rows = bars.iter().map(|bar| bar.depth + 1).max().unwrap_or(0);
    write_header(view, HEADER + ROW * (rows + 1), out)?;
    write_legend(view, &bars, out)?;

    let changes = bars.iter().map(|bar| bar.shares.change().abs());
    let largest_change = changes.fold(f64::MIN_POSITIVE, f64::max);
    for bar in &bars {
        let Shares { first, second } = bar.shares;
        if view.is_comparison {
            let amount = if view.is_absolute {
                let [before, after] = [bar.weights.first, bar.weights.second]
                    .map(|weight| view.spell_with_unit(weight));
                escape(&format!("{before} before, {after} after"))
            } else {
                format!("{first:.2}% before, {second:.2}% after")
            };
            write_bar(
                bar,
                &amount,
                change_colour(bar.shares.change() / largest_change),
                out,
            )?;
        } else {
            // Scripts match these titles, so even one sample is in the plural.
            let weight = match view.unit() {
                Unit::Samples => format!("{} samples", bar.weights.first),
                _ => escape(&view.spell_with_unit(bar.weights.first)),
            };
            let amount = format!("{weight}, {first:.2}%");
            write_bar(bar, &amount, Swatch::of(bar.kind).colour, out)?;
        }
    }
    writeln!(out, "</svg>")
}

/// The bars that are wide enough to see.
fn lay_out(view: &View) -> Vec<Bar<'_>> {
    let stacks = view.by_function();
    let weights = stacks.total_weights();
    let kinds = heaviest_kinds(view, &stacks);
    let whole = view.scale();
    // In a comparison both sides give width, so that what vanished is still seen.
    let sides = if view.is_comparison { 2.0 } else { 1.0 };

    let mut bars = Vec::new();
    // For each depth, where its next bar starts.
    let mut next_x = vec![MARGIN];
    let children = Children::of(&stacks.tree, |&function| &view.functions[function].name);
    for Visit { node, depth } in children.depth_first() {
        let shares = weights[node].shares_of(whole);
        let width = (WIDTH - 2.0 * MARGIN) * (shares.first + shares.second) / sides / 100.0;
        let x = next_x[depth];
        next_x.truncate(depth);
        next_x.extend([x + width, x]);
        if width >= NARROWEST_BAR {
            let name = &view.functions[stacks.function_at(node)].name;
            bars.push(Bar {
                name,
                kind: kinds[node],
                weights: weights[node],
                shares,
                depth,
                x,
                width,
            });
        }
    }
    bars
}

/// For each node of `stacks`, the kind of the heaviest frame that went into it.
fn heaviest_kinds(view: &View, stacks: &FunctionTree) -> Table<NodeId, FrameKind> {
    let mut weights = filled::<NodeId, u64>(view.stacks.nodes().len(), 0);
    for bin in &view.bins {
        weights[bin.stack] += bin.amount.weight;
    }
    view.stacks.accumulate(&mut weights);

    let merged_nodes = stacks.tree.nodes().len();
    let mut heaviest = filled::<NodeId, u64>(merged_nodes, 0);
    let mut kinds = filled(merged_nodes, FrameKind::Other);
    for (node, &merged) in stacks.new_nodes.iter_enumerated() {
        if weights[node] > heaviest[merged] {
            heaviest[merged] = weights[node];
            kinds[merged] = view.frame_at(node).kind;
        }
    }
    kinds
}

fn write_header(view: &View, height: usize, out: &mut impl Write) -> io::Result<()> {
    write!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}""#
    )?;
    writeln!(
        out,
        r#" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="11">"#
    )?;
    writeln!(out, r##"<rect width="100%" height="100%" fill="#fff"/>"##)?;
    let title = escape(&view.title);
    let whole = match &view.metric {
        Some(metric) if metric.java.is_some() && !view.is_comparison => {
            format!(
                "{}: {}",
                escape(&metric.name),
                view.spell_with_unit(view.total_weights().first)
            )
        }
        _ => format!("{} samples", view.samples()),
    };
    writeln!(
        out,
        r#"<text x="{MARGIN}" y="20" font-size="15">{title} ({whole})</text>"#
    )
}

fn write_legend(view: &View, bars: &[Bar], out: &mut impl Write) -> io::Result<()> {
    let mut swatches = Vec::new();
    if view.is_comparison {
        for (name, change) in [("grew", 1.0), ("shrank", -1.0)] {
            let colour = change_colour(change);
            swatches.push(Swatch { name, colour });
        }
    } else {
        let is_shown = |kind: &FrameKind| bars.iter().any(|bar| bar.kind == *kind);
        swatches.extend(FrameKind::ALL.into_iter().filter(is_shown).map(Swatch::of));
    }
    let mut x = MARGIN;
    for Swatch { name, colour } in swatches {
        write!(
            out,
            r#"<rect x="{x}" y="31" width="11" height="11" fill="{colour}"/>"#
        )?;
        writeln!(out, r#"<text x="{}" y="41">{name}</text>"#, x + 15.0)?;
        x += LEGEND_STEP;
    }
    Ok(())
}

fn write_bar(bar: &Bar, amount: &str, colour: Colour, out: &mut impl Write) -> io::Result<()> {
    let Bar { name, x, width, .. } = *bar;
    let y = HEADER + ROW * bar.depth;
    let height = ROW - 1;
    write!(out, "<g><title>{} ({amount})</title>", escape(name))?;
    write!(
        out,
        r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}""#
    )?;

    let room = ((width - 4.0) / CHARACTER_WIDTH) as usize;
    if room < SHORTEST_TEXT {
        return writeln!(out, "/></g>");
    }
    write!(out, r##" stroke="#fff" stroke-width="0.5"/>"##)?;
    let text = escape(&shorten(name, room));
    writeln!(
        out,
        r#"<text x="{:.1}" y="{}">{text}</text></g>"#,
        x + 2.0,
        y + 11
    )
}

fn escape(text: &str) -> String {
    // XML has no way to write the first two.
    text.replace(['\u{fffe}', '\u{ffff}'], "?")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// Drops the parameters and then the package before cutting a name short.
fn shorten(name: &str, room: usize) -> String {
    let bare = name.split_once('(').map_or(name, |(bare, _)| bare);
    let end_of_package = bare.rmatch_indices('.').nth(1);
    let short = end_of_package.map_or(bare, |(dot, _)| &bare[dot + 1..]);
    for candidate in [name, bare, short] {
        if !candidate.is_empty() && candidate.chars().count() <= room {
            return candidate.to_owned();
        }
    }
    short.chars().take(room - 1).chain(['…']).collect()
}

/// Red for more and blue for less, stronger towards ±1.
fn change_colour(change: f64) -> Colour {
    const FULL: u8 = 0xf5;
    let faded = (235.0 - 160.0 * change.abs().sqrt()) as u8;
    let red = if change > 0.0 { FULL } else { faded };
    let blue = if change < 0.0 { FULL } else { faded };
    Colour(u32::from_be_bytes([0, red, faded, blue]))
}
