//! The part that runs inside the JVM. `docs/architecture.md` follows one method through it.
//!
//! The JVM calls `entry`, and `lifecycle` starts or ends a `session`. The work is done by
//! features, which `feature` describes:
//!
//! - `code` records compiled methods and stubs.
//! - `collections` notes when the garbage collector runs.
//! - `interpreter` records the table that names interpreted frames.
//! - `natives` gives native methods their Java names.
//! - `threads` records the names of Java threads.
//! - `java_events` takes allocations, waits for locks, and mounts of virtual threads.
//! - `sampling` serves each recording that has connected.
//!
//! A feature learns of the JVM through `jvmti` and `hotspot`. For a session, the first four hand their
//! records to `sink`, which takes them to the disk. The `recordings` of our own samplers need no session,
//! and each gets what it cannot read itself over a `connection`.

mod atomic_time;
mod code;
mod collections;
mod connection;
mod cpu_clocks;
mod entry;
mod error;
mod feature;
mod holders;
mod hotspot;
mod interpreter;
mod java_events;
mod jvmti;
mod libraries;
mod lifecycle;
mod log;
mod natives;
mod recompile;
mod recordings;
mod sampling;
mod session;
mod sink;
mod thread;
mod threads;
#[cfg(target_env = "gnu")]
mod unwinder_support;
