//! The feature that gives each recording a thread, for as long as the recording is connected. So
//! however the command ends, all that it has asked for ends too.
//!
//! The thread runs the `timer` sampler, helps with `wall`-clock profiles, and passes on the notes. It never
//! calls the JVM meanwhile, so it runs on at a safepoint. Where they are needed, others pass on the Java events,
//! sample `native_memory`, and serve the JVM's `memory`.

mod memory;
mod native_memory;
mod own_stack;
mod safepoints;
mod timer;
mod wall;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use native_memory::NativeMemory;
use timer::{DeepCopies, RunningTimers, TimerSampling};
use wall::WallHelper;

use super::connection::Connection;
use super::error::PANIC_MESSAGE;
use super::feature::{Context, Feature};
use super::java_events::{JavaEvents, SubscriptionThread};
use super::jvmti::JThread;
use super::thread;
use super::threads::Threads;
use crate::formats::protocol::sampling::{AgentMessage, LaterRequest, SamplingConfig};
use crate::sys::current_tid;

use crate::agent::sampling::safepoints::SafepointWaits;
use crate::formats::protocol::sampling;
use crate::reader::SafepointLayout;

/// How often we pass on news of threads.
const ROUND: Duration = Duration::from_millis(20);
pub struct Sampling {
    context: &'static Context,
    java_events: &'static JavaEvents,
    threads: &'static Threads,
    timers: RunningTimers,
    native_memory: &'static NativeMemory,
}

impl Feature for Sampling {
    fn on_vm_init(&self) {
        self.native_memory.on_vm_init();
    }

    /// Accounts for the time that no sample will stand for any more.
    fn on_vm_death(&self) {
        for timers in self.timers.read().iter() {
            timers.close_balances();
        }
        self.native_memory.on_vm_death();
    }

    /// A thread gets its timers at once, since it may end before we next list the threads.
    fn on_thread_start(&self, _: JThread) {
        for timers in self.timers.read().iter() {
            timers.add_this_thread();
        }
    }

    fn on_thread_end(&self) {
        for timers in self.timers.read().iter() {
            timers.remove(current_tid());
        }
    }
}

impl Sampling {
    pub fn new(
        context: &'static Context,
        java_events: &'static JavaEvents,
        threads: &'static Threads,
    ) -> Self {
        Self {
            context,
            java_events,
            threads,
            timers: RunningTimers::default(),
            native_memory: Box::leak(Box::new(NativeMemory::new(context))),
        }
    }

    /// Starts the thread for a recording, which calls `on_end` last. The result gets a message, or is
    /// disconnected, once the recording's order is in effect.
    pub fn start_thread(
        &'static self,
        connection: Arc<Connection>,
        on_end: impl FnOnce(&Arc<Connection>) + Send + 'static,
    ) -> Result<mpsc::Receiver<()>, String> {
        self.java_events.note_phase();
        self.native_memory.note_phase();
        let (has_begun, beginning) = mpsc::channel();
        thread::spawn("sampler", move || {
            if let Some(config) = connection.wait_for_order()
                && thread::panics(|| self.serve(&connection, &config, &has_begun))
            {
                connection.send_problem(PANIC_MESSAGE.to_owned());
            }
            drop(has_begun);
            thread::panics(|| on_end(&connection));
        })?;
        Ok(beginning)
    }

    fn serve(
        &self,
        connection: &Arc<Connection>,
        config: &SamplingConfig,
        has_begun: &mpsc::Sender<()>,
    ) {
        if config.serves_memory {
            connection.tell_if_failed(memory::serve(&connection.link));
        }
        let mut timer = config.timer.and_then(|config| {
            connection.tell_if_failed(TimerSampling::start(&self.timers, config, connection))
        });
        let mut wall = config
            .wall
            .map(|reader| WallHelper::start(self.context, self.threads, connection, reader));
        let subscription = config
            .events
            .is_any()
            .then(|| SubscriptionThread::start(self.java_events, connection, config.clone()));
        let native_memory = config.native_memory.and_then(|config| {
            connection.tell_if_failed(self.native_memory.subscribe(connection, config))
        });
        // Sending fails if nobody waits.
        let _ = has_begun.send(());
        connection.send(&AgentMessage::Begun);

        let mut deep_copies: Option<DeepCopies> = None;
        let mut safepoints: Option<SafepointWaits> = None;
        loop {
            let mut pause = if wall.is_some() {
                ROUND
            } else {
                config.note_interval
            };
            match timer.as_mut().map(|timer| timer.poll(connection)) {
                Some(Ok(until_due)) => pause = pause.min(until_due),
                Some(Err(problem)) => {
                    timer = None;
                    connection.send_problem(problem);
                }
                None => {}
            }
            if let Some(wall) = &mut wall {
                pause = pause.min(wall.poll());
            }
            if let Some(safepoints) = &mut safepoints {
                pause = pause.min(safepoints.poll(connection));
            }
            connection.send_notes();
            deep_copies.take_if(|copies| !copies.has_signal());
            if !connection.has_input(pause) {
                continue;
            }
            match connection.next_request() {
                Some(LaterRequest::DeepCopies(request)) => {
                    deep_copies = deep_copies.or_else(|| DeepCopies::start(request, connection));
                    if let Some(copies) = &mut deep_copies
                        && copies.has_signal()
                    {
                        copies.add(request);
                    }
                }
                Some(LaterRequest::Safepoints {
                    layout,
                    tells_waits,
                }) => safepoints = take_layout(&layout, tells_waits, wall.as_mut(), connection),
                None => break,
            }
        }
        // What follows can take a while, and is no part of the recording.
        drop((timer, deep_copies, native_memory));
        if let Some(wall) = wall {
            wall.finish();
        }
        drop(subscription);
    }
}

fn take_layout(
    encoded: &[u8],
    tells_waits: bool,
    wall: Option<&mut WallHelper>,
    connection: &Connection,
) -> Option<SafepointWaits> {
    let layout: SafepointLayout = sampling::decode(encoded)?;
    if let Some(wall) = wall {
        wall.set_safepoints(layout.clone());
    }
    connection.tell_if_failed(tells_waits.then(|| SafepointWaits::start(layout))?)
}
