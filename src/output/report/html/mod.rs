//! One offline page. The files beside this one are its markup, its style and its JavaScript
//! modules, and `data.rs` writes the profile that it shows.

mod data;
mod jit_data;
mod latencies;
mod packed;
mod sample_columns;
mod script;
mod span_data;
mod stack_columns;

use std::io::{self, Write};

use self::span_data::SpanData;
use super::View;

pub const TIME_SLICES: u32 = 240;

macro_rules! embed {
    ($($file_name:literal),* $(,)?) => {
        [$(($file_name, include_str!($file_name))),*]
    };
}

/// Each module's file name and source. A module runs when it is first imported, so the sequence does
/// not matter.
const SCRIPTS: &[(&str, &str)] = &embed![
    "actions.js",
    "box-columns.js",
    "call-tree.js",
    "colors.js",
    "columns.js",
    "compilations.js",
    "details.js",
    "dom.js",
    "elements.js",
    "flame-geometry.js",
    "flame-input.js",
    "flame-paint.js",
    "flame.js",
    "format.js",
    "fragment.js",
    "helpers.js",
    "history.js",
    "instructions.js",
    "jit-data.js",
    "keys.js",
    "labels.js",
    "left-out.js",
    "listings.js",
    "machine-code.js",
    "main.js",
    "method-order.js",
    "methods.js",
    "names.js",
    "neighbours.js",
    "packed.js",
    "pattern.js",
    "periods.js",
    "profile.js",
    "range-input.js",
    "sample-times.js",
    "search.js",
    "selection.js",
    "shapes.js",
    "spans.js",
    "stack-runs.js",
    "stack-tree.js",
    "state.js",
    "thread-list.js",
    "threads.js",
    "timeline-data.js",
    "timeline-paint.js",
    "timeline.js",
    "toolbar.js",
    "tooltip.js",
    "whole.js",
];

/// The modules of `spans.html`, which only a page with spans has.
const SPAN_SCRIPTS: &[(&str, &str)] = &embed![
    "span-format.js",
    "span-histogram.js",
    "span-list.js",
    "span-panel.js",
];

pub fn write(view: &View, out: &mut impl Write) -> io::Result<()> {
    let further_bins = view.further.iter().flat_map(|further| &further.bins);
    let contexts = view.bins.iter().chain(further_bins).map(|bin| bin.context);
    let spans = SpanData::of(&view.spans, contexts);
    let has_spans = spans.is_some();

    let template = include_str!("page.html");
    let rest = copy_until(template, "/*STYLE*/", out)?;
    out.write_all(include_bytes!("page.css"))?;
    if has_spans {
        out.write_all(include_bytes!("spans.css"))?;
    }
    let rest = copy_until(rest, "/*SPANS*/", out)?;
    if has_spans {
        out.write_all(include_bytes!("spans.html"))?;
    }
    let rest = copy_until(rest, "/*DATA*/", out)?;
    data::write_data(view, spans, out)?;
    let rest = copy_until(rest, "/*LISTINGS*/", out)?;
    jit_data::write_listings(view, out)?;
    let rest = copy_until(rest, "/*MODULES*/", out)?;
    let span_scripts = if has_spans { SPAN_SCRIPTS } else { &[] };
    for (file_name, source) in SCRIPTS.iter().chain(span_scripts) {
        script::write_module(file_name, source, out)?;
    }
    out.write_all(rest.as_bytes())
}

/// Writes the part of `template` before `placeholder`, and returns the part after it.
fn copy_until<'a>(
    template: &'a str,
    placeholder: &str,
    out: &mut impl Write,
) -> io::Result<&'a str> {
    let (before, after) = template
        .split_once(placeholder)
        .expect("page.html has each placeholder, in order");
    out.write_all(before.as_bytes())?;
    Ok(after)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{SCRIPTS, SPAN_SCRIPTS, View, write};
    use crate::base::Time;
    use crate::model::profile::Span;
    use crate::model::{SpanId, Task};

    /// The page's own tests take every script in the folder, so they would not miss one here.
    #[test]
    fn every_script_is_embedded() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/output/report/html");
        let present: BTreeSet<_> = std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| name.ends_with(".js"))
            .collect();
        let embedded: BTreeSet<_> = SCRIPTS
            .iter()
            .chain(SPAN_SCRIPTS)
            .map(|&(name, _)| name.to_owned())
            .collect();
        assert_eq!(embedded, present);
    }

    #[test]
    fn only_a_page_with_spans_has_their_parts() {
        let parts_in = |view: &View| {
            let mut page = Vec::new();
            write(view, &mut page).unwrap();
            let page = String::from_utf8(page).unwrap();
            let parts = [
                "#span-panel {",
                r#"define("page/span-panel.js""#,
                r#"id="span-panel""#,
                r#""spanSet":"#,
                r#"{"name":"\u003c/script>","median":7,"#,
            ];
            parts.map(|part| page.contains(part))
        };
        let mut view = View::default();
        assert_eq!(parts_in(&view), [false; 5]);

        view.spans.span = Time(0)..Time::NEVER;
        view.spans.spans.push(Span {
            id: SpanId(1),
            parent: SpanId::NONE,
            trace: 0,
            name: "</script>".into(),
            task: Task::default(),
            time: Time(0)..Time(7),
        });
        assert_eq!(parts_in(&view), [true; 5]);
    }
}
