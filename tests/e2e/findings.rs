//! The findings that open a report. Each test pastes its finding's command into a shell.

use serde_json::Value;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::truth::Route;
use crate::support::{jitprof, path_starting_with};

impl Sandbox {
    fn findings(&self, flags: &str) -> Vec<Value> {
        let json = self.run(args![jitprof(), "report --format json", flags]);
        let report: Value = serde_json::from_str(&json.stdout).unwrap();
        report["findings"].as_array().unwrap().clone()
    }

    fn finding(&self, flags: &str, kind: &str) -> Option<Value> {
        let mut findings = self.findings(flags).into_iter();
        findings.find(|finding| finding["kind"] == kind)
    }

    /// Asserts that the text report has this finding before its tables, and returns what its command prints.
    #[track_caller]
    fn follow_finding(&self, flags: &str, kind: &str) -> String {
        let text = self.run(args![jitprof(), "report", flags]).stdout;
        let Some(finding) = self.finding(flags, kind) else {
            panic!("no {kind} in {text}");
        };
        let [figures, command] = ["text", "command"].map(|key| finding[key].as_str().unwrap());
        let block = text.split("\n\n").nth(1).unwrap();
        assert!(block.starts_with("Findings\n"), "{text}");
        assert!(block.contains(figures.lines().next().unwrap()), "{text}");
        assert!(block.lines().any(|line| line.trim() == command), "{text}");
        let path = path_starting_with(jitprof().parent().unwrap());
        let pasted = self.run(args!["env", path, "sh -c", command.to_owned()]);
        pasted.stdout
    }

    #[track_caller]
    fn assert_findings_with_commands(&self, flags: &str, kinds: &[&str], printed: &str) {
        for kind in kinds {
            let text = self.follow_finding(flags, kind);
            assert!(text.contains(printed), "{kind}: {text}");
        }
    }

    #[track_caller]
    fn assert_no_findings_of(&self, flags: &str, kinds: &[&str]) {
        for kind in kinds {
            assert_eq!(self.finding(flags, kind), None);
        }
    }
}

#[test]
fn a_healthy_program_has_none() {
    let sandbox = Sandbox::new();
    sandbox.record_truth(Route::Command, Jdk::V21, "--all", "Work 200 200");
    for event in ["cpu", "wall", "lock"] {
        assert_eq!(sandbox.findings(&format!("-e {event}")), [] as [Value; 0]);
    }
    assert!(!sandbox.read("a.txt").contains("Findings"));
}

#[test]
fn gc_pauses_lead_to_what_allocates() {
    let sandbox = Sandbox::new();
    let program = "-XX:+UseSerialGC -Xmx200m Stops gc 10";
    sandbox.record_truth(Route::Command, Jdk::V21, "-e cpu,alloc", program);
    sandbox.assert_findings_with_commands("", &["gc_pauses"], "Stops.main:");
    sandbox.assert_no_findings_of("", &["safepoints", "lock", "deadlock"]);

    // Without the event and the JVM, the command still works.
    sandbox.run(args![jitprof(), "report -e cpu -o", "it's.pb.gz"]);
    sandbox.follow_finding("-i it's.pb.gz", "gc_pauses");
    assert!(sandbox.read("overview.html").contains("collector Serial"));
}

#[test]
fn without_the_agent_pauses_lead_to_the_vm_thread() {
    let sandbox = Sandbox::new();
    let program = "-XX:+UseSerialGC -Xmx200m Stops gc 10";
    sandbox.record_truth(Route::Command, Jdk::V21, "--no-agent", program);
    sandbox.assert_findings_with_commands("", &["safepoints"], "MarkSweep");
}

#[test]
fn a_slow_safepoint_of_a_running_jvm_leads_to_a_recording_of_it() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), "-XX:+UseSerialGC Stops slow 100000"]);
    sandbox.run(args![jitprof(), "record -d 2s -o a.txt -p", jvm.pid()]);
    sandbox.assert_findings_with_commands("", &["time_to_safepoint"], "Stops.longLoop");
    // The new recording has left the first one in place.
    sandbox.assert_no_findings_of("-e cpu", &["gc_pauses", "warm_up"]);

    drop(jvm);
    let advice = &sandbox.finding("", "time_to_safepoint").unwrap()["advice"];
    assert!(advice.as_str().unwrap().contains("again with -e ttsp"));
}

#[test]
fn a_contended_lock_leads_from_the_wall_clock_to_its_holders() {
    let sandbox = Sandbox::new();
    let flags = "-e cpu,wall,lock --holders";
    sandbox.record_truth(Route::Attach, Jdk::V21, flags, "Contention 2500");
    assert!(sandbox.finding("-e cpu", "lock").is_some());
    sandbox.assert_findings_with_commands("-e wall", &["lock"], "Contention$Ledger");
    // `main` has no samples of this event, so the name is from the JVM's facts.
    let processes = sandbox.run(args![jitprof(), "report -e lock --by process"]);
    assert!(processes.stdout.contains(" Contention pid="));
    sandbox.assert_findings_with_commands("-e lock --from 10ms", &["lock"], "samples of holders");
    sandbox.assert_no_findings_of("-e lock", &["deadlock"]);
    sandbox.assert_no_findings_of("-e wall --thread worker", &["lock"]);

    sandbox.record_truth(Route::Attach, Jdk::V21, "-e wall", "Contention 1000");
    let text = &sandbox.finding("", "lock").unwrap()["text"];
    assert!(text.as_str().unwrap().contains("for monitors"), "{text}");
}

#[test]
fn a_deadlock_leads_to_the_threads_that_wait() {
    for event in ["wall", "lock"] {
        let sandbox = Sandbox::new();
        let flags = format!("-e {event}");
        sandbox.record_truth(Route::Command, Jdk::V21, &flags, "Deadlocks platform 1500");
        sandbox.assert_findings_with_commands("", &["deadlock"], "[auditor tid=");
        sandbox.assert_no_findings_of("", &["lock"]);
    }
}

#[test]
fn a_cold_compiler_is_warming_up() {
    let sandbox = Sandbox::new();
    let sources = std::path::Path::new(crate::support::ROOT).join("java-tests");
    let javac = args![Jdk::V21.tool("javac"), "-nowarn -d classes"];
    let script = format!("{} {}/*.java", javac.join(" "), sources.display());
    sandbox.run(args![jitprof(), "record -o a.txt -- sh -c", script]);
    sandbox.follow_finding("", "warm_up");
    sandbox.assert_no_findings_of("--thread Compiler", &["warm_up"]);
}

/// The JVM's control group is a stand-in of plain files, in a mount namespace of the test's own.
#[test]
fn throttling_leads_to_the_threads_that_use_the_quota() {
    let script = r#"
        mount -t tmpfs none /sys/fs/cgroup
        count() {
            for folder in /sys/fs/cgroup /sys/fs/cgroup/cpu; do
                mkdir -p $folder
                printf 'nr_periods 1\nthrottled_usec %d\n' $1 >$folder/new
                mv $folder/new $folder/cpu.stat
            done
        }
        count 0
        step=$1; shift
        "$@" &
        sum=0
        while kill -0 $! 2>/dev/null; do sleep 0.1; count $((sum += step)); done
        wait $!"#;
    let sandbox = Sandbox::new();
    let record = |microseconds: u32| {
        let shell = args!["unshare --mount bash -ec", script.to_owned(), "bash"];
        let tool = args![shell, microseconds, jitprof()];
        sandbox.record_truth_with(tool, Route::Command, Jdk::V21, "", "Work 1500 0");
    };
    record(60_000);
    sandbox.assert_findings_with_commands("", &["throttling"], "Top threads");
    record(100);
    sandbox.assert_no_findings_of("", &["throttling"]);
}

#[test]
fn native_memory_is_told_from_what_malloc_keeps() {
    for (habit, found, absent) in [
        ("half_touched", "native_memory", "kept_by_malloc"),
        ("fragments", "kept_by_malloc", "native_memory"),
    ] {
        let sandbox = Sandbox::new();
        let program = format!("{} {habit}", sandbox.native_habits());
        sandbox.record_truth(
            Route::Command,
            Jdk::usual(),
            "-e nativemem --live",
            &program,
        );
        sandbox.assert_findings_with_commands("", &[found], "NativeHabits.");
        sandbox.assert_no_findings_of("", &[absent]);
    }
}
