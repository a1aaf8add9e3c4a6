//! `jitprof report` and `jitprof diff`

use std::io::IsTerminal;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use regex::Regex;

use super::input::{self, Input};
use super::{say, warn_all, wrong_call};
use crate::files::{self, Output};
use crate::java::names::Style;
use crate::report::Format;
use crate::stacks::{self, Builder, Filter, Labels, Selection};
use crate::text::single_line;
use crate::units::parse_duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// A recording, raw or injected, or collapsed stacks; - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// Its extension picks the format [default: text on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    view: View,
}

#[derive(clap::Args)]
pub struct DiffArguments {
    /// A recording or collapsed stacks
    before: PathBuf,
    /// A recording or collapsed stacks
    after: PathBuf,
    /// .html or .svg for a red and blue flame graph, .txt or .collapsed [default: a table on standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    view: View,
}

/// Which samples of an existing recording to take.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Choosing samples")]
pub struct Choice {
    /// The event to show, if the recording has several
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// Only these processes
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Only samples from this long after the first, such as 10s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    from: Option<Duration>,
    /// Only samples until this long after the first
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    to: Option<Duration>,
    /// A dump, or a folder of them, that is no longer where the recording says
    #[arg(long, value_name = "PATH")]
    dump: Vec<PathBuf>,
    #[arg(skip)]
    expects_java: bool,
}

impl Choice {
    /// All samples, with a warning if no JVM is among them.
    pub fn expecting_java() -> Self {
        Self { expects_java: true, ..Self::default() }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shaping the report")]
pub struct View {
    /// The format, whatever the output's extension
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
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
    #[arg(long, value_name = "STYLE", default_value = "java", value_parser = style_parser())]
    names: Style,
    /// Count inlined methods towards the method that holds them, as perf report does
    #[arg(long)]
    no_inline: bool,
    /// How many methods a text table lists
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// The flame graph's title
    #[arg(long)]
    title: Option<String>,
}

fn style_parser() -> impl TypedValueParser<Value = Style> {
    let style_of = |name: String| {
        Style::BY_NAME.into_iter().find(|&(known, _)| known == name).map(|(_, style)| style).unwrap_or_default()
    };
    PossibleValuesParser::new(Style::BY_NAME.map(|(name, _)| name)).map(style_of)
}

/// Also takes `*HashMap*` and `Outer$Inner`, which can mean nothing else.
fn parse_pattern(text: &str) -> Result<Regex, regex::Error> {
    let text = if text.starts_with('*') { regex::escape(text).replace(r"\*", ".*") } else { text.to_owned() };
    let mut pattern = String::new();
    for (position, character) in text.char_indices() {
        let is_inside_name = character == '$'
            && !pattern.ends_with('\\')
            && text[position + 1..].starts_with(|next: char| next.is_alphanumeric() || next == '$');
        pattern.extend(is_inside_name.then_some('\\').into_iter().chain([character]));
    }
    Regex::new(&pattern)
}

/// A report whose destination has been checked, so that a mistake shows before any long work.
pub struct Report {
    view: View,
    format: Format,
    path: PathBuf,
    output: Output,
}

impl Report {
    pub fn prepare(view: View, path: Option<PathBuf>, inputs: &[&Path]) -> Result<Self> {
        let path = path.unwrap_or("-".into());
        let Some(format) = view.format.or(Format::of_path(&path)).or((path == Path::new("-")).then_some(Format::Text))
        else {
            let extensions = Format::EXTENSIONS.map(|(extension, _)| extension).join(", ");
            return wrong_call(format!(
                "cannot tell the format of {}. End it in one of {extensions}, or pass --format",
                path.display()
            ));
        };
        let identity = |path: &Path| path.metadata().map(|metadata| (metadata.dev(), metadata.ino())).ok();
        if path != Path::new("-")
            && inputs
                .iter()
                .any(|&input| input == path || identity(input).is_some_and(|input| Some(input) == identity(&path)))
        {
            return wrong_call(format!("{} is an input, which is never changed. Give -o another name", path.display()));
        }
        let output = Output::named(&path, 0o666)?;
        if format.is_binary() && output.file().is_terminal() {
            return wrong_call("this format is not for a terminal. Give -o a file");
        }
        Ok(Self { view, format, path, output })
    }

    /// With two inputs, compares them.
    pub fn write(self, inputs: &[&Path], choice: &Choice, default_title: &str) -> Result<()> {
        let view = self.view;
        let filter = Filter { include: view.include, exclude: view.exclude, threads: view.thread };
        let mut builder = Builder::new(
            filter,
            Labels { threads: view.threads, lines: view.lines, kinds: view.kinds },
            self.format.detail(),
        );
        builder.profile.is_comparison = inputs.len() > 1;
        builder.profile.title = single_line(view.title.as_deref().unwrap_or(default_title)).into_owned();
        for (side, path) in inputs.iter().enumerate() {
            builder.side = side;
            let earlier_event = builder.profile.event.clone();
            let read = read(path, choice, (view.names, !view.no_inline), &mut builder);
            warn_all(&builder.profile.notes[..]);
            read.with_context(|| input::cannot_read(path))?;
            let base = |event: &str| event.split([':', '/']).next().map(String::from);
            if !earlier_event.is_empty() && base(&earlier_event) != base(&builder.profile.event) {
                bail!(
                    "the recordings are of different events, {earlier_event} and {}. Choose one that both have with --event",
                    builder.profile.event
                );
            }
            ensure!(
                builder.profile.total_weights()[side] > 0,
                "no samples of {} are left to show. Loosen the filters, or record for longer",
                path.display()
            );
            if builder.profile.is_comparison {
                builder.profile.notes.clear();
            }
        }
        let is_file = matches!(self.output, Output::Staged(..));
        let profile = builder.profile;
        self.output
            .fill(|out| self.format.write(&profile, view.top, out))
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        if is_file {
            say(&format!("wrote {} ({} samples)", self.path.display(), profile.samples()));
        }
        Ok(())
    }
}

fn read(path: &Path, choice: &Choice, (style, inline): (Style, bool), builder: &mut Builder) -> Result<()> {
    let Choice { event, pid, from, to, dump, expects_java } = choice;
    match Input::open(path)? {
        Input::Recording(recording) => {
            let (sources, from) = (input::sources(path, dump), from.unwrap_or_default());
            let selection = Selection {
                sources,
                event: event.clone(),
                pids: pid.clone(),
                from,
                to: *to,
                style,
                inline,
                expects_java: *expects_java,
            };
            input::with_progress(&recording, stacks::PASSES, || stacks::collect(&recording, &selection, builder))
        }
        Input::Other(_) if !pid.is_empty() || from.is_some() || to.is_some() => {
            wrong_call("collapsed stacks have no processes or times; drop --pid, --from and --to")
        }
        Input::Other(file) => stacks::read_collapsed(files::map(&file)?, builder),
    }
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let inputs = [&*self.input];
        Report::prepare(self.view, self.output, &inputs)?.write(&inputs, &self.choice, &self.input.to_string_lossy())
    }
}

impl DiffArguments {
    pub fn run(self) -> Result<()> {
        let inputs = [&*self.before, &*self.after];
        let report = Report::prepare(self.view, self.output, &inputs)?;
        if report.format.is_binary() {
            return wrong_call("a comparison can be written as .html, .svg, .txt or .collapsed");
        }
        report.write(&inputs, &self.choice, &format!("{} → {}", self.before.display(), self.after.display()))
    }
}
