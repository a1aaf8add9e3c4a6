//! Which virtual thread runs on each carrier, and with what stack it began to.
//!
//! The JVM brings only the innermost frames of a resumed virtual thread back to the carrier's
//! stack. The others stay as they were when it was mounted, so the command can take them from here.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use super::EventSource;
use super::buffers::{BufferedEvent, Buffers};
use super::locks::Locks;
use super::spans::SPAN_LOGS;
use crate::agent::feature::Context;
use crate::agent::hotspot::continuations::FIRST_RELEASE_WITH_VIRTUAL_THREADS;
use crate::agent::jvmti::{Capability, JThread, MountListener};
use crate::formats::protocol::sampling::JavaEventConfig;
use crate::model::JavaEventKind;
use crate::sys::clock;

thread_local! {
    /// This carrier's last event was a mount.
    static OWES_UNMOUNT: Cell<bool> = const { Cell::new(false) };
}

pub struct Mounts {
    context: &'static Context,
    buffers: &'static Buffers,
    locks: &'static Locks,
    /// The JVM's events may be on only for the sake of `locks` or spans.
    is_recorded: AtomicBool,
}

impl Mounts {
    pub fn new(
        context: &'static Context,
        buffers: &'static Buffers,
        locks: &'static Locks,
    ) -> Self {
        Self {
            context,
            buffers,
            locks,
            is_recorded: AtomicBool::default(),
        }
    }
}

impl EventSource for Mounts {
    fn switch(&self, earlier: JavaEventConfig, wanted: JavaEventConfig) -> Result<(), String> {
        let Context { jvm, version, .. } = *self.context;
        // `None` if the events are not needed, and otherwise whether they are to be recorded.
        let need_of = |config: JavaEventConfig| {
            let is_needed =
                config.virtual_threads || config.spans || config.lock_threshold.is_some();
            is_needed.then_some(config.virtual_threads)
        };
        let need = need_of(wanted);
        if need == need_of(earlier) || version.release < FIRST_RELEASE_WITH_VIRTUAL_THREADS {
            return Ok(());
        }
        self.is_recorded
            .store(need == Some(true), Ordering::Relaxed);
        if need.is_none() {
            // Turning the events off fails only if they were never on.
            let _ = jvm.switch_mount_events(false);
            jvm.give_back(Capability::SupportVirtualThreads);
            return Ok(());
        }
        jvm.add_capabilities(&[Capability::SupportVirtualThreads])
            .and_then(|()| jvm.switch_mount_events(true))
            .map_err(|error| format!("virtual threads are not followed: {error}"))
    }
}

impl MountListener for Mounts {
    fn on_mount(&self, thread: JThread) {
        // Samples that are taken during this call are of the virtual thread too. If the event then
        // comes too late for such a sample, the sample only keeps its gap.
        let time = clock::now();
        self.locks.on_mount(thread);
        SPAN_LOGS.on_mount(self.context.jvm, thread);
        if self.is_recorded.load(Ordering::Relaxed) && self.buffers.claim_room() {
            let mut mount = self.buffers.event_of(thread, JavaEventKind::Mount);
            mount.event.time = time;
            self.buffers.push(mount);
            OWES_UNMOUNT.set(true);
        }
    }

    fn on_unmount(&self, thread: JThread) {
        self.locks.on_unmount(thread);
        SPAN_LOGS.on_unmount(self.context.jvm, thread);
        // An unmount is never dropped, or the next thread's samples would be taken for this one's.
        if OWES_UNMOUNT.take() {
            self.buffers
                .push(BufferedEvent::new(JavaEventKind::Unmount));
        }
    }
}
