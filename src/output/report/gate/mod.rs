//! Checking a profile against limits, for CI.
//!
//! A check passes or fails only if the profile has the evidence. Otherwise it ends in an error.

mod absence;
mod causes;
mod growth;
mod limit;

use std::collections::BTreeSet;

pub use absence::check_absence;
use anyhow::{Result, ensure};
pub use growth::check_growth;
pub use limit::{Limit, parse_percent};

use super::ShownProfile;
use super::sides::percent;
use crate::base::table::Table;
use crate::hotspot::stub_kind::INTERPRETER;
use crate::model::profile::{Amount, Bin};
use crate::model::{Cut, FrameId};

/// With fewer samples, a share is uncertain by ten points or more.
const FEWEST_SAMPLES: u64 = 100;

pub struct Verdict {
    pub passes: bool,
    /// The lines that explain the verdict.
    pub text: String,
}

/// Samples that are judged together: all of a profile's, or those of one program's processes.
pub struct Part {
    program: Option<String>,
}

impl Part {
    /// One part for each program, if the profile tells them apart.
    pub fn all_of(shown: &ShownProfile) -> Vec<Self> {
        let programs = BTreeSet::from_iter(&shown.profile.programs);
        if programs.is_empty() {
            return vec![Self { program: None }];
        }
        let programs = programs.into_iter().cloned().map(Some);
        programs.map(|program| Self { program }).collect()
    }

    fn bins<'a>(&self, shown: &'a ShownProfile) -> impl Iterator<Item = &'a Bin> {
        shown.profile.bins.iter().filter(|bin| {
            let program = shown.profile.programs.get(bin.key.thread);
            bin.key.metric == shown.metric && program == self.program.as_ref()
        })
    }

    fn amount(&self, shown: &ShownProfile) -> Amount {
        let mut sum = Amount::default();
        for bin in self.bins(shown) {
            sum += bin.amount;
        }
        sum
    }

    /// The program's name after a preposition, or nothing for a whole profile.
    fn after(&self, preposition: &str) -> String {
        let program = self.program.as_ref();
        program.map_or_else(String::new, |name| format!("{preposition} {name}"))
    }
}

/// One line of a verdict's text.
fn verdict_line(passes: bool, reason: &str) -> String {
    format!("{}  {reason}\n", if passes { "ok  " } else { "FAIL" })
}

/// Fails if a method could be in this profile and yet not show.
pub fn ensure_checkable(shown: &ShownProfile) -> Result<()> {
    let whole = shown.amount();
    ensure!(
        whole.samples >= FEWEST_SAMPLES,
        "it has only {} of the {FEWEST_SAMPLES} samples that are needed. Record for longer, or loosen the filters",
        whole.samples
    );

    let profile = &shown.profile;
    let frames_named = |names: &[&str]| -> Table<FrameId, bool> {
        let ids = profile.frames.frames().keys();
        ids.map(|id| names.contains(&&*profile.frames.symbol_of(id).name))
            .collect()
    };
    let hides_methods =
        profile.stacks_with(&frames_named(&["[unknown code]", Cut::TooDeep.name()]));
    // These two names are usual among a stack's outer frames, where frame pointers were followed.
    let is_nameless = frames_named(&["[unknown]", INTERPRETER]);
    let unnamed = shown
        .amount_in(|leaf| hides_methods[leaf] || is_nameless[profile.stacks.nodes()[leaf].item]);
    ensure!(
        unnamed.weight <= whole.weight / 2,
        "{:.0}% of it is in stacks that lack names or are cut short. Record it with jitprof record, and keep the folder FILE.jitprof beside it",
        percent(unnamed.weight, whole.weight)
    );
    Ok(())
}
