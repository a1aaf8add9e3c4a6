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
pub use crate::control::options::Level;

/// Debug lines are dropped while this many lines wait. Other messages are few, and are all kept.
const MOST_WAITING_LINES: usize = 10_000;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

struct Backlog {
    lines: Vec<String>,
    dropped: u64,
    has_thread: bool,
}

static LEVEL: AtomicU8 = AtomicU8::new(Level::Info as u8);
static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog {
    lines: Vec::new(),
    dropped: 0,
    has_thread: false,
});
static ALL_WRITTEN: Condvar = Condvar::new();

pub fn set_level(level: Level) {
    LEVEL.store(level as u8, Ordering::Relaxed);
}

pub fn warn(message: impl Display) {
    write(Level::Quiet, format_args!("warning: {message}"));
}

pub fn write(level: Level, message: impl Display) {
    if level as u8 > LEVEL.load(Ordering::Relaxed) {
        return;
    }
    let line = format!("jitprof: {message}\n");
    let mut backlog = BACKLOG.lock();
    if level == Level::Debug && backlog.lines.len() >= MOST_WAITING_LINES {
        backlog.dropped += 1;
        return;
    }
    backlog.lines.push(line);
    if !backlog.has_thread {
        backlog.has_thread = thread::spawn("log", write_backlog).is_ok();
    }
}

/// Gives waiting messages a moment to get out, before the process may end.
pub fn flush() {
    let mut backlog = BACKLOG.lock();
    if backlog.has_thread {
        ALL_WRITTEN.wait_for(&mut backlog, FLUSH_PATIENCE);
    } else if !backlog.lines.is_empty() {
        // No thread could be started, and this is the only way left to say why nothing is recorded.
        drop(backlog);
        write_backlog();
    }
}

fn write_backlog() {
    loop {
        let mut backlog = BACKLOG.lock();
        let mut lines = std::mem::take(&mut backlog.lines);
        if lines.is_empty() {
            backlog.has_thread = false;
            ALL_WRITTEN.notify_all();
            return;
        }
        let dropped = std::mem::take(&mut backlog.dropped);
        drop(backlog);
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
