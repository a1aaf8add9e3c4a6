//! Samples that must wait, either for earlier ones or for their process's dump.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Chain, Sample};
use crate::base::Time;
use crate::base::table::{Table, table_id};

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

/// A sample that owns its bytes.
pub struct HeldSample {
    /// Its slices are empty, since their bytes are in `bytes`.
    fields: Sample<'static>,
    /// The kernel's chain, the user chain, the registers, the label and the stack, in this order.
    bytes: Vec<u8>,
    kernel_chain_size: usize,
    user_chain_size: usize,
    registers_size: usize,
    label_size: usize,
}

impl HeldSample {
    pub fn task(&self) -> super::Task {
        self.fields.task
    }

    /// `bytes` is a buffer to reuse.
    pub fn new(sample: &Sample, mut bytes: Vec<u8>) -> Self {
        let copy = sample.copy;
        let parts = [
            sample.kernel_chain.0,
            sample.user_chain.0,
            copy.registers.values,
            sample.detail.label,
            copy.bytes,
        ];
        bytes.clear();
        bytes.reserve(parts.iter().map(|part| part.len()).sum());
        for part in parts {
            bytes.extend_from_slice(part);
        }
        let mut fields = Sample {
            user_ip: sample.user_ip,
            kernel_ip: sample.kernel_ip,
            is_unwound: sample.is_unwound,
            deferral: sample.deferral,
            ..Sample::bare(sample.metric, sample.task, sample.time, sample.weight)
        };
        fields.detail.thousandths = sample.detail.thousandths;
        fields.copy.registers.mask = copy.registers.mask;
        fields.copy.is_full = copy.is_full;
        Self {
            fields,
            bytes,
            kernel_chain_size: sample.kernel_chain.0.len(),
            user_chain_size: sample.user_chain.0.len(),
            registers_size: copy.registers.values.len(),
            label_size: sample.detail.label.len(),
        }
    }

    pub(super) fn sample(&self) -> Sample<'_> {
        let (kernel_chain, rest) = self.bytes.split_at(self.kernel_chain_size);
        let (user_chain, rest) = rest.split_at(self.user_chain_size);
        let (registers, rest) = rest.split_at(self.registers_size);
        let (label, stack) = rest.split_at(self.label_size);
        let mut sample = self.fields;
        sample.kernel_chain = Chain(kernel_chain);
        sample.user_chain = Chain(user_chain);
        sample.copy.registers.values = registers;
        sample.copy.bytes = stack;
        sample.detail.label = label;
        sample
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }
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
        let buffer = match self.free.last() {
            Some(&slot) => std::mem::take(&mut self.slots[slot].bytes),
            None => Vec::new(),
        };
        self.push_held(HeldSample::new(sample, buffer));
    }

    pub fn push_held(&mut self, sample: HeldSample) {
        let time = sample.fields.time;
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
    use crate::source::{MetricId, StackCopy, Task};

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
