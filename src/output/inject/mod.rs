//! Rewriting a recording so that stock perf can name generated code: one image for each process,
//! holding only the code that was sampled.
//!
//! It is the one user of the code map that works on perf's own records, since it must write them
//! out again in their order. So it fills the map first, and retires nothing.

mod images;
mod job;
mod plan;
mod rewrite;
mod summary;
mod usage;

use anyhow::{Context, Result};
use images::{ProcessImage, ProcessImages};
use job::InjectJob;
pub use job::InjectSettings;
pub use summary::Summary;

use crate::analysis::codemap::{CodeMap, SearchPaths};
use crate::analysis::source::{PerfFile, Source};
use crate::analysis::unwind::Unwinder;
use crate::base::{Time, Warnings};
use crate::formats::perfdata::Recording;
use crate::sys::files::Output;
use crate::sys::parallel::join;

/// How many times the input is read: to survey it, by each of two threads to find what is used, and
/// to rewrite it.
pub const PASSES: u64 = 4;

pub fn inject(
    recording: &Recording,
    output: Output,
    settings: &InjectSettings,
    warnings: &mut Warnings,
) -> Result<Summary> {
    let mut source = PerfFile::open_even_if_empty(recording, warnings)?;
    let map = map_whole_recording(&mut source, &settings.paths, warnings)?;
    let deferred_chains = source.into_deferred_chains();
    let job = InjectJob::new(recording, &map, &deferred_chains, settings);
    let mut unwinder = Unwinder::default();
    let usage = usage::find(&job, &mut unwinder)?;

    let mut images = ProcessImages::new();
    for (process, plan) in usage.plans {
        let machine = map.machine().context(
            "it comes from a processor other than x86-64 or AArch64; use perf inject -j",
        )?;
        images.insert(process, ProcessImage::new(&job, machine, process, plan));
    }

    let write_recording = || {
        rewrite::rewrite(
            &job,
            unwinder,
            &images,
            usage.has_stale_sites,
            &output,
            warnings,
        )
    };
    let write_images = || {
        if settings.writes_images {
            for image in images.values() {
                image.write()?;
            }
        }
        anyhow::Ok(())
    };
    let (recording_written, images_written) = join(write_recording, write_images);
    images_written?;
    recording_written?;
    output.commit().context("cannot put the output in place")?;
    Ok(usage.summary)
}

/// A map that answers for any sample of the recording, in any order.
fn map_whole_recording(
    source: &mut PerfFile,
    paths: &SearchPaths,
    warnings: &mut Warnings,
) -> Result<CodeMap> {
    let mut map = CodeMap::new(source.facts(), paths)?;
    for (time, change) in source.take_changes() {
        map.apply(time, change);
    }
    for task in source.sampled_tasks() {
        map.processes.identify(task, Time::ORIGIN);
    }
    map.finish();
    warnings.append(std::mem::take(&mut map.warnings));
    Ok(map)
}
