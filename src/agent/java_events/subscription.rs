//! The events that one recording has asked for, and the thread that serves them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use super::JavaEvents;
use super::heap_holders::HeapHolders;
use super::hub::Hub;
use super::survivors::Proof;
use crate::agent::connection::Connection;
use crate::agent::jvmti::Attachment;
use crate::formats::protocol::sampling::{JavaEventConfig, SamplingConfig};

use crate::agent::error::PANIC_MESSAGE;
use crate::agent::thread as own_thread;

/// How often we pass on the events that the JVM's threads have made.
const ROUND: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The JVM takes no new thread until it has quite started, so we try this often.
const ATTACH_TRIES: u32 = 50;
const ATTACH_PAUSE: Duration = Duration::from_millis(10);

/// Only a thread that the JVM knows may turn events on or off. Attaching a thread takes some of the
/// Java heap, which may be full by the end of a recording. So the thread attaches at the
/// start.
enum ThreadState {
    /// The JVM has not finished starting.
    Waiting,
    Known {
        _attachment: Attachment,
        /// This is dropped second.
        _presence: Arc<()>,
    },
    Refused,
}

/// Dropping this ends the thread, and waits until it has sent the last events.
pub struct SubscriptionThread {
    /// The thread ends at the first message.
    end_order: Sender<()>,
    /// Gets a message once the events are on, and is closed when the thread has ended.
    progress: Receiver<()>,
}

impl SubscriptionThread {
    /// Returns once the events are on.
    pub fn start(
        events: &'static JavaEvents,
        connection: &Arc<Connection>,
        config: SamplingConfig,
    ) -> Self {
        let ((end_order, ending), (has_begun, progress)) = (channel(), channel());
        let at_exit = end_order.clone();
        let own_connection = Arc::clone(connection);
        let spawned = own_thread::spawn("events", move || {
            let serve = || {
                let mut subscription =
                    Subscription::start(events, &own_connection, &config, at_exit);
                let _ = has_begun.send(());
                while ending.recv_timeout(subscription.run_round())
                    == Err(RecvTimeoutError::Timeout)
                {}
            };
            if own_thread::panics(serve) {
                own_connection.send_problem(PANIC_MESSAGE.to_owned());
            }
        });
        if let Err(problem) = spawned {
            connection.send_problem(problem);
        }
        let _ = progress.recv();
        Self {
            end_order,
            progress,
        }
    }
}

impl Drop for SubscriptionThread {
    fn drop(&mut self) {
        let _ = self.end_order.send(());
        let _ = self.progress.recv();
    }
}

/// Dropping a subscription sends the last events, and turns off those that nobody else wants.
struct Subscription<'a> {
    events: &'a JavaEvents,
    connection: &'a Arc<Connection>,
    config: JavaEventConfig,
    thread: ThreadState,
}

impl<'a> Subscription<'a> {
    fn start(
        events: &'a JavaEvents,
        connection: &'a Arc<Connection>,
        config: &SamplingConfig,
        end_order: Sender<()>,
    ) -> Self {
        let mut subscription = Self {
            events,
            connection,
            config: config.events,
            thread: ThreadState::Waiting,
        };
        let mut hub = events.hub.lock();
        let may_call_jvm = subscription.may_call_jvm(&hub);
        if matches!(subscription.thread, ThreadState::Refused) {
            return subscription;
        }

        // What is in the buffers is from before this recording.
        hub.pass_events_on();
        hub.subscribe(Arc::clone(connection), config, end_order);
        if may_call_jvm {
            hub.switch_sources();
            // A JVM that is starting has yet to load its classes, and is asked at the end.
            hub.tell_of_missing_spans(connection);
        }
        subscription
    }

    /// Returns the time until the next round.
    fn run_round(&mut self) -> Duration {
        let mut hub = self.events.hub.lock();
        let mut pause = ROUND;
        if self.may_call_jvm(&hub) {
            let until_due = hub.poll(self.events.jvm);
            pause = until_due.min(if self.config.has_callbacks() {
                ROUND
            } else {
                LONGEST_PAUSE
            });
        }
        hub.pass_events_on();
        pause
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
            if let Some(attachment) = self.events.jvm.attach_this_thread(c"jitprof-events") {
                return ThreadState::Known {
                    _attachment: attachment,
                    _presence: Arc::clone(&self.events.attached_threads),
                };
            }
            thread::sleep(ATTACH_PAUSE);
        }
        self.connection.send_problem(
            "allocations, locks, spans and parked virtual threads are not recorded, since the JVM has no room for another \
             thread. Give the JVM more memory"
                .to_owned(),
        );
        ThreadState::Refused
    }

    /// Finds out which objects survive and what holds them, unless nobody is to hear of it.
    fn prove_if_wanted(&mut self) -> Option<(Proof, HeapHolders)> {
        let JavaEvents {
            jvm, allocations, ..
        } = *self.events;
        let hub = self.events.hub.lock();
        // Either way of telling stops the application, so a recording that was killed gets neither.
        if !(self.may_call_jvm(&hub) && self.config.is_live() && self.connection.has_reader()) {
            return None;
        }
        // If the JVM exits meanwhile a collection may never end, so we hold no lock.
        drop(hub);
        let proof = allocations.followed.prove_by_collection(jvm);

        // A search alone would miss what only the JVM's own references keep, and take dead classes for roots.
        let mut hub = self.events.hub.lock();
        let pause = self
            .config
            .holders_pause()
            .filter(|_| self.may_call_jvm(&hub));
        let holders = pause.map(|pause| {
            hub.pass_events_on();
            hub.survivors.find_holders(jvm, pause)
        });
        Some((proof, holders.unwrap_or_default()))
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let proof = self.prove_if_wanted();

        let mut hub = self.events.hub.lock();
        if self.may_call_jvm(&hub) {
            hub.settle();
            hub.tell_of_missing_spans(self.connection);
        }
        hub.pass_events_on();
        hub.unsubscribe(self.connection);
        if !self.may_call_jvm(&hub) {
            return;
        }
        hub.switch_sources();
        if let Some((proof, holders)) = proof {
            hub.survivors.send(
                self.events.jvm,
                proof,
                &holders,
                std::slice::from_ref(self.connection),
            );
        }
        hub.free_what_is_unwanted(self.events.jvm);
    }
}
