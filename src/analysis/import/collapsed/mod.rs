//! Reading collapsed stacks, `a;b;c COUNT`, from any tool or from a spreadsheet.

mod counts;
mod rows;

use anyhow::{Result, ensure};
use counts::Counts;
use rows::{Dialect, lines_of};

use super::budget::{Budget, TooLarge};
use super::collector::{Collector, DEEPEST_STACK};
use crate::base::table::Table;
use crate::base::text::single_line;
use crate::base::{Tid, Time};
use crate::model::profile::{Amount, Filter, Observation, Profile, ProfileBuilder, Timing};
use crate::model::{FrameId, FrameKind, MetricId, SpanContext, Task, Thread};

const EXPECTED: &str = "Expected a perf recording, a flight recording, a pprof, or collapsed stacks in UTF-8, such as 'main;work 12'. \
                        From a spreadsheet, save those as text with tabs";
/// Text that is not UTF-8 is copied, and each of its bytes can become this many.
const DECODED_BYTES_PER_BYTE: usize = 3;

/// What becomes of a first frame such as `[main tid=12]`, apart from naming the thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadRoots {
    Kept,
    Dropped,
}

/// Collapsed stacks do not say what they measure, so the profile lists no metric.
pub fn read_collapsed(
    bytes: &[u8],
    mut budget: Budget,
    filter: Filter,
    roots: ThreadRoots,
) -> Result<Profile> {
    if str::from_utf8(bytes).is_err() {
        budget.spend(DECODED_BYTES_PER_BYTE * bytes.len());
        budget.check()?;
    }
    let (text, _, has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    let dialect = Dialect::of(&text)?;

    let picks_threads = !filter.threads.is_empty();
    let mut reader = StackReader::new(budget, filter, roots, dialect.frame_separator);
    let mut counts = Counts::default();
    let mut lines = lines_of(&text).peekable();
    while let Some((number, line)) = lines.next() {
        let line = dialect.without_cell_marks(line);
        let Some((stack, count)) = dialect.split(&line) else {
            counts.add_stray(number, &line)?;
            continue;
        };
        counts.check_spelling(number, &line)?;
        let is_last = lines.peek().is_none();
        if !(is_last && counts.is_total_row(number, stack, count)) {
            reader.add(stack, counts.whole_number_for(count))?;
        }
    }

    let mut profile = reader.collector.finish();
    counts.explain(&mut profile.warnings)?;
    ensure!(
        reader.has_threads || !picks_threads || profile.has_weight(),
        "its stacks name no threads. Drop --thread, or write it with jitprof report -t"
    );
    if dialect.has_two_counts {
        profile.warnings.add(
            "the collapsed stacks have two counts, as a comparison does. Only the second is read",
        );
    }
    if has_bad_bytes {
        profile.warnings.add("the collapsed stacks are not all UTF-8, so some names have a \u{fffd}. Save them as UTF-8");
    }
    Ok(profile)
}

struct StackReader {
    collector: Collector,
    roots: ThreadRoots,
    separator: char,
    has_threads: bool,
    /// The last line's stack and its frames, root first. The next line shares most of them.
    last_stack: String,
    frames: Vec<FrameId>,
    leaf_first: Vec<FrameId>,
}

impl StackReader {
    fn new(budget: Budget, filter: Filter, roots: ThreadRoots, separator: char) -> Self {
        let no_span = Time::ORIGIN..Time::ORIGIN;
        let builder = ProfileBuilder::new(Table::new(), no_span, filter, Timing::None);
        Self {
            collector: Collector::new(builder, budget),
            roots,
            separator,
            has_threads: false,
            last_stack: String::new(),
            frames: Vec::new(),
            leaf_first: Vec::new(),
        }
    }

    fn add(&mut self, mut stack: &str, count: u64) -> Result<(), TooLarge> {
        if count == 0 {
            return Ok(());
        }
        let (mut name, mut tid) = ("all threads", Tid::default());
        if let Some((first, rest)) = stack.split_once(self.separator)
            && let Some(named) = parse_thread(first)
        {
            (name, tid) = named;
            self.has_threads = true;
            if self.roots == ThreadRoots::Dropped {
                stack = rest;
            }
        }
        let Some(thread) = self.collector.thread(Thread {
            name: single_line(name).into_owned(),
            task: Task {
                tid,
                ..Task::default()
            },
        }) else {
            return self.collector.budget.check();
        };

        let innermost = self.innermost_frames(stack);
        self.set_frames(innermost);
        self.leaf_first.clear();
        self.leaf_first.extend(self.frames.iter().rev());
        if innermost.len() < stack.len() {
            self.leaf_first.push(self.collector.truncated_frame());
        }
        let observation = Observation {
            spans: SpanContext::NONE,
            metric: MetricId::from(0),
            thread,
            time: Time::ORIGIN,
            amount: Amount {
                samples: count,
                weight: count,
                thousandths: 0,
            },
        };
        self.collector.add(observation, &self.leaf_first).map(drop)
    }

    /// All of `stack`, unless it is too deep.
    fn innermost_frames<'a>(&self, stack: &'a str) -> &'a str {
        if stack.len() < DEEPEST_STACK {
            return stack;
        }
        let cut = stack.rmatch_indices(self.separator).nth(DEEPEST_STACK - 1);
        cut.map_or(stack, |(position, _)| &stack[position + 1..])
    }

    fn set_frames(&mut self, stack: &str) {
        let names = stack.split(self.separator);
        let pairs = names
            .clone()
            .zip(self.last_stack.split(self.separator))
            .take(self.frames.len());
        let shared = pairs.take_while(|(name, old)| name == old).count();
        self.frames.truncate(shared);
        for name in names.skip(shared) {
            let (bare, kind) = FrameKind::strip_suffix(name);
            self.frames.push(self.collector.plain_frame(bare, kind));
        }
        stack.clone_into(&mut self.last_stack);
    }
}

/// Parses a thread frame such as `[main tid=12]`, as we and async-profiler write it.
fn parse_thread(frame: &str) -> Option<(&str, Tid)> {
    let (name, tid) = frame
        .strip_prefix('[')?
        .strip_suffix(']')?
        .rsplit_once("tid=")?;
    Some((name.trim_end(), Tid(tid.parse().ok()?)))
}
