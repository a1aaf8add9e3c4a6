//! Files for the offline tools: mapped inputs, outputs that appear whole, and paths under another process's root.

mod mapped;
mod output;
mod root;

use std::path::{Path, PathBuf};

pub use mapped::map;
pub use output::Output;
pub use root::Root;

/// The folder beside a recording that keeps what a process's own files can no longer provide.
pub fn kept_folder(recording: &Path) -> PathBuf {
    let mut name = recording.components().as_path().as_os_str().to_owned();
    name.push(".jitprof");
    name.into()
}

/// Where a kept folder has the copy of a process's file.
pub fn kept_file(kept_folder: &Path, pid: u32, path: &Path) -> PathBuf {
    let inside = path.components().filter(|component| matches!(component, std::path::Component::Normal(_)));
    kept_folder.join(pid.to_string()).join(inside.collect::<PathBuf>())
}

/// A path from a recording.
pub fn path_from(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

/// A path that someone else chose, fit for a message.
pub fn shown(path: &Path) -> String {
    crate::text::single_line(&path.to_string_lossy()).into_owned()
}
