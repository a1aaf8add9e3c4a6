//! A limit on how much a profile, or a method in it, may have grown since a baseline.

use std::fmt::Write;

use anyhow::{Result, ensure};

use super::{Verdict, verdict_line};
use crate::output::report::View;
use crate::output::report::comparison::{spell_durations, spell_growth, spell_sides};
use crate::output::report::methods::method_rows;
use crate::output::report::noise::{Estimate, SURE, VERY_SURE};
use crate::output::report::sides::percent;

/// A method matters if it is in at least this many percent of the new profile.
const SMALLEST_SHARE: f64 = 5.0;

/// A failure lists at most this many methods.
const MOST_METHODS: usize = 20;

/// `view` compares the baseline with the new profile, and `limit` is in percent.
pub fn check_growth(view: &View, limit: f64) -> Result<Verdict> {
    let whole = view.total_estimate();
    let exceeds = |estimate: Estimate, deviations| {
        estimate.change() > limit / 100.0 * estimate.weights.first as f64
            && estimate.has_changed(deviations)
    };

    let mut methods = method_rows(view);
    // The JVM's own work differs from run to run, and counts only towards the whole.
    if methods.iter().any(|method| method.is_java) {
        methods.retain(|method| method.is_java);
    }
    methods.retain(|method| {
        let matters = percent(method.total.weights.second, whole.weights.second) >= SMALLEST_SHARE;
        matters && exceeds(method.total, VERY_SURE)
    });
    // Every caller of a slower method has grown too, so those whose own time grew come first.
    methods.sort_by(|a, b| {
        b.own_with_native
            .change()
            .total_cmp(&a.own_with_native.change())
    });

    let has_whole_grown = exceeds(whole, SURE);
    let passes = !has_whole_grown && methods.is_empty();
    let noise = 100.0 * SURE * whole.deviation() / whole.weights.first as f64;
    ensure!(
        !passes || noise <= limit,
        "with so few samples, growth of up to {noise:.0}% could be noise. Record for longer, or raise --max-growth"
    );

    let [before, after] = spell_sides(view, whole);
    let relation = if has_whole_grown { "over" } else { "within" };
    let mut reason = format!(
        "the whole went from {before} to {after} ({}), {relation} the limit of {limit}%",
        spell_growth(whole)
    );
    if let Some(durations) = spell_durations(view) {
        write!(reason, "; {durations}")?;
    }
    let mut text = verdict_line(!has_whole_grown, &reason);
    for method in methods.iter().take(MOST_METHODS) {
        let [before, after] = spell_sides(view, method.total);
        let reason = format!(
            "{} grew from {before} to {after} ({})",
            method.name,
            spell_growth(method.total)
        );
        text += &verdict_line(false, &reason);
    }
    if methods.len() > MOST_METHODS {
        let rest = methods.len() - MOST_METHODS;
        writeln!(text, "      and {rest} more methods")?;
    }
    Ok(Verdict { passes, text })
}
