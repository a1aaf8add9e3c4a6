//! Telling whether a JVM that has ended has crashed.
//!
//! The JVM is not our child, so we seldom learn its exit status. But a JVM that crashes writes a
//! crash log (`hs_err_pid*.log`).

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use nix::fcntl::AtFlags;
use nix::sys::signal::Signal;
use nix::sys::stat::fstatat;

use crate::capture::attach::Target;
use crate::sys::files::shown;
use crate::sys::procfs;

const SIGNALS_OF_A_CRASH: [Signal; 6] = [
    Signal::SIGABRT,
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGTRAP,
];

/// Where a crash log would appear.
struct CrashLog {
    /// The folder is held open, since a container's files go out of reach when its JVM ends.
    folder: OwnedFd,
    /// The log's path as the JVM sees it.
    path: PathBuf,
}

pub struct CrashDetector {
    logs: Vec<CrashLog>,
    /// In seconds since the Unix epoch. An older log is of an earlier JVM with the same pid.
    since: i64,
}

impl CrashDetector {
    /// `error_file` is the JVM's flag of that name.
    pub fn new(target: &Target, error_file: &str) -> Self {
        let pid = target.inner_pid.to_string();
        let working_folder = procfs::working_folder(target.pid).unwrap_or_default();
        let usual_name = format!("hs_err_pid{pid}.log");
        let mut paths = vec![
            working_folder.join(&usual_name),
            Path::new("/tmp").join(&usual_name),
        ];
        if !error_file.is_empty() {
            paths.push(working_folder.join(error_file.replace("%p", &pid).replace("%%", "%")));
        }
        let log_at = |path: PathBuf| {
            let folder = target.locate(path.parent()?).ok()?;
            Some(CrashLog { folder, path })
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        Self {
            logs: paths.into_iter().filter_map(log_at).collect(),
            // The clock that dates files lags a little.
            since: now.map_or(0, |now| now.as_secs() as i64 - 1),
        }
    }

    /// What shows that the JVM has crashed, worded for a warning. `None` if nothing does.
    pub fn crash_description(&self, target: &Target) -> Option<String> {
        if let Some(log) = self.logs.iter().find(|log| self.is_written(log)) {
            return Some(format!("its report is {}", shown(&log.path)));
        }
        let signal = target.fatal_signal()?;
        SIGNALS_OF_A_CRASH
            .contains(&signal)
            .then(|| format!("it died of {signal}"))
    }

    fn is_written(&self, log: &CrashLog) -> bool {
        let name = log.path.file_name().unwrap_or_default();
        let status = fstatat(&log.folder, name, AtFlags::AT_SYMLINK_NOFOLLOW);
        status.is_ok_and(|status| status.st_size > 0 && status.st_mtime >= self.since)
    }
}
