//! The arguments of `perf record`.

use std::ffi::OsString;

use nix::unistd::geteuid;

use super::PerfConfig;
use super::probe::{NO_EXTRA_WORK, has_hardware_counters};
use crate::cli::record::{RecordSettings, StackMode, USUAL_FREQUENCY};
use crate::formats::perfdata::Counter;

// perf compresses and writes each copy of a stack, so those come less often and are smaller.
const FULL_STACK_FREQUENCY: u32 = 199;
const USUAL_STACK_SIZE: u32 = 32 << 10;

/// Has perf time its samples by the clock that dumps use.
const MONOTONIC_CLOCK: [&str; 2] = ["-k", "mono"];
/// Has perf take no samples until it is told to.
const START_PAUSED: &str = "--delay=-1";
/// perf gives up listing a process's mappings after half a second, and a JVM can have 100,000.
const PROC_MAP_TIMEOUT: &str = "--proc-map-timeout=10000";
/// Where perf may not sample the kernel, it falls back to user space by itself. But it still asks
/// for kernel call chains then, which newer kernels refuse.
const USER_SPACE_ONLY: [&str; 2] = ["--all-user", "--user-callchains"];

/// What we ask of perf. When perf refuses, we can ask for less.
pub struct PerfFlags<'a> {
    config: &'a PerfConfig<'a>,
    required: Vec<String>,
    is_user_space_only: bool,
    /// Flags that are worth having, but that some builds of perf, kernels and memory limits refuse.
    /// The last is the first to go.
    extras: Vec<&'static str>,
}

impl<'a> PerfFlags<'a> {
    pub fn new(config: &'a PerfConfig) -> Self {
        Self {
            config,
            required: required_flags(config),
            is_user_space_only: false,
            extras: extra_flags(config.stacks),
        }
    }

    /// Stops asking for the kernel's frames. Says whether that changed anything.
    pub fn give_up_kernel(&mut self) -> bool {
        !std::mem::replace(&mut self.is_user_space_only, true)
    }

    /// Stops asking for one of the extras. Says whether one was left.
    pub fn give_up_an_extra(&mut self) -> bool {
        self.extras.pop().is_some()
    }

    /// Everything that follows `perf`. The user's own arguments come last, and so win.
    pub fn to_arguments(&self) -> Vec<OsString> {
        let config = self.config;
        let mut arguments = vec![OsString::from("record")];
        arguments.extend(MONOTONIC_CLOCK.map(OsString::from));
        arguments.extend(NO_EXTRA_WORK.map(OsString::from));
        arguments.push(PROC_MAP_TIMEOUT.into());
        arguments.extend(self.required.iter().map(OsString::from));
        if self.is_user_space_only {
            arguments.extend(USER_SPACE_ONLY.map(OsString::from));
        }
        arguments.extend(self.extras.iter().map(OsString::from));
        arguments.push(format!("--pid={}", config.pid).into());
        arguments.extend(["-o".into(), config.data.staged().into()]);
        arguments.extend(config.settings.perf_arg.iter().map(OsString::from));
        arguments
    }
}

/// The flags that say what to sample, how, and how often.
fn required_flags(config: &PerfConfig) -> Vec<String> {
    let settings = config.settings;
    let frequency = (!asks_for_period(settings)).then(|| {
        settings.frequency.unwrap_or(match config.stacks {
            StackMode::FramePointers => USUAL_FREQUENCY,
            StackMode::Full => FULL_STACK_FREQUENCY,
        })
    });
    let mut flags = Vec::new();
    for list in &settings.event {
        let events = Vec::from_iter(list.split(',').map(|name| for_perf(name, frequency)));
        flags.push(format!("--event={}", events.join(",")));
    }
    if settings.event.is_empty()
        && let Some(event) = default_event(config.stacks, has_hardware_counters())
    {
        flags.push(format!("--event={event}"));
    }
    flags.push(match config.stacks {
        StackMode::FramePointers => "--call-graph=fp".to_owned(),
        StackMode::Full => format!(
            "--call-graph=dwarf,{}",
            settings.stack_size.unwrap_or(USUAL_STACK_SIZE)
        ),
    });
    flags.extend(frequency.map(|frequency| format!("--freq={frequency}")));
    if config.starts_paused {
        flags.push(START_PAUSED.to_owned());
    }
    flags
}

/// How to ask perf for the event that the user calls `name`.
fn for_perf(name: &str, frequency: Option<u32>) -> String {
    let (event, modifiers) = name.split_once(':').unwrap_or((name, ""));
    let period = Counter::by_name(event)
        .zip(frequency)
        .and_then(|(counter, frequency)| counter.fixed_period(frequency));
    match period {
        Some(period) if modifiers.chars().all(char::is_alphabetic) => {
            format!("{event}/period={period},name='{name}'/{modifiers}")
        }
        _ if name == "cpu" => "cpu-clock".to_owned(),
        _ => name.to_owned(),
    }
}

/// The event to ask for when the user names none. `None` leaves it to perf, which takes its most
/// precise cycles.
fn default_event(stacks: StackMode, has_hardware_counters: bool) -> Option<&'static str> {
    if !has_hardware_counters {
        return Some("cpu-clock");
    }
    match stacks {
        // A precise event records the registers of an earlier instant than its copy of the stack.
        StackMode::Full => Some("cycles"),
        StackMode::FramePointers => None,
    }
}

/// Whether the user wants a sample every so many events, which rules out a frequency.
fn asks_for_period(settings: &RecordSettings) -> bool {
    let is_period =
        |argument: &String| argument.starts_with("-c") || argument.starts_with("--count");
    settings.perf_arg.iter().any(is_period)
}

fn extra_flags(stacks: StackMode) -> Vec<&'static str> {
    let mut flags = Vec::new();
    if stacks == StackMode::Full {
        flags.push("--compression-level=1");
    }
    flags.push("--buildid-mmap");
    // Larger buffers lose fewer samples, but other users may lock only a little memory.
    if geteuid().is_root() {
        flags.push(match stacks {
            StackMode::FramePointers => "--mmap-pages=2M",
            StackMode::Full => "--mmap-pages=8M",
        });
    }
    flags
}

/// With these options, perf writes other files than the one that we name. Each comes with the
/// shortest abbreviation that perf accepts for it.
const OPTIONS_FOR_OTHER_FILES: [(&str, &str); 4] = [
    ("--switch-output-event", "--switch-o"),
    ("--switch-max-files", "--switch-m"),
    ("--timestamp-filename", "--timestamp-f"),
    ("--output", "--ou"),
];

/// Why `record` cannot pass this argument on to perf, or `None` if it can.
pub fn refusal_of_perf_argument(argument: &str) -> Option<String> {
    if !writes_other_files(argument) {
        return None;
    }
    let remedy = if argument.starts_with("--switch") {
        "For a recording in parts, run jitprof attach once and jitprof record -p for each part"
    } else {
        "Name that one with --data"
    };
    Some(format!(
        "--perf-arg {argument} would have perf write other files than the one that jitprof reads. \
         {remedy}"
    ))
}

fn writes_other_files(argument: &str) -> bool {
    let name = argument.split_once('=').map_or(argument, |(name, _)| name);
    let is_meant =
        |&(whole, shortest): &(&str, &str)| whole.starts_with(name) && name.starts_with(shortest);
    argument.starts_with("-o") || OPTIONS_FOR_OTHER_FILES.iter().any(is_meant)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stack_copies_never_go_with_perfs_precise_default() {
        let with_counters = |stacks| default_event(stacks, true);
        let without_counters = |stacks| default_event(stacks, false);
        assert_eq!(with_counters(StackMode::Full), Some("cycles"));
        assert_eq!(without_counters(StackMode::Full), Some("cpu-clock"));
        assert_eq!(with_counters(StackMode::FramePointers), None);
    }

    #[test]
    fn only_options_that_move_the_output_are_refused() {
        for refused in [
            "--switch-output",
            "--switch-output=1s",
            "--switch-out",
            "--timestamp-filename",
            "-ofile",
        ] {
            assert!(refusal_of_perf_argument(refused).is_some(), "{refused}");
        }
        for allowed in [
            "--switch-events",
            "--timestamp",
            "--overwrite",
            "--off-cpu",
            "-m64",
            "-",
        ] {
            assert_eq!(refusal_of_perf_argument(allowed), None);
        }
    }
}
