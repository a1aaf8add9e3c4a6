//! A `jitprof watch` that is running.

use std::fs;
use std::path::PathBuf;

use super::output::Output;
use super::process::{Running, signal};
use super::sandbox::Sandbox;
use super::{jitprof, wait_until};
use crate::args;

/// Dropping this kills it.
pub struct Watch<'a> {
    sandbox: &'a Sandbox,
    pub process: Running,
}

impl Sandbox {
    /// Its messages go to `watch.log`.
    pub fn watch(&self, flags: Vec<String>) -> Watch<'_> {
        self.watch_with(args![jitprof()], flags)
    }

    /// `tool` is the start of the command line that runs jitprof.
    pub fn watch_with(&self, tool: Vec<String>, flags: Vec<String>) -> Watch<'_> {
        let log = fs::File::create(self.path("watch.log")).unwrap();
        let mut command = self.command(&args![tool, "watch", flags]);
        // The store is on this machine, whatever proxy that has for others.
        command.env("NO_PROXY", "*").env("no_proxy", "*");
        Watch {
            sandbox: self,
            process: Running::spawn(command.stderr(log)),
        }
    }

    /// The profiles in the folder `profiles` whose names hold `part`, oldest first.
    pub fn profiles(&self, part: &str) -> Vec<PathBuf> {
        let entries = self
            .path("profiles")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let is_wanted = |name: &str| name.ends_with(".pb.gz") && name.contains(part);
        let wanted = entries.filter(|entry| is_wanted(&entry.file_name().to_string_lossy()));
        let mut paths: Vec<_> = wanted.map(|entry| entry.path()).collect();
        paths.sort();
        paths
    }
}

impl Watch<'_> {
    pub fn log(&self) -> String {
        self.sandbox.read("watch.log")
    }

    #[track_caller]
    pub fn wait_for(&self, part: &str) {
        wait_until(|| self.log().contains(part));
    }

    #[track_caller]
    pub fn wait_until_watching(&self, pid: u32) {
        self.wait_for(&format!("watching JVM {pid} "));
    }

    /// Waits for it to end by itself.
    pub fn wait(mut self) -> Output {
        wait_until(|| !self.process.is_alive());
        Output {
            code: self.process.wait().code(),
            stdout: String::new(),
            stderr: self.log(),
        }
    }

    pub fn stop(self) -> Output {
        signal(self.process.pid(), "TERM");
        self.wait()
    }
}
