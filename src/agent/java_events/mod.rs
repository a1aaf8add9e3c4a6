//! The events that only the JVM can tell of: `allocations`, waits for `locks`, and the `mounts` of
//! virtual threads.
//!
//! A callback puts its event in a buffer of its own thread's (`buffers.rs`). Each recording's
//! sampler thread empties those now and then, for all recordings (`hub.rs`). The JVM sends an event
//! only while some recording wants it (`switches.rs`).

mod allocations;
mod buffers;
mod hub;
mod live;
mod locks;
mod mounts;
mod switches;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use hub::Hub;
use live::Proof;
use parking_lot::Mutex;
use switches::Switches;

use super::jvmti::JThread;
use super::lifecycle::Agent;
use super::sampling::Connection;
use super::threads::LONGEST_NAME;
use crate::base::Time;
use crate::control::sampling::{
    DEEPEST_JAVA_STACK, JavaEvent, JavaEventKind, JavaEventOrder, JavaFrame,
};
use crate::sys::current_tid;

/// How long an exit waits for a sampler thread to finish what it is doing.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

/// The JVM takes no new thread until it has quite started, so we try this often.
const ATTACH_TRIES: u32 = 50;
const ATTACH_PAUSE: Duration = Duration::from_millis(10);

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
        for problem in self.switches.set(agent, self.hub.all_that_is_wanted()) {
            self.hub.report(&problem);
        }
    }

    /// Runs `work` on one of our own threads, which the JVM knows for that long. It does nothing
    /// unless the JVM is running.
    fn in_jvm(&mut self, agent: &Agent, mut work: impl FnMut(&mut Self)) {
        if self.has_vm_died || !HAS_VM_STARTED.load(Ordering::Relaxed) {
            return;
        }
        for _ in 0..ATTACH_TRIES {
            if agent
                .jvm
                .as_java_thread(c"jitprof-sampler", || work(self))
                .is_some()
            {
                return;
            }
            thread::sleep(ATTACH_PAUSE);
        }
        self.hub.report("allocations and locks may be missing, since it has no room for another thread. Give it more memory");
    }
}

/// A recording's wish for events. Dropping it sends the last ones, and ends the wish.
pub struct Subscription<'a> {
    agent: &'a Agent,
    connection: &'a Arc<Connection>,
    order: JavaEventOrder,
}

impl<'a> Subscription<'a> {
    pub fn start(agent: &'a Agent, connection: &'a Arc<Connection>, order: JavaEventOrder) -> Self {
        let mut state = STATE.lock();
        // What is in the buffers is from before this recording.
        state.hub.pass_events_on();
        state.hub.subscribe(Arc::clone(connection), order);
        state.in_jvm(agent, |state| state.apply(agent));
        Self {
            agent,
            connection,
            order,
        }
    }

    pub fn pass_events_on(&self) {
        let mut state = STATE.lock();
        state.hub.pass_events_on();
        if state.hub.live.is_purge_due() {
            state.in_jvm(self.agent, |state| {
                state.hub.forget_collected(self.agent.jvm);
            });
        }
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let Self {
            agent,
            connection,
            order,
        } = *self;
        let mut state = STATE.lock();
        state.hub.pass_events_on();
        state.hub.unsubscribe(connection);
        state.in_jvm(agent, |state| {
            state.apply(agent);
            // A collection stops the application, so a recording that was killed gets none.
            if order.is_live() && connection.is_heard() {
                state.hub.live.send_survivors(
                    agent.jvm,
                    Proof::Collection,
                    std::slice::from_ref(connection),
                );
            }
            state.hub.free_what_is_unwanted(agent.jvm);
        });
    }
}

/// For a thread of the JVM's, before it starts a sampler thread.
pub fn note_phase(agent: &Agent) {
    HAS_VM_STARTED.fetch_or(agent.jvm.is_live(), Ordering::Relaxed);
}

/// Recordings that have connected while the JVM started get their events from here on.
pub fn on_vm_init(agent: &Agent) {
    HAS_VM_STARTED.store(true, Ordering::Relaxed);
    STATE.lock().apply(agent);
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
