//! Rewriting a recording so that stock perf can name generated code: one image for each process, holding only the
//! code that was sampled.

mod images;
mod plan;
mod rewrite;
mod summary;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use images::ProcessImage;
use plan::Plan;
pub use summary::Summary;

use crate::codemap::{CodeMap, Place, ProcessId, Sources};
use crate::files::Output;
use crate::perfdata::{Recording, Sample};
use crate::stacks::{Modules, ScopeIndex, Site, Step, Walker};

/// How many times the input is read.
pub const PASSES: u64 = 3;

pub struct Settings {
    pub sources: Sources,
    /// Give inlined methods frames of their own in call chains.
    pub inline: bool,
    pub write_images: bool,
    /// For images that cannot go beside their dump.
    pub image_folder: PathBuf,
}

/// What both passes over the samples share.
struct Job<'a> {
    recording: &'a Recording,
    map: &'a CodeMap,
    settings: &'a Settings,
    /// Copies of the stack become call chains. Only our agent's dumps allow that.
    unwinds: bool,
}

impl Job<'_> {
    fn process_of(&self, sample: &Sample) -> ProcessId {
        self.map.survey.process_at(sample.pid, sample.time).unwrap_or(0)
    }

    /// The process whose image serves a site. A forked child runs in its parent's code.
    fn owner_of(&self, site: Site, process: ProcessId) -> Option<ProcessId> {
        match site {
            Site::At(Place::Code { id, .. }) => Some(self.map.dumps[id.dump as usize].process),
            Site::Interpreted { dump, .. } => Some(self.map.dumps[dump as usize].process),
            Site::Cut(_) => Some(process),
            Site::At(_) => None,
        }
    }

    fn rewrites_chain_of(&self, sample: &Sample) -> bool {
        let event = &self.recording.events.all()[sample.event];
        if event.stack_copy_size().is_some() { self.unwinds } else { self.settings.inline && event.has_call_chains() }
    }
}

pub fn inject(
    recording: &Recording,
    output: Output,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Summary> {
    let map = CodeMap::build(recording, &settings.sources, warnings)?;
    let has_copies = recording.events.all().iter().any(|event| event.stack_copy_size().is_some());
    let unwinds = has_copies && map.dumps.iter().any(|found| found.dump.vm.is_some());
    let job = Job { recording, map: &map, settings, unwinds };
    let modules = Modules::new(recording, &map.survey, settings.sources.kept.clone());
    let mut walker = Walker::new(recording, &map, unwinds.then_some(&modules));

    let (plans, summary) = plan(&job, &mut walker)?;
    let mut images = Vec::new();
    for (process, plan) in plans {
        let machine =
            map.machine.context("it comes from a processor other than x86-64 or AArch64; use perf inject -j")?;
        images.push(ProcessImage::new(&map, machine, process, plan, &settings.image_folder));
    }
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| images.iter().filter(|_| settings.write_images).try_for_each(ProcessImage::write));
        let rewritten = rewrite::rewrite(&job, &mut walker, &images, &output, warnings);
        writing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(rewritten)
    })?;
    output.commit().context("cannot put the output in place")?;
    Ok(summary)
}

fn plan<'a>(job: &Job<'a>, walker: &mut Walker) -> Result<(BTreeMap<ProcessId, Plan<'a>>, Summary)> {
    let (mut plans, mut summary) = (BTreeMap::<_, Plan>::new(), Summary::default());
    let (mut steps, mut scopes) = (Vec::new(), ScopeIndex::default());
    job.recording.for_each(|record| {
        let Some(sample) = job.recording.sample(&record)? else { return Ok(()) };
        let (process, rewrites) = (job.process_of(&sample), job.rewrites_chain_of(&sample));
        let leaf = sample.is_in_user_space().then(|| walker.resolver.find(process, sample.ip, sample.time));
        summary.count(leaf);
        walker.walk(&sample, process, &mut steps);

        let mut use_code = |place| {
            if let Place::Code { id, .. } = place {
                plans.entry(job.map.dumps[id.dump as usize].process).or_default().use_code(job.map, id, sample.time);
            }
        };
        // perf looks up the sample's own address too, and other addresses that the sample holds.
        leaf.into_iter().for_each(&mut use_code);
        for &Step { address, site } in &steps {
            if let Site::At(place) = site {
                use_code(place);
                // A call may end its code, and perf then takes the return address for the next code's.
                if !matches!(place, Place::Code { id, .. } if job.map.placement(id).range.contains(&address))
                    && !matches!(place, Place::File { .. })
                {
                    use_code(walker.resolver.find(process, address, sample.time));
                }
            }
        }
        if !sample.stack.is_empty() && !job.unwinds {
            // perf will unwind this copy itself, and may arrive in any code that it points to.
            sample
                .stack
                .as_chunks()
                .0
                .iter()
                .for_each(|&word| use_code(walker.resolver.find(process, u64::from_le_bytes(word), sample.time)));
        }
        for step in steps.iter().filter(|_| rewrites) {
            if let Some(owner) = job.owner_of(step.site, process) {
                plans.entry(owner).or_default().prepare(
                    job.map,
                    step.site,
                    sample.time,
                    job.settings.inline.then_some(&mut scopes),
                );
            }
        }
        Ok(())
    })?;
    Ok((plans, summary))
}
