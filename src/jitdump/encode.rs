//! Turning records into bytes, with no file involved.

use std::ffi::CStr;
use std::ops::Range;

use super::{
    CLOSE, DEBUG_INFO, Function, HEADER_SIZE, LOAD, Line, MAGIC, MOVE, UNWINDING_INFO, now,
};
use crate::base::machine::Machine;
use crate::base::text::code_name;

/// Collects the records of one dump of this process, and numbers its loads.
#[derive(Debug)]
pub struct Encoder {
    pid: u32,
    next_index: u64,
    bytes: Vec<u8>,
}

impl Encoder {
    pub fn new() -> Self {
        Self {
            pid: std::process::id(),
            next_index: 0,
            bytes: Vec::new(),
        }
    }

    /// What has been encoded since the last `clear`.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    pub fn header(&mut self) {
        // The specification calls itself version 2, but perf refuses anything above 1.
        self.put_u32s([MAGIC, 1, HEADER_SIZE, Machine::HOST as u32, 0, self.pid]);
        self.put_u64s([now(), 0]);
    }

    pub fn moved(&mut self, index: u64, old_address: u64, new_address: u64, size: u64) {
        self.put_record(MOVE, now(), |encoder| {
            encoder.put_u32s([encoder.pid, thread_id()]);
            encoder.put_u64s([new_address, old_address, new_address, size, index]);
        });
    }

    pub fn close(&mut self) {
        self.put_record(CLOSE, now(), |_| {});
    }

    /// Adds a function's records, and returns its code index.
    pub fn load(&mut self, function: &Function) -> u64 {
        let before_nul = |text| CStr::from_bytes_until_nul(text).map_or(text, CStr::to_bytes);
        self.load_with_lines(
            function,
            function.lines.iter().map(|line| Line {
                file: before_nul(line.file),
                ..*line
            }),
        )
    }

    /// The same, with `lines` in place of the function's own. Their file names must hold no NUL.
    pub fn load_with_lines<'a>(
        &mut self,
        function: &Function,
        lines: impl IntoIterator<Item = Line<'a>>,
    ) -> u64 {
        let timestamp = function.timestamp.unwrap_or_else(now);
        let size = function.code.len() as u64;
        // perf attaches lines and tables to the next load in the file, whatever its address.
        self.put_lines(
            function.address..function.address.saturating_add(size),
            timestamp,
            lines.into_iter(),
        );
        if let Some(tables) = function.unwinding {
            let total = (tables.eh_frame.len() + tables.eh_frame_hdr.len()) as u64;
            self.put_record(UNWINDING_INFO, timestamp, |encoder| {
                encoder.put_u64s([
                    total,
                    tables.eh_frame_hdr.len() as u64,
                    if tables.mapped { total } else { 0 },
                ]);
                // perf expects this order, although its specification gives the reverse.
                encoder.bytes.extend_from_slice(tables.eh_frame);
                encoder.bytes.extend_from_slice(tables.eh_frame_hdr);
            });
        }
        let index = self.next_index;
        self.next_index += 1;
        // No padding: perf takes the code from the record's end, and other readers from after the
        // name.
        self.put_record(LOAD, timestamp, |encoder| {
            encoder.put_u32s([encoder.pid, thread_id()]);
            encoder.put_u64s([function.address, function.address, size, index]);
            encoder.put_c_string(code_name(function.name, function.address).as_bytes());
            encoder.bytes.extend_from_slice(function.code);
        });
        index
    }

    fn put_lines<'a>(
        &mut self,
        code: Range<u64>,
        timestamp: u64,
        lines: impl Iterator<Item = Line<'a>>,
    ) {
        let mut lines = lines.fuse();
        let Some(mut line) = lines.next() else { return };
        self.put_record(DEBUG_INFO, timestamp, |encoder| {
            encoder.put_u64s([code.start, 0]);
            let (count_end, mut count) = (encoder.bytes.len(), 0u64);
            loop {
                encoder.put_u64s([line.address]);
                encoder.put_u32s([line.line, 0]);
                encoder.put_c_string(line.file);
                count += 1;
                line = match lines.next() {
                    Some(next) => next,
                    // The last entry only ends the table, so one is needed at the end of the code.
                    None if line.address < code.end => Line {
                        address: code.end,
                        ..line
                    },
                    None => break,
                };
            }
            encoder.bytes[count_end - 8..count_end].copy_from_slice(&count.to_ne_bytes());
        });
    }

    fn put_record(&mut self, kind: u32, timestamp: u64, put_payload: impl FnOnce(&mut Self)) {
        let start = self.bytes.len();
        self.put_u32s([kind, 0]);
        self.put_u64s([timestamp]);
        put_payload(self);
        let size = (self.bytes.len() - start) as u32;
        self.bytes[start + 4..start + 8].copy_from_slice(&size.to_ne_bytes());
    }

    fn put_u32s<const N: usize>(&mut self, values: [u32; N]) {
        self.bytes
            .extend_from_slice(values.map(u32::to_ne_bytes).as_flattened());
    }

    fn put_u64s<const N: usize>(&mut self, values: [u64; N]) {
        self.bytes
            .extend_from_slice(values.map(u64::to_ne_bytes).as_flattened());
    }

    fn put_c_string(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.bytes.push(0);
    }
}

fn thread_id() -> u32 {
    thread_local!(static ID: u32 = nix::unistd::gettid().as_raw() as u32);
    ID.with(|id| *id)
}
