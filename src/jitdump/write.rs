//! Writing a jitdump.

use std::path::{Path, PathBuf};
use std::{fs, io, process};

use super::encode::Encoder;
use super::file_name::dump_name;
use super::marker::MarkerPage;
use super::{Line, Unwinding};
use crate::base::Pid;
use crate::sys::append::AppendFile;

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
    /// The time from which samples at these addresses belong to this code, on the clock of
    /// [`now`](super::now). The default is the time of writing.
    pub timestamp: Option<u64>,
}

impl<'a> Function<'a> {
    /// A function without lines or unwind tables.
    pub fn new(name: &'a str, address: u64, code: &'a [u8]) -> Self {
        Self {
            name,
            address,
            code,
            lines: &[],
            unwinding: None,
            timestamp: None,
        }
    }
}

/// Writes `jit-PID.dump`, and keeps the mapping by which perf finds it.
///
/// Nothing is buffered between calls: when one returns, other processes can read its records. A
/// call that fails leaves no partial record.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    file: AppendFile,
    marker: Option<MarkerPage>,
    encoder: Encoder,
}

impl Writer {
    /// Creates the dump in `folder`, readable by its owner only.
    ///
    /// # Errors
    /// If the file exists or cannot be written, or if `folder` is on a `noexec` mount.
    pub fn create(folder: impl AsRef<Path>) -> io::Result<Self> {
        let mut writer = Self::create_unmarked(folder.as_ref())?;
        if let Err(error) = writer.mark() {
            let _ = fs::remove_file(&writer.path);
            return Err(error);
        }
        Ok(writer)
    }

    /// Creates a dump of which perf learns nothing until [`mark`](Self::mark) is called.
    pub(crate) fn create_unmarked(folder: &Path) -> io::Result<Self> {
        let path = folder.join(dump_name(Pid(process::id())));
        let file = AppendFile::create(&path)?;
        let mut writer = Self {
            path,
            file,
            marker: None,
            encoder: Encoder::new(),
        };
        writer.encoder.header();
        if let Err(error) = writer.flush() {
            // A dump without a header would abort `perf inject`.
            let _ = fs::remove_file(&writer.path);
            return Err(error);
        }
        Ok(writer)
    }

    /// Makes the mapping by which perf finds the dump.
    pub(crate) fn mark(&mut self) -> io::Result<()> {
        self.marker = Some(MarkerPage::map(self.file.file())?);
        Ok(())
    }

    /// Where the dump is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Records a function, and returns its code index.
    pub fn load(&mut self, function: &Function) -> io::Result<u64> {
        if !function.lines.is_sorted_by_key(|line| line.address) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "lines must ascend by address",
            ));
        }
        let index = self.stage(function);
        self.flush()?;
        Ok(index)
    }

    /// Records that the function with code index `index` now runs at another address.
    pub fn moved(
        &mut self,
        index: u64,
        old_address: u64,
        new_address: u64,
        size: u64,
    ) -> io::Result<()> {
        self.encoder.moved(index, old_address, new_address, size);
        self.flush()
    }

    /// Marks the dump as complete. Readers do not need this; dropping the writer is enough.
    pub fn close(mut self) -> io::Result<()> {
        self.encoder.close();
        self.flush()
    }

    /// Prepares a function's records for the next `flush`.
    pub(crate) fn stage(&mut self, function: &Function) -> u64 {
        self.encoder.load(function)
    }

    /// Writes the staged records. If that fails, they are dropped.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let result = self.file.append(self.encoder.bytes());
        self.encoder.clear();
        result
    }

    /// The file itself, for a caller that encodes its records elsewhere.
    pub(crate) fn file(&mut self) -> &mut AppendFile {
        &mut self.file
    }
}
