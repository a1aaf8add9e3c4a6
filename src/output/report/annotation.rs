//! A method's source lines and machine code, with their samples.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashSet;

use super::amounts::{seconds_since, spell_count};
use super::compilations::spell_fate;
use super::names::FunctionId;
use super::sources::Sources;
use super::view::View;
use crate::analysis::jit::{Listing, ListingRow, MethodHistory, SourcePosition};
use crate::model::FrameKind;
use crate::model::profile::Pattern;

/// The limits of a machine code listing. The HTML page shows them too.
pub const CAVEATS: &str = "The bytes were copied when the code was loaded. Since then the JVM may have patched the calls marked *, the \
                           addresses of objects and classes, C1's uses of classes that were not loaded yet, and the entry of code \
                           that it has given up. A sample mostly falls on the instruction after the slow one.";

#[derive(Clone, Copy, Default)]
struct LineSamples {
    own: u64,
    total: u64,
}

pub struct Annotation<'a> {
    pub view: &'a View,
    pub pattern: &'a Pattern,
    pub sources: Sources,
}

impl Annotation<'_> {
    /// `methods` are those that the pattern matches. A listing of any other has one of them inlined.
    pub fn write(
        &mut self,
        methods: &[&MethodHistory],
        listings: &[Listing],
        out: &mut impl Write,
    ) -> io::Result<()> {
        let mut functions: Vec<_> = self.samples_by_line().into_iter().collect();
        functions.sort_by_key(|(_, lines)| {
            std::cmp::Reverse(lines.values().map(|line| line.own).sum::<u64>())
        });
        for (function, lines) in functions {
            self.write_lines(function, &lines, out)?;
        }
        for method in methods
            .iter()
            .filter(|method| method.interpreted_samples > 0)
        {
            writeln!(
                out,
                "{}, interpreted: {}\n",
                method.name,
                spell_count(method.interpreted_samples, "sample")
            )?;
        }
        for listing in listings {
            self.write_listing(listing, out)?;
        }
        if listings.is_empty() {
            writeln!(
                out,
                "The recording has no machine code that is known to be of this."
            )
        } else {
            writeln!(out, "{CAVEATS}")
        }
    }

    /// The samples of each line of each Java method that matches, wherever and however it ran.
    fn samples_by_line(&self) -> BTreeMap<FunctionId, BTreeMap<u32, LineSamples>> {
        let view = self.view;
        let mut is_match = view.java_functions();
        for (id, function) in view.functions.iter_enumerated() {
            is_match[id] &= self.pattern.is_match(&function.name);
        }

        let mut functions = BTreeMap::<_, BTreeMap<_, LineSamples>>::new();
        let mut counted = FxHashSet::default();
        for bin in &view.bins {
            counted.clear();
            let frames = view
                .frames_of(bin.stack)
                .filter(|frame| frame.kind != FrameKind::Label);
            for (depth, frame) in frames.enumerate() {
                if is_match[frame.function] && counted.insert((frame.function, frame.line)) {
                    let line = functions
                        .entry(frame.function)
                        .or_default()
                        .entry(frame.line)
                        .or_default();
                    line.total += bin.amount.samples;
                    line.own += if depth == 0 { bin.amount.samples } else { 0 };
                }
            }
        }
        functions
    }

    fn write_lines(
        &mut self,
        function: FunctionId,
        lines: &BTreeMap<u32, LineSamples>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let function = &self.view.functions[function];
        writeln!(
            out,
            "{}, by line of {}",
            function.name,
            if function.file.is_empty() {
                "an unknown file"
            } else {
                &function.file
            }
        )?;
        writeln!(out, "{:>8} {:>8} {:>7}", "self", "total", "line")?;
        let mut lacks_text = false;
        for (&line, samples) in lines {
            let number = if line == 0 {
                "unknown".to_owned()
            } else {
                line.to_string()
            };
            let text = self.sources.line(&function.file, line);
            lacks_text |= line != 0 && text.is_none();
            let row = format!(
                "{:>8} {:>8} {number:>7}  {}",
                samples.own,
                samples.total,
                text.unwrap_or_default()
            );
            writeln!(out, "{}", row.trim_end())?;
        }
        if lacks_text && self.sources.has_files() {
            writeln!(out, "No --source has that file, or all these lines of it.")?;
        }
        writeln!(out)
    }

    fn write_listing(&mut self, listing: &Listing, out: &mut impl Write) -> io::Result<()> {
        let is_own = self.pattern.is_match(&listing.method);
        let has_match = |scope: &Vec<SourcePosition>| {
            scope
                .iter()
                .any(|position| self.pattern.is_match(&position.method))
        };
        let is_shown: Vec<_> = listing
            .scopes
            .iter()
            .map(|scope| is_own || has_match(scope))
            .collect();
        let rows = || listing.rows.iter().filter(|row| is_shown[row.scope]);

        let compilation = &listing.compilation;
        let origin = self.view.origin;
        let samples = spell_count(rows().map(|row| row.samples).sum(), "sample");
        writeln!(
            out,
            "{}{}, {}: {samples}",
            if is_own { "" } else { "Inlined in " },
            listing.method,
            compilation.label()
        )?;
        writeln!(
            out,
            "tier {}, {} bytes at {:#x}, compiled at {:.3} s, {}",
            compilation.tier,
            compilation.size,
            listing.address.0,
            seconds_since(origin, compilation.start),
            spell_fate(compilation, origin)
        )?;
        writeln!(out, "{:>8} {:>8}  offset", "self", "in calls")?;

        let mut last_scope: &[SourcePosition] = &[];
        for row in rows() {
            let scope = &listing.scopes[row.scope];
            self.write_scope(scope, last_scope, out)?;
            last_scope = scope;
            write_row(row, out)?;
        }
        writeln!(out)
    }

    /// Writes the frames in which `scope` differs from the one before, each further in than its caller.
    fn write_scope(
        &mut self,
        scope: &[SourcePosition],
        before: &[SourcePosition],
        out: &mut impl Write,
    ) -> io::Result<()> {
        if scope == before {
            return Ok(());
        }
        let Some(innermost) = scope.len().checked_sub(1) else {
            return writeln!(out, "{:19}; no source line", "");
        };
        let shared = scope
            .iter()
            .zip(before)
            .take_while(|(new, old)| new == old)
            .count();
        for (depth, position) in scope.iter().enumerate().skip(shared.min(innermost)) {
            let line = if position.line == 0 {
                String::new()
            } else {
                format!(":{}", position.line)
            };
            let text = self
                .sources
                .line(&position.file, position.line)
                .unwrap_or_default();
            let comment = format!(
                "{:19}; {}{}{line}  {text}",
                "",
                "  ".repeat(depth),
                position.method
            );
            writeln!(out, "{}", comment.trim_end())?;
        }
        Ok(())
    }
}

fn write_row(row: &ListingRow, out: &mut impl Write) -> io::Result<()> {
    let [own, in_calls] = [row.samples, row.call_samples].map(|samples| {
        if samples == 0 {
            String::new()
        } else {
            samples.to_string()
        }
    });
    let arrow = if row.is_target { '>' } else { ' ' };
    let star = if row.may_be_patched { '*' } else { ' ' };
    write!(
        out,
        "{own:>8} {in_calls:>8} {arrow}{:#06x}{star} {}",
        row.offset, row.text
    )?;
    if row.note.is_empty() {
        writeln!(out)
    } else {
        writeln!(out, "  ; {}", row.note)
    }
}
