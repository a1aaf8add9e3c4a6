//! The private folder in which `stop` finds a user's recorders. It has these files for each JVM:
//!
//! | File | Meaning |
//! |---|---|
//! | `PID.lock` | Locked for as long as the recorder lives, however it ends |
//! | `PID.json` | The [`Entry`], from the first sample until `stop` |
//! | `PID.log` | The recorder's standard error |
//! | `PID.stop` | Asks the recorder to finish. Unlike a signal, it cannot reach the wrong process |

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use crate::base::Pid;
use crate::capture::attach::NamedJvm;
use crate::cli::record::lock::LockFile;
use crate::cli::say;
use crate::formats::protocol::dump_folder::create_private;
use crate::sys::files::{Output, shown};
use crate::sys::folder::readable_entries;

const LOCK: &str = "lock";
const ENTRY: &str = "json";
const LOG: &str = "log";
const STOP_REQUEST: &str = "stop";

const TAKEN_OVER: &str = "another jitprof stop or start has taken over this JVM's recording. \
                          For a report of it, use jitprof report -i";

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A recorder that takes longer to finish gets a line.
const USUAL_TIME_TO_FINISH: Duration = Duration::from_secs(10);

/// What `stop` must know of a recording. Paths are absolute, and need not be UTF-8.
#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    /// The JVM's pid.
    pub pid: u32,
    /// What the JVM runs. It may have ended by the time that `stop` looks for it by name.
    pub main: String,
    pub title: String,
    /// The recorder's pid.
    pub recorder: u32,
    /// The flags of `start`, of which some shape the report.
    pub flags: Vec<OsString>,
    /// The working folder of `start`.
    pub folder: OsString,
    pub output: OsString,
    pub data: OsString,
    pub identity: Option<FileIdentity>,
    /// The recorder has ended without a failure.
    pub is_complete: bool,
}

impl Entry {
    pub fn is_of(&self, wanted: &str) -> bool {
        let jvm = NamedJvm {
            pid: Pid(self.pid),
            main: self.main.clone(),
        };
        wanted.parse() == Ok(self.pid) || jvm.is_called(wanted)
    }

    /// Once a recorder has ended, any later recording may take its file's name.
    pub fn has_recording(&self) -> bool {
        self.identity.is_some() && FileIdentity::of(self.data.as_ref()) == self.identity
    }
}

/// Tells a file from a later one with the same name, which may have the same inode too.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct FileIdentity {
    inode: u64,
    created: Option<SystemTime>,
}

impl FileIdentity {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            created: metadata.created().ok(),
        })
    }
}

#[derive(Clone)]
pub struct Registry(PathBuf);

impl Registry {
    /// An entry says where `stop` writes, so no other user may be able to make one.
    pub fn open() -> Result<Self> {
        let user = geteuid();
        let folder = std::path::absolute(env::temp_dir().join(format!("jitprof-started-{user}")))?;
        let remedy = "set TMPDIR to a folder of your own, for both start and stop";
        let metadata = create_private(&folder)
            .and_then(|()| folder.symlink_metadata())
            .with_context(|| format!("cannot make {}; {remedy}", shown(&folder)))?;
        let is_shared = metadata.mode() & (libc::S_IRWXG | libc::S_IRWXO) != 0;
        ensure!(
            metadata.is_dir() && metadata.uid() == user.as_raw() && !is_shared,
            "{} is not a private folder of this user's. Remove it, or {remedy}",
            shown(&folder)
        );
        Ok(Self(folder))
    }

    /// The recordings that have not been stopped, by pid. Their recorders may have ended.
    pub fn entries(&self) -> Vec<Entry> {
        let mut entries: Vec<_> = readable_entries(&self.0)
            .map(|file| file.path())
            .filter(|path| path.extension() == Some(ENTRY.as_ref()))
            .filter_map(|path| read_entry(&path))
            .collect();
        entries.sort_by_key(|entry| entry.pid);
        entries
    }

    /// Makes the caller the one recorder of that JVM.
    pub fn claim(&self, jvm: Pid) -> Result<Claim> {
        let Some(claim) = self.try_claim(jvm.0)? else {
            bail!(
                "jitprof start is already recording JVM {jvm}. End that with jitprof stop -p {jvm}, \
                 or use jitprof record -p beside it"
            );
        };
        claim.clear();
        Ok(claim)
    }

    /// Has a recorder finish, waits for it, passes on what it has said, and removes its entry.
    /// Returns the entry as the recorder has left it.
    pub fn finish(&self, entry: Entry) -> Result<Entry> {
        let Entry { pid, recorder, .. } = entry;
        let request = self.path(pid, STOP_REQUEST);
        File::create(&request).with_context(|| cannot_write(&request))?;

        let mut notice_at = Some(Instant::now() + USUAL_TIME_TO_FINISH);
        let claim = loop {
            if let Some(claim) = self.try_claim(pid)? {
                break claim;
            }
            // Whoever else gets the claim removes the request, and may go on to record.
            ensure!(request.exists(), TAKEN_OVER);
            if notice_at.take_if(|time| *time <= Instant::now()).is_some() {
                say(&format!("waiting for the recorder, process {recorder}"));
            }
            thread::sleep(POLL_INTERVAL);
        };
        if let Ok(mut log) = File::open(self.path(pid, LOG)) {
            let _ = io::copy(&mut log, &mut io::stderr());
        }
        let last = read_entry(&self.path(pid, ENTRY));
        claim.clear();
        last.context(TAKEN_OVER)
    }

    /// Removes the entries of the recorders that have ended, and whose recordings are gone.
    fn remove_stale_entries(&self) {
        for entry in self.entries() {
            // perf's recording gets its name only as its recorder ends, so this looks twice.
            if !entry.has_recording()
                && let Ok(Some(claim)) = self.try_claim(entry.pid)
                && !read_entry(&claim.path(ENTRY)).is_some_and(|last| last.has_recording())
            {
                claim.clear();
            }
        }
    }

    /// `None` while another process has the claim.
    fn try_claim(&self, pid: u32) -> Result<Option<Claim>> {
        let path = self.path(pid, LOCK);
        match LockFile::take(path.clone()) {
            Ok(lock) => Ok(Some(Claim {
                registry: self.clone(),
                pid,
                _lock: lock,
            })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| cannot_write(&path)),
        }
    }

    fn path(&self, pid: u32, extension: &str) -> PathBuf {
        self.0.join(format!("{pid}.{extension}"))
    }
}

fn read_entry(path: &Path) -> Option<Entry> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn cannot_write(path: &Path) -> String {
    let path = shown(path);
    format!("cannot write {path}. Free some space there, or set TMPDIR for start and stop")
}

/// The sole right to one JVM's files in the registry.
pub struct Claim {
    registry: Registry,
    pid: u32,
    _lock: LockFile,
}

impl Claim {
    /// This recording may have replaced the file of an earlier one, whose entry then goes.
    pub fn save(&self, entry: &Entry) -> Result<()> {
        self.registry.remove_stale_entries();
        let path = self.path(ENTRY);
        Output::staged(&path, 0o600)
            .and_then(|output| output.fill(|out| Ok(serde_json::to_writer(out, entry)?)))
            .with_context(|| cannot_write(&path))
    }

    pub fn create_log(&self) -> Result<File> {
        let path = self.path(LOG);
        File::create(&path).with_context(|| cannot_write(&path))
    }

    pub fn is_stop_requested(&self) -> bool {
        self.path(STOP_REQUEST).exists()
    }

    pub fn clear(&self) {
        for extension in [ENTRY, LOG, STOP_REQUEST] {
            let _ = fs::remove_file(self.path(extension));
        }
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.registry.path(self.pid, extension)
    }
}
