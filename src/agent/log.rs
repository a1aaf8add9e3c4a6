//! The agent's messages, which go to stderr only.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicU8, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Warnings only.
    Quiet,
    Info,
    Debug,
}

static LEVEL: AtomicU8 = AtomicU8::new(Level::Info as u8);

pub fn set_level(level: Level) {
    LEVEL.store(level as u8, Ordering::Relaxed);
}

pub fn warn(message: impl Display) {
    write(Level::Quiet, format_args!("warning: {message}"));
}

pub fn write(level: Level, message: impl Display) {
    if level as u8 <= LEVEL.load(Ordering::Relaxed) {
        // One write keeps the line whole, and a closed stderr must not become a panic.
        let _ = std::io::stderr().write_all(format!("jitprof: {message}\n").as_bytes());
    }
}
