//! `jitprof jit` and `jitprof annotate`

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::reporting::{ChoiceFlags, FilterFlags, Needs, ShapeFlags, read_profile};
use crate::analysis::jit::{JitSummary, RecordedCode};
use crate::analysis::symbols::Symbols;
use crate::cli::wrong_call;
use crate::model::profile::Pattern;
use crate::output::report::{
    Annotation, CompilationReport, NameDetails, ShownProfile, Sources, View,
};

/// Without a pattern, the text lists this many methods.
const HOTTEST_METHODS: usize = 20;

#[derive(clap::Args)]
pub struct JitArguments {
    /// A recording that has its dump
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// One object a line for each compilation
    #[arg(long)]
    json: bool,
    /// Only the methods that match [default: those with the most samples; for --json, all]
    pattern: Option<Pattern>,
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

#[derive(clap::Args)]
pub struct AnnotateArguments {
    /// A recording that has its dump
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// A folder, jar or zip file with source files; may be repeated
    #[arg(long, value_name = "PATH")]
    source: Vec<PathBuf>,
    /// Show every instruction of every compilation [default: only the hot regions]
    #[arg(long)]
    full: bool,
    /// The methods to show: a name, or a regular expression
    pattern: Pattern,
    #[command(flatten)]
    choice: ChoiceFlags,
    #[command(flatten)]
    filters: FilterFlags,
}

/// A recording's samples, and its compiled code.
struct ProfileWithCode {
    shown: ShownProfile,
    code: RecordedCode,
    symbols: Symbols,
    summary: JitSummary,
}

impl ProfileWithCode {
    fn read(path: &Path, choice: &ChoiceFlags, filters: FilterFlags) -> Result<Self> {
        let lacks_code = || {
            format!(
                "{} has no compiled code. Only a perf recording that is not injected has that, with its \
                 folder FILE.jitprof or with --dump. JFR, pprof and collapsed stacks have none",
                path.display()
            )
        };
        let shape = ShapeFlags::of_filters(filters);
        if shape.needs_spans() {
            return wrong_call(
                "the samples of machine code are not kept by span. Drop the flags about spans, or use report --lines",
            );
        }
        let mut shown = read_profile(path, choice, &shape, Needs::CODE)?;
        let (code, symbols) = shown.code.take().with_context(lacks_code)?;
        let summary = code.summary(None).with_context(lacks_code)?;
        Ok(Self {
            shown,
            code,
            symbols,
            summary,
        })
    }
}

fn no_match(pattern: &Pattern) -> String {
    format!(
        "'{pattern}' matches no method that was compiled or sampled. Take a name from jitprof report or jitprof jit"
    )
}

impl JitArguments {
    pub fn run(self) -> Result<()> {
        let ProfileWithCode { shown, summary, .. } =
            ProfileWithCode::read(&self.input, &self.choice, self.filters)?;
        let mut methods: Vec<_> = summary.methods.iter().collect();
        let mut most_methods = HOTTEST_METHODS;
        if let Some(pattern) = &self.pattern {
            methods.retain(|method| pattern.is_match(&method.name));
            ensure!(!methods.is_empty(), no_match(pattern));
            most_methods = usize::MAX;
        }

        let report = CompilationReport {
            summary: &summary,
            methods,
            origin: shown.profile.start_of_source,
        };
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            report.write_json(&mut out)?;
        } else {
            report.write_text(most_methods, &mut out)?;
        }
        Ok(out.flush()?)
    }
}

impl AnnotateArguments {
    pub fn run(self) -> Result<()> {
        let sources = Sources::open(&self.source)?;
        let ProfileWithCode {
            shown,
            code,
            mut symbols,
            summary,
        } = ProfileWithCode::read(&self.input, &self.choice, self.filters)?;
        let pattern = &self.pattern;

        let hosts = code.hosts_of(|name| pattern.is_match(name));
        let mut methods = Vec::new();
        let mut versions = Vec::new();
        for method in &summary.methods {
            let is_match = pattern.is_match(&method.name);
            if is_match {
                methods.push(method);
            }
            let wanted = method.compilations.iter().filter(|compilation| {
                is_match
                    || compilation
                        .code
                        .is_some_and(|code| hosts.binary_search(&code).is_ok())
            });
            versions.extend(wanted.map(|compilation| (method, compilation)));
        }
        versions.sort_by_key(|(_, compilation)| std::cmp::Reverse(compilation.samples));

        let view = View::new("", vec![shown], NameDetails::default());
        let is_sampled = |(function, is_java): (&_, bool)| is_java && pattern.is_match(function);
        let names = view.functions.iter().map(|function| function.name.as_str());
        ensure!(
            !versions.is_empty() || names.zip(view.java_functions()).any(is_sampled),
            no_match(pattern)
        );

        let mut out = BufWriter::new(io::stdout().lock());
        Annotation {
            view: &view,
            pattern,
            sources,
            is_full: self.full,
        }
        .write(&methods, &code.listings(&versions, &mut symbols), &mut out)?;
        Ok(out.flush()?)
    }
}
