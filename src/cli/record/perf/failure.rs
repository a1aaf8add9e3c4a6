//! Turning a failed perf's exit status and output into a cause and a remedy.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::anyhow;
use nix::sys::signal::Signal;

use crate::capture::sampler::{Refusal, check_access};
use crate::sys::limits::memory_cap_advice;

/// perf says one of these when the kernel does not let it sample.
const NO_PERMISSION_MESSAGES: [&str; 4] = [
    "perf_event_paranoid",
    "No permission",
    "Operation not permitted",
    // 38 is ENOSYS from perf_event_open, as a seccomp filter can give.
    "returned with 38",
];
const NO_LOCKED_MEMORY_MESSAGE: &str = "Permission error mapping pages";
const FULL_DISK_MESSAGE: &str = "No space left on device";

/// Each line of perf's warnings about the kernel's symbols has one of these. perf prints those
/// warnings for most ordinary users and goes on, so they say nothing about a later failure.
const HARMLESS_LINE_WORDS: [&str; 6] = [
    "kallsyms",
    "kptr_restrict",
    "vmlinux",
    "Samples in kernel",
    "kexec",
    "relocation symbol",
];
const UNKNOWN_EVENT_MESSAGE: &str = "event syntax error";
/// An error repeats at most this many of the lines that perf printed.
const MOST_LINES_SHOWN: usize = 8;

/// The error for a perf that the kernel does not let sample what it was asked to.
#[derive(Debug)]
pub struct SamplingNotAllowed {
    /// Why we may not sample anything either, if so. perf's own words do not tell a filter on
    /// system calls from a setting of the kernel's.
    refusal: Option<Refusal>,
}

impl fmt::Display for SamplingNotAllowed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.refusal {
            Some(refusal) => write!(
                formatter,
                "perf is not allowed to sample: {refusal}. {}. Or use --sampler timer",
                refusal.remedy()
            ),
            None => write!(
                formatter,
                "perf is not allowed to sample this process or event. Run as root, which in a \
                 container also needs CAP_PERFMON. For an event in the kernel, it is enough that \
                 root runs sysctl kernel.perf_event_paranoid=1"
            ),
        }
    }
}

impl std::error::Error for SamplingNotAllowed {}

/// Makes an error of how a failed perf has ended, and of what it has printed.
pub fn explain_failure(status: ExitStatus, printed: &str) -> anyhow::Error {
    if let Some(signal) = status
        .signal()
        .and_then(|number| Signal::try_from(number).ok())
    {
        return anyhow!("perf was killed by {signal}. {}", remedy_for_signal(signal));
    }
    let lines = relevant_lines(printed);
    let says = |sign: &str| lines.iter().any(|line| line.contains(sign));
    if says(NO_LOCKED_MEMORY_MESSAGE) {
        return anyhow!(
            "perf may not lock enough memory for its buffers. Raise the limit with ulimit -l, end \
             this user's other recordings, or ask for less with --perf-arg=-m16"
        );
    }
    if says(FULL_DISK_MESSAGE) {
        return anyhow!(
            "perf has filled its disk. Free some space there, or name another disk \
                        with --data"
        );
    }
    if NO_PERMISSION_MESSAGES.into_iter().any(says) {
        let refusal = check_access().err();
        return SamplingNotAllowed { refusal }.into();
    }
    let mut message = "perf failed:".to_owned();
    for line in lines.iter().take(MOST_LINES_SHOWN) {
        message += "\n  ";
        message += line;
    }
    if says(UNKNOWN_EVENT_MESSAGE) {
        message += "\njitprof's own events are cpu, wall, alloc, lock, ttsp and nativemem";
    }
    if let Some(advice) = memory_cap_advice() {
        message += "\n";
        message += &advice;
    }
    anyhow!(message)
}

fn relevant_lines(printed: &str) -> Vec<&str> {
    let is_harmless = |line: &str| HARMLESS_LINE_WORDS.iter().any(|sign| line.contains(sign));
    printed
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !is_harmless(line))
        .take_while(|line| !line.starts_with("Usage:"))
        .collect()
}

fn remedy_for_signal(signal: Signal) -> String {
    let remedy = match signal {
        Signal::SIGKILL => {
            "If nobody sent that, memory ran out: raise the container's limit, or use --sampler \
             direct"
        }
        Signal::SIGXFSZ => "Raise the file size limit (ulimit -f)",
        Signal::SIGXCPU => "Raise the limit on CPU time (ulimit -t)",
        Signal::SIGSYS => "Let the seccomp filter pass perf_event_open, or use --sampler timer",
        _ => match memory_cap_advice() {
            Some(advice) => return advice,
            None => "Set PERF to another build of perf, or use --sampler direct",
        },
    };
    remedy.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warning_about_kernel_symbols_hides_no_later_failure() {
        let printed = "check /proc/sys/kernel/kptr_restrict and \
                       /proc/sys/kernel/perf_event_paranoid.\n\
                       the real cause\n";
        let exit_code_1 = ExitStatus::from_raw(1 << 8);
        let message = explain_failure(exit_code_1, printed).to_string();
        assert!(
            message.starts_with("perf failed:\n  the real cause"),
            "{message}"
        );
    }
}
