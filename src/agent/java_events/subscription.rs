//! The events that one recording has asked for, as its sampler thread serves them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use super::JavaEvents;
use super::hub::Hub;
use super::survivors::Proof;
use crate::agent::connection::Connection;
use crate::agent::jvmti::Attachment;
use crate::formats::protocol::sampling::JavaEventConfig;

/// The JVM takes no new thread until it has quite started, so we try this often.
const ATTACH_TRIES: u32 = 50;
const ATTACH_PAUSE: Duration = Duration::from_millis(10);

/// Only a thread that the JVM knows may turn events on or off. Attaching a thread takes some of the
/// Java heap, which may be full by the end of a recording. So the sampler thread attaches at the
/// start.
enum ThreadState {
    /// The JVM has not finished starting.
    Waiting,
    Known {
        _attachment: Attachment,
    },
    Refused,
}

/// Dropping a subscription sends the last events, and turns off those that nobody else wants.
pub struct Subscription<'a> {
    events: &'a JavaEvents,
    connection: &'a Arc<Connection>,
    config: JavaEventConfig,
    thread: ThreadState,
}

impl<'a> Subscription<'a> {
    pub fn start(
        events: &'a JavaEvents,
        connection: &'a Arc<Connection>,
        config: JavaEventConfig,
    ) -> Self {
        let mut subscription = Self {
            events,
            connection,
            config,
            thread: ThreadState::Waiting,
        };
        let mut hub = events.hub.lock();
        let may_call_jvm = subscription.may_call_jvm(&hub);
        if matches!(subscription.thread, ThreadState::Refused) {
            return subscription;
        }

        // What is in the buffers is from before this recording.
        hub.pass_events_on();
        hub.subscribe(Arc::clone(connection), config);
        if may_call_jvm {
            hub.switch_sources();
        }
        subscription
    }

    pub fn pass_events_on(&mut self) {
        let mut hub = self.events.hub.lock();
        hub.pass_events_on();
        if self.may_call_jvm(&hub) {
            hub.poll(self.events.jvm);
        }
    }

    /// Makes this thread known to the JVM, as soon as that can be.
    fn may_call_jvm(&mut self, hub: &Hub) -> bool {
        if !self.events.has_vm_started.load(Ordering::Relaxed) || hub.has_vm_died {
            return false;
        }
        if matches!(self.thread, ThreadState::Waiting) {
            self.thread = self.attach();
        }
        matches!(self.thread, ThreadState::Known { .. })
    }

    fn attach(&self) -> ThreadState {
        for _ in 0..ATTACH_TRIES {
            if let Some(attachment) = self.events.jvm.attach_this_thread(c"jitprof-sampler") {
                return ThreadState::Known {
                    _attachment: attachment,
                };
            }
            thread::sleep(ATTACH_PAUSE);
        }
        self.connection.send_problem(
            "allocations and locks are not recorded, since the JVM has no room for another \
             thread. Give the JVM more memory"
                .to_owned(),
        );
        ThreadState::Refused
    }

    /// Has the JVM collect its heap, unless nobody is to hear which objects survive.
    fn collect_if_wanted(&mut self) -> Option<Proof> {
        let may_call_jvm = self.may_call_jvm(&self.events.hub.lock());
        // A collection stops the application, so a recording that was killed gets none.
        let is_wanted = may_call_jvm && self.config.is_live() && self.connection.has_reader();
        // If the JVM exits meanwhile this may never return, so we hold no lock.
        is_wanted.then(|| {
            self.events
                .allocations
                .followed
                .prove_by_collection(self.events.jvm)
        })
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let proof = self.collect_if_wanted();

        let mut hub = self.events.hub.lock();
        hub.pass_events_on();
        hub.unsubscribe(self.connection);
        if !self.may_call_jvm(&hub) {
            return;
        }
        hub.switch_sources();
        if let Some(proof) = proof {
            hub.survivors.send(
                self.events.jvm,
                proof,
                std::slice::from_ref(self.connection),
            );
        }
        hub.free_what_is_unwanted(self.events.jvm);
    }
}
