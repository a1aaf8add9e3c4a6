//! Where images go, and the mappings that point into them.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access, geteuid};

use super::job::InjectJob;
use super::plan::ImagePlan;
use crate::analysis::codemap::{CodeMap, ProcessId};
use crate::base::machine::Machine;
use crate::base::text::hex;
use crate::base::{Address, Pid, Time};
use crate::formats::perfdata::MmapRecord;
use crate::output::image::{Image, StandIn};
use crate::output::recording::anonymous_mapping;
use crate::sys::files::Output;

/// The whole image is mapped here once more, for its stand-ins. No real process has such an
/// address.
const STAND_IN_BASE: Address = Address(0x4a00_0000_0000_0000);

pub type ProcessImages<'a> = BTreeMap<ProcessId, ProcessImage<'a>>;

pub struct ProcessImage<'a> {
    process: ProcessId,
    pub plan: ImagePlan<'a>,
    pub image: Image<'a>,
    pid: Pid,
    folder: PathBuf,
    /// The path waits for the build-id.
    path: OnceLock<PathBuf>,
}

pub struct DatedMapping<'a> {
    pub time: Time,
    pub mapping: MmapRecord<'a>,
}

impl<'a> ProcessImage<'a> {
    pub fn new(
        job: &InjectJob,
        machine: Machine,
        process: ProcessId,
        mut plan: ImagePlan<'a>,
    ) -> Self {
        let image = Image::new(machine, std::mem::take(&mut plan.functions));
        let beside_dump = own_folder_of_dump(job.map, process);
        Self {
            process,
            plan,
            image,
            pid: job.map.processes.get(process).pid,
            folder: beside_dump.unwrap_or_else(|| job.settings.image_folder.clone()),
            path: OnceLock::new(),
        }
    }

    fn path(&self) -> &Path {
        self.path.get_or_init(|| {
            // The id in the name keeps a second inject from replacing the first one's image.
            let id = hex(&self.image.build_id()[..8]);
            avoid_special_paths(self.folder.join(format!("jitted-{}-{id}.so", self.pid)))
        })
    }

    pub fn path_bytes(&self) -> &[u8] {
        self.path().as_os_str().as_encoded_bytes()
    }

    pub fn address_of(&self, stand_in: StandIn) -> Address {
        STAND_IN_BASE + self.image.offset_in(stand_in)
    }

    /// The image's mappings. Of two with equal times, the later in the list hides the earlier.
    pub fn mappings(&self, job: &InjectJob) -> Vec<DatedMapping<'_>> {
        let process = job.map.processes.get(self.process);
        let whole_image = MmapRecord {
            path: self.path_bytes(),
            ..anonymous_mapping(process.pid, STAND_IN_BASE, self.image.text_end)
        };
        // A fork would discard an earlier mapping, and time 0 would jump perf's queue.
        let earliest = process.start.next();

        let mut used: Vec<_> = self.plan.used.iter().collect();
        used.sort_unstable_by_key(|&(&id, _)| id);
        let mut mappings = Vec::new();
        for (&id, code_use) in used {
            let code = job.map.code(id);
            mappings.push(DatedMapping {
                time: code.lifetime.start.max(earliest).min(code_use.first),
                mapping: MmapRecord {
                    start: code.range.start,
                    size: code.range.end.offset_from(code.range.start),
                    file_offset: self.image.offset_of(code_use.function),
                    ..whole_image
                },
            });
        }
        if job.uses_stand_ins() {
            mappings.push(DatedMapping {
                time: earliest,
                mapping: whole_image,
            });
        }
        mappings
    }

    pub fn write(&self) -> Result<()> {
        let cannot_write = || {
            let path = self.path().display();
            format!("cannot write {path}; free some space there, or make the folder writable")
        };
        let elf = self.image.to_elf().with_context(cannot_write)?;
        let output = Output::staged(self.path(), 0o600).with_context(cannot_write)?;
        output.fill(|out| elf.write(out)).with_context(cannot_write)
    }
}

/// The dump's folder, if we own it. Another owner could swap the image.
fn own_folder_of_dump(map: &CodeMap, process: ProcessId) -> Option<PathBuf> {
    let mut provenances = map.dumps().map(|known| &known.provenance);
    let dump = provenances.find(|dump| dump.process == process && dump.has_lasting_folder)?;
    let folder = dump.path.canonicalize().ok()?.parent()?.to_owned();
    is_ours_to_write(&folder).then_some(folder)
}

fn is_ours_to_write(folder: &Path) -> bool {
    let Ok(metadata) = folder.metadata() else {
        return false;
    };
    metadata.uid() == geteuid().as_raw()
        && metadata.mode() & libc::S_IWUSR != 0
        && access(folder, AccessFlags::W_OK).is_ok()
}

/// perf takes any path that starts `/tmp/perf-` for a text map, and unwinds `/tmp/jitted-` in a way
/// of its own.
fn avoid_special_paths(path: PathBuf) -> PathBuf {
    match path.to_str().and_then(|text| text.strip_prefix("/tmp/")) {
        Some(rest) if rest.starts_with("perf-") || rest.starts_with("jitted-") => {
            format!("/tmp/./{rest}").into()
        }
        _ => path,
    }
}
