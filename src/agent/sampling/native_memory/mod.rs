//! Sampling native memory: `malloc`, `mmap` and their kin.
//!
//! The `patcher` leads the calls of all libraries through `hooks`. There the `sampler` picks some, and copies
//! their stacks to the `log`. The `followed` blocks also get an event when they are freed. This file has the thread that
//! passes the log on to the recordings. They unwind the stacks and match the frees, so the answer outlasts the JVM.

mod followed;
mod functions;
mod hooks;
mod log;
mod patcher;
mod resident;
mod sampler;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use followed::FOLLOWED;
use parking_lot::Mutex;
use patcher::{Patcher, Roles};
use resident::AllocatorCounts;
use sampler::{JAVA_HEAP, JavaHeap, SAMPLER, Sampler};

use crate::agent::connection::Connection;
use crate::agent::error::PANIC_MESSAGE;
use crate::agent::feature::Context;
use crate::agent::thread;
use crate::base::Time;
use crate::formats::protocol::sampling::{
    self, AgentMessage, NativeBatch, NativeMemoryConfig, NativeRecord,
};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

/// Readings of resident memory take one part in this many of a core, and are at least this far apart.
const TIME_PER_READING: u32 = 100;
const SHORTEST_READING_PAUSE: Duration = Duration::from_millis(100);
/// glibc counts its free chunks one by one, and their arena's threads wait meanwhile. Once that has taken this
/// long, we ask only once more, at the end.
const SLOW_ALLOCATOR: Duration = Duration::from_millis(1);
/// A thread that loads a library waits this long for the patcher. Our own thread then patches that library.
const PATCHER_TIMEOUT: Duration = Duration::from_millis(20);
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// A hook takes microseconds, unless its thread has lost its processor.
const PAUSE_FOR_HOOKS: Duration = Duration::from_millis(1);
const MOST_PAUSES: u32 = 500;
/// A message is sent once it has about this many bytes.
const BATCH_SIZE: usize = 64 << 10;

const MISSED_SLOTS: &str = "some libraries call another tool's hooks or another allocator, so nativemem lacks their \
                            calls. Stop any other profiler of native memory";

const NO_READINGS: &str = "the Java heap is not found among the mappings, so the growth of memory is not \
                           accounted for, and the heap's may count as mmap";

pub struct NativeMemory {
    context: &'static Context,
    /// What the JVM allocates while it starts is left out, and only then is its heap known.
    is_jvm_up: AtomicBool,
    hub: Mutex<Hub>,
    /// `None` while nothing is patched. This lock is taken after the hub's.
    patcher: Mutex<Option<Patcher>>,
}

#[derive(Default)]
struct Hub {
    subscribers: Vec<Subscriber>,
    allocator: Option<AllocatorCounts>,
    drained_at: Time,
}

struct Subscriber {
    connection: Arc<Connection>,
    config: NativeMemoryConfig,
    readings: CpuBudget,
    is_allocator_slow: bool,
    warnings: Vec<&'static str>,
}

/// Dropping this ends a recording's sampling, and waits until its last events have been sent.
pub struct Subscription {
    end_order: mpsc::Sender<()>,
    /// Is closed when the thread has ended.
    end: mpsc::Receiver<()>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let _ = self.end_order.send(());
        let _ = self.end.recv();
    }
}

impl NativeMemory {
    pub fn new(context: &'static Context) -> Self {
        Self {
            context,
            is_jvm_up: AtomicBool::new(false),
            hub: Mutex::default(),
            patcher: Mutex::default(),
        }
    }

    /// For a thread that the JVM knows.
    pub fn note_phase(&self) {
        self.is_jvm_up
            .fetch_or(self.context.jvm.is_in_live_phase(), Ordering::SeqCst);
    }

    pub fn on_vm_init(&'static self) {
        self.is_jvm_up.store(true, Ordering::SeqCst);
        self.begin(&mut self.hub.lock());
    }

    /// What the JVM frees while it ends would hide what it had.
    pub fn on_vm_death(&self) {
        self.is_jvm_up.store(false, Ordering::SeqCst);
        if let Some(mut hub) = self.hub.try_lock_for(EXIT_TIMEOUT) {
            sampler::stop_sampling();
            for subscriber in &hub.subscribers {
                subscriber.connection.set_deadline(EXIT_TIMEOUT);
            }
            hub.finish(|_| true);
        }
    }

    /// Returns once the hooks are in place, if the JVM is up.
    pub fn subscribe(
        &'static self,
        connection: &Arc<Connection>,
        config: NativeMemoryConfig,
    ) -> Result<Subscription, String> {
        let ((end_order, ending), (is_running, end)) = (mpsc::channel(), mpsc::channel());
        let own = Arc::clone(connection);
        // The thread finds its subscriber, since it must take this lock first.
        let mut hub = self.hub.lock();
        thread::spawn("malloc", move || {
            let _is_running: mpsc::Sender<()> = is_running;
            let serve = || {
                while ending.recv_timeout(config.round) == Err(RecvTimeoutError::Timeout) {
                    self.run_round();
                }
            };
            if thread::panics(serve) | thread::panics(|| self.unsubscribe(&own)) {
                own.send_problem(PANIC_MESSAGE.to_owned());
            }
        })?;
        hub.subscribers.push(Subscriber {
            connection: Arc::clone(connection),
            config,
            readings: CpuBudget::one_part_in(TIME_PER_READING)
                .with_pauses(SHORTEST_READING_PAUSE..=Duration::MAX),
            is_allocator_slow: false,
            warnings: Vec::new(),
        });
        self.begin(&mut hub);
        drop(hub);
        Ok(Subscription { end_order, end })
    }

    /// Has the hooks serve the subscribers that there are.
    fn begin(&'static self, hub: &mut Hub) {
        if hub.subscribers.is_empty() || !self.is_jvm_up.load(Ordering::SeqCst) {
            return;
        }
        if let Err(problem) = self.install(hub) {
            for subscriber in hub.subscribers.drain(..) {
                subscriber
                    .connection
                    .send_problem(format!("nativemem has no samples: {problem}"));
            }
        }
        for subscriber in &mut hub.subscribers {
            subscriber.send_reading(hub.allocator, false);
        }
        hub.configure();
    }

    fn install(&'static self, hub: &mut Hub) -> Result<(), String> {
        static ROLES: OnceLock<Option<Roles>> = OnceLock::new();
        let mut patcher = self.patcher.lock();
        if patcher.is_some() {
            return Ok(());
        }
        let roles = ROLES.get_or_init(Roles::find).as_ref();
        let roles = roles.ok_or("the JVM is linked statically, so its calls cannot be hooked")?;
        let sampler = Sampler::new(hub.subscribers[0].connection.largest_stack() as usize);
        let sampler = sampler.map_err(|error| {
            format!("the JVM may not open /proc/self/mem, or map memory: {error}")
        })?;
        JAVA_HEAP.get_or_init(|| JavaHeap {
            reserved: self
                .context
                .hotspot
                .java_heap()
                .filter(|_| !resident::is_heap_of_zgc())
                .unwrap_or_default(),
            jvm: roles.jvm.clone(),
        });
        hooks::BEFORE_LOOKUP.get_or_init(|| Box::new(|| self.patch_new_library()));
        hub.allocator = AllocatorCounts::find(roles);
        hub.drained_at = clock::now();
        replace_sampler(Some(sampler));
        patcher
            .insert(Patcher::new(roles, hooks::entries()))
            .patch();
        Ok(())
    }

    /// Runs on a thread of the JVM's, which may hold the loader's lock.
    fn patch_new_library(&self) {
        if let Some(patcher) = self
            .patcher
            .try_lock_for(PATCHER_TIMEOUT)
            .as_deref_mut()
            .and_then(Option::as_mut)
        {
            patcher.patch();
        }
    }

    fn run_round(&self) {
        let has_missed_slots = self.patcher.lock().as_mut().map(|patcher| {
            patcher.patch();
            patcher.has_missed_slots
        });
        let Some(has_missed_slots) = has_missed_slots else {
            return;
        };
        let hub = &mut *self.hub.lock();
        hub.drain();
        for subscriber in &mut hub.subscribers {
            subscriber.send_reading(hub.allocator, false);
            if has_missed_slots {
                subscriber.warn(MISSED_SLOTS);
            }
        }
    }

    fn unsubscribe(&self, connection: &Arc<Connection>) {
        let mut hub = self.hub.lock();
        hub.finish(|subscriber| Arc::ptr_eq(&subscriber.connection, connection));
        hub.configure();
        if !hub.subscribers.is_empty() {
            return;
        }
        // A hook that stays in place only passes its calls on.
        if let Some(mut patcher) = self.patcher.lock().take() {
            retry(|| patcher.restore());
        }
        replace_sampler(None);
        FOLLOWED.clear();
    }
}

impl Hub {
    fn configure(&self) {
        if let Some(sampler) = &*SAMPLER.read() {
            sampler.configure(self.subscribers.iter().map(|subscriber| subscriber.config));
        }
    }

    /// Sends the last of everything to the subscribers that are ending, and forgets those.
    fn finish(&mut self, is_ending: impl Fn(&Subscriber) -> bool) {
        retry(|| self.drain());
        for mut subscriber in self
            .subscribers
            .extract_if(.., |subscriber| is_ending(subscriber))
        {
            subscriber.send_reading(self.allocator, true);
        }
    }

    /// Says whether all events so far have been sent.
    fn drain(&mut self) -> bool {
        let Some(sampler) = &*SAMPLER.read() else {
            return true;
        };
        let now = clock::now();
        sampler.pass_time(now.since(std::mem::replace(&mut self.drained_at, now)));
        let send = |records: Vec<NativeRecord>| {
            let lost = sampler.log.lost.swap(0, Ordering::Relaxed);
            if !records.is_empty() || lost > 0 {
                let message =
                    sampling::encode(&AgentMessage::NativeMemory(NativeBatch { records, lost }));
                for subscriber in &self.subscribers {
                    subscriber.connection.send_encoded(&message);
                }
            }
        };
        let (mut records, mut size) = (Vec::new(), 0);
        let is_whole = sampler.log.drain(|record| {
            let own_size = size_of::<NativeRecord>() + record.copy.len();
            if size + own_size > BATCH_SIZE {
                send(std::mem::take(&mut records));
                size = 0;
            }
            size += own_size;
            records.push(record);
        });
        send(records);
        is_whole
    }
}

impl Subscriber {
    /// `is_last` if the recording is ending. Otherwise nothing is read before it is due.
    fn send_reading(&mut self, allocator: Option<AllocatorCounts>, is_last: bool) {
        let is_due = is_last || self.readings.time_until_due().is_zero();
        let Some(heap) = JAVA_HEAP
            .get()
            .filter(|_| self.config.follows_blocks && is_due)
        else {
            return;
        };
        let cost = CpuStopwatch::start();
        let kept = allocator
            .filter(|_| is_last || !self.is_allocator_slow)
            .and_then(AllocatorCounts::kept);
        self.is_allocator_slow |= cost.used() > SLOW_ALLOCATOR;
        match resident::read(&heap.reserved, kept) {
            Some(reading) => self.connection.send(&AgentMessage::Resident(reading)),
            None => self.warn(NO_READINGS),
        }
        self.readings.charge(cost.used(), clock::now());
    }

    fn warn(&mut self, problem: &'static str) {
        if !self.warnings.contains(&problem) {
            self.warnings.push(problem);
            self.connection.send_problem(problem.to_owned());
        }
    }
}

/// A thread that waited for the lock would make hooks wake it, which a signal handler may not do.
fn replace_sampler(mut sampler: Option<Sampler>) {
    retry(|| {
        SAMPLER
            .try_write()
            .map(|mut place| *place = sampler.take())
            .is_some()
    });
}

fn retry(mut is_done: impl FnMut() -> bool) {
    for _ in 0..MOST_PAUSES {
        if is_done() {
            return;
        }
        std::thread::sleep(PAUSE_FOR_HOOKS);
    }
}
