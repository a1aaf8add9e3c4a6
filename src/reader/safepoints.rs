//! The JVM's safepoints: the moments at which it stops all Java threads, for a collection or another operation.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::PerfCounters;
use crate::base::Address;
use crate::hotspot::memory::{Memory, WORD};
use crate::model::{Stall, ThreadState};

/// How the names of the collectors' operations go on after `VM_`.
const COLLECTIONS: [&str; 11] = [
    "G1Collect",
    "G1Inc",
    "G1Pause",
    "G1Try",
    "CGC",
    "CMS",
    "GenCollect",
    "CollectFor",
    "Parallel",
    "Serial",
    "Shenandoah",
];
/// The same for ZGC, after its letter.
const PAUSES_OF_ZGC: [&str; 3] = ["Mark", "Relocate", "Operation"];
/// No JVM has as many. The layout must fit a message.
const MOST_COLLECTIONS: usize = 64;
/// A compiler may split this function, and gives each further part a suffix such as `.part.42`.
const STOPPING_FUNCTION: &[u8] = b"_ZN20SafepointSynchronize5blockEP10JavaThread";
const MOST_PARTS: usize = 4;
/// Values of `SafepointSynchronize::_state`.
const NOT_SYNCHRONIZED: i32 = 0;
const SYNCHRONIZING: i32 = 1;

/// Only the counters are in the JVM's tables. The rest is from the symbols of `libjvm.so`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SafepointLayout {
    /// The counters of safepoints that have begun, of the time to reach them, and of the time in them.
    counters: Option<[usize; 3]>,
    state: Option<usize>,
    operation: Option<usize>,
    /// What the first word of a collector's operation can be.
    collections: Vec<usize>,
    stopping_code: Vec<Range<Address>>,
    /// When the last safepoint began, was reached, and ended. The JVM notes these from JDK 13 on.
    last_times: [Option<usize>; 3],
}

/// Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct SafepointCounts {
    pub begun: u64,
    pub reaching_time: u64,
    pub stopped_time: u64,
    /// The last safepoint has not been reached yet, as far as we can tell.
    pub is_reaching: bool,
    /// It has not ended yet.
    pub is_in_progress: bool,
    /// When it began, was reached, and ended, on the JVM's monotonic clock. What is still to come is 0.
    pub last_times: Option<[u64; 3]>,
}

impl SafepointLayout {
    pub fn of_counters(counters: &PerfCounters) -> Self {
        let find = |name| counters.find(&format!("sun.rt.{name}"));
        let all = || {
            Some([
                find("safepoints")?,
                find("safepointSyncTime")?,
                find("safepointTime")?,
            ])
        };
        Self {
            counters: all(),
            ..Self::default()
        }
    }

    /// Takes note of a symbol of `libjvm.so`, if it is one that we need.
    pub fn add_symbol(&mut self, name: &[u8], place: Range<Address>) {
        let address = place.start.to_usize();
        match name {
            b"_ZN20SafepointSynchronize6_stateE" => self.state = Some(address),
            b"_ZN8VMThread17_cur_vm_operationE" => self.operation = Some(address),
            b"_ZN16SafepointTracing29_last_safepoint_begin_time_nsE" => {
                self.last_times[0] = Some(address);
            }
            b"_ZN16SafepointTracing28_last_safepoint_sync_time_nsE" => {
                self.last_times[1] = Some(address);
            }
            b"_ZN16SafepointTracing27_last_safepoint_end_time_nsE" => {
                self.last_times[2] = Some(address);
            }
            _ if name.starts_with(STOPPING_FUNCTION) && self.stopping_code.len() < MOST_PARTS => {
                self.stopping_code.push(place);
            }
            // An object points past the first two words of its virtual table.
            _ if is_table_of_collection(name) && self.collections.len() < MOST_COLLECTIONS => {
                self.collections.push(address.wrapping_add(2 * WORD));
            }
            _ => {}
        }
    }

    pub fn has_counters(&self) -> bool {
        self.counters.is_some()
    }

    /// `None` outside a safepoint, and if we cannot tell.
    pub fn stall(&self, memory: &impl Memory) -> Option<Stall> {
        memory
            .int(self.state?, 0)
            .filter(|&state| state != NOT_SYNCHRONIZED)?;
        let table = memory.word(memory.pointer(self.operation?, 0)?)?;
        let is_collection = self.collections.contains(&table);
        Some(Stall {
            state: if is_collection {
                ThreadState::GcPause
            } else {
                ThreadState::Safepoint
            },
            stopping_code: self.stopping_code.clone(),
        })
    }

    pub fn counts(&self, memory: &impl Memory) -> Option<SafepointCounts> {
        let times = self.last_times.into_iter().flatten();
        let addresses = Vec::from_iter(self.counters?.into_iter().chain(self.state).chain(times));
        let words = memory.words(&addresses)?;
        let (&[begun, reaching_time, stopped_time], rest) = words.split_first_chunk()?;
        let (state, times) = rest.split_at(usize::from(self.state.is_some()));
        let state = state.first().map_or(NOT_SYNCHRONIZED, |&word| word as i32);
        let last_times = <[u64; 3]>::try_from(times)
            .ok()
            .filter(|&[begin, ..]| begin > 0);
        Some(SafepointCounts {
            begun,
            reaching_time,
            stopped_time,
            is_reaching: last_times.map_or(state == SYNCHRONIZING, |[begin, reached, _]| {
                reached < begin
            }),
            is_in_progress: last_times
                .map_or(state != NOT_SYNCHRONIZED, |[begin, _, end]| end < begin),
            last_times,
        })
    }
}

fn is_table_of_collection(symbol: &[u8]) -> bool {
    let Some(Ok(class)) = symbol.strip_prefix(b"_ZTV").map(str::from_utf8) else {
        return false;
    };
    let Some(name) = class
        .trim_start_matches(char::is_numeric)
        .strip_prefix("VM_")
    else {
        return false;
    };
    let (name, starts) = match name.strip_prefix(['X', 'Z']) {
        Some(rest) => (rest, &PAUSES_OF_ZGC[..]),
        None => (name, &COLLECTIONS[..]),
    };
    starts.iter().any(|start| name.starts_with(start))
}
