//! The part that runs inside the JVM. `docs/architecture.md` follows one method through it.

mod arrival;
mod backlog;
mod events;
pub mod folder;
mod hotspot;
mod interpreted;
mod jvmti;
mod lifecycle;
mod log;
mod methods;
mod natives;
mod occupancy;
pub mod options;
mod output;
mod recorder;
mod replay;
pub mod reply;
mod session;
mod trampoline;
mod translate;
