//! Keeping repeated work, such as a poll, to a share of one core.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::clock;
use crate::base::Time;

/// CPU time that is earned as time passes. Each run of the work is charged, and the next run is due
/// once that cost has been earned. The default budget never asks for a pause.
#[derive(Default)]
pub struct CpuBudget {
    time_per_cpu_time: u32,
    advance: Duration,
    shortest_pause: Duration,
    longest_pause: Duration,
    /// The limit on the next pause, if pauses start short and double.
    ramp: Option<Duration>,
    /// When all that has been spent will have been earned.
    paid_off_at: Time,
}

impl CpuBudget {
    /// Over time, the work takes one part in `parts` of a core.
    pub fn one_part_in(parts: u32) -> Self {
        Self {
            time_per_cpu_time: parts,
            longest_pause: Duration::MAX,
            ..Self::default()
        }
    }

    /// Lets this much CPU time be spent before it is earned, so one costly run delays no other.
    pub fn with_advance(mut self, advance: Duration) -> Self {
        self.advance = advance;
        self
    }

    /// Keeps each pause within these bounds, whatever the cost.
    pub fn with_pauses(mut self, pauses: RangeInclusive<Duration>) -> Self {
        (self.shortest_pause, self.longest_pause) = pauses.into_inner();
        self
    }

    /// Starts with this pause and at most doubles it, for work that matters most at first.
    pub fn with_first_pause(mut self, pause: Duration) -> Self {
        self.ramp = Some(pause);
        self
    }

    pub fn charge(&mut self, cost: Duration, now: Time) {
        let owed = self.paid_off_at.since(now) + self.time_per_cpu_time * cost;
        self.pause_for(owed, now);
    }

    /// Takes the longest pause, for work that has nothing to find for now.
    pub fn rest(&mut self, now: Time) {
        self.pause_for(self.longest_pause, now);
    }

    fn pause_for(&mut self, wanted: Duration, now: Time) {
        let mut pause = wanted.clamp(self.shortest_pause, self.longest_pause);
        if let Some(ramp) = &mut self.ramp {
            pause = pause.min(*ramp);
            *ramp = 2 * pause;
        }
        self.paid_off_at = now + pause;
    }

    pub fn due_at(&self) -> Time {
        self.paid_off_at - self.time_per_cpu_time * self.advance
    }

    pub fn time_until_due(&self) -> Duration {
        self.due_at().since(clock::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// In how many of `turns`, which are 100 ms apart, work of this cost is due.
    fn runs_in(turns: u32, cost: Duration) -> u32 {
        let mut budget = CpuBudget::one_part_in(400).with_advance(10 * MS);
        let mut runs = 0;
        for now in (0..turns).map(|turn| Time::ORIGIN + turn * 100 * MS) {
            if budget.due_at() <= now {
                budget.charge(cost, now);
                runs += 1;
            }
        }
        runs
    }

    #[test]
    fn the_advance_pays_for_the_first_runs_and_later_ones_keep_to_their_share() {
        assert_eq!(runs_in(6, 2 * MS), 6);
        // An hour earns 9 s, and the advance pays for one run more.
        assert_eq!(runs_in(36_000, 10 * MS), 901);
    }

    #[test]
    fn pauses_double_until_they_pay_for_the_work_within_their_bounds() {
        let mut budget = CpuBudget::one_part_in(10)
            .with_pauses(15 * MS..=50 * MS)
            .with_first_pause(4 * MS);
        let pauses = [0, 0, 0, 2, 99, 99, 0].map(|cost| {
            let now = budget.due_at();
            budget.charge(cost * MS, now);
            budget.due_at().since(now).as_millis()
        });
        assert_eq!(pauses, [4, 8, 15, 20, 40, 50, 15]);
    }
}
