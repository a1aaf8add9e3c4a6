//! The holders of a session, who want it to go on. A session ends with its last holder.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::formats::protocol::dump_folder::folder_of_recording;
use crate::formats::protocol::options::Options;

/// A watch opens the files just after it has taken its lease. The files do not rotate for this
/// long.
const TIME_TO_OPEN: Duration = Duration::from_secs(5);

pub enum Holder {
    /// The JVM's command line or `jitprof attach`, which hold the session until a detach.
    UntilDetach,
    /// A `jitprof record` or `watch`, which holds the session for as long as it keeps this file
    /// locked. The kernel unlocks the file however that process ends, and the lock shows in every
    /// namespace.
    Lease {
        path: PathBuf,
        file: File,
        /// Only a `jitprof watch` has terms.
        watch: Option<WatchTerms>,
    },
}

/// What a watch asks for. A watch follows the files from one segment to the next, so they may
/// rotate.
#[derive(Clone, Copy)]
pub struct WatchTerms {
    least_growth: u64,
    since: Instant,
}

impl Holder {
    /// A watch says by how much the files must grow before they rotate.
    pub fn lease_on(path: &Path, least_growth: Option<u64>) -> io::Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(path)?;
        Ok(Self::Lease {
            path: path.to_owned(),
            file,
            watch: least_growth.map(|least_growth| WatchTerms {
                least_growth,
                since: Instant::now(),
            }),
        })
    }

    /// The holder of a session that begins with the JVM. `None` if the JVM belongs to a command whose
    /// recording has ended.
    pub fn at_start_up(options: &Options) -> Option<Self> {
        let Some(folder) = &options.recording else {
            return Some(Self::UntilDetach);
        };
        match Self::lease_on(folder, None) {
            Ok(lease) => lease.still_holds().then_some(lease),
            Err(error) => {
                let outer = folder_of_recording(folder).metadata();
                let sees_the_same = outer.ok().map(|outer| outer.ino()) == options.recording_inode;
                // A JVM that cannot reach the folder records until its dump is removed.
                let is_gone = error.kind() == io::ErrorKind::NotFound && sees_the_same;
                (!is_gone).then_some(Self::UntilDetach)
            }
        }
    }

    fn watch_terms(&self) -> Option<WatchTerms> {
        match self {
            Self::Lease { watch, .. } => *watch,
            Self::UntilDetach => None,
        }
    }

    fn is_lease(&self) -> bool {
        matches!(self, Self::Lease { .. })
    }

    fn is_lease_on(&self, wanted: &Path) -> bool {
        matches!(self, Self::Lease { path, .. } if path == wanted)
    }

    fn still_holds(&self) -> bool {
        match self {
            Self::UntilDetach => true,
            Self::Lease { file, .. } => {
                matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
            }
        }
    }
}

/// The holders of one session. Once the list is empty it stays empty, since the session is then
/// ending.
pub struct Holders(Mutex<Vec<Holder>>);

impl Holders {
    pub fn new(first: Holder) -> Self {
        Self(Mutex::new(vec![first]))
    }

    /// Gives the holder back if it comes too late.
    pub fn add(&self, holder: Holder) -> Result<(), Holder> {
        let mut holders = self.0.lock();
        if holders.is_empty() {
            return Err(holder);
        }
        // One holder until the detach is as good as many, so repeated attaches take no memory.
        if holder.is_lease() || holders.iter().all(Holder::is_lease) {
            holders.push(holder);
        }
        Ok(())
    }

    /// Ends the lease whose file had this path. Says whether it still held the session.
    pub fn release(&self, lease: &Path) -> bool {
        let mut holders = self.0.lock();
        let count_before = holders.len();
        holders.retain(|holder| !holder.is_lease_on(lease));
        holders.len() < count_before
    }

    pub fn are_all_leases(&self) -> bool {
        self.0.lock().iter().all(Holder::is_lease)
    }

    /// Leaves the session to its leases, as it was before an attach that has failed.
    pub fn keep_only_leases(&self) {
        self.0.lock().retain(Holder::is_lease);
    }

    /// Forgets the leases that have ended, and says whether anyone is left.
    pub fn any_remain(&self) -> bool {
        let mut holders = self.0.lock();
        holders.retain(Holder::still_holds);
        !holders.is_empty()
    }

    pub fn has_lease(&self) -> bool {
        self.0.lock().iter().any(Holder::is_lease)
    }

    pub fn are_all_watches(&self) -> bool {
        let holders = self.0.lock();
        holders.iter().all(|holder| holder.watch_terms().is_some())
    }

    /// By how much the files must grow before they rotate. `None` if anyone needs them whole.
    pub fn growth_for_rotation(&self) -> Option<u64> {
        let mut growth = None;
        for holder in self.0.lock().iter() {
            let terms = holder.watch_terms()?;
            if terms.since.elapsed() < TIME_TO_OPEN {
                return None;
            }
            growth = growth.max(Some(terms.least_growth));
        }
        growth
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
