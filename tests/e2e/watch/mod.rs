//! `jitprof watch`. Only a pid namespace of the test's own is ever given `--all-jvms`.

mod folder;
mod hostile;
mod jvms;
mod kubernetes;
mod stores;
mod url;

use std::io::{BufRead, BufReader};

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::number_after;
use crate::support::process::Running;
use crate::support::sandbox::Sandbox;

const WORK: &str = "Watched.work(";
const TO_FOLDER: &str = "--every 1s --to profiles";

/// A JVM that waits for [`let_work`], and then uses this much CPU time.
fn start_worker(sandbox: &Sandbox, jdk: Jdk, milliseconds: u32) -> Running {
    sandbox.start(args![java(jdk), "-Dgate=gate Watched work", milliseconds])
}

/// Returns, once the work is done, how many nanoseconds of CPU time it took.
fn let_work(sandbox: &Sandbox, jvm: &mut Running) -> f64 {
    sandbox.write("gate", "");
    let mut truth = String::new();
    let mut stdout = BufReader::new(jvm.child.stdout.as_mut().unwrap());
    stdout.read_line(&mut truth).unwrap();
    1e6 * number_after("cpu ", &truth)
}
