//! The flags that choose samples and shape a report.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::time_bound::TimeBound;
use crate::analysis::symbols::{LinesWanted, Naming};
use crate::base::Pid;
use crate::base::text::single_line;
use crate::hotspot::names::Style;
use crate::model::profile::{Filter, Grouping, Pattern, Relation, Slowness, SpanChoice};
use crate::output::report::{Format, NameDetails};

/// Which samples of an existing recording to take.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Choosing samples")]
pub struct ChoiceFlags {
    /// The event to show, if the recording has several
    #[arg(short, long, value_name = "NAME")]
    pub(super) event: Option<String>,
    /// Only these processes
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pub(super) pid: Vec<Pid>,
    /// Only this service, of a folder that watch has written
    #[arg(long, value_name = "NAME")]
    pub(super) service: Option<String>,
    /// Only samples from this time on: 10s after the first, -15m before now, 14:30 today, or a date
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub(super) from: Option<TimeBound>,
    /// Only samples until this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub(super) to: Option<TimeBound>,
    /// A dump, or a folder of them, that is no longer where the recording says
    #[arg(long, value_name = "PATH")]
    pub(super) dump: Vec<PathBuf>,
    #[arg(skip)]
    pub(super) expects_java: bool,
    #[arg(skip)]
    pub(super) prefers_wall: bool,
}

impl ChoiceFlags {
    /// All samples, with a warning if no JVM is among them.
    pub fn expecting_java() -> Self {
        Self {
            expects_java: true,
            ..Self::default()
        }
    }

    /// The same, with wall-clock time as the default event if the input has it.
    pub fn preferring_wall(self) -> Self {
        Self {
            prefers_wall: true,
            ..self
        }
    }

    /// The flags that make `report` read the same time of `path` again. `None` if that cannot be read
    /// twice, or if a flag cannot be spelled on one line.
    pub(super) fn flags_to_read_again(&self, path: &Path) -> Option<Vec<String>> {
        let streams = ["-", "/dev/stdin", "/dev/fd", "/proc/self"];
        let is_stream = streams.iter().any(|stream| path.starts_with(stream));
        let is_special = |file: Metadata| !(file.is_file() || file.is_dir());
        if is_stream || path.metadata().is_ok_and(is_special) {
            return None;
        }
        let mut flags = vec![("--input", path.to_str()?.to_owned())];
        flags.extend(self.service.clone().map(|name| ("--service", name)));
        flags.extend(self.from.map(|time| ("--from", time.to_string())));
        flags.extend(self.to.map(|time| ("--to", time.to_string())));
        for dump in &self.dump {
            flags.push(("--dump", dump.to_str()?.to_owned()));
        }
        let mut words = Vec::new();
        for (flag, value) in flags {
            match flag {
                _ if single_line(&value) != value => return None,
                _ if value.starts_with('-') => words.push(format!("{flag}={value}")),
                "--input" => words.extend(["-i".to_owned(), value]),
                _ => words.extend([flag.to_owned(), value]),
            }
        }
        Some(words)
    }

    pub(super) fn has_times(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }
}

/// Another time for the earlier of two profiles, which may then be of the same input.
#[derive(clap::Args)]
#[command(next_help_heading = "Choosing samples")]
pub struct BaselineTimes {
    /// As --from, for the earlier profile alone
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    baseline_from: Option<TimeBound>,
    /// As --to, for the earlier profile alone
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    baseline_to: Option<TimeBound>,
}

impl BaselineTimes {
    /// If either is given, they take the place of both `--from` and `--to`.
    pub fn applied_to(&self, choice: &ChoiceFlags) -> ChoiceFlags {
        let mut for_baseline = choice.clone();
        if self.baseline_from.is_some() || self.baseline_to.is_some() {
            for_baseline.from = self.baseline_from;
            for_baseline.to = self.baseline_to;
        }
        for_baseline
    }
}

/// The flags that every command which reads stacks has.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Choosing stacks")]
pub struct FilterFlags {
    /// Only threads that run Java code, and their stacks from the first Java frame on
    #[arg(long)]
    java: bool,

    /// Only threads whose name matches this pattern, or that have this id
    #[arg(long, value_name = "PATTERN")]
    thread: Vec<Pattern>,

    /// Only stacks with a frame that matches this pattern: a name, or a regular expression
    #[arg(short = 'I', long, value_name = "PATTERN")]
    include: Vec<Pattern>,

    /// No stacks with a frame that matches this pattern
    #[arg(short = 'X', long, value_name = "PATTERN")]
    exclude: Vec<Pattern>,

    /// Only samples in spans whose name matches this pattern
    #[arg(long, value_name = "PATTERN")]
    span: Vec<Pattern>,

    /// Only samples in spans that took longer than a time such as 100ms, or a percentile such as p99
    #[arg(long, value_name = "TIME|pNN")]
    slower_than: Option<Slowness>,

    /// Only samples of this OpenTelemetry trace
    #[arg(long, value_name = "ID", value_parser = parse_trace_id)]
    trace_id: Option<u128>,

    /// How Java methods are spelled
    #[arg(long, value_name = "STYLE", default_value = "java")]
    names: Style,

    /// Count inlined methods towards the method that holds them, as perf report does
    #[arg(long)]
    no_inline: bool,
}

fn parse_trace_id(text: &str) -> Result<u128, &'static str> {
    u128::from_str_radix(text, 16)
        .ok()
        .filter(|&id| id != 0)
        .ok_or("expected up to 32 hexadecimal digits")
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Shaping the report")]
pub struct ShapeFlags {
    /// The format, whatever the output's extension
    #[arg(long, ignore_case = true)]
    pub(super) format: Option<Format>,

    /// Split by thread: each stack starts with its thread's name
    #[arg(short, long)]
    threads: bool,

    /// Who calls the methods that match this pattern
    #[arg(long, value_name = "PATTERN", conflicts_with = "callees")]
    callers: Option<Pattern>,

    /// What the methods that match this pattern call
    #[arg(long, value_name = "PATTERN")]
    callees: Option<Pattern>,

    /// Show what holds the live objects, or what the holders of locks did while others waited; record needs this too
    #[arg(long)]
    pub holders: bool,

    /// What one row or frame stands for
    #[arg(long, value_name = "WHAT", default_value = "method")]
    pub by: Grouping,

    /// Add :LINE to each frame
    #[arg(long)]
    lines: bool,

    /// Add _[j], _[1], _[i], _[0] or _[k] to C2, C1, inlined, interpreted and kernel frames
    #[arg(long)]
    kinds: bool,

    /// How many methods a text table lists; a tree has up to three times as many rows
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub(super) top: usize,

    /// The flame graph's title
    #[arg(long)]
    pub(super) title: Option<String>,

    /// A folder, jar or zip file with source files, for the page's hot lines; may be repeated
    #[arg(long, value_name = "PATH")]
    pub(super) source: Vec<PathBuf>,

    #[command(flatten)]
    filters: FilterFlags,

    /// What a command will look for in the profile. These may need lines too.
    #[arg(skip)]
    pub other_patterns: Vec<Pattern>,
}

impl ShapeFlags {
    /// For a command that writes no report.
    pub fn of_filters(filters: FilterFlags) -> Self {
        Self {
            filters,
            ..Self::default()
        }
    }

    pub(super) fn filter(&self, format: Format) -> Filter {
        Filter {
            include: self.filters.include.clone(),
            exclude: self.filters.exclude.clone(),
            threads: self.filters.thread.clone(),
            style: (format == Format::Jfr).then_some(self.filters.names),
        }
    }

    /// The filter to read an input with. A process is named by its `main` method, which the
    /// filter might leave out, so then the filter comes later.
    pub(super) fn early_filter(&self, format: Format) -> Filter {
        match self.by {
            Grouping::Process => Filter::default(),
            _ => self.filter(format),
        }
    }

    /// Whether some threads or stacks are left out.
    pub(super) fn is_filtered(&self, format: Format) -> bool {
        self.filters.java || self.span_choice().is_any() || !self.filter(format).admits_all()
    }

    pub fn is_tree(&self) -> bool {
        self.format == Some(Format::Tree)
    }

    pub(super) fn span_choice(&self) -> SpanChoice {
        SpanChoice {
            names: self.filters.span.clone(),
            trace: self.filters.trace_id,
            slower_than: self.filters.slower_than,
        }
    }

    /// Whether the report cannot be made without spans.
    pub fn needs_spans(&self) -> bool {
        self.span_choice().is_any() || self.by == Grouping::Span
    }

    pub(super) fn keeps_only_java(&self) -> bool {
        self.filters.java
    }

    pub(super) fn focus(&self) -> Option<(&Pattern, Relation)> {
        match (&self.callers, &self.callees) {
            (Some(pattern), _) => Some((pattern, Relation::Callers)),
            (_, Some(pattern)) => Some((pattern, Relation::Callees)),
            _ => None,
        }
    }

    pub(super) fn name_details(&self, format: Format) -> NameDetails {
        NameDetails {
            threads: self.threads,
            // A tree adds the lines itself.
            lines: self.lines && format != Format::Tree,
            kinds: self.kinds,
        }
    }

    pub(super) fn naming(&self, format: Format) -> Naming {
        let FilterFlags {
            include, exclude, ..
        } = &self.filters;
        let mut patterns = include
            .iter()
            .chain(exclude)
            .chain(&self.other_patterns)
            .chain(self.focus().map(|(pattern, _)| pattern));
        let lines = if self.lines {
            LinesWanted::All
        } else if format.shows_lines() || patterns.any(Pattern::may_name_line) {
            LinesWanted::OfGeneratedCode
        } else {
            LinesWanted::None
        };
        Naming {
            style: self.style_for(format),
            inlines: !self.filters.no_inline,
            lines,
        }
    }

    fn style_for(&self, format: Format) -> Style {
        if format == Format::Jfr {
            // Only this style has all of a method's descriptor.
            Style::Jvm
        } else if matches!(self.by, Grouping::Package | Grouping::Process) {
            // A short name has no package.
            Style::Java
        } else {
            self.filters.names
        }
    }
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::Text,
            Self::Tree,
            Self::Json,
            Self::Html,
            Self::Svg,
            Self::Collapsed,
            Self::Pprof,
            Self::Firefox,
            Self::Jfr,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let named = PossibleValue::new;
        Some(match self {
            Self::Text => named("text")
                .alias("txt")
                .help("Findings, top methods, and where the time went (.txt)"),
            Self::Tree => named("tree").help("A short call tree with lines, in text (.tree)"),
            Self::Json => named("json").help("The figures of the text report, for scripts (.json)"),
            Self::Html => named("html")
                .help("An offline page with a flame graph, a method table and a timeline (.html)"),
            Self::Svg => named("svg").help("A static flame graph (.svg)"),
            Self::Collapsed => named("collapsed")
                .alias("folded")
                .help("One line for each stack, for other tools (.collapsed)"),
            Self::Pprof => named("pprof").help("For go tool pprof (.pb.gz)"),
            Self::Jfr => {
                named("jfr").help("A flight recording of every event, which stands alone (.jfr)")
            }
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

impl ValueEnum for Grouping {
    fn value_variants<'a>() -> &'a [Self] {
        &[
            Self::Method,
            Self::Class,
            Self::Package,
            Self::Thread,
            Self::Process,
            Self::Span,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (noun, _) = self.nouns();
        Some(PossibleValue::new(noun))
    }
}
