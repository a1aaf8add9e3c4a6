//! Adding the samples of pprofs to a profile.

use std::ops::Range;
use std::time::Duration;

use super::frames::FileFrames;
use super::index::IndexedPprof;
use super::measures::Measure;
use crate::analysis::aggregate::ProfileRequest;
use crate::analysis::import::collector::Collector;
use crate::analysis::import::{Budget, TooLarge};
use crate::analysis::symbols::Naming;
use crate::base::table::Table;
use crate::base::text::single_line;
use crate::base::{Tid, Time};
use crate::formats::pprof::{PID_LABEL, PprofSample, THREAD_LABEL};
use crate::model::profile::{Amount, Observation, Profile, ProfileBuilder, ThreadNumber};
use crate::model::{Metric, MetricId, SpanContext, Task, Thread, Unit};

const LONGEST_THREAD_NAME: usize = 1024;
const NANOSECONDS_PER_MICROSECOND: u64 = 1000;

pub struct PprofReader<'a> {
    request: &'a ProfileRequest,
    naming: Naming,
    pub collector: Collector,
    periods: Table<MetricId, Option<CpuPeriod>>,
    /// The nanoseconds that rounding has taken from the samples so far. The next sample gets them.
    remainder: u64,
    has_negative_values: bool,
    has_dates: bool,
}

/// CPU time with a stated period is added up in nanoseconds, since only the last sample tells whether
/// it can be counted in periods. A merged profile, or a folder with two rates, cannot.
struct CpuPeriod {
    nanoseconds: u64,
    divides_all_values: bool,
}

impl CpuPeriod {
    fn of(metric: &Metric) -> Option<Self> {
        metric.interval.map(|interval| Self {
            nanoseconds: interval.as_nanos() as u64,
            divides_all_values: true,
        })
    }
}

impl<'a> PprofReader<'a> {
    pub fn new(
        metrics: Table<MetricId, Metric>,
        span: Range<Time>,
        request: &'a ProfileRequest,
        naming: Naming,
        budget: Budget,
    ) -> Self {
        Self {
            request,
            naming,
            has_dates: span.start != Time::ORIGIN,
            periods: metrics.iter().map(CpuPeriod::of).collect(),
            collector: Collector::new(
                ProfileBuilder::new(metrics, span, request.filter.clone(), request.timing),
                budget,
            ),
            remainder: 0,
            has_negative_values: false,
        }
    }

    /// A pprof's samples have no times, so all get that of its start.
    pub fn add(
        &mut self,
        pprof: &IndexedPprof,
        measure: &Measure,
        metric: MetricId,
    ) -> Result<(), TooLarge> {
        let mut frames = FileFrames::new(pprof, self.naming);
        let mut stack = Vec::new();
        for sample in pprof.samples() {
            self.collector.budget.check()?;
            let amount = self.amount_of(&sample, measure, metric);
            if amount.weight == 0 {
                continue;
            }
            let Some(thread) = self.thread_of(pprof, &sample) else {
                continue;
            };
            frames.fill_stack(&sample, &mut self.collector, &mut stack)?;
            let observation = Observation {
                spans: SpanContext::NONE,
                metric,
                thread,
                time: Time(pprof.head.time_nanos),
                amount,
            };
            self.collector.add(observation, &stack)?;
        }
        Ok(())
    }

    /// `None` if the thread or its process is not wanted.
    fn thread_of(&mut self, pprof: &IndexedPprof, sample: &PprofSample) -> Option<ThreadNumber> {
        let label = |key: &str| {
            let is_key = |position| pprof.string_bytes(position) == key.as_bytes();
            let found = sample.label.iter().find(|label| is_key(label.key));
            let bytes = found.map_or(&[][..], |label| pprof.string_bytes(label.str));
            String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_THREAD_NAME)])
        };
        let pid = label(PID_LABEL).parse().unwrap_or_default();
        if !self.request.pids.is_empty() && !self.request.pids.contains(&pid) {
            return None;
        }
        self.collector.thread(Thread {
            task: Task {
                pid,
                tid: Tid::default(),
            },
            name: single_line(&label(THREAD_LABEL)).into_owned(),
        })
    }

    fn amount_of(&mut self, sample: &PprofSample, measure: &Measure, metric: MetricId) -> Amount {
        self.has_negative_values |= sample.value.iter().any(|&value| value < 0);
        let value_in = |column: usize| {
            sample
                .value
                .get(column)
                .map_or(0, |&value| value.max(0) as u64)
        };
        let mut weight = value_in(measure.weight);
        if let Some(nanoseconds) = measure.nanoseconds {
            weight = weight.saturating_mul(nanoseconds);
            match self.periods.get_mut(metric) {
                Some(Some(period)) => period.divides_all_values &= weight % period.nanoseconds == 0,
                _ => weight = to_microseconds(weight, &mut self.remainder),
            }
        }
        Amount {
            samples: measure.samples.map_or(1, value_in).max(1),
            weight,
            thousandths: measure.count.map_or(0, value_in).saturating_mul(1000),
        }
    }

    pub fn finish(mut self) -> Profile {
        let mut profile = self.collector.finish();
        for bin in &mut profile.bins {
            let weight = &mut bin.amount.weight;
            match self.periods.get(bin.key.metric) {
                Some(Some(period)) if period.divides_all_values => *weight /= period.nanoseconds,
                Some(Some(_)) => *weight = to_microseconds(*weight, &mut self.remainder),
                _ => {}
            }
        }
        for (metric, period) in profile.metrics.iter_mut().zip(self.periods) {
            if period.is_some_and(|period| !period.divides_all_values) {
                metric.unit = Unit::Microseconds;
                metric.interval = None;
            }
        }

        profile.origin_date = self.has_dates.then_some(Duration::ZERO);
        profile.start_of_source = profile.span.start;
        if self.has_negative_values {
            profile.warnings.add(
                "the pprof has values below zero, as a comparison does, and those are left out. \
                 Give jitprof diff the two profiles themselves",
            );
        }
        profile
    }
}

/// `remainder` carries what is below a microsecond from one call to the next, so that sums stay.
fn to_microseconds(nanoseconds: u64, remainder: &mut u64) -> u64 {
    let time = nanoseconds.saturating_add(*remainder);
    *remainder = time % NANOSECONDS_PER_MICROSECOND;
    time / NANOSECONDS_PER_MICROSECOND
}
