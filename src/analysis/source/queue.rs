//! Samples that must wait, either for earlier ones or for their process's dump.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Sample;
use crate::base::Time;
use crate::base::table::{Table, table_id};
use crate::model::HeldSample;

/// Past this many bytes, the earliest samples leave the queue whether or not their wait is over.
const MOST_BYTES: usize = 256 << 20;

table_id!(SlotId);

/// The order in which samples leave: by time, and at equal times as they came.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    time: Time,
    arrival: u64,
    slot: SlotId,
}

/// Takes samples in any order, and gives them back in time order.
#[derive(Default)]
pub struct SampleQueue {
    tickets: BinaryHeap<Reverse<Ticket>>,
    slots: Table<SlotId, HeldSample>,
    /// The slots whose samples have left. Their buffers serve the next ones.
    free: Vec<SlotId>,
    arrivals: u64,
    held_bytes: usize,
}

impl SampleQueue {
    pub fn is_empty(&self) -> bool {
        self.tickets.is_empty()
    }

    pub fn earliest(&self) -> Option<Time> {
        self.tickets.peek().map(|Reverse(ticket)| ticket.time)
    }

    pub fn push(&mut self, sample: &Sample) {
        self.push_held(HeldSample::new(sample, Vec::new()));
    }

    pub fn push_held(&mut self, sample: HeldSample) {
        let time = sample.time();
        let slot = if let Some(slot) = self.free.pop() {
            self.slots[slot] = sample;
            slot
        } else {
            self.slots.push_and_get_key(sample)
        };
        self.held_bytes += self.slots[slot].size();
        self.arrivals += 1;
        self.tickets.push(Reverse(Ticket {
            time,
            arrival: self.arrivals,
            slot,
        }));
    }

    /// The earliest sample, if it is no later than `limit` or the queue is overfull.
    pub fn pop_until(&mut self, limit: Time) -> Option<Sample<'_>> {
        if self.earliest()? > limit && self.held_bytes <= MOST_BYTES {
            return None;
        }
        let Reverse(Ticket { slot, .. }) = self.tickets.pop()?;
        self.free.push(slot);
        self.held_bytes -= self.slots[slot].size();
        Some(self.slots[slot].sample())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{MetricId, StackCopy, Task};

    fn sample_at(time: u64, stack: &[u8]) -> Sample<'_> {
        Sample {
            copy: StackCopy {
                bytes: stack,
                ..StackCopy::default()
            },
            ..Sample::bare(MetricId::from(0), Task::default(), Time(time), 1)
        }
    }

    #[test]
    fn samples_leave_by_time_and_then_as_they_came() {
        let mut queue = SampleQueue::default();
        for (time, stack) in [(3, b"d"), (1, b"a"), (2, b"b"), (2, b"c")] {
            queue.push(&sample_at(time, stack));
        }
        let mut left = Vec::new();
        while let Some(sample) = queue.pop_until(Time(2)) {
            left.extend_from_slice(sample.copy.bytes);
        }
        assert_eq!(left, b"abc");
        assert_eq!(queue.earliest(), Some(Time(3)));
    }

    #[test]
    fn an_overfull_queue_lets_its_earliest_go() {
        let stack = vec![0; MOST_BYTES / 2];
        let mut queue = SampleQueue::default();
        queue.push(&sample_at(9, &stack));
        assert!(queue.pop_until(Time(0)).is_none());
        queue.push(&sample_at(8, &stack));
        assert_eq!(queue.pop_until(Time(0)).unwrap().time, Time(8));
        assert!(queue.pop_until(Time(0)).is_none());
    }
}
