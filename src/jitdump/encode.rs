//! Turning records into bytes, with no file involved.
//!
//! The variables that stand for fields have the names that perf's jitdump specification gives them.

use std::ffi::CStr;
use std::ops::Range;

use super::{
    CLOSE, DEBUG_INFO, Function, HEADER_SIZE, LOAD, Line, MAGIC, MOVE, UNWINDING_INFO, Unwinding,
};
use crate::base::machine::Machine;
use crate::base::text::code_name;
use crate::base::{Pid, Tid, Time};
use crate::sys::clock;

/// The specification calls itself version 2, but perf refuses anything above 1.
const VERSION: u32 = 1;

/// Collects the records of one dump, and numbers its loads.
#[derive(Debug)]
pub struct Encoder {
    pid: Pid,
    /// `None` for the thread that encodes each record.
    tid: Option<Tid>,
    next_code_index: u64,
    bytes: Vec<u8>,
}

impl Encoder {
    pub fn new() -> Self {
        Self {
            pid: Pid(std::process::id()),
            tid: None,
            next_code_index: 0,
            bytes: Vec::new(),
        }
    }

    /// For the code of another process.
    pub fn of_process(pid: Pid) -> Self {
        Self {
            pid,
            tid: Some(Tid(pid.0)),
            ..Self::new()
        }
    }

    /// What has been encoded since the last `clear`.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Forgets the bytes. Later loads go on counting from where the earlier ones stopped.
    pub fn clear(&mut self) {
        self.bytes.clear();
    }

    /// Adds the header with which a dump starts.
    pub fn header(&mut self) {
        self.header_at(clock::now());
    }

    /// Adds the header of a dump that begins at `time`.
    pub fn header_at(&mut self, time: Time) {
        let elf_mach = Machine::HOST as u32;
        let pad1 = 0;
        let flags = 0;
        self.put_u32s([MAGIC, VERSION, HEADER_SIZE, elf_mach, pad1, self.pid.0]);
        self.put_u64s([time.0, flags]);
    }

    /// Adds a record that the code with this code index now runs at another address.
    pub fn moved(&mut self, index: u64, old_address: u64, new_address: u64, size: u64) {
        self.put_record(MOVE, clock::now(), |encoder| {
            let vma = new_address;
            encoder.put_pid_and_tid();
            encoder.put_u64s([vma, old_address, new_address, size, index]);
        });
    }

    /// Adds the record that ends a dump.
    pub fn close(&mut self) {
        self.put_record(CLOSE, clock::now(), |_| {});
    }

    /// Adds a function's records, and returns its code index.
    pub fn load(&mut self, function: &Function) -> u64 {
        let lines = function.lines.iter().map(|line| Line {
            file: before_nul(line.file),
            ..*line
        });
        self.load_with_lines(function, lines)
    }

    /// Does as [`load`](Self::load), but with `lines` in place of the function's own. Their file
    /// names must hold no NUL.
    pub fn load_with_lines<'a>(
        &mut self,
        function: &Function,
        lines: impl IntoIterator<Item = Line<'a>>,
    ) -> u64 {
        let time = function.timestamp.map_or_else(clock::now, Time);
        let end = function.address.saturating_add(function.code.len() as u64);
        // perf attaches lines and tables to the next load in the file, whatever its address, so
        // they come first.
        self.put_debug_info(function.address..end, lines.into_iter(), time);
        if let Some(tables) = function.unwinding {
            self.put_unwinding_info(tables, time);
        }
        self.put_load(function, time)
    }

    /// Adds nothing if there are no lines.
    fn put_debug_info<'a>(
        &mut self,
        code: Range<u64>,
        mut lines: impl Iterator<Item = Line<'a>>,
        time: Time,
    ) {
        let Some(first) = lines.next() else { return };
        self.put_record(DEBUG_INFO, time, |encoder| {
            encoder.put_u64s([code.start]);
            let nr_entry_position = encoder.leave_room_for::<u64>();

            encoder.put_debug_entry(first);
            let mut nr_entry = 1u64;
            let mut last = first;
            for line in lines {
                encoder.put_debug_entry(line);
                nr_entry += 1;
                last = line;
            }
            // The last entry only ends the table, so one is needed at the end of the code.
            if last.address < code.end {
                last.address = code.end;
                encoder.put_debug_entry(last);
                nr_entry += 1;
            }
            encoder.fill_in(nr_entry_position, nr_entry.to_ne_bytes());
        });
    }

    #[inline]
    fn put_debug_entry(&mut self, line: Line) {
        let discrim = 0;
        self.put_u64s([line.address]);
        self.put_u32s([line.line, discrim]);
        self.put_c_string(line.file);
    }

    fn put_unwinding_info(&mut self, tables: Unwinding, time: Time) {
        let eh_frame_hdr_size = tables.eh_frame_hdr.len() as u64;
        let unwind_data_size = tables.eh_frame.len() as u64 + eh_frame_hdr_size;
        let mapped_size = if tables.mapped { unwind_data_size } else { 0 };
        self.put_record(UNWINDING_INFO, time, |encoder| {
            encoder.put_u64s([unwind_data_size, eh_frame_hdr_size, mapped_size]);
            // perf expects this order, although its specification gives the reverse.
            encoder.bytes.extend_from_slice(tables.eh_frame);
            encoder.bytes.extend_from_slice(tables.eh_frame_hdr);
        });
    }

    /// Returns the code index that the load was given.
    fn put_load(&mut self, function: &Function, time: Time) -> u64 {
        let code_index = self.next_code_index;
        self.next_code_index += 1;
        self.put_record(LOAD, time, |encoder| {
            let vma = function.address;
            let code_size = function.code.len() as u64;
            encoder.put_pid_and_tid();
            encoder.put_u64s([vma, function.address, code_size, code_index]);
            encoder.put_c_string(code_name(function.name, function.address).as_bytes());
            // The record must have no padding. perf takes the code from the record's end, and other
            // readers take it from after the name.
            encoder.bytes.extend_from_slice(function.code);
        });
        code_index
    }

    /// Adds the prefix that every record has, and then whatever `put_payload` adds.
    fn put_record(&mut self, id: u32, time: Time, put_payload: impl FnOnce(&mut Self)) {
        let start = self.bytes.len();
        self.put_u32s([id]);
        let total_size_position = self.leave_room_for::<u32>();
        self.put_u64s([time.0]);
        put_payload(self);
        let total_size = (self.bytes.len() - start) as u32;
        self.fill_in(total_size_position, total_size.to_ne_bytes());
    }

    fn put_pid_and_tid(&mut self) {
        self.put_u32s([self.pid.0, self.tid.unwrap_or_else(this_thread).0]);
    }

    fn put_u32s<const N: usize>(&mut self, values: [u32; N]) {
        let bytes = values.map(u32::to_ne_bytes);
        self.bytes.extend_from_slice(bytes.as_flattened());
    }

    fn put_u64s<const N: usize>(&mut self, values: [u64; N]) {
        let bytes = values.map(u64::to_ne_bytes);
        self.bytes.extend_from_slice(bytes.as_flattened());
    }

    fn put_c_string(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.bytes.push(0);
    }

    /// Adds a field whose value is not known yet, and returns its position for `fill_in`.
    fn leave_room_for<T>(&mut self) -> usize {
        let position = self.bytes.len();
        self.bytes.resize(position + size_of::<T>(), 0);
        position
    }

    fn fill_in<const N: usize>(&mut self, position: usize, value: [u8; N]) {
        self.bytes[position..position + N].copy_from_slice(&value);
    }
}

/// All of `text` if it holds no NUL.
fn before_nul(text: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(text).map_or(text, CStr::to_bytes)
}

/// Each thread asks the kernel only once, which saves a system call for every load.
fn this_thread() -> Tid {
    thread_local!(static ID: Tid = Tid(nix::unistd::gettid().as_raw() as u32));
    ID.with(|id| *id)
}
