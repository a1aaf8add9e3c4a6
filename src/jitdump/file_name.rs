//! The names of a dump and of the meta file beside it.

use std::path::{Path, PathBuf};

use crate::base::Pid;

const PREFIX: &str = "jit-";
const DUMP_EXTENSION: &str = "dump";
const META_EXTENSION: &str = "meta";

/// `jit-PID.dump`, the only form that perf recognises.
pub fn dump_name(pid: Pid) -> String {
    format!("{PREFIX}{pid}.{DUMP_EXTENSION}")
}

/// The meta file that belongs to a dump.
pub fn meta_path(dump: &Path) -> PathBuf {
    dump.with_extension(META_EXTENSION)
}

/// The dump that a meta file belongs to.
pub fn dump_path(meta: &Path) -> PathBuf {
    meta.with_extension(DUMP_EXTENSION)
}

/// The pid in the name of a dump, or `None` for any other file.
pub fn pid_of_dump(path: &Path) -> Option<Pid> {
    pid_in_name(path, DUMP_EXTENSION)
}

/// The pid in the name of a meta file, or `None` for any other file.
pub fn pid_of_meta(path: &Path) -> Option<Pid> {
    pid_in_name(path, META_EXTENSION)
}

fn pid_in_name(path: &Path, extension: &str) -> Option<Pid> {
    if path.extension()? != extension {
        return None;
    }
    let stem = path.file_stem()?.to_str()?;
    stem.strip_prefix(PREFIX)?.parse().ok()
}
