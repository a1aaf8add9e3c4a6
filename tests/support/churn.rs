//! The program `Churn`, which makes, runs and unloads one class after another. Its log says which
//! class was running at each moment, so it tells whether a sample's name is right.

use super::perf::Sample;
use super::words::Words;
use crate::args;

/// With this, code soon leaves its addresses to other code.
pub const SMALL_CODE_CACHE: &str = "-XX:ReservedCodeCacheSize=3m";
/// With this, collections come often and are short.
pub const SMALL_HEAP: &str = "-Xmx32m";
/// With these, each generated class is compiled before it runs, and nothing else is compiled.
pub const COMPILE_AT_ONCE: &str = "-Xcomp -XX:TieredStopAtLevel=1 -XX:CompileCommand=quiet \
                                   -XX:CompileCommand=compileonly,Gen0*::*";
/// The names of the generated classes begin with this.
pub const GENERATED: &str = "Gen0";

/// The main class and its arguments, as a part of a command line.
pub struct Churn {
    pub classes: u32,
    pub microseconds_each: u32,
    /// It asks for a collection after this many classes.
    pub unload_every: u32,
    pub log: ChurnLog,
}

/// When the program prints the time at which each class began.
pub enum ChurnLog {
    Never,
    AtEnd,
    /// It prints each line at once, so that it can be killed.
    Live,
}

impl Words for Churn {
    fn add_to(&self, words: &mut Vec<String>) {
        let log = match self.log {
            ChurnLog::Never => "",
            ChurnLog::AtEnd => "log",
            ChurnLog::Live => "live",
        };
        words.extend(args![
            "Churn",
            self.classes,
            self.microseconds_each,
            self.unload_every,
            log
        ]);
    }
}

/// A line of the log.
pub struct ClassStart<'a> {
    pub nanoseconds: u64,
    pub class: &'a str,
}

pub fn class_starts(log: &str) -> Vec<ClassStart<'_>> {
    log.lines().filter_map(parse_class_start).collect()
}

fn parse_class_start(line: &str) -> Option<ClassStart<'_>> {
    let (time, class) = line.split_once(' ')?;
    let nanoseconds = time.parse().ok()?;
    Some(ClassStart { nanoseconds, class })
}

/// How the samples in generated code are named.
#[derive(Debug, Default)]
pub struct ChurnNames {
    pub total: usize,
    pub unnamed: usize,
    /// These have the name of the class that was running.
    pub right: usize,
    /// These have the name of a class that was not running.
    pub wrong: usize,
}

impl ChurnNames {
    /// On a busy machine the JVM's unload events are late, which leaves a few samples in doubt.
    pub fn are_nearly_all_named(&self) -> bool {
        self.unnamed * 100 <= self.total * 4
    }

    pub fn of(log: &str, samples: &[Sample]) -> Self {
        let starts = class_starts(log);
        let mut names = Self::default();
        for sample in samples {
            let Some(leaf) = sample.jit_leaf() else {
                continue;
            };
            let begun = starts.partition_point(|start| start.nanoseconds <= sample.nanoseconds);
            // The first lines of a log may be missing.
            let Some(running) = starts[..begun].last() else {
                continue;
            };
            names.total += 1;
            if !leaf.is_named() || leaf.name == "[unknown code]" {
                names.unnamed += 1;
            }
            let Some(class_offset) = leaf.name.find(GENERATED) else {
                continue;
            };
            if leaf.name[class_offset..].starts_with(running.class) {
                names.right += 1;
            } else {
                names.wrong += 1;
            }
        }
        names
    }
}
