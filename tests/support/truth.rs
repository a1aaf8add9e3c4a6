//! Recording the programs that measure their own truth. `java-tests/Script.java` is their half.

use std::io::{BufRead, BufReader};

use super::jdks::{Jdk, java};
use super::output::Output;
use super::process::{Running, signal};
use super::sandbox::Sandbox;
use super::{jitprof, wait_until};
use crate::args;

/// How a recording comes to its JVM.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    Command,
    Attach,
}

impl Route {
    pub const BOTH: [Self; 2] = [Self::Command, Self::Attach];
}

pub struct Recorded {
    /// All that the JVM has printed after `ready`.
    pub truth: String,
    /// What jitprof has said.
    pub said: String,
}

impl Sandbox {
    /// Records all the work of `program` into `perf.data`, and reports it in `a.txt`.
    #[track_caller]
    pub fn record_truth(&self, route: Route, jdk: Jdk, flags: &str, program: &str) -> Recorded {
        self.record_truth_with(args![jitprof()], route, jdk, flags, program)
    }

    /// `tool` is the start of the command line that runs jitprof.
    #[track_caller]
    pub fn record_truth_with(
        &self,
        tool: Vec<String>,
        route: Route,
        jdk: Jdk,
        flags: &str,
        program: &str,
    ) -> Recorded {
        let record = args![tool, "record -o a.txt", flags];
        if matches!(route, Route::Command) {
            let Output { stdout, stderr, .. } = self.run(args![record, "--", java(jdk), program]);
            return Recorded {
                truth: stdout.replacen("ready\n", "", 1),
                said: stderr,
            };
        }

        let _ = std::fs::remove_file(self.path("gate"));
        let mut jvm = self.start(args![java(jdk), "-Dgate=gate", program]);
        let log = std::fs::File::create(self.path("record.log")).unwrap();
        let mut recorder =
            Running::spawn(self.command(&args![record, "-p", jvm.pid()]).stderr(log));
        wait_until(|| self.read("record.log").contains("until Ctrl-C"));
        self.write("gate", "");

        let mut truth = String::new();
        BufReader::new(jvm.child.stdout.as_mut().unwrap())
            .read_line(&mut truth)
            .unwrap();
        signal(recorder.pid(), "INT");
        assert!(recorder.child.wait().unwrap().success());
        Recorded {
            truth,
            said: self.read("record.log"),
        }
    }
}

/// Asserts that `found` is within `percent` of `truth`.
#[track_caller]
pub fn assert_near(found: u64, truth: f64, percent: f64, context: &str) {
    let error = 100.0 * (found as f64 / truth - 1.0);
    assert!(
        error.abs() <= percent,
        "{context}: {found} is {error:+.1}% from {truth}"
    );
}
