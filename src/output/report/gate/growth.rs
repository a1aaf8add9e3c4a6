//! A limit on how much a profile, or a program or a method in it, may have grown since a baseline.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Result, ensure};

use super::causes::{Cause, causes};
use super::{Verdict, verdict_line};
use crate::output::report::View;
use crate::output::report::comparison::{spell_durations, spell_growth, spell_sides};
use crate::output::report::methods::method_rows;
use crate::output::report::noise::{Estimate, SURE, VERY_SURE};
use crate::output::report::sides::percent;

/// A program matters if it has at least this many percent of the new profile, and so does a method
/// of its program or profile.
const SMALLEST_SHARE: f64 = 5.0;

/// `view` compares the baseline with the new profile, and `limit` is in percent. If the view tells
/// programs apart, each is judged with its own methods.
pub fn check_growth(mut view: View, limit: f64) -> Result<Verdict> {
    let whole = view.total_estimate();
    let mut check = GrowthCheck {
        limit,
        verdict: Verdict {
            passes: true,
            text: String::new(),
        },
    };
    let durations = spell_durations(&view).map_or_else(String::new, |text| format!("; {text}"));
    check.judge_sum(&view, "the whole", &durations);

    if view.programs.is_empty() {
        check.judge_methods(&view);
    } else {
        let mut by_program = BTreeMap::<_, Vec<_>>::new();
        let programs = std::mem::take(&mut view.programs);
        for bin in view.bins.drain(..) {
            let program = &programs[bin.thread];
            by_program.entry(program).or_default().push(bin);
        }
        for (program, bins) in by_program {
            view.bins = bins;
            if matters(view.total_estimate(), whole) {
                check.judge_sum(&view, program, "");
                check.judge_methods(&view);
            }
        }
    }

    let noise = 100.0 * SURE * whole.deviation() / whole.weights.first as f64;
    ensure!(
        !check.verdict.passes || noise <= limit,
        "with so few samples, growth of up to {noise:.0}% could be noise. Record for longer, or raise --max-growth"
    );
    Ok(check.verdict)
}

fn matters(part: Estimate, whole: Estimate) -> bool {
    percent(part.weights.second, whole.weights.second) >= SMALLEST_SHARE
}

struct GrowthCheck {
    limit: f64,
    verdict: Verdict,
}

impl GrowthCheck {
    fn is_over(&self, estimate: Estimate) -> bool {
        estimate.change() > self.limit / 100.0 * estimate.weights.first as f64
    }

    fn add_line(&mut self, passes: bool, reason: &str) {
        self.verdict.passes &= passes;
        self.verdict.text += &verdict_line(passes, reason);
    }

    fn judge_sum(&mut self, view: &View, subject: &str, note: &str) {
        let sum = view.total_estimate();
        let has_grown = self.is_over(sum) && sum.has_changed(SURE);
        let relation = match (has_grown, self.is_over(sum)) {
            (true, _) => "over",
            (false, true) => "which may be noise, so within",
            (false, false) => "within",
        };
        let [before, after] = spell_sides(view, sum);
        let (growth, limit) = (spell_growth(sum), self.limit);
        let change = format!("{subject} went from {before} to {after} ({growth})");
        let reason = format!("{change}, {relation} the limit of {limit}%{note}");
        self.add_line(!has_grown, &reason);
    }

    fn judge_methods(&mut self, view: &View) {
        let whole = view.total_estimate();
        let mut methods = method_rows(view);
        // The JVM's own work differs from run to run, and counts only towards the whole.
        if methods.iter().any(|method| method.is_java) {
            methods.retain(|method| method.is_java);
        }
        methods.retain(|method| {
            let total = method.total;
            matters(total, whole) && self.is_over(total) && total.has_changed(VERY_SURE)
        });

        let causes = causes(view, &methods);
        for Cause { method, details } in &causes {
            let [before, after] = spell_sides(view, method.total);
            let (name, growth) = (method.name, spell_growth(method.total));
            self.add_line(
                false,
                &format!("{name} grew from {before} to {after} ({growth})"),
            );
            self.verdict.text += details;
        }
        let rest = methods.len() - causes.len();
        if rest > 0 {
            let _ = writeln!(
                self.verdict.text,
                "      and {rest} more over the limit, mostly as callers or callees of these"
            );
        }
    }
}
