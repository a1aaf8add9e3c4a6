//! The demand that some methods have no samples at all.

use std::cmp::Reverse;

use anyhow::{Result, ensure};

use super::{Part, Verdict, verdict_line};
use crate::model::profile::Pattern;
use crate::output::report::sides::percent;
use crate::output::report::{ShownProfile, amounts};

/// Each of `parts` that has a match fails on its own line.
pub fn check_absence(shown: &ShownProfile, pattern: &Pattern, parts: &[Part]) -> Result<Verdict> {
    let profile = &shown.profile;
    let is_match = profile.frames_matching(pattern);
    let has_match = profile.stacks_with(&is_match);
    let mut text = String::new();
    for part in parts {
        let matching = || part.bins(shown).filter(|bin| has_match[bin.key.stack]);
        let heaviest = matching().min_by_key(|bin| Reverse(bin.amount.weight));
        let Some(heaviest) = heaviest.filter(|bin| bin.amount.weight > 0) else {
            continue;
        };
        let weight = matching().map(|bin| bin.amount.weight).sum();
        let reason = format!(
            "{pattern} has {:.2}%{} ({}), and should be absent",
            percent(weight, part.amount(shown).weight),
            part.after(" of"),
            amounts::spell(weight, shown.unit())
        );
        text += &verdict_line(false, &reason);

        let stack = profile.stacks.ancestry(heaviest.key.stack);
        let frames = Vec::from_iter(stack.map(|node| profile.stacks.nodes()[node].item));
        let outermost = frames.iter().rposition(|&frame| is_match[frame]);
        let call = frames[outermost.unwrap_or(0)..].iter().take(2);
        let names = Vec::from_iter(call.map(|&frame| &*profile.frames.symbol_of(frame).name));
        text += &format!("      such as {}\n", names.join(" under "));
    }
    let passes = text.is_empty();
    if passes {
        ensure!(
            !profile.is_coarse(),
            "{pattern} has no samples, but may be inlined in code that was compiled before the recording. \
             Add --recompile to record -p, or record the JVM from its start"
        );
        let samples = shown.amount().samples;
        text = verdict_line(
            true,
            &format!("{pattern} is in none of the {samples} samples"),
        );
    }
    Ok(Verdict { passes, text })
}
