//! How right the agent's names are, with stock perf.

use crate::agent::PERFS_AGENT;
use crate::args;
use crate::measure::{medians, runs};
use crate::support::churn::{Churn, ChurnLog, ChurnNames, SMALL_CODE_CACHE, SMALL_HEAP};
use crate::support::jdks::{Jdk, java};
use crate::support::perf::named_share;
use crate::support::process::{Running, child_of, signal};
use crate::support::programs::{HOT, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;
use crate::support::{agent, perf_agent, sleep_ms};
use crate::workload::{USUAL_HERTZ, perf_record};

pub fn accuracy() {
    for jdk in [Jdk::V17, Jdk::V25] {
        let [theirs, ours] = medians(runs(), [perf_agent(), agent("")], |agent| {
            percent_amiss_under_churn(jdk, agent)
        });
        let what = format!("unnamed or misnamed under churn, JDK {}", jdk.release());
        PERFS_AGENT.compare(&what, "%", ours, theirs);
    }
    let [theirs, ours] = medians(runs(), [perf_agent(), agent("")], |agent| {
        percent_named_after_sigkill(agent)
    });
    PERFS_AGENT.compare("JIT samples named after SIGKILL", "%", ours, theirs);
}

fn percent_amiss_under_churn(jdk: Jdk, agent: &str) -> f64 {
    let sandbox = Sandbox::new();
    // On a busy machine, the JVM's events come late.
    let busy_loop = args!["sh -c", one_word("while :; do :; done")];
    let _first_loop = Running::spawn(&mut sandbox.command(&busy_loop));
    let _second_loop = Running::spawn(&mut sandbox.command(&busy_loop));

    let churn = Churn {
        classes: 1000,
        microseconds_each: 4000,
        unload_every: 20,
        log: ChurnLog::AtEnd,
    };
    let jvm = args![
        java(jdk),
        one_word(agent),
        SMALL_CODE_CACHE,
        SMALL_HEAP,
        churn
    ];
    let log = sandbox.record("", jvm).stdout;
    let names = ChurnNames::of(&log, &sandbox.stock_inject());
    100.0 * (names.unnamed + names.wrong) as f64 / names.total as f64
}

fn percent_named_after_sigkill(agent: &str) -> f64 {
    let sandbox = Sandbox::new();
    let jvm = args![java(Jdk::V25), one_word(agent), HOT, UNTIL_KILLED];
    let mut perf = sandbox.start(perf_record(USUAL_HERTZ, jvm));
    sleep_ms(2000);
    signal(child_of(perf.pid()), "KILL");
    perf.wait();
    100.0 * named_share(&sandbox.stock_inject())
}
