//! A table of what got slower or faster.

use std::io::{self, Write};

use super::amounts;
use super::methods::{Measure, MethodRow, method_rows};
use super::view::View;

/// A smaller change would be shown as 0.00%.
const SMALLEST_CHANGE: f64 = 0.005;

pub fn write(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let whole = view.total_weights();
    let before = view.spell_with_unit(whole.first);
    let after = amounts::spell(whole.second, view.unit());
    writeln!(
        out,
        "{before} before, {after} after. Shares are of each side's own total."
    )?;

    let mut methods = method_rows(view);
    for measure in Measure::ALL {
        writeln!(
            out,
            "\nLargest changes in {} {}",
            measure.label(),
            view.quantity()
        )?;
        writeln!(
            out,
            "{:>8} {:>8} {:>8}  method",
            "change", "before", "after"
        )?;
        let shares_of = |method: &MethodRow| method.weights(measure).shares_of(whole);
        let size_of_change = |method: &MethodRow| shares_of(method).change().abs();
        methods.sort_by(|a, b| size_of_change(b).total_cmp(&size_of_change(a)));
        for method in methods.iter().take(rows) {
            if size_of_change(method) < SMALLEST_CHANGE {
                break;
            }
            let shares = shares_of(method);
            writeln!(
                out,
                "{:>+7.2}% {:>7.2}% {:>7.2}%  {}",
                shares.change(),
                shares.first,
                shares.second,
                method.name
            )?;
        }
    }
    Ok(())
}
