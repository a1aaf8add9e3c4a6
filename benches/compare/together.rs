//! The CPU time that each profiler adds. The machine's speed drifts by more than they differ, so here they
//! all run at once, and share each drift.

use std::thread;

use crate::args;
use crate::measure::{Peer, median, megabytes, print_figure, runs};
use crate::programs::Program;
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;
use crate::support::{jitprof, number_after};
use crate::workload::async_profiler;

#[derive(Clone, Copy)]
enum Profiler {
    None,
    /// What any exact profile costs the JVM: the kernel's samples at this rate, and debug information.
    Floor(u32),
    Ours(u32),
    /// At this interval.
    Async(&'static str),
}

struct Cost {
    cpu_seconds: f64,
    megabytes: f64,
}

pub fn javac() {
    compare_on(&Program::javac());
}

pub fn other_programs() {
    for program in [Program::scalac(), Program::spring_boot(), Program::kafka()] {
        compare_on(&program);
    }
}

fn compare_on(program: &Program) {
    let profilers = [
        Profiler::None,
        Profiler::Ours(997),
        Profiler::Async("1ms"),
        Profiler::Floor(997),
        Profiler::Ours(99),
        Profiler::Async("10ms"),
        Profiler::Floor(99),
    ];
    let run_all = |_| {
        thread::scope(|scope| {
            let running = profilers.map(|profiler| scope.spawn(move || cost_of(profiler, program)));
            running.map(|run| run.join().unwrap())
        })
    };
    let rounds: Vec<_> = (0..runs()).map(run_all).collect();
    let added_in = |round: &[Cost], position: usize| {
        100.0 * (round[position].cpu_seconds / round[0].cpu_seconds - 1.0)
    };
    let added = |position: usize| median(&rounds, |round| added_in(round, position));
    let deviation = |position: usize| {
        median(&rounds, |round| {
            (added_in(round, position) - added(position)).abs()
        })
    };

    print_figure(
        &format!("{} alone", program.name),
        "s",
        median(&rounds, |round| round[0].cpu_seconds),
    );
    for (hertz, ours) in [(997, 1), (99, 4)] {
        Peer("async-profiler").compare(
            &format!("  CPU time added at {hertz} Hz"),
            "%",
            added(ours),
            added(ours + 1),
        );
        print_figure("    our median deviation", "points", deviation(ours));
        print_figure("    the floor", "%", added(ours + 2));
        print_figure(
            "    our files",
            "MB",
            median(&rounds, |round| round[ours].megabytes),
        );
    }
}

/// Counts all processes, up to the written page.
fn cost_of(profiler: Profiler, program: &Program) -> Cost {
    let script = r#"TIMEFORMAT='user %U system %S'; { time "$@" &>output.log; } 2>times"#;
    let timed = args!["bash -c", one_word(script), "-"];
    let command = match profiler {
        Profiler::None => args![timed, program.command(args![])],
        // perf's own time is no part of the floor.
        Profiler::Floor(hertz) => args![
            "perf record -q -e cpu-clock --no-bpf-event -B -N -o floor -F",
            hertz,
            "--",
            timed,
            program.command(args![
                "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints"
            ])
        ],
        Profiler::Ours(hertz) => args![
            timed,
            jitprof(),
            "record -F",
            hertz,
            "--",
            program.command(args![])
        ],
        Profiler::Async(interval) => {
            let agent = async_profiler(&format!("interval={interval},file=peer.html"));
            args![timed, program.command(args![agent])]
        }
    };
    let sandbox = Sandbox::new();
    sandbox.run(command);
    let times = sandbox.read("times");
    Cost {
        cpu_seconds: number_after("user ", &times) + number_after("system ", &times),
        megabytes: megabytes(&sandbox, &["perf.data", ".dump", ".meta"]),
    }
}
