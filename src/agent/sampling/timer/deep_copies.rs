//! Larger copies than the kernel makes, of the threads whose samples a recording finds cut.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::balances::Balances;
use super::cpu_timer::ThreadCpuTimer;
use super::handler::{OutletSlot, SampleSignal};
use crate::agent::connection::Connection;
use crate::agent::cpu_clocks::CpuClock;
use crate::base::{Address, Tid};
use crate::formats::protocol::sampling::DeepCopyRequest;
use crate::sys::procfs;

/// Further threads keep their cut stacks.
const MOST_TIMERS: usize = 512;

/// The timers end on drop.
pub struct DeepCopies {
    timers: FxHashMap<Tid, ThreadCpuTimer>,
    signal: SampleSignal,
    slot: OutletSlot,
}

impl DeepCopies {
    /// `None` if there is no signal or no outlet to be had. The stacks then stay marked as cut.
    pub fn start(first: DeepCopyRequest, connection: &Connection) -> Option<Self> {
        let balances = Arc::new(Balances::new(first.period));
        Some(Self {
            timers: FxHashMap::default(),
            signal: SampleSignal::install().ok()?,
            slot: OutletSlot::claim(
                connection.sample_sockets(),
                connection.largest_stack(),
                balances,
            )
            .ok()?,
        })
    }

    /// Replaces any timer that the thread has.
    pub fn add(&mut self, request: DeepCopyRequest) {
        let DeepCopyRequest {
            tid,
            highest_sp,
            period,
        } = request;
        self.timers.remove(&tid);
        let limit = MOST_TIMERS.min(super::table::most_timers() as usize);
        if self.timers.len() >= limit {
            self.timers
                .retain(|&tid, _| CpuClock::Exact.time_of_thread(tid).is_some());
        }
        let signal = self.signal.number();
        if highest_sp != Address::NULL
            && self.timers.len() < limit
            && !procfs::blocks_signal(tid, signal)
        {
            let value = self.slot.address().deep_copy_value(highest_sp.to_usize());
            let timer = ThreadCpuTimer::create(tid, CpuClock::Exact, signal, value);
            self.timers.extend(
                timer
                    .and_then(|timer| timer.start(period, period))
                    .map(|timer| (tid, timer)),
            );
        }
    }

    /// Says whether the handler is still ours. Otherwise the timers must end.
    pub fn has_signal(&self) -> bool {
        self.signal.check_still_ours().is_ok()
    }
}
