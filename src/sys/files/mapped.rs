//! Reading large inputs in place.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use parking_lot::Mutex;

/// A process gets about 65,000 mappings, and without a spare one it cannot even allocate.
const MOST_MAPPINGS: usize = 16_384;

/// By device, inode and size. A mapping keeps its inode from being reused.
static MAPPED: Mutex<BTreeMap<[u64; 3], &'static [u8]>> = Mutex::new(BTreeMap::new());

/// The file's bytes, for the rest of the process.
pub fn map(file: &File) -> io::Result<&'static [u8]> {
    let metadata = file.metadata()?;
    let (identity, mut mapped) = (
        [metadata.dev(), metadata.ino(), metadata.len()],
        MAPPED.lock(),
    );
    if let Some(bytes) = mapped.get(&identity) {
        return Ok(bytes);
    }
    if mapped.len() >= MOST_MAPPINGS {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(metadata.len() as usize)?;
        bytes.resize(metadata.len() as usize, 0);
        return file.read_exact_at(&mut bytes, 0).map(|()| &*bytes.leak());
    }
    // SAFETY: dumps only grow and libraries are replaced rather than rewritten, so these bytes do
    // not change. Every reader checks its bounds as it goes, so a file that is rewritten all the
    // same gives wrong results but no stray access. Reading one that has been cut short raises
    // SIGBUS, which `truncation.rs` turns into a message.
    let mapping = unsafe { memmap2::Mmap::map(file)? };
    Ok(mapped
        .entry(identity)
        .or_insert(Box::leak(Box::new(mapping))))
}

#[cfg(test)]
mod tests {
    use nix::sys::memfd::{MFdFlags, memfd_create};

    use super::*;

    #[test]
    fn neither_repeats_nor_many_files_use_up_the_mappings() {
        let holding = |number: u32| {
            let file = File::from(memfd_create(c"test", MFdFlags::empty()).unwrap());
            file.write_all_at(&number.to_le_bytes(), 0).unwrap();
            file
        };
        let file = holding(0);
        assert!(std::ptr::eq(map(&file).unwrap(), map(&file).unwrap()));
        file.write_all_at(b"more", 4).unwrap();
        assert_eq!(map(&file).unwrap().len(), 8);

        for number in 0..70_000 {
            assert_eq!(map(&holding(number)).unwrap(), number.to_le_bytes());
        }
        assert!(
            crate::sys::procfs::read("self", "maps")
                .unwrap()
                .lines()
                .count()
                < 20_000
        );
    }
}
