//! The files that a running process has mapped, even those that have been deleted since.
//!
//! JNI libraries are often unpacked from a jar, loaded, and deleted at once.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use object::elf::ELFMAG;

use super::{Root, loaded_elf};
use crate::base::{Address, Pid};
use crate::sys::procfs::{self, Mapping};
use crate::sys::syscalls::create_memory_file;

/// The ELF file behind `mapping`, which is one of `all` the mappings of process `pid`.
///
/// With the right to, which root has, this opens the very file. Otherwise it rebuilds as much of it
/// as the process has in memory, which is its code, its unwind tables and its exported symbols.
pub fn open_mapped_elf(pid: Pid, all: &[Mapping], mapping: &Mapping) -> Option<File> {
    let Ok(file) = open_mapped_file(pid, mapping) else {
        return rebuild_from_memory(pid, start_of_file(all, mapping)?);
    };
    is_elf(&file).then_some(file)
}

fn open_mapped_file(pid: Pid, mapping: &Mapping) -> io::Result<File> {
    let range = &mapping.range;
    let link = format!("map_files/{:x}-{:x}", range.start, range.end);
    Root::open_through_link(&procfs::path(pid, &link))
}

fn is_elf(file: &File) -> bool {
    let mut magic = [0; ELFMAG.len()];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == ELFMAG
}

/// The address of the first byte of the file behind `mapping`. A file may be loaded more than once,
/// so this is the nearest such address at or below the mapping.
fn start_of_file(all: &[Mapping], mapping: &Mapping) -> Option<Address> {
    let first = all.iter().rfind(|other| {
        other.inode == mapping.inode
            && other.file_offset == 0
            && other.range.start <= mapping.range.start
    })?;
    Some(Address(first.range.start))
}

/// The result is a file that exists only in our memory.
fn rebuild_from_memory(pid: Pid, start: Address) -> Option<File> {
    let memory = File::open(procfs::path(pid, "mem")).ok()?;
    let bytes = loaded_elf::rebuild(&memory, start)?;
    let mut file = create_memory_file(c"jitprof-library").ok()?;
    file.write_all(&bytes).ok()?;
    Some(file)
}
