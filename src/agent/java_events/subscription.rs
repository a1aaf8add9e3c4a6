//! One recording's wish for events, as its sampler thread serves it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::live::Proof;
use super::{STATE, State};
use crate::agent::jvmti::Attachment;
use crate::agent::lifecycle::Agent;
use crate::agent::sampling::Connection;
use crate::formats::protocol::sampling::JavaEventOrder;

/// The JVM takes no new thread until it has quite started, so we try this often.
const ATTACH_TRIES: u32 = 50;
const ATTACH_PAUSE: Duration = Duration::from_millis(10);

/// Only a thread that the JVM knows may turn events on or off. Making one known takes some of the
/// Java heap, which may be full by the end of a recording. So ours is known from the start.
enum Standing {
    /// The JVM has not finished starting.
    Waiting,
    Known {
        _attachment: Attachment,
    },
    Refused,
}

/// Dropping it sends the last events, and ends the wish.
pub struct Subscription<'a> {
    agent: &'a Agent,
    connection: &'a Arc<Connection>,
    order: JavaEventOrder,
    standing: Standing,
}

impl<'a> Subscription<'a> {
    pub fn start(agent: &'a Agent, connection: &'a Arc<Connection>, order: JavaEventOrder) -> Self {
        let mut subscription = Self {
            agent,
            connection,
            order,
            standing: Standing::Waiting,
        };
        let mut state = STATE.lock();
        let may_call_jvm = subscription.may_call_jvm(&state);
        if matches!(subscription.standing, Standing::Refused) {
            drop(state);
            return subscription;
        }

        // What is in the buffers is from before this recording.
        state.hub.pass_events_on();
        state.hub.subscribe(Arc::clone(connection), order);
        if may_call_jvm {
            state.apply(agent);
        }
        drop(state);
        subscription
    }

    pub fn pass_events_on(&mut self) {
        let mut state = STATE.lock();
        state.hub.pass_events_on();
        if !self.may_call_jvm(&state) {
            return;
        }
        if let Some(problem) = state.switches.keep_park_hook(self.agent) {
            state.hub.report(&problem);
        }
        if state.hub.live.is_purge_due() {
            state.hub.forget_collected(self.agent.jvm);
        }
    }

    /// Makes this thread known to the JVM, as soon as that can be.
    fn may_call_jvm(&mut self, state: &State) -> bool {
        if !state.is_vm_running() {
            return false;
        }
        if matches!(self.standing, Standing::Waiting) {
            self.standing = self.attach();
        }
        matches!(self.standing, Standing::Known { .. })
    }

    fn attach(&self) -> Standing {
        for _ in 0..ATTACH_TRIES {
            if let Some(attachment) = self.agent.jvm.attach_this_thread(c"jitprof-sampler") {
                return Standing::Known {
                    _attachment: attachment,
                };
            }
            thread::sleep(ATTACH_PAUSE);
        }
        self.connection.report(
            "allocations and locks are not recorded, since it has no room for another thread. Give \
             it more memory"
                .to_owned(),
        );
        Standing::Refused
    }

    /// Has the JVM collect its heap, unless nobody is to hear which objects survive.
    fn collect_if_wanted(&mut self) -> Option<Proof> {
        let may_call_jvm = self.may_call_jvm(&STATE.lock());
        // A collection stops the application, so a recording that was killed gets none.
        let is_wanted = may_call_jvm && self.order.is_live() && self.connection.is_heard();
        // If the JVM exits meanwhile this may never return, so we hold no lock.
        is_wanted.then(|| Proof::by_collection(self.agent.jvm))
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let proof = self.collect_if_wanted();

        let mut state = STATE.lock();
        state.hub.pass_events_on();
        state.hub.unsubscribe(self.connection);
        if !self.may_call_jvm(&state) {
            return;
        }
        state.apply(self.agent);
        if let Some(proof) = proof {
            state.hub.live.send_survivors(
                self.agent.jvm,
                proof,
                std::slice::from_ref(self.connection),
            );
        }
        state.hub.free_what_is_unwanted(self.agent.jvm);
    }
}
