//! Reading large inputs in place.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;

/// The file's bytes, mapped for the rest of the process.
pub fn map(file: &File) -> io::Result<&'static [u8]> {
    // SAFETY: dumps only grow and libraries are replaced rather than rewritten, so these bytes do not change. Every
    // reader checks its bounds as it goes, so that a file which does change gives wrong results but no stray access.
    let mapping = unsafe { memmap2::Mmap::map(file)? };
    Ok(Box::leak(Box::new(mapping)))
}
