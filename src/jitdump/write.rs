//! Writing a jitdump.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::marker::Marker;
use super::{CLOSE, DEBUG_INFO, HEADER_SIZE, LOAD, Line, MAGIC, MOVE, UNWINDING_INFO, Unwinding, now};
use crate::append::AppendFile;
use crate::machine::Machine;
use crate::text::code_name;

/// A piece of generated code to record.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Function<'a> {
    /// If empty, a name is made from the address. Control characters are replaced.
    pub name: &'a str,
    /// Where the code runs.
    pub address: u64,
    /// The machine code.
    pub code: &'a [u8],
    /// Source positions, in ascending order of address.
    pub lines: &'a [Line<'a>],
    /// Unwind tables, for `perf record --call-graph dwarf`.
    pub unwinding: Option<Unwinding<'a>>,
    /// From when samples at these addresses belong to this code, as by [`now`]. The default is the time of writing.
    pub timestamp: Option<u64>,
}

impl<'a> Function<'a> {
    /// A function without lines or unwind tables.
    pub fn new(name: &'a str, address: u64, code: &'a [u8]) -> Self {
        Self { name, address, code, lines: &[], unwinding: None, timestamp: None }
    }
}

/// Writes `jit-PID.dump`, and keeps the mapping by which perf finds it.
///
/// Nothing is buffered between calls: when one returns, other processes can read its records. A call that fails
/// leaves no partial record.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: AppendFile,
    marker: Option<Marker>,
    pid: u32,
    next_index: u64,
    staged: Vec<u8>,
}

impl Writer {
    /// Creates the dump in `folder`, readable by its owner only.
    ///
    /// # Errors
    /// If the file exists or cannot be written, or if `folder` is on a `noexec` mount.
    pub fn create(folder: impl AsRef<Path>) -> io::Result<Self> {
        let mut writer = Self::create_unmarked(folder.as_ref())?;
        writer.mark().inspect_err(|_| drop(std::fs::remove_file(&writer.path)))?;
        Ok(writer)
    }

    pub(crate) fn create_unmarked(folder: &Path) -> io::Result<Self> {
        let pid = std::process::id();
        let path = folder.join(format!("jit-{pid}.dump"));
        let file = AppendFile::create(&path)?;
        let mut writer = Self { path, file, marker: None, pid, next_index: 0, staged: Vec::new() };
        // The specification calls itself version 2, but perf refuses anything above 1.
        writer.put_u32s([MAGIC, 1, HEADER_SIZE, Machine::HOST as u32, 0, pid]);
        writer.put_u64s([now(), 0]);
        // A dump without a header would abort `perf inject`.
        writer.flush().inspect_err(|_| drop(std::fs::remove_file(&writer.path)))?;
        Ok(writer)
    }

    pub(crate) fn mark(&mut self) -> io::Result<()> {
        self.marker = Some(Marker::map(self.file.file())?);
        Ok(())
    }

    /// Where the dump is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Records a function, and returns its code index.
    pub fn load(&mut self, function: &Function) -> io::Result<u64> {
        if !function.lines.is_sorted_by_key(|line| line.address) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "lines must ascend by address"));
        }
        let index = self.stage(function);
        self.flush().map(|()| index)
    }

    /// Records that the function with code index `index` now runs at another address.
    pub fn moved(&mut self, index: u64, old_address: u64, new_address: u64, size: u64) -> io::Result<()> {
        self.put_record(MOVE, now(), |writer| {
            writer.put_u32s([writer.pid, thread_id()]);
            writer.put_u64s([new_address, old_address, new_address, size, index]);
        });
        self.flush()
    }

    /// Marks the dump as complete. Readers do not need this; dropping the writer is enough.
    pub fn close(mut self) -> io::Result<()> {
        self.put_record(CLOSE, now(), |_| {});
        self.flush()
    }

    /// Prepares a function's records for the next `flush`.
    pub(crate) fn stage(&mut self, function: &Function) -> u64 {
        let before_nul = |text| CStr::from_bytes_until_nul(text).map_or(text, CStr::to_bytes);
        self.stage_with_lines(function, function.lines.iter().map(|line| Line { file: before_nul(line.file), ..*line }))
    }

    /// The same, with `lines` in place of the function's own. Their file names must hold no NUL.
    pub(crate) fn stage_with_lines<'a>(
        &mut self,
        function: &Function,
        lines: impl IntoIterator<Item = Line<'a>>,
    ) -> u64 {
        let timestamp = function.timestamp.unwrap_or_else(now);
        let size = function.code.len() as u64;
        // perf attaches lines and tables to the next load in the file, whatever its address.
        self.put_lines(function.address..function.address.saturating_add(size), timestamp, lines.into_iter());
        if let Some(tables) = function.unwinding {
            let total = (tables.eh_frame.len() + tables.eh_frame_hdr.len()) as u64;
            self.put_record(UNWINDING_INFO, timestamp, |writer| {
                writer.put_u64s([total, tables.eh_frame_hdr.len() as u64, if tables.mapped { total } else { 0 }]);
                // perf expects this order, although its specification gives the reverse.
                writer.staged.extend_from_slice(tables.eh_frame);
                writer.staged.extend_from_slice(tables.eh_frame_hdr);
            });
        }
        let index = self.next_index;
        self.next_index += 1;
        // No padding: perf takes the code from the record's end, and other readers from after the name.
        self.put_record(LOAD, timestamp, |writer| {
            writer.put_u32s([writer.pid, thread_id()]);
            writer.put_u64s([function.address, function.address, size, index]);
            writer.put_c_string(code_name(function.name, function.address).as_bytes());
            writer.staged.extend_from_slice(function.code);
        });
        index
    }

    pub(crate) fn staged_size(&self) -> usize {
        self.staged.len()
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let result = self.file.append(&self.staged);
        self.staged.clear();
        result
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.file.is_deleted()
    }

    fn put_lines<'a>(&mut self, code: Range<u64>, timestamp: u64, lines: impl Iterator<Item = Line<'a>>) {
        let mut lines = lines.fuse();
        let Some(mut line) = lines.next() else { return };
        self.put_record(DEBUG_INFO, timestamp, |writer| {
            writer.put_u64s([code.start, 0]);
            let (count_end, mut count) = (writer.staged.len(), 0u64);
            loop {
                writer.put_u64s([line.address]);
                writer.put_u32s([line.line, 0]);
                writer.put_c_string(line.file);
                count += 1;
                line = match lines.next() {
                    Some(next) => next,
                    // The last entry only ends the table, so one is needed at the end of the code.
                    None if line.address < code.end => Line { address: code.end, ..line },
                    None => break,
                };
            }
            writer.staged[count_end - 8..count_end].copy_from_slice(&count.to_ne_bytes());
        });
    }

    fn put_record(&mut self, kind: u32, timestamp: u64, put_payload: impl FnOnce(&mut Self)) {
        let start = self.staged.len();
        self.put_u32s([kind, 0]);
        self.put_u64s([timestamp]);
        put_payload(self);
        let size = (self.staged.len() - start) as u32;
        self.staged[start + 4..start + 8].copy_from_slice(&size.to_ne_bytes());
    }

    fn put_u32s<const N: usize>(&mut self, values: [u32; N]) {
        self.staged.extend_from_slice(values.map(u32::to_ne_bytes).as_flattened());
    }

    fn put_u64s<const N: usize>(&mut self, values: [u64; N]) {
        self.staged.extend_from_slice(values.map(u64::to_ne_bytes).as_flattened());
    }

    fn put_c_string(&mut self, text: &[u8]) {
        self.staged.extend_from_slice(text);
        self.staged.push(0);
    }
}

fn thread_id() -> u32 {
    thread_local!(static ID: u32 = nix::unistd::gettid().as_raw() as u32);
    ID.with(|id| *id)
}
