//! What a sampler has found, until the recorder takes it.

use parking_lot::Mutex;

use super::JvmReport;
use crate::base::{Pid, Time, Warnings};
use crate::source::{Change, HeldSample, Sample};

/// If the recorder falls this many bytes behind, further samples are lost.
const MOST_BYTES: usize = 128 << 20;

/// A report may rest on earlier ones, so none can be dropped here. Past this many bytes of them,
/// the sampler takes no more, and the agent counts what it then loses.
const MOST_REPORT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Delivery {
    /// None of these three is in time order.
    pub changes: Vec<(Time, Change)>,
    pub samples: Vec<HeldSample>,
    pub reports: Vec<JvmReport>,
    /// For some JVMs, a time up to which all their events have been delivered.
    pub events_until: Vec<(Pid, Time)>,
    /// How many samples have found no room, here or on the way here.
    pub lost: u64,
    /// Every change before this time has been delivered.
    pub complete_until: Time,
    pub warnings: Warnings,
    sample_bytes: usize,
    report_bytes: usize,
}

impl Delivery {
    /// Drops what is about other processes, such as those that a JVM has started.
    pub fn retain_processes(&mut self, is_wanted: impl Fn(Pid) -> bool) {
        self.changes.retain(|(_, change)| is_wanted(change.pid()));
        self.samples.retain(|held| is_wanted(held.task().pid));
        self.reports.retain(|report| is_wanted(report.task.pid));
    }

    /// Makes one of what two samplers have delivered.
    pub fn join(mut self, mut other: Self) -> Self {
        self.changes.append(&mut other.changes);
        self.samples.append(&mut other.samples);
        self.reports.append(&mut other.reports);
        self.events_until.append(&mut other.events_until);
        self.lost = self.lost.saturating_add(other.lost);
        self.complete_until = self.complete_until.min(other.complete_until);
        self.warnings.append(other.warnings);
        self
    }
}

#[derive(Default)]
pub struct Inbox(Mutex<Delivery>);

impl Inbox {
    pub fn add_changes(&self, changes: impl IntoIterator<Item = (Time, Change)>) {
        self.0.lock().changes.extend(changes);
    }

    pub fn add_sample(&self, sample: &Sample) {
        let held = HeldSample::new(sample, Vec::new());
        let mut delivery = self.0.lock();
        if delivery.sample_bytes >= MOST_BYTES {
            delivery.lost += 1;
            return;
        }
        delivery.sample_bytes += held.size();
        delivery.samples.push(held);
    }

    pub fn add_report(&self, report: JvmReport) {
        let mut delivery = self.0.lock();
        delivery.report_bytes += report.size();
        delivery.reports.push(report);
    }

    pub fn has_room_for_reports(&self) -> bool {
        self.0.lock().report_bytes < MOST_REPORT_BYTES
    }

    pub fn set_events_until(&self, pid: Pid, time: Time) {
        self.0.lock().events_until.push((pid, time));
    }

    pub fn add_lost(&self, count: u64) {
        let mut delivery = self.0.lock();
        delivery.lost = delivery.lost.saturating_add(count);
    }

    pub fn add_warning(&self, warning: String) {
        self.0.lock().warnings.add(warning);
    }

    pub fn set_complete_until(&self, time: Time) {
        self.0.lock().complete_until = time;
    }

    pub fn take(&self) -> Delivery {
        let mut delivery = self.0.lock();
        let next = Delivery {
            complete_until: delivery.complete_until,
            ..Delivery::default()
        };
        std::mem::replace(&mut delivery, next)
    }
}
