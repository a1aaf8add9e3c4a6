//! Finding the very files that a recorded process had mapped. Another build at the same path would
//! give wrong names.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use object::Object;

use crate::base::text::hex;
use crate::codemap::{Module, ModuleId, Survey};
use crate::formats::perfdata::Recording;
use crate::sys::files::{self, Root};
use crate::sys::procfs::{self, Mapping};

pub struct ModuleFile {
    /// Leads to exactly this file for as long as it is held.
    pub path: PathBuf,
    pub bytes: &'static [u8],
    /// Keeps a `/proc/self/fd` path alive.
    _handle: Option<File>,
}

pub struct Modules {
    modules: Vec<(Module, u32, OnceLock<Option<ModuleFile>>)>,
    kept: Option<PathBuf>,
    is_this_kernel: bool,
}

/// Whether the recording was made on the kernel that we run on.
pub fn is_from_this_kernel(recording: &Recording) -> bool {
    let is_ours = |release| nix::sys::utsname::uname().is_ok_and(|ours| ours.release() == release);
    recording.features.kernel_release().is_none_or(is_ours)
}

impl Modules {
    pub fn new(survey: &Survey, kept: Option<PathBuf>, is_this_kernel: bool) -> Self {
        let modules = survey
            .modules
            .iter()
            .map(|(module, pid)| (module.clone(), *pid, OnceLock::new()))
            .collect();
        Self {
            modules,
            kept,
            is_this_kernel,
        }
    }

    /// As the process saw it.
    pub fn path(&self, id: ModuleId) -> &Path {
        files::without_deleted_suffix(&self.modules[id as usize].0.path)
    }

    pub fn file(&self, id: ModuleId) -> Option<&ModuleFile> {
        let (module, pid, file) = &self.modules[id as usize];
        file.get_or_init(|| self.find(module, *pid)).as_ref()
    }

    /// The files that were asked for and not found.
    pub fn missing(&self) -> impl Iterator<Item = &Path> {
        let missing = self.modules.iter().filter(|(module, _, file)| {
            module.path.is_absolute() && matches!(file.get(), Some(None))
        });
        missing.map(|(module, ..)| &*module.path)
    }

    fn find(&self, module: &Module, pid: u32) -> Option<ModuleFile> {
        let held = |file: File| {
            Some(ModuleFile {
                path: Root::path_of(&file),
                bytes: files::map(&file).ok()?,
                _handle: Some(file),
            })
        };
        if module.path == Path::new("[vdso]") {
            static VDSO: LazyLock<Option<File>> = LazyLock::new(own_vdso);
            return held(
                VDSO.as_ref()
                    .filter(|_| self.is_this_kernel)?
                    .try_clone()
                    .ok()?,
            );
        }
        let open_local = |path: &Path| Root::ours().ok()?.open(path).ok();
        let local = |path: PathBuf, is_copy| {
            let file = open_local(&std::path::absolute(&path).ok()?)?;
            let bytes = files::map(&file)
                .ok()
                .filter(|bytes| is_same(module, &file, bytes, is_copy))?;
            Some(ModuleFile {
                path,
                bytes,
                _handle: None,
            })
        };
        let in_container = || {
            let file = Root::of_foreign(crate::base::Pid(pid))?
                .open(&module.path)
                .ok()?;
            files::map(&file)
                .ok()
                .filter(|bytes| is_same(module, &file, bytes, false))
                .and_then(|_| held(file))
        };
        let in_live_process = || {
            let mappings = procfs::mappings(pid).ok()?;
            let is_module = |mapping: &&Mapping| {
                mapping.path.as_deref() == Some(files::without_deleted_suffix(&module.path))
                    && module
                        .inode
                        .is_none_or(|inode| inode as u32 == mapping.inode as u32)
            };
            let file = files::open_mapped_elf(
                crate::base::Pid(pid),
                &mappings,
                mappings.iter().find(is_module)?,
            )?;
            files::map(&file)
                .ok()
                .filter(|bytes| is_same(module, &file, bytes, true))
                .and_then(|_| held(file))
        };
        let in_perf_cache = || {
            let id = hex(module.build_id.as_ref()?);
            let (first, rest) = id.split_at_checked(2)?;
            Some(
                Path::new(&std::env::var_os("HOME")?)
                    .join(format!(".debug/.build-id/{first}/{rest}/elf")),
            )
        };
        (self.kept.as_ref().and_then(|kept| {
            local(
                files::find_kept_file(kept, crate::base::Pid(pid), &module.path)?,
                true,
            )
        }))
        .or_else(|| local(module.path.clone(), false))
        .or_else(in_container)
        .or_else(in_live_process)
        .or_else(|| local(in_perf_cache()?, true))
    }
}

fn is_same(module: &Module, file: &File, bytes: &[u8], is_copy: bool) -> bool {
    let Ok(elf) = object::File::parse(bytes) else {
        return false;
    };
    match (&module.build_id, module.inode) {
        // Older perf pads a short id with zeros.
        (Some(wanted), _) => elf
            .build_id()
            .ok()
            .flatten()
            .is_some_and(|id| wanted.starts_with(&id[..id.len().min(20)])),
        // An overlay file system may add high bits.
        (None, Some(inode)) => {
            is_copy
                || file
                    .metadata()
                    .is_ok_and(|metadata| metadata.ino() as u32 == inode as u32)
        }
        (None, None) => true,
    }
}

/// A kernel gives every process the same vDSO.
fn own_vdso() -> Option<File> {
    let maps = procfs::read("self", "maps").ok()?;
    let (start, end) = maps
        .lines()
        .find(|line| line.ends_with("[vdso]"))?
        .split(' ')
        .next()?
        .split_once('-')?;
    let (start, end) = (
        u64::from_str_radix(start, 16).ok()?,
        u64::from_str_radix(end, 16).ok()?,
    );
    let mut bytes = vec![0; (end - start) as usize];
    File::open("/proc/self/mem")
        .ok()?
        .read_exact_at(&mut bytes, start)
        .ok()?;
    let mut file = tempfile::tempfile().ok()?;
    file.write_all(&bytes).ok().map(|()| file)
}
