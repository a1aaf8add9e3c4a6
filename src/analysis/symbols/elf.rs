//! Reading names and source positions from ELF files.

use std::ops::Range;
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};

use crate::model::{Frame, FrameKind, SymbolId};

/// The function at an offset of a file.
pub struct ElfFunction {
    /// From the function's start up to the offset that was looked up. Another symbol may start
    /// inside it further on.
    pub known_offsets: Range<u64>,
    pub outermost: SourceFrame,
    /// What is inlined at that offset, outermost first.
    pub inlined: Vec<SourceFrame>,
}

pub struct SourceFrame {
    pub name: String,
    /// Empty if unknown.
    pub file: String,
    /// 0 if unknown.
    pub line: u32,
}

/// Where in a file to look for a symbol.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    SymbolTable,
    DebugInfo,
}

pub struct ElfSymbols {
    names_only: Symbolizer,
    with_sources: Symbolizer,
}

impl Default for ElfSymbols {
    fn default() -> Self {
        let builder = || Symbolizer::builder().enable_auto_reload(false);
        Self {
            names_only: builder()
                .enable_code_info(false)
                .enable_inlined_fns(false)
                .build(),
            with_sources: builder().build(),
        }
    }
}

impl ElfSymbols {
    /// Debug info is slow to open, so for a name alone it is the last resort.
    pub fn function(&self, path: &Path, offset: u64) -> Option<ElfFunction> {
        find(&self.names_only, path, offset, Lookup::SymbolTable)
            .or_else(|| find(&self.names_only, path, offset, Lookup::DebugInfo))
    }

    /// Reads a file's symbols ahead of need, which a lookup of any offset does.
    pub fn preload(&self, path: &Path, lookup: Lookup) {
        find(&self.names_only, path, 0, lookup);
    }

    pub fn function_with_sources(&self, path: &Path, offset: u64) -> Option<ElfFunction> {
        find(&self.with_sources, path, offset, Lookup::DebugInfo)
            .or_else(|| find(&self.with_sources, path, offset, Lookup::SymbolTable))
    }

    /// Frees what `function_with_sources` has loaded so far.
    pub fn close_debug_info(&mut self) {
        self.with_sources = Self::default().with_sources;
    }
}

fn find(symbolizer: &Symbolizer, path: &Path, offset: u64, lookup: Lookup) -> Option<ElfFunction> {
    let source = Source::Elf(Elf {
        debug_syms: lookup == Lookup::DebugInfo,
        ..Elf::new(path)
    });
    let found = symbolizer
        .symbolize_single(&source, Input::FileOffset(offset))
        .ok()?;
    let symbol: Sym = found.into_sym()?;
    // In a stripped file, the nearest symbol is rarely the right one.
    if symbol.offset >= symbol.size? {
        return None;
    }
    let inlined = symbol.inlined.iter();
    Some(ElfFunction {
        known_offsets: offset.saturating_sub(symbol.offset as u64)..offset.saturating_add(1),
        outermost: SourceFrame::new(&symbol.name, symbol.code_info.as_deref()),
        inlined: inlined
            .map(|inlined| SourceFrame::new(&inlined.name, inlined.code_info.as_ref()))
            .collect(),
    })
}

impl SourceFrame {
    fn new(name: &str, source: Option<&CodeInfo>) -> Self {
        let file = source.map(|source| source.to_path().to_string_lossy().into_owned());
        Self {
            name: name.to_owned(),
            file: file.unwrap_or_default(),
            line: source.and_then(|source| source.line).unwrap_or(0),
        }
    }

    pub fn frame(&self, symbol: SymbolId, kind: FrameKind) -> Frame {
        let line = self.line;
        Frame { symbol, line, kind }
    }
}

/// `Foo::bar(int) const` as `Foo::bar`, which is how perf shows it.
pub fn without_parameters(name: &str) -> &str {
    let Some(close) = name.rfind(')') else {
        return name;
    };
    // These parentheses are part of a scope, such as `(anonymous namespace)::`.
    if name[close..].contains("::") {
        return name;
    }
    let mut depth = 0;
    for (position, character) in name[..=close].char_indices().rev() {
        match character {
            ')' => depth += 1,
            '(' => depth -= 1,
            _ => {}
        }
        if depth == 0 && position > 0 {
            return &name[..position];
        }
    }
    name
}

#[cfg(test)]
mod tests {
    #[test]
    fn parameters_are_dropped() {
        for (full, short) in [
            ("A::b(int, void (*)(int)) const", "A::b"),
            ("A::operator()(int) [clone .cold]", "A::operator()"),
            ("(anonymous namespace)::c", "(anonymous namespace)::c"),
            ("memcpy", "memcpy"),
        ] {
            assert_eq!(super::without_parameters(full), short);
        }
    }
}
