//! Cutting a part of a file into records, in constant memory, opening compressed ones on the way.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, anyhow, bail};
use zstd::stream::raw::{Decoder, Operation};

use super::FileSection;
use super::record::{Attachment, PERF_RECORD_COMPRESSED, PERF_RECORD_COMPRESSED2, PerfRecord};

/// The window holds several of the largest record, and stays in the processor's cache.
const WINDOW_SIZE: usize = 1 << 18;

/// A range of a file that holds records.
pub(super) struct Part {
    pub file: File,
    pub range: Range<u64>,
    /// No header vouches for its end, so the last record may be cut off.
    pub is_open_ended: bool,
}

/// Bytes that have been read, and that start with the current record.
struct Window {
    bytes: Vec<u8>,
    held: Range<usize>,
}

impl Window {
    fn new() -> Self {
        Self {
            bytes: vec![0; WINDOW_SIZE],
            held: 0..0,
        }
    }

    fn first_record(&self) -> Result<Option<PerfRecord<'_>>, &'static str> {
        PerfRecord::at_start_of(&self.bytes[self.held.clone()])
    }

    fn skip(&mut self, count: u64) {
        self.held.start += count.min(self.held.len() as u64) as usize;
    }

    /// Moves what is held to the front, and gives the room behind it.
    fn room(&mut self) -> &mut [u8] {
        self.bytes.copy_within(self.held.clone(), 0);
        self.held = 0..self.held.len();
        &mut self.bytes[self.held.end..]
    }
}

/// The records of a part as they are stored.
pub(super) struct StoredRecords<'a> {
    part: &'a Part,
    window: Window,
    /// Where the current record is, with its attachment.
    current: FileSection,
    bytes_read: &'a AtomicU64,
}

impl<'a> StoredRecords<'a> {
    /// The reader adds to `bytes_read` as it goes.
    pub fn new(part: &'a Part, bytes_read: &'a AtomicU64) -> Self {
        let current = FileSection {
            offset: part.range.start,
            size: 0,
        };
        Self {
            part,
            window: Window::new(),
            current,
            bytes_read,
        }
    }

    /// Moves on to the next record, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        self.window.skip(self.current.size);
        let offset = self.current.offset + self.current.size;
        self.current = FileSection { offset, size: 0 };
        let damaged = |problem| anyhow!("{problem} at offset {offset}");
        loop {
            if let Some(record) = self.window.first_record().map_err(damaged)? {
                let attachment_size = record.attachment_size().unwrap_or(0);
                let size = attachment_size.saturating_add(record.bytes.len() as u64);
                if size <= self.part.range.end - offset {
                    self.current.size = size;
                    return Ok(true);
                }
                if self.part.is_open_ended {
                    return Ok(false);
                }
                return Err(damaged("a record's payload is larger than the file"));
            }
            if !self.read_more()? {
                if offset == self.part.range.end || self.part.is_open_ended {
                    return Ok(false);
                }
                return Err(damaged("a record is cut off"));
            }
        }
    }

    /// Says whether the part had any more bytes.
    fn read_more(&mut self) -> Result<bool> {
        let from = self.current.offset + self.window.held.len() as u64;
        let room = self.window.room();
        let wanted = room.len().min((self.part.range.end - from) as usize);
        let count = self.part.file.read_at(&mut room[..wanted], from)?;
        self.window.held.end += count;
        self.bytes_read.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count > 0)
    }

    /// The record that `advance` has moved to.
    pub fn current(&self) -> Option<PerfRecord<'_>> {
        let mut record = self.window.first_record().ok()??;
        let size = record.bytes.len() as u64;
        if self.current.size > size {
            let section = FileSection {
                offset: self.current.offset + size,
                size: self.current.size - size,
            };
            record.attachment = Some(Attachment {
                file: &self.part.file,
                section,
            });
        }
        Some(record)
    }

    pub fn location(&self) -> String {
        format!("in the record at offset {}", self.current.offset)
    }
}

/// Opens compressed records. Together they form one stream, and a record inside may straddle two.
struct Decompressor {
    decoder: Decoder<'static>,
    window: Window,
    /// The size of the record at the window's start, if that is the current one.
    current_size: usize,
    /// How many bytes of the compressed record the decoder has taken. `None` once it has taken them
    /// all, and has given all that it can make of them.
    taken: Option<usize>,
}

impl Decompressor {
    /// Moves on to the next record inside, and says whether `compressed` was enough to complete it.
    fn advance(&mut self, compressed: &[u8]) -> Result<bool> {
        self.window
            .skip(std::mem::take(&mut self.current_size) as u64);
        loop {
            if let Some(record) = self.window.first_record().map_err(anyhow::Error::msg)? {
                if record.attachment_size().is_some() {
                    bail!("a compressed record holds a payload");
                }
                self.current_size = record.bytes.len();
                return Ok(true);
            }
            let Some(taken) = self.taken else {
                return Ok(false);
            };
            let room = self.window.room();
            let status = self.decoder.run_on_buffers(&compressed[taken..], room);
            let status = status.context("the compressed data is damaged")?;
            let taken = taken + status.bytes_read;
            let is_drained = taken == compressed.len() && status.bytes_written < room.len();
            self.taken = if is_drained { None } else { Some(taken) };
            self.window.held.end += status.bytes_written;
        }
    }
}

/// The records of a part, with compressed ones replaced by what they hold.
pub struct RecordStream<'a> {
    stored: StoredRecords<'a>,
    /// The decompressor is made when the first compressed record comes.
    decompressor: Option<Decompressor>,
    is_inside_compressed: bool,
}

impl<'a> RecordStream<'a> {
    pub(super) fn new(stored: StoredRecords<'a>) -> Self {
        Self {
            stored,
            decompressor: None,
            is_inside_compressed: false,
        }
    }

    /// Calls `visit` with the next record, and says whether there was one. An error of `visit` gets
    /// the record's place in the file.
    pub fn visit_next(&mut self, visit: impl FnOnce(&PerfRecord) -> Result<()>) -> Result<bool> {
        if !self.advance()? {
            return Ok(false);
        }
        let record = match &self.decompressor {
            Some(inner) if self.is_inside_compressed => inner.window.first_record().ok().flatten(),
            _ => self.stored.current(),
        };
        if let Some(record) = record {
            visit(&record).with_context(|| self.stored.location())?;
        }
        Ok(true)
    }

    fn advance(&mut self) -> Result<bool> {
        loop {
            if self.is_inside_compressed {
                if self
                    .advance_inside()
                    .with_context(|| self.stored.location())?
                {
                    return Ok(true);
                }
                self.is_inside_compressed = false;
            }
            if !self.stored.advance()? {
                return Ok(false);
            }
            let kind = self.stored.current().map(|record| record.kind);
            if !matches!(kind, Some(PERF_RECORD_COMPRESSED | PERF_RECORD_COMPRESSED2)) {
                return Ok(true);
            }
            self.enter_compressed()?;
        }
    }

    fn enter_compressed(&mut self) -> Result<()> {
        let decompressor = match &mut self.decompressor {
            Some(decompressor) => decompressor,
            none => none.insert(Decompressor {
                decoder: Decoder::new()?,
                window: Window::new(),
                current_size: 0,
                taken: None,
            }),
        };
        decompressor.taken = Some(0);
        self.is_inside_compressed = true;
        Ok(())
    }

    fn advance_inside(&mut self) -> Result<bool> {
        let (Some(record), Some(decompressor)) = (self.stored.current(), &mut self.decompressor)
        else {
            return Ok(false);
        };
        let compressed = compressed_data(&record).context("the compressed data does not fit")?;
        decompressor.advance(compressed)
    }
}

fn compressed_data<'a>(record: &PerfRecord<'a>) -> Option<&'a [u8]> {
    let mut body = record.body();
    if record.kind == PERF_RECORD_COMPRESSED {
        return Some(body.rest());
    }
    // The newer form is padded to 8 bytes, and so states the size of its data.
    let size = body.u64()?;
    body.take(size)
}
