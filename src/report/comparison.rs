//! A table of what got slower or faster.

use std::io::{self, Write};

use super::methods::{MEASURES, Method, methods};
use super::percent;
use crate::stacks::Profile;

pub fn write(profile: &Profile, rows: usize, out: &mut impl Write) -> io::Result<()> {
    let whole = profile.total_weights();
    writeln!(
        out,
        "{} {} before, {} after. Shares are of each side's own total.",
        whole[0],
        profile.unit(),
        whole[1]
    )?;
    let mut methods = methods(profile);
    for (order, weights) in MEASURES {
        let shares =
            |method: &Method| [0, 1].map(|side| percent(weights(method)[side], whole[side]));
        let change = |method: &Method| shares(method)[1] - shares(method)[0];
        methods.sort_by(|a, b| change(b).abs().total_cmp(&change(a).abs()));
        writeln!(
            out,
            "\nLargest changes in {order} time\n{:>8} {:>8} {:>8}  method",
            "change", "before", "after"
        )?;
        for method in methods
            .iter()
            .take_while(|method| change(method).abs() >= 0.005)
            .take(rows)
        {
            let [before, after] = shares(method);
            writeln!(
                out,
                "{:>+7.2}% {before:>7.2}% {after:>7.2}%  {}",
                change(method),
                method.name
            )?;
        }
    }
    Ok(())
}
