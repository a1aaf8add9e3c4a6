//! Passing the events of all threads on to every recording that wants any.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::EventSource;
use super::buffers::Buffers;
use super::heap_holders::HeapHolders;
use super::spans::Spans;
use super::survivors::{FollowedObjects, Proof, Survivors};
use crate::agent::connection::Connection;
use crate::agent::jvmti::Jvmti;
use crate::formats::protocol::sampling::{
    self, AgentMessage, EventBatch, JavaEvent, JavaEventConfig, SamplingConfig,
};
use crate::model::JavaFrame;
use crate::sys::clock;

/// A batch is sent once it has about this many bytes. One more event then still fits a message.
const BATCH_SIZE: usize = 64 << 10;

/// The thread that ends the JVM waits no longer than this for a recording to take its last events.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

struct Subscriber {
    connection: Arc<Connection>,
    config: JavaEventConfig,
    traced: Vec<String>,
    /// It knows which of the spans that it wants have no source.
    knows_missing_spans: bool,
    /// Ends its thread.
    end_order: Sender<()>,
}

pub struct Hub {
    sources: Vec<&'static dyn EventSource>,
    /// What the sources were last switched to.
    switched_on: JavaEventConfig,
    subscribers: Vec<Subscriber>,
    buffers: &'static Buffers,
    spans: &'static Spans,
    pub survivors: Survivors,
    pub has_vm_died: bool,
}

impl Hub {
    pub fn new(
        sources: Vec<&'static dyn EventSource>,
        buffers: &'static Buffers,
        spans: &'static Spans,
        followed: &'static FollowedObjects,
    ) -> Self {
        Self {
            sources,
            switched_on: JavaEventConfig::default(),
            subscribers: Vec::new(),
            buffers,
            spans,
            survivors: Survivors::new(followed),
            has_vm_died: false,
        }
    }

    pub fn subscribe(
        &mut self,
        connection: Arc<Connection>,
        config: &SamplingConfig,
        end_order: Sender<()>,
    ) {
        if config.events.spans {
            self.spans.note_newcomer();
        }
        self.subscribers.push(Subscriber {
            connection,
            config: config.events,
            traced: config.traced.clone(),
            knows_missing_spans: false,
            end_order,
        });
    }

    pub fn unsubscribe(&mut self, connection: &Arc<Connection>) {
        self.subscribers
            .retain(|subscriber| !Arc::ptr_eq(&subscriber.connection, connection));
    }

    fn all_that_is_wanted(&self) -> JavaEventConfig {
        let orders = self.subscribers.iter().map(|subscriber| subscriber.config);
        orders.fold(JavaEventConfig::default(), JavaEventConfig::merge)
    }

    /// Turns on what is wanted, and off what is not. The calling thread must be known to the JVM.
    pub fn switch_sources(&mut self) {
        let wanted = self.all_that_is_wanted();
        self.spans.set_traced(
            self.subscribers
                .iter()
                .flat_map(|subscriber| &subscriber.traced),
        );
        let earlier = std::mem::replace(&mut self.switched_on, wanted);
        self.for_each_source(|source| source.switch(earlier, wanted));
        self.for_each_source(EventSource::poll);
    }

    /// Tells a recording, once, which of the spans that it wants have no source. The thread may call the JVM.
    pub fn tell_of_missing_spans(&mut self, connection: &Arc<Connection>) {
        for subscriber in self
            .subscribers
            .iter_mut()
            .filter(|subscriber| Arc::ptr_eq(&subscriber.connection, connection))
        {
            if !std::mem::replace(&mut subscriber.knows_missing_spans, true) {
                for problem in self
                    .spans
                    .what_is_missing(subscriber.config.library_spans, &subscriber.traced)
                {
                    connection.send_problem(problem);
                }
            }
        }
    }

    /// Has the sources tell of what is still in progress, since a recording is about to end.
    pub fn settle(&self) {
        for source in &self.sources {
            source.settle();
        }
    }

    /// Does the work of each round that calls the JVM. Returns the time until a source has more.
    pub fn poll(&mut self, jvm: Jvmti) -> Duration {
        self.for_each_source(EventSource::poll);
        if self.survivors.is_purge_due() {
            self.survivors.purge(jvm, &self.survivor_connections());
        }
        let pauses = self.sources.iter().map(|source| source.time_until_due());
        pauses.fold(Duration::MAX, Duration::min)
    }

    fn for_each_source(&self, action: impl Fn(&'static dyn EventSource) -> Result<(), String>) {
        for problem in self
            .sources
            .iter()
            .filter_map(|&source| action(source).err())
        {
            for subscriber in &self.subscribers {
                subscriber.connection.send_problem(problem.clone());
            }
        }
    }

    pub fn pass_events_on(&mut self) {
        let complete_until = clock::now();
        let wanted = self.all_that_is_wanted();
        for logs in self.spans.take_logs() {
            self.send(&AgentMessage::Spans(logs));
        }
        let mut events = self.buffers.take_all();
        for source in &self.sources {
            source.before_sending(&mut events, wanted, complete_until);
        }
        let mut batch = BatchBuilder::default();
        for buffered in events {
            if let Some(object) = buffered.object {
                self.survivors.add(object);
            }
            batch.add(buffered.event);
            if batch.size >= BATCH_SIZE {
                self.send(&AgentMessage::Events(std::mem::take(&mut batch).finish()));
            }
        }
        let last = EventBatch {
            lost: self.buffers.take_lost(),
            complete_until,
            ..batch.finish()
        };
        if !last.events.is_empty() || last.lost > 0 || wanted.delays_samples() {
            self.send(&AgentMessage::Events(last));
        }
    }

    fn send(&self, message: &AgentMessage) {
        let message = sampling::encode(message);
        for subscriber in &self.subscribers {
            subscriber.connection.send_encoded(&message);
        }
    }

    /// The recordings that want to know which objects survive.
    fn survivor_connections(&self) -> Vec<Arc<Connection>> {
        let live = self
            .subscribers
            .iter()
            .filter(|subscriber| subscriber.config.is_live());
        live.map(|subscriber| Arc::clone(&subscriber.connection))
            .collect()
    }

    pub fn free_what_is_unwanted(&mut self, jvm: Jvmti) {
        // More events may have come while the JVM was being told to stop.
        self.pass_events_on();
        if self.survivor_connections().is_empty() {
            self.survivors.forget_all(jvm);
        }
    }

    pub fn finish_at_exit(&mut self, jvm: Jvmti) {
        self.has_vm_died = true;
        if self.subscribers.is_empty() {
            return;
        }
        for subscriber in &self.subscribers {
            subscriber.connection.set_deadline(EXIT_TIMEOUT);
        }
        self.settle();
        for connection in Vec::from_iter(
            self.subscribers
                .iter()
                .map(|subscriber| Arc::clone(&subscriber.connection)),
        ) {
            self.tell_of_missing_spans(&connection);
        }
        self.pass_events_on();
        self.tell_of_survivors_at_exit(jvm);
        for subscriber in self.subscribers.drain(..) {
            let _ = subscriber.end_order.send(());
        }
    }

    /// Recordings that ask the same share one walk of the heap.
    fn tell_of_survivors_at_exit(&self, jvm: Jvmti) {
        let mut by_pause = BTreeMap::<_, Vec<_>>::new();
        for subscriber in self.subscribers.iter().filter(|it| it.config.is_live()) {
            let connections = by_pause.entry(subscriber.config.holders_pause());
            let connection = Arc::clone(&subscriber.connection);
            connections.or_default().push(connection);
        }
        for (pause, connections) in by_pause {
            let holders = pause.map(|pause| self.survivors.find_holders(jvm, pause));
            let proof = if holders.as_ref().is_some_and(HeapHolders::is_complete) {
                Proof::Holders
            } else {
                Proof::HeapWalk
            };
            let holders = holders.unwrap_or_default();
            self.survivors.send(jvm, proof, &holders, &connections);
        }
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
