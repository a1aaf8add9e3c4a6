//! Waits for monitors, and for the locks of `java.util.concurrent`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::buffers::Buffers;
use super::park_hook::ParkHook;
use super::{EventSource, draw_below};
use crate::agent::feature::Context;
use crate::agent::java_events::wait_starts;
use crate::agent::java_events::wait_starts::WaitStarts;
use crate::agent::jvmti::{Capability, JObject, JThread, JvmtiEvent, LockListener};
use crate::base::Time;
use crate::formats::protocol::sampling::JavaEventConfig;
use crate::hotspot::known_bugs::Operation;
use crate::hotspot::locks::lock_behind;
use crate::hotspot::names::stable_class_name;
use crate::model::JavaEventKind;
use crate::sys::clock;

/// A stack is taken while the lock is held, which makes others wait longer. So a wait shorter than
/// this is recorded only by chance, and then stands for this much.
const SAMPLING_UNIT: Duration = Duration::from_millis(1);

/// The fields of a [`JavaEventKind::Wait`], before its class is known.
struct SampledWait {
    duration: Duration,
    stands_for: Duration,
    count: f64,
}

pub struct Locks {
    context: &'static Context,
    buffers: &'static Buffers,
    is_on: AtomicBool,
    pub starts: WaitStarts,
    threshold_nanoseconds: AtomicU64,
    /// Only the holder of the hub's lock takes this one.
    park_hook: Mutex<ParkHook>,
}

impl EventSource for Locks {
    fn switch(&self, earlier: JavaEventConfig, wanted: JavaEventConfig) -> Result<(), String> {
        // A recording that has just come must hear of a failure too.
        self.park_hook.lock().has_told_of_failure = false;
        if wanted.lock_threshold == earlier.lock_threshold {
            return Ok(());
        }
        let Some(threshold) = wanted.lock_threshold else {
            let jvm = self.context.jvm;
            self.is_on.store(false, Ordering::Relaxed);
            jvm.disable(JvmtiEvent::MonitorContendedEntered);
            jvm.disable(JvmtiEvent::MonitorContendedEnter);
            jvm.give_back(Capability::GenerateMonitorEvents);
            return Ok(());
        };
        self.threshold_nanoseconds
            .store(threshold.as_nanos() as u64, Ordering::Relaxed);
        if !self.is_on() {
            self.starts.turn_on();
            self.is_on.store(true, Ordering::Relaxed);
        }
        self.follow_monitors()
            .map_err(|cause| format!("waits for monitors are not recorded: {cause}"))
    }

    fn poll(&self) -> Result<(), String> {
        if !self.is_on() {
            return Ok(());
        }
        self.park_hook.lock().ensure_bound(self.context)
    }
}

impl Locks {
    pub fn new(context: &'static Context, buffers: &'static Buffers) -> Self {
        Self {
            context,
            buffers,
            is_on: AtomicBool::default(),
            starts: WaitStarts::default(),
            threshold_nanoseconds: AtomicU64::default(),
            park_hook: Mutex::default(),
        }
    }

    fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    fn follow_monitors(&self) -> Result<(), String> {
        let Context { jvm, version, .. } = *self.context;
        if let Some(bug) = version.bug_in(Operation::FollowMonitors) {
            return Err(format!(
                "{version} could hang ({bug}). Use JDK 21 or 25, or -e wall"
            ));
        }
        jvm.add_capabilities(&[Capability::GenerateMonitorEvents])
            .and_then(|()| jvm.enable(JvmtiEvent::MonitorContendedEnter))
            .and_then(|()| jvm.enable(JvmtiEvent::MonitorContendedEntered))
            .map_err(|error| error.to_string())
    }

    /// For a wait that has just ended, given its thread's mark. `None` if it is too short, or is not sampled.
    fn sample_wait(&self, mark: Time) -> Option<SampledWait> {
        let (untold, now) = (self.starts.untold(mark), clock::now());
        let (duration, part) = (now.since(untold.wait_start), now.since(untold.since));
        if (duration.as_nanos() as u64) < self.threshold_nanoseconds.load(Ordering::Relaxed) {
            return None;
        }
        let draw = draw_below(SAMPLING_UNIT.as_nanos() as u64);
        (Duration::from_nanos(draw) < part).then(|| {
            let stands_for = part.max(SAMPLING_UNIT);
            let count = if untold.is_whole() {
                stands_for.div_duration_f64(part)
            } else {
                0.0
            };
            SampledWait {
                duration,
                stands_for,
                count,
            }
        })
    }

    fn record(&self, wait: SampledWait, thread: JThread, class: String) {
        if self.buffers.claim_room() {
            let SampledWait {
                duration,
                stands_for,
                count,
            } = wait;
            let kind = JavaEventKind::Wait {
                class,
                duration,
                stands_for,
                count,
            };
            self.buffers.push(self.buffers.event_of(thread, kind));
        }
    }

    /// Records a park if `blocker` is a lock. Most locks park on an inner class of theirs.
    fn record_park(&self, wait: SampledWait, thread: JThread, blocker: JObject) {
        if let Some(signature) = self.context.jvm.class_signature_of(blocker)
            && let Some(lock) = lock_behind(&stable_class_name(&signature))
        {
            self.record(wait, thread, format!("L{lock};"));
        }
    }

    fn mark(&self, thread: JThread) -> Time {
        let jvm = self.context.jvm;
        wait_starts::mark(jvm, jvm.is_virtual(thread).then_some(thread))
    }

    /// A virtual thread parks by leaving its carrier, and never comes to `Unsafe.park`.
    pub fn on_unmount(&self, thread: JThread) {
        if self.is_on() && self.context.jvm.park_blocker_of(thread).is_some() {
            self.context.jvm.store_time_in(thread, clock::now());
        }
    }

    pub fn on_mount(&self, thread: JThread) {
        if self.is_on()
            && let Some(blocker) = self.context.jvm.park_blocker_of(thread)
            && let Some(wait) = self.sample_wait(wait_starts::mark(self.context.jvm, Some(thread)))
        {
            self.record_park(wait, thread, blocker);
        }
    }
}

impl LockListener for Locks {
    fn on_monitor_wait_start(&self, thread: JThread) {
        self.mark(thread);
    }

    fn on_monitor_wait_end(&self, thread: JThread, monitor: JObject) {
        if let Some(wait) = self.sample_wait(self.mark(thread))
            && let Some(class) = self.context.jvm.class_signature_of(monitor)
        {
            self.record(wait, thread, class);
        }
    }

    fn on_park_start(&self) {
        if self.is_on() {
            wait_starts::mark_platform_thread();
        }
    }

    fn follows_parks(&self) -> bool {
        self.is_on()
    }

    fn on_park_end(&self) {
        if let Some(wait) = self.sample_wait(wait_starts::mark_platform_thread()) {
            let jvm = self.context.jvm;
            jvm.with_current_thread(|thread| {
                // On JDK 21, a virtual thread acts as its carrier while it wakes another, or sets its own alarm.
                let of_carrier = jvm
                    .carrier_of(thread)
                    .and_then(|carrier| jvm.park_blocker_of(carrier));
                if let Some(blocker) = of_carrier.or_else(|| jvm.park_blocker_of(thread)) {
                    self.record_park(wait, thread, blocker);
                }
            });
        }
    }
}
