//! Which virtual thread runs on each carrier, and with what stack it began to.
//!
//! The JVM brings only the innermost frames of a resumed virtual thread back to the carrier's
//! stack. The others stay as they were when it was mounted, so the command can take them from here.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use super::buffers::{self, BufferedEvent};
use super::{event_of, locks};
use crate::agent::jvmti::{Capability, JThread, Jvmti, MountListener};
use crate::agent::lifecycle::Agent;
use crate::base::Time;
use crate::formats::protocol::sampling::JavaEvent;
use crate::model::JavaEventKind;
use crate::sys::{clock, current_tid};

const FIRST_RELEASE_WITH_VIRTUAL_THREADS: u32 = 21;

/// The JVM's events may be on only for the sake of locks.
static IS_RECORDED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// This carrier's last event was a mount.
    static OWES_UNMOUNT: Cell<bool> = const { Cell::new(false) };
}

/// Why the JVM's events are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MountsFor {
    Locks,
    Stacks,
}

pub fn turn_on(agent: &Agent, purpose: MountsFor) -> Result<(), String> {
    if agent.version.release < FIRST_RELEASE_WITH_VIRTUAL_THREADS {
        return Ok(());
    }
    IS_RECORDED.store(purpose == MountsFor::Stacks, Ordering::Relaxed);
    let jvm = agent.jvm;
    jvm.add_capabilities(&[Capability::SupportVirtualThreads])
        .and_then(|()| jvm.switch_mount_events(true))
        .map_err(|error| format!("virtual threads are not followed: {error}"))
}

pub fn turn_off(jvm: Jvmti) {
    IS_RECORDED.store(false, Ordering::Relaxed);
    // This fails only if they were never on.
    let _ = jvm.switch_mount_events(false);
    jvm.give_back(Capability::SupportVirtualThreads);
}

impl MountListener for Agent {
    fn on_mount(&self, thread: JThread) {
        // Samples that are taken during this call are of the virtual thread too. If the event then
        // comes too late for one, that only keeps its gap.
        let time = clock::now();
        locks::on_mount(self, thread);
        if IS_RECORDED.load(Ordering::Relaxed) && buffers::claim_room() {
            let event = JavaEvent {
                time,
                ..event_of(self, thread, JavaEventKind::Mount)
            };
            buffers::push(BufferedEvent::plain(event));
            OWES_UNMOUNT.set(true);
        }
    }

    fn on_unmount(&self, thread: JThread) {
        locks::on_unmount(self, thread);
        // This one is never dropped, or the next thread's samples would be taken for this one's.
        if OWES_UNMOUNT.take() {
            let event = JavaEvent {
                tid: current_tid(),
                time: Time::ORIGIN,
                kind: JavaEventKind::Unmount,
                stack: Vec::new(),
                virtual_thread: None,
            };
            buffers::push(BufferedEvent::plain(event));
        }
    }
}
