//! The allocations that the JVM samples.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::buffers::{self, BufferedEvent};
use super::event_of;
use super::live::FollowedObject;
use crate::agent::jvmti::{AllocationListener, Capability, JObject, JThread, Jvmti, JvmtiEvent};
use crate::agent::lifecycle::Agent;
use crate::control::sampling::{AllocationOrder, JavaEventKind};
use crate::java::allocation::{LACKS_ALLOCATION_EVENTS, has_allocation_events};

/// We leave this behind for the next agent, as the JVM's own default.
const DEFAULT_INTERVAL: u32 = 512 << 10;

static INTERVAL: AtomicU32 = AtomicU32::new(DEFAULT_INTERVAL);
static FOLLOWS_OBJECTS: AtomicBool = AtomicBool::new(false);

pub fn turn_on(agent: &Agent, order: AllocationOrder) -> Result<(), String> {
    if !has_allocation_events(agent.version.release) {
        return Err(LACKS_ALLOCATION_EVENTS.to_owned());
    }
    let jvm = agent.jvm;
    if jvm
        .add_capabilities(&[Capability::GenerateSampledObjectAllocEvents])
        .is_err()
    {
        return Err("allocations are not recorded, since only one agent at a time can sample them. Stop the other profiler".to_owned());
    }
    INTERVAL.store(order.interval, Ordering::Relaxed);
    FOLLOWS_OBJECTS.store(order.is_live, Ordering::Relaxed);
    jvm.set_heap_sampling_interval(order.interval)
        .and_then(|()| jvm.enable(JvmtiEvent::SampledObjectAlloc))
        .map_err(|error| format!("allocations are not recorded: {error}"))
}

pub fn turn_off(jvm: Jvmti) {
    FOLLOWS_OBJECTS.store(false, Ordering::Relaxed);
    jvm.disable(JvmtiEvent::SampledObjectAlloc);
    // This fails, as it should, if another agent has the capability.
    let _ = jvm.set_heap_sampling_interval(DEFAULT_INTERVAL);
    jvm.give_back(Capability::GenerateSampledObjectAllocEvents);
}

impl AllocationListener for Agent {
    fn on_sampled_allocation(&self, thread: JThread, object: JObject, size: u64) {
        if !buffers::claim_room() {
            return;
        }
        let Some(class) = self.jvm.class_signature_of(object) else {
            return;
        };
        let mut followed = None;
        if FOLLOWS_OBJECTS.load(Ordering::Relaxed) {
            followed = FollowedObject::new(self.jvm, object);
            if followed.is_none() {
                buffers::count_lost();
            }
        }
        let kind = JavaEventKind::Allocation {
            class,
            size,
            interval: INTERVAL.load(Ordering::Relaxed),
            live_id: followed.as_ref().map(|followed| followed.id),
        };
        buffers::push(BufferedEvent {
            event: event_of(self, thread, kind),
            object: followed,
        });
    }
}
