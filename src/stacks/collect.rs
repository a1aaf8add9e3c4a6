//! From a recording to a profile.

use std::time::Duration;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::kernel::KernelSymbols;
use super::modules::{Modules, is_from_this_kernel};
use super::naming::Namer;
use super::profile::Kind;
use super::tally::Tally;
use super::walk::Walker;
use crate::codemap::{CodeMap, Sources};
use crate::formats::perfdata::{Event, Recording};
use crate::java::names::Style;
use crate::sys::files::shown;

/// How many times the input is read.
pub const PASSES: u64 = 2;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub sources: Sources,
    pub event: Option<String>,
    pub pids: Vec<u32>,
    /// Since the first sample.
    pub from: Duration,
    pub to: Option<Duration>,
    pub style: Style,
    pub inline: bool,
    pub names_kernel: bool,
    /// The recording was made to profile a JVM.
    pub expects_java: bool,
}

pub fn collect(recording: &Recording, selection: &Selection, builder: &mut Builder) -> Result<()> {
    let mut notes = Vec::new();
    let kernel = (selection.names_kernel && is_from_this_kernel(recording))
        .then(KernelSymbols::fetch)
        .flatten();
    let map = CodeMap::build(recording, &selection.sources, &mut notes)?;
    let survey = &map.survey;
    if selection.expects_java && survey.markers.is_empty() {
        builder.profile.notes.push(
            "the command started no JVM that loaded the agent. If it hands its work to a daemon or a container, or \
             clears JAVA_TOOL_OPTIONS, use jitprof record -p on that JVM"
                .to_owned(),
        );
    }
    let chosen = choose_event(
        recording.events.all(),
        &survey.sample_counts,
        selection.event.as_deref(),
        &mut notes,
    )?;
    let event = &recording.events.all()[chosen];
    let after_start = |offset: Duration| {
        survey
            .sample_times
            .start
            .saturating_add(offset.as_nanos() as u64)
            .min(survey.sample_times.end)
    };
    let times =
        after_start(selection.from)..selection.to.map_or(survey.sample_times.end, after_start);
    let profile = &mut builder.profile;
    (profile.event, profile.is_weighted) = (event.name.clone(), event.needs_weights());
    (profile.duration, profile.interval) = (
        times.end.saturating_sub(times.start),
        event.interval().unwrap_or(0),
    );

    let modules = Modules::new(
        survey,
        selection.sources.kept.clone(),
        is_from_this_kernel(recording),
    );
    let (mut walker, mut namer) = (
        Walker::new(recording, &map, Some(&modules)),
        Namer::new(&map, &modules, selection.style, selection.inline),
    );
    let kernel_names = (kernel
        .zip(survey.kernel_start)
        .filter(|_| !survey.kernel_addresses.is_empty()))
    .and_then(|(kernel, start)| kernel.names(&survey.kernel_addresses, start));
    if kernel_names.is_none() && !survey.kernel_addresses.is_empty() {
        notes.push(
            "kernel frames have no names. They need /proc/kallsyms to be readable, on the boot that was recorded"
                .to_owned(),
        );
    }
    let (mut threads, mut kernel_frames) = (FxHashMap::default(), FxHashMap::default());
    let (mut steps, mut frames, mut tally) = (Vec::new(), Vec::new(), Tally::default());
    recording.for_each(|record| {
        let is_selected = |pid, time| {
            times.contains(&time) && (selection.pids.is_empty() || selection.pids.contains(&pid))
        };
        let Some(sample) = recording
            .sample(&record)?
            .filter(|sample| sample.event == chosen && is_selected(sample.pid, sample.time))
        else {
            return Ok(());
        };
        // A sample that the survey did not see was written since.
        let (Some(process), Some(thread)) = (
            survey.process_at(sample.pid, sample.time),
            survey.thread_at(sample.tid, sample.time),
        ) else {
            return Ok(());
        };
        let thread = *threads
            .entry(thread)
            .or_insert_with(|| builder.thread(survey.threads[thread as usize].clone()));
        if !builder.wants_thread(thread) {
            return Ok(());
        }

        frames.clear();
        frames.extend(sample.kernel_positions().map(|address| {
            *kernel_frames.entry(address).or_insert_with(|| {
                let name = survey
                    .kernel_addresses
                    .binary_search(&address)
                    .ok()
                    .and_then(|position| kernel_names.as_ref()?[position].as_deref());
                builder.frame(name.unwrap_or("[kernel]"), "", 0, Kind::Kernel)
            })
        }));
        walker.walk(&sample, process, &mut steps);
        walker.mark_cuts(&sample, &mut steps);
        let flaws = namer.push_frames(builder, &sample, process, &steps, &mut frames);
        if frames.is_empty() {
            frames.push(builder.frame("[unknown]", "", 0, Kind::Other));
        }
        if builder.add(
            thread,
            &frames,
            sample.time - times.start,
            1,
            if event.needs_weights() {
                sample.period
            } else {
                1
            },
        ) {
            let is_java = |&frame: &u32| builder.profile.frames[frame as usize].kind.is_java();
            tally.count(thread, &steps, flaws, || frames.iter().any(is_java));
        }
        Ok(())
    })?;

    if survey.lost > 0 {
        notes.push(format!(
            "perf lost {} records. Lower the rate with -F, or give perf a larger buffer (-m)",
            survey.lost
        ));
    }
    tally.explain(event, &mut notes);
    let missing: Vec<_> = modules.missing().collect();
    if let Some(first) = missing.first() {
        let others = if missing.len() > 1 {
            format!(" and {} more files", missing.len() - 1)
        } else {
            String::new()
        };
        notes.push(format!(
            "no symbols for {}{others}: missing, or changed since the recording. Run the report where it was made, \
             with the folder FILE.jitprof beside the recording if it had one",
            shown(first)
        ));
    }
    builder.profile.notes.append(&mut notes);
    Ok(())
}

fn choose_event(
    events: &[Event],
    counts: &[u64],
    wanted: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<usize> {
    let sampled: Vec<_> = (0..events.len())
        .filter(|&index| counts[index] > 0)
        .collect();
    let names = sampled
        .iter()
        .map(|&index| &*events[index].name)
        .collect::<Vec<_>>()
        .join(", ");
    let Some(&first) = sampled.first() else {
        bail!(
            "it holds no samples. Record for longer or with a higher -F, while the program is busy"
        );
    };
    let Some(wanted) = wanted else {
        if sampled.len() > 1 {
            notes.push(format!(
                "showing only {}. The recording has {names}; choose one with --event",
                events[first].name
            ));
        }
        return Ok(first);
    };
    // `cycles` also means `cycles:u` or `cycles/period=1000/`.
    let with_modifiers = |event: &Event| {
        event
            .name
            .strip_prefix(wanted)
            .is_some_and(|rest| rest.starts_with([':', '/']))
    };
    match events
        .iter()
        .position(|event| event.name == wanted)
        .or_else(|| events.iter().position(with_modifiers))
    {
        Some(index) => Ok(index),
        None => bail!("it has no event '{wanted}'. Choose from: {names}"),
    }
}
