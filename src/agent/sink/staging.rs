//! Collecting the records of one event, and handing them to the queue as one entry.

use crate::hotspot::names::UNKNOWN_CODE;
use std::ops::Range;
use std::sync::Arc;

use super::batch::QueueEntry;
use super::meta_buffer::{MetaBuffer, WritableRecord};
use super::queue::Queue;
use crate::base::{Address, Time};
use crate::formats::meta::{self, CodeIndex};
use crate::formats::protocol::options::Options;
use crate::jitdump::{self, Function, Line};
use crate::perfmap;

pub struct StagingArea {
    queue: Arc<Queue>,
    has_dump: bool,
    has_perf_map: bool,
    /// The most bytes that all files together may take.
    limit: u64,

    // The bytes that have gone to the queue.
    queued_dump_size: u64,
    queued_total_size: u64,

    // What is staged for each file.
    meta: MetaBuffer,
    dump: jitdump::Encoder,
    perf_map: String,
    /// What is staged should reach the disk at once.
    is_urgent: bool,
}

impl StagingArea {
    pub fn new(queue: Arc<Queue>, options: &Options) -> Self {
        Self {
            queue,
            has_dump: options.jitdump,
            has_perf_map: options.perfmap,
            limit: options.limit,
            queued_dump_size: jitdump::HEADER_SIZE.into(),
            queued_total_size: 0,
            meta: MetaBuffer::default(),
            dump: jitdump::Encoder::new(),
            perf_map: String::new(),
            is_urgent: false,
        }
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The size that the dump will have once all that is staged or queued has been written.
    pub fn dump_size(&self) -> u64 {
        self.queued_dump_size + self.dump.bytes().len() as u64
    }

    /// Stages a load for the dump, and a line for the perf map.
    pub fn stage_load<'a>(
        &mut self,
        function: &Function,
        lines: impl IntoIterator<Item = Line<'a>>,
    ) -> CodeIndex {
        if self.has_perf_map {
            let size = function.code.len() as u64;
            perfmap::push_line(&mut self.perf_map, function.address, size, function.name);
        }
        CodeIndex(self.dump.load_with_lines(function, lines))
    }

    /// Stages a blank load, which keeps earlier code from lending its name in stock perf too.
    pub fn stage_placeholder(&mut self, range: &Range<Address>, since: Time) -> CodeIndex {
        let blank = vec![0; range.end.offset_from(range.start) as usize];
        let mut placeholder = Function::new(UNKNOWN_CODE, range.start.0, &blank);
        placeholder.timestamp = Some(since.0);
        self.stage_load(&placeholder, [])
    }

    pub fn stage_unload(&mut self, index: CodeIndex, time: Time) {
        self.meta.push(meta::Unload { index, time });
        // Other code may soon run there. If the JVM were killed before this is written, that code
        // would get the old name.
        self.is_urgent = true;
    }

    pub fn stage_meta(&mut self, record: impl WritableRecord) {
        self.meta.push(record);
    }

    pub fn stage_all_meta(&mut self, records: &MetaBuffer) {
        self.meta.push_all(records);
    }

    /// Queues what is staged. Fails, and discards it, if it would pass the limit.
    pub fn commit(&mut self, now: Time) -> Result<(), String> {
        self.queued_total_size += self.as_entry(now).size() as u64;
        if self.queued_total_size > self.limit {
            self.discard();
            return Err(format!(
                "the output has reached its limit of {} bytes. Raise it with the option limit=SIZE",
                self.limit
            ));
        }
        self.commit_past_limit(now);
        Ok(())
    }

    /// Queues what is staged whatever the limit, as the few bytes that end the files must be.
    pub fn commit_past_limit(&mut self, now: Time) {
        let entry = self.as_entry(now);
        if entry.size() > 0 {
            self.queue.push(entry);
        }
        self.queued_dump_size = self.dump_size();
        self.discard();
    }

    pub fn discard(&mut self) {
        self.meta.clear();
        self.dump.clear();
        self.perf_map.clear();
        self.is_urgent = false;
    }

    fn as_entry(&self, time: Time) -> QueueEntry<'_> {
        let mut entry = QueueEntry {
            time,
            is_urgent: self.is_urgent,
            meta: &[],
            dump: &[],
            perf_map: self.perf_map.as_bytes(),
        };
        if self.has_dump {
            entry.meta = self.meta.bytes();
            entry.dump = self.dump.bytes();
        }
        entry
    }
}
