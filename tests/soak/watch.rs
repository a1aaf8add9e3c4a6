//! A watch must stay the same size, whatever its JVMs and its store do.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::support::churn::{Churn, ChurnLog, SMALL_HEAP};
use crate::support::jdks::{Jdk, java};
use crate::support::process::heap_kilobytes;
use crate::support::sandbox::Sandbox;
use crate::support::store::{Answer, TestStore, assert_no_gap};
use crate::support::{number_after, sleep_ms, wait_until};
use crate::{args, scaled};

/// The most that a watch and its JVM have held in some time.
#[derive(Clone, Copy, Debug, Default)]
struct Peaks {
    watch_kilobytes: u64,
    descriptors: u64,
    folder_kilobytes: u64,
}

impl Peaks {
    fn over(time: Duration, sandbox: &Sandbox, watch: u32, jvm: u32) -> Self {
        let mut peaks = Self::default();
        let descriptors_of = |pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64;
        let kilobytes_of = |path: &Path| path.metadata().map_or(0, |file| file.len() >> 10);

        let end = Instant::now() + time;
        while Instant::now() < end {
            let in_folder = sandbox
                .profiles("")
                .iter()
                .map(|path| kilobytes_of(path))
                .sum();
            peaks = Self {
                watch_kilobytes: peaks.watch_kilobytes.max(heap_kilobytes(watch).unwrap()),
                descriptors: peaks
                    .descriptors
                    .max(descriptors_of(watch) + descriptors_of(jvm)),
                folder_kilobytes: peaks.folder_kilobytes.max(in_folder),
            };
            sleep_ms(200);
        }
        peaks
    }
}

#[test]
#[ignore = "the long form runs it, since the first minutes go to filling what is bounded"]
fn an_hour_of_class_churn_leaves_memory_descriptors_and_disk_flat() {
    let minutes: u64 =
        std::env::var("JITPROF_WATCH_MINUTES").map_or(60, |text| text.parse().unwrap());
    let third = Duration::from_secs(20 * minutes);
    let sandbox = Sandbox::new();
    let churn = Churn {
        classes: 100_000_000,
        microseconds_each: 1000,
        unload_every: 200,
        log: ChurnLog::Never,
    };
    let flags = "-Dpause=5 -XX:TieredStopAtLevel=1 -XX:CompileThresholdScaling=0.01";
    let jvm = sandbox.start(args![java(Jdk::V21), SMALL_HEAP, flags, churn]);
    let watch = sandbox.watch(args![
        "-e cpu,wall,alloc,lock --max-size 2M --to profiles -p",
        jvm.pid()
    ]);
    watch.wait_until_watching(jvm.pid());
    let [first, second, last] =
        [(); 3].map(|()| Peaks::over(third, &sandbox, watch.process.pid(), jvm.pid()));
    println!("in each third: {first:?}, {second:?}, {last:?}");
    watch.stop().success().assert_no_warnings();

    assert!(last.watch_kilobytes < first.watch_kilobytes.max(second.watch_kilobytes) * 11 / 10);
    assert!(last.descriptors <= first.descriptors + 4);
    assert!(last.folder_kilobytes <= 2048);
    let recent = sandbox.stacks("-i profiles -e cpu --from -2m --thread main");
    recent.assert_percent(90, |stack| {
        stack.contains("Churn.main(") && !stack.contains("[unknown")
    });
}

#[test]
fn nothing_is_lost_to_a_store_that_fails_for_a_while() {
    let end_of_trouble = Instant::now() + Duration::from_secs(scaled(8, 60).into());
    let store = TestStore::start(None, move |number, _| match number % 4 {
        _ if Instant::now() > end_of_trouble => Answer::Judge,
        0 => Answer::Refuse(429, "Retry-After: 2\r\n", Vec::new()),
        1 => Answer::Refuse(503, "", Vec::new()),
        2 => Answer::Reset,
        _ => Answer::Hang,
    });
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), "Watched mixed"]);
    let flags = "--protocol otlp -e cpu,lock --every 1s --to";
    let watch = sandbox.watch(args![flags, store.url, "-p", jvm.pid()]);
    watch.wait_until_watching(jvm.pid());
    let began = Instant::now();
    std::thread::sleep(end_of_trouble.saturating_duration_since(began));
    wait_until(|| !store.profiles("").is_empty());
    let watched = began.elapsed();
    let said = watch.stop().success().stderr;

    assert!(!said.contains("dropped"), "{said}");
    for kind in ["samples", "delay"] {
        let profiles = store.profiles(kind);
        assert_no_gap(&profiles);
        assert!(profiles.len() as u64 >= watched.as_secs());
    }
}

#[test]
fn memory_stays_flat_while_the_store_is_down() {
    const ALLOWANCE_KILOBYTES: u64 = 10_000;

    let store = TestStore::start(None, |_, _| Answer::Refuse(503, "", Vec::new()));
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), "Watched wide"]);
    let flags = "--every 1s --queue-size 50K --to";
    let watch = sandbox.watch(args![flags, store.url, "-p", jvm.pid()]);
    watch.wait_for("dropped so far");
    let half = Duration::from_secs(scaled(6, 150).into());
    let [first, last] =
        [(); 2].map(|()| Peaks::over(half, &sandbox, watch.process.pid(), jvm.pid()));
    println!("while the store is down: {first:?}, {last:?}");
    assert!(last.watch_kilobytes < first.watch_kilobytes * 5 / 4 + ALLOWANCE_KILOBYTES);
    let said = watch.stop().says(1, &["stored 0"]).stderr;
    assert!(number_after("refused, ", &said) >= 2.0 * half.as_secs_f64());
}
