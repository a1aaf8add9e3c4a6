//! The executable files that processes have mapped, and finding those very files. Another build at
//! the same path would give wrong names.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use object::Object;
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::SearchPaths;
use crate::base::Pid;
use crate::base::text::hex;
use crate::model::FileIdentity;
use crate::sys::files::{self, FileAccess, Root};
use crate::sys::procfs;

/// perf keeps no more of a build-id than this.
const LONGEST_BUILD_ID: usize = 20;

slotmap::new_key_type! {
    pub struct ModuleId;
}

/// What a mapped file is, as far as its name tells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModuleKind {
    /// A file that `inject` or `perf inject` wrote for generated code.
    Image,
    Jvm,
    Native,
}

impl ModuleKind {
    pub fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        if name.starts_with(b"jitted-") {
            Self::Image
        } else if name.starts_with(b"libjvm.so") {
            Self::Jvm
        } else {
            Self::Native
        }
    }
}

pub struct Module {
    identity: FileIdentity,
    pub kind: ModuleKind,
    /// A process that has mapped the file, through which the file may still be reached.
    pid: Pid,
    access: FileAccess,
    /// The file is searched for only when a sample needs it.
    file: OnceLock<Option<ModuleFile>>,
}

#[derive(Clone)]
pub struct ModuleFile {
    /// A path that leads to exactly this file for as long as the `ModuleFile` is held.
    pub path: PathBuf,
    pub bytes: Bytes,
    /// Keeps `path` valid, if that is in `/proc/self/fd`.
    _handle: Option<Arc<File>>,
}

/// A module is kept until the map retires it, since the next process mostly maps the same files.
pub struct Modules {
    all: SlotMap<ModuleId, Module>,
    ids: FxHashMap<FileIdentity, ModuleId>,
    /// The folder of files that were kept with the recording.
    kept: Option<PathBuf>,
    is_from_this_kernel: bool,
    access: FileAccess,
    closed_files: u64,
    /// Symbols are cached by path, so these stay open, and their paths cannot pass to other files.
    replaced: Vec<ModuleFile>,
}

impl Modules {
    pub(super) fn new(paths: &SearchPaths, is_from_this_kernel: bool) -> Self {
        Self {
            all: SlotMap::with_key(),
            ids: FxHashMap::default(),
            kept: paths.kept.clone(),
            is_from_this_kernel,
            access: paths.access,
            closed_files: 0,
            replaced: Vec::new(),
        }
    }

    pub(super) fn add(&mut self, identity: FileIdentity, pid: Pid) -> ModuleId {
        if let Some(&id) = self.ids.get(&identity) {
            return id;
        }
        let kind = ModuleKind::of(&identity.path);
        let module = Module {
            identity: identity.clone(),
            kind,
            pid,
            access: self.access,
            file: OnceLock::new(),
        };
        let id = self.all.insert(module);
        self.ids.insert(identity, id);
        id
    }

    /// Keeps only the modules of `users`, which has for each a process that maps it.
    pub(super) fn retire(&mut self, users: &FxHashMap<ModuleId, Pid>) {
        self.all.retain(|id, module| {
            let is_open = matches!(module.file.get(), Some(Some(_)));
            let Some(&user) = users.get(&id) else {
                self.closed_files += u64::from(is_open);
                return false;
            };
            // The process through which we have looked for the file may have been gone.
            if !is_open && module.pid != user {
                module.pid = user;
                module.file = OnceLock::new();
            }
            true
        });
        self.ids.retain(|_, id| self.all.contains_key(*id));
    }

    /// Has every file be searched for again, now also in the kept folder `kept`.
    pub fn search_again(&mut self, kept: Option<PathBuf>) {
        self.kept = kept;
        let found = self
            .all
            .values_mut()
            .filter_map(|module| module.file.take()?);
        self.replaced.extend(found);
    }

    /// How many files have been closed. When the count grows, the path of a closed file may pass to
    /// another.
    pub fn closed_files(&self) -> u64 {
        self.closed_files
    }

    pub fn get(&self, id: ModuleId) -> &Module {
        &self.all[id]
    }

    pub(super) fn has_libjvm(&self) -> bool {
        self.all
            .values()
            .any(|module| module.kind == ModuleKind::Jvm)
    }

    pub fn file(&self, id: ModuleId) -> Option<&ModuleFile> {
        let module = &self.all[id];
        module.file.get_or_init(|| self.find(module)).as_ref()
    }

    /// The file of the first module that `is_wanted`. If the file is not found, `missing` does not
    /// list it.
    pub fn first_file(&self, is_wanted: impl Fn(&Module) -> bool) -> Option<&ModuleFile> {
        let module = self.all.values().find(|module| is_wanted(module))?;
        let found = self.find(module)?;
        module.file.get_or_init(|| Some(found)).as_ref()
    }

    /// The files that were needed and not found.
    pub fn missing(&self) -> Vec<&Path> {
        let missing = self
            .all
            .values()
            .filter(|module| matches!(module.file.get(), Some(None)));
        let paths = missing.map(|module| &*module.identity.path);
        // Other names, such as `[vsyscall]`, are no files.
        paths.filter(|path| path.is_absolute()).collect()
    }

    fn find(&self, module: &Module) -> Option<ModuleFile> {
        if module.identity.path == Path::new("[vdso]") {
            return if self.is_from_this_kernel {
                own_vdso()
            } else {
                None
            };
        }
        let found = self
            .in_kept_folder(module)
            .or_else(|| module.at(module.identity.path.clone(), MatchBy::Inode))
            .or_else(|| module.in_container())
            .or_else(|| module.in_running_process())
            .or_else(|| module.in_perf_cache())?;
        Some(self.equal_copy(&found).cloned().unwrap_or(found))
    }

    /// Each container has a JDK of its own, and each JVM an agent of its own, but most are equal.
    /// They share one copy, and so its symbols. A build-id would not do, as any file can claim one.
    fn equal_copy(&self, file: &ModuleFile) -> Option<&ModuleFile> {
        if self.access != FileAccess::Copied {
            return None;
        }
        self.all
            .values()
            .filter_map(|module| module.file.get()?.as_ref())
            .find(|copy| copy.bytes == file.bytes)
    }

    fn in_kept_folder(&self, module: &Module) -> Option<ModuleFile> {
        let copy = files::find_kept_file(self.kept.as_ref()?, module.pid, &module.identity.path)?;
        module.at(copy, MatchBy::Copy)
    }
}

/// What a file must be if no build-id identifies the module.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MatchBy {
    Inode,
    /// The file was copied from the module, so its inode tells nothing.
    Copy,
}

impl Module {
    /// The file's name, without its folder and without the kernel's note that it was deleted.
    pub fn file_name(&self) -> std::borrow::Cow<'_, str> {
        self.path()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
    }

    fn path(&self) -> &Path {
        files::without_deleted_suffix(&self.identity.path)
    }

    fn at(&self, path: PathBuf, match_by: MatchBy) -> Option<ModuleFile> {
        let file = Root::ours()
            .ok()?
            .open(&std::path::absolute(&path).ok()?)
            .ok()?;
        let mut found = self.take_if_same(file, match_by)?;
        if self.access == FileAccess::Mapped {
            // An injected recording has more files than we may have descriptors.
            found.path = path;
            found._handle = None;
        }
        Some(found)
    }

    fn in_container(&self) -> Option<ModuleFile> {
        let file = Root::of_foreign(self.pid)?.open(&self.identity.path).ok()?;
        self.take_if_same(file, MatchBy::Inode)
    }

    fn in_running_process(&self) -> Option<ModuleFile> {
        let mappings = procfs::mappings(self.pid).ok()?;
        let mapping = mappings.iter().find(|mapping| {
            mapping.path.as_deref() == Some(self.path()) && self.may_have_inode(mapping.inode)
        })?;
        let file = files::open_mapped_elf(self.pid, &mappings, mapping)?;
        self.take_if_same(file, MatchBy::Copy)
    }

    fn in_perf_cache(&self) -> Option<ModuleFile> {
        let id = hex(self.identity.build_id.as_ref()?);
        let (folder, name) = id.split_at_checked(2)?;
        let home = PathBuf::from(std::env::var_os("HOME")?);
        self.at(
            home.join(format!(".debug/.build-id/{folder}/{name}/elf")),
            MatchBy::Copy,
        )
    }

    /// An overlay file system may add high bits to an inode's number.
    fn may_have_inode(&self, inode: u64) -> bool {
        self.identity
            .inode
            .is_none_or(|own| own as u32 == inode as u32)
    }

    fn take_if_same(&self, mut file: File, match_by: MatchBy) -> Option<ModuleFile> {
        if self.identity.build_id.is_none()
            && match_by == MatchBy::Inode
            && !self.may_have_inode(file.metadata().ok()?.ino())
        {
            return None;
        }
        if self.access == FileAccess::Copied {
            file = files::private_copy(&file).ok()?;
        }
        let bytes = files::map(&file).ok()?;
        let elf = object::File::parse(&*bytes).ok()?;
        if let Some(wanted) = &self.identity.build_id {
            let id = elf.build_id().ok()??;
            // An older perf pads a short id with zeros.
            if !wanted.starts_with(&id[..id.len().min(LONGEST_BUILD_ID)]) {
                return None;
            }
        }
        Some(ModuleFile::held_open(file, bytes.clone()))
    }
}

impl ModuleFile {
    /// For a file that has no path of its own among ours.
    fn held_open(file: File, bytes: Bytes) -> Self {
        Self {
            path: Root::path_of(&file),
            bytes,
            _handle: Some(Arc::new(file)),
        }
    }
}

/// A kernel gives every process the same vDSO, so a copy of ours serves.
fn own_vdso() -> Option<ModuleFile> {
    let mappings = procfs::mappings("self").ok()?;
    let range = &mappings.iter().find(|mapping| mapping.is_vdso)?.range;
    let mut bytes = vec![0; (range.end - range.start) as usize];
    File::open("/proc/self/mem")
        .ok()?
        .read_exact_at(&mut bytes, range.start)
        .ok()?;
    let mut file = tempfile::tempfile().ok()?;
    file.write_all(&bytes).ok()?;
    Some(ModuleFile::held_open(file, bytes.into()))
}
