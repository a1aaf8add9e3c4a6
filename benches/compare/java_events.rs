//! How true wall-clock, allocation and lock profiles are, and what they cost.

use std::time::Instant;

use crate::args;
use crate::measure::{Peer, medians, print_figure, runs};
use crate::support::jdks::{Jdk, java};
use crate::support::process::{Running, agent_threads};
use crate::support::sandbox::Sandbox;
use crate::support::truth::Route;
use crate::support::{jitprof, number_after, sleep_ms};

const TRUTH: Peer = Peer("the program's own count");

pub fn truth() {
    let sandbox = Sandbox::new();
    for jdk in Jdk::RECENT {
        let release = jdk.release();
        let truth = sandbox
            .record_truth(Route::Command, jdk, "-e wall", "Waits 4000 1")
            .truth;
        let stacks = sandbox.stacks("");
        let found = 100.0 * stacks.count_with("Waits.compute") as f64
            / stacks.count_with("Waits.request") as f64;
        let share = 100.0 * number_after("computed ", &truth) / number_after("total ", &truth);
        TRUTH.compare(
            &format!("JDK {release}: a request computes for"),
            "%",
            found,
            share,
        );

        let truth = sandbox
            .record_truth(Route::Command, jdk, "-e lock", "Contention 3000")
            .truth;
        let stacks = sandbox.stacks("");
        for (label, method) in [("monitor ", "enterMonitor"), ("lock ", "takeLock")] {
            let found = stacks.count_with(method) as f64;
            TRUTH.compare(
                &format!("JDK {release}: waits in {method}"),
                "s",
                found / 1e6,
                number_after(label, &truth) / 1e6,
            );
        }

        if jdk != Jdk::V8 {
            let truth = sandbox
                .record_truth(Route::Command, jdk, "-e alloc", "Allocations 8000")
                .truth;
            let stacks = sandbox.stacks("");
            for method in ["small", "medium", "large"] {
                let found = stacks.count_with(&format!("Allocations.{method}")) as f64;
                TRUTH.compare(
                    &format!("JDK {release}: {method} arrays"),
                    "GB",
                    found / 1e9,
                    number_after("each ", &truth) / 1e9,
                );
            }
        }

        if release >= 21 {
            sandbox.record_truth(Route::Command, jdk, "", "Handlers 4000");
            let stacks = sandbox.stacks("-I Handlers");
            let share = 100.0 * stacks.count_with("Handlers.handle") as f64 / stacks.total() as f64;
            print_figure(
                &format!("JDK {release}: samples with their handler"),
                "%",
                share,
            );
        }
    }
}

pub fn costs() {
    idle_threads();
    switches();
}

/// The time on a processor of the thread or process that has this folder in `/proc`.
pub fn cpu_seconds(folder: &str) -> f64 {
    let counts = std::fs::read_to_string(format!("/proc/{folder}/schedstat")).unwrap();
    number_after("", &counts) / 1e9
}

/// That of all of jitprof's threads, in the recorder and in the JVM.
pub fn our_cpu_seconds(recorder: u32, jvm: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{recorder}/task")).unwrap();
    let own = threads.map(|thread| thread.unwrap().file_name().into_string().unwrap());
    let in_jvm = agent_threads(jvm).into_values().map(|tid| tid.to_string());
    own.chain(in_jvm).map(|tid| cpu_seconds(&tid)).sum()
}

fn idle_threads() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), "-Dgate=never Waits 0 5000"]);
    let record = args![jitprof(), "record -e wall -d 30s -o a.txt -p", jvm.pid()];
    let mut recorder = Running::spawn(sandbox.command(&record).stderr(std::process::Stdio::null()));

    sleep_ms(5000);
    let at_start = our_cpu_seconds(recorder.pid(), jvm.pid());
    let start = Instant::now();
    sleep_ms(20_000);
    let used = our_cpu_seconds(recorder.pid(), jvm.pid()) - at_start;
    print_figure(
        "-e wall, 5,000 idle threads: CPU in first 5 s",
        "s",
        at_start,
    );
    print_figure(
        "from then on, of one core",
        "%",
        100.0 * used / start.elapsed().as_secs_f64(),
    );

    assert!(recorder.wait().success());
    let idle = sandbox.stacks("").count_with("ThreadPoolExecutor.getTask") as f64 / 1e6;
    TRUTH.compare("their time", "s", idle, 5000.0 * 30.0);
}

fn switches() {
    let sandbox = Sandbox::new();
    for jdk in [Jdk::V21, Jdk::V25] {
        let program = args![
            java(jdk),
            "-Djdk.virtualThreadScheduler.parallelism=1 Switches 300000"
        ];
        let recorded =
            |flags: &str| args![jitprof(), "record -o a.txt -e cpu", flags, "--", program];
        let contenders = [
            recorded(""),
            recorded("-e lock"),
            recorded("--virtual-threads"),
        ];
        let [usual, locks, stacks] = medians(runs(), contenders, |command| {
            number_after("nanoseconds ", &sandbox.run(command.clone()).stdout)
        });
        for (flag, cost) in [("-e lock", locks), ("--virtual-threads", stacks)] {
            Peer("record without it").compare(
                &format!("JDK {}: a switch with {flag}", jdk.release()),
                "ns",
                cost,
                usual,
            );
        }
    }
}
