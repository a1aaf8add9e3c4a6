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
use super::budget::{JvmBudget, LibraryCharge};
use super::library_copy::{LibraryCopy, copy_library};
use crate::base::Pid;
use crate::base::text::hex;
use crate::model::FileIdentity;
use crate::sys::files::{self, Root, shown};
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
    /// The JVM that has mapped the file, if that is not trusted. No other JVM then shares the module.
    budget: Option<Arc<JvmBudget>>,
    /// The file is searched for only when a sample needs it.
    file: OnceLock<Option<ModuleFile>>,
}

#[derive(Clone)]
pub struct ModuleFile {
    /// A path that leads to exactly this file for as long as the `ModuleFile` is held.
    pub path: PathBuf,
    pub bytes: Bytes,
    /// Keeps `path` valid, if that is in `/proc/self/fd`.
    handle: Option<Arc<File>>,
    /// Only a private copy has one.
    charge: Option<Arc<LibraryCharge>>,
}

/// A module is kept until the map retires it, since the next process mostly maps the same files.
pub struct Modules {
    all: SlotMap<ModuleId, Module>,
    ids: FxHashMap<(FileIdentity, Option<Pid>), ModuleId>,
    /// The folder of files that were kept with the recording.
    kept: Option<PathBuf>,
    is_from_this_kernel: bool,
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
            closed_files: 0,
            replaced: Vec::new(),
        }
    }

    pub(super) fn add(
        &mut self,
        identity: FileIdentity,
        pid: Pid,
        budget: Option<&Arc<JvmBudget>>,
    ) -> ModuleId {
        // A name such as `[vdso]` is the kernel's.
        let budget = budget.filter(|_| identity.path.is_absolute());
        let key = (identity, budget.map(|budget| budget.pid));
        *self.ids.entry(key).or_insert_with_key(|(identity, _)| {
            self.all.insert(Module {
                identity: identity.clone(),
                kind: ModuleKind::of(&identity.path),
                pid,
                budget: budget.cloned(),
                file: OnceLock::new(),
            })
        })
    }

    /// The bytes that the modules of these processes take, apart from their files.
    pub(super) fn memory_of(&self, is_charged: impl Fn(Pid) -> bool) -> usize {
        let charged = self.all.values().filter(|module| is_charged(module.pid));
        charged
            .map(|module| 2 * (size_of::<Module>() + module.identity.path.as_os_str().len()))
            .sum()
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
        if let Some(budget) = &module.budget {
            return self.private_copy(module, budget);
        }
        self.in_kept_folder(module)
            .or_else(|| module.at(module.identity.path.clone(), MatchBy::Inode))
            .or_else(|| module.in_container())
            .or_else(|| {
                module.take_if_same(
                    open_in_running_process(module.pid, &module.identity)?,
                    MatchBy::Copy,
                )
            })
            .or_else(|| module.in_perf_cache())
    }

    fn private_copy(&self, module: &Module, budget: &Arc<JvmBudget>) -> Option<ModuleFile> {
        let opened = self
            .all
            .values()
            .filter_map(|module| module.file.get()?.as_ref());
        let copies = opened.filter(|file| file.charge.is_some());
        let mut known: Vec<_> = copies
            .clone()
            .filter_map(|copy| copy.handle.clone())
            .collect();
        known.sort_by_key(Arc::as_ptr);
        known.dedup_by_key(|file| Arc::as_ptr(file));

        let (pid, identity, opener) = (module.pid, module.identity.clone(), Arc::clone(budget));
        let kept = self
            .kept
            .as_ref()
            .and_then(|kept| files::find_kept_file(kept, pid, &identity.path));
        let find = move || {
            let is_mapped = |file: &File| {
                file.metadata()
                    .is_ok_and(|file| may_have_inode(&identity, file.ino()))
            };
            kept.and_then(|path| File::open(path).ok())
                .or_else(|| (opener.open)(&identity.path).ok().filter(is_mapped))
                .or_else(|| open_in_running_process(pid, &identity))
        };
        budget.excess().is_none().then_some(())?;
        let copied = copy_library(budget, known, find);
        let refuse = |cause| {
            budget.note_refusal(format!(
                "{} has no names, since {cause}",
                shown(module.path())
            ));
        };
        let LibraryCopy { file, charge } = copied.map_err(refuse).ok()??;

        let same = copies.into_iter().find(|copy| {
            copy.handle
                .as_ref()
                .is_some_and(|handle| Arc::ptr_eq(handle, &file))
        });
        let bytes = same.map_or_else(|| files::map(&file).ok(), |same| Some(same.bytes.clone()))?;
        module.has_build_id_of(&bytes).then(|| ModuleFile {
            charge: Some(Arc::new(charge)),
            ..ModuleFile::held_open(file, bytes)
        })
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
        // An injected recording has more files than we may have descriptors.
        Some(ModuleFile {
            path,
            handle: None,
            ..self.take_if_same(file, match_by)?
        })
    }

    fn in_container(&self) -> Option<ModuleFile> {
        let file = Root::of_foreign(self.pid)?.open(&self.identity.path).ok()?;
        self.take_if_same(file, MatchBy::Inode)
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

    fn take_if_same(&self, file: File, match_by: MatchBy) -> Option<ModuleFile> {
        if self.identity.build_id.is_none()
            && match_by == MatchBy::Inode
            && !may_have_inode(&self.identity, file.metadata().ok()?.ino())
        {
            return None;
        }
        let bytes = files::map(&file).ok()?;
        self.has_build_id_of(&bytes)
            .then(|| ModuleFile::held_open(Arc::new(file), bytes))
    }

    /// Any ELF file will do for a module without a build-id.
    fn has_build_id_of(&self, file: &[u8]) -> bool {
        object::File::parse(file).is_ok_and(|elf| {
            self.identity.build_id.as_ref().is_none_or(|wanted| {
                // An older perf pads a short id with zeros.
                matches!(elf.build_id(), Ok(Some(id)) if wanted.starts_with(&id[..id.len().min(LONGEST_BUILD_ID)]))
            })
        })
    }
}

impl ModuleFile {
    /// For a file that has no path of its own among ours.
    fn held_open(file: Arc<File>, bytes: Bytes) -> Self {
        Self {
            path: Root::path_of(&*file),
            bytes,
            handle: Some(file),
            charge: None,
        }
    }
}

fn open_in_running_process(pid: Pid, identity: &FileIdentity) -> Option<File> {
    let (mappings, path) = (
        procfs::mappings(pid).ok()?,
        files::without_deleted_suffix(&identity.path),
    );
    let mapping = mappings.iter().find(|mapping| {
        mapping.path.as_deref() == Some(path) && may_have_inode(identity, mapping.inode)
    })?;
    files::open_mapped_elf(pid, &mappings, mapping)
}

/// An overlay file system may add high bits to an inode's number.
fn may_have_inode(identity: &FileIdentity, inode: u64) -> bool {
    identity.inode.is_none_or(|own| own as u32 == inode as u32)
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
    Some(ModuleFile::held_open(Arc::new(file), bytes.into()))
}
