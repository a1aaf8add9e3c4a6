//! `/tmp/perf-PID.map`: a text file of names for generated code, which `perf report` reads by
//! itself.
//!
//! The file has no notion of time, so it suits code whose addresses are not reused. perf consults
//! it only for anonymous memory. For source lines, disassembly or reused addresses, use
//! [`jitdump`](crate::jitdump).
//!
//! ```no_run
//! use jitprof::perfmap::{self, Batch};
//!
//! perfmap::add(0x7f00_0000_1000, 64, "lone_function")?;
//!
//! let mut module = Batch::new();
//! module.add(0, 32, "first");
//! module.add(32, 48, "second");
//! module.flush(0x7f00_0000_2000)?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod file;

use std::fmt::Write;
use std::io;
use std::path::PathBuf;

pub(crate) use file::{append, open};

use crate::base::bytes::Cursor;
use crate::base::text::code_name;

/// This process's map.
pub fn path() -> PathBuf {
    path_for(std::process::id())
}

/// The map of the process that knows itself by `pid`.
pub(crate) fn path_for(pid: u32) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

/// Names `size` bytes of code at `address`. An empty name is replaced by one made from the address,
/// and control characters by spaces.
///
/// The first call opens the file, for append, so that other JITs in the process can share it. A
/// file left by an earlier process with the same pid is emptied first.
///
/// # Errors
/// If the file cannot be written, is a link, or belongs to another user.
pub fn add(address: u64, size: u64, name: &str) -> io::Result<()> {
    let mut line = String::new();
    push_line(&mut line, address, size, name);
    append(&line)
}

/// Entries for code whose address is not known yet.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    entries: Vec<BatchEntry>,
}

#[derive(Clone, Debug)]
struct BatchEntry {
    offset: u64,
    size: u64,
    name: String,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names `size` bytes at `offset` from the base address to come.
    pub fn add(&mut self, offset: u64, size: u64, name: &str) {
        self.entries.push(BatchEntry {
            offset,
            size,
            name: name.to_owned(),
        });
    }

    /// Writes the entries, as [`add`] would but in one write, and empties the batch. On failure it
    /// keeps them.
    pub fn flush(&mut self, base: u64) -> io::Result<()> {
        let mut lines = String::new();
        for entry in &self.entries {
            let address = base.wrapping_add(entry.offset);
            push_line(&mut lines, address, entry.size, &entry.name);
        }
        append(&lines)?;
        self.clear();
        Ok(())
    }

    /// Forgets the entries without writing them.
    pub fn clear(&mut self) {
        self.entries.clear();
    }
}

/// Adds one line of a map to `out`.
pub(crate) fn push_line(out: &mut String, address: u64, size: u64, name: &str) {
    let name = code_name(name, address);
    // perf drops names shorter than three characters, so those are padded with spaces.
    let _ = writeln!(out, "{address:x} {size:x} {name:<3}");
}

/// The address, size and name on each well-formed line.
pub(crate) fn parse(text: &[u8]) -> impl Iterator<Item = (u64, u64, &[u8])> {
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut cursor = Cursor::new(line.trim_ascii());
        let address = take_hex_field(&mut cursor)?;
        let size = take_hex_field(&mut cursor)?;
        let name = cursor.rest();
        Some((address, size, name))
    })
}

/// Takes a hexadecimal number and the space after it. Some writers start their numbers with `0x`.
fn take_hex_field(cursor: &mut Cursor) -> Option<u64> {
    let space = cursor.rest().iter().position(u8::is_ascii_whitespace)?;
    let field = str::from_utf8(cursor.take(space as u64 + 1)?).ok()?;
    let digits = field.trim_end().trim_start_matches("0x");
    u64::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_entries_and_batches_share_one_file() {
        add(0x1000, 0x10, "two\nlines\r").unwrap();
        let mut batch = Batch::new();
        batch.add(0, 1, "dropped");
        batch.clear();
        batch.add(0x20, 8, "");
        batch.add(0x30, 8, "f");
        batch.flush(0x2000).unwrap();
        batch.flush(0x3000).unwrap();

        let text = std::fs::read_to_string(path()).unwrap();
        std::fs::remove_file(path()).unwrap();
        assert_eq!(text, "1000 10 two lines \n2020 8 jit_2020\n2030 8 f  \n");
    }

    #[test]
    fn parses_other_writers() {
        let entries: Vec<_> = parse(b"0x10 0x8 a b\r\njunk\n\n20 4 c").collect();
        assert_eq!(entries, [(0x10, 8, &b"a b"[..]), (0x20, 4, b"c")]);
    }
}
