//! The files that a live process has mapped, even those that have been deleted since.
//!
//! JNI libraries are often unpacked from a jar, loaded, and deleted at once.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Root, loaded_elf};
use crate::sys::procfs::Mapping;

/// The ELF file behind `mapping`, which is one of `all` the mappings of process `pid`.
///
/// With the right to, which root has, this opens the very file. Otherwise it rebuilds as much of it
/// as the process has in memory, which is its code, its unwind tables and its exported symbols.
pub fn open_mapped_elf(pid: u32, all: &[Mapping], mapping: &Mapping) -> Option<File> {
    let link = format!(
        "/proc/{pid}/map_files/{:x}-{:x}",
        mapping.range.start, mapping.range.end
    );
    if let Ok(file) = Root::open_through_link(link.as_ref()) {
        let mut magic = [0; 4];
        file.read_exact_at(&mut magic, 0).ok()?;
        return (magic == *loaded_elf::MAGIC).then_some(file);
    }
    let is_its_start = |other: &&Mapping| {
        other.inode == mapping.inode
            && other.file_offset == 0
            && other.range.start <= mapping.range.start
    };
    let start = all.iter().rfind(is_its_start)?.range.start;
    let bytes = loaded_elf::rebuild(&File::open(format!("/proc/{pid}/mem")).ok()?, start)?;
    let mut file = File::from(memfd_create(c"jitprof-library", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(&bytes).ok()?;
    Some(file)
}
