//! What the passes over the samples share.

use std::path::PathBuf;

use crate::codemap::{CodeMap, Gap, Place, ProcessId, Sources};
use crate::formats::perfdata::{Recording, Sample};
use crate::stacks::{Modules, Site, Walker};

pub struct Settings {
    pub sources: Sources,
    /// Give inlined methods frames of their own in call chains.
    pub inline: bool,
    pub write_images: bool,
    /// For images that cannot go beside their dump.
    pub image_folder: PathBuf,
}

pub struct Job<'a> {
    pub recording: &'a Recording,
    pub map: &'a CodeMap,
    pub modules: Modules,
    pub settings: &'a Settings,
    /// Copies of the stack become call chains. Only our agent's dumps allow that.
    pub unwinds: bool,
}

impl Job<'_> {
    pub fn walker(&self) -> Walker<'_> {
        Walker::new(
            self.recording,
            self.map,
            self.unwinds.then_some(&self.modules),
        )
    }

    pub fn process_of(&self, sample: &Sample) -> ProcessId {
        self.map
            .survey
            .process_at(sample.pid, sample.time)
            .unwrap_or(0)
    }

    /// The process whose image serves a site. A forked child runs in its parent's code.
    pub fn owner_of(&self, site: Site, process: ProcessId) -> Option<ProcessId> {
        match site {
            Site::At(Place::Code { id, .. }) => Some(self.map.dumps[id.dump as usize].process),
            Site::Interpreted { dump, .. } => Some(self.map.dumps[dump as usize].process),
            Site::Cut(_) => Some(process),
            Site::At(_) => None,
        }
    }

    pub fn rewrites_chain_of(&self, sample: &Sample) -> bool {
        let event = &self.recording.events.all()[sample.event];
        if event.stack_copy_size().is_some() {
            self.unwinds
        } else {
            self.settings.inline && event.has_call_chains()
        }
    }
}

/// perf knows nothing of unloading, and would go on showing the last name that it had for such a
/// site.
pub fn is_stale(site: Site) -> bool {
    matches!(
        site,
        Site::At(Place::Anonymous(
            Gap::Unloaded | Gap::AfterStop | Gap::Dropped | Gap::Ambiguous
        ))
    )
}
