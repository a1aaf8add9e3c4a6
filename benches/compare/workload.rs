//! The workload of most sections: JDK 25's javac compiling the module `java.xml`.

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::tool;
use crate::support::words::one_word;

/// The rate at which the workloads are sampled, unless a section says otherwise.
pub const USUAL_HERTZ: u32 = 999;

pub fn javac(jvm_flags: Vec<String>) -> Vec<String> {
    args![
        java(Jdk::V25),
        jvm_flags,
        "com.sun.tools.javac.Main",
        javac_arguments()
    ]
}

pub fn javac_arguments() -> Vec<String> {
    let sources = tool("javac-workload");
    args![
        "-nowarn -d out --patch-module",
        format!("java.xml={}/java.xml", sources.display()),
        format!("@{}/files", sources.display())
    ]
}

/// Stock perf, recording `command` into `perf.data` with frame pointers.
pub fn perf_record(hertz: u32, command: Vec<String>) -> Vec<String> {
    args![
        "perf record -q -k mono -e cpu-clock -g -F",
        hertz,
        "--no-bpf-event -o perf.data --",
        command
    ]
}

/// Removes all that an `inject`, ours or perf's, has left beside the dump, so that the next one has
/// the same work to do.
pub fn remove_images(sandbox: &Sandbox) {
    let script = "mkdir -p .debug; find . -name 'jitted-*' -delete; \
                  find .debug -mindepth 1 -maxdepth 1 ! -name jit -exec rm -r {} +; \
                  sync";
    sandbox.run(args!["sh -c", one_word(script)]);
}

/// The JVM flag for JFR at its more detailed setting. It writes `peer.jfr`.
pub const JFR: &str = "-XX:StartFlightRecording=settings=profile,filename=peer.jfr";

/// The JVM flag that starts async-profiler. Its default is `event=cpu,interval=10ms`.
pub fn async_profiler(options: &str) -> String {
    let library = tool("libasyncProfiler.so");
    format!("-agentpath:{}=start,{options}", library.display())
}
