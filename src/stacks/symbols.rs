//! Names from ELF files and from perf maps.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolizer};
use rangemap::RangeMap;

use crate::perfmap;
use crate::sys::files::Root;
use crate::sys::procfs;

pub struct Symbol {
    pub name: String,
    pub file: String,
    pub line: u32,
}

pub struct Symbols {
    names: Symbolizer,
    with_sources: Symbolizer,
}

impl Symbols {
    pub fn new() -> Self {
        let builder = || Symbolizer::builder().enable_auto_reload(false);
        Self {
            names: builder()
                .enable_code_info(false)
                .enable_inlined_fns(false)
                .build(),
            with_sources: builder().build(),
        }
    }

    /// The function at a file offset, and with `sources` its line and what is inlined there.
    /// Outermost first, after the offsets that are now known to be that function's. Another symbol
    /// may start inside it further on.
    pub fn in_file(
        &self,
        path: &Path,
        offset: u64,
        sources: bool,
    ) -> Option<(Range<u64>, Vec<Symbol>)> {
        let symbolizer = if sources {
            &self.with_sources
        } else {
            &self.names
        };
        let find = |debug_syms| {
            let found = symbolizer.symbolize_single(
                &Source::Elf(Elf {
                    debug_syms,
                    ..Elf::new(path)
                }),
                Input::FileOffset(offset),
            );
            // In a stripped file, the nearest symbol is rarely the right one.
            found
                .ok()?
                .into_sym()
                .filter(|symbol| symbol.size.is_some_and(|size| symbol.offset < size))
        };
        // Debug info is slow to open, so for a name alone it is the last resort.
        let outermost = find(sources).or_else(|| find(!sources))?;
        let extent = offset.saturating_sub(outermost.offset as u64)..offset.saturating_add(1);
        let symbol = |name: &str, source: Option<&CodeInfo>| Symbol {
            name: name.to_owned(),
            file: source
                .map(|source| source.to_path().to_string_lossy().into_owned())
                .unwrap_or_default(),
            line: source.and_then(|source| source.line).unwrap_or(0),
        };
        let inlined = outermost
            .inlined
            .iter()
            .map(|inlined| symbol(&inlined.name, inlined.code_info.as_ref()));
        Some((
            extent,
            [symbol(&outermost.name, outermost.code_info.as_deref())]
                .into_iter()
                .chain(inlined)
                .collect(),
        ))
    }

    /// Frees what was loaded for files so far.
    pub fn forget_sources(&mut self) {
        self.with_sources = Self::new().with_sources;
    }
}

/// Later lines win. Empty if the process has no map.
pub fn perf_map(pid: u32) -> RangeMap<u64, String> {
    let in_container = || {
        Root::of_foreign(crate::base::Pid(pid))?
            .open(&perfmap::path_for(
                procfs::innermost_pid(crate::base::Pid(pid))?.0,
            ))
            .ok()
    };
    let mut text = Vec::new();
    let _ = in_container()
        .or_else(|| Root::ours().ok()?.open(&perfmap::path_for(pid)).ok())
        .map(|mut file| file.read_to_end(&mut text));
    let entries = perfmap::parse(&text).map(|(start, size, name)| {
        (
            start..start.saturating_add(size),
            String::from_utf8_lossy(name).into_owned(),
        )
    });
    entries.filter(|(range, _)| !range.is_empty()).collect()
}

/// `Foo::bar(int) const` as `Foo::bar`, which is how perf shows it.
pub fn without_parameters(name: &str) -> &str {
    let Some(close) = name
        .rfind(')')
        .filter(|&close| !name[close..].contains("::"))
    else {
        return name;
    };
    let mut depth = 0;
    let open = name[..=close].rfind(|character| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        depth == 0
    });
    open.filter(|&open| open > 0)
        .map_or(name, |open| &name[..open])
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
