//! Putting a profile together, with the user's filters and labels.

use regex::Regex;
use rustc_hash::FxHashMap;

use super::profile::{Bin, Frame, Function, Kind, Profile};
use super::tree::NO_NODE;
use crate::base::text::single_line;
use crate::codemap::Thread;

/// Keeps sums of weights far from overflowing, whatever a file claims.
const GREATEST_TOTAL: u64 = 1 << 62;

const INCLUDED: u8 = 1;
const EXCLUDED: u8 = 2;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// If there are any, a stack must have a frame that matches one.
    pub include: Vec<Regex>,
    pub exclude: Vec<Regex>,
    pub threads: Vec<Regex>,
}

/// What becomes part of the stacks' names.
#[derive(Clone, Copy, Debug, Default)]
pub struct Labels {
    pub threads: bool,
    pub lines: bool,
    pub kinds: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    None,
    Slices(u64),
    /// The only form whose memory grows with the number of samples.
    Exact,
}

/// What an output needs. Leaving out the rest keeps the profile small.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    pub lines: bool,
    pub timing: Timing,
}

pub struct Builder {
    pub profile: Profile,
    pub side: usize,
    filter: Filter,
    labels: Labels,
    detail: Detail,
    functions: FxHashMap<String, u32>,
    frames: FxHashMap<Frame, u32>,
    /// For each frame, how the filter takes it.
    verdicts: Vec<u8>,
    /// For each thread: whether the filter wants it, and the frame for its label, once it has a
    /// sample.
    threads: Vec<(bool, Option<u32>)>,
    bins: FxHashMap<(u32, u32, u64, usize), u32>,
    total: u64,
}

impl Builder {
    pub fn new(filter: Filter, labels: Labels, detail: Detail) -> Self {
        let (functions, frames, bins) = Default::default();
        Self {
            profile: Profile::default(),
            side: 0,
            filter,
            labels,
            detail,
            functions,
            frames,
            verdicts: Vec::new(),
            threads: Vec::new(),
            bins,
            total: 0,
        }
    }

    pub fn keeps_lines(&self) -> bool {
        self.detail.lines || self.labels.lines
    }

    pub fn labels_lines(&self) -> bool {
        self.labels.lines
    }

    pub fn frame(&mut self, name: &str, file: &str, line: u32, kind: Kind) -> u32 {
        let name = single_line(name);
        let mut label = name.clone();
        if self.labels.lines && line != 0 {
            label = format!("{label}:{line}").into();
        }
        if self.labels.kinds {
            label += kind.suffix();
        }
        let function = self.functions.get(&*label).copied().unwrap_or_else(|| {
            self.profile.functions.push(Function {
                name: label.to_string(),
                file: String::new(),
            });
            *self
                .functions
                .entry(label.into_owned())
                .or_insert(self.profile.functions.len() as u32 - 1)
        });
        let known_file = &mut self.profile.functions[function as usize].file;
        if known_file.is_empty() {
            known_file.push_str(&single_line(file));
        }
        let frame = Frame {
            function,
            line: if self.detail.lines { line } else { 0 },
            kind,
        };
        *self.frames.entry(frame).or_insert_with(|| {
            let verdict = |patterns: &[Regex], verdict| {
                if patterns.iter().any(|pattern| pattern.is_match(&name)) {
                    verdict
                } else {
                    0
                }
            };
            self.verdicts.push(
                verdict(&self.filter.include, INCLUDED) | verdict(&self.filter.exclude, EXCLUDED),
            );
            self.profile.frames.push(frame);
            self.profile.frames.len() as u32 - 1
        })
    }

    pub fn thread(&mut self, thread: Thread) -> u32 {
        let matches = |pattern: &Regex| {
            pattern.is_match(&thread.name) || pattern.as_str() == thread.tid.to_string()
        };
        self.threads.push((
            self.filter.threads.is_empty() || self.filter.threads.iter().any(matches),
            None,
        ));
        self.profile.threads.push(thread);
        self.profile.threads.len() as u32 - 1
    }

    pub fn wants_thread(&self, thread: u32) -> bool {
        self.threads[thread as usize].0
    }

    /// `frames` are leaf first, and not empty. Says whether the filter let the samples in.
    pub fn add(
        &mut self,
        thread: u32,
        frames: &[u32],
        nanoseconds: u64,
        count: u64,
        weight: u64,
    ) -> bool {
        let verdict = frames
            .iter()
            .fold(0, |verdict, &frame| verdict | self.verdicts[frame as usize]);
        if !self.wants_thread(thread)
            || verdict
                != if self.filter.include.is_empty() {
                    0
                } else {
                    INCLUDED
                }
        {
            return false;
        }
        let label = self.labels.threads.then(|| self.thread_label(thread));
        let node = label
            .iter()
            .chain(frames.iter().rev())
            .fold(NO_NODE, |parent, &frame| {
                self.profile.stacks.child(parent, frame)
            });
        let time = match self.detail.timing {
            Timing::None => 0,
            Timing::Slices(slices) => (u128::from(nanoseconds) * u128::from(slices)
                / u128::from(self.profile.duration.max(1)))
            .min(u128::from(slices - 1)) as u64,
            Timing::Exact => nanoseconds,
        };
        let (side, bins) = (self.side, &mut self.profile.bins);
        let bin = *self
            .bins
            .entry((thread, node, time, side))
            .or_insert_with(|| {
                bins.push(Bin {
                    thread,
                    node,
                    time,
                    side,
                    count: 0,
                    weight: 0,
                });
                bins.len() as u32 - 1
            });
        let [count, weight] = [count, weight].map(|amount| amount.min(GREATEST_TOTAL - self.total));
        self.total += count.max(weight);
        bins[bin as usize].count += count;
        bins[bin as usize].weight += weight;
        true
    }

    fn thread_label(&mut self, thread: u32) -> u32 {
        self.threads[thread as usize].1.unwrap_or_else(|| {
            let Thread { name, tid, .. } = &self.profile.threads[thread as usize];
            // Thread ids differ between the two sides of a comparison.
            let label = if self.profile.is_comparison || *tid == 0 {
                format!("[{name}]")
            } else {
                format!("[{name} tid={tid}]")
            };
            let frame = self.frame(&label, "", 0, Kind::Other);
            *self.threads[thread as usize].1.insert(frame)
        })
    }
}
