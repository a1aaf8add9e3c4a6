//! The names of a dump and of the meta file beside it.

use std::path::{Path, PathBuf};

/// `jit-PID.dump`, the only form that perf recognises.
pub fn dump_name(pid: u32) -> String {
    format!("jit-{pid}.dump")
}

/// The pid in the name of a dump. `None` for any other file.
#[cfg(feature = "cli")]
pub fn pid_of_dump(path: &Path) -> Option<u32> {
    let name = path.file_name()?.to_str()?;
    let pid = name.strip_prefix("jit-")?.strip_suffix(".dump")?;
    pid.parse().ok()
}

#[cfg(feature = "_agent-code")]
pub fn meta_path(dump: &Path) -> PathBuf {
    dump.with_extension("meta")
}
