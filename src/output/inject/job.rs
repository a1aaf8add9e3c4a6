//! What the passes over the samples share.

use std::path::PathBuf;

use crate::analysis::codemap::{CodeMap, Place, ProcessId, SearchPaths, UnnamedReason};
use crate::analysis::perf_file::DeferredChains;
use crate::analysis::unwind::{Site, Step, Unwinder};
use crate::formats::perfdata::{EventAttr, Recording, SampleRecord};
use crate::model::Sample;

pub struct InjectSettings {
    pub paths: SearchPaths,
    /// Whether inlined methods get frames of their own in call chains.
    pub inlines: bool,
    pub writes_images: bool,
    /// For images that cannot go beside their dump.
    pub image_folder: PathBuf,
}

pub struct InjectJob<'a> {
    pub recording: &'a Recording,
    pub map: &'a CodeMap,
    deferred_chains: &'a DeferredChains,
    pub settings: &'a InjectSettings,
    /// Whether stack copies become call chains. Only our agent's dumps allow that.
    pub unwinds: bool,
}

impl<'a> InjectJob<'a> {
    pub fn new(
        recording: &'a Recording,
        map: &'a CodeMap,
        deferred_chains: &'a DeferredChains,
        settings: &'a InjectSettings,
    ) -> Self {
        let has_copies = recording
            .events
            .all()
            .iter()
            .any(|event| event.stack_copy_size().is_some());
        let unwinds = has_copies && map.dumps().any(|known| known.dump.vm.is_some());
        Self {
            recording,
            map,
            deferred_chains,
            settings,
            unwinds,
        }
    }

    pub fn sample_of<'record>(&self, stored: &SampleRecord<'record>) -> Sample<'record>
    where
        'a: 'record,
    {
        self.deferred_chains
            .whole_sample(&self.recording.events, stored)
    }

    /// `None` only for a sample that was written after the recording was surveyed.
    pub fn process_of(&self, sample: &Sample) -> Option<ProcessId> {
        self.map.processes.process_at(sample.task.pid, sample.time)
    }

    /// As [`Unwinder::unwind`], but leaves a copy of the stack to perf if we cannot unwind it.
    pub fn find_steps(
        &self,
        unwinder: &mut Unwinder,
        process: ProcessId,
        sample: &Sample,
        steps: &mut Vec<Step>,
    ) -> usize {
        if self.unwinds {
            unwinder.unwind(self.map, process, sample, steps)
        } else {
            unwinder.resolve_chain(self.map, process, sample, steps)
        }
    }

    /// The process whose image serves a site. A forked child runs in its parent's code.
    pub fn owner_of(&self, site: Site, process: ProcessId) -> Option<ProcessId> {
        match site {
            Site::At(Place::Code { id, .. }) => Some(self.map.owner_of(self.map.code(id).dump)),
            Site::Interpreted(at) | Site::Java(at) => Some(self.map.owner_of(at.dump)),
            Site::Cut(_) => Some(process),
            Site::At(_) => None,
        }
    }

    pub fn event_of(&self, sample: &Sample) -> &EventAttr {
        &self.recording.events.all()[usize::from(sample.metric)]
    }

    pub fn rewrites_chain_of(&self, sample: &Sample) -> bool {
        let event = self.event_of(sample);
        if sample.is_unwound() {
            true
        } else if event.has_fields_in_raw_data() {
            false
        } else if event.stack_copy_size().is_some() {
            self.unwinds
        } else {
            self.settings.inlines && event.has_call_chains()
        }
    }

    /// Whether any call chain may come to hold stand-ins.
    pub fn uses_stand_ins(&self) -> bool {
        let mut events = self.recording.events.all().iter();
        let was_unwound = events.any(|event| event.has_unwound_chains());
        was_unwound || self.unwinds || self.settings.inlines
    }
}

/// Whether a site's code has been unloaded, or its name is otherwise out of date. perf knows
/// nothing of unloading, and would go on showing the last name that it had.
pub fn is_stale(site: Site) -> bool {
    match site {
        Site::At(Place::Anonymous(reason)) => {
            !matches!(reason, UnnamedReason::NoDump | UnnamedReason::NotInDump)
        }
        _ => false,
    }
}
