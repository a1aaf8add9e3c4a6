//! Where images go, and the mappings that point into them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access, geteuid};

use super::plan::{Plan, StandIn};
use crate::base::machine::Machine;
use crate::base::text::hex;
use crate::codemap::{CodeMap, ProcessId};
use crate::formats::perfdata::{FileId, Mapping};
use crate::image::Image;
use crate::sys::files::Output;

/// The whole image is mapped here once more, for its stand-ins. No real process has such an
/// address.
const STAND_IN_BASE: u64 = 0x4a00_0000_0000_0000;

pub struct ProcessImage<'a> {
    pub process: ProcessId,
    pub plan: Plan<'a>,
    pub image: Image<'a>,
    pub path: PathBuf,
}

impl<'a> ProcessImage<'a> {
    pub fn new(
        map: &CodeMap,
        machine: Machine,
        process: ProcessId,
        mut plan: Plan<'a>,
        beside_output: &Path,
    ) -> Self {
        let image = Image::new(machine, std::mem::take(&mut plan.functions));
        let dump = map
            .dumps
            .iter()
            .find(|found| found.process == process && found.is_local);
        // Someone else's folder could change under us, and they could swap the image.
        let is_ours = |folder: &PathBuf| {
            folder.metadata().is_ok_and(|metadata| {
                metadata.uid() == geteuid().as_raw() && metadata.mode() & 0o200 != 0
            }) && access(folder, AccessFlags::W_OK).is_ok()
        };
        let folder = dump
            .and_then(|found| Some(found.path.canonicalize().ok()?.parent()?.to_owned()))
            .filter(is_ours);
        // The id in the name keeps a second inject from replacing the first one's image.
        let id = hex(&image.build_id()[..8]);
        let path = folder.unwrap_or(beside_output.to_owned()).join(format!(
            "jitted-{}-{id}.so",
            map.survey.processes[process as usize].pid
        ));
        // perf takes any path that starts /tmp/perf- for a text map, and unwinds /tmp/jitted- in a
        // way of its own.
        let path = match path.to_str().and_then(|text| text.strip_prefix("/tmp/")) {
            Some(rest) if rest.starts_with("perf-") || rest.starts_with("jitted-") => {
                format!("/tmp/./{rest}").into()
            }
            _ => path,
        };
        Self {
            process,
            plan,
            image,
            path,
        }
    }

    pub fn path_bytes(&self) -> &[u8] {
        self.path.as_os_str().as_encoded_bytes()
    }

    pub fn stand_in_address(&self, (function, position): StandIn) -> u64 {
        STAND_IN_BASE
            + self
                .image
                .stand_in_address(function as usize, position as usize)
    }

    /// Each with its time. Where times are equal, the later one hides the earlier.
    pub fn mappings(&self, map: &CodeMap, with_stand_ins: bool) -> Vec<(u64, Mapping<'_>)> {
        let process = &map.survey.processes[self.process as usize];
        let mapping = |start, size, file_offset| Mapping {
            pid: process.pid,
            start,
            size,
            file_offset,
            path: self.path_bytes(),
            id: FileId::Unknown,
        };
        // A fork would discard an earlier mapping, and time 0 would jump perf's queue.
        let earliest = process.start + 1;
        let mut used: Vec<_> = self.plan.used.iter().collect();
        used.sort_unstable_by_key(|&(&id, _)| id);
        let of_code = used.into_iter().map(|(&id, &(function, first_use))| {
            let placement = map.placement(id);
            let range = &placement.range;
            (
                placement.from.max(earliest).min(first_use),
                mapping(
                    range.start,
                    range.end - range.start,
                    self.image.address_of(function as usize),
                ),
            )
        });
        let mut all: Vec<_> = of_code.collect();
        all.extend(
            with_stand_ins.then(|| (earliest, mapping(STAND_IN_BASE, self.image.text_end(), 0))),
        );
        all
    }

    pub fn write(&self) -> Result<()> {
        let written = Output::staged(&self.path, 0o600)
            .and_then(|output| output.fill(|out| self.image.write(out)));
        written.with_context(|| {
            format!(
                "cannot write {}; free some space there, or make the folder writable",
                self.path.display()
            )
        })
    }
}
