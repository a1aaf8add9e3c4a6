//! Rewriting a recording so that stock perf can name generated code: one image for each process,
//! holding only the code that was sampled.
//!
//! `inject` alone works on perf's own records, since it must write them out again in the same
//! sequence. So it fills the code map first, and retires no code.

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

use crate::analysis::perf_file::PerfFile;
use crate::analysis::unwind::Unwinder;
use crate::base::Warnings;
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
    let source = PerfFile::open_even_if_empty(recording, warnings)?;
    let mut map = source.whole_map(&settings.paths)?;
    warnings.append(std::mem::take(&mut map.warnings));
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
        if !settings.writes_images {
            return Ok(());
        }
        images.values().try_for_each(ProcessImage::write)
    };
    let (recording_written, images_written) = join(write_recording, write_images);
    images_written?;
    recording_written?;
    output.commit().context("cannot put the output in place")?;
    Ok(usage.summary)
}
