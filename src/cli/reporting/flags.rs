//! The flags that choose samples and shape a report.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use regex::Regex;

use crate::base::Pid;
use crate::base::units::parse_duration;
use crate::java::metric::ThreadState;
use crate::java::names::Style;
use crate::profile::Filter;
use crate::report::{Format, Labels};
use crate::symbols::{LinesWanted, Naming};

/// Which samples of an existing recording to take.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Choosing samples")]
pub struct ChoiceFlags {
    /// The event to show, if the recording has several
    #[arg(short, long, value_name = "NAME")]
    pub(super) event: Option<String>,
    /// Only these processes
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pub(super) pid: Vec<Pid>,
    /// Only samples from this long after the first, such as 10s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(super) from: Option<Duration>,
    /// Only samples until this long after the first
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub(super) to: Option<Duration>,
    /// A dump, or a folder of them, that is no longer where the recording says
    #[arg(long, value_name = "PATH")]
    pub(super) dump: Vec<PathBuf>,
    #[arg(skip)]
    pub(super) expects_java: bool,
}

impl ChoiceFlags {
    /// All samples, with a warning if no JVM is among them.
    pub fn expecting_java() -> Self {
        Self {
            expects_java: true,
            ..Self::default()
        }
    }

    pub(super) fn needs_recording(&self) -> bool {
        !self.pid.is_empty() || self.from.is_some() || self.to.is_some()
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shaping the report")]
pub struct ShapeFlags {
    /// The format, whatever the output's extension
    #[arg(long, ignore_case = true)]
    pub(super) format: Option<Format>,
    /// Split by thread: each stack starts with its thread's name
    #[arg(short, long)]
    threads: bool,
    /// Only threads whose name matches this regular expression, or that have this id
    #[arg(long, value_name = "PATTERN", value_parser = parse_pattern)]
    thread: Vec<Regex>,
    /// Only stacks with a frame that matches this regular expression
    #[arg(short = 'I', long, value_name = "PATTERN", value_parser = parse_pattern)]
    include: Vec<Regex>,
    /// No stacks with a frame that matches this regular expression
    #[arg(short = 'X', long, value_name = "PATTERN", value_parser = parse_pattern)]
    exclude: Vec<Regex>,
    /// Add :LINE to each frame
    #[arg(long)]
    lines: bool,
    /// Add _[j], _[1], _[i], _[0] or _[k] to C2, C1, inlined, interpreted and kernel frames
    #[arg(long)]
    kinds: bool,
    /// How Java methods are spelled
    #[arg(long, value_name = "STYLE", default_value = "java")]
    names: Style,
    /// Count inlined methods towards the method that holds them, as perf report does
    #[arg(long)]
    no_inline: bool,
    /// How many methods a text table lists
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub(super) top: usize,
    /// The flame graph's title
    #[arg(long)]
    pub(super) title: Option<String>,
}

impl ShapeFlags {
    pub(super) fn filter(&self) -> Filter {
        Filter {
            include: self.include.clone(),
            exclude: self.exclude.clone(),
            threads: self.thread.clone(),
        }
    }

    pub(super) fn labels(&self) -> Labels {
        Labels {
            threads: self.threads,
            lines: self.lines,
            kinds: self.kinds,
        }
    }

    pub(super) fn naming(&self, format: Format) -> Naming {
        let lines = if self.lines {
            LinesWanted::All
        } else if format.shows_lines() {
            LinesWanted::OfGeneratedCode
        } else {
            LinesWanted::None
        };
        Naming {
            style: self.names,
            inlines: !self.no_inline,
            lines,
            code: false,
        }
    }
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::Text,
            Self::Html,
            Self::Svg,
            Self::Collapsed,
            Self::Pprof,
            Self::Firefox,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let named = PossibleValue::new;
        Some(match self {
            Self::Text => named("text")
                .alias("txt")
                .help("Top methods, and where the time went (.txt)"),
            Self::Html => named("html")
                .help("An offline page with a flame graph, a method table and a timeline (.html)"),
            Self::Svg => named("svg").help("A static flame graph (.svg)"),
            Self::Collapsed => named("collapsed")
                .alias("folded")
                .help("One line for each stack, for other tools (.collapsed)"),
            Self::Pprof => named("pprof").help("For go tool pprof (.pb.gz)"),
            Self::Firefox => named("firefox").help("For the Firefox Profiler (.json.gz)"),
        })
    }
}

impl ValueEnum for Style {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Java, Self::Short, Self::Jvm]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, _) = Self::BY_NAME.into_iter().find(|(_, style)| style == self)?;
        Some(PossibleValue::new(name))
    }
}

/// Also takes `*HashMap*`, `Outer$Inner`, `byte[]` and `[idle]`, which can mean nothing else.
fn parse_pattern(text: &str) -> Result<Regex, regex::Error> {
    if text.ends_with("[]") || ThreadState::ALL.iter().any(|state| state.name() == text) {
        return Regex::new(&regex::escape(text));
    }
    if text.starts_with('*') {
        return Regex::new(&regex::escape(text).replace(r"\*", ".*"));
    }
    let continues_name = |next: char| next.is_alphanumeric() || next == '$';
    let mut pattern = String::new();
    for (position, character) in text.char_indices() {
        if character == '$'
            && !pattern.ends_with('\\')
            && text[position + 1..].starts_with(continues_name)
        {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    Regex::new(&pattern)
}
