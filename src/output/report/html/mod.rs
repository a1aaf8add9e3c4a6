//! One offline page. The files beside this one are its markup, its style and its JavaScript
//! modules, and `data.rs` writes the profile that it shows.

mod data;
mod jit_data;
mod packed;
mod stack_columns;

use std::io::{self, Write};

pub use self::data::TIME_SLICES;
use super::View;

macro_rules! embed {
    ($($file_name:literal),* $(,)?) => {
        [$(($file_name, include_str!($file_name))),*]
    };
}

/// Each module's file name and source. The browser follows the imports from `main.js`, so the
/// sequence does not matter.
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
    "jit-data.js",
    "keys.js",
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
    "search.js",
    "selection.js",
    "shapes.js",
    "stack-tree.js",
    "state.js",
    "thread-list.js",
    "threads.js",
    "timeline-data.js",
    "timeline-paint.js",
    "timeline.js",
    "toolbar.js",
    "tooltip.js",
];

pub fn write(view: &View, out: &mut impl Write) -> io::Result<()> {
    let template = include_str!("page.html");
    let rest = copy_until(template, "/*STYLE*/", out)?;
    out.write_all(include_bytes!("page.css"))?;
    let rest = copy_until(rest, "/*DATA*/", out)?;
    data::write_data(view, out)?;
    let rest = copy_until(rest, "/*IMPORTS*/", out)?;
    write_import_map(out)?;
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

/// Writes the import map that lets modules import each other within one file. It maps each name,
/// such as `page/dom.js`, to a `data:` URL that holds the module's source.
fn write_import_map(out: &mut impl Write) -> io::Result<()> {
    let mut imports = serde_json::Map::new();
    for (file_name, source) in SCRIPTS {
        let name = format!("page/{file_name}");
        // Without this comment, a stack trace would name the module by its whole URL.
        let source = format!("{source}//# sourceURL={name}");
        imports.insert(name, data_url(&source).into());
    }
    serde_json::to_writer_pretty(out, &serde_json::json!({ "imports": imports }))?;
    Ok(())
}

/// Escapes as little as possible, which keeps the page small and its source legible.
fn data_url(javascript: &str) -> String {
    // The first three mean something in a URL, and `<` could end the script element.
    const RESERVED: &[u8] = b"%#?<";

    let mut url = String::from("data:text/javascript,");
    for byte in javascript.bytes() {
        if byte.is_ascii() && !byte.is_ascii_control() && !RESERVED.contains(&byte) {
            url.push(char::from(byte));
        } else {
            url += &format!("%{byte:02X}");
        }
    }
    url
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{SCRIPTS, data_url};

    /// The page's own tests take every script in the folder, so they would not miss one here.
    #[test]
    fn every_script_is_embedded() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/output/report/html");
        let present: BTreeSet<_> = std::fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .filter(|name| name.ends_with(".js"))
            .collect();
        let embedded: BTreeSet<_> = SCRIPTS.iter().map(|&(name, _)| name.to_owned()).collect();
        assert_eq!(embedded, present);
    }

    #[test]
    fn a_source_can_end_neither_its_url_nor_its_element() {
        assert_eq!(
            data_url("a ? \"</script>#…\" : 5 % 2\n"),
            "data:text/javascript,a %3F \"%3C/script>%23%E2%80%A6\" : 5 %25 2%0A"
        );
    }
}
