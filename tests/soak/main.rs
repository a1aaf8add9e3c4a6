//! JVMs under strain must not crash, hang or change their output. `scripts/soak.sh` runs this.

#[path = "../support/mod.rs"]
mod support;

mod busy;
mod jvms;
mod memory;
mod races;
mod strains;
mod watch;

/// Whether this is the long form of the soak, and not the short one.
fn is_long() -> bool {
    std::env::var("JITPROF_SOAK").is_ok_and(|form| form == "long")
}

/// Picks the size of a test by the form of the soak.
fn scaled(short: u32, long: u32) -> u32 {
    if is_long() { long } else { short }
}
