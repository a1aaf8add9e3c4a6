//! The flags that choose samples and shape a report.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use regex::Regex;

use crate::base::units::parse_duration;
use crate::java::names::Style;
use crate::report::Format;

/// Which samples of an existing recording to take.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Choosing samples")]
pub struct Choice {
    /// The event to show, if the recording has several
    #[arg(short, long, value_name = "NAME")]
    pub(super) event: Option<String>,
    /// Only these processes
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pub(super) pid: Vec<u32>,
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

impl Choice {
    /// All samples, with a warning if no JVM is among them.
    pub fn expecting_java() -> Self {
        Self {
            expects_java: true,
            ..Self::default()
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Shaping the report")]
pub struct View {
    /// The format, whatever the output's extension
    #[arg(long, ignore_case = true)]
    pub(super) format: Option<Format>,
    /// Split by thread: each stack starts with its thread's name
    #[arg(short, long)]
    pub(super) threads: bool,
    /// Only threads whose name matches this regular expression, or that have this id
    #[arg(long, value_name = "PATTERN", value_parser = parse_pattern)]
    pub(super) thread: Vec<Regex>,
    /// Only stacks with a frame that matches this regular expression
    #[arg(short = 'I', long, value_name = "PATTERN", value_parser = parse_pattern)]
    pub(super) include: Vec<Regex>,
    /// No stacks with a frame that matches this regular expression
    #[arg(short = 'X', long, value_name = "PATTERN", value_parser = parse_pattern)]
    pub(super) exclude: Vec<Regex>,
    /// Add :LINE to each frame
    #[arg(long)]
    pub(super) lines: bool,
    /// Add _[j], _[1], _[i], _[0] or _[k] to C2, C1, inlined, interpreted and kernel frames
    #[arg(long)]
    pub(super) kinds: bool,
    /// How Java methods are spelled
    #[arg(long, value_name = "STYLE", default_value = "java", value_parser = style_parser())]
    pub(super) names: Style,
    /// Count inlined methods towards the method that holds them, as perf report does
    #[arg(long)]
    pub(super) no_inline: bool,
    /// How many methods a text table lists
    #[arg(long, value_name = "N", default_value_t = 20)]
    pub(super) top: usize,
    /// The flame graph's title
    #[arg(long)]
    pub(super) title: Option<String>,
}

fn style_parser() -> impl TypedValueParser<Value = Style> {
    let style_of = |name: String| {
        Style::BY_NAME
            .into_iter()
            .find(|&(known, _)| known == name)
            .map(|(_, style)| style)
            .unwrap_or_default()
    };
    PossibleValuesParser::new(Style::BY_NAME.map(|(name, _)| name)).map(style_of)
}

/// Also takes `*HashMap*` and `Outer$Inner`, which can mean nothing else.
fn parse_pattern(text: &str) -> Result<Regex, regex::Error> {
    let text = if text.starts_with('*') {
        regex::escape(text).replace(r"\*", ".*")
    } else {
        text.to_owned()
    };
    let mut pattern = String::new();
    for (position, character) in text.char_indices() {
        let is_inside_name = character == '$'
            && !pattern.ends_with('\\')
            && text[position + 1..].starts_with(|next: char| next.is_alphanumeric() || next == '$');
        pattern.extend(
            is_inside_name
                .then_some('\\')
                .into_iter()
                .chain([character]),
        );
    }
    Regex::new(&pattern)
}
