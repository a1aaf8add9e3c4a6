//! The profile as the JSON that the page embeds. `profile.js` describes its shape.

use std::io::{self, Write};

use serde_json::json;

use crate::report::palette::label_and_colour;
use crate::stacks::{Kind, NO_NODE, Profile};

pub const TIME_SLICES: u64 = 240;

pub fn write_data(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let kinds = Kind::ALL
        .map(label_and_colour)
        .map(|(label, colour)| json!({ "label": label, "color": format!("#{colour:06x}") }));
    let has_times = profile.duration > 0 && !profile.is_comparison;
    let texts = json!({
        "title": profile.title,
        "event": profile.event,
        "unit": profile.unit(),
        "durationMs": if has_times { profile.duration as f64 / 1e6 } else { 0.0 },
        "buckets": if has_times { TIME_SLICES } else { 0 },
        "notes": profile.notes,
        "kinds": kinds,
        "functions": {
            "name": profile.functions.iter().map(|function| &function.name).collect::<Vec<_>>(),
            "file": profile.functions.iter().map(|function| &function.file).collect::<Vec<_>>(),
        },
        "threads": profile.threads.iter().map(|thread| &thread.name).collect::<Vec<_>>(),
    });
    // No name can then end the script element. The object stays open for the numbers, which are too
    // many to hold twice.
    let texts = texts.to_string().replace('<', "\\u003c");
    out.write_all(texts.strip_suffix('}').unwrap_or(&texts).as_bytes())?;

    let (frames, nodes) = (&profile.frames, profile.stacks.nodes());
    column(
        out,
        r#","frames":{"function":"#,
        frames.iter().map(|frame| frame.function.into()),
    )?;
    column(
        out,
        r#","line":"#,
        frames.iter().map(|frame| frame.line.into()),
    )?;
    column(
        out,
        r#","kind":"#,
        frames.iter().map(|frame| frame.kind as u64),
    )?;
    column(
        out,
        r#"},"stacks":{"up":"#,
        (0..).zip(nodes).map(|(position, node)| {
            if node.parent == NO_NODE {
                0
            } else {
                position - u64::from(node.parent)
            }
        }),
    )?;
    column(
        out,
        r#","frame":"#,
        nodes.iter().map(|node| node.item.into()),
    )?;
    let bins = || profile.bins.iter();
    column(
        out,
        r#"},"samples":{"thread":"#,
        bins().map(|bin| bin.thread.into()),
    )?;
    column(out, r#","stack":"#, bins().map(|bin| bin.node.into()))?;
    column(
        out,
        r#","bucket":"#,
        bins().map(|bin| if has_times { bin.time } else { 0 }),
    )?;
    column(out, r#","count":"#, bins().map(|bin| bin.count))?;
    if profile.is_weighted {
        column(out, r#","weight":"#, bins().map(|bin| bin.weight))?;
    }
    if profile.is_comparison {
        column(out, r#","side":"#, bins().map(|bin| bin.side as u64))?;
    }
    out.write_all(b"}}")
}

fn column(out: &mut impl Write, key: &str, values: impl Iterator<Item = u64>) -> io::Result<()> {
    out.write_all(key.as_bytes())?;
    Ok(serde::Serializer::collect_seq(
        &mut serde_json::Serializer::new(out),
        values,
    )?)
}
