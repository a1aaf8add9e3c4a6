//! A buffer for each processor, into which all our events on that processor write.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use super::processors::{self, Processors};
use crate::base::Tid;
use crate::capture::sampler::{Inbox, SamplingPlan};
use crate::formats::perfdata::{Counter, EventId, EventSpec, PerfRecord, Rate, flag};
use crate::sys::current_tid;
use crate::sys::perf_event::{PerfEvent, RingBuffer};

/// A sample takes as much of a ring as its copy of the stack might, so this holds 128 of the
/// largest.
const LARGEST_RING: usize = 8 << 20;
/// A continuous plan has few samples, and should take little memory. Its rings get this much for
/// each sample a second, which is a fifth of a second's worth.
const CONTINUOUS_BYTES_PER_HERTZ: usize = 13 << 10;
/// With less than this, most samples would be lost.
const SMALLEST_RING: usize = 256 << 10;
const MOST_BYTES_IN_ALL: usize = 256 << 20;

struct Ring {
    processor: u32,
    buffer: RingBuffer,
}

pub struct Rings {
    all: Vec<Ring>,
    size: usize,
}

/// An event that writes to one of the rings. It takes no samples until it is enabled.
pub struct OpenEvent {
    pub id: EventId,
    pub event: PerfEvent,
}

/// How many bytes of each ring were unread at one moment.
pub struct Unread(Vec<usize>);

impl Rings {
    /// Maps the largest rings that the limit on locked memory allows. If that allows none, the
    /// error is of the kind `PermissionDenied`.
    pub fn map(plan: &SamplingPlan) -> io::Result<Self> {
        let processors = processors::online();
        let mut size = LARGEST_RING;
        if plan.is_continuous {
            let wanted = CONTINUOUS_BYTES_PER_HERTZ * plan.frequency as usize;
            size = wanted.next_power_of_two().clamp(4 * SMALLEST_RING, size);
        }
        while size > SMALLEST_RING && size * processors.len() > MOST_BYTES_IN_ALL {
            size /= 2;
        }
        loop {
            let mut rings = Self {
                all: Vec::new(),
                size,
            };
            match rings.add_missing(&processors) {
                Err(_) if size > SMALLEST_RING => size /= 2,
                result => return result.map(|()| rings),
            }
        }
    }

    pub fn add_missing(&mut self, processors: &Processors) -> io::Result<()> {
        let size = self.size;
        // A ring needs an event to own it. One on ourselves outlasts every thread that we sample.
        let owner = EventSpec {
            flags: flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV | flag::WATERMARK,
            wakeup_watermark: size as u32 / 4,
            ..EventSpec::new(Counter::DUMMY, Rate::Period(0))
        };
        for processor in processors - &self.processors().collect() {
            let event = PerfEvent::open(&owner.to_bytes(), current_tid(), processor)?;
            self.all.push(Ring {
                processor,
                buffer: RingBuffer::map(event, size)?,
            });
        }
        Ok(())
    }

    pub fn processors(&self) -> impl ExactSizeIterator<Item = u32> {
        self.all.iter().map(|ring| ring.processor)
    }

    /// Opens an event for a thread on each processor that `is_wanted`.
    pub fn open_events(
        &self,
        spec: EventSpec,
        thread: Tid,
        is_wanted: impl Fn(u32) -> bool,
    ) -> nix::Result<Vec<OpenEvent>> {
        let attr = EventSpec {
            flags: spec.flags | flag::DISABLED,
            ..spec
        }
        .to_bytes();
        let mut opened = Vec::new();
        for ring in self.all.iter().filter(|ring| is_wanted(ring.processor)) {
            let event = PerfEvent::open(&attr, thread, ring.processor)?;
            event.write_to(&ring.buffer)?;
            opened.push(OpenEvent {
                id: EventId(event.id()?),
                event,
            });
        }
        Ok(opened)
    }

    /// Returns when a ring is a quarter full, when the sampler is woken, or after `timeout`.
    pub fn wait(&self, inbox: &Inbox, timeout: Duration) {
        // Whole milliseconds keep a short timeout from making the caller spin.
        let timeout = Duration::from_millis(timeout.as_micros().div_ceil(1000) as u64);
        inbox.wait_for_any(self.all.iter().map(|ring| ring.buffer.as_fd()), timeout);
    }

    pub fn unread(&self) -> Unread {
        let size_of = |ring: &Ring| ring.buffer.unread().iter().map(|part| part.len()).sum();
        Unread(self.all.iter().map(size_of).collect())
    }

    /// Visits the records that `unread` covers, one ring after another.
    pub fn visit(&self, unread: &Unread, mut visit: impl FnMut(&PerfRecord)) {
        for (ring, &size) in self.all.iter().zip(&unread.0) {
            let [first, second] = ring.buffer.unread();
            let first = &first[..size.min(first.len())];
            visit_records(first, &second[..size - first.len()], &mut visit);
        }
    }

    pub fn give_back(&mut self, unread: Unread) {
        for (ring, size) in self.all.iter_mut().zip(unread.0) {
            ring.buffer.give_back(size);
        }
    }
}

/// Visits the records in two parts, of which one may begin in the first and end in the second.
fn visit_records(first: &[u8], mut second: &[u8], visit: &mut impl FnMut(&PerfRecord)) {
    let rest = visit_whole_records(first, visit);
    if let Some(size) = PerfRecord::stated_size(rest)
        && let Some((end, after)) = second.split_at_checked(size.saturating_sub(rest.len()))
    {
        visit_whole_records(&[rest, end].concat(), visit);
        second = after;
    }
    visit_whole_records(second, visit);
}

/// Returns what follows the last.
fn visit_whole_records<'a>(mut bytes: &'a [u8], visit: &mut impl FnMut(&PerfRecord)) -> &'a [u8] {
    while let Ok(Some(record)) = PerfRecord::at_start_of(bytes) {
        visit(&record);
        bytes = &bytes[record.size()..];
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::perfdata::tests::record;

    #[test]
    fn a_record_is_whole_wherever_the_ring_wraps() {
        let bytes = [record(9, &[1; 8]), record(9, &[2; 40]), record(9, &[])].concat();
        // The kernel keeps records aligned to 8 bytes.
        for wrap in (0..=bytes.len()).step_by(8) {
            let (first, second) = bytes.split_at(wrap);
            let mut sizes = Vec::new();
            visit_records(first, second, &mut |record| sizes.push(record.size()));
            assert_eq!(sizes, [16, 48, 8], "wrapping at {wrap}");
        }
    }
}
