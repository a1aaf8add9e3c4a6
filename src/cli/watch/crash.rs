//! Telling whether a JVM that has ended has crashed, and keeping the agent from its program for a while.
//!
//! The JVM is not our child, so we seldom learn its exit status. But a JVM that crashes writes a
//! crash log (`hs_err_pid*.log`).

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::fcntl::AtFlags;
use nix::sys::signal::Signal;
use nix::sys::stat::fstatat;
use nix::unistd::Uid;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::base::Time;
use crate::capture::attach::{NamedJvm, Target};
use crate::sys::files::shown;
use crate::sys::{clock, procfs};

const SIGNALS_OF_A_CRASH: [Signal; 6] = [
    Signal::SIGABRT,
    Signal::SIGSEGV,
    Signal::SIGBUS,
    Signal::SIGILL,
    Signal::SIGFPE,
    Signal::SIGTRAP,
];

pub const BAR_TIME: Duration = Duration::from_secs(60 * 60);

/// What makes a later JVM a restart of an earlier one. A JVM chooses all of this itself, apart from its user.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Program {
    user: Option<Uid>,
    service: String,
    folder: PathBuf,
    main: String,
}

/// The programs that have crashed with the agent, and until when each gets none.
#[derive(Default)]
pub struct Bars(Mutex<FxHashMap<Program, Time>>);

impl Program {
    pub fn of(jvm: &NamedJvm, service: &str) -> Self {
        Self {
            user: procfs::effective_user(jvm.pid),
            service: service.to_owned(),
            folder: procfs::working_folder(jvm.pid).unwrap_or_default(),
            main: jvm.main.clone(),
        }
    }
}

impl Bars {
    pub fn add(&self, program: Program) {
        let (mut bars, now) = (self.0.lock(), clock::now());
        bars.retain(|_, until| now < *until);
        bars.insert(program, now + BAR_TIME);
    }

    pub fn time_left(&self, program: &Program) -> Duration {
        self.0
            .lock()
            .get(program)
            .map_or(Duration::ZERO, |until| until.since(clock::now()))
    }
}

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
    /// Anyone else could have made a file of that name.
    owner: Option<Uid>,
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
            owner: procfs::effective_user(target.pid),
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
        status.is_ok_and(|status| {
            status.st_size > 0
                && status.st_mtime >= self.since
                && Some(Uid::from_raw(status.st_uid)) == self.owner
        })
    }
}
