//! What `jitprof spans` tells: each name's latencies, and where its slow spans spend what the typical ones do not.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::ShownProfile;
use super::amounts::{spell, spell_count, spell_seconds};
use crate::base::table::{Table, filled};
use crate::model::profile::{
    Amount, NodeId, Pattern, Profile, Slowness, SpanIndex, SpanNumber, rank_of_percentile,
};
use crate::model::{FrameKind, SymbolId, Unit};

/// The slow spans are the slowest hundredth. Fewer than this many would have too few samples, so then up to a tenth count.
const FEWEST_SLOW: usize = 10;
const MOST_PLACES: usize = 5;
/// The text compares the spans of so many names.
const MOST_COMPARISONS: usize = 5;
/// A wait in these packages is better told by its caller.
const PLATFORM_PACKAGES: [&str; 5] = ["java.", "javax.", "jdk.", "sun.", "com.sun."];

#[derive(Serialize)]
pub struct SpanReport<'a> {
    event: &'a str,
    unit: &'static str,
    /// Those that take the most time in all come first.
    spans: Vec<NameFigures<'a>>,
    #[serde(skip)]
    weight_unit: Unit,
}

#[derive(Serialize)]
struct NameFigures<'a> {
    name: &'a str,
    count: usize,
    total_seconds: f64,
    median_seconds: f64,
    p99_seconds: f64,
    longest_seconds: f64,
    longest_trace_id: Option<String>,
    slow: Class,
    /// Those up to the median, unless they are slow.
    typical: Class,
    /// Where a slow span has the most beyond a typical one.
    differences: Vec<Difference<'a>>,
}

#[derive(Serialize)]
struct Class {
    count: usize,
    mean_seconds: Option<f64>,
    samples: u64,
}

/// The weights are those of one span, on average. A class without any sample has none.
#[derive(Serialize)]
struct Difference<'a> {
    method: Option<&'a str>,
    /// A thread's state, or a class.
    detail: Option<&'a str>,
    slow: f64,
    typical: Option<f64>,
}

/// The innermost frame of the application's, and the label that ends the stack.
type Place = (Option<SymbolId>, Option<SymbolId>);
/// For each place, the amounts of the slow and of the typical spans.
type Amounts = FxHashMap<Place, [Amount; 2]>;

impl<'a> SpanReport<'a> {
    pub fn new(
        shown: &'a ShownProfile,
        pattern: Option<&Pattern>,
        slower_than: Option<Slowness>,
    ) -> Self {
        let profile = &shown.profile;
        let index = SpanIndex::new(profile);
        let mut groups = index.by_name();
        groups.retain(|name, _| pattern.is_none_or(|pattern| pattern.is_match(name)));
        let classes = Vec::from_iter(
            groups
                .values()
                .map(|group| classes_of(profile, group, slower_than)),
        );

        let mut class_of: Table<SpanNumber, Option<(u32, u8)>> = filled(profile.spans.len(), None);
        for (name, pair) in classes.iter().enumerate() {
            for (class, spans) in pair.iter().enumerate() {
                spans
                    .iter()
                    .for_each(|&span| class_of[span] = Some((name as u32, class as u8)));
            }
        }
        let places = places_of(profile);
        let mut amounts = vec![Amounts::default(); groups.len()];
        for bin in profile
            .bins
            .iter()
            .filter(|bin| bin.key.metric == shown.metric)
        {
            for (name, class) in index
                .spans_of(bin.key.context)
                .filter_map(|span| class_of[span])
            {
                amounts[name as usize]
                    .entry(places[bin.key.stack])
                    .or_default()[usize::from(class)] += bin.amount;
            }
        }

        let all = groups.iter().zip(classes).zip(&amounts);
        let mut spans = Vec::from_iter(all.map(|(((name, group), classes), amounts)| {
            figures_of(profile, name, group, classes, amounts)
        }));
        spans.sort_by(|first, second| second.total_seconds.total_cmp(&first.total_seconds));
        let weight_unit = shown.metric().map_or(Unit::Samples, |metric| metric.unit);
        Self {
            event: shown.metric().map_or("", |metric| &metric.name),
            unit: weight_unit.stored_name(),
            spans,
            weight_unit,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        writeln!(out)
    }

    pub fn write_text(&self, rows: usize, out: &mut impl Write) -> io::Result<()> {
        writeln!(
            out,
            "{:>9} {:>10} {:>10} {:>10}  span",
            "count", "median", "p99", "longest"
        )?;
        for figures in self.spans.iter().take(rows) {
            let [median, p99, longest] = [
                figures.median_seconds,
                figures.p99_seconds,
                figures.longest_seconds,
            ]
            .map(spell_seconds);
            writeln!(
                out,
                "{:>9} {median:>10} {p99:>10} {longest:>10}  {}",
                figures.count, figures.name
            )?;
        }
        if self.spans.len() > rows {
            writeln!(
                out,
                "and {}; give a pattern, or raise --top",
                spell_count((self.spans.len() - rows) as u64, "more name")
            )?;
        }
        self.spans
            .iter()
            .take(rows.min(MOST_COMPARISONS))
            .try_for_each(|figures| self.write_comparison(figures, out))
    }

    fn write_comparison(&self, figures: &NameFigures, out: &mut impl Write) -> io::Result<()> {
        let NameFigures {
            name,
            slow,
            typical,
            ..
        } = figures;
        let Some((of_slow, of_typical)) = slow.mean_seconds.zip(typical.mean_seconds) else {
            return Ok(());
        };
        let [of_slow, of_typical] = [of_slow, of_typical].map(spell_seconds);
        writeln!(
            out,
            "\n{name}: the slowest {} took {of_slow} on average, and the quickest {} took {of_typical}",
            slow.count, typical.count
        )?;
        if let Some(trace) = &figures.longest_trace_id {
            writeln!(out, "The longest is of trace {trace}")?;
        }
        if slow.samples == 0 {
            return writeln!(
                out,
                "The slow ones have no samples of {}. Raise -F, or record for longer",
                self.event
            );
        }
        writeln!(
            out,
            "{:>10} {:>10}  {} in one span, from {} and {} samples",
            "slow", "quick", self.event, slow.samples, typical.samples
        )?;
        let spell_weight = |weight: f64| match self.weight_unit {
            Unit::Samples | Unit::Counts => format!("{weight:.2}"),
            unit => spell(weight.round() as u64, unit),
        };
        for difference in &figures.differences {
            let place =
                Vec::from_iter(difference.method.into_iter().chain(difference.detail)).join(" ");
            let typical = difference.typical.map_or("?".to_owned(), spell_weight);
            writeln!(
                out,
                "{:>10} {typical:>10}  {place}",
                spell_weight(difference.slow)
            )?;
        }
        Ok(())
    }
}

/// The slow spans of a group, and the typical ones.
fn classes_of<'a>(
    profile: &Profile,
    group: &'a [SpanNumber],
    slower_than: Option<Slowness>,
) -> [&'a [SpanNumber]; 2] {
    let count = group.len();
    let usual = rank_of_percentile(99.0, count).min(count - FEWEST_SLOW.min(count / 10));
    let first_slow = slower_than.map_or(usual, |least| least.first_slow(profile, group));
    [
        &group[first_slow..],
        &group[..first_slow.min(count.div_ceil(2))],
    ]
}

fn places_of(profile: &Profile) -> Table<NodeId, Place> {
    // Beside each place is whether its method is the application's.
    let mut places: Table<NodeId, (Place, bool)> = Table::new();
    for node in profile.stacks.nodes() {
        let ((method, _), has_own) = node.parent.map(|parent| places[parent]).unwrap_or_default();
        let (frame, name) = (
            profile.frames.frames()[node.item],
            &profile.frames.symbol_of(node.item).name,
        );
        let is_own = frame.kind.is_java_named(name)
            && !PLATFORM_PACKAGES
                .iter()
                .any(|package| name.starts_with(package));
        places.push(match frame.kind {
            FrameKind::Label => ((method, Some(frame.symbol)), has_own),
            _ if is_own || !has_own => ((Some(frame.symbol), None), is_own),
            _ => ((method, None), true),
        });
    }
    places.iter().map(|&(place, _)| place).collect()
}

fn figures_of<'a>(
    profile: &'a Profile,
    name: &'a str,
    group: &[SpanNumber],
    classes: [&[SpanNumber]; 2],
    amounts: &Amounts,
) -> NameFigures<'a> {
    let seconds = |span: &SpanNumber| profile.spans[*span].latency().as_secs_f64();
    let [slow, typical] = [0, 1].map(|class| {
        let count = classes[class].len();
        Class {
            count,
            mean_seconds: (count > 0)
                .then(|| classes[class].iter().map(seconds).sum::<f64>() / count as f64),
            samples: amounts.values().map(|pair| pair[class].samples).sum(),
        }
    });
    let name_of =
        |symbol: Option<SymbolId>| symbol.map(|symbol| &*profile.frames.symbols()[symbol].name);
    let mut differences = Vec::from_iter(amounts.iter().map(
        |(&(method, label), [of_slow, of_typical])| Difference {
            method: name_of(method),
            detail: name_of(label),
            slow: of_slow.weight as f64 / slow.count.max(1) as f64,
            typical: (typical.samples > 0).then(|| of_typical.weight as f64 / typical.count as f64),
        },
    ));
    let excess = |difference: &Difference| difference.slow - difference.typical.unwrap_or_default();
    differences.retain(|difference| excess(difference) > 0.0);
    differences.sort_by_key(|difference| {
        (
            Reverse(excess(difference).to_bits()),
            difference.method,
            difference.detail,
        )
    });
    differences.truncate(MOST_PLACES);

    let longest = &group[group.len() - 1];
    let trace = profile.spans[*longest].trace;
    NameFigures {
        name,
        count: group.len(),
        total_seconds: group.iter().map(seconds).sum(),
        median_seconds: seconds(&group[rank_of_percentile(50.0, group.len())]),
        p99_seconds: seconds(&group[rank_of_percentile(99.0, group.len())]),
        longest_seconds: seconds(longest),
        longest_trace_id: (trace != 0).then(|| format!("{trace:032x}")),
        slow,
        typical,
        differences,
    }
}
