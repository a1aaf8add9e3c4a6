//! The events that only the JVM can tell of: `allocations`, waits for `locks`, and the `mounts` of
//! virtual threads.
//!
//! A callback puts its event in a buffer of its own thread's (`buffers.rs`). Each recording's
//! sampler thread empties those now and then, for all recordings (`hub.rs`). The JVM sends an event
//! only while some recording wants it (`switches.rs`).

mod allocations;
mod buffers;
mod hub;
mod intervals;
mod live;
mod locks;
mod mounts;
mod park_hook;
mod sample_points;
mod subscription;
mod switches;
mod thinning;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use allocations::{draw_first_sample, must_keep_thread_events};
use hub::Hub;
use intervals::DEFAULT_INTERVAL;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
pub use subscription::Subscription;
use switches::Switches;

use super::jvmti::JThread;
use super::lifecycle::Agent;
use super::threads::LONGEST_NAME;
use crate::base::Time;
use crate::formats::protocol::sampling::JavaEvent;
use crate::model::{DEEPEST_JAVA_STACK, JavaEventKind, JavaFrame};
use crate::sys::{clock, current_tid};

/// How long an exit waits for a sampler thread to finish what it is doing.
const EXIT_PATIENCE: Duration = Duration::from_secs(6);

/// The JVM does not tell its phase to a thread that it does not know.
static HAS_VM_STARTED: AtomicBool = AtomicBool::new(false);

/// This lock is held across calls into the JVM, and across waits for a recording. So the only
/// threads of the JVM's that take it are those that start and end it.
static STATE: Mutex<State> = Mutex::new(State {
    hub: Hub::new(),
    switches: Switches::new(),
    has_vm_died: false,
});

struct State {
    hub: Hub,
    switches: Switches,
    has_vm_died: bool,
}

impl State {
    /// Turns on what is wanted, and off what is not. It runs on a thread of the JVM's.
    fn apply(&mut self, agent: &Agent) {
        let wanted = self.hub.all_that_is_wanted();
        let interval = wanted
            .allocations
            .map_or(DEFAULT_INTERVAL, |order| order.interval);
        self.hub.intervals.change_to(interval);
        for problem in self.switches.set(agent, wanted) {
            self.hub.report(&problem);
        }
    }

    fn is_vm_running(&self) -> bool {
        HAS_VM_STARTED.load(Ordering::Relaxed) && !self.has_vm_died
    }
}

/// For a thread of the JVM's, before it starts a sampler thread.
pub fn note_phase(agent: &Agent) {
    HAS_VM_STARTED.fetch_or(agent.jvm.is_live(), Ordering::Relaxed);
}

/// Recordings that have connected while the JVM started get their events from here on.
pub fn on_vm_init(agent: &Agent) {
    // A sampler thread that sees the JVM as started takes the lock, and may keep it until the JVM
    // takes new threads. That is only after this call, so we take the lock first.
    let mut state = STATE.lock();
    HAS_VM_STARTED.store(true, Ordering::Relaxed);
    state.apply(agent);
}

pub fn on_vm_death(agent: &Agent) {
    let Some(mut state) = STATE.try_lock_for(EXIT_PATIENCE) else {
        return;
    };
    state.has_vm_died = true;
    state.hub.finish_at_exit(agent.jvm);
}

/// An event of the calling thread, with its stack. Its buffer gives it its time.
fn event_of(agent: &Agent, thread: JThread, kind: JavaEventKind) -> JavaEvent<Vec<JavaFrame>> {
    let mut stack = Vec::new();
    if let Ok(layout) = &agent.hotspot.methods {
        agent
            .jvm
            .visit_own_stack(thread, DEEPEST_JAVA_STACK, |method, location| {
                stack.push(JavaFrame {
                    method: layout.method_address(method).unwrap_or_default(),
                    bci: location.try_into().ok(),
                });
            });
    }
    let virtual_thread = agent.jvm.is_virtual(thread).then(|| {
        let name = agent.jvm.thread_name(thread).unwrap_or_default();
        name.chars().take(LONGEST_NAME).collect()
    });
    JavaEvent {
        tid: current_tid(),
        time: Time::ORIGIN,
        kind,
        stack,
        virtual_thread,
    }
}

/// A number from 0 up to `limit`, by chance. The clock's last digits are as good as random.
fn draw_below(limit: u64) -> u64 {
    FxBuildHasher.hash_one(clock::now()) % limit
}
