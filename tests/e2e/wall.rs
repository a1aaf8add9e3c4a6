//! Wall-clock profiles.

use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Recorded, Route, assert_near};
use crate::support::{jitprof, number_after};
use crate::{args, on_every_jdk};

on_every_jdk!(each_thread_has_its_time_its_state_and_its_whole_stack);

/// On a slow machine the looks at a thread are 60 ms apart, and where the requests begin and end is
/// known only to a few looks. So they must last this long to be measured within 5%.
const WAITS: &str = "Waits 4000 3";

/// Each of these methods waits for as long as its JVM runs.
const STATES: [(&str, &str); 5] = [
    ("Waits.asleep", "[sleeping]"),
    ("Waits.parked", "[parked]"),
    ("Waits.waiting", "[waiting]"),
    ("Waits.lockedOut", "[blocked]"),
    ("Waits.accepting", "[system call]"),
];

#[track_caller]
fn assert_true_times(sandbox: &Sandbox, recorded: &Recorded, context: &str) {
    let stacks = sandbox.stacks("-e wall");
    let truth = |label| number_after(label, &recorded.truth);
    assert_near(
        stacks.count_with("Waits.request"),
        truth("total "),
        5.0,
        context,
    );

    let computing =
        stacks.count(|stack| stack.contains("Waits.compute") && stack.ends_with("[running]"));
    // Time that a hypervisor takes from a thread passes for it, but the kernel does not count it.
    let points_above = |label| 100.0 * (computing as f64 - truth(label)) / truth("total ");
    let (above_cpu, above_elapsed) = (points_above("cpu "), points_above("computed "));
    assert!(
        above_cpu > -5.0 && above_elapsed < 5.0,
        "{context}: {above_cpu:+.1} points from the CPU time, {above_elapsed:+.1} from the elapsed"
    );

    // The threads start before the requests and end after them, so we judge a second in between.
    let middle = sandbox.stacks("-e wall --from 1s --to 2s");
    for (method, state) in STATES {
        let is_whole = |stack: &str| {
            stack.contains("java.lang.Thread.run")
                && stack.contains(method)
                && !stack.contains("[unknown caller]")
                && stack.ends_with(state)
        };
        let context = format!("{context}, {method}");
        assert_near(
            stacks.count(is_whole),
            stacks.count_with(method) as f64,
            5.0,
            &context,
        );
        // The JVM wakes a thread that waits for a monitor every second. When a thread has moved is
        // known only to the time between two looks.
        let percent = if state == "[blocked]" { 20.0 } else { 0.1 };
        assert_near(middle.count(is_whole), 1e6, percent, &context);
    }

    let is_pool = |stack: &str| stack.contains("ThreadPoolExecutor.getTask");
    assert!(
        stacks.count(is_pool) as f64 > 3.0 * 0.95 * truth("total "),
        "{context}"
    );
    let busy = sandbox.stacks("-e wall -X [idle]");
    assert!(
        busy.count(is_pool) * 100 < stacks.count(is_pool),
        "{context}"
    );
    assert_eq!(
        busy.count_with("Waits.asleep"),
        stacks.count_with("Waits.asleep")
    );
}

fn each_thread_has_its_time_its_state_and_its_whole_stack(jdk: Jdk) {
    let sandbox = Sandbox::new();
    for route in Route::BOTH {
        let recorded = sandbox.record_truth(route, jdk, "-e wall", WAITS);
        assert_true_times(&sandbox, &recorded, &format!("{route:?}"));
    }

    // With -p, such a thread waits for the whole recording.
    let span = 1e6 * number_after(" over ", &sandbox.read("a.txt"));
    for (method, _) in STATES {
        assert_near(sandbox.stacks("").count_with(method), span, 5.0, method);
    }
}

#[test]
fn it_works_with_the_timer_and_with_frame_pointers() {
    let sandbox = Sandbox::new();
    for flags in ["-e wall --sampler timer", "-e wall --stacks fp"] {
        let recorded = sandbox.record_truth(
            Route::Command,
            Jdk::V21,
            flags,
            &format!(
                "-Xcomp \
            -XX:TieredStopAtLevel=1 -XX:CompileCommand=quiet \
            -XX:CompileCommand=compileonly,Waits::* {WAITS}"
            ),
        );
        let stacks = sandbox.stacks("");
        assert_near(
            stacks.count_with("Waits.request"),
            number_after("total ", &recorded.truth),
            5.0,
            flags,
        );
        assert!(
            stacks.count(
                |stack| stack.contains("Waits.accepting") && stack.ends_with("[system call]")
            ) > 1_900_000
        );
    }
}

#[test]
fn the_agent_reads_the_threads_where_we_may_not() {
    let sandbox = Sandbox::new();
    let tool = args![sandbox.preloading("refuse_thread_reads"), jitprof()];
    for route in Route::BOTH {
        let recorded =
            sandbox.record_truth_with(tool.clone(), route, Jdk::usual(), "-e wall", WAITS);
        assert!(!recorded.said.contains("warning"), "{}", recorded.said);
        assert_true_times(&sandbox, &recorded, &format!("{route:?}"));
    }
}

#[test]
fn no_blocking_call_ends_early() {
    let sandbox = Sandbox::new();
    let program = args![
        java(Jdk::V21),
        "Blocking",
        sandbox.native("blocking"),
        "1500"
    ];
    let output = sandbox.run(args![jitprof(), "record -e wall -o a.txt --", program]);
    assert_eq!(output.stdout, "0 ended early\n");
    assert!(sandbox.stacks("").count_with("clock_nanosleep") > 0);
}

#[test]
fn waits_that_are_shorter_than_a_look_do_not_count_as_running() {
    let sandbox = Sandbox::new();
    let recorded = sandbox.record_truth(Route::Command, Jdk::V21, "-e wall", "BriefWaits 3000");
    let truth = |label| number_after(label, &recorded.truth);
    let stacks = sandbox.stacks("");
    let running = stacks
        .count(|stack| stack.contains("BriefWaits.takeTurns") && stack.ends_with("[running]"));
    let points_above = 100.0 * (running as f64 - truth("runnable ")) / truth("total ");
    assert!(points_above.abs() < 10.0, "{points_above:+.1} points");
    assert!(
        !recorded.said.contains("are larger than"),
        "{}",
        recorded.said
    );
}

#[test]
fn a_large_idle_pool_leaves_looks_for_the_thread_that_works() {
    let sandbox = Sandbox::new();
    for route in Route::BOTH {
        let looks_beside = |idle_threads: u32| {
            let program = format!("Waits 3000 {idle_threads}");
            sandbox.record_truth(route, Jdk::V21, "-e wall", &program);
            let said = sandbox.run(args![jitprof(), "report -I Waits.callDatabase -o b.txt"]);
            number_after("wrote b.txt (", &said.stderr)
        };
        let (few, many) = (looks_beside(3), looks_beside(2000));
        assert!(many > few / 4.0, "{route:?}: {many} against {few}");
    }
}

/// A look comes only after such a burst has ended, or after its thread has.
#[test]
fn short_bursts_of_work_keep_their_own_running_time() {
    let sandbox = Sandbox::new();
    for program in ["-Dlinger=10 Tasks 4000 1500", "Tasks 500 1500"] {
        let truth = sandbox
            .record_truth(Route::Command, Jdk::usual(), "-e wall,cpu", program)
            .truth;
        let stacks = sandbox.stacks("-e wall");
        for half in ["first", "second"] {
            let found = stacks.count_with(&format!("Tasks.{half}Half"));
            // Waits for a processor come on top of the CPU time.
            let expected = 1.1 * number_after(&format!("{half} "), &truth);
            assert_near(found, expected, 20.0, &format!("{program}, {half}"));
        }
    }
}
