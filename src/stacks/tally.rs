//! Counting the stacks that are incomplete, and saying why.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::step::{Cut, Site, Step};
use crate::codemap::Gap;
use crate::formats::perfdata::{Event, LARGEST_STACK_COPY};

/// What is wrong with a stack, apart from how it ends.
#[derive(Clone, Copy)]
pub struct Flaws {
    /// Why generated code in it has no name.
    pub unnamed: Option<Gap>,
    /// Frames are missing between two that are known.
    pub has_inner_gap: bool,
}

#[derive(Default)]
struct Counts {
    samples: u64,
    too_deep: u64,
    unreadable: u64,
    broken: u64,
    inner_gaps: u64,
    unnamed: BTreeMap<Gap, u64>,
}

#[derive(Default)]
struct ThreadTally {
    counts: Counts,
    has_shown_java: bool,
}

impl ThreadTally {
    /// A thread whose stacks are all cut may have Java frames beyond the cuts.
    fn may_run_java(&self) -> bool {
        let Counts {
            samples,
            too_deep,
            unreadable,
            broken,
            ..
        } = self.counts;
        self.has_shown_java || too_deep + unreadable + broken == samples
    }
}

/// By the profile's number for each thread.
#[derive(Default)]
pub struct Tally(FxHashMap<u32, ThreadTally>);

impl Tally {
    pub fn count(
        &mut self,
        thread: u32,
        steps: &[Step],
        flaws: Flaws,
        has_java_frame: impl FnOnce() -> bool,
    ) {
        let Flaws {
            unnamed,
            has_inner_gap,
        } = flaws;
        let ThreadTally {
            counts,
            has_shown_java,
        } = self.0.entry(thread).or_default();
        *has_shown_java = *has_shown_java || unnamed.is_some() || has_java_frame();
        counts.samples += 1;
        counts.inner_gaps += u64::from(has_inner_gap);
        match steps.last().map(|step| step.site) {
            Some(Site::Cut(Cut::TooDeep)) => counts.too_deep += 1,
            Some(Site::Cut(Cut::Unreadable)) => counts.unreadable += 1,
            Some(Site::Cut(Cut::Broken)) => counts.broken += 1,
            _ => {}
        }
        if let Some(gap) = unnamed {
            *counts.unnamed.entry(gap).or_default() += 1;
        }
    }

    /// The compilers' and collectors' threads can have most of the samples, and would hide how much
    /// of the application is cut. So if any thread runs Java code, only those that do count.
    pub fn explain(&self, event: &Event, notes: &mut Vec<String>) {
        let has_java = self.0.values().any(|thread| thread.has_shown_java);
        let mut total = Counts::default();
        for thread in self
            .0
            .values()
            .filter(|thread| !has_java || thread.may_run_java())
        {
            total.add(&thread.counts);
        }
        total.explain(
            if has_java {
                " of threads that run Java code"
            } else {
                ""
            },
            event,
            notes,
        );
    }
}

impl Counts {
    fn add(&mut self, other: &Self) {
        self.samples += other.samples;
        self.too_deep += other.too_deep;
        self.unreadable += other.unreadable;
        self.broken += other.broken;
        self.inner_gaps += other.inner_gaps;
        for (&gap, count) in &other.unnamed {
            *self.unnamed.entry(gap).or_default() += count;
        }
    }

    fn explain(&self, whose: &str, event: &Event, notes: &mut Vec<String>) {
        let share = |count: u64| {
            format!(
                "{count} of {} stacks{whose} ({:.1}%)",
                self.samples,
                100.0 * count as f64 / self.samples as f64
            )
        };
        // A few are normal, such as samples taken while a frame is being built.
        let is_notable = |count: u64| count * 100 > self.samples;
        if self.too_deep > 0 {
            let remedy = match event.stack_copy_size() {
                Some(size) if size < LARGEST_STACK_COPY => {
                    format!(
                        "are larger than the {size} bytes that were copied. Raise that with --stack-size, up to 64K"
                    )
                }
                Some(_) => "are larger than the 64K that perf can copy".to_owned(),
                None => {
                    "are deeper than the kernel records. Use --stacks full, or raise the sysctl \
                         kernel.perf_event_max_stack"
                        .to_owned()
                }
            };
            notes.push(format!(
                "{} are cut short: they {remedy}",
                share(self.too_deep)
            ));
        }
        if is_notable(self.unreadable) {
            notes.push(format!(
                "{} are cut short at a page that the kernel could not copy, because it was untouched or swapped out. \
                 --stacks fp gets past such pages",
                share(self.unreadable)
            ));
        }
        if is_notable(self.broken) {
            let remedy = if event.stack_copy_size().is_some() {
                ""
            } else {
                ". Without frame pointers in the JVM, use --stacks full"
            };
            notes.push(format!(
                "{} are cut short at a frame whose caller is unknown{remedy}",
                share(self.broken)
            ));
        }
        if is_notable(self.inner_gaps) {
            notes.push(format!(
                "{} have a gap, marked [unknown caller], such as a resumed virtual thread or code without unwind \
                 tables leaves",
                share(self.inner_gaps)
            ));
        }
        for (gap, &count) in self.unnamed.iter().filter(|&(_, &count)| is_notable(count)) {
            let remedy = if *gap == Gap::NoDump {
                ". Names need the dump of an agent that ran meanwhile"
            } else {
                ""
            };
            notes.push(format!(
                "{} have frames without a name, {}{remedy}",
                share(count),
                gap.reason()
            ));
        }
    }
}
