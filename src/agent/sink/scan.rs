//! Reading back the files that the writer has written, a piece at a time. A mapping would let
//! whoever cuts them short kill the JVM.

use std::error::Error;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::formats::meta::{self, MetaReader, MetaRecord};
use crate::jitdump::{self, Record};

const PIECE_SIZE: usize = 256 << 10;

/// Calls `visit` with each record of a meta file, and with its bytes.
pub fn scan_meta(
    file: &File,
    mut visit: impl FnMut(MetaRecord, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    scan(file, meta::header().len() as u64, |piece| {
        visit_records(MetaReader::new(piece, 0), MetaReader::unread, &mut visit)
    })
}

/// Calls `visit` with each record of a dump, and with its bytes.
pub fn scan_dump(
    file: &File,
    mut visit: impl FnMut(Record, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut start = [0; jitdump::HEADER_SIZE as usize];
    file.read_exact_at(&mut start, 0)?;
    let header = *jitdump::Reader::new(&start)
        .map_err(io::Error::other)?
        .header();
    scan(file, start.len() as u64, |piece| {
        let reader = jitdump::Reader::resume(header, piece, 0);
        visit_records(reader, jitdump::Reader::unread, &mut visit)
    })
}

/// Visits the whole records of one piece, and returns how many bytes they take. `unread` gives what
/// the reader has left.
fn visit_records<'piece, Reader, Item, Fault>(
    mut reader: Reader,
    unread: fn(&Reader) -> &'piece [u8],
    mut visit: impl FnMut(Item, &[u8]) -> io::Result<()>,
) -> io::Result<usize>
where
    Reader: Iterator<Item = Result<Item, Fault>>,
    Fault: Into<Box<dyn Error + Send + Sync>>,
{
    let piece = unread(&reader);
    let mut taken = 0;
    while let Some(record) = reader.next() {
        let end = piece.len() - unread(&reader).len();
        visit(record.map_err(io::Error::other)?, &piece[taken..end])?;
        taken = end;
    }
    Ok(taken)
}

/// `take_records` says how many bytes it has taken. The next call gets the other bytes again, with
/// more after them.
fn scan(
    file: &File,
    start: u64,
    mut take_records: impl FnMut(&[u8]) -> io::Result<usize>,
) -> io::Result<()> {
    /// We write no record that is anywhere near this size.
    const LARGEST_RECORD: usize = 64 << 20;

    let end = file.metadata()?.len();
    let mut position = start;
    let mut buffer = Vec::new();
    while position < end && buffer.len() < LARGEST_RECORD {
        let size = (end - position).min(PIECE_SIZE as u64);
        let left_over = buffer.len();
        buffer.resize(left_over + size as usize, 0);
        file.read_exact_at(&mut buffer[left_over..], position)?;
        position += size;
        let taken = take_records(&buffer)?;
        buffer.drain(..taken);
    }
    if !buffer.is_empty() {
        return Err(io::Error::other("another program has written to the file"));
    }
    Ok(())
}
