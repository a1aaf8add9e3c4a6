//! Collecting the records of one event, and handing them to the queue as one entry.

use std::sync::Arc;

use super::queue::{Entry, Queue};
use crate::control::options::Options;
use crate::jitdump;
use crate::perfmap;

pub struct Output {
    pub queue: Arc<Queue>,
    /// These three hold what is staged.
    pub meta: Vec<u8>,
    dump: jitdump::Encoder,
    perf_map: String,
    /// What is staged should reach the disk at once.
    pub is_urgent: bool,
    has_dump: bool,
    has_perf_map: bool,
    /// These count what has gone to the queue.
    dump_size: u64,
    total_size: u64,
    limit: u64,
}

impl Output {
    pub fn new(queue: Arc<Queue>, options: &Options) -> Self {
        Self {
            queue,
            meta: Vec::new(),
            dump: jitdump::Encoder::new(),
            perf_map: String::new(),
            is_urgent: false,
            has_dump: options.jitdump,
            has_perf_map: options.perfmap,
            dump_size: jitdump::HEADER_SIZE.into(),
            total_size: 0,
            limit: options.limit,
        }
    }

    /// The size that the dump will have once all that is staged or queued has been written.
    pub fn dump_size(&self) -> u64 {
        self.dump_size + self.dump.bytes().len() as u64
    }

    /// Returns the code index.
    pub fn stage<'a>(
        &mut self,
        function: &jitdump::Function,
        lines: impl IntoIterator<Item = jitdump::Line<'a>>,
    ) -> u64 {
        if self.has_perf_map {
            perfmap::push_line(
                &mut self.perf_map,
                function.address,
                function.code.len() as u64,
                function.name,
            );
        }
        self.dump.load_with_lines(function, lines)
    }

    /// Queues what is staged. Fails, and discards it, if it would pass the limit.
    pub fn commit(&mut self, now: u64) -> Result<(), String> {
        self.total_size += self.staged(now).size() as u64;
        if self.total_size > self.limit {
            self.discard();
            let limit = self.limit;
            return Err(format!(
                "the output has reached its limit of {limit} bytes. Raise it with the option limit=SIZE"
            ));
        }
        self.commit_past_limit(now);
        Ok(())
    }

    /// For the few bytes that end the files.
    pub fn commit_past_limit(&mut self, now: u64) {
        let entry = self.staged(now);
        if entry.size() > 0 {
            self.queue.push(entry, self.is_urgent);
        }
        self.dump_size = self.dump_size();
        self.discard();
    }

    fn staged(&self, time: u64) -> Entry<'_> {
        let perf_map = self.perf_map.as_bytes();
        if self.has_dump {
            Entry {
                time,
                meta: &self.meta,
                dump: self.dump.bytes(),
                perf_map,
            }
        } else {
            Entry {
                time,
                meta: &[],
                dump: &[],
                perf_map,
            }
        }
    }

    pub fn discard(&mut self) {
        self.meta.clear();
        self.dump.clear();
        self.perf_map.clear();
        self.is_urgent = false;
    }
}
