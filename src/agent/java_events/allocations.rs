//! The allocations that the JVM samples.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;

use super::buffers::{BufferedEvent, Buffers};
use super::intervals::{DEFAULT_INTERVAL, Intervals};
use super::sample_points::{Decision, SamplePoints};
use super::survivors::FollowedObjects;
use super::thinning::Thinning;
use super::{EventSource, draw_below};
use crate::agent::feature::Context;
use crate::agent::hotspot::HeapSampler;
use crate::agent::jvmti::{AllocationListener, Capability, JObject, JThread, JvmtiEvent};
use crate::base::Time;
use crate::formats::protocol::sampling::{AllocationConfig, JavaEventConfig};
use crate::hotspot::allocation::{LACKS_ALLOCATION_EVENTS, has_allocation_events};
use crate::hotspot::known_bugs::Operation;
use crate::model::JavaEventKind;

pub struct Allocations {
    context: &'static Context,
    buffers: &'static Buffers,
    is_on: AtomicBool,
    interval: AtomicU32,
    /// One in this many of the JVM's samples is taken.
    thinning_factor: AtomicU32,
    follows_objects: AtomicBool,
    must_keep_thread_events: AtomicBool,
    points: SamplePoints,
    pub followed: FollowedObjects,
    // Only the holder of the hub's lock takes these two locks.
    thinning: Mutex<Thinning>,
    intervals: Mutex<Intervals>,
}

impl EventSource for Allocations {
    fn switch(&self, earlier: JavaEventConfig, wanted: JavaEventConfig) -> Result<(), String> {
        if wanted.allocations == earlier.allocations {
            return Ok(());
        }
        let interval = wanted
            .allocations
            .map_or(DEFAULT_INTERVAL, |config| config.interval);
        self.intervals.lock().change_to(interval);
        if let Some(config) = wanted.allocations {
            return self.turn_on(config);
        }
        let jvm = self.context.jvm;
        self.is_on.store(false, Ordering::Relaxed);
        self.follows_objects.store(false, Ordering::Relaxed);
        jvm.disable(JvmtiEvent::SampledObjectAlloc);
        // Setting the interval fails, as it should, if another agent has the capability.
        let _ = jvm.set_heap_sampling_interval(DEFAULT_INTERVAL);
        jvm.give_back(Capability::GenerateSampledObjectAllocEvents);
        Ok(())
    }

    fn before_sending(&self, events: &mut [BufferedEvent], wanted: JavaEventConfig, now: Time) {
        let mut all_thinning = self.thinning.lock();
        for buffered in events {
            let event = &mut buffered.event;
            if let JavaEventKind::Allocation {
                thinning, interval, ..
            } = &mut event.kind
            {
                all_thinning.count(event.stack.len(), *thinning);
                if buffered.is_first_allocation {
                    *interval = self.intervals.lock().take_for_first_sample(event.tid);
                }
            }
        }
        let fitting = all_thinning.factor(now);
        let may_thin = wanted.allocations.is_some_and(|config| config.may_thin);
        let factor = if may_thin { fitting } else { 1 };
        self.thinning_factor.store(factor, Ordering::Relaxed);
    }
}

impl Allocations {
    pub fn new(context: &'static Context, buffers: &'static Buffers) -> Self {
        Self {
            context,
            buffers,
            is_on: AtomicBool::default(),
            interval: AtomicU32::new(DEFAULT_INTERVAL),
            thinning_factor: AtomicU32::new(1),
            follows_objects: AtomicBool::default(),
            must_keep_thread_events: AtomicBool::default(),
            points: SamplePoints::default(),
            followed: FollowedObjects::default(),
            thinning: Mutex::default(),
            intervals: Mutex::default(),
        }
    }

    /// Whether some event for each thread must stay on, as [`Operation::SampleAllocations`] explains.
    pub fn must_keep_thread_events(&self) -> bool {
        self.must_keep_thread_events.load(Ordering::Relaxed)
    }

    fn turn_on(&self, config: AllocationConfig) -> Result<(), String> {
        let Context { jvm, version, .. } = *self.context;
        if !has_allocation_events(version.release) {
            return Err(LACKS_ALLOCATION_EVENTS.to_owned());
        }
        jvm.add_capabilities(&[Capability::GenerateSampledObjectAllocEvents])
            .map_err(|_| {
                "allocations are not recorded, since only one agent at a time can sample them. \
                 Stop the other profiler"
            })?;
        if version.bug_in(Operation::SampleAllocations).is_some() {
            self.must_keep_thread_events.store(true, Ordering::Relaxed);
        }
        if let Some(layout) = &self.context.hotspot.heap_sampler {
            layout.locate_jni_environment(jvm);
        }
        self.interval.store(config.interval, Ordering::Relaxed);
        if !self.is_on.swap(true, Ordering::Relaxed) {
            self.points.begin_generation();
        }
        self.follows_objects
            .store(config.is_live, Ordering::Relaxed);
        jvm.set_heap_sampling_interval(config.interval)
            .and_then(|()| jvm.enable(JvmtiEvent::SampledObjectAlloc))
            .map_err(|error| format!("allocations are not recorded: {error}"))
    }

    /// For a thread that is starting, on that thread.
    pub fn draw_first_sample(&self, thread: JThread) {
        if self.is_on.load(Ordering::Relaxed)
            && let Some(sampler) = self.own_sampler(thread)
        {
            let interval = self.interval.load(Ordering::Relaxed);
            self.points.on_thread_start(&sampler, interval);
        }
    }

    fn own_sampler<'a>(&self, thread: JThread<'a>) -> Option<HeapSampler<'a>> {
        let layout = self.context.hotspot.heap_sampler.as_ref()?;
        layout.own_sampler(self.context.jvm, thread)
    }
}

impl AllocationListener for Allocations {
    fn on_sampled_allocation(&self, thread: JThread, object: JObject, size: u64) {
        let sampler = self.own_sampler(thread);
        let interval = self.interval.load(Ordering::Relaxed);
        let decision = self.points.on_event(sampler.as_ref(), size, interval);
        let Decision::Sample { interval: drawn_at } = decision else {
            return;
        };
        let thinning = self.thinning_factor.load(Ordering::Relaxed);
        if draw_below(thinning.into()) != 0 || !self.buffers.claim_room() {
            return;
        }
        let Some(class) = self.context.jvm.class_signature_of(object) else {
            return;
        };
        let mut followed = None;
        if self.follows_objects.load(Ordering::Relaxed) {
            followed = self.followed.follow(self.context.jvm, object);
            if followed.is_none() {
                self.buffers.count_lost();
            }
        }
        let kind = JavaEventKind::Allocation {
            class,
            size,
            interval: drawn_at.unwrap_or(DEFAULT_INTERVAL),
            thinning,
            object_id: followed.as_ref().map(|followed| followed.id),
        };
        self.buffers.push(BufferedEvent {
            object: followed,
            is_first_allocation: drawn_at.is_none(),
            ..self.buffers.event_of(thread, kind)
        });
    }
}
