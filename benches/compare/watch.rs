//! What a watch costs while its JVMs are idle, and how near its sums come.

use crate::support::process::heap_kilobytes;
use std::time::Instant;

use crate::args;
use crate::measure::{Peer, print_figure};
use crate::support::jdks::{Jdk, java};
use crate::support::process::{agent_threads, cpu_time, status_field};
use crate::support::sandbox::Sandbox;
use crate::support::store::{TestStore, sum_with};
use crate::support::{sleep_ms, wait_until};

const IDLE_JVMS: usize = 20;

pub fn costs() {
    for sampler in ["direct", "timer"] {
        idle_jvms(sampler);
    }
}

pub fn accuracy() {
    for sampler in ["direct", "timer"] {
        sums(sampler, "Watched work 60000");
        sums(sampler, "Shares short 60000");
    }
}

fn idle_jvms(sampler: &str) {
    let sandbox = Sandbox::new();
    let start = |_| sandbox.start(args![java(Jdk::V21), "-Xmx32m Watched idle"]);
    let jvms: Vec<_> = (0..IDLE_JVMS).map(start).collect();
    let pids: Vec<_> = jvms.iter().map(|jvm| jvm.pid().to_string()).collect();
    // A name that no JVM has makes it search all processes, as --all-jvms does.
    let watch = sandbox.watch(args!["--to profiles --sampler", sampler, "-p Absent", pids]);
    wait_until(|| watch.log().matches("watching").count() == IDLE_JVMS);
    sleep_ms(15_000);

    let seconds_used = || {
        let threads = jvms
            .iter()
            .flat_map(|jvm| agent_threads(jvm.pid()).into_values());
        let of_agents = threads.map(|tid| crate::java_events::cpu_seconds(&tid.to_string()));
        [cpu_time(watch.process.pid()).as_secs_f64(), of_agents.sum()]
    };
    let (before, start) = (seconds_used(), Instant::now());
    sleep_ms(30_000);
    let after = seconds_used();
    for (index, who) in ["the watch", "the agents"].into_iter().enumerate() {
        let percent = 100.0 * (after[index] - before[index]) / start.elapsed().as_secs_f64();
        print_figure(
            &format!("20 idle JVMs, {sampler}: {who}, of a core"),
            "%",
            percent,
        );
    }
    let peak: f64 = status_field(watch.process.pid(), "VmHWM")
        .unwrap()
        .parse()
        .unwrap();
    print_figure("its peak resident memory", "MB", peak / 1024.0);
    watch.stop().success();
}

fn sums(sampler: &str, program: &str) {
    let (sandbox, store) = (Sandbox::new(), TestStore::healthy());
    let jvm = sandbox.start(args![java(Jdk::V21), program]);
    let watch = sandbox.watch(args![
        "--every 2s --sampler",
        sampler,
        "--to",
        store.url,
        "-p",
        jvm.pid()
    ]);
    watch.wait_until_watching(jvm.pid());
    let (before, stolen_before) = (cpu_time(jvm.pid()), stolen_seconds());
    sleep_ms(15_000);
    let used = cpu_time(jvm.pid()) - before;
    let stolen = stolen_seconds() - stolen_before;
    watch.stop().success();
    let found = sum_with(&store.profiles("cpu"), "") as f64 / 1e9;
    Peer("its own CPU time").compare(
        &format!("{sampler}, {program}"),
        "s",
        found,
        used.as_secs_f64(),
    );
    print_figure("taken by the hypervisor meanwhile", "s", stolen);
}

/// A thread's CPU time leaves this out, but the clock of perf events runs on.
fn stolen_seconds() -> f64 {
    const STEAL_COLUMN: usize = 8;
    const TICKS_PER_SECOND: f64 = 100.0;

    let statistics = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks = statistics.split_whitespace().nth(STEAL_COLUMN).unwrap();
    ticks.parse::<f64>().unwrap() / TICKS_PER_SECOND
}

/// What a second warm service adds to a watch's memory, since the first also brings the libraries' symbols.
pub fn memory() {
    let (sandbox, program) = (Sandbox::new(), crate::programs::Program::spring_boot());
    let services = [(); 2].map(|()| sandbox.start(args![program.command(args![]), "serve"]));
    let [one, both] = [1, 2].map(|count| {
        let pids: Vec<_> = services[..count]
            .iter()
            .map(|service| service.pid().to_string())
            .collect();
        let watch = sandbox.watch(args!["--to profiles -p", pids]);
        sleep_ms(25_000);
        let kilobytes = heap_kilobytes(watch.process.pid()).unwrap();
        watch.stop().success();
        kilobytes as f64 / 1000.0
    });
    print_figure("a watch of one Spring Boot service", "MB", one);
    print_figure("  more for a second", "MB", both - one);
}
