//! Spans from each source, on programs that know their own requests.

use std::fs;

use serde_json::Value;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::status_field;
use crate::support::programs::{classes_with_spans, source, telemetry_agent};
use crate::support::sandbox::Sandbox;
use crate::support::truth::{Route, assert_near};
use crate::support::{jitprof, number_after};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Trace,
    Library,
    Sdk,
    TelemetryAgent,
}

impl Way {
    const ALL: [Self; 4] = [Self::Trace, Self::Library, Self::Sdk, Self::TelemetryAgent];

    fn flags(self) -> &'static str {
        match self {
            Self::Trace => "--trace Shop.checkout --trace Shop.serveOdd --trace Shop.serveEven",
            _ => "--spans",
        }
    }

    fn shop(self, threads: &str, requests: u32) -> String {
        let (agent, tracer) = match self {
            Self::Trace => (Vec::new(), "Shop$Tracer"),
            Self::Library => (Vec::new(), "LibraryTracer"),
            Self::Sdk => (Vec::new(), "TelemetryTracer"),
            Self::TelemetryAgent => (telemetry_agent(), "TelemetryTracer"),
        };
        format!(
            "-Xverify:all {} -cp {} Shop {tracer} {threads} {requests}",
            agent.join(" "),
            classes_with_spans()
        )
    }
}

fn figures_of(sandbox: &Sandbox, name: &str) -> Value {
    let json = sandbox.run(args![jitprof(), "spans --json", name]).stdout;
    serde_json::from_str::<Value>(&json).unwrap()["spans"][0].clone()
}

/// Returns what the program has measured itself.
fn record_shop(
    sandbox: &Sandbox,
    way: Way,
    route: Route,
    jdk: Jdk,
    threads: &str,
    requests: u32,
) -> String {
    println!("{way:?} {route:?} {jdk:?} {threads}");
    let flags = format!("-e cpu,wall {}", way.flags());
    let recorded = sandbox.record_truth(route, jdk, &flags, &way.shop(threads, requests));
    assert!(!recorded.said.contains("span"), "{}", recorded.said);
    let figures = figures_of(sandbox, "checkout");
    assert_eq!(figures["count"], requests, "{figures}");

    for event in ["cpu", "wall"] {
        let all = sandbox.stacks(&format!("-e {event}"));
        for (span, own, other) in [("[oO]dd", "Odd(", "Even("), ("[eE]ven", "Even(", "Odd(")] {
            let stacks = sandbox.stacks(&format!("-e {event} --span {span}"));
            assert_eq!(
                stacks.count_with(other) + stacks.count_with("betweenRequests"),
                0,
                "{stacks:#?}"
            );
            // A traced call does not follow work to a pool.
            let own = if way == Way::Trace {
                &format!("serve{own}")
            } else {
                own
            };
            // The JVM tells of an unmount first in `yieldContinuation`, and of a mount last, so a thread that runs there has no span.
            // One deep copy there can stand for a tenth of the samples. A parked thread is there too, and has its span.
            let switch = if event == "cpu" {
                "yieldContinuation"
            } else {
                "notifyJvmti"
            };
            let is_own = |stack: &str| stack.contains(own) && !stack.contains(switch);
            assert_near(
                stacks.count(is_own),
                all.count(is_own) as f64,
                if event == "cpu" { 4.0 } else { 15.0 },
                own,
            );
        }
    }
    recorded.truth
}

#[test]
fn samples_have_their_own_requests_span_and_no_other() {
    let sandbox = Sandbox::new();
    record_shop(
        &sandbox,
        Way::Trace,
        Route::Attach,
        Jdk::V8,
        "platform",
        140,
    );
    record_shop(
        &sandbox,
        Way::Library,
        Route::Command,
        Jdk::V21,
        "virtual",
        140,
    );
    record_shop(&sandbox, Way::Sdk, Route::Attach, Jdk::V25, "virtual", 140);

    let by_span = sandbox.stacks("-e cpu --by span");
    assert!(
        by_span.count_with("Shop.checkout;odd") > 0 && by_span.count_with("[no span]") > 0,
        "{by_span:#?}"
    );
    let trace = figures_of(&sandbox, "checkout")["longest_trace_id"].clone();
    let longest = sandbox.stacks(&format!("-e wall --trace-id {}", trace.as_str().unwrap()));
    assert!(
        longest.total() > 0 && longest.count_with("Odd(").min(longest.count_with("Even(")) == 0,
        "{longest:#?}"
    );
    let check = |limit| {
        sandbox
            .try_run(args![
                jitprof(),
                "check -e cpu --span odd --span even --max",
                limit
            ])
            .code
    };
    assert_eq!([check("price=10%"), check("price=90%")], [Some(3), Some(0)]);
    let by_span = "check -e wall --by span --span checkout --max odd=10%";
    assert_eq!(sandbox.try_run(args![jitprof(), by_span]).code, Some(3));
}

#[test]
fn spans_are_right_on_every_jdk_and_by_every_way() {
    for jdk in Jdk::RECENT {
        for (way, route) in Way::ALL
            .into_iter()
            .flat_map(|way| Route::BOTH.map(|route| (way, route)))
        {
            let threads = if jdk.release() >= 21 {
                "virtual"
            } else {
                "platform"
            };
            record_shop(&Sandbox::new(), way, route, jdk, threads, 200);
        }
    }
}

#[test]
fn slow_requests_have_their_true_share_and_latencies() {
    for way in Way::ALL {
        let sandbox = Sandbox::new();
        let truth = record_shop(&sandbox, way, Route::Attach, Jdk::V21, "platform", 1500);
        let figures = figures_of(&sandbox, "checkout");
        let p99 = 1e9 * figures["p99_seconds"].as_f64().unwrap();
        assert_near(p99 as u64, number_after("p99 in ns: ", &truth), 5.0, "p99");
        assert_eq!(
            figures["differences"][0]["method"], "Shop.awaitStock()",
            "{figures}"
        );

        let slow = sandbox.stacks("--span checkout --slower-than 50ms -X price");
        let share = 100.0 * slow.count_with("awaitStock") as f64 / slow.total() as f64;
        println!("{share:.1}% in the wait, p99 {p99:.0}; the truth: {truth}");
        assert!((share - number_after("in the wait: ", &truth)).abs() < 5.0);
    }
}

#[test]
fn mistakes_and_floods_get_a_message() {
    let sandbox = Sandbox::new();
    let record = |flags: &str, program: &str| {
        sandbox.try_run(args![
            jitprof(),
            "record -o a.txt",
            flags,
            "--",
            java(Jdk::usual()),
            program
        ])
    };
    let shop = Way::Trace.shop("platform", 10);
    record("--trace checkout", &shop).says(2, &["expected Class.method"]);
    record("--slower-than p99", &shop).says(2, &["Add --spans or --trace"]);
    record("--spans --trace Shop.chekout", &shop).says(
        0,
        &["The nearest are Shop.checkout", "--spans has found no span"],
    );
    sandbox
        .try_run(args![jitprof(), "spans"])
        .says(1, &["it has no spans"]);

    let flood = format!("-cp {} SpanFlood", classes_with_spans());
    record("--spans --trace SpanFlood.next", &flood)
        .says(0, &["more than 250000 spans", "more than 10000 names"]);
    let text = sandbox.run(args![jitprof(), "spans"]).stdout;
    assert!(
        text.contains("[other spans]") && text.contains("<b> ") && !text.contains('\u{1b}'),
        "{text}"
    );
    sandbox
        .try_run(args![jitprof(), "report --span nothing"])
        .says(1, &["jitprof spans lists the names"]);
}

/// A compiler has every kind of instruction and frame. A class that is wrongly rewritten fails to load, or changes the output.
#[test]
fn a_compiler_whose_methods_are_traced_makes_the_same_classes() {
    for jdk in [Jdk::V8, Jdk::V25] {
        let sandbox = Sandbox::new();
        let javac = args![
            jdk.tool("javac"),
            "-J-Xverify:all -g -d .",
            source("Shop.java"),
            source("Script.java")
        ];
        sandbox.run(javac.clone());
        let expected = sandbox.read_bytes("Shop.class");
        for classes in [
            "comp.Attr*",
            "comp.Check*",
            "comp.Resolve*",
            "comp.Lower*",
            "comp.Flow*",
            "code.Types*",
            "jvm.*",
            "parser.*",
            "main.*",
            "file.*",
        ] {
            fs::remove_file(sandbox.path("Shop.class")).unwrap();
            let said = sandbox
                .run(args![
                    jitprof(),
                    "record -o a.txt --trace",
                    format!("javac.{classes}.*"),
                    "--",
                    javac
                ])
                .stderr;
            assert!(
                !said.contains("makes no spans") && !said.contains("matches no"),
                "{said}"
            );
            assert!(sandbox.read_bytes("Shop.class") == expected, "{classes}");
            assert!(figures_of(&sandbox, "javac")["count"].as_u64() > Some(0));
        }
    }
}

#[test]
fn two_hundred_recordings_keep_no_version_of_a_class_alive() {
    let sandbox = Sandbox::new();
    let flags = "-Xms128m -Xmx128m -XX:+AlwaysPreTouch -XX:TieredStopAtLevel=1 -XX:+EnableDynamicAgentLoading";
    let mut jvm = sandbox.start(args![
        java(Jdk::V21),
        flags,
        Way::TelemetryAgent.shop("virtual", 1_000_000).as_str()
    ]);
    let kilobytes_after = |recordings| {
        for count in 1..=recordings {
            sandbox.run(args![
                jitprof(),
                "record -d 150ms -o a.txt --spans --trace Shop.serve* -p",
                jvm.pid()
            ]);
            // Only a major collection frees the earlier versions of a class.
            if count % 10 == 0 {
                sandbox.run(args![Jdk::V21.tool("jcmd"), jvm.pid(), "GC.run"]);
            }
        }
        for name in ["checkout", "Shop.serve$"] {
            assert!(figures_of(&sandbox, name)["count"].as_u64() > Some(0));
        }
        let heap = sandbox
            .run(args![Jdk::V21.tool("jcmd"), jvm.pid(), "GC.heap_info"])
            .stdout;
        let metaspace = number_after("used ", heap.split_once("Metaspace").unwrap().1);
        [
            metaspace,
            status_field(jvm.pid(), "VmRSS").unwrap().parse().unwrap(),
        ]
    };
    let (early, late) = (kilobytes_after(50), kilobytes_after(150));
    println!("kilobytes of metaspace, and resident: {early:?}, then {late:?}");
    // The JVM's free lists fragment by about 25 KB for each recording, a part of what its versions take.
    assert!(late[0] < early[0] + 150.0 * 35.0 && late[1] < early[1] + 16384.0);
    assert!(jvm.is_alive() && !sandbox.read("stderr.log").contains("Exception"));
}

#[test]
fn a_holders_sample_counts_for_the_span_that_waits() {
    let sandbox = Sandbox::new();
    let flags = "--holders --trace WaitingRequests.request";
    sandbox.record_truth(Route::Command, Jdk::V21, flags, "WaitingRequests");
    let stacks = sandbox.stacks("--holders --span request");
    assert!(
        stacks.count_with("WaitingRequests.recount(") > 0,
        "{stacks:#?}"
    );
    assert!(
        sandbox
            .stacks("-e wall --span request")
            .count_ending_in("[blocked]")
            > 0
    );
}
