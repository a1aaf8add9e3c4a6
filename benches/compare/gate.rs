//! Whether `check` tells twice the work from a rerun.

use crate::args;
use crate::measure::print_figure;
use crate::support::jdks::{Jdk, java};
use crate::support::jitprof;
use crate::support::sandbox::Sandbox;

const RERUNS: usize = 20;

pub fn alarms() {
    let sandbox = Sandbox::new();
    let record = |data: &str, rounds: &str| {
        sandbox.run(args![
            jitprof(),
            "record -o a.txt --data",
            data,
            "--",
            java(Jdk::V21),
            "Work",
            rounds
        ]);
    };
    let wrong_answers = |rounds: &str, right_status: i32| {
        let is_wrong = |_: &usize| {
            record("perf.data", rounds);
            let check = args![jitprof(), "check --baseline baseline.data --max-growth 40%"];
            sandbox.try_run(check).code != Some(right_status)
        };
        (0..RERUNS).filter(is_wrong).count() as f64
    };

    record("baseline.data", "500 500");
    print_figure("false alarms in 20 reruns", "", wrong_answers("500 500", 0));
    print_figure(
        "misses in 20 with twice the work",
        "",
        wrong_answers("1000 1000", 3),
    );
}
