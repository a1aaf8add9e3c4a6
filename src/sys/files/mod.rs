//! Files for the offline tools: mapped inputs, outputs that appear whole, and paths under another
//! process's root.

mod live;
mod loaded_elf;
mod mapped;
mod output;
mod root;
mod truncation;

use std::path::{Path, PathBuf};

pub use live::open_mapped_elf;
pub use mapped::map;
pub use output::Output;
pub use root::Root;
pub use truncation::report_truncation;

/// The folder beside a recording that keeps what a process's own files can no longer provide.
pub fn kept_folder(recording: &Path) -> PathBuf {
    let mut name = recording.components().as_path().as_os_str().to_owned();
    name.push(".jitprof");
    name.into()
}

/// Where a kept folder has the copy of a process's file.
pub fn kept_file(kept_folder: &Path, pid: u32, path: &Path) -> PathBuf {
    let inside = path
        .components()
        .filter(|component| matches!(component, std::path::Component::Normal(_)));
    kept_folder
        .join(pid.to_string())
        .join(inside.collect::<PathBuf>())
}

/// The copy of a file that a recording names, if the kept folder has one.
///
/// A recording names a file as deleted if it was when the recording began. Its copy may be under
/// either name.
pub fn find_kept_file(kept_folder: &Path, pid: u32, path: &Path) -> Option<PathBuf> {
    [path, without_deleted_suffix(path)]
        .into_iter()
        .map(|path| kept_file(kept_folder, pid, path))
        .find(|copy| copy.is_file())
}

pub fn without_deleted_suffix(path: &Path) -> &Path {
    path.to_str()
        .and_then(|text| text.strip_suffix(crate::sys::procfs::DELETED_SUFFIX))
        .map_or(path, Path::new)
}

/// A path from a recording.
pub fn path_from(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

/// A path that someone else chose, fit for a message.
pub fn shown(path: &Path) -> String {
    crate::base::text::single_line(&path.to_string_lossy()).into_owned()
}
