//! Finding perf, and what it may do on this machine.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Result, anyhow, bail};

use super::failure::explain_failure;
use crate::sys::folder::readable_entries;
use crate::sys::limits::memory_cap_advice;

/// With these flags, `perf record` does not collect build ids at its end (`-B`), cache copies of
/// libraries (`-N`), or watch BPF programs.
pub const NO_EXTRA_WORK: [&str; 3] = ["-B", "-N", "--no-bpf-event"];

const HOW_TO_INSTALL: &str = "Install it (Debian: apt install linux-perf; \
                              Ubuntu: apt install linux-tools-$(uname -r); \
                              Fedora: dnf install perf), or set PERF to its path";

/// The perf that the variable `PERF` names, or else the one on the `PATH`.
pub fn perf_command() -> Command {
    let named = env::var_os("PERF").filter(|path| !path.is_empty());
    Command::new(named.unwrap_or("perf".into()))
}

/// Whether the user has named a perf in the environment.
pub fn is_perf_named() -> bool {
    env::var_os("PERF").is_some_and(|path| !path.is_empty())
}

/// What `perf --version` says. Fails if there is no perf that runs.
pub fn perf_version() -> Result<String> {
    let output = perf_command()
        .arg("--version")
        .stdin(Stdio::null())
        .output();
    let output = match output {
        Ok(output) if output.status.success() => output,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("perf was not found. {HOW_TO_INSTALL}")
        }
        Err(error) => return Err(does_not_run(&error.to_string())),
        Ok(output) => {
            let printed = String::from_utf8_lossy(&output.stderr);
            let status = output.status.to_string();
            let first_line = printed.lines().find(|line| !line.trim().is_empty());
            return Err(does_not_run(first_line.unwrap_or(&status)));
        }
    };
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Under a cap on memory, perf cannot load its libraries. Otherwise the cause is mostly a
/// distribution's script, which has found no perf for the running kernel.
fn does_not_run(cause: &str) -> anyhow::Error {
    let remedy = memory_cap_advice().unwrap_or(HOW_TO_INSTALL.to_owned());
    anyhow!("perf does not run: {cause}. {remedy}")
}

/// Samples a real event for a moment, and fails if perf may sample nothing at all.
pub fn check_permission() -> Result<()> {
    let output = perf_command()
        .arg("record")
        .args(NO_EXTRA_WORK)
        .args(["-e", "cpu-clock:u", "-o", "/dev/null", "--", "true"])
        .stdin(Stdio::null())
        .output()?;
    if output.status.success() {
        return Ok(());
    }
    Err(explain_failure(
        output.status,
        &String::from_utf8_lossy(&output.stderr),
    ))
}

/// Whether perf is installed and knows `event`. Nothing is recorded.
pub fn perf_knows(event: &str) -> bool {
    let parsed = perf_command()
        .args(["record", "--dry-run", "-e", event])
        .stdin(Stdio::null())
        .output();
    parsed.is_ok_and(|output| output.status.success())
}

/// Whether the processor can count cycles for us. In many virtual machines it cannot.
pub fn has_hardware_counters() -> bool {
    let mut sources = readable_entries(Path::new("/sys/bus/event_source/devices"));
    sources.any(|source| {
        // x86-64 has the first spelling, and aarch64 the second.
        let events = source.path().join("events");
        events.join("cpu-cycles").exists() || events.join("cpu_cycles").exists()
    })
}
