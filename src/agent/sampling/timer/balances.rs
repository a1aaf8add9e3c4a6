//! Scaling the samples of threads that have run little to the CPU time that they have really used.
//!
//! Such threads are on the clock of ticks, which can see far too much or too little of them: the
//! scheduler starts and stops threads at ticks. How likely a tick is to find a thread depends on its
//! *age*, the CPU time that it has used so far. So for each class of ages we keep a balance of the
//! exact time against the time that samples stand for, and the class's next samples settle it.
//!
//! A thread also runs before it has a timer, and after that has gone. The process's own CPU time tells
//! how long, and that time is reported as not sampled.

use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

/// The age at which each class but the last ends, in microseconds.
const CLASS_ENDS: [u64; 13] = [
    100, 150, 250, 350, 500, 700, 1000, 1400, 2000, 3000, 5000, 10_000, 30_000,
];
const CLASSES: usize = CLASS_ENDS.len() + 1;

/// If ticks never find a class, its time must not all go to the odd sample. Beyond this much, it is
/// reported as not sampled.
const MOST_OWED: Duration = Duration::from_millis(500);
/// Less time than this is not reported as not sampled, since chance alone leaves as much.
const LEAST_REPORTED: Duration = Duration::from_millis(50);

/// Both balances are in nanoseconds.
#[derive(Default)]
struct AgeClass {
    /// The exact time less that of the ticks, since the last [`Balances::settle`]. Samples are
    /// counted at once and exact times later, so this is not right until then.
    unsettled: AtomicI64,
    /// What the next samples are to make up for.
    owed: AtomicI64,
}

/// A signal handler may use this, since it has only atomics.
pub struct Balances {
    classes: [AgeClass; CLASSES],
    /// The nanoseconds of the process that neither a class nor a sample on the exact clock has counted.
    untimed: AtomicI64,
    period: i64,
}

impl Balances {
    pub fn new(period: Duration) -> Self {
        Self {
            classes: std::array::from_fn(|_| AgeClass::default()),
            untimed: AtomicI64::new(0),
            period: nanoseconds(period).max(1),
        }
    }

    /// Counts CPU time that the process as a whole has used.
    pub fn add_process_time(&self, used: Duration) {
        self.untimed.fetch_add(nanoseconds(used), Ordering::Relaxed);
    }

    /// Counts a sample of a thread that is on the exact clock.
    pub fn add_exact_sample(&self, periods: u64) {
        let time = (periods as i64).saturating_mul(self.period);
        self.untimed.fetch_sub(time, Ordering::Relaxed);
    }

    /// Counts the exact time of a thread that has run from one age to another.
    pub fn add_exact_time(&self, ages: Range<Duration>) {
        let time = nanoseconds(ages.end.saturating_sub(ages.start));
        self.untimed.fetch_sub(time, Ordering::Relaxed);
        let mut start = ages.start;
        for (position, class) in self.classes.iter().enumerate().skip(class_of(start)) {
            let end = end_of_class(position).min(ages.end).max(start);
            class
                .unsettled
                .fetch_add(nanoseconds(end - start), Ordering::Relaxed);
            start = end;
        }
    }

    /// The periods that a sample is to stand for, if the ticks have given it `periods`.
    pub fn weigh(&self, age: Duration, periods: u64) -> u64 {
        let class = &self.classes[class_of(age)];
        let periods = periods as i64;
        let by_ticks = periods.saturating_mul(self.period);
        class.unsettled.fetch_sub(by_ticks, Ordering::Relaxed);
        // A part of what is owed is chance, so one sample takes only half.
        let share = class.owed.load(Ordering::Relaxed) / 2;
        let extra = (share / self.period).max(-periods);
        class.owed.fetch_sub(extra * self.period, Ordering::Relaxed);
        (periods + extra) as u64
    }

    /// For when the exact times of all threads have just been counted. Returns the periods that are
    /// to be reported as not sampled.
    pub fn settle(&self) -> u64 {
        let mut unsampled = 0;
        let untimed = self.untimed.load(Ordering::Relaxed);
        if untimed >= nanoseconds(LEAST_REPORTED) {
            unsampled = (untimed / self.period) as u64;
            self.add_exact_sample(unsampled);
        }
        for class in &self.classes {
            let unsettled = class.unsettled.swap(0, Ordering::Relaxed);
            let owed = class.owed.fetch_add(unsettled, Ordering::Relaxed) + unsettled;
            let excess = (owed - nanoseconds(MOST_OWED)).max(0) / self.period;
            class
                .owed
                .fetch_sub(excess * self.period, Ordering::Relaxed);
            unsampled += excess as u64;
        }
        unsampled
    }

    /// As [`Self::settle`], for when no more samples will come.
    pub fn close(&self) -> u64 {
        let unsampled = self.settle();
        let take_owed = |class: &AgeClass| class.owed.swap(0, Ordering::Relaxed);
        let owed: i64 = self.classes.iter().map(take_owed).sum();
        if owed < nanoseconds(LEAST_REPORTED) {
            return unsampled;
        }
        unsampled + (owed / self.period) as u64
    }
}

fn class_of(age: Duration) -> usize {
    CLASS_ENDS.partition_point(|&end| Duration::from_micros(end) <= age)
}

fn end_of_class(position: usize) -> Duration {
    let end = CLASS_ENDS.get(position).copied();
    end.map_or(Duration::MAX, Duration::from_micros)
}

fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_millis(1);
    const TASK: Range<Duration> = Duration::from_micros(700)..Duration::from_micros(950);
    const IN_TASK: Duration = Duration::from_micros(800);

    /// The periods in samples and those not sampled, of 40,000 tasks that take 10,000 periods. One
    /// in `tasks_per_tick` is found by a tick of four periods, and 16 would be right.
    fn periods_found(tasks_per_tick: u32) -> [u64; 2] {
        let balances = Balances::new(PERIOD);
        let [mut sampled, mut unsampled] = [0, 0];
        for task in 1..=40_000 {
            if task % tasks_per_tick == 0 {
                sampled += balances.weigh(IN_TASK, 4);
            }
            balances.add_exact_time(TASK);
            balances.add_process_time(TASK.end - TASK.start);
            if task % 200 == 0 {
                unsampled += balances.settle();
            }
        }
        [sampled, unsampled + balances.close()]
    }

    #[test]
    fn samples_add_up_to_the_exact_time_whatever_the_ticks_see() {
        for tasks_per_tick in [8, 16, 100] {
            let [sampled, _] = periods_found(tasks_per_tick);
            assert!(
                sampled.abs_diff(10_000) < 100,
                "{tasks_per_tick}: {sampled}"
            );
        }
    }

    #[test]
    fn time_that_no_tick_sees_is_reported_as_not_sampled() {
        assert_eq!(periods_found(u32::MAX), [0, 10_000]);
    }

    #[test]
    fn time_outside_every_timer_is_reported_as_not_sampled() {
        let balances = Balances::new(PERIOD);
        balances.add_process_time(1000 * PERIOD);
        balances.add_exact_time(Duration::ZERO..20 * PERIOD);
        balances.add_exact_sample(900);
        assert_eq!([balances.settle(), balances.settle()], [80, 0]);
    }

    #[test]
    fn a_class_gets_nothing_of_what_another_is_owed() {
        let balances = Balances::new(PERIOD);
        for _ in 0..400 {
            balances.add_exact_time(TASK);
        }
        balances.settle();
        assert_eq!(balances.weigh(2 * IN_TASK, 4), 4);
        assert_eq!(balances.weigh(IN_TASK, 4), 54);
    }
}
