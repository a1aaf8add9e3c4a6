//! The allocations that the JVM samples.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::buffers::{self, BufferedEvent};
use super::intervals::DEFAULT_INTERVAL;
use super::live::FollowedObject;
use super::sample_points::{self, Verdict};
use super::{draw_below, event_of};
use crate::agent::hotspot::HeapSampler;
use crate::agent::jvmti::{AllocationListener, Capability, JObject, JThread, Jvmti, JvmtiEvent};
use crate::agent::lifecycle::Agent;
use crate::formats::protocol::sampling::AllocationOrder;
use crate::hotspot::allocation::{LACKS_ALLOCATION_EVENTS, has_allocation_events};
use crate::hotspot::known_bugs::Operation;
use crate::model::JavaEventKind;

static IS_ON: AtomicBool = AtomicBool::new(false);
static INTERVAL: AtomicU32 = AtomicU32::new(DEFAULT_INTERVAL);
static THINNING: AtomicU32 = AtomicU32::new(1);
static FOLLOWS_OBJECTS: AtomicBool = AtomicBool::new(false);
static MUST_KEEP_THREAD_EVENTS: AtomicBool = AtomicBool::new(false);

/// From now on, one in this many of the JVM's samples is taken.
pub fn set_thinning(factor: u32) {
    THINNING.store(factor, Ordering::Relaxed);
}

/// Whether some event for each thread must stay on, as [`Operation::SampleAllocations`] explains.
pub fn must_keep_thread_events() -> bool {
    MUST_KEEP_THREAD_EVENTS.load(Ordering::Relaxed)
}

pub fn turn_on(agent: &Agent, order: AllocationOrder) -> Result<(), String> {
    if !has_allocation_events(agent.version.release) {
        return Err(LACKS_ALLOCATION_EVENTS.to_owned());
    }
    let jvm = agent.jvm;
    if jvm
        .add_capabilities(&[Capability::GenerateSampledObjectAllocEvents])
        .is_err()
    {
        return Err(
            "allocations are not recorded, since only one agent at a time can sample \
                    them. Stop the other profiler"
                .to_owned(),
        );
    }
    if agent.version.bug_in(Operation::SampleAllocations).is_some() {
        MUST_KEEP_THREAD_EVENTS.store(true, Ordering::Relaxed);
    }
    if let Some(layout) = &agent.hotspot.heap_sampler {
        layout.locate_jni_environment(jvm);
    }
    INTERVAL.store(order.interval, Ordering::Relaxed);
    if !IS_ON.swap(true, Ordering::Relaxed) {
        sample_points::begin_generation();
    }
    FOLLOWS_OBJECTS.store(order.is_live, Ordering::Relaxed);
    jvm.set_heap_sampling_interval(order.interval)
        .and_then(|()| jvm.enable(JvmtiEvent::SampledObjectAlloc))
        .map_err(|error| format!("allocations are not recorded: {error}"))
}

pub fn turn_off(jvm: Jvmti) {
    IS_ON.store(false, Ordering::Relaxed);
    FOLLOWS_OBJECTS.store(false, Ordering::Relaxed);
    jvm.disable(JvmtiEvent::SampledObjectAlloc);
    // This fails, as it should, if another agent has the capability.
    let _ = jvm.set_heap_sampling_interval(DEFAULT_INTERVAL);
    jvm.give_back(Capability::GenerateSampledObjectAllocEvents);
}

/// For a thread that is starting, on that thread.
pub fn draw_first_sample(agent: &Agent, thread: JThread) {
    if IS_ON.load(Ordering::Relaxed)
        && let Some(sampler) = own_sampler(agent, thread)
    {
        sample_points::on_thread_start(&sampler, INTERVAL.load(Ordering::Relaxed));
    }
}

fn own_sampler<'a>(agent: &'a Agent, thread: JThread<'a>) -> Option<HeapSampler<'a>> {
    let layout = agent.hotspot.heap_sampler.as_ref()?;
    layout.own_sampler(agent.jvm, thread)
}

impl AllocationListener for Agent {
    fn on_sampled_allocation(&self, thread: JThread, object: JObject, size: u64) {
        let sampler = own_sampler(self, thread);
        let interval = INTERVAL.load(Ordering::Relaxed);
        let verdict = sample_points::on_event(sampler.as_ref(), size, interval);
        let Verdict::Sample { interval: drawn_at } = verdict else {
            return;
        };
        let thinning = THINNING.load(Ordering::Relaxed);
        if draw_below(thinning.into()) != 0 || !buffers::claim_room() {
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
            interval: drawn_at.unwrap_or(DEFAULT_INTERVAL),
            thinning,
            live_id: followed.as_ref().map(|followed| followed.id),
        };
        buffers::push(BufferedEvent {
            event: event_of(self, thread, kind),
            object: followed,
            is_first_allocation: drawn_at.is_none(),
        });
    }
}
