//! Which spans each thread was in, and when.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::base::{Pid, Time};
use crate::model::{SpanContext, Task};

/// A sample that comes later than this gets no span.
const HISTORY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SpanTimelines {
    /// Each thread's switches, in the order of time.
    switches: FxHashMap<Task, VecDeque<(Time, SpanContext)>>,
    /// For each JVM, the time up to which we have all its switches.
    known_until: FxHashMap<Pid, Time>,
}

impl SpanTimelines {
    pub fn add(&mut self, task: Task, switches: &[(Time, SpanContext)]) {
        self.switches.entry(task).or_default().extend(switches);
    }

    pub fn set_known_until(&mut self, pid: Pid, time: Time) {
        self.known_until.insert(pid, time);
    }

    /// `None` if nothing is known of that time.
    pub fn at(&self, task: Task, time: Time) -> Option<SpanContext> {
        let switches = self.switches.get(&task)?;
        let last = switches
            .partition_point(|&(since, _)| since <= time)
            .checked_sub(1)?;
        (time <= *self.known_until.get(&task.pid)?).then(|| switches[last].1)
    }

    /// Frees what no sample after `limit` needs.
    pub fn forget_before(&mut self, limit: Time) {
        let horizon = limit - HISTORY;
        self.switches.retain(|_, switches| {
            let old = switches.partition_point(|&(since, _)| since < horizon);
            let is_in_span = old > 0 && switches[old - 1].1 != SpanContext::NONE;
            switches.drain(..old - usize::from(is_in_span));
            !switches.is_empty()
        });
    }

    pub fn forget_process(&mut self, pid: Pid) {
        self.switches.retain(|task, _| task.pid != pid);
        self.known_until.remove(&pid);
    }

    pub fn memory_of(&self, is_charged: impl Fn(Pid) -> bool) -> usize {
        let charged = self
            .switches
            .iter()
            .filter(|(task, _)| is_charged(task.pid));
        charged
            .map(|(_, switches)| (2 + switches.capacity()) * size_of::<(Time, SpanContext)>())
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SpanId;

    #[test]
    fn a_time_that_the_log_does_not_cover_has_no_span() {
        let (task, second) = (Task::default(), |number| {
            Time::ORIGIN + Duration::from_secs(number)
        });
        let context = |id| SpanContext {
            call: SpanId(id),
            ..SpanContext::NONE
        };
        let mut timelines = SpanTimelines::default();
        timelines.add(task, &[(second(10), context(1)), (second(20), context(2))]);
        timelines.set_known_until(task.pid, second(40));
        let spans = |timelines: &SpanTimelines| {
            [9, 10, 19, 40, 41].map(|time| Some(timelines.at(task, second(time))?.call.0))
        };
        assert_eq!(spans(&timelines), [None, Some(1), Some(1), Some(2), None]);
        timelines.forget_before(second(39));
        assert_eq!(spans(&timelines), [None, None, None, Some(2), None]);
    }
}
