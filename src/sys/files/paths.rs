//! Turning bytes into paths, and paths into other paths or into text.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::text::single_line;
use crate::sys::procfs::DELETED_SUFFIX;

/// A path from a recording, which may hold any bytes.
pub fn path_from(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// A path that someone else chose, made fit for a message.
pub fn shown(path: &Path) -> String {
    single_line(&path.to_string_lossy()).into_owned()
}

/// Adds to the end of a path's name, and keeps any extension that it has.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The path that a mapped file had before it was deleted.
pub fn without_deleted_suffix(path: &Path) -> &Path {
    path.to_str()
        .and_then(|text| text.strip_suffix(DELETED_SUFFIX))
        .map_or(path, Path::new)
}
