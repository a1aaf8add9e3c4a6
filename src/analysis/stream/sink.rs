//! Where a stream's samples go.

use std::io;

use crate::analysis::codemap::{CodeMap, TaskIds};
use crate::analysis::unwind::Step;
use crate::base::{Pid, Time};
use crate::model::{Change, Sample};

/// A sink gets the samples that are ready, and before each one the changes up to its time. Samples come
/// roughly in time order.
pub trait Sink {
    /// The stream does not unwind a sample that is not wanted.
    fn wants(&self, _sample: &Sample) -> bool {
        true
    }

    /// `steps` are the sample's user stack, leaf first.
    fn add_sample(
        &mut self,
        map: &CodeMap,
        ids: TaskIds,
        sample: &Sample,
        steps: &[Step],
    ) -> io::Result<()>;

    fn add_change(&mut self, _time: Time, _change: &Change) -> io::Result<()> {
        Ok(())
    }

    fn add_lost(&mut self, _count: u64) -> io::Result<()> {
        Ok(())
    }

    /// Every sample up to `limit` has come, apart from stragglers.
    fn end_round(&mut self, _map: &CodeMap, _limit: Time) -> io::Result<()> {
        Ok(())
    }

    /// About how many bytes the sink holds for these processes. It charges their budgets itself.
    fn memory_of(&self, _is_charged: impl Fn(Pid) -> bool) -> usize {
        0
    }

    /// The map has retired code, so the ids that it gave before may be stale.
    fn forget_code(&mut self, _map: &CodeMap) {}
}
