//! The part that runs inside the JVM. `docs/architecture.md` follows one method through it.

mod arrival;
mod backlog;
mod events;
mod holders;
mod hotspot;
mod interpreted;
mod jvmti;
mod lifecycle;
mod log;
mod methods;
mod natives;
mod replay;
mod session;
mod sink;
mod sources;
mod thread;
mod timer;
mod trampoline;
mod translate;
mod walk;

/// Why recording stops after a panic, on whichever thread.
const PANIC_MESSAGE: &str =
    "an internal error occurred. Please report it, with the output of log=debug";
