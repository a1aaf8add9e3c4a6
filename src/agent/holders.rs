//! The holders of a session, who want it to go on. A session ends with its last holder.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use crate::formats::protocol::dump_folder::folder_of_recording;
use crate::formats::protocol::options::Options;

pub enum Holder {
    /// The JVM's command line or `jitprof attach`, which hold the session until a detach.
    UntilDetach,
    /// A `jitprof record`, which holds the session for as long as it keeps this file
    /// locked. The kernel unlocks the file however that process ends, and the lock shows in every
    /// namespace.
    Lease { path: PathBuf, file: File },
}

impl Holder {
    pub fn lease_on(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(path)?;
        Ok(Self::Lease {
            path: path.to_owned(),
            file,
        })
    }

    /// The holder of a session that begins with the JVM. `None` if the JVM belongs to a command whose
    /// recording has ended.
    pub fn at_start_up(options: &Options) -> Option<Self> {
        let Some(folder) = &options.recording else {
            return Some(Self::UntilDetach);
        };
        match Self::lease_on(folder) {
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

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
