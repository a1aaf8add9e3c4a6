//! What a sampler has found, until the recorder takes it.

use parking_lot::Mutex;

use crate::base::{Time, Warnings};
use crate::source::{Change, HeldSample, Sample};

/// If the recorder falls this many bytes behind, further samples are lost.
const MOST_BYTES: usize = 128 << 20;

#[derive(Default)]
pub struct Delivery {
    /// Neither of these two is in time order.
    pub changes: Vec<(Time, Change)>,
    pub samples: Vec<HeldSample>,
    /// How many samples have found no room, here or on the way here.
    pub lost: u64,
    /// Every change before this time has been delivered.
    pub complete_until: Time,
    pub warnings: Warnings,
    sample_bytes: usize,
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
