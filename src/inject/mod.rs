//! Rewriting a recording so that stock perf can name generated code: one image for each process,
//! holding only the code that was sampled.

mod images;
mod job;
mod plan;
mod rewrite;
mod summary;
mod usage;

use anyhow::{Context, Result};
use images::ProcessImage;
use job::Job;
pub use job::Settings;
pub use summary::Summary;
use usage::Usage;

use crate::codemap::CodeMap;
use crate::formats::perfdata::Recording;
use crate::stacks::{Modules, is_from_this_kernel};
use crate::sys::files::Output;
use crate::sys::parallel::join;

/// How many times the input is read.
pub const PASSES: u64 = 4;

pub fn inject(
    recording: &Recording,
    output: Output,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Summary> {
    let map = CodeMap::build(recording, &settings.sources, warnings)?;
    let has_copies = recording
        .events
        .all()
        .iter()
        .any(|event| event.stack_copy_size().is_some());
    let unwinds = has_copies && map.dumps.iter().any(|found| found.dump.vm.is_some());
    let modules = Modules::new(
        &map.survey,
        settings.sources.kept.clone(),
        is_from_this_kernel(recording),
    );
    let job = Job {
        recording,
        map: &map,
        modules,
        settings,
        unwinds,
    };
    let mut walker = job.walker();

    let Usage {
        plans,
        summary,
        has_stale_sites,
    } = usage::find(&job, &mut walker)?;
    let mut images = Vec::new();
    for (process, plan) in plans {
        let machine = map.machine.context(
            "it comes from a processor other than x86-64 or AArch64; use perf inject -j",
        )?;
        images.push(ProcessImage::new(
            &map,
            machine,
            process,
            plan,
            &settings.image_folder,
        ));
    }
    let (rewritten, written) = join(
        || {
            rewrite::rewrite(
                &job,
                &mut walker,
                &images,
                has_stale_sites,
                &output,
                warnings,
            )
        },
        || {
            images
                .iter()
                .filter(|_| settings.write_images)
                .try_for_each(ProcessImage::write)
        },
    );
    written.and(rewritten)?;
    output.commit().context("cannot put the output in place")?;
    Ok(summary)
}
