//! Counting the stacks that are incomplete, and saying why.

use std::collections::BTreeMap;

use super::step::{Cut, Site, Step};
use crate::codemap::Gap;
use crate::perfdata::Event;

/// The largest copy that the kernel makes.
const LARGEST_STACK_COPY: u32 = 65_528;

#[derive(Default)]
pub struct Tally {
    samples: u64,
    too_deep: u64,
    broken: u64,
    unnamed: BTreeMap<Gap, u64>,
}

impl Tally {
    /// `unnamed` is why generated code among the steps has no name.
    pub fn count(&mut self, steps: &[Step], unnamed: Option<Gap>) {
        let outermost = steps.last().map(|step| step.site);
        self.samples += 1;
        self.too_deep += u64::from(outermost == Some(Site::Cut(Cut::TooDeep)));
        self.broken += u64::from(outermost == Some(Site::Cut(Cut::Broken)));
        unnamed.inspect(|&gap| *self.unnamed.entry(gap).or_default() += 1);
    }

    pub fn explain(&self, event: &Event, notes: &mut Vec<String>) {
        let share = |count: u64| {
            format!("{count} of {} stacks ({:.1}%)", self.samples, 100.0 * count as f64 / self.samples as f64)
        };
        // A few are normal, such as samples taken while a frame is being built.
        let is_notable = |count: u64| count * 100 > self.samples;
        if self.too_deep > 0 {
            let remedy = match event.stack_copy_size() {
                Some(size) if size < LARGEST_STACK_COPY => format!("are larger than the {size} bytes that were copied. Raise that with --stack-size, up to 64K"),
                Some(_) => "are larger than the 64K that perf can copy".to_owned(),
                None => "are deeper than the kernel records. Use --stacks full, or raise the sysctl kernel.perf_event_max_stack".to_owned(),
            };
            notes.push(format!("{} are cut short: they {remedy}", share(self.too_deep)));
        }
        if is_notable(self.broken) {
            let remedy = if event.stack_copy_size().is_some() {
                ""
            } else {
                ". Without frame pointers in the JVM, use --stacks full"
            };
            notes.push(format!("{} are cut short at a frame whose caller is unknown{remedy}", share(self.broken)));
        }
        for (gap, &count) in self.unnamed.iter().filter(|&(_, &count)| is_notable(count)) {
            let remedy = if *gap == Gap::NoDump { ". Load the agent, as jitprof record does" } else { "" };
            notes.push(format!("{} have unnamed code {}{remedy}", share(count), gap.reason()));
        }
    }
}
