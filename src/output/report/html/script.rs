//! Makes functions of ES modules, so that a page has one script. A browser takes much longer to
//! load each module from a URL of its own. `page.html` has `define` and `load`.
//!
//! Only the forms that the page's sources use are understood, and `template.test.mjs` keeps them to
//! those: `import { a, b } from "page/c.js";` and `export` before a declaration.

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
            None => writeln!(out, "{line}")?,
        }
    }
    writeln!(out, "return {{ {} }};\n}}));", exported.join(", "))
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
            "export const C = a;",
        ];
        let expected = [
            "define(\"page/b.js\", (function () {",
            "const {",
            "  a,",
            "} = load(\"page/a.js\");",
            "// Far from an import.",
            "async function b() {}",
            "const C = a;",
            "return { b, C };",
            "}));\n",
        ];
        let mut out = Vec::new();
        super::write_module("b.js", &source.join("\n"), &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), expected.join("\n"));
    }
}
