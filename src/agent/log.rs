//! The agent's messages, which go to stderr only.
//!
//! Stderr may be a full pipe or a file on a stalled disk, so a thread of our own writes them. It
//! runs only while there is something to write.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::thread;
use crate::base::Warnings;
use crate::formats::protocol::options::LogLevel;

/// Debug lines are dropped while this many lines wait. Other messages are few, and are all kept.
const MOST_WAITING_LINES: usize = 10_000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

struct WaitingLines {
    lines: Vec<String>,
    dropped: u64,
    has_thread: bool,
}

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Info as u8);
static WAITING: Mutex<WaitingLines> = Mutex::new(WaitingLines {
    lines: Vec::new(),
    dropped: 0,
    has_thread: false,
});
static ALL_WRITTEN: Condvar = Condvar::new();

pub fn set_level(level: LogLevel) {
    LEVEL.store(level as u8, Ordering::Relaxed);
}

/// Logs a message that no level silences.
pub fn always(message: impl Display) {
    enqueue(LogLevel::Quiet, message);
}

pub fn warn(message: impl Display) {
    always(format_args!("warning: {message}"));
}

pub fn warn_of_all(warnings: &Warnings) {
    for warning in warnings.iter() {
        warn(warning);
    }
}

pub fn info(message: impl Display) {
    enqueue(LogLevel::Info, message);
}

pub fn debug(message: impl Display) {
    enqueue(LogLevel::Debug, message);
}

fn enqueue(level: LogLevel, message: impl Display) {
    if level as u8 > LEVEL.load(Ordering::Relaxed) {
        return;
    }
    let line = format!("jitprof: {message}\n");
    let mut waiting = WAITING.lock();
    if level == LogLevel::Debug && waiting.lines.len() >= MOST_WAITING_LINES {
        waiting.dropped += 1;
        return;
    }
    waiting.lines.push(line);
    if !waiting.has_thread {
        waiting.has_thread = thread::spawn("log", write_until_none_wait).is_ok();
    }
}

/// Gives waiting messages a moment to get out, before the process may end.
pub fn flush() {
    let mut waiting = WAITING.lock();
    if waiting.has_thread {
        ALL_WRITTEN.wait_for(&mut waiting, FLUSH_TIMEOUT);
    } else if !waiting.lines.is_empty() {
        // No thread could be started, and this is the only way left to say why nothing is recorded.
        drop(waiting);
        write_until_none_wait();
    }
}

fn write_until_none_wait() {
    loop {
        let mut waiting = WAITING.lock();
        let mut lines = std::mem::take(&mut waiting.lines);
        if lines.is_empty() {
            waiting.has_thread = false;
            ALL_WRITTEN.notify_all();
            return;
        }
        let dropped = std::mem::take(&mut waiting.dropped);
        drop(waiting);
        if dropped > 0 {
            lines.push(format!(
                "jitprof: {dropped} debug lines were dropped, because stderr was too slow\n"
            ));
        }
        for line in lines {
            // One write keeps the line whole, and a closed stderr must not become a panic.
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }
}
