//! Each method's compilations, as text and as JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::amounts::{seconds_since, spell_count};
use crate::analysis::jit::{
    Compilation, Deoptimisations, Fate, JitSummary, MegamorphicCall, MethodHistory, Occurrences,
    Traps,
};
use crate::base::Time;
use crate::model::FrameKind;

const FATES: &str = "The JVM does not tell when it deoptimises, so code may be out of use before it is replaced or unloaded.";
const NO_TRAPS: &str = "Deoptimisations were not read. jitprof record reads them up to JDK 26, unless it has --sampler perf.";
const NO_CALLS: &str = "Frame pointers pass over the caller of a stub, so megamorphic calls are unknown. Record with --stacks full.";
/// A method's text has at most this many lines about traps, and as many about megamorphic calls.
const MOST_DETAILS: usize = 8;
/// A megamorphic call names at most this many of the methods that it has reached.
const MOST_REACHED: usize = 4;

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
    /// Those of the method, and so the same for all its compilations.
    deoptimisations: Option<JsonDeoptimisations<'a>>,
    megamorphic_calls: Option<Vec<JsonCall<'a>>>,
}

#[derive(Serialize)]
struct JsonDeoptimisations<'a> {
    count: u64,
    earlier: Option<u64>,
    traps: Vec<JsonTraps<'a>>,
}

#[derive(Serialize)]
struct JsonTraps<'a> {
    method: &'a str,
    reason: &'a str,
    count: u64,
    earlier: Option<u64>,
    capped: bool,
    lines: &'a [u32],
    possible_lines: &'a [u32],
}

#[derive(Serialize)]
struct JsonCall<'a> {
    method: &'a str,
    line: Option<u32>,
    dispatch_samples: u64,
    reached: Vec<JsonReached<'a>>,
}

#[derive(Serialize)]
struct JsonReached<'a> {
    method: &'a str,
    samples: u64,
}

impl<'a> JsonDeoptimisations<'a> {
    fn of(method: &'a MethodHistory) -> Option<Self> {
        let Deoptimisations { count, traps } = method.deoptimisations.as_ref()?;
        let traps = traps.iter().map(|traps| JsonTraps {
            method: traps.inlined.as_ref().unwrap_or(&method.name),
            reason: &traps.reason,
            count: traps.count.all,
            earlier: traps.count.earlier,
            capped: traps.is_capped,
            lines: &traps.lines,
            possible_lines: &traps.other_lines,
        });
        Some(Self {
            count: count.all,
            earlier: count.earlier,
            traps: traps.collect(),
        })
    }
}

impl<'a> JsonCall<'a> {
    fn of(call: &'a MegamorphicCall) -> Self {
        let reached = call.reached().into_iter();
        Self {
            method: &call.position.method,
            line: Some(call.position.line).filter(|&line| line != 0),
            dispatch_samples: call.dispatch_samples,
            reached: reached
                .map(|(method, samples)| JsonReached { method, samples })
                .collect(),
        }
    }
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
            let calls = compilation.megamorphic_calls.iter().map(JsonCall::of);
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
                deoptimisations: JsonDeoptimisations::of(method),
                megamorphic_calls: self
                    .summary
                    .knows_megamorphic_calls
                    .then(|| calls.collect()),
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
            if let Some(deoptimisations) = &method.deoptimisations {
                write_deoptimisations(deoptimisations, out)?;
            }
            let calls = method.megamorphic_calls();
            let calls = calls.iter().map(|call| spell_call(call, &method.name));
            write_details(calls, "megamorphic call", out)?;
        }
        if self.methods.len() > most_methods {
            let rest = spell_count((self.methods.len() - most_methods) as u64, "more method");
            writeln!(out, "\nAnd {rest}. A pattern or --json lists them.")?;
        }
        writeln!(out, "\n{FATES}")?;
        match self.summary.traps_read_at {
            Some(time) => {
                let seconds = seconds_since(self.origin, time);
                writeln!(
                    out,
                    "Its counts of deoptimisations and traps were last read at {seconds:.3} s."
                )?;
            }
            None => writeln!(out, "{NO_TRAPS}")?,
        }
        if !self.summary.knows_megamorphic_calls {
            writeln!(out, "{NO_CALLS}")?;
        }
        Ok(())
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

fn write_deoptimisations(counted: &Deoptimisations, out: &mut impl Write) -> io::Result<()> {
    if counted.count.all > 0 {
        let times = spell_count(counted.count.all, "time");
        let cause = if counted.traps.is_empty() {
            ", with no trap on record"
        } else {
            ""
        };
        let earlier = spell_earlier(counted.count);
        writeln!(out, "  Deoptimised {times}{earlier}{cause}")?;
    }
    let own_count = counted.traps.partition_point(|its| its.inlined.is_none());
    let (own, inlined) = counted.traps.split_at(own_count);
    write_details(own.iter().map(spell_traps), "reason", out)?;
    if !inlined.is_empty() {
        writeln!(out, "  Its inlined methods have had, here or elsewhere:")?;
    }
    let indented = |traps| format!("  {}", spell_traps(traps));
    write_details(inlined.iter().map(indented), "reason", out)
}

fn write_details(
    lines: impl ExactSizeIterator<Item = String>,
    noun: &str,
    out: &mut impl Write,
) -> io::Result<()> {
    let rest = lines.len().saturating_sub(MOST_DETAILS);
    for line in lines.take(MOST_DETAILS) {
        writeln!(out, "  {line}")?;
    }
    if rest > 0 {
        let rest = spell_count(rest as u64, &format!("more {noun}"));
        writeln!(out, "  And {rest}. --json lists them.")?;
    }
    Ok(())
}

fn spell_traps(traps: &Traps) -> String {
    let count = spell_count(traps.count.all, "trap");
    let more = if traps.is_capped { " or more" } else { "" };
    format!("{count}{more}{}: {traps}", spell_earlier(traps.count))
}

fn spell_earlier(count: Occurrences) -> String {
    match count.earlier {
        Some(0) => String::new(),
        Some(earlier) if earlier == count.all => " (before the recording)".to_owned(),
        Some(earlier) => format!(" ({earlier} before the recording)"),
        None => " (perhaps before the recording)".to_owned(),
    }
}

fn spell_call(call: &MegamorphicCall, host: &str) -> String {
    let samples = spell_count(call.dispatch_samples, "sample");
    let mut text = format!(
        "Megamorphic call at {}: {samples} in dispatch",
        call.place_in(host)
    );
    let mut names = Vec::from_iter(call.reached().into_iter().map(|(name, _)| name));
    if names.len() > MOST_REACHED {
        names.truncate(MOST_REACHED);
        names.push("others");
    }
    if !names.is_empty() {
        text += &format!("; reached {}", names.join(", "));
    }
    text
}

pub fn spell_fate(compilation: &Compilation, origin: Time) -> String {
    match compilation.unloaded {
        Some(end) => format!("unloaded at {:.3} s", seconds_since(origin, end)),
        None => compilation.fate.name().to_owned(),
    }
}
