//! A source that is read on a thread of its own.
//!
//! To decompress and sort a recording's samples takes about as long as to unwind and name them, so
//! the two run side by side.

use std::sync::mpsc::SyncSender;

use anyhow::Result;

use super::{Change, Event, Facts, Marker, Source};
use crate::base::Time;
use crate::model::HeldSample;
use crate::sys::parallel;

/// Events cross between the threads in batches of about this many bytes. That makes wake-ups rare,
/// and still fits the processor's cache.
const BATCH_SIZE: usize = 256 << 10;
const MOST_WAITING_BATCHES: usize = 4;

/// Yields what the source inside yields, in the same order.
pub struct ReadAhead<Inner>(pub Inner);

impl<Inner: Source + Send> Source for ReadAhead<Inner> {
    fn facts(&self) -> &Facts {
        self.0.facts()
    }

    fn run(&mut self, receive: &mut dyn FnMut(Event)) -> Result<()> {
        let read = |sender| send_batches(&mut self.0, &sender);
        let pass_on = |batch: Batch| {
            for event in batch.events {
                event.give_to(receive);
            }
        };
        match parallel::pipe(MOST_WAITING_BATCHES, read, pass_on) {
            Some(result) => result,
            None => self.0.run(receive),
        }
    }
}

fn send_batches(source: &mut impl Source, sender: &SyncSender<Batch>) -> Result<()> {
    // Sending fails only if the receiver has panicked, and that panic is what gets reported.
    let send = |batch| drop(sender.send(batch));
    let mut batch = Batch::default();
    let result = source.run(&mut |event| {
        batch.add(event);
        if batch.size >= BATCH_SIZE {
            send(std::mem::take(&mut batch));
        }
    });
    send(batch);
    result
}

#[derive(Default)]
struct Batch {
    events: Vec<HeldEvent>,
    /// In bytes.
    size: usize,
}

impl Batch {
    fn add(&mut self, event: Event) {
        let held = HeldEvent::new(event);
        self.size += match &held {
            HeldEvent::Sample(sample) => sample.size(),
            _ => size_of::<HeldEvent>(),
        };
        self.events.push(held);
    }
}

/// An [`Event`] that owns its bytes.
enum HeldEvent {
    Change { time: Time, change: Change },
    Sample(HeldSample),
    Marker(Marker),
    Progress(Time),
}

impl HeldEvent {
    fn new(event: Event) -> Self {
        match event {
            Event::Change { time, change } => Self::Change { time, change },
            Event::Sample(sample) => Self::Sample(HeldSample::new(&sample, Vec::new())),
            Event::Marker(marker) => Self::Marker(marker),
            Event::Progress(time) => Self::Progress(time),
        }
    }

    fn give_to(self, receive: &mut dyn FnMut(Event)) {
        match self {
            Self::Change { time, change } => receive(Event::Change { time, change }),
            Self::Sample(held) => receive(Event::Sample(held.sample())),
            Self::Marker(marker) => receive(Event::Marker(marker)),
            Self::Progress(time) => receive(Event::Progress(time)),
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;
    use crate::dev::fakes;
    use crate::model::{MetricId, Sample, Task};

    const STACK_SIZE: usize = BATCH_SIZE / 10;
    const SAMPLES: u8 = 205;

    /// Sample number `n` is taken at time `n`, and its stack is all `n`. A failure follows the last.
    struct DamagedAtEnd(Facts);

    impl Source for DamagedAtEnd {
        fn facts(&self) -> &Facts {
            &self.0
        }

        fn run(&mut self, receive: &mut dyn FnMut(Event)) -> Result<()> {
            for number in 0..SAMPLES {
                let time = Time(number.into());
                let stack = vec![number; STACK_SIZE];
                let mut sample = Sample::bare(MetricId::from(0), Task::default(), time, 1);
                sample.copy.bytes = &stack;
                receive(Event::Progress(time));
                receive(Event::Sample(sample));
            }
            bail!("a record is cut off")
        }
    }

    #[test]
    fn all_that_comes_before_a_failure_arrives_whole_and_in_order() {
        let mut progress = Time::NEVER;
        let mut samples = 0;
        let result = ReadAhead(DamagedAtEnd(fakes::facts())).run(&mut |event| match event {
            Event::Progress(time) => progress = time,
            Event::Sample(sample) => {
                assert_eq!(sample.time, Time(samples.into()));
                assert_eq!(sample.time, progress);
                assert_eq!(sample.copy.bytes, [samples; STACK_SIZE]);
                samples += 1;
            }
            Event::Change { .. } | Event::Marker(_) => panic!("the source has none"),
        });
        assert_eq!(samples, SAMPLES);
        assert_eq!(result.unwrap_err().to_string(), "a record is cut off");
    }
}
