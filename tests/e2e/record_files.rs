//! Where `record` puts its files, and when they go.

use crate::args;
use crate::record::spinning;
use crate::support::commands::SAMPLERS;
use crate::support::jdks::{Jdk, java};
use crate::support::process::{agent_threads, child_of, signal};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED};
use crate::support::sandbox::{AS_ORDINARY_USER, Sandbox};
use crate::support::{jitprof, needs, wait_until};

#[test]
fn two_recordings_in_one_folder_each_keep_their_own() {
    for sampler in ["direct", "perf"] {
        let sandbox = Sandbox::new();
        let record = args![jitprof(), "record --format collapsed --sampler", sampler];
        let jdk = java(Jdk::usual());
        let mut first = sandbox.start(args![record, "--", jdk, "Tasks 1000", UNTIL_KILLED]);
        sandbox
            .run(args![record, "--", jdk, HOT, "300"])
            .says(0, &["writes perf-2.data", "wrote profile-2.html"]);
        sandbox
            .try_run(args![record, "--data perf.data -- touch ran"])
            .says(
                1,
                &["another jitprof record is writing perf.data", "--data"],
            );
        signal(first.pid(), "TERM");
        first.wait();

        for (report, data, own, other) in [
            ("profile.html", "perf.data", "Tasks.", "demo.Hot."),
            ("profile-2.html", "perf-2.data", "demo.Hot.", "Tasks."),
        ] {
            let report = sandbox.read(report);
            assert!(report.contains(own) && !report.contains(other), "{report}");
            let stacks = sandbox.stacks(&format!("-i {data}"));
            assert!(stacks.count_with(own) > 0 && stacks.count_with(other) == 0);
        }
        assert!(!sandbox.run(args!["ls -A"]).stdout.contains(".jitprof-"));
    }
}

#[test]
fn dumps_go_with_their_recording_and_need_no_home() {
    let sandbox = Sandbox::new();
    for (earlier, sampler) in SAMPLERS.into_iter().enumerate() {
        let record = args![
            "env HOME=/proc",
            jitprof(),
            "record -o a.collapsed --sampler",
            sampler
        ];
        let output = sandbox.run(args![record, "--", java(Jdk::usual()), HOT, "250"]);
        output.assert_no_warnings();
        assert!(spinning(&sandbox, "a.collapsed") > 30, "{sampler}");
        assert_eq!(sandbox.find(".dump").len(), 2.min(earlier + 1));
    }
    assert!(sandbox.stacks("-i perf.data.old").count_with(SPIN) > 30);
    sandbox.run(args!["rm -r perf.data.jitprof perf.data.old.jitprof"]);
    assert!(sandbox.find(".dump").is_empty() && sandbox.find(".meta").is_empty());
}

#[test]
fn jvms_record_only_while_their_recording_does() {
    let sandbox = Sandbox::new();
    let jvm = java(Jdk::usual()).join(" ");
    let late = format!("until [ -e go ]; do sleep 0.05; done; {jvm} Empty; touch done");
    let script = format!("({late}) & exec {jvm} {HOT} {UNTIL_KILLED}");
    let record = sandbox.start(args![
        jitprof(),
        "record -d 500ms -o a.txt -- sh -c",
        script
    ]);
    let pid = child_of(record.pid());
    wait_until(|| sandbox.path("a.txt").exists() && agent_threads(pid).is_empty());

    // The JVM gets a new session, although its first one's folder makes way for this recording.
    sandbox.run(args![jitprof(), "record -d 300ms -o a.collapsed -p", pid]);
    assert!(spinning(&sandbox, "a.collapsed") > 30);
    sandbox.write("go", "");
    wait_until(|| sandbox.path("done").exists());
    signal(pid, "KILL");
    assert_eq!(sandbox.find(".dump").len(), 2);
    assert!(!sandbox.read("stderr.log").contains("warning"));
}

#[test]
fn a_jvm_that_cannot_reach_the_recording_leaves_nothing_either() {
    let sandbox = Sandbox::for_ordinary_user();
    let users_java = args![needs::file("/usr/bin/java"), "-cp java-tests", HOT, "400"];
    // The private /dev/shm takes the dump, since the other two places are read-only.
    let script = "set -e; mount -t tmpfs none /dev/shm; mount --bind . .; cd \"$PWD\"; \
                  for folder in /tmp /var/tmp; do mount --rbind $folder $folder; \
                  mount -o remount,bind,ro $folder; done; cd \"$PWD\"; \"$@\"; ls -A /dev/shm";
    sandbox.run(args!["cp", crate::support::agent_library(), "."]);
    for sampler in ["direct", "perf"] {
        let record = args!["./jitprof record -o a.collapsed --sampler", sampler];
        let command = args![record, "--", AS_ORDINARY_USER, "env HOME=/proc", users_java];
        let output = sandbox.run(args![
            "unshare --mount sh -c",
            script.to_owned(),
            "-",
            command
        ]);
        output.assert_no_warnings();
        assert_eq!(output.stdout, "ready\ndone\n");
        assert!(spinning(&sandbox, "a.collapsed") > 50, "{sampler}");
    }
}
