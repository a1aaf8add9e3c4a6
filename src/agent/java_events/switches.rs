//! Having the JVM send just the events that are wanted, and giving back the capabilities of the
//! others.

use super::mounts::MountsFor;
use super::park_hook::ParkHook;
use super::{allocations, locks, mounts};
use crate::agent::lifecycle::Agent;
use crate::formats::protocol::sampling::JavaEventOrder;

pub struct Switches {
    /// What was wanted last time.
    current: JavaEventOrder,
    park_hook: ParkHook,
    /// The recordings have been told that the hook cannot be bound.
    has_reported_hook: bool,
}

impl Switches {
    pub const fn new() -> Self {
        Self {
            current: JavaEventOrder {
                allocations: None,
                lock_threshold: None,
                virtual_threads: false,
            },
            park_hook: ParkHook::new(),
            has_reported_hook: false,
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
        self.has_reported_hook = false;
        let problems = results.into_iter().filter_map(Result::err);
        problems.chain(self.keep_park_hook(agent)).collect()
    }

    /// Binds the hook on `Unsafe.park` if locks are wanted and it is not in place. Returns a message
    /// the first time that fails.
    pub fn keep_park_hook(&mut self, agent: &Agent) -> Option<String> {
        self.current.lock_threshold?;
        let problem = self.park_hook.ensure_bound(agent).err()?;
        (!std::mem::replace(&mut self.has_reported_hook, true)).then_some(problem)
    }
}

fn mounts_for(order: JavaEventOrder) -> Option<MountsFor> {
    if order.virtual_threads {
        Some(MountsFor::Stacks)
    } else {
        order.lock_threshold.map(|_| MountsFor::Locks)
    }
}
