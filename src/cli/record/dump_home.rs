//! The folder in which a command's JVMs write their dumps. It lies in the kept folder, so the dumps
//! go when their recording does.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::formats::protocol::dump_folder;
use crate::formats::protocol::options::path_option;
use crate::sys::files::kept_folder;

pub struct DumpHome {
    path: PathBuf,
    /// The agents record for as long as the folder stays locked.
    lock: Option<File>,
}

impl DumpHome {
    /// Only chooses the name. `recording` is an absolute path.
    pub fn beside(recording: &Path) -> Self {
        // A JVM that starts after its recording has ended must not find the next one's folder.
        let name = format!("dumps-{:08x}", RandomState::new().hash_one(0) as u32);
        Self {
            path: kept_folder(recording).join(name),
            lock: None,
        }
    }

    /// The hidden options that tell an agent of the folder. They are unique to this recording.
    pub fn options(&self) -> io::Result<String> {
        let inode = dump_folder::folder_of_recording(&self.path)
            .metadata()?
            .ino();
        let path = path_option("recording", &self.path);
        Ok(format!("{path},recording_inode={inode}"))
    }

    /// Makes and locks the folder. The earlier recording's kept folder must have been moved away.
    pub fn create(&mut self) -> io::Result<()> {
        dump_folder::create_private(&self.path)?;
        let folder = File::open(&self.path)?;
        folder.lock()?;
        self.lock = Some(folder);
        Ok(())
    }
}

/// Removes the folders if nothing has been put in them.
impl Drop for DumpHome {
    fn drop(&mut self) {
        if self.lock.is_some() {
            let mut folders = self.path.ancestors().take(2);
            let _ = folders.try_for_each(fs::remove_dir);
        }
    }
}
