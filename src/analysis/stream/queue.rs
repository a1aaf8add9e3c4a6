//! Putting in time order what waits until all that came before it is known.

use crate::analysis::unwind::Step;
use std::collections::BTreeMap;

use crate::base::Time;
use crate::model::OwnedSample;

/// Past this many bytes, the earliest samples leave the queue whether or not their wait is over.
const MOST_BYTES: usize = 256 << 20;

/// Takes items in any order, and gives them back by time, and at equal times as they came.
pub struct TimeQueue<Item> {
    items: BTreeMap<(Time, u64), Item>,
    arrivals: u64,
}

impl<Item> Default for TimeQueue<Item> {
    fn default() -> Self {
        Self {
            items: BTreeMap::new(),
            arrivals: 0,
        }
    }
}

impl<Item> TimeQueue<Item> {
    pub fn push(&mut self, time: Time, item: Item) {
        self.arrivals += 1;
        self.items.insert((time, self.arrivals), item);
    }

    /// [`Time::NEVER`] if the queue is empty.
    pub fn earliest(&self) -> Time {
        let first = self.items.first_key_value();
        first.map_or(Time::NEVER, |(&(time, _), _)| time)
    }

    pub fn pop_until(&mut self, limit: Time) -> Option<(Time, Item)> {
        let first = self.items.first_entry()?;
        let (time, _) = *first.key();
        (time <= limit).then(|| (time, first.remove()))
    }
}

pub struct WaitingSample {
    pub sample: OwnedSample,
    /// `None` if the sample is to be unwound when its wait is over.
    pub steps: Option<Vec<Step>>,
}

impl WaitingSample {
    fn size(&self) -> usize {
        self.sample.size() + self.steps.as_deref().map_or(0, size_of_val)
    }
}

#[derive(Default)]
pub struct SampleQueue {
    samples: TimeQueue<WaitingSample>,
    bytes: usize,
}

impl SampleQueue {
    pub fn extend(&mut self, samples: impl IntoIterator<Item = WaitingSample>) {
        for waiting in samples {
            self.bytes += waiting.size();
            self.samples.push(waiting.sample.time(), waiting);
        }
    }

    pub fn earliest(&self) -> Time {
        self.samples.earliest()
    }

    /// The earliest sample, if it is no later than `limit` or the queue is overfull.
    pub fn pop_until(&mut self, limit: Time) -> Option<WaitingSample> {
        let is_overfull = self.bytes > MOST_BYTES;
        let limit = if is_overfull { Time::NEVER } else { limit };
        let (_, sample) = self.samples.pop_until(limit)?;
        self.bytes -= sample.size();
        Some(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{MetricId, Sample, StackCopy, Task};

    fn sample_at(time: u64, stack: &[u8]) -> WaitingSample {
        let sample = OwnedSample::new(&Sample {
            copy: StackCopy {
                bytes: stack,
                ..StackCopy::default()
            },
            ..Sample::bare(MetricId::from(0), Task::default(), Time(time), 1)
        });
        WaitingSample {
            sample,
            steps: None,
        }
    }

    #[test]
    fn samples_leave_by_time_and_then_as_they_came() {
        let mut queue = SampleQueue::default();
        for (time, stack) in [(3, b"d"), (1, b"a"), (2, b"b"), (2, b"c")] {
            queue.extend([sample_at(time, stack)]);
        }
        let mut left = Vec::new();
        while let Some(WaitingSample { sample, .. }) = queue.pop_until(Time(2)) {
            left.extend_from_slice(sample.sample().copy.bytes);
        }
        assert_eq!(left, b"abc");
        assert_eq!(queue.earliest(), Time(3));
    }

    #[test]
    fn an_overfull_queue_lets_its_earliest_go() {
        let stack = vec![0; MOST_BYTES / 2];
        let mut queue = SampleQueue::default();
        queue.extend([sample_at(9, &stack)]);
        assert!(queue.pop_until(Time(0)).is_none());
        queue.extend([sample_at(8, &stack)]);
        assert_eq!(queue.pop_until(Time(0)).unwrap().sample.time(), Time(8));
        assert!(queue.pop_until(Time(0)).is_none());
    }
}
