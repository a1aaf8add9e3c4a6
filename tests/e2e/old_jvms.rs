//! JVMs with known bugs, on which the agent finds code by walking the code heap.

use std::collections::BTreeSet;

use crate::agent::SPIN;
use crate::args;
use crate::report::count;
use crate::support::dumps::loads;
use crate::support::perf::{ChurnNames, RECORD};
use crate::support::programs::{HOT, OLD_JDK_8, OLD_JDK_17, java, jdk_tool, source};
use crate::support::{Sandbox, agent, jitprof};

/// JVMTI is the oracle: the same JVM is recorded by its events from the start, and then by a walk.
#[test]
fn a_walk_finds_what_events_do() {
    for jdk in [8, 11, OLD_JDK_17] {
        let sandbox = Sandbox::new();
        let jvm = sandbox.start(args![
            java(jdk),
            agent("dir=events"),
            "Warm pauses",
            "-d . -g",
            source("Warm.java")
        ]);
        sandbox.run(args![jitprof(), "detach", jvm.pid()]);
        sandbox.run(args![jitprof(), "attach", jvm.pid(), "dir=walk"]);
        sandbox.run(args![jitprof(), "detach", jvm.pid()]);
        let [events, walk] = ["events", "walk"]
            .map(|folder| loads(&sandbox.path(&format!("{folder}/jit-{}.dump", jvm.pid()))));

        let mut compared = 0;
        for found in walk
            .iter()
            .filter(|load| load.name.ends_with(')') && load.name.contains('.'))
        {
            // Other code may have had the address earlier, and this may have been compiled after
            // the first detach.
            if let Some(reported) = events
                .iter()
                .rfind(|load| (load.address, load.end()) == (found.address, found.end()))
                && reported.name == found.name
            {
                // An entry starts one byte later after what looks like a call, and the JVM patches
                // calls meanwhile.
                let mut pairs = found.lines.iter().zip(&reported.lines);
                let difference = pairs.find(|(ours, theirs)| {
                    ours.0.abs_diff(theirs.0) > 1 || (&ours.1, ours.2) != (&theirs.1, theirs.2)
                });
                assert_eq!(
                    (difference, found.lines.len()),
                    (None, reported.lines.len()),
                    "{}",
                    found.name
                );
                compared += 1;
            }
        }
        let methods = walk.iter().filter(|load| !load.lines.is_empty()).count();
        assert!(
            compared > 500 && compared * 10 > methods * 8,
            "{compared} of {methods}"
        );

        let [events, walk] = [&events, &walk]
            .map(|loads| BTreeSet::from_iter(loads.iter().map(|load| (&*load.name, load.address))));
        for name in [
            "Interpreter",
            "call_stub",
            "jbyte_disjoint_arraycopy",
            "SafepointBlob",
            "_new_instance_Java",
        ] {
            let stub = events.iter().find(|(found, _)| *found == name).unwrap();
            assert!(walk.contains(stub), "JDK {jdk}: no {name}");
        }
        let has_found = |name| walk.iter().any(|&(found, _)| found == name);
        // JDK 17 reports its stubs itself, and names each one for virtual calls.
        assert!(has_found("I2C/C2I adapters") && (has_found("vtable chunks") || jdk == OLD_JDK_17));
    }
}

/// No event tells of the end of a method that a walk has found.
#[test]
fn code_that_a_walk_has_found_is_not_named_once_it_is_gone() {
    for jdk in [OLD_JDK_8, 8, 11, OLD_JDK_17] {
        let sandbox = Sandbox::new();
        let mut jvm = sandbox.start(args![
            java(jdk),
            "-XX:ReservedCodeCacheSize=3m -Xmx32m Churn 100000 30000 5 live"
        ]);
        std::thread::sleep(std::time::Duration::from_millis(500));
        sandbox.run(args![jitprof(), "attach", jvm.pid()]);
        sandbox.run(args![
            "perf",
            RECORD,
            "-o perf.data -p",
            jvm.pid(),
            "sleep 2"
        ]);
        sandbox.run(args![jitprof(), "detach", jvm.pid()]);
        jvm.0.kill().unwrap();
        let log = std::io::read_to_string(jvm.0.stdout.take().unwrap()).unwrap();
        sandbox.inject("");
        let names = ChurnNames::of(&log, &sandbox.script("6.1", "ours.data"));
        assert!(
            names.right > 300 && names.wrong == 0 && names.unnamed * 10 < names.total,
            "JDK {jdk}: {names:?}"
        );
    }
}

#[test]
fn a_jdk_8_on_which_method_events_can_crash_is_recorded_without_them() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(args![
        jitprof(),
        "record --stacks full -F 999 -o a.txt --",
        java(OLD_JDK_8),
        HOT,
        "400"
    ]);
    assert!(!output.stderr.contains("can crash"), "{}", output.stderr);
    // The inlined frame shows that the compilers record scopes between safepoints, as they do for
    // the event.
    let chain = format!(
        "demo.Hot.main(java.lang.String[]);demo.Hot.outer(int);demo.Mixer.relay(int);{SPIN};demo.Mixer.mix"
    );
    assert!(count(&sandbox.stacks(""), |stack| stack.contains(&chain)) > 50);
}

#[test]
fn doctor_names_the_bugs_that_are_avoided() {
    let folder = jdk_tool(OLD_JDK_8, "java").with_file_name("");
    let path = format!(
        "PATH={}:{}",
        folder.display(),
        std::env::var("PATH").unwrap()
    );
    let report = Sandbox::new()
        .run(args!["env", path, jitprof(), "doctor"])
        .stdout;
    assert!(
        report.contains("avoids its known bugs JDK-8212155, JDK-8305165"),
        "{report}"
    );
}
