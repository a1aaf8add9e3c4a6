//! Native memory as async-profiler's `profiler.Malloc` and `profiler.Free`.
//!
//! A profile has no addresses, so each event gets a number of its own as its address. Other tools
//! find leaks by matching those, and take every block without a free for a leak.

use rustc_hash::FxHashMap;

use super::EventWriter;
use super::constants::NONE;
use crate::formats::jfr::TypeId;
use crate::formats::jfr::vocabulary::FREE;
use crate::model::profile::{Bin, BinKey, Profile};
use crate::model::{JavaMetric, MetricId};

pub struct NativeBlocks {
    /// The metric `nativemem:live`, if the file has samples of it.
    live: Option<MetricId>,
    /// The bytes of each of its bins that no bin of `nativemem` has claimed yet.
    unfreed: FxHashMap<BinKey, u64>,
    last_address: u64,
}

impl NativeBlocks {
    pub fn of(profile: &Profile) -> Self {
        let is_live =
            |bin: &&Bin| profile.metrics[bin.key.metric].java == Some(JavaMetric::LiveNativeMemory);
        let mut blocks = Self {
            live: None,
            unfreed: FxHashMap::default(),
            last_address: 0,
        };
        for bin in profile.bins.iter().filter(is_live) {
            blocks.live = Some(bin.key.metric);
            let bytes = blocks.unfreed.entry(bin.key).or_default();
            *bytes = bytes.saturating_add(bin.amount.weight);
        }
        blocks
    }

    /// How many bytes of a bin are known to have been freed.
    fn take_freed(&mut self, bin: &Bin) -> u64 {
        let Some(metric) = self.live.filter(|&live| live != bin.key.metric) else {
            return 0;
        };
        let Some(unfreed) = self.unfreed.get_mut(&BinKey { metric, ..bin.key }) else {
            return bin.amount.weight;
        };
        let kept = bin.amount.weight.min(*unfreed);
        *unfreed -= kept;
        bin.amount.weight - kept
    }
}

impl EventWriter<'_> {
    /// Writes a block for the bin's freed bytes, and one for its others.
    pub(super) fn write_blocks(&mut self, bin: &Bin, event_type: TypeId) {
        let time = self.ticks_of(bin.key.time);
        let thread = self.constants.thread(bin.key.thread);
        // The type has no field for the call, so the label frame stays in the stack.
        let stack = self.constants.stack(bin.key.stack);
        let freed = self.native_blocks.take_freed(bin);
        let kept = bin.amount.weight - freed;

        let mut first = Some(bin);
        for (size, is_freed) in [(kept, false), (freed, true)] {
            if size == 0 {
                continue;
            }
            self.native_blocks.last_address += 1;
            let address = self.native_blocks.last_address;
            self.write_amount(first.take());
            self.write_event(event_type, &[time, thread, stack, address, size], &[]);
            if is_freed {
                // All that is known of the free is that it came before the end.
                self.write_free(self.ticks_of(self.profile.span.end).max(time), address);
            }
        }
    }

    /// async-profiler's converter takes no block for a leak that lies in the last tenth of the time of
    /// these events. A `free(NULL)` after the end moves that tenth past the last block.
    pub(super) fn write_closing_free(&mut self) {
        let times = self.native_blocks.unfreed.keys().map(|key| key.time);
        if let Some(last) = times.max().map(|time| self.ticks_of(time)) {
            self.write_free(last.saturating_add(last / 8 + 1), 0);
        }
    }

    fn write_free(&mut self, time: u64, address: u64) {
        self.write_event(self.schema.id_of(FREE), &[time, NONE, NONE, address], &[]);
    }
}
