//! Finding out, before a recording begins, that its JVM cannot sample allocations.

use std::path::Path;

use anyhow::{Result, ensure};

use super::RecordSettings;
use super::gate::find_program;
use crate::capture::sampler::SamplingPlan;
use crate::cli::warn;
use crate::hotspot::allocation::{LACKS_ALLOCATION_EVENTS, has_allocation_events};

/// `Some(8)` if `program` is a launcher of JDK 8, the last release to have `rt.jar`. A script may
/// start any JVM, whose agent then says what it lacks.
pub fn release_of_launcher(program: &Path) -> Option<u32> {
    let path = find_program(program)?.canonicalize().ok()?;
    let home = path.parent()?.parent()?;
    let has_file = |name: &&str| home.join(name).exists();
    ["lib/rt.jar", "jre/lib/rt.jar"]
        .iter()
        .any(has_file)
        .then_some(8)
}

/// Takes allocations out of the plan if this release lacks them, and only `--all` has asked for
/// them.
pub fn fit_to_release(
    plan: &mut SamplingPlan,
    release: Option<u32>,
    settings: &RecordSettings,
) -> Result<()> {
    let Some(release) =
        release.filter(|&release| plan.has_allocations() && !has_allocation_events(release))
    else {
        return Ok(());
    };
    ensure!(
        settings.all,
        "JDK {release} cannot sample allocations. Use JDK 11 or later, or --all for the other \
         events"
    );
    warn(LACKS_ALLOCATION_EVENTS);
    plan.drop_allocations();
    Ok(())
}
