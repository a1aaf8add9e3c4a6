//! Passing the events of all threads on to every recording that wants any.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::allocations;
use super::buffers::{BufferedEvent, Buffers};
use super::intervals::Intervals;
use super::live::{LiveObjects, Proof};
use super::thinning::Thinning;
use crate::agent::jvmti::Jvmti;
use crate::agent::sampling::Connection;
use crate::formats::protocol::sampling::{
    self, AgentMessage, EventBatch, JavaEvent, JavaEventOrder,
};
use crate::model::{JavaEventKind, JavaFrame};
use crate::sys::clock;

/// A batch is sent once it has about this many bytes. One more event then still fits a message.
const BATCH_SIZE: usize = 64 << 10;

/// The thread that ends the JVM waits no longer than this for a recording to take its last events.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

struct Subscriber {
    connection: Arc<Connection>,
    order: JavaEventOrder,
}

pub struct Hub {
    subscribers: Vec<Subscriber>,
    buffers: Buffers,
    thinning: Thinning,
    pub intervals: Intervals,
    pub live: LiveObjects,
}

impl Hub {
    pub const fn new() -> Self {
        Self {
            subscribers: Vec::new(),
            buffers: Buffers::new(),
            thinning: Thinning::new(),
            intervals: Intervals::new(),
            live: LiveObjects::new(),
        }
    }

    pub fn subscribe(&mut self, connection: Arc<Connection>, order: JavaEventOrder) {
        self.subscribers.push(Subscriber { connection, order });
    }

    pub fn unsubscribe(&mut self, connection: &Arc<Connection>) {
        self.subscribers
            .retain(|subscriber| !Arc::ptr_eq(&subscriber.connection, connection));
    }

    /// The JVM has one interval for allocations, so that is the first recording's.
    pub fn all_that_is_wanted(&self) -> JavaEventOrder {
        let orders = self.subscribers.iter().map(|subscriber| subscriber.order);
        let mut allocations = orders.clone().find_map(|order| order.allocations);
        if let Some(allocations) = &mut allocations {
            allocations.is_live = orders.clone().any(|order| order.is_live());
            allocations.may_thin = orders
                .clone()
                .filter_map(|order| order.allocations)
                .all(|order| order.may_thin);
        }
        JavaEventOrder {
            allocations,
            lock_threshold: orders
                .clone()
                .filter_map(|order| order.lock_threshold)
                .min(),
            virtual_threads: orders.clone().any(|order| order.virtual_threads),
        }
    }

    pub fn report(&self, problem: &str) {
        for subscriber in &self.subscribers {
            subscriber.connection.report(problem.to_owned());
        }
    }

    pub fn pass_events_on(&mut self) {
        let complete_until = clock::now();
        let mut batch = BatchBuilder::default();
        for BufferedEvent {
            mut event,
            object,
            is_first_allocation,
        } in self.buffers.take_all()
        {
            if let Some(object) = object {
                self.live.follow(object);
            }
            if let JavaEventKind::Allocation {
                thinning, interval, ..
            } = &mut event.kind
            {
                self.thinning.count(event.stack.len(), *thinning);
                if is_first_allocation {
                    *interval = self.intervals.take_for_first_sample(event.tid);
                }
            }
            batch.add(event);
            if batch.size >= BATCH_SIZE {
                self.send(std::mem::take(&mut batch).finish());
            }
        }
        let wanted = self.all_that_is_wanted();
        let may_thin = wanted.allocations.is_some_and(|order| order.may_thin);
        let factor = self.thinning.factor(complete_until);
        allocations::set_thinning(if may_thin { factor } else { 1 });

        let last = EventBatch {
            lost: Buffers::take_lost(),
            complete_until,
            ..batch.finish()
        };
        // Samples of virtual threads wait until the command knows that no mount is still to come.
        if !last.events.is_empty() || last.lost > 0 || wanted.virtual_threads {
            self.send(last);
        }
    }

    fn send(&self, batch: EventBatch) {
        let message = sampling::encode(&AgentMessage::Events(batch));
        for subscriber in &self.subscribers {
            subscriber.connection.send_encoded(&message);
        }
    }

    /// Those that want to know which objects survive.
    fn live_connections(&self) -> Vec<Arc<Connection>> {
        let live = self
            .subscribers
            .iter()
            .filter(|subscriber| subscriber.order.is_live());
        live.map(|subscriber| Arc::clone(&subscriber.connection))
            .collect()
    }

    pub fn forget_collected(&mut self, jvm: Jvmti) {
        let connections = self.live_connections();
        self.live.purge(jvm, &connections);
    }

    pub fn free_what_is_unwanted(&mut self, jvm: Jvmti) {
        // This takes the events that came while the JVM was being told to stop.
        self.pass_events_on();
        if self.live_connections().is_empty() {
            self.live.forget_all(jvm);
        }
    }

    pub fn finish_at_exit(&mut self, jvm: Jvmti) {
        if self.subscribers.is_empty() {
            return;
        }
        for subscriber in &self.subscribers {
            subscriber.connection.hurry(PATIENCE_AT_EXIT);
        }
        self.pass_events_on();
        let connections = self.live_connections();
        if !connections.is_empty() {
            self.live.send_survivors(jvm, Proof::HeapWalk, &connections);
        }
        self.subscribers.clear();
    }
}

/// Gathers events, and each of their stacks once.
#[derive(Default)]
struct BatchBuilder {
    positions: FxHashMap<Vec<JavaFrame>, u32>,
    events: Vec<JavaEvent<u32>>,
    /// The batch takes no more bytes than this when it is encoded.
    size: usize,
}

impl BatchBuilder {
    fn add(&mut self, event: JavaEvent<Vec<JavaFrame>>) {
        self.size += event.size();
        self.events.push(event.map_stack(|stack| {
            let next = self.positions.len() as u32;
            *self.positions.entry(stack).or_insert_with_key(|stack| {
                self.size += size_of_val(&stack[..]);
                next
            })
        }));
    }

    fn finish(self) -> EventBatch {
        let mut stacks = vec![Vec::new(); self.positions.len()];
        for (stack, position) in self.positions {
            stacks[position as usize] = stack;
        }
        EventBatch {
            stacks,
            events: self.events,
            ..EventBatch::default()
        }
    }
}
