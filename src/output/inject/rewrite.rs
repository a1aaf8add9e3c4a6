//! The last pass: copying the records, with ours among them.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::images::{DatedMapping, ProcessImages};
use super::job::{InjectJob, is_stale};
use crate::analysis::codemap::ProcessId;
use crate::analysis::unwind::{Step, Unwinder, is_pseudo_address};
use crate::base::{Address, Pid, Time, Warnings};
use crate::formats::perfdata::{
    DEFAULT_MAX_STACK, DeferredRecord, EventAttrs, Features, MmapRecord, PerfRecord, PerfWriter,
    Sideband, announced_dump, set_own_address,
};
use crate::model::{Chain, MetricId, Sample, Task};
use crate::output::recording::anonymous_mapping;
use crate::sys::files::{self, Output};

const CANNOT_WRITE: &str = "cannot write the output";

struct Rewriter<'a> {
    job: &'a InjectJob<'a>,
    images: &'a ProcessImages<'a>,
    unwinder: Unwinder,
    /// Whether samples are parsed. If not, they are all copied unchanged.
    parses_samples: bool,
    out: RecordOutput,
    /// Our mappings that are still to be written, the earliest last.
    pending: Vec<DatedMapping<'a>>,
    /// The addresses that we map.
    mapped: FxHashMap<Pid, RangeSet<Address>>,
    /// The most frames that a rewritten chain has had.
    deepest: usize,
    /// The current sample's steps and chain. They are fields so that their memory is reused.
    steps: Vec<Step>,
    chain: Vec<Address>,
}

/// Where records go, and the buffer in which we build our own.
struct RecordOutput {
    writer: PerfWriter,
    events: EventAttrs,
    made: Vec<u8>,
}

pub fn rewrite(
    job: &InjectJob,
    unwinder: Unwinder,
    images: &ProcessImages,
    has_stale_sites: bool,
    output: &Output,
    warnings: &mut Warnings,
) -> Result<()> {
    let mut features = job.recording.features.clone();
    let mut pending = Vec::new();
    for image in images.values() {
        features.add_build_id(image.path_bytes(), image.image.build_id());
        pending.extend(image.mappings(job));
    }
    pending.sort_by_key(|dated| dated.time);
    pending.reverse();
    let mut mapped = FxHashMap::<_, RangeSet<_>>::default();
    for DatedMapping { mapping, .. } in &pending {
        mapped
            .entry(mapping.pid)
            .or_default()
            .insert(mapping.range());
    }

    let mut rewriter = Rewriter {
        job,
        images,
        unwinder,
        parses_samples: has_stale_sites || job.uses_stand_ins(),
        out: RecordOutput::start(job, &features, output).context(CANNOT_WRITE)?,
        pending,
        mapped,
        deepest: 0,
        steps: Vec::new(),
        chain: Vec::new(),
    };
    job.recording
        .visit_records(|record| rewriter.write_record(record))?;
    if rewriter.deepest > DEFAULT_MAX_STACK {
        warnings.add(format!(
            "perf shows only {DEFAULT_MAX_STACK} frames of a stack; pass it --max-stack {} to see \
             them all",
            rewriter.deepest
        ));
    }
    rewriter.out.writer.finish(features).context(CANNOT_WRITE)
}

impl RecordOutput {
    fn start(job: &InjectJob, features: &Features, output: &Output) -> io::Result<Self> {
        let mut events = job.recording.events.clone();
        if job.unwinds {
            events.drop_stack_copies();
        }
        let writer = match output {
            // A piped recording's features are among its records, and are copied with them.
            _ if job.recording.is_pipe => {
                PerfWriter::pipe(output.file(), &events, &Features::default())
            }
            Output::Stream(file) => PerfWriter::pipe(file, &events, features),
            Output::Staged(..) => PerfWriter::file(output.file(), &events),
        };
        Ok(Self {
            writer: writer?,
            events,
            made: Vec::new(),
        })
    }

    fn copy(&mut self, record: &PerfRecord) -> Result<()> {
        self.writer.copy(record).context(CANNOT_WRITE)
    }

    fn write_made(&mut self) -> Result<()> {
        self.writer.write_bytes(&self.made).context(CANNOT_WRITE)
    }

    fn write_mapping(&mut self, mapping: &MmapRecord, time: Time) -> Result<()> {
        mapping
            .build(&self.events, time, &mut self.made)
            .context("the image's path is too long")?;
        self.write_made()
    }
}

impl Rewriter<'_> {
    fn write_record(&mut self, record: &PerfRecord) -> Result<()> {
        // Each mapping goes just before the first record that is no earlier, so that perf can still
        // sort the records round by round.
        match self.job.recording.events.time_of(record) {
            Some(time) => self.write_mappings_until(time)?,
            None if record.is_sample() => self.write_mappings_until(Time::NEVER)?,
            None => {}
        }
        if record.is_sample() && self.parses_samples {
            self.write_sample(record)
        } else if let Some(Sideband::Mmap(mapping)) = Sideband::parse(record) {
            self.write_own_mapping(record, &mapping)
        } else if self.job.settings.inlines
            && let Some(deferred) = DeferredRecord::parse(&self.job.recording.events, record)
        {
            self.write_deferred_chain(record, &deferred)
        } else {
            self.out.copy(record)
        }
    }

    fn write_mappings_until(&mut self, limit: Time) -> Result<()> {
        while let Some(dated) = self.pending.pop_if(|dated| dated.time <= limit) {
            self.out.write_mapping(&dated.mapping, dated.time)?;
        }
        Ok(())
    }

    /// Copies, redirects or drops a mapping that the process itself made.
    fn write_own_mapping(&mut self, record: &PerfRecord, mapping: &MmapRecord) -> Result<()> {
        if self.announces_used_dump(mapping) || self.would_hide_code(mapping) {
            return Ok(());
        }
        if let Some(copy) = self.kept_copy_of(mapping) {
            let path = copy.as_os_str().as_bytes();
            let rebuilt = record.with_path(&self.out.events, path, &mut self.out.made);
            if rebuilt.is_some() {
                return self.out.write_made();
            }
        }
        self.out.copy(record)
    }

    /// The announcement of a dump that was not found stays, for another try.
    fn announces_used_dump(&self, mapping: &MmapRecord) -> bool {
        let Some(path) = announced_dump(mapping) else {
            return false;
        };
        let map = self.job.map;
        map.dumps().map(|known| &known.provenance).any(|dump| {
            map.processes.get(dump.process).pid == mapping.pid
                && dump.path.file_name() == path.file_name()
        })
    }

    /// The kernel records the whole region again whenever a code cache grows.
    fn would_hide_code(&self, mapping: &MmapRecord) -> bool {
        let range = mapping.range();
        mapping.is_anonymous()
            && !range.is_empty()
            && self
                .mapped
                .get(&mapping.pid)
                .is_some_and(|ours| ours.overlaps(&range))
    }

    /// Deleted libraries, and those of a container that is gone, are known to perf by paths that
    /// lead nowhere.
    fn kept_copy_of(&self, mapping: &MmapRecord) -> Option<PathBuf> {
        let kept = self.job.settings.paths.kept.as_ref()?;
        let copy = files::find_kept_file(kept, mapping.pid, &files::path_from(mapping.path))?;
        copy.canonicalize().ok()
    }

    fn write_sample(&mut self, record: &PerfRecord) -> Result<()> {
        let stored = self.job.recording.sample(record)?;
        let sample = self.job.sample_of(&stored);
        let Some(process) = self.job.process_of(&sample) else {
            return self.out.copy(record);
        };
        self.job
            .find_steps(&mut self.unwinder, process, &sample, &mut self.steps);
        self.hide_stale_names(&sample)?;
        // perf needs the cookie of a deferred chain, which is rewritten in its own record.
        if stored.deferred_cookie().is_some() || !self.job.rewrites_chain_of(&sample) {
            return self.out.copy(record);
        }
        self.make_chain(process);
        self.deepest = self
            .deepest
            .max(self.chain.len() + sample.kernel_chain.len());
        let was_unwound = self.job.event_of(&sample).stack_copy_size().is_some();
        stored.rewrite(&self.chain, !was_unwound, &mut self.out.made);
        // A sample whose stack came from the JVM has no address, but perf lists samples by address.
        if sample.is_unwound()
            && is_pseudo_address(stored.ip)
            && let Some(&leaf) = self.chain.first()
        {
            set_own_address(&mut self.out.made, leaf);
        }
        self.out.write_made()
    }

    /// The thread has not left its code since the sample, so the same stand-ins serve.
    fn write_deferred_chain(
        &mut self,
        record: &PerfRecord,
        deferred: &DeferredRecord,
    ) -> Result<()> {
        let task = Task {
            pid: deferred.pid,
            tid: deferred.tid,
        };
        // Neither the metric nor the weight has a part in finding the steps.
        let sample = Sample {
            user_chain: Chain(deferred.user_chain),
            ..Sample::bare(MetricId::from(0), task, deferred.time, 0)
        };
        let Some(process) = self.job.process_of(&sample) else {
            return self.out.copy(record);
        };
        self.unwinder
            .resolve_chain(self.job.map, process, &sample, &mut self.steps);
        self.make_chain(process);
        self.deepest = self.deepest.max(self.chain.len());
        match deferred.rewrite(&self.chain, &mut self.out.made) {
            Some(()) => self.out.write_made(),
            None => self.out.copy(record),
        }
    }

    /// Maps one nameless byte over each address for which perf would show a stale name.
    fn hide_stale_names(&mut self, sample: &Sample) -> Result<()> {
        for step in self.steps.iter().filter(|step| is_stale(step.site)) {
            let hole = anonymous_mapping(sample.task.pid, step.address, 1);
            self.out.write_mapping(&hole, sample.time)?;
        }
        Ok(())
    }

    /// Each step becomes its stand-ins if it has any, and otherwise keeps its address.
    fn make_chain(&mut self, process: ProcessId) {
        self.chain.clear();
        for step in &self.steps {
            let owner = self.job.owner_of(step.site, process);
            if let Some(image) = owner.and_then(|owner| self.images.get(&owner))
                && let stand_ins @ [_, ..] = image.plan.stand_ins_for(step.site)
            {
                self.chain
                    .extend(stand_ins.iter().map(|&stand_in| image.address_of(stand_in)));
            } else {
                self.chain.push(step.address);
            }
        }
    }
}
