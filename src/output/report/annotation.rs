//! A method's source lines and machine code, with their samples.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashSet;

use super::amounts::{seconds_since, spell_count};
use super::compilations::spell_fate;
use super::hot_regions::{Heat, hot_regions};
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

/// A compilation is hot if it has this many percent of the samples that the hottest has.
const HOT_PERCENT: u64 = 10;
const MOST_LISTINGS: usize = 10;

#[derive(Clone, Copy, Default)]
struct LineSamples {
    own: u64,
    total: u64,
}

pub struct Annotation<'a> {
    pub view: &'a View,
    pub pattern: &'a Pattern,
    pub sources: Sources,
    /// Otherwise only the hot regions of the hot compilations are shown.
    pub is_full: bool,
}

/// The rows of a listing that are of the methods which match.
struct Excerpt<'a> {
    listing: &'a Listing,
    /// The compiled method itself matches, and not only one that is inlined there.
    is_own: bool,
    rows: Vec<&'a ListingRow>,
    heat: Heat,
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
        functions
            .sort_by_key(|(_, lines)| Reverse(lines.values().map(|line| line.own).sum::<u64>()));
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
        if listings.is_empty() {
            writeln!(
                out,
                "The recording has no machine code of such a method. After an attach, an inlined method may need record -p --recompile."
            )
        } else {
            self.write_listings(listings, out)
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

    fn excerpt_of<'a>(&self, listing: &'a Listing) -> Excerpt<'a> {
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
        let rows = Vec::from_iter(listing.rows.iter().filter(|row| is_shown[row.scope]));
        Excerpt {
            listing,
            is_own,
            heat: heat_of(&rows),
            rows,
        }
    }

    fn write_listings(&mut self, listings: &[Listing], out: &mut impl Write) -> io::Result<()> {
        let mut excerpts = Vec::from_iter(listings.iter().map(|listing| self.excerpt_of(listing)));
        excerpts.sort_by_key(|excerpt| Reverse((excerpt.heat.own, excerpt.heat.in_calls)));
        let most_own = excerpts.first().map_or(0, |hottest| hottest.heat.own);
        let most_in_all = excerpts.iter().map(|each| each.heat.total()).max();
        let is_hot = |heat: Heat| {
            let is_near = |part: u64, most: u64| part > 0 && part * 100 >= most * HOT_PERCENT;
            is_near(heat.own, most_own) || is_near(heat.total(), most_in_all.unwrap_or(0))
        };
        let (mut shown, mut left_out) = (0, Vec::new());
        for excerpt in &excerpts {
            if self.is_full || (shown < MOST_LISTINGS && is_hot(excerpt.heat)) {
                self.write_listing(excerpt, out)?;
                shown += 1;
            } else {
                left_out.push(excerpt.heat);
            }
        }
        if !left_out.is_empty() {
            let what = spell_count(left_out.len() as u64, "compilation");
            write_left_out(&what, Heat::of(left_out), out)?;
            writeln!(out)?;
        }
        if shown > 0 {
            writeln!(out, "{CAVEATS}")?;
        }
        Ok(())
    }

    fn write_listing(&mut self, excerpt: &Excerpt, out: &mut impl Write) -> io::Result<()> {
        let listing = excerpt.listing;
        let compilation = &listing.compilation;
        let origin = self.view.origin;
        writeln!(
            out,
            "{}{}, {}: {}",
            if excerpt.is_own { "" } else { "Inlined in " },
            listing.method,
            compilation.label(),
            spell_count(excerpt.heat.own, "sample")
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
        if self.is_full {
            self.write_rows(listing, &excerpt.rows, out)?;
        } else {
            self.write_hot_regions(excerpt, out)?;
        }
        writeln!(out)
    }

    fn write_hot_regions(&mut self, excerpt: &Excerpt, out: &mut impl Write) -> io::Result<()> {
        let heats = Vec::from_iter(excerpt.rows.iter().map(|&row| heat_of(&[row])));
        let (mut rest, mut rows_left) = (excerpt.heat, excerpt.rows.len());
        for (number, region) in (1..).zip(hot_regions(&heats)) {
            let rows = &excerpt.rows[region];
            let heat = heat_of(rows);
            writeln!(out, "Region {number}: {}", spell_heat(heat))?;
            self.write_rows(excerpt.listing, rows, out)?;
            rest.own -= heat.own;
            rest.in_calls -= heat.in_calls;
            rows_left -= rows.len();
        }
        if rows_left > 0 {
            write_left_out(&spell_count(rows_left as u64, "instruction"), rest, out)?;
        }
        Ok(())
    }

    fn write_rows(
        &mut self,
        listing: &Listing,
        rows: &[&ListingRow],
        out: &mut impl Write,
    ) -> io::Result<()> {
        let mut last_scope: &[SourcePosition] = &[];
        for row in rows {
            let scope = &listing.scopes[row.scope];
            self.write_scope(scope, last_scope, out)?;
            last_scope = scope;
            write_row(row, out)?;
        }
        Ok(())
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
            let text = self
                .sources
                .line(&position.file, position.line)
                .unwrap_or_default();
            let comment = format!("{:19}; {}{position}  {text}", "", "  ".repeat(depth));
            writeln!(out, "{}", comment.trim_end())?;
        }
        Ok(())
    }
}

fn heat_of(rows: &[&ListingRow]) -> Heat {
    Heat::of(rows.iter().map(|row| Heat {
        own: row.samples,
        in_calls: row.call_samples,
    }))
}

fn spell_heat(heat: Heat) -> String {
    let own = spell_count(heat.own, "sample");
    match heat.in_calls {
        0 => own,
        in_calls => format!("{own}, and {in_calls} in calls"),
    }
}

fn write_left_out(what: &str, heat: Heat, out: &mut impl Write) -> io::Result<()> {
    let samples = spell_heat(heat);
    writeln!(out, "Left out: {what} with {samples}. --full shows all.")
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
