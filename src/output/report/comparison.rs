//! Tables of what got slower or faster.

use std::io::{self, Write};

use super::amounts;
use super::durations::Durations;
use super::methods::{Measure, MethodRow, method_rows};
use super::noise::{Estimate, SURE, VERY_SURE};
use super::view::View;

/// A smaller change would be shown as 0.00%.
const SMALLEST_CHANGE: f64 = 0.005;

pub fn write(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    if view.is_absolute {
        write_absolute(view, rows, out)
    } else {
        write_shares(view, rows, out)
    }
}

fn write_shares(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let whole = view.total_estimate();
    let before = view.spell_with_unit(whole.weights.first);
    let after = amounts::spell(whole.weights.second, view.unit());
    writeln!(
        out,
        "{before} before, {after} after. Shares are of each side's own total."
    )?;
    write_durations(view, out)?;

    let (noun, _) = view.grouping.nouns();
    let mut methods = method_rows(view);
    let mut real_changes = Vec::new();
    for measure in Measure::ALL {
        write_heading(view, measure, out)?;
        writeln!(
            out,
            "{:>8} {:>8} {:>8}  {noun}",
            "change", "before", "after"
        )?;

        let shares_of =
            |method: &MethodRow| method.estimate(measure).weights.shares_of(whole.weights);
        let size_of_change = |method: &MethodRow| shares_of(method).change().abs();
        methods.sort_by(|a, b| size_of_change(b).total_cmp(&size_of_change(a)));
        for method in methods
            .iter()
            .take(rows)
            .take_while(|method| size_of_change(method) >= SMALLEST_CHANGE)
        {
            let shares = shares_of(method);
            writeln!(
                out,
                "{:>+7.2}% {:>7.2}% {:>7.2}%  {}",
                shares.change(),
                shares.first,
                shares.second,
                method.name
            )?;

            let estimate = method.estimate(measure);
            if estimate.has_changed_share(whole, VERY_SURE) {
                let [before, after] = spell_sides(view, estimate);
                real_changes.push(format!(
                    "{:>8} {:>+7.2} {before:>12} {after:>12}  {}",
                    measure.name(),
                    shares.change(),
                    method.name
                ));
            }
        }
    }

    if real_changes.is_empty() {
        writeln!(out, "\nAll of these changes are within sampling noise.")?;
    } else {
        writeln!(
            out,
            "\nOf these changes, only the following are beyond sampling noise"
        )?;
        writeln!(
            out,
            "{:>8} {:>7} {:>12} {:>12}  {noun}",
            "in", "points", "before", "after"
        )?;
        writeln!(out, "{}", real_changes.join("\n"))?;
    }
    let factors = view.durations.map_or([1.0; 2], Durations::factors);
    if whole.scaled(factors).has_changed(SURE) {
        writeln!(out, "\nThe totals differ too. --absolute compares those.")?;
    }
    Ok(())
}

fn write_absolute(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let whole = view.total_estimate();
    let [mut before, after] = spell_sides(view, whole);
    if view.common_duration().is_none() {
        before = view.spell_with_unit(whole.weights.first);
    }
    let verdict = if whole.has_changed(SURE) {
        "beyond"
    } else {
        "within"
    };
    writeln!(
        out,
        "{before} before, {after} after: {}, which is {verdict} sampling noise.",
        spell_growth(whole)
    )?;
    write_durations(view, out)?;

    let (noun, _) = view.grouping.nouns();
    let mut methods = method_rows(view);
    let has_java = methods.iter().any(|method| method.is_java);
    for measure in Measure::ALL {
        write_heading(view, measure, out)?;
        writeln!(
            out,
            "{:>12} {:>8} {:>12} {:>12} {:>7}  {noun}",
            "change", "growth", "before", "after", "verdict"
        )?;

        // The functions that start each thread would otherwise fill this table.
        if has_java && matches!(measure, Measure::Total) {
            methods.retain(|method| method.is_java || method.is_label);
        }
        let size_of_change = |method: &MethodRow| method.estimate(measure).change().abs();
        methods.sort_by(|a, b| size_of_change(b).total_cmp(&size_of_change(a)));
        for method in methods
            .iter()
            .take(rows)
            .take_while(|method| size_of_change(method) > 0.0)
        {
            let estimate = method.estimate(measure);
            let sign = if estimate.change() < 0.0 { "-" } else { "+" };
            let change = sign.to_owned() + &view.spell_compared(size_of_change(method) as u64);
            let growth = spell_growth(estimate);
            let [before, after] = spell_sides(view, estimate);
            let verdict = if estimate.has_changed(VERY_SURE) {
                "real"
            } else {
                "noise"
            };
            writeln!(
                out,
                "{change:>12} {growth:>8} {before:>12} {after:>12} {verdict:>7}  {}",
                method.name
            )?;
        }
    }
    Ok(())
}

pub fn spell_sides(view: &View, estimate: Estimate) -> [String; 2] {
    [estimate.weights.first, estimate.weights.second].map(|weight| view.spell_compared(weight))
}

/// How long the sides last, and so how their amounts are compared. `None` if that is unknown.
pub fn spell_durations(view: &View) -> Option<String> {
    let manner = match view.common_duration() {
        Some(_) => ", and are compared for each second",
        None => "",
    };
    Some(format!("{}{manner}", view.durations?))
}

fn write_durations(view: &View, out: &mut impl Write) -> io::Result<()> {
    match spell_durations(view) {
        Some(text) => writeln!(out, "Before and after, {text}."),
        None => Ok(()),
    }
}

pub fn spell_growth(estimate: Estimate) -> String {
    match estimate.weights.first {
        0 => "new".to_owned(),
        before => format!("{:+.1}%", 100.0 * estimate.change() / before as f64),
    }
}

fn write_heading(view: &View, measure: Measure, out: &mut impl Write) -> io::Result<()> {
    let (name, quantity) = (measure.name(), view.quantity());
    writeln!(out, "\nLargest changes in {name} {quantity}")
}
