//! Keeping a collection from freeing a method whose event the Service Thread is taking.
//!
//! A collection keeps the methods of queued events alive. It first visits the event that the
//! Service Thread has taken, and then the queue. But that thread takes an event while it counts as
//! blocked, so a safepoint does not stop it. If it does so between those two visits, the collection
//! misses the event and may free the method, and JDK 17 to 25 then crash in
//! `JvmtiExport::post_compiled_method_load`.
//!
//! No load event is queued during a pause, and a thread that has taken an event stops at the
//! safepoint. So the pause is safe once the Service Thread sleeps, with an event or without.

use std::thread;
use std::time::Duration;

use super::backlog::EventBacklog;
use crate::agent::hotspot::{Hotspot, ProcessMemory};
use crate::base::Tid;
use crate::sys::{clock, procfs};

/// The thread needs microseconds once it has a processor, and the waiting thread frees one.
const TIMEOUT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// For the start of a pause. Returns at once unless the Service Thread is waking up.
pub fn let_service_thread_take_its_event(hotspot: &Hotspot, backlog: &EventBacklog) {
    let Some(threads) = &hotspot.thread_list else {
        return;
    };
    let Some(tid) = backlog.service_thread().filter(|&tid| is_waking(tid)) else {
        return;
    };
    let Ok(memory) = ProcessMemory::open() else {
        return;
    };
    let Some(java_thread) = threads.find(&memory, tid) else {
        return;
    };
    // In any other state, such as in an agent's callback, the thread must pass the safepoint before
    // it can take another event.
    let deadline = clock::now() + TIMEOUT;
    while threads.is_blocked(&memory, java_thread) && is_waking(tid) && clock::now() < deadline {
        thread::sleep(POLL_INTERVAL);
    }
}

/// Whether a thread is sure to go on by itself. In doubt the answer is no, as under an emulator
/// whose calls have other numbers. Otherwise every pause would last until the timeout.
fn is_waking(tid: Tid) -> bool {
    let thread = procfs::own_thread(tid);
    // The file `syscall` still shows the wait of a thread that is being woken, and `stat` does not.
    // A process with file capabilities may read only `stat`.
    matches!(procfs::state(&thread), Some('R' | 'D')) || procfs::is_in_brief_wait(&thread)
}
