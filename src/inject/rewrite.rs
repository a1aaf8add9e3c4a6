//! The last pass: copying the records, with ours among them.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::images::ProcessImage;
use super::job::{Job, is_stale};
use crate::codemap::marked_dump;
use crate::formats::perfdata::{
    Events, Features, FileId, Mapping, Record, Sample, Sideband, Writer, kind,
};
use crate::stacks::{Step, Walker};
use crate::sys::files::{self, Output};

/// The deepest chain that `perf report` and `perf script` show unless told otherwise.
const PERF_MAX_STACK: usize = 127;

struct Rewriter<'a> {
    job: &'a Job<'a>,
    images: &'a [ProcessImage<'a>],
    /// Otherwise they are all copied as they are.
    looks_at_samples: bool,
    events: Events,
    writer: Writer<'a>,
    /// Our mappings that are still to be written, the earliest last.
    pending: Vec<(u64, Mapping<'a>)>,
    /// For each pid, the addresses that we map.
    mapped: FxHashMap<u32, RangeSet<u64>>,
    scratch: Vec<u8>,
    steps: Vec<Step>,
    chain: Vec<u64>,
    deepest: usize,
}

pub fn rewrite(
    job: &Job,
    walker: &mut Walker,
    images: &[ProcessImage],
    has_stale_sites: bool,
    output: &Output,
    warnings: &mut Vec<String>,
) -> Result<()> {
    let recording = job.recording;
    let (mut events, mut features) = (recording.events.clone(), recording.features.clone());
    events
        .all_mut()
        .iter_mut()
        .filter(|_| job.unwinds)
        .for_each(|event| event.drop_stack_copies());
    images
        .iter()
        .for_each(|image| features.add_build_id(image.path_bytes(), image.image.build_id()));
    let writer = match output {
        _ if recording.is_pipe => Writer::pipe(output.file(), &events, &Features::default()),
        Output::Stream(file) => Writer::pipe(file, &events, &features),
        Output::Staged(..) => Writer::file(output.file(), &events),
    };

    let mut pending: Vec<_> = images
        .iter()
        .flat_map(|image| image.mappings(job.map, job.unwinds || job.settings.inline))
        .collect();
    pending.sort_by_key(|&(time, _)| time);
    pending.reverse();
    let mut mapped = FxHashMap::<_, RangeSet<_>>::default();
    pending.iter().for_each(|(_, mapping)| {
        mapped
            .entry(mapping.pid)
            .or_default()
            .insert(mapping.start..mapping.end())
    });

    let (writer, scratch, steps, chain) = (
        writer.context(CANNOT_WRITE)?,
        Vec::new(),
        Vec::new(),
        Vec::new(),
    );
    let looks_at_samples = has_stale_sites || job.unwinds || job.settings.inline;
    let mut rewriter = Rewriter {
        job,
        images,
        looks_at_samples,
        events,
        writer,
        pending,
        mapped,
        scratch,
        steps,
        chain,
        deepest: 0,
    };
    recording.for_each(|record| rewriter.record(&record, walker))?;
    if rewriter.deepest > PERF_MAX_STACK {
        warnings.push(format!(
            "perf shows only {PERF_MAX_STACK} frames of a stack; pass it --max-stack {} to see them all",
            rewriter.deepest
        ));
    }
    rewriter.writer.finish(features).context(CANNOT_WRITE)
}

const CANNOT_WRITE: &str = "cannot write the output";

impl Rewriter<'_> {
    fn record(&mut self, record: &Record, walker: &mut Walker) -> Result<()> {
        let (recording, time) = (
            self.job.recording,
            self.job.recording.events.time_of(record),
        );
        // Just before the first record that is no earlier, a mapping leaves perf's rounds as
        // sortable as they were.
        if let Some(now) = time.or((record.kind == kind::SAMPLE).then_some(u64::MAX)) {
            while let Some((time, mapping)) = self.pending.pop_if(|&mut (time, _)| time <= now) {
                self.write_mapping(&mapping, time)?;
            }
        }
        if self.looks_at_samples
            && let Some(sample) = recording.sample(record)?
        {
            return self.sample(record, &sample, walker);
        }
        if let Some(Sideband::Map(mapping)) = Sideband::parse(record) {
            if marked_dump(&mapping).is_some_and(|path| self.was_used(mapping.pid, &path))
                || self.would_hide_code(&mapping)
            {
                return Ok(());
            }
            if self.point_at_kept_copy(record, &mapping).is_some() {
                return self.writer.bytes(&self.scratch).context(CANNOT_WRITE);
            }
        }
        self.writer.copy(record).context(CANNOT_WRITE)
    }

    /// A marker whose dump was not found stays, for another try.
    fn was_used(&self, pid: u32, marker: &std::path::Path) -> bool {
        let map = self.job.map;
        map.dumps.iter().any(|found| {
            map.survey.processes[found.process as usize].pid == pid
                && found.path.file_name() == marker.file_name()
        })
    }

    /// The kernel reports the whole region again whenever a code cache grows.
    fn would_hide_code(&self, mapping: &Mapping) -> bool {
        let ours = self
            .mapped
            .get(&mapping.pid)
            .filter(|_| mapping.is_anonymous() && mapping.start < mapping.end());
        ours.is_some_and(|ours| ours.overlaps(&(mapping.start..mapping.end())))
    }

    /// Deleted libraries, and those of a container that is gone, are known to perf by paths that
    /// lead nowhere.
    fn point_at_kept_copy(&mut self, record: &Record, mapping: &Mapping) -> Option<()> {
        let kept = self.job.settings.sources.kept.as_ref()?;
        let copy = files::find_kept_file(
            kept,
            crate::base::Pid(mapping.pid),
            &files::path_from(mapping.path),
        )?
        .canonicalize()
        .ok()?;
        record.with_path(&self.events, copy.as_os_str().as_bytes(), &mut self.scratch)
    }

    fn write_mapping(&mut self, mapping: &Mapping, time: u64) -> Result<()> {
        mapping
            .build(&self.events, time, &mut self.scratch)
            .context("the image's path is too long")?;
        self.writer.bytes(&self.scratch).context(CANNOT_WRITE)
    }

    fn sample(&mut self, record: &Record, sample: &Sample, walker: &mut Walker) -> Result<()> {
        let process = self.job.process_of(sample);
        let mut steps = std::mem::take(&mut self.steps);
        walker.walk(sample, process, &mut steps);
        for &Step { address: start, .. } in steps.iter().filter(|step| is_stale(step.site)) {
            let hole = Mapping {
                pid: sample.pid,
                start,
                size: 1,
                file_offset: 0,
                path: b"//anon",
                id: FileId::Unknown,
            };
            self.write_mapping(&hole, sample.time)?;
        }
        let written = if self.job.rewrites_chain_of(sample) {
            self.chain.clear();
            for step in &steps {
                let owner = self.job.owner_of(step.site, process);
                let image = owner
                    .and_then(|owner| {
                        self.images
                            .binary_search_by_key(&owner, |image| image.process)
                            .ok()
                    })
                    .map(|at| &self.images[at]);
                match image.map(|image| (image, image.plan.stand_ins_for(step.site))) {
                    Some((image, stand_ins @ [_, ..])) => self.chain.extend(
                        stand_ins
                            .iter()
                            .map(|&stand_in| image.stand_in_address(stand_in)),
                    ),
                    _ => self.chain.push(step.address),
                }
            }
            self.deepest = self
                .deepest
                .max(self.chain.len() + sample.kernel_chain.len());
            let has_copy = self.job.recording.events.all()[sample.event]
                .stack_copy_size()
                .is_some();
            sample.rewrite(&self.chain, !has_copy, &mut self.scratch);
            self.writer.bytes(&self.scratch)
        } else {
            self.writer.copy(record)
        };
        self.steps = steps;
        written.context(CANNOT_WRITE)
    }
}
