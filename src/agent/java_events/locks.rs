//! Waits for monitors, and for the locks of `java.util.concurrent`.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use super::buffers::{self, BufferedEvent};
use super::{draw_below, event_of};
use crate::agent::atomic_time::AtomicTime;
use crate::agent::jvmti::{Capability, JObject, JThread, Jvmti, JvmtiEvent, LockListener};
use crate::agent::lifecycle::Agent;
use crate::base::Time;
use crate::hotspot::known_bugs::Operation;
use crate::hotspot::locks::lock_behind;
use crate::hotspot::names::stable_class_name;
use crate::model::JavaEventKind;
use crate::sys::clock;

/// A stack is taken while the lock is held, which makes others wait longer. So a wait shorter than
/// this is recorded only by chance, and then stands for this much.
const SAMPLING_UNIT: Duration = Duration::from_millis(1);

static IS_ON: AtomicBool = AtomicBool::new(false);
static TURNED_ON_AT: AtomicTime = AtomicTime::new();
static THRESHOLD_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// When this platform thread began to wait for a monitor.
    static WAIT_START: Cell<Time> = const { Cell::new(Time::ORIGIN) };
}

pub fn turn_on(agent: &Agent, threshold: Duration) -> Result<(), String> {
    THRESHOLD_NANOSECONDS.store(threshold.as_nanos() as u64, Ordering::Relaxed);
    if !IS_ON.load(Ordering::Relaxed) {
        TURNED_ON_AT.store(clock::now());
        IS_ON.store(true, Ordering::Relaxed);
    }
    follow_monitors(agent).map_err(|cause| format!("waits for monitors are not recorded: {cause}"))
}

fn follow_monitors(agent: &Agent) -> Result<(), String> {
    if let Some(bug) = agent.version.bug_in(Operation::FollowMonitors) {
        return Err(format!(
            "{} could hang ({bug}). Use JDK 21 or 25, or -e wall",
            agent.version
        ));
    }
    let jvm = agent.jvm;
    jvm.add_capabilities(&[Capability::GenerateMonitorEvents])
        .and_then(|()| jvm.enable(JvmtiEvent::MonitorContendedEnter))
        .and_then(|()| jvm.enable(JvmtiEvent::MonitorContendedEntered))
        .map_err(|error| error.to_string())
}

pub fn turn_off(jvm: Jvmti) {
    IS_ON.store(false, Ordering::Relaxed);
    jvm.disable(JvmtiEvent::MonitorContendedEntered);
    jvm.disable(JvmtiEvent::MonitorContendedEnter);
    jvm.give_back(Capability::GenerateMonitorEvents);
}

/// A wait that has ended, and that is to be recorded.
struct SampledWait {
    duration: Duration,
    stands_for: Duration,
}

impl SampledWait {
    /// `None` if the wait is too short, or is not among the sampled.
    fn since(start: Time) -> Option<Self> {
        // We may have missed the start, or have an earlier recording's.
        if start < TURNED_ON_AT.load() {
            return None;
        }
        let duration = clock::now().since(start);
        if (duration.as_nanos() as u64) < THRESHOLD_NANOSECONDS.load(Ordering::Relaxed) {
            return None;
        }
        let draw = draw_below(SAMPLING_UNIT.as_nanos() as u64);
        (Duration::from_nanos(draw) < duration).then(|| Self {
            duration,
            stands_for: duration.max(SAMPLING_UNIT),
        })
    }

    fn record(self, agent: &Agent, thread: JThread, class: String) {
        if buffers::claim_room() {
            let kind = JavaEventKind::Wait {
                class,
                duration: self.duration,
                stands_for: self.stands_for,
            };
            buffers::push(BufferedEvent::plain(event_of(agent, thread, kind)));
        }
    }

    /// Records it if `blocker` is a lock. Most of those park on an inner class of theirs.
    fn record_if_for_lock(self, agent: &Agent, thread: JThread, blocker: JObject) {
        let Some(signature) = agent.jvm.class_signature_of(blocker) else {
            return;
        };
        if let Some(lock) = lock_behind(&stable_class_name(&signature)) {
            self.record(agent, thread, format!("L{lock};"));
        }
    }
}

impl LockListener for Agent {
    fn on_monitor_wait_start(&self, thread: JThread) {
        // From JDK 24 on, a virtual thread can end its wait on another carrier.
        if self.jvm.is_virtual(thread) {
            self.jvm.store_time_in(thread, clock::now());
        } else {
            WAIT_START.set(clock::now());
        }
    }

    fn on_monitor_wait_end(&self, thread: JThread, monitor: JObject) {
        let start = if self.jvm.is_virtual(thread) {
            take_stored_time(self.jvm, thread)
        } else {
            WAIT_START.take()
        };
        if let Some(wait) = SampledWait::since(start)
            && let Some(class) = self.jvm.class_signature_of(monitor)
        {
            wait.record(self, thread, class);
        }
    }

    fn on_park_start(&self) -> Option<Time> {
        IS_ON.load(Ordering::Relaxed).then(clock::now)
    }

    fn on_park_end(&self, start: Time) {
        if IS_ON.load(Ordering::Relaxed)
            && let Some(wait) = SampledWait::since(start)
        {
            self.jvm.with_current_thread(|thread| {
                if let Some(blocker) = self.jvm.park_blocker_of(thread) {
                    wait.record_if_for_lock(self, thread, blocker);
                }
            });
        }
    }
}

fn take_stored_time(jvm: Jvmti, thread: JThread) -> Time {
    let time = jvm.time_stored_in(thread);
    jvm.store_time_in(thread, Time::ORIGIN);
    time
}

/// A virtual thread parks by leaving its carrier, and never comes to `Unsafe.park`.
pub fn on_unmount(agent: &Agent, thread: JThread) {
    if IS_ON.load(Ordering::Relaxed) && agent.jvm.park_blocker_of(thread).is_some() {
        agent.jvm.store_time_in(thread, clock::now());
    }
}

pub fn on_mount(agent: &Agent, thread: JThread) {
    if IS_ON.load(Ordering::Relaxed)
        && let Some(blocker) = agent.jvm.park_blocker_of(thread)
        && let Some(wait) = SampledWait::since(take_stored_time(agent.jvm, thread))
    {
        wait.record_if_for_lock(agent, thread, blocker);
    }
}
