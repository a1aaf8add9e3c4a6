//! Listing a folder that may be missing, closed to us, or changing while we read it.

use std::fs::DirEntry;
use std::path::Path;

/// The entries that can be read. There are none if the folder itself cannot be.
pub fn readable_entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    let listing = folder.read_dir().ok();
    listing.into_iter().flatten().filter_map(Result::ok)
}
