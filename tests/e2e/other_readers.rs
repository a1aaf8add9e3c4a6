//! Our flight recordings and Firefox profiles, as the tools read them that people open them with.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::args;
use crate::support::jdks::Jdk;
use crate::support::programs::line_of;
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::truth::{Route, assert_near};
use crate::support::{ROOT, jitprof, path_starting_with, tool};

/// It keeps a JVM from compiling much in a run of a second.
const QUICK_START: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC";

impl Sandbox {
    /// Each event that has a stack, as `MissionControl.java` prints it.
    pub fn events_by_mission_control(&self, file: &str) -> Stacks {
        let jars = format!(
            "{}:{}:/usr/share/java/lz4-java.jar",
            tool("jars/flightrecorder-9.1.2.jar").display(),
            tool("jars/common-9.1.2.jar").display()
        );
        let program = format!("{ROOT}/tests/e2e/MissionControl.java");
        let java = Jdk::usual().tool("java");
        let output = self.run(args![java, QUICK_START, "-cp", jars, program, file]);
        assert_eq!(output.stderr, "");
        Stacks::parse(&output.stdout)
    }

    /// What async-profiler's converter makes of a flight recording.
    pub fn converted(&self, file: &str, flags: &str) -> Stacks {
        let (java, jar) = (
            Jdk::usual().tool("java"),
            tool("jars/jfr-converter-4.5.jar"),
        );
        let output = "converted.collapsed";
        self.run(args![java, QUICK_START, "-jar", jar, flags, file, output]);
        Stacks::parse(&self.read(output))
    }

    /// Loads a file into the Firefox Profiler, and gives its answer to each command. It runs without a
    /// network, since it knows Mozilla's symbol server, and its daemon ends with the pid namespace.
    pub fn ask_firefox<const N: usize>(&self, file: &str, commands: [&str; N]) -> [Value; N] {
        // The command gives its daemon only half a second to start, which a busy machine may need more for.
        let load = format!("profiler-cli load {file}");
        let mut script = format!("({load} || {load} || {load} || {load})");
        for (number, command) in commands.iter().enumerate() {
            script += &format!(" && profiler-cli {command} --json >{number}.answer");
        }
        self.run(args![
            "unshare --net --pid --fork --kill-child env",
            path_starting_with(&tool("node/bin")),
            format!(
                "PROFILER_CLI_SESSION_DIR={}",
                self.path(&file[..1]).display()
            ),
            "sh -c",
            script
        ]);
        std::array::from_fn(|n| serde_json::from_str(&self.read(&format!("{n}.answer"))).unwrap())
    }

    /// How many samples of `lock` there are, and how many waits they stand for.
    fn samples_and_waits(&self, input: &str) -> (u64, u64) {
        let output = self.run(args![jitprof(), "report -e lock --format json -i", input]);
        let summary: Value = serde_json::from_str(&output.stdout).unwrap();
        let locks = summary["labels"].as_array().unwrap().iter();
        let waits = locks.map(|lock| lock["count"].as_u64().unwrap()).sum();
        (summary["samples"].as_u64().unwrap(), waits)
    }
}

#[test]
fn mission_control_and_async_profilers_converter_read_our_flight_recording() {
    let sandbox = Sandbox::new();
    let flags = "--all --alloc-interval 1K";
    sandbox.record_truth(Route::Command, Jdk::V21, flags, "ShortWaits 400");
    sandbox.run(args![jitprof(), "report -o a.jfr"]);
    let cpu = sandbox.stacks("-e cpu -t");
    let locks = sandbox.stacks("-e lock");

    let events = sandbox.events_by_mission_control("a.jfr");
    let of_type = |name: &'static str| events.iter().filter(move |event| event.root() == name);
    assert_eq!(of_type("jdk.ExecutionSample").count() as u64, cpu.total());
    let in_vdso = of_type("jdk.ExecutionSample").filter(|event| event.has_frame_with("vdso."));
    assert!(in_vdso.count() > 10);
    let in_vdso = |flags| sandbox.stacks(flags).count_with("[vdso]");
    assert!(in_vdso("-e cpu --by class") > 10);
    assert_eq!(
        in_vdso("-e cpu --by class -i a.jfr"),
        in_vdso("-e cpu --by class")
    );

    // Most samples stand for several waits, and each of those is an event.
    let (samples, count) = sandbox.samples_and_waits("perf.data");
    assert!(
        2 * count > 3 * samples,
        "{count} waits in {samples} samples"
    );
    let monitors = || of_type("jdk.JavaMonitorEnter");
    assert_near(monitors().count() as u64, count as f64, 10.0, "waits");
    let nanoseconds: u64 = monitors().map(|event| event.count).sum();
    assert_eq!(nanoseconds, 1000 * locks.total());
    assert_eq!(sandbox.samples_and_waits("a.jfr"), (samples, count));

    let converted = sandbox.converted("a.jfr", "--cpu --threads");
    assert_eq!(converted.total(), cpu.total());
    let roots = |stacks: &Stacks| -> BTreeSet<String> {
        stacks.iter().map(|stack| stack.root().to_owned()).collect()
    };
    assert_eq!(roots(&converted), roots(&cpu));
    assert_eq!(
        sandbox.converted("a.jfr", "--lock --total").total(),
        1000 * locks.total()
    );
}

/// A pprof has no tids, and one sample for all the time of a stack.
#[test]
fn a_flight_recording_of_a_pprof_keeps_its_threads_and_shares() {
    let sandbox = Sandbox::new();
    sandbox.record_truth(Route::Command, Jdk::usual(), "-F 9999", "ShortWaits 100");
    sandbox.run(args![jitprof(), "report -o a.pb.gz"]);
    sandbox.run(args![jitprof(), "report -i a.pb.gz -o a.jfr"]);

    let events = sandbox.events_by_mission_control("a.jfr");
    let threads: BTreeSet<_> = events.iter().map(|event| &event.frames[1]).collect();
    let numbers: BTreeSet<_> = threads.iter().map(|name| name.rsplit('#').next()).collect();
    assert!(
        threads.len() >= 3 && numbers.len() == threads.len(),
        "{threads:?}"
    );
    assert_eq!(events.iter().count() as u64, sandbox.stacks("").total());
}

#[test]
fn the_firefox_profiler_shows_cpu_use_dates_and_lines() {
    let sandbox = Sandbox::new();
    sandbox.record_truth(Route::Command, Jdk::V21, "-e cpu -e wall", "ShortWaits 200");
    sandbox.run(args![jitprof(), "report -e cpu -o cpu.json.gz"]);
    sandbox.run(args![jitprof(), "report -e wall -o wall.json.gz"]);

    let main = "$(profiler-cli thread functions --search ShortWaits.main | grep -o -m1 'f-[0-9]*')";
    let annotate = format!("function annotate {main}");
    let commands = ["profile meta", "thread markers", &annotate];
    let [meta, markers, annotation] = sandbox.ask_firefox("cpu.json.gz", commands);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let age = now.as_secs_f64() - meta["startTime"].as_f64().unwrap() / 1000.0;
    assert!((0.0..300.0).contains(&age), "{meta}");
    assert!(markers.to_string().contains("Compilation"), "{markers}");

    let source = &annotation["srcAnnotation"];
    assert_eq!(source["filename"], "ShortWaits.java");
    let line = line_of("ShortWaits.java", "reads the clock");
    let mut lines = source["lines"].as_array().unwrap().iter();
    let row = lines.find(|row| row["lineNumber"] == line).unwrap();
    let ours = sandbox.stacks("-e cpu --lines");
    let frame = format!("ShortWaits.main(java.lang.String[]):{line}");
    assert_eq!(row["totalSamples"], ours.count_with(&frame));

    let [list] = sandbox.ask_firefox("wall.json.gz", ["thread list"]);
    let cpu_microseconds = |name: &str| {
        let mut threads = list["threads"].as_array().unwrap().iter();
        let thread = threads.find(|thread| thread["name"] == name).unwrap();
        1000.0 * thread["cpuMs"].as_f64().unwrap()
    };
    let running = sandbox.stacks("-e wall --thread ^main$");
    let running = running.count_ending_in("[running]");
    assert_near(running, cpu_microseconds("main"), 25.0, "main");
    assert!(cpu_microseconds("Finalizer") < 20_000.0, "{list}");
}
