//! A limit on the total of the methods that a pattern matches.

use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{FEWEST_SAMPLES, Part, Verdict, verdict_line};
use crate::base::units::{parse_duration, parse_size};
use crate::model::Unit;
use crate::model::profile::Pattern;
use crate::output::report::sides::percent;
use crate::output::report::{ShownProfile, amounts};

#[derive(Clone, Debug)]
pub struct Limit {
    pattern: Pattern,
    /// The limit as typed. Only the profile's unit tells whether `10m` is a time or a size.
    bound: String,
}

/// Parses a percentage such as `25%`.
pub fn parse_percent(text: &str) -> Option<f64> {
    let number: f64 = text.trim().strip_suffix('%')?.trim_end().parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number)
}

impl FromStr for Limit {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const EXPECTED: &str = "expected a pattern and a limit with its unit, such as 'Parser.parse=25%', 'Parser=1.5s' or 'byte[]=200MB'";
        let (pattern, bound) = text.rsplit_once('=').context(EXPECTED)?;
        let has_unit = bound.trim_end().ends_with(char::is_alphabetic);
        let is_amount = has_unit && (parse_duration(bound).is_ok() || parse_size(bound).is_ok());
        ensure!(
            !pattern.is_empty() && (is_amount || parse_percent(bound).is_some()),
            EXPECTED
        );
        ensure!(
            parse_percent(bound).is_none_or(|percent| percent <= 100.0),
            "no share can pass that limit. Give one of at most 100%"
        );
        Ok(Self {
            pattern: pattern.parse()?,
            bound: bound.trim().to_owned(),
        })
    }
}

impl Limit {
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// Checks the limit in each of `parts` that has a match. The profile's weights must already be
    /// times, if they can be.
    pub fn judge(&self, shown: &ShownProfile, parts: &[Part]) -> Result<Verdict> {
        let Self { pattern, bound } = self;
        let profile = &shown.profile;
        let has_match = profile.stacks_with(&profile.frames_matching(pattern));
        ensure!(
            shown.amount_in(|leaf| has_match[leaf]).weight > 0,
            "'{pattern}' matches no frame. Take a name from jitprof report, or drop this limit"
        );

        let mut verdict = Verdict {
            passes: true,
            text: String::new(),
        };
        for part in parts {
            let matching = part.bins(shown).filter(|bin| has_match[bin.key.stack]);
            let weight = matching.map(|bin| bin.amount.weight).sum();
            if weight == 0 {
                continue;
            }
            let whole = part.amount(shown);
            let share = percent(weight, whole.weight);
            let passes = match parse_percent(bound) {
                Some(most) => {
                    ensure!(
                        whole.samples >= FEWEST_SAMPLES,
                        "a share{} rests on only {} of the {FEWEST_SAMPLES} samples that are needed. \
                         Record for longer, or narrow '{pattern}'",
                        part.after(" of"),
                        whole.samples
                    );
                    share <= most
                }
                None => weight <= self.bound_in(shown.unit())?,
            };
            let relation = if passes { "within" } else { "over" };
            let reason = format!(
                "{pattern} has {share:.2}%{} ({}), {relation} its limit of {bound}",
                part.after(" of"),
                amounts::spell(weight, shown.unit())
            );
            verdict.passes &= passes;
            verdict.text += &verdict_line(passes, &reason);
        }
        Ok(verdict)
    }

    fn bound_in(&self, unit: Unit) -> Result<u64> {
        let bound = &self.bound;
        let mismatch = |kind| {
            anyhow!(
                "{bound} is no {kind}, which is what this event measures. Give a {kind} or a percentage, or choose another --event"
            )
        };
        match unit {
            Unit::Microseconds => Ok(parse_duration(bound)
                .map_err(|_| mismatch("time"))?
                .as_micros() as u64),
            Unit::Bytes => parse_size(bound).map_err(|_| mismatch("size")),
            Unit::Samples | Unit::Counts => {
                bail!(
                    "it does not tell times or sizes, so {bound} is no limit for it. Give a percentage, or check the recording itself"
                )
            }
        }
    }
}
