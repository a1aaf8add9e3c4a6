//! Choosing which allocations are sampled, which the JVM itself does unevenly.
//!
//! Before JDK 25, large objects lose samples to the small ones that follow them ([`Counting`]). JDK
//! 11 also samples too often after a large object. And every release draws a thread's first sample
//! from the thread's address, so that threads which replace each other are all sampled alike.
//!
//! So the agent draws its own *sample points* on the thread's true count of bytes, and sets the
//! JVM's countdown so that an event comes no later than the next point. An event that comes before
//! the point is no sample, and only serves to set the countdown again.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};

use super::draw_fraction;
use crate::agent::hotspot::{Counting, HeapSampler};

/// The agent writes a countdown only after it has predicted this many of the JVM's own samples.
const PREDICTIONS_FOR_TRUST: u32 = 4;
/// A shorter countdown proves too little, since any small number would pass for one.
const SHORTEST_PREDICTION: u64 = 1024;
/// The last bytes before a point take one step. Objects this small are seldom outside a TLAB.
const SHORTEST_STEP: u64 = 1024;

thread_local! {
    static NEXT_SAMPLE: Cell<NextSample> = const { Cell::new(NextSample::UNKNOWN) };
}

/// What a thread knew of its next sample at its last event.
#[derive(Clone, Copy)]
struct NextSample {
    /// The mean of the distribution that the distance was drawn from. `None` if the JVM drew it as
    /// the thread started.
    interval: Option<u32>,
    generation: u32,
    /// The thread's count of bytes.
    allocated: u64,
    /// The JVM's countdown.
    countdown: u64,
    /// The bytes up to our own point. `None` if the JVM has drawn the countdown.
    distance: Option<u64>,
}

impl NextSample {
    const UNKNOWN: Self = Self {
        interval: None,
        generation: 0,
        allocated: 0,
        countdown: 0,
        distance: None,
    };

    /// The bytes that the thread has allocated since, of which the last `size` are one object.
    fn progress(&self, sampler: &HeapSampler, size: u64, generation: u32) -> u64 {
        if self.generation == generation {
            sampler.allocated().saturating_sub(self.allocated)
        } else {
            self.countdown.saturating_add(size)
        }
    }

    /// Whether the JVM's countdown has ended inside the object that it has sampled. The JVM also
    /// counts the unused end of each TLAB, which the margin allows for.
    fn has_predicted(&self, sampler: &HeapSampler, size: u64) -> bool {
        let progress = sampler.allocated().saturating_sub(self.allocated);
        let object = progress.saturating_sub(size)..=progress.saturating_add(progress / 16);
        self.countdown >= SHORTEST_PREDICTION
            && object.contains(&self.countdown)
            && sampler.countdown() != self.countdown
    }
}

/// What one of the JVM's allocation events is.
pub enum Decision {
    /// The object lies before the next point.
    NoSample,
    /// `interval` is the mean distance at which the sample was drawn. `None` if the JVM drew it as
    /// the thread started.
    Sample { interval: Option<u32> },
}

#[derive(Default)]
pub struct SamplePoints {
    true_predictions: AtomicU32,
    /// Counts how often sampling has been turned on. The JVM counts no bytes down while it is off.
    generation: AtomicU32,
}

impl SamplePoints {
    pub fn begin_generation(&self) {
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    /// Judges the event for an object of `size` bytes, and arranges for the next. Without `sampler`,
    /// the JVM chooses the samples.
    pub fn on_event(&self, sampler: Option<&HeapSampler>, size: u64, interval: u32) -> Decision {
        let last = NEXT_SAMPLE.get();
        let sample = Decision::Sample {
            interval: last.interval,
        };
        let Some(sampler) = sampler else {
            NEXT_SAMPLE.set(NextSample {
                interval: Some(interval),
                ..NextSample::UNKNOWN
            });
            return sample;
        };
        let generation = self.generation.load(Ordering::Relaxed);
        if let Some(distance) = last.distance
            && let Some(left) = distance.checked_sub(last.progress(sampler, size, generation))
        {
            self.aim(sampler, size, left, last.interval);
            return Decision::NoSample;
        }
        if !self.is_trusted() && last.has_predicted(sampler, size) {
            self.true_predictions.fetch_add(1, Ordering::Relaxed);
        }
        self.aim(sampler, size, draw_distance(interval), Some(interval));
        sample
    }

    /// Many threads end before their second sample, so the first must be ours too.
    pub fn on_thread_start(&self, sampler: &HeapSampler, interval: u32) {
        // A TLAB that exists has the JVM's own countdown built into its end.
        if !sampler.has_tlab() {
            self.aim(sampler, 0, draw_distance(interval), Some(interval));
        }
    }

    fn is_trusted(&self) -> bool {
        self.true_predictions.load(Ordering::Relaxed) >= PREDICTIONS_FOR_TRUST
    }

    /// Sets the countdown for a point `distance` bytes after an object of `size` bytes. Until the
    /// countdown is trusted, this only notes the one that the JVM has drawn.
    fn aim(&self, sampler: &HeapSampler, size: u64, distance: u64, interval: Option<u32>) {
        let distance = self.is_trusted().then_some(distance);
        if let Some(distance) = distance {
            let room = sampler.room();
            let step = match sampler.counting() {
                Counting::Exact => distance,
                // The object may have gone outside the TLAB. The JVM then sets no end for the step, and
                // may take the step twice before it sends an event.
                Counting::Forgetful if size > room => {
                    let step = step_towards(distance, 0);
                    sampler.end_tlab_after(step);
                    step
                }
                Counting::Forgetful | Counting::Lagging => step_towards(distance, room),
            };
            // SAFETY: the word has predicted the JVM's samples.
            unsafe { sampler.set_countdown(step) };
        }
        NEXT_SAMPLE.set(NextSample {
            interval,
            generation: self.generation.load(Ordering::Relaxed),
            allocated: sampler.allocated(),
            countdown: sampler.countdown(),
            distance,
        });
    }
}

/// The longest countdown with which the JVM cannot pass a point `distance` bytes ahead unnoticed.
///
/// The JVM notices when the bytes inside the TLAB reach the countdown, or those outside do. So it can
/// miss a step of each, and one more inside after an object has gone outside. But while half of the
/// TLAB's `room` is free, only an object larger than that half goes outside.
fn step_towards(distance: u64, room: u64) -> u64 {
    distance.min((distance / 3).max(room / 2).max(SHORTEST_STEP))
}

/// A distance from the exponential distribution, which `objects_per_sample` assumes.
fn draw_distance(interval: u32) -> u64 {
    let chance = 1.0 - draw_fraction();
    (-chance.ln() * f64::from(interval)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_in_a_roomy_tlab_takes_one_step_and_any_other_is_closed_in_on() {
        assert_eq!(step_towards(500_000, 4_000_000), 500_000);
        assert_eq!(step_towards(500_000, 600_000), 300_000);
        assert_eq!(step_towards(600_000, 0), 200_000);
        assert_eq!(step_towards(900, 0), 900);
    }
}
