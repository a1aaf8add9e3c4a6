//! Having the JVM send just the events that are wanted, and giving back the capabilities of the
//! others.

use super::mounts::MountsFor;
use super::{allocations, locks, mounts};
use crate::agent::lifecycle::Agent;
use crate::control::sampling::JavaEventOrder;

pub struct Switches {
    /// What was wanted last time.
    current: JavaEventOrder,
}

impl Switches {
    pub const fn new() -> Self {
        Self {
            current: JavaEventOrder {
                allocations: None,
                lock_threshold: None,
                virtual_threads: false,
            },
        }
    }

    /// Returns a message for each thing that the JVM refuses.
    pub fn set(&mut self, agent: &Agent, wanted: JavaEventOrder) -> Vec<String> {
        let earlier = std::mem::replace(&mut self.current, wanted);
        let mut results = Vec::new();
        match wanted.allocations {
            _ if wanted.allocations == earlier.allocations => {}
            Some(order) => results.push(allocations::turn_on(agent, order)),
            None => allocations::turn_off(agent.jvm),
        }
        match wanted.lock_threshold {
            _ if wanted.lock_threshold == earlier.lock_threshold => {}
            Some(threshold) => results.push(locks::turn_on(agent, threshold)),
            None => locks::turn_off(agent.jvm),
        }
        match mounts_for(wanted) {
            purpose if purpose == mounts_for(earlier) => {}
            Some(purpose) => results.push(mounts::turn_on(agent, purpose)),
            None => mounts::turn_off(agent.jvm),
        }
        results.into_iter().filter_map(Result::err).collect()
    }
}

fn mounts_for(order: JavaEventOrder) -> Option<MountsFor> {
    if order.virtual_threads {
        Some(MountsFor::Stacks)
    } else {
        order.lock_threshold.map(|_| MountsFor::Locks)
    }
}
