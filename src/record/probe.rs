//! Finding perf, and what it may do on this machine.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow};

pub fn perf() -> Command {
    Command::new(
        std::env::var_os("PERF")
            .filter(|path| !path.is_empty())
            .unwrap_or("perf".into()),
    )
}

pub fn version() -> Result<String> {
    let output = perf().arg("--version").stdin(Stdio::null()).output();
    let version = output
        .ok()
        .filter(|output| output.status.success())
        .map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
    version.context(
        "perf was not found. Install it (Debian: apt install linux-perf; Ubuntu: apt install linux-tools-$(uname -r); \
         Fedora: dnf install perf), or set PERF to its path",
    )
}

/// Samples a real event for a moment. Says whether kernel frames can be recorded too.
pub fn check_permission() -> Result<bool> {
    let probe = |event| {
        perf()
            .args([
                "record",
                "-B",
                "-N",
                "--no-bpf-event",
                "-e",
                event,
                "-o",
                "/dev/null",
                "--",
                "true",
            ])
            .stdin(Stdio::null())
            .output()
    };
    if probe("cpu-clock:k")?.status.success() {
        return Ok(true);
    }
    let output = probe("cpu-clock:u")?;
    if output.status.success() {
        Ok(false)
    } else {
        Err(explain(&String::from_utf8_lossy(&output.stderr)))
    }
}

#[derive(Debug)]
pub struct NotAllowed;

impl std::fmt::Display for NotAllowed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
        write!(
            f,
            "perf is not allowed to sample (kernel.perf_event_paranoid is {}). Run as root, or have root run \
             sysctl kernel.perf_event_paranoid=2; a container also needs CAP_PERFMON",
            level.trim()
        )
    }
}

impl std::error::Error for NotAllowed {}

pub fn explain(log: &str) -> anyhow::Error {
    if [
        "perf_event_paranoid",
        "No permission",
        "Operation not permitted",
    ]
    .iter()
    .any(|sign| log.contains(sign))
        && !log.contains("mmap")
    {
        return NotAllowed.into();
    }
    let lines = log
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .take_while(|line| !line.starts_with("Usage:"))
        .take(8);
    anyhow!(
        "perf failed:{}",
        lines.map(|line| format!("\n  {line}")).collect::<String>()
    )
}

pub fn has_hardware_counters() -> bool {
    let sources = fs::read_dir("/sys/bus/event_source/devices")
        .into_iter()
        .flatten()
        .flatten();
    sources.into_iter().any(|source| {
        ["cpu-cycles", "cpu_cycles"]
            .iter()
            .any(|event| source.path().join("events").join(event).exists())
    })
}
