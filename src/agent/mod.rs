//! The part that runs inside the JVM. `docs/architecture.md` follows one method through it.
//!
//! The JVM calls `entry`, and `lifecycle` starts or ends a `session`. What a session records is the
//! business of the features, which `feature` lists:
//!
//! - `code` records compiled methods and stubs.
//! - `collections` notes when the garbage collector runs.
//! - `interpreter` records the table that names interpreted frames.
//! - `natives` gives native methods their Java names.
//! - `threads` records the names of Java threads.
//!
//! A feature learns of the JVM through `jvmti` and `hotspot`, and hands its records to `sink`,
//! which takes them to the disk.
//!
//! Apart from any session, `jitprof record` can have the agent take samples. `sampling` does that,
//! and `java_events` has those of allocations, locks and virtual threads.

mod atomic_time;
mod code;
mod collections;
mod entry;
mod error;
mod feature;
mod holders;
mod hotspot;
mod interpreter;
mod java_events;
mod jvmti;
mod lifecycle;
mod line_buffer;
mod log;
mod method_info;
mod natives;
mod sampling;
mod session;
mod sink;
mod thread;
mod threads;
mod timer;
