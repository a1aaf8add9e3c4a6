//! The strains that run on each JDK and collector.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::jvms::on_each_jvm;
use crate::support::churn::{Churn, ChurnLog, SMALL_CODE_CACHE};
use crate::support::commands::SAMPLERS;
use crate::support::process::Running;
use crate::support::programs::{EXIT_CODE, EXIT_OUTPUT, REBINDING_THREADS, UNTIL_KILLED};
use crate::support::{jitprof, wait_until};
use crate::{args, scaled};

const ALL_EVENTS: &str = "--all --live --virtual-threads --alloc-interval 16K";

/// A number that differs from run to run, so that repeated soaks try new moments and sizes.
fn random_below(limit: u32) -> u32 {
    (RandomState::new().hash_one(0) % u64::from(limit)) as u32
}

#[test]
fn class_churn_in_a_small_code_cache() {
    let classes = scaled(200, 1000);
    let churn = Churn {
        classes,
        microseconds_each: 1500,
        unload_every: 50,
        log: ChurnLog::Never,
    };
    let reference = Churn {
        classes,
        microseconds_each: 0,
        unload_every: 100_000,
        log: ChurnLog::Never,
    };
    on_each_jvm(0, |sandbox, jvm| {
        jvm.assert_same_output(sandbox, args![SMALL_CODE_CACHE, churn], args![reference]);
    });
}

#[test]
fn redefinition() {
    let swaps = scaled(30, 150);
    on_each_jvm(1, |sandbox, jvm| {
        let redefine = args![sandbox.redefine_program(), swaps];
        jvm.assert_same_output(sandbox, args![redefine, "5"], args![redefine, "0"]);
    });
}

#[test]
fn deoptimisation_storms() {
    let recompile_eagerly =
        "-XX:PerMethodRecompilationCutoff=-1 -XX:CompileThreshold=200 -XX:-TieredCompilation";
    on_each_jvm(2, |sandbox, jvm| {
        let storm = args!["Deoptimize", scaled(20, 100)];
        jvm.assert_same_output(sandbox, args![recompile_eagerly, storm], storm);
    });
}

#[test]
fn many_threads_binding_natives() {
    let times = scaled(500, 5000);
    on_each_jvm(3, |sandbox, jvm| {
        let output = sandbox.run(args![
            jvm.with_agent(""),
            sandbox.natives_program(),
            "rebind",
            times
        ]);
        assert_eq!(
            output.stdout,
            format!("{} right\n", REBINDING_THREADS * times)
        );
    });
}

#[test]
fn virtual_threads() {
    let program = args!["VirtualThreads", scaled(50_000, 1_000_000)];
    on_each_jvm(4, |sandbox, jvm| {
        if jvm.jdk.release() >= 21 {
            jvm.assert_same_output(sandbox, program.clone(), program.clone());
        }
    });
}

/// The events go on and off while the threads are in the middle of their switches.
#[test]
fn recording_all_events_of_virtual_threads() {
    let record = args![jitprof(), "record -o a.txt", ALL_EVENTS];
    on_each_jvm(0, |sandbox, jvm| {
        if jvm.jdk.release() < 21 {
            return;
        }
        let program = args!["-Xmx256m VirtualThreads", scaled(20_000, 300_000)];
        let output = sandbox.run(args![record, "--", jvm.command, program]);
        assert_eq!(
            output.stdout,
            sandbox.run(args![jvm.command, program]).stdout
        );

        for program in ["Handlers 600000", "Contention 600000 virtual"] {
            let mut running = sandbox.start(args![jvm.command, "-Xmx256m", program]);
            for _ in 0..scaled(2, 15) {
                sandbox.run(args![record, "-d 200ms -p", running.pid()]);
                assert!(running.is_alive(), "{:?}", jvm.command);
            }
        }
    });
}

#[test]
fn exit_in_mid_compile_with_all_events() {
    on_each_jvm(1, |sandbox, jvm| {
        for how in ["exit", "halt"].repeat(scaled(1, 3) as usize) {
            let program = args![jvm.command, "-Xmx256m Exit", how, random_below(200)];
            let output = sandbox.try_run(args![
                jitprof(),
                "record -o a.txt",
                ALL_EVENTS,
                "--",
                program
            ]);
            assert_eq!(
                (output.code, &*output.stdout),
                (Some(EXIT_CODE), EXIT_OUTPUT),
                "{program:?}: {output:?}"
            );
        }
    });
}

#[test]
fn exit_in_mid_compile() {
    on_each_jvm(0, |sandbox, jvm| {
        for how in ["exit", "halt"].repeat(scaled(1, 2) as usize) {
            let milliseconds = random_below(200);
            let output = sandbox.try_run(args![jvm.with_agent(""), "Exit", how, milliseconds]);
            let context = format!("{:?} after {milliseconds} ms: {output:?}", jvm.command);
            assert_eq!(output.code, Some(EXIT_CODE), "{context}");
            assert_eq!(output.stdout, EXIT_OUTPUT, "{context}");
            assert_eq!(output.stderr, "", "{context}");
        }
    });
}

#[test]
fn sigkill_at_random_moments() {
    on_each_jvm(1, |sandbox, jvm| {
        // A killed JVM would leave the file of its performance counters in /tmp.
        let command = args![
            jvm.with_agent(""),
            "-XX:-UsePerfData Exit exit",
            UNTIL_KILLED
        ];
        for killed_so_far in 0..scaled(2, 5) as usize {
            let running = Running::spawn(&mut sandbox.command(&command));
            wait_until(|| sandbox.find(".meta").len() > killed_so_far);
            std::thread::sleep(Duration::from_micros(random_below(300_000).into()));
            drop(running);
        }
    });
}

#[test]
fn a_disk_that_fills() {
    on_each_jvm(2, |sandbox, jvm| {
        let kilobytes = 8 + random_below(1200);
        // The mount ends with its namespace, so the dump is copied out to be checked.
        let script = format!(
            "mkdir small; mount -t tmpfs -o size={kilobytes}k none small; \
             \"$@\"; status=$?; cp -r small kept; exit $status"
        );
        let program = args![jvm.with_agent("dir=small"), "Exit exit 300"];
        let output = sandbox.try_run(args!["unshare --mount sh -c", script, "-", program]);
        let context = format!("{kilobytes}k: {output:?}");
        assert_eq!(output.code, Some(EXIT_CODE), "{context}");
        assert_eq!(output.stdout, EXIT_OUTPUT, "{context}");
        assert_eq!(output.warnings().len(), 1, "{context}");
    });
}

/// Each JVM is fresh, since some races exist only at the first attach.
#[test]
fn recording_a_running_jvm_under_class_churn_and_redefinition() {
    // This turns the program's collections into concurrent ones, under which a class can die as we
    // look at it.
    let concurrent = "-XX:+ExplicitGCInvokesConcurrent";
    let flags = args![
        SMALL_CODE_CACHE,
        "-Xmx256m",
        concurrent,
        "-XX:-PrintWarnings"
    ];
    let record = args![jitprof(), "record -d 300ms -F 999 -o a.collapsed -p"];
    on_each_jvm(3, |sandbox, jvm| {
        let program = sandbox.as_java_agent("Turbulent");
        for _ in 0..scaled(1, 5) {
            let mut running = sandbox.start(args![jvm.command, flags, program]);
            let mut samplers = SAMPLERS;
            samplers.rotate_left(random_below(SAMPLERS.len() as u32) as usize);
            for sampler in samplers {
                let events = if sampler == "perf" { "" } else { ALL_EVENTS };
                sandbox.run(args![record, running.pid(), "--sampler", sampler, events]);
                assert!(running.is_alive(), "{:?}", jvm.command);
                let profile = sandbox.read("a.collapsed");
                assert!(profile.contains("renamed_method"), "{:?}", jvm.command);
            }
        }
    });
}
