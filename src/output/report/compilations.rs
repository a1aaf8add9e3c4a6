//! Each method's compilations, as text and as JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::amounts::{seconds_since, spell_count};
use crate::analysis::jit::{Compilation, Fate, JitSummary, MethodHistory};
use crate::base::Time;
use crate::model::FrameKind;

const FATES: &str = "The JVM does not tell when it deoptimises, so code may be out of use before it is replaced or unloaded.";

/// The field names are part of the JSON format, so they must not change.
#[derive(Serialize)]
struct JsonCompilation<'a> {
    method: &'a str,
    pid: u32,
    tier: u8,
    osr: bool,
    size: usize,
    start: f64,
    end: Option<f64>,
    fate: &'static str,
    samples: u64,
}

pub struct CompilationReport<'a> {
    pub summary: &'a JitSummary,
    /// The methods of `summary` that are to be shown.
    pub methods: Vec<&'a MethodHistory>,
    /// Times are counted from here.
    pub origin: Time,
}

impl CompilationReport<'_> {
    /// One line for each compilation, in the order of time.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let mut all = Vec::new();
        for method in &self.methods {
            all.extend(std::iter::repeat(method).zip(&method.compilations));
        }
        all.sort_by_key(|(_, compilation)| compilation.start);
        for (method, compilation) in all {
            let row = JsonCompilation {
                method: &method.name,
                pid: method.pid.0,
                tier: compilation.tier,
                osr: compilation.osr,
                size: compilation.size,
                start: seconds_since(self.origin, compilation.start),
                end: compilation
                    .unloaded
                    .map(|end| seconds_since(self.origin, end)),
                fate: compilation.fate.name(),
                samples: compilation.samples,
            };
            serde_json::to_writer(&mut *out, &row)?;
            writeln!(out)?;
        }
        Ok(())
    }

    pub fn write_text(&self, most_methods: usize, out: &mut impl Write) -> io::Result<()> {
        self.write_totals(out)?;
        self.write_findings(out)?;
        let has_several_jvms = self
            .summary
            .methods
            .iter()
            .any(|method| method.pid != self.summary.methods[0].pid);
        for method in self.methods.iter().take(most_methods) {
            let process = if has_several_jvms {
                format!(" in JVM {}", method.pid)
            } else {
                String::new()
            };
            let samples = spell_count(method.samples(), "sample");
            writeln!(
                out,
                "\n{}{process}: {samples}, {} interpreted",
                method.name, method.interpreted_samples
            )?;
            if !method.compilations.is_empty() {
                writeln!(
                    out,
                    "{:>10}  {:<12} {:>4} {:>8} {:>8}  fate",
                    "start", "compiler", "tier", "bytes", "samples"
                )?;
            }
            for compilation in &method.compilations {
                // Of code that was there when the recording began, only that much is known.
                let start = if compilation.start < self.origin {
                    "earlier".to_owned()
                } else {
                    format!("{:.3} s", seconds_since(self.origin, compilation.start))
                };
                let fate = spell_fate(compilation, self.origin);
                writeln!(
                    out,
                    "{start:>10}  {:<12} {:>4} {:>8} {:>8}  {fate}",
                    compilation.label(),
                    compilation.tier,
                    compilation.size,
                    compilation.samples
                )?;
            }
        }
        if self.methods.len() > most_methods {
            let rest = spell_count((self.methods.len() - most_methods) as u64, "more method");
            writeln!(out, "\nAnd {rest}. A pattern or --json lists them.")?;
        }
        writeln!(out, "\n{FATES}")
    }

    fn write_totals(&self, out: &mut impl Write) -> io::Result<()> {
        let all = || self.methods.iter().flat_map(|method| &method.compilations);
        let of_kind = |kind| all().filter(move |compilation| compilation.kind == kind);
        let compiled_methods = self
            .methods
            .iter()
            .filter(|method| !method.compilations.is_empty())
            .count();
        writeln!(
            out,
            "{} of {}: {} by C1, {} by C2, {} unloaded",
            spell_count(all().count() as u64, "compilation"),
            spell_count(compiled_methods as u64, "method"),
            of_kind(FrameKind::C1).count(),
            of_kind(FrameKind::C2).count(),
            all()
                .filter(|compilation| compilation.fate == Fate::Unloaded)
                .count(),
        )?;
        let samples_of = |kind| of_kind(kind).map(|each| each.samples).sum::<u64>();
        writeln!(
            out,
            "Of {}: {} interpreted, {} in C1's code, {} in C2's",
            spell_count(self.summary.samples, "sample"),
            self.methods
                .iter()
                .map(|method| method.interpreted_samples)
                .sum::<u64>(),
            samples_of(FrameKind::C1),
            samples_of(FrameKind::C2),
        )
    }

    fn write_findings(&self, out: &mut impl Write) -> io::Result<()> {
        let mut lines = Vec::new();
        for finding in &self.summary.findings {
            match &finding.method {
                None => lines.push(finding.text.clone()),
                Some(name) if self.methods.iter().any(|method| method.name == *name) => {
                    lines.push(format!("{name} {}", finding.text));
                }
                Some(_) => {}
            }
        }
        if !lines.is_empty() {
            writeln!(out, "\nWorth a look\n  {}", lines.join("\n  "))?;
        }
        Ok(())
    }
}

pub fn spell_fate(compilation: &Compilation, origin: Time) -> String {
    match compilation.unloaded {
        Some(end) => format!("unloaded at {:.3} s", seconds_since(origin, end)),
        None => compilation.fate.name().to_owned(),
    }
}
