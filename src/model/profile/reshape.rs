//! Changing the stacks of a finished profile, to answer a narrower question.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Bin, Filter, FilterMatch, NodeId, Pattern, Profile, ThreadNumber};
use crate::base::table::Table;
use crate::hotspot::names::class_of_method;
use crate::model::profile::{BinKey, SpanIndex};
use crate::model::{Frame, FrameId, FrameKind, FrameTable, MetricId, Unit};

/// Which side of a method is of interest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Callers,
    Callees,
}

/// What one frame of a report stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    #[default]
    Method,
    Class,
    Package,
    Thread,
    Process,
    Span,
}

impl Grouping {
    /// Whether a stack's frames are still code.
    pub fn is_of_code(self) -> bool {
        !matches!(self, Self::Thread | Self::Process | Self::Span)
    }
    /// What it is called, and what several are.
    pub fn nouns(self) -> (&'static str, &'static str) {
        match self {
            Self::Method => ("method", "methods"),
            Self::Class => ("class", "classes"),
            Self::Package => ("package", "packages"),
            Self::Thread => ("thread", "threads"),
            Self::Process => ("process", "processes"),
            Self::Span => ("span", "spans"),
        }
    }
}

impl Profile {
    /// For each frame, whether `pattern` matches it.
    pub fn frames_matching(&self, pattern: &Pattern) -> Table<FrameId, bool> {
        self.judge_frames(|table, frame| {
            pattern.matches_frame(&table.symbols()[frame.symbol], frame)
        })
    }

    fn judge_frames(&self, judge: impl Fn(&FrameTable, &Frame) -> bool) -> Table<FrameId, bool> {
        self.frames
            .frames()
            .iter()
            .map(|frame| judge(&self.frames, frame))
            .collect()
    }

    /// For each stack, whether it has any of these frames.
    pub fn stacks_with(&self, frames: &Table<FrameId, bool>) -> Table<NodeId, bool> {
        let mut stacks: Table<NodeId, bool> = Table::new();
        for node in self.stacks.nodes() {
            let callers_have = node.parent.is_some_and(|parent| stacks[parent]);
            stacks.push(callers_have || frames[node.item]);
        }
        stacks
    }

    pub(super) fn java_frames(&self) -> Table<FrameId, bool> {
        self.judge_frames(|table, frame| {
            frame
                .kind
                .is_java_named(&table.symbols()[frame.symbol].name)
        })
    }

    /// Leaves out what a profile that was built with this filter would lack.
    pub fn keep(&mut self, filter: &Filter) {
        let symbols = self.frames.symbols();
        let frames = self.frames.frames().iter();
        let of_frames: Table<FrameId, _> =
            (frames.map(|frame| filter.judge(&symbols[frame.symbol], frame))).collect();
        let mut of_stacks: Table<NodeId, FilterMatch> = Table::new();
        for node in self.stacks.nodes() {
            let of_callers = node.parent.map(|parent| of_stacks[parent]);
            of_stacks.push(of_callers.unwrap_or_default().and(of_frames[node.item]));
        }
        let threads = self.threads.iter();
        let is_wanted: Table<ThreadNumber, _> =
            threads.map(|thread| filter.admits_thread(thread)).collect();
        self.bins
            .retain(|bin| is_wanted[bin.key.thread] && filter.admits(of_stacks[bin.key.stack]));
    }

    /// Leaves out the threads that run no Java code, and the native frames that start a stack.
    pub fn keep_java(&mut self) {
        let is_java = self.java_frames();
        let is_gap = self.judge_frames(|table, frame| {
            frame.kind == FrameKind::Other && table.symbols()[frame.symbol].name.starts_with('[')
        });

        let has_java = self.stacks_with(&is_java);
        let java_bins = self.bins.iter().filter(|bin| has_java[bin.key.stack]);
        let threads: FxHashSet<_> = java_bins.map(|bin| bin.key.thread).collect();
        self.bins.retain(|bin| threads.contains(&bin.key.thread));

        self.change_stacks(|frames| {
            // A gap may hide Java frames, so it stays.
            let first = frames
                .iter()
                .position(|&frame| is_java[frame] || is_gap[frame]);
            frames.drain(..first.unwrap_or(0));
        });
    }

    /// Keeps the stacks with a match. They end at its outermost call for its callers, and start at
    /// its innermost for its callees, so a recursive method is not its own neighbour.
    pub fn focus_on(&mut self, pattern: &Pattern, relation: Relation) {
        self.focus_on_frames(&self.frames_matching(pattern), relation);
    }

    /// As [`Self::focus_on`], for the frames that are marked.
    pub fn focus_on_frames(&mut self, is_match: &Table<FrameId, bool>, relation: Relation) {
        let has_match = self.stacks_with(is_match);
        self.bins.retain(|bin| has_match[bin.key.stack]);

        self.change_stacks(|frames| match relation {
            Relation::Callers => {
                let outermost = frames.iter().position(|&frame| is_match[frame]);
                frames.truncate(outermost.map_or(frames.len(), |position| position + 1));
            }
            Relation::Callees => {
                let innermost = frames.iter().rposition(|&frame| is_match[frame]);
                frames.drain(..innermost.unwrap_or(0));
            }
        });
    }

    /// Grouping by process needs [`Self::name_programs`] first.
    pub fn group_by(&mut self, grouping: Grouping) {
        match grouping {
            Grouping::Method => {}
            Grouping::Class | Grouping::Package => self.group_frames(grouping),
            Grouping::Thread => {
                let names = self.threads.iter().map(|thread| thread.name.clone());
                self.group_threads(names.collect());
            }
            Grouping::Process => self.group_threads(self.programs.raw.clone()),
            Grouping::Span => self.group_by_span(),
        }
    }

    /// A sample's stack becomes the name that its thread has in `names`.
    fn group_threads(&mut self, names: Vec<String>) {
        let add = |name: String| self.frames.add_plain_frame(&name, FrameKind::Other);
        let of_thread: Table<ThreadNumber, _> = names.into_iter().map(add).collect();
        self.change_each(
            |key| key.thread,
            |thread, frames| *frames = vec![of_thread[thread]],
        );
    }

    /// A sample's stack becomes the names of its spans, outermost first.
    fn group_by_span(&mut self) {
        let mut table = std::mem::take(&mut self.frames);
        let index = SpanIndex::new(self);
        let mut paths = FxHashMap::default();
        for bin in &self.bins {
            paths.entry(bin.key.context).or_insert_with(|| {
                let mut spans = Vec::from_iter(
                    index
                        .spans_of(bin.key.context)
                        .map(|span| &self.spans[span]),
                );
                spans.reverse();
                spans.sort_by_key(|span| span.time.start);
                let names = spans
                    .iter()
                    .map(|span| &*span.name)
                    .chain(spans.is_empty().then_some("[no span]"));
                Vec::from_iter(names.map(|name| table.add_plain_frame(name, FrameKind::Other)))
            });
        }
        self.frames = table;
        self.change_each(
            |key| key.context,
            |context, frames| frames.clone_from(&paths[&context]),
        );
    }

    fn group_frames(&mut self, grouping: Grouping) {
        let mut groups: Table<FrameId, FrameId> = Table::new();
        for id in self.frames.frames().keys() {
            let kind = self.frames.frames()[id].kind;
            let name = group_name(&self.frames, id, grouping);
            groups.push(self.frames.add_plain_frame(&name, kind));
        }
        let symbols: Table<FrameId, _> = self
            .frames
            .frames()
            .iter()
            .map(|frame| frame.symbol)
            .collect();

        self.change_stacks(|frames| {
            for frame in frames.iter_mut() {
                *frame = groups[*frame];
            }
            // Of a run of frames in one group we keep the innermost, whose kind says what ran.
            frames.reverse();
            frames.dedup_by_key(|frame| symbols[*frame]);
            frames.reverse();
        });
    }

    /// Makes the weights of a clock's samples microseconds, so that two rates can be compared.
    pub fn weigh_in_time(&mut self, id: MetricId) {
        let Some(metric) = self
            .metrics
            .get_mut(id)
            .filter(|metric| metric.is_cpu_time && metric.unit == Unit::Samples)
        else {
            return;
        };
        let Some(interval) = metric.interval else {
            return;
        };
        metric.unit = Unit::Microseconds;
        let microseconds = interval.div_duration_f64(Duration::from_micros(1));
        self.scale(id, microseconds);
    }

    fn change_stacks(&mut self, change: impl Fn(&mut Vec<FrameId>)) {
        self.change_each(|_| (), |(), frames| change(frames));
    }

    /// `change` gets each stack root first, without the label that may end it, and the `part_of` its bin's key that it depends on.
    fn change_each<Part: Copy + Eq + std::hash::Hash>(
        &mut self,
        part_of: impl Fn(&BinKey) -> Part,
        change: impl Fn(Part, &mut Vec<FrameId>),
    ) {
        let old = std::mem::take(&mut self.stacks);
        let mut new_leaves = FxHashMap::default();
        for Bin { key, .. } in &mut self.bins {
            let question = (key.stack, part_of(key));
            key.stack = *new_leaves.entry(question).or_insert_with(|| {
                let mut frames: Vec<_> = old
                    .ancestry(key.stack)
                    .map(|node| old.nodes()[node].item)
                    .collect();
                frames.reverse();
                let label =
                    frames.pop_if(|frame| self.frames.frames()[*frame].kind == FrameKind::Label);
                change(question.1, &mut frames);
                frames.extend(label);
                let leaf = frames
                    .into_iter()
                    .fold(None, |parent, frame| Some(self.stacks.child(parent, frame)));
                leaf.expect("no change empties a stack")
            });
        }
    }
}

/// Native code has no classes or packages, so it goes by its library.
fn group_name(table: &FrameTable, id: FrameId, grouping: Grouping) -> String {
    let symbol = table.symbol_of(id);
    let kind = table.frames()[id].kind;
    if let Some(module) = &symbol.module {
        return format!("[{}]", module.trim_matches(['[', ']']));
    }
    match (class_of_method(&symbol.name), kind) {
        (_, FrameKind::Kernel) => "[kernel]".to_owned(),
        (_, FrameKind::Jvm) => "[JVM stubs]".to_owned(),
        (None, _) | (_, FrameKind::Label) => symbol.name.clone(),
        (Some(class), _) if grouping == Grouping::Class => class.to_owned(),
        (Some(class), _) => class
            .rsplit_once(['.', '/'])
            .map_or("[default package]", |(package, _)| package)
            .to_owned(),
    }
}
