//! What a sampler has found, until the recorder takes it.

use parking_lot::Mutex;

use crate::base::{Pid, Time};
use crate::model::{Batch, Change, JvmUpdate, OwnedSample, Sample};

/// If the recorder falls this many bytes behind, further samples are lost.
const MOST_BYTES: usize = 128 << 20;

/// A report may rest on earlier ones, so none can be dropped here. Past this many bytes of them,
/// the sampler takes no more, and the agent counts what it then loses.
const MOST_UPDATE_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Inbox(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    batch: Batch,
    sample_bytes: usize,
    update_bytes: usize,
}

impl Inbox {
    pub fn add_changes(&self, changes: impl IntoIterator<Item = (Time, Change)>) {
        self.0.lock().batch.changes.extend(changes);
    }

    pub fn add_sample(&self, sample: &Sample) {
        let held = OwnedSample::new(sample);
        let mut contents = self.0.lock();
        if contents.sample_bytes >= MOST_BYTES {
            contents.batch.lost += 1;
            return;
        }
        contents.sample_bytes += held.size();
        contents.batch.samples.push(held);
    }

    pub fn add_update(&self, update: JvmUpdate) {
        let mut contents = self.0.lock();
        contents.update_bytes += update.size();
        contents.batch.updates.push(update);
    }

    pub fn has_room_for_updates(&self) -> bool {
        self.0.lock().update_bytes < MOST_UPDATE_BYTES
    }

    pub fn set_events_until(&self, pid: Pid, time: Time) {
        self.0.lock().batch.events_until.push((pid, time));
    }

    pub fn add_lost(&self, count: u64) {
        let batch = &mut self.0.lock().batch;
        batch.lost = batch.lost.saturating_add(count);
    }

    pub fn add_warning(&self, warning: String) {
        self.0.lock().batch.warnings.add(warning);
    }

    pub fn set_complete_until(&self, time: Time) {
        self.0.lock().batch.complete_until = time;
    }

    pub fn take(&self) -> Batch {
        let mut contents = self.0.lock();
        let taken = std::mem::take(&mut *contents).batch;
        contents.batch.complete_until = taken.complete_until;
        taken
    }
}
