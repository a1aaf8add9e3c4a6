//! The dump and the meta file that we write of a running JVM.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::ReadingOptions;
use crate::analysis::codemap::{
    CodeId, CodeMap, DumpBytes, DumpId, JvmBudget, LoadedCode, ProcessId, Provenance,
};
use crate::base::{Pid, Time};
use crate::formats::meta::{self, CodeIndex, MethodId};
use crate::formats::protocol::dump_folder::{self, PREFIX};
use crate::formats::protocol::options::Options;
use crate::jitdump::file_name::{dump_name, meta_path};
use crate::jitdump::{Encoder, Function};
use crate::reader::MethodInfo;
use crate::sys::append::AppendFile;
use crate::sys::clock;

/// Where dumps go.
#[derive(Clone)]
pub enum DumpPlace {
    /// Each goes in a new folder below this one.
    Below(PathBuf),
    /// They go in this folder, unless it has a dump of the same name.
    In(PathBuf),
}

pub struct Records {
    pub id: DumpId,
    pub options: Options,
    /// No sample is older than this.
    pub start: Time,
    /// Only an agent tells of pauses.
    pub has_agent: bool,
    /// The JVM has run before the recording.
    pub is_attached: bool,
    /// What the map has not had yet.
    dump: Encoder,
    pub meta: Vec<u8>,
    last_method: MethodId,
    files: Option<Files>,
    has_stopped: bool,
    budget: Option<Arc<JvmBudget>>,
}

struct Files {
    path: PathBuf,
    dump: AppendFile,
    meta: AppendFile,
    /// What the map has had, and the files have not.
    unsaved_dump: Vec<u8>,
    unsaved_meta: Vec<u8>,
}

impl Records {
    /// Gives the process a dump in the map, and makes its files if there are to be any.
    pub fn start(
        map: &mut CodeMap,
        process: ProcessId,
        start: Time,
        options: &ReadingOptions,
    ) -> io::Result<Self> {
        let pid = map.processes.get(process).pid;
        let mut dump = Encoder::of_process(pid);
        dump.header_at(start);
        let headers = DumpBytes {
            dump: Bytes::copy_from_slice(dump.bytes()),
            meta: Some(meta::header().into()),
        };
        dump.clear();

        let files = options
            .place
            .as_ref()
            .map(|place| Files::create(place, pid, &headers))
            .transpose()?;
        let provenance = Provenance {
            process,
            path: files
                .as_ref()
                .map(|files| files.path.clone())
                .unwrap_or_default(),
            has_lasting_folder: true,
            announced: start,
        };
        let id = map
            .add_dump(provenance, headers, None)
            .expect("our own header is sound");
        map.dumps[id].dump.is_read_on_demand = true;
        map.processes.all[process].is_read_on_demand = true;
        Ok(Self {
            id,
            options: options.dump.clone(),
            start,
            has_agent: false,
            is_attached: false,
            dump,
            meta: Vec::new(),
            last_method: MethodId::default(),
            files,
            has_stopped: false,
            budget: map.budgets.of(pid).cloned(),
        })
    }

    pub fn path(&self) -> Option<&Path> {
        self.files.as_ref().map(|files| &*files.path)
    }

    /// Whether the JVM's budget allows more to be read.
    pub fn has_room(&self) -> bool {
        self.budget.as_ref().is_none_or(|budget| budget.has_room())
    }

    pub fn charge(&self, bytes: usize) {
        if let Some(budget) = &self.budget {
            budget.charge_memory(bytes);
        }
    }

    /// Gives a method a new id. No id gets a second meaning, so there is none after four billion.
    pub fn define(&mut self, info: &MethodInfo) -> Option<MethodId> {
        self.last_method.0 = self.last_method.0.checked_add(1)?;
        info.as_record(self.last_method).write(&mut self.meta);
        Some(self.last_method)
    }

    /// The load gets no line entries. They would be as large as the code, and the meta file has its lines.
    pub fn add_load(&mut self, mut function: Function, from: Time) -> CodeIndex {
        function.timestamp = Some(from.max(self.start).0);
        CodeIndex(self.dump.load(&function))
    }

    /// Hands the map the records so far, and returns the last code among them.
    pub fn commit(&mut self, map: &mut CodeMap) -> Option<CodeId> {
        if self.dump.bytes().is_empty() && self.meta.is_empty() {
            return None;
        }
        if let Some(files) = &mut self.files {
            files.unsaved_dump.extend_from_slice(self.dump.bytes());
            files.unsaved_meta.extend_from_slice(&self.meta);
        }
        let piece = DumpBytes {
            dump: Bytes::copy_from_slice(self.dump.bytes()),
            meta: Some(Bytes::copy_from_slice(&self.meta)),
        };
        self.charge(size_of::<LoadedCode>() + piece.dump.len() + self.meta.len());
        self.dump.clear();
        self.meta.clear();
        map.extend_dump(self.id, &piece)
    }

    /// Ends the dump once its files have passed the option `limit`, and then returns a warning.
    pub fn stop_at_limit(&mut self, map: &mut CodeMap) -> Option<String> {
        let limit = self.options.limit;
        if self.files.is_none() || self.has_stopped || map.dump(self.id).bytes_read <= limit {
            return None;
        }
        self.has_stopped = true;
        meta::Stop { time: clock::now() }.write(&mut self.meta);
        self.commit(map);
        let process = map.owner_of(self.id);
        map.processes.all[process].is_read_on_demand = false;
        map.generation.advance();
        let pid = map.processes.get(process).pid;
        Some(format!(
            "later Java frames of JVM {pid} have no names, since its dump has reached the limit of {limit} bytes. \
             Raise that with --agent-options limit=SIZE"
        ))
    }

    pub fn save(&mut self) -> io::Result<()> {
        self.files.as_mut().map_or(Ok(()), Files::save)
    }
}

impl Files {
    fn create(place: &DumpPlace, pid: Pid, headers: &DumpBytes) -> io::Result<Self> {
        let (DumpPlace::Below(parent) | DumpPlace::In(parent)) = place;
        dump_folder::create_private(parent)?;
        let mut path = parent.join(dump_name(pid));
        if matches!(place, DumpPlace::Below(_)) || path.symlink_metadata().is_ok() {
            path = dump_folder::create_unique(parent, PREFIX)?.join(dump_name(pid));
        }
        let mut files = Self {
            dump: AppendFile::create(&path)?,
            meta: AppendFile::create(&meta_path(&path))?,
            path,
            unsaved_dump: headers.dump.to_vec(),
            unsaved_meta: headers.meta.clone().unwrap_or_default().into(),
        };
        // The lock tells `jitprof clean` that the files are in use.
        let _ = files.meta.file().try_lock_shared();
        files.save()?;
        Ok(files)
    }

    /// The meta file comes first, so whoever can read a load can read all about it too.
    fn save(&mut self) -> io::Result<()> {
        for (file, unsaved) in [
            (&mut self.meta, &mut self.unsaved_meta),
            (&mut self.dump, &mut self.unsaved_dump),
        ] {
            if !unsaved.is_empty() {
                file.append(unsaved)?;
                unsaved.clear();
            }
        }
        Ok(())
    }
}
