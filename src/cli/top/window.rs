//! The latest periods, whose sum is shown.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::model::MetricId;
use crate::model::profile::Profile;
use crate::output::report::Question;
use crate::output::store::Period;

pub const MOST_PERIODS: usize = 30;
/// The oldest periods go early if all would take more than this.
const MOST_MEMORY: usize = 32 << 20;

/// Oldest first. A clone shares the periods.
#[derive(Clone, Default)]
pub struct Window(VecDeque<Rc<Period>>);

/// Some periods, added up.
pub struct Sum {
    profile: Profile,
    metric: MetricId,
}

impl Window {
    pub fn add(&mut self, period: Period) {
        self.0.push_back(Rc::new(period));
        while self.0.len() > MOST_PERIODS || (self.0.len() > 1 && self.memory() > MOST_MEMORY) {
            self.0.pop_front();
        }
    }

    fn memory(&self) -> usize {
        self.0.iter().map(|period| period.profile.memory()).sum()
    }

    pub fn sum_of_latest(&self, count: usize) -> Option<Sum> {
        let latest = self.0.iter().skip(self.0.len().saturating_sub(count));
        Sum::of(&Vec::from_iter(latest.map(|period| &**period)))
    }
}

impl Sum {
    /// `None` if there is no period, or the JVM lacks their event.
    pub fn of(periods: &[&Period]) -> Option<Self> {
        let &(_, metric) = periods.first()?.events.first()?;
        let profiles = Vec::from_iter(periods.iter().map(|period| &period.profile));
        let length = periods.iter().map(|period| period.length).sum();
        Some(Self {
            profile: Profile::sum(&profiles, length, |_| true),
            metric,
        })
    }

    pub fn whole(&self) -> Question<'_> {
        Question {
            profile: &self.profile,
            metric: self.metric,
            thread: None,
            only_java: false,
        }
    }
}
