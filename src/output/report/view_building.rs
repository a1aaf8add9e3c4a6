//! Making a view of one profile, or of two that are to be compared.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::durations::Durations;
use super::names::{NameDetails, NameSpeller};
use super::sides::Side;
use super::view::{FurtherMetric, ShownBin, ShownProfile, View};
use crate::base::table::Table;
use crate::base::text::single_line;
use crate::model::profile::{NodeId, Profile, ThreadNumber, Tree};
use crate::model::{FrameId, Metric, MetricId, Unit};

impl View {
    /// Two profiles make a comparison.
    pub fn new(title: &str, profiles: Vec<ShownProfile>, details: NameDetails) -> Self {
        let mut speller = NameSpeller::new(details, profiles.iter().map(|shown| &shown.profile));
        let mut view = Self {
            title: single_line(title).into_owned(),
            metric: profiles
                .iter()
                .rev()
                .find_map(ShownProfile::metric)
                .cloned(),
            is_comparison: profiles.len() > 1,
            has_thread_roots: details.threads,
            ..Self::default()
        };
        if let [first, second] = &profiles[..] {
            view.durations = Durations::of(first, second);
        }
        if let [only] = &profiles[..] {
            view.span = only.profile.span.clone();
            view.coverage = only.profile.coverage;
            view.origin_date = only.profile.origin_date;
            view.origin = only.profile.start_of_source;
            view.periods = only.profile.periods.clone();
            let others = only
                .profile
                .metrics
                .iter_enumerated()
                .filter(|&(id, other)| id != only.metric && other.has_samples);
            view.other_metrics = others.map(|(_, other)| other.name.clone()).collect();
            let sampled = only
                .profile
                .metrics
                .iter()
                .filter(|metric| metric.has_samples);
            view.events = sampled.filter_map(Metric::event).collect();
            view.warnings = only.profile.warnings.clone();
            view.jvms = only.profile.jvms.clone();
        }
        for (side, shown) in [Side::First, Side::Second].into_iter().zip(profiles) {
            view.add(side, shown, &mut speller);
        }
        view.functions = speller.functions;
        view.frames = speller.frames;
        view
    }

    fn add(&mut self, side: Side, shown: ShownProfile, speller: &mut NameSpeller) {
        let ShownProfile {
            mut profile,
            metric,
            ..
        } = shown;
        let frames = speller.spell_all(&profile.frames);
        let keeps_ids = frames.iter_enumerated().all(|(old, &new)| old == new);
        // The tree is most of a profile, and mostly serves as it is.
        let takes_tree = side == Side::First && keeps_ids && !speller.details.threads;
        if takes_tree {
            self.stacks = std::mem::take(&mut profile.stacks);
        }
        let mut copier = StackCopier {
            from: &profile.stacks,
            frames: &frames,
            copies: FxHashMap::default(),
        };

        let earlier_threads = self.threads.len();
        let mut roots = FxHashMap::default();
        let mut further_bins = BTreeMap::<MetricId, Vec<ShownBin>>::new();
        for bin in &profile.bins {
            let mut stack = bin.key.stack;
            if !takes_tree {
                let root = *roots.entry(bin.key.thread).or_insert_with(|| {
                    let frame = speller.thread_root(&profile.threads[bin.key.thread])?;
                    Some(self.stacks.child(None, frame))
                });
                stack = copier.copy(stack, root, &mut self.stacks);
            }
            let mut amount = bin.amount;
            // A report counts a sample once for each interval that it stands for.
            if profile
                .metrics
                .get(bin.key.metric)
                .is_some_and(|metric| metric.unit == Unit::Samples)
            {
                amount.samples = amount.weight;
            }
            let thread = ThreadNumber::from(earlier_threads + usize::from(bin.key.thread));
            let bins = if bin.key.metric == metric {
                &mut self.bins
            } else {
                further_bins.entry(bin.key.metric).or_default()
            };
            bins.push(ShownBin {
                side,
                thread,
                stack,
                time: bin.key.time,
                context: bin.key.context,
                amount,
                taken: bin.amount.samples,
            });
        }
        self.threads.extend(profile.threads);
        self.programs.extend(profile.programs);
        if !self.is_comparison {
            self.spans = Profile {
                span: profile.span,
                start_of_source: profile.start_of_source,
                spans: profile.spans,
                contexts: profile.contexts,
                ..Profile::default()
            };
        }
        for (id, bins) in further_bins {
            self.further.push(FurtherMetric {
                metric: profile.metrics[id].clone(),
                bins,
            });
        }
    }
}

/// Copies stacks from a profile's tree into a view's.
struct StackCopier<'a> {
    from: &'a Tree<FrameId>,
    /// What each of the profile's frames is in the view.
    frames: &'a Table<FrameId, FrameId>,
    copies: FxHashMap<CopyKey, NodeId>,
}

#[derive(PartialEq, Eq, Hash)]
struct CopyKey {
    original: NodeId,
    root: Option<NodeId>,
}

impl StackCopier<'_> {
    /// Copies the stack that ends at `leaf`, below `root` if there is one. Returns its new leaf.
    fn copy(&mut self, leaf: NodeId, root: Option<NodeId>, into: &mut Tree<FrameId>) -> NodeId {
        let mut parent = root;
        let mut uncopied = Vec::new();
        for original in self.from.ancestry(leaf) {
            if let Some(&copy) = self.copies.get(&CopyKey { original, root }) {
                parent = Some(copy);
                break;
            }
            uncopied.push(original);
        }
        for &original in uncopied.iter().rev() {
            let copy = into.child(parent, self.frames[self.from.nodes()[original].item]);
            self.copies.insert(CopyKey { original, root }, copy);
            parent = Some(copy);
        }
        self.copies[&CopyKey {
            original: leaf,
            root,
        }]
    }
}
