//! Reading collapsed stacks, `a;b;c COUNT`, from any tool.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use crate::base::table::Table;
use crate::base::text::single_line;
use crate::base::{Tid, Time, Warnings};
use crate::codemap::Thread;
use crate::formats::kinds::FrameKind;
use crate::profile::{Amount, Filter, Observation, Profile, ProfileBuilder, ThreadNumber, Timing};
use crate::source::{MetricId, Task};
use crate::symbols::{FrameId, FrameTable};

const EXPECTED: &str = "Expected a perf recording, a flight recording, a pprof, or collapsed stacks in UTF-8, such as 'main;work 12'. \
                        From a spreadsheet, save those as text with tabs";

/// What becomes of a first frame such as `[main tid=12]`, apart from naming the thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadRoots {
    Kept,
    Dropped,
}

/// Such a file does not say what it measures, so the profile lists no metric.
pub fn read_collapsed(bytes: &[u8], filter: Filter, roots: ThreadRoots) -> Result<Profile> {
    let (text, _, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    let lines = || {
        let all = text
            .lines()
            .flat_map(|line| line.split('\r'))
            .map(without_cell_marks);
        (1u64..)
            .zip(all)
            .filter(|(_, line)| !line.is_empty() && !is_comment(line))
    };
    let is_comparison = lines()
        .all(|(_, line)| split_count(&line).is_none_or(|(rest, _)| split_count(rest).is_some()));

    let picks_threads = !filter.threads.is_empty();
    let mut reader = StackReader::new(filter, roots);
    let mut counts = Counts::default();
    for (number, line) in lines() {
        match split_count(&line) {
            Some((rest, count)) => {
                let stack = if is_comparison {
                    split_count(rest).map_or(rest, |(stack, _)| stack)
                } else {
                    rest
                };
                reader.add(stack, counts.whole_number_for(count));
            }
            None => counts.add_stray(number, &line)?,
        }
    }

    let has_threads = reader.threads.keys().any(|root| !root.is_empty());
    let mut profile = reader.builder.finish();
    counts.explain(&mut profile.warnings)?;
    ensure!(
        has_threads || !picks_threads || profile.has_weight(),
        "its stacks name no threads. Drop --thread, or write it with jitprof report -t"
    );
    if is_comparison {
        profile.warnings.add(
            "the collapsed stacks have two counts, as a comparison does. Only the second is read",
        );
    }
    if has_bad_bytes {
        profile.warnings.add("the collapsed stacks are not all UTF-8, so some names have a \u{fffd}. Save them as UTF-8");
    }
    Ok(profile)
}

/// A spreadsheet pads a line with empty cells, and puts quotes around a cell.
fn without_cell_marks(line: &str) -> Cow<'_, str> {
    let line = line.trim_start().trim_end_matches([' ', '\t', ';', ',']);
    if let Some((cell, rest)) = line
        .strip_prefix('"')
        .and_then(|rest| rest.rsplit_once('"'))
    {
        let unquoted = cell.replace("\"\"", "\"");
        return format!("{unquoted} {}", rest.trim_start_matches([';', ',']))
            .trim_end()
            .to_owned()
            .into();
    }
    line.into()
}

/// A stack may start with such a mark too, as in `#1;run 5`.
fn is_comment(line: &str) -> bool {
    line.starts_with("# ") || (line.starts_with('#') && !line.contains(';'))
}

#[derive(Clone, Copy)]
enum Count {
    Whole(u64),
    Decimal(f64),
}

fn split_count(line: &str) -> Option<(&str, Count)> {
    let (stack, word) = line.rsplit_once([' ', '\t'])?;
    // This keeps out `inf`, `NaN` and numbers below zero.
    if !word.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '.' | '+')) {
        return None;
    }
    let count = match word.parse() {
        Ok(whole) => Count::Whole(whole),
        Err(_) => Count::Decimal(
            word.parse()
                .ok()
                .filter(|number: &f64| number.is_finite())?,
        ),
    };
    Some((stack.trim_end(), count))
}

/// What the counts of a file have been like.
#[derive(Default)]
struct Counts {
    lines: u64,
    /// What rounding has taken from the lines so far. The next one makes up for it.
    remainder: f64,
    has_fractions: bool,
    stray_lines: u64,
    first_stray_line: u64,
    /// Those of the stray lines that have several frames.
    broken_stacks: u64,
}

impl Counts {
    fn whole_number_for(&mut self, count: Count) -> u64 {
        self.lines += 1;
        match count {
            Count::Whole(whole) => whole,
            Count::Decimal(number) if number.fract() == 0.0 => number as u64,
            Count::Decimal(number) => {
                self.has_fractions = true;
                let rounded = (number + self.remainder).round().max(0.0);
                self.remainder += number - rounded;
                rounded as u64
            }
        }
    }

    fn add_stray(&mut self, number: u64, line: &str) -> Result<()> {
        // To pass over `1,234` would lose just the largest counts.
        let last_word = line.rsplit([' ', '\t']).next().unwrap_or_default();
        let is_grouped_number = last_word.contains(',')
            && last_word
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b',' | b'.'));
        ensure!(
            !is_grouped_number,
            "the count of line {number} has a comma. Write counts as 1234 or 5.5"
        );
        if self.stray_lines == 0 {
            self.first_stray_line = number;
        }
        self.stray_lines += 1;
        self.broken_stacks += u64::from(line.contains(';'));
        Ok(())
    }

    fn explain(&self, warnings: &mut Warnings) -> Result<()> {
        let Self {
            stray_lines,
            first_stray_line,
            ..
        } = *self;
        if stray_lines > self.lines || self.broken_stacks >= self.lines.max(1) {
            bail!("line {first_stray_line} does not end in a space and a count. {EXPECTED}");
        }
        ensure!(self.lines > 0, "it holds no stacks. {EXPECTED}");
        if stray_lines > 0 {
            warnings.add(format!(
                "lines that do not end in a count are left out: {stray_lines}, of which line {first_stray_line} is the first"
            ));
        }
        if self.has_fractions {
            warnings.add("counts with fractions are rounded, so that their sum stays. To keep three decimals, multiply them by 1000");
        }
        Ok(())
    }
}

struct StackReader {
    builder: ProfileBuilder,
    table: FrameTable,
    roots: ThreadRoots,
    /// By the frame that names each. The stacks without such a frame have an empty one.
    threads: FxHashMap<String, ThreadNumber>,
    /// The last line's stack and its frames, root first. The next line shares most of them.
    last_stack: String,
    frames: Vec<FrameId>,
    leaf_first: Vec<FrameId>,
}

impl StackReader {
    fn new(filter: Filter, roots: ThreadRoots) -> Self {
        let no_span = Time::ORIGIN..Time::ORIGIN;
        Self {
            builder: ProfileBuilder::new(Table::new(), no_span, filter, Timing::None),
            table: FrameTable::default(),
            roots,
            threads: FxHashMap::default(),
            last_stack: String::new(),
            frames: Vec::new(),
            leaf_first: Vec::new(),
        }
    }

    fn add(&mut self, mut stack: &str, count: u64) {
        if count == 0 {
            return;
        }
        let mut root = "";
        if let Some((first, rest)) = stack.split_once(';')
            && parse_thread(first).is_some()
        {
            root = first;
            if self.roots == ThreadRoots::Dropped {
                stack = rest;
            }
        }
        let thread = self.thread_of(root);
        self.set_frames(stack);

        self.leaf_first.clear();
        self.leaf_first.extend(self.frames.iter().rev());
        let amount = Amount {
            samples: count,
            weight: count,
            thousandths: 0,
        };
        let observation = Observation {
            metric: MetricId::from(0),
            thread,
            time: Time::ORIGIN,
            amount,
        };
        self.builder.add(observation, &self.table, &self.leaf_first);
    }

    fn thread_of(&mut self, root: &str) -> ThreadNumber {
        if let Some(&known) = self.threads.get(root) {
            return known;
        }
        let (name, tid) = parse_thread(root).unwrap_or(("all threads", Tid::default()));
        let thread = Thread {
            name: single_line(name).into_owned(),
            task: Task {
                tid,
                ..Task::default()
            },
        };
        let number = self.builder.add_thread(thread);
        self.threads.insert(root.to_owned(), number);
        number
    }

    fn set_frames(&mut self, stack: &str) {
        let pairs = stack
            .split(';')
            .zip(self.last_stack.split(';'))
            .take(self.frames.len());
        let shared = pairs.take_while(|(name, old)| name == old).count();
        self.frames.truncate(shared);
        for name in stack.split(';').skip(shared) {
            let (bare, kind) = FrameKind::strip_suffix(name);
            self.frames.push(self.table.add_plain_frame(bare, kind));
        }
        stack.clone_into(&mut self.last_stack);
    }
}

/// From `[main tid=12]`, as we and async-profiler write it.
fn parse_thread(frame: &str) -> Option<(&str, Tid)> {
    let (name, tid) = frame
        .strip_prefix('[')?
        .strip_suffix(']')?
        .rsplit_once("tid=")?;
    Some((name.trim_end(), Tid(tid.parse().ok()?)))
}
