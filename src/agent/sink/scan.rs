//! Reading back the files that the writer has written, a piece at a time. A mapping would let
//! whoever cuts them short kill the JVM.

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
        let mut reader = MetaReader::new(piece, 0);
        let mut rest = piece;
        while let Some(record) = reader.next() {
            let (stored, after) = rest.split_at(rest.len() - reader.unread().len());
            visit(record.map_err(io::Error::other)?, stored)?;
            rest = after;
        }
        Ok(piece.len() - rest.len())
    })
}

/// The same for a dump.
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
        let mut reader = jitdump::Reader::resume(header, piece, 0);
        let mut rest = piece;
        while let Some(record) = reader.next() {
            let (stored, after) = rest.split_at(rest.len() - reader.unread().len());
            visit(record.map_err(io::Error::other)?, stored)?;
            rest = after;
        }
        Ok(piece.len() - rest.len())
    })
}

/// `take_records` says how many bytes it has taken. It gets the others again, with more after them.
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
        return Err(io::Error::other("something else has written to it"));
    }
    Ok(())
}
