//! Reading large inputs in place.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

/// A smaller file is copied. A process gets only about 65,000 mappings, and stock `perf inject`
/// makes that many small files.
const SMALLEST_MAPPED_FILE: u64 = 256 << 10;

/// The bytes that the file has now. They are unmapped when the last slice of them is dropped.
pub fn map(file: &File) -> io::Result<Bytes> {
    let size = file.metadata()?.len();
    if size < SMALLEST_MAPPED_FILE {
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, 0)?;
        return Ok(bytes.into());
    }
    // SAFETY: dumps only grow and libraries are replaced rather than rewritten, so these bytes do
    // not change. Every reader checks its bounds as it goes, so a file that is rewritten all the
    // same gives wrong results but no stray access. Reading one that has been cut short raises
    // SIGBUS, which `truncation.rs` turns into a message.
    let mapping = unsafe { memmap2::Mmap::map(file)? };
    Ok(Bytes::from_owner(mapping))
}

#[cfg(test)]
mod tests {
    use nix::sys::memfd::{MFdFlags, memfd_create};

    use super::*;

    fn is_mapped(name: &str) -> bool {
        let maps = crate::sys::procfs::read("self", "maps").unwrap();
        maps.contains(name)
    }

    #[test]
    fn only_a_large_file_is_mapped_and_only_while_its_bytes_are_held() {
        let file = File::from(memfd_create(c"grows", MFdFlags::empty()).unwrap());
        file.write_all_at(b"small", 0).unwrap();
        let small = map(&file).unwrap();
        assert_eq!(small, "small");
        assert!(!is_mapped("memfd:grows"));

        file.set_len(SMALLEST_MAPPED_FILE).unwrap();
        let slice = map(&file).unwrap().slice(..5);
        assert_eq!(slice, "small");
        assert!(is_mapped("memfd:grows"));
        drop(slice);
        assert!(!is_mapped("memfd:grows"));
    }
}
