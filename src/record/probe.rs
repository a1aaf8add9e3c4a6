//! Finding perf, and what it may do on this machine.

use std::path::Path;
use std::process::{self, Command, Stdio};
use std::{env, fmt, fs, io};

use anyhow::{Context, Result, anyhow};

use crate::sys::folder::readable_entries;

/// With these flags, `perf record` does not collect build ids at its end (`-B`), cache copies of
/// libraries (`-N`), or watch BPF programs.
pub const NO_EXTRA_WORK: [&str; 3] = ["-B", "-N", "--no-bpf-event"];

/// perf says one of these when the kernel does not let it sample.
const SIGNS_OF_NO_PERMISSION: [&str; 3] = [
    "perf_event_paranoid",
    "No permission",
    "Operation not permitted",
];
/// An error repeats at most this many of the lines that perf printed.
const MOST_LINES_SHOWN: usize = 8;

/// The perf that the variable `PERF` names, or else the one on the `PATH`.
pub fn perf_command() -> Command {
    let named = env::var_os("PERF").filter(|path| !path.is_empty());
    Command::new(named.unwrap_or("perf".into()))
}

/// What `perf --version` says. This fails if there is no perf that runs.
pub fn perf_version() -> Result<String> {
    let output = perf_command()
        .arg("--version")
        .stdin(Stdio::null())
        .output();
    let success = output.ok().filter(|output| output.status.success());
    let output = success.context(
        "perf was not found. Install it (Debian: apt install linux-perf; \
         Ubuntu: apt install linux-tools-$(uname -r); \
         Fedora: dnf install perf), or set PERF to its path",
    )?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Samples a real event for a moment, and fails if perf may sample nothing at all.
pub fn check_permission() -> Result<()> {
    let output = record_briefly("cpu-clock:u")?;
    if output.status.success() {
        return Ok(());
    }
    Err(explain_failure(&String::from_utf8_lossy(&output.stderr)))
}

fn record_briefly(event: &str) -> io::Result<process::Output> {
    perf_command()
        .arg("record")
        .args(NO_EXTRA_WORK)
        .args(["-e", event, "-o", "/dev/null", "--", "true"])
        .stdin(Stdio::null())
        .output()
}

/// The error for a perf that the kernel does not let sample what it was asked to.
#[derive(Debug)]
pub struct SamplingNotAllowed;

impl fmt::Display for SamplingNotAllowed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
        write!(
            formatter,
            "perf is not allowed to sample (kernel.perf_event_paranoid is {}). \
             Run as root, or have root run sysctl kernel.perf_event_paranoid=2; \
             a container also needs CAP_PERFMON",
            level.trim()
        )
    }
}

impl std::error::Error for SamplingNotAllowed {}

/// Makes an error of what a failed perf has printed.
pub fn explain_failure(printed: &str) -> anyhow::Error {
    let lacks_permission = SIGNS_OF_NO_PERMISSION
        .iter()
        .any(|sign| printed.contains(sign));
    // perf uses the same words when it may sample, but may not map buffers of the size asked for.
    if lacks_permission && !printed.contains("mmap") {
        return SamplingNotAllowed.into();
    }
    let indented_lines: String = printed
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .take_while(|line| !line.starts_with("Usage:"))
        .take(MOST_LINES_SHOWN)
        .map(|line| format!("\n  {line}"))
        .collect();
    anyhow!("perf failed:{indented_lines}")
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
