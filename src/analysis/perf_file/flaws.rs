//! Warnings about the way in which a recording was made.

use super::first_pass::FirstPass;
use crate::base::Warnings;
use crate::formats::perfdata::Recording;
use crate::model::loss_warning;

pub fn warn_of_flaws(recording: &Recording, first_pass: &FirstPass, warnings: &mut Warnings) {
    if recording.is_own() && recording.features.architecture().is_none() {
        warnings.add(
            "jitprof record did not finish this recording, so its last samples are missing. Stop \
             it with Ctrl-C or SIGTERM, and leave room on its disk",
        );
    } else if recording.was_killed {
        warnings.add(
            "perf did not finish this recording, so its last samples are missing: it was killed, \
             has failed, or still runs. It needs memory and room on its disk, and an end by \
             SIGINT or SIGTERM",
        );
    }
    match first_pass.lost() {
        0 => {}
        lost if recording.is_own() => warnings.add(loss_warning(lost)),
        lost => warnings.add(format!(
            "perf lost {lost} records. Lower the rate with -F, or give perf a larger buffer \
             (-m32M, which jitprof record takes as --perf-arg=-m32M)"
        )),
    }
    if first_pass.lacks_mappings {
        warnings.add(
            "perf ran out of time in listing the libraries of a process, so some have no names. \
             Pass perf record a higher --proc-map-timeout, in milliseconds",
        );
    }
    let events = recording.events.all();
    if let Some(event) = events.iter().find(|event| event.has_stale_registers()) {
        warnings.add(format!(
            "{} is a precise event, whose registers are older than its copies of the stack, so \
             callers near the top of a stack can be missing or wrong. Record with -e cycles or -e \
             cpu-clock, without a p",
            event.name
        ));
    }
    if events
        .iter()
        .any(|event| event.has_callers_in_branch_stack())
    {
        warnings.add(
            "jitprof does not read the callers that --call-graph lbr records, so stacks have only \
             those that frame pointers give. Record with --call-graph fp or dwarf",
        );
    }
}
