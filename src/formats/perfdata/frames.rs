//! Cutting a stretch of a file into records, in constant memory, opening compressed ones on the
//! way.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, anyhow, bail};
use zstd::stream::raw::{Decoder, Operation};

use super::{Payload, Record, kind};

/// Holds several of the largest record, and stays in the processor's cache.
const BUFFER_SIZE: usize = 1 << 18;

pub struct Stretch {
    pub file: File,
    pub range: Range<u64>,
    /// No header vouches for its end, so the last record may be cut off.
    pub is_open_ended: bool,
}

/// Bytes that have been read but not yet framed.
struct Window {
    bytes: Vec<u8>,
    unread: Range<usize>,
}

impl Window {
    fn new() -> Self {
        Self {
            bytes: vec![0; BUFFER_SIZE],
            unread: 0..0,
        }
    }

    fn room(&mut self) -> &mut [u8] {
        self.bytes.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        &mut self.bytes[self.unread.end..]
    }
}

impl Stretch {
    /// Visits each record as it is stored. `progress` is told of the bytes read.
    pub fn for_each_stored(
        &self,
        progress: impl Fn(u64),
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let (mut window, mut offset) = (Window::new(), self.range.start);
        loop {
            let at = move |problem| anyhow!("{problem} at offset {offset}");
            let Some(mut record) =
                Record::frame(&window.bytes[window.unread.clone()]).map_err(at)?
            else {
                let from = offset + window.unread.len() as u64;
                let room = window.room();
                let wanted = room.len().min((self.range.end - from) as usize);
                let count = self.file.read_at(&mut room[..wanted], from)?;
                window.unread.end += count;
                progress(count as u64);
                match count {
                    0 if offset == self.range.end || self.is_open_ended => return Ok(()),
                    0 => return Err(at("a record is cut off")),
                    _ => continue,
                }
            };
            let end = offset + record.bytes.len() as u64;
            let payload_size = record.payload_size().unwrap_or(0);
            if payload_size > self.range.end - end {
                return if self.is_open_ended {
                    Ok(())
                } else {
                    Err(at("a record's payload is larger than the file"))
                };
            }
            record.payload = Some(Payload {
                file: &self.file,
                offset: end,
                size: payload_size,
            })
            .filter(|_| payload_size > 0);
            let size = record.bytes.len() as u64 + payload_size;
            visit(record).with_context(|| format!("in the record at offset {offset}"))?;
            offset += size;
            window.unread.start += size.min(window.unread.len() as u64) as usize;
        }
    }

    /// Visits each record, with compressed ones replaced by what they hold.
    pub fn for_each(
        &self,
        progress: impl Fn(u64),
        mut visit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        // All compressed records form one stream, and an inner record may straddle two of them.
        let mut stream = None;
        self.for_each_stored(progress, |record| {
            let mut body = record.body();
            let mut input = match record.kind {
                kind::COMPRESSED => body.rest(),
                kind::COMPRESSED2 => body
                    .u64()
                    .and_then(|size| body.take(size))
                    .context("the compressed data does not fit")?,
                _ => return visit(record),
            };
            let (decoder, window) = match &mut stream {
                Some(stream) => stream,
                none => none.insert((Decoder::new()?, Window::new())),
            };
            loop {
                let room = window.room();
                let status = decoder
                    .run_on_buffers(input, room)
                    .context("the compressed data is damaged")?;
                let is_drained = status.bytes_written < room.len();
                input = &input[status.bytes_read..];
                window.unread.end += status.bytes_written;
                while let Some(inner) = Record::frame(&window.bytes[window.unread.clone()])
                    .map_err(anyhow::Error::msg)?
                {
                    if inner.kind >= kind::HEADER_ATTR && inner.payload_size().is_some() {
                        bail!("a compressed record holds a payload");
                    }
                    window.unread.start += inner.bytes.len();
                    visit(inner)?;
                }
                if input.is_empty() && is_drained {
                    return Ok(());
                }
            }
        })
    }
}
