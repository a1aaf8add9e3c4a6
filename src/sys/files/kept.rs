//! The kept folder, which lies beside a recording and holds copies of the files that could not be
//! found later at their own paths.
//!
//! For `perf.data`, the copy of `/lib/a.so` of process 42 is `perf.data.jitprof/42/lib/a.so`.

use std::path::{Component, Path, PathBuf};

use super::{with_suffix, without_deleted_suffix};
use crate::base::Pid;

/// The kept folder of a recording.
pub fn kept_folder(recording: &Path) -> PathBuf {
    // A recording can be a folder, whose path may end in a slash.
    let without_final_slash = recording.components().as_path();
    with_suffix(without_final_slash, ".jitprof")
}

/// Where a kept folder has the copy of a process's file.
pub fn kept_file(kept_folder: &Path, pid: Pid, path: &Path) -> PathBuf {
    // A leading `/` or a `..` would lead out of the folder.
    let path_inside: PathBuf = path
        .components()
        .filter(|component| matches!(component, Component::Normal(_)))
        .collect();
    kept_folder.join(pid.to_string()).join(path_inside)
}

/// The copy of a file that a recording names, if the kept folder has one.
///
/// A recording names a file as deleted if it was when the recording began. Its copy may be under
/// either name.
pub fn find_kept_file(kept_folder: &Path, pid: Pid, path: &Path) -> Option<PathBuf> {
    [path, without_deleted_suffix(path)]
        .into_iter()
        .map(|path| kept_file(kept_folder, pid, path))
        .find(|copy| copy.is_file())
}
