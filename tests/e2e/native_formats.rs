//! Native memory in async-profiler's recordings, and in each of our outputs.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::args;
use crate::other_profilers::ASYNC_PROFILER;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::store::{TestStore, sum_with};
use crate::support::truth::{Route, assert_near};
use crate::support::{jitprof, number_after, tool};

/// How many deflaters `Deflaters.java` is told to leak.
const LEAKS: u64 = 200;
/// zlib's four buffers of 64 KB, and its state.
const LEAKED_BYTES: f64 = (LEAKS * 268_000) as f64;
const ALL: &str = "nativemem";
const LIVE: &str = "nativemem:live";

/// The bytes of the deflaters of one method of `Deflaters.java`.
fn bytes_of(stacks: &Stacks, method: &str) -> u64 {
    let frame = format!("Deflaters.{method}");
    stacks.count(|stack| stack.contains(&frame) && stack.contains("Deflater_init"))
}

fn assert_leak_found(live: &Stacks, percent: f64) {
    assert_near(bytes_of(live, "leak"), LEAKED_BYTES, percent, "leak");
    assert_eq!([bytes_of(live, "hold"), bytes_of(live, "churn")], [0, 0]);
}

fn sorted(stacks: &Stacks) -> Vec<(String, u64)> {
    let mut all = Vec::from_iter(stacks.iter().map(|stack| (stack.text(), stack.count)));
    all.sort();
    all
}

impl Sandbox {
    fn record_deflaters_with_async_profiler(&self, options: &str, pause: u32) {
        let program = format!("-Xint Deflaters {LEAKS} {pause}");
        self.record_with_agent(ASYNC_PROFILER, options, &program);
    }

    fn native_stacks(&self, input: &str, event: &str) -> Stacks {
        self.stacks(&format!("-i {input} -e {event}"))
    }

    /// The rows of the calls, with their bytes and their numbers of blocks.
    fn native_calls(&self, input: &str, event: &str) -> Value {
        let flags = args!["--format json -i", input, "-e", event];
        let output = self.run(args![jitprof(), "report", flags]);
        let summary: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(summary["event"], event);
        summary["labels"].clone()
    }

    /// Writes `input` as `ours.jfr` and as pprofs, and has them read by other tools and by jitprof.
    fn assert_files_keep(&self, input: &str, events: &[&str]) {
        self.run(args![jitprof(), "report -o ours.jfr -i", input]);
        for &event in events {
            let (flags, pprof_type) = match event {
                ALL => ("--nativemem --total", "malloc_bytes"),
                _ => ("--nativemem --leak --total", "malloc_inuse_bytes"),
            };
            let stacks = self.native_stacks(input, event);
            let converted = self.converted("ours.jfr", flags);
            assert_eq!(converted.total(), stacks.total(), "{event}");
            assert_eq!(bytes_of(&converted, "leak"), bytes_of(&stacks, "leak"));
            assert_eq!(
                converted.count_ending_in(";malloc"),
                stacks.count_ending_in(";malloc")
            );

            self.run(args![jitprof(), "report -o a.pb.gz -i", input, "-e", event]);
            let top = self
                .run(args![tool("pprof"), "-top -unit B -symbolize=none a.pb.gz"])
                .stdout;
            assert!(top.contains(&format!("Type: {pprof_type}\n")), "{top}");
            assert_eq!(number_after("% of ", &top), stacks.total() as f64);

            for file in ["ours.jfr", "a.pb.gz"] {
                assert_eq!(
                    sorted(&self.native_stacks(file, event)),
                    sorted(&stacks),
                    "{file}"
                );
            }
            assert_eq!(
                self.native_calls("ours.jfr", event),
                self.native_calls(input, event)
            );
        }
    }
}

#[test]
fn async_profilers_leak_is_found_as_by_its_converter() {
    let sandbox = Sandbox::new();
    sandbox.record_deflaters_with_async_profiler("nativemem", 0);
    let output = sandbox.try_report("-i a.jfr").success();
    output.assert_one_warning("nativemem, nativemem:live");

    let [all, live] = [ALL, LIVE].map(|event| sandbox.native_stacks("a.jfr", event));
    assert_leak_found(&live, 1.0);
    assert_eq!(bytes_of(&all, "churn"), 10 * bytes_of(&live, "leak"));
    let theirs = sandbox.converted("a.jfr", "--nativemem --total");
    assert_eq!(all.total(), theirs.total());
    assert_eq!(
        all.count_ending_in(";calloc"),
        theirs.count_ending_in(";calloc_hook")
    );
    let theirs = sandbox.converted("a.jfr", "--nativemem --leak --tail 0 --total");
    assert_eq!(live.total(), theirs.total());
}

#[test]
fn async_profilers_sampled_blocks_are_weighed_up() {
    let sandbox = Sandbox::new();
    sandbox.record_deflaters_with_async_profiler("nativemem=100k", 0);
    assert_leak_found(&sandbox.native_stacks("a.jfr", LIVE), 15.0);

    sandbox.record_deflaters_with_async_profiler("nativemem=100k,nofree", 0);
    sandbox
        .try_report("-i a.jfr")
        .success()
        .assert_no_warnings();
    let all = sandbox.native_stacks("a.jfr", ALL);
    assert_near(
        all.count_with("Deflater_init"),
        12.0 * LEAKED_BYTES,
        2.0,
        "all",
    );
    let output = sandbox.try_report("-i a.jfr -e nativemem:live");
    output.says(1, &["a.jfr", "does not tell what was freed"]);
}

/// async-profiler looks at the size of its chunk once a second.
#[test]
fn async_profilers_frees_are_matched_across_chunks() {
    let sandbox = Sandbox::new();
    sandbox.record_deflaters_with_async_profiler("nativemem,chunksize=256k", 2500);
    let summary = sandbox
        .run(args![Jdk::V21.tool("jfr"), "summary a.jfr"])
        .stdout;
    assert!(number_after("Chunks: ", &summary) > 1.0, "{summary}");
    sandbox
        .try_report("-i a.jfr -e nativemem:live")
        .success()
        .assert_no_warnings();
    // async-profiler drops some events of a program that is busy while the chunk changes.
    let live = sandbox.native_stacks("a.jfr", LIVE);
    assert_near(bytes_of(&live, "leak"), LEAKED_BYTES, 15.0, "leak");
    assert!(bytes_of(&live, "hold") < bytes_of(&live, "leak") / 10);
}

#[test]
fn our_files_keep_both_events_of_async_profiler() {
    let sandbox = Sandbox::new();
    sandbox.record_deflaters_with_async_profiler("nativemem=100k", 0);
    sandbox.assert_files_keep("a.jfr", &[ALL, LIVE]);
}

#[test]
fn our_files_keep_either_event_alone() {
    let sandbox = Sandbox::new();
    sandbox.record_deflaters_with_async_profiler("nativemem=100k", 0);
    for event in [ALL, LIVE] {
        sandbox.run(args![jitprof(), "report -i a.jfr -o one.jfr -e", event]);
        let stacks = ["one.jfr", "a.jfr"].map(|file| sandbox.native_stacks(file, event));
        assert_eq!(sorted(&stacks[0]), sorted(&stacks[1]));
        sandbox.assert_files_keep("one.jfr", &[event]);
    }
}

#[test]
fn the_jdk_mission_control_and_firefox_read_native_memory() {
    let sandbox = Sandbox::new();
    sandbox.record_deflaters_with_async_profiler("nativemem=1m", 0);
    sandbox.run(args![jitprof(), "report -i a.jfr -o ours.jfr"]);
    let blocks = sandbox.count_in_summary(Jdk::V21, "a.jfr", "profiler.Malloc");

    let events = sandbox.events_by_mission_control("ours.jfr");
    let mallocs = events
        .iter()
        .filter(|event| event.root() == "profiler.Malloc");
    assert_eq!(mallocs.count() as u64, blocks);

    for jdk in [Jdk::V11, Jdk::V25] {
        let flags = "print --json --stack-depth 1 --events profiler.Malloc,profiler.Free ours.jfr";
        let printed = sandbox.run(args![jdk.tool("jfr"), flags]).stdout;
        let printed: Value = serde_json::from_str(&printed).unwrap();
        let events = printed["recording"]["events"].as_array().unwrap().iter();
        let bytes: u64 = events
            .filter_map(|event| event["values"]["size"].as_u64())
            .sum();
        assert_eq!(bytes, sandbox.native_stacks("a.jfr", ALL).total());
    }

    sandbox.run(args![
        jitprof(),
        "report -i a.jfr -e nativemem:live --thread main|Destroy -o live.json.gz"
    ]);
    let [functions] =
        sandbox.ask_firefox("live.json.gz", ["thread functions --search Deflaters.leak"]);
    let leaked = sandbox
        .native_stacks("a.jfr", LIVE)
        .count_with("Deflaters.leak");
    assert_eq!(
        functions["functions"][0]["totalSamples"], leaked,
        "{functions}"
    );
}

#[test]
fn our_files_keep_our_own_recordings() {
    for (flags, event) in [("-e nativemem", ALL), ("-e nativemem --live", LIVE)] {
        let sandbox = Sandbox::new();
        let program = format!("-Xint Deflaters {LEAKS} 0");
        sandbox.record_truth(Route::Command, Jdk::V21, flags, &program);
        let stacks = sandbox.native_stacks("perf.data", event);
        assert!(bytes_of(&stacks, "leak") > 0 && stacks.count_ending_in(";mmap") > 0);
        sandbox.assert_files_keep("perf.data", &[event]);
    }
}

/// Watches all the work of `Deflaters.java`.
fn watch_deflaters(sandbox: &Sandbox, store: &str) {
    let mut jvm = sandbox.start(args![
        java(Jdk::V21),
        "-Dgate=gate Deflaters",
        LEAKS.to_string(),
        "0"
    ]);
    let watch = sandbox.watch(args![
        "-e alloc,nativemem --every 1s",
        store,
        "-p",
        jvm.pid()
    ]);
    watch.wait_until_watching(jvm.pid());
    sandbox.write("gate", "");
    let mut stdout = BufReader::new(jvm.child.stdout.as_mut().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    watch.stop().success();
}

/// Each argument gives an event's bytes in the stacks that hold a text.
fn assert_kept_apart(of_java: impl Fn(&str) -> u64, of_native: impl Fn(&str) -> u64) {
    let (array, deflater) = ("String[]);byte[]", "Deflater_init");
    assert_near(of_native(deflater), 12.0 * LEAKED_BYTES, 20.0, "native");
    assert!(of_java(array) > 0);
    assert_eq!([of_java(deflater), of_native(array)], [0, 0]);
}

#[test]
fn a_watchs_folder_keeps_java_and_native_memory_apart() {
    let sandbox = Sandbox::new();
    watch_deflaters(&sandbox, "--to profiles");
    let [java, native] = ["alloc", ALL].map(|event| sandbox.native_stacks("profiles", event));
    assert_kept_apart(|part| java.count_with(part), |part| native.count_with(part));
    assert_eq!(sandbox.native_calls("profiles", ALL)[0]["name"], "malloc");
    sandbox.assert_files_keep("profiles", &[ALL]);
}

#[test]
fn a_store_keeps_java_and_native_memory_apart() {
    let pyroscope = [
        "alloc_in_new_tlab_bytes:bytes:space:bytes",
        "malloc_bytes:bytes::",
    ];
    let otlp = [
        "alloc_space:bytes:memory:bytes",
        "malloc_bytes:bytes:memory:",
    ];
    for (protocol, kinds) in [("pyroscope", pyroscope), ("otlp", otlp)] {
        let (sandbox, store) = (Sandbox::new(), TestStore::healthy());
        watch_deflaters(
            &sandbox,
            &format!("--protocol {protocol} --to {}", store.url),
        );
        let [java, native] = kinds.map(|kind| store.profiles(kind));
        assert_kept_apart(|part| sum_with(&java, part), |part| sum_with(&native, part));
    }
}
