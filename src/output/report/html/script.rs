//! Makes functions of ES modules, so that a page has one script. A browser takes much longer to
//! load each module from a URL of its own. `page.html` has `define` and `load`.
//!
//! Only the forms that the page's sources use are understood, and `template.test.mjs` keeps them to
//! those: `import { a, b } from "page/c.js";` and `export` before a declaration.

use std::borrow::Cow;
use std::io::{self, Write};

pub fn write_module(file_name: &str, source: &str, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "define(\"page/{file_name}\", (function () {{")?;
    let mut exported = Vec::new();
    let mut is_in_import = false;
    for mut line in source.lines() {
        if let Some(names) = line.strip_prefix("import ") {
            write!(out, "const ")?;
            (line, is_in_import) = (names, true);
        } else if let Some(declaration) = line.strip_prefix("export ") {
            exported.push(declared_name(declaration));
            line = declaration;
        }
        match line.split_once(" from ").filter(|_| is_in_import) {
            Some((names, module)) => {
                writeln!(out, "{names} = load({});", module.trim_end_matches(';'))?;
                is_in_import = false;
            }
            None => writeln!(out, "{}", in_ascii(line))?,
        }
    }
    writeln!(out, "return {{ {} }};\n}}));", exported.join(", "))
}

/// For a string of JavaScript or JSON. A single other character would have the browser keep all of
/// the page in two bytes for each, which makes it much slower to read.
pub fn in_ascii(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(spell).collect()
}

fn declared_name(declaration: &str) -> &str {
    let mut words = declaration.trim_start_matches("async ").split([' ', '(']);
    words.nth(1).expect("a name follows the keyword")
}

#[cfg(test)]
mod tests {
    #[test]
    fn imports_become_calls_and_exports_the_result() {
        let source = [
            "import {",
            "  a,",
            "} from \"page/a.js\";",
            "// Far from an import.",
            "export async function b() {}",
            "export const C = a + 'µ';",
        ];
        let expected = [
            "define(\"page/b.js\", (function () {",
            "const {",
            "  a,",
            "} = load(\"page/a.js\");",
            "// Far from an import.",
            "async function b() {}",
            "const C = a + '\\u00b5';",
            "return { b, C };",
            "}));\n",
        ];
        let mut out = Vec::new();
        super::write_module("b.js", &source.join("\n"), &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), expected.join("\n"));
    }
}
