//! The jitprof commands that many tests run.

use std::path::Path;

use super::jitprof;
use super::output::Output;
use super::sandbox::Sandbox;
use super::stacks::Stacks;
use crate::args;

pub const SAMPLERS: [&str; 3] = ["direct", "perf", "timer"];
/// Those that need no perf binary.
pub const OWN_SAMPLERS: [&str; 2] = ["direct", "timer"];

impl Sandbox {
    /// Injects `perf.data` into `ours.data`.
    #[track_caller]
    pub fn inject(&self, flags: &str) -> Output {
        self.run(args![
            jitprof(),
            "inject -j -i perf.data -o ours.data",
            flags
        ])
    }

    /// Reports on `perf.data`, unless `flags` name another input.
    #[track_caller]
    pub fn stacks(&self, flags: &str) -> Stacks {
        let output = self.run(args![jitprof(), "report --format collapsed", flags]);
        Stacks::parse(&output.stdout)
    }

    /// Records `command` into `perf.data`, with the default sampler.
    #[track_caller]
    pub fn record_full_stacks(&self, command: Vec<String>) {
        self.record_full_stacks_by("auto", command);
    }

    #[track_caller]
    pub fn record_full_stacks_by(&self, sampler: &str, command: Vec<String>) -> Output {
        let flags = "--stacks full -F 1999 -o a.txt --";
        self.run(args![
            jitprof(),
            "record --sampler",
            sampler,
            flags,
            command
        ])
    }

    #[track_caller]
    pub fn attach(&self, pid: u32, options: &str) -> Output {
        self.try_attach(pid, options).success()
    }

    pub fn try_attach(&self, pid: u32, options: &str) -> Output {
        self.try_run(args![jitprof(), "attach", pid, options])
    }

    #[track_caller]
    pub fn detach(&self, pid: u32) -> Output {
        self.run(args![jitprof(), "detach", pid])
    }

    #[track_caller]
    pub fn check_dump(&self, dump: &Path) {
        self.run(args![jitprof(), "dump --check", dump.to_owned()]);
    }
}
