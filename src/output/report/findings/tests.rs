//! Each rule, on both sides of its thresholds. `tests/e2e/findings.rs` has real JVMs.

use std::time::Duration;

use super::*;
use crate::base::Time;
use crate::model::{Deadlock, DeadlockedThread};

const MEGABYTE: i64 = 1 << 20;

/// Ten seconds of these JVMs.
fn view_of(jvms: Vec<JvmFacts>) -> View {
    View {
        span: Time::ORIGIN..Time::ORIGIN + Duration::from_secs(10),
        jvms,
        ..View::default()
    }
}

fn kinds(view: &View) -> Vec<&'static str> {
    findings(view).iter().map(|finding| finding.kind).collect()
}

fn kinds_with(change: impl Fn(&mut JvmFacts)) -> Vec<&'static str> {
    let mut jvm = JvmFacts::default();
    change(&mut jvm);
    kinds(&view_of(vec![jvm]))
}

fn stops(seconds: f64, longest_seconds: f64) -> Option<Stops> {
    Some(Stops {
        count: 50,
        seconds,
        longest_seconds,
    })
}

#[test]
fn pauses_count_by_their_sum_or_by_the_longest() {
    let gc = |sum, longest| kinds_with(|jvm| jvm.gc_pauses = stops(sum, longest));
    assert_eq!([gc(1.1, 0.05), gc(0.3, 0.25)], [["gc_pauses"]; 2]);
    assert!(gc(0.9, 0.15).is_empty());

    let slow = |sum, longest| kinds_with(|jvm| jvm.time_to_safepoint = stops(sum, longest));
    assert_eq!(
        [slow(0.6, 0.02), slow(0.2, 0.15)],
        [["time_to_safepoint"]; 2]
    );
    assert!(slow(0.4, 0.09).is_empty());
}

#[test]
fn a_safepoint_is_found_only_for_time_that_has_no_other_finding() {
    let with_gc = |gc_pauses| {
        kinds_with(|jvm| (jvm.safepoints, jvm.gc_pauses) = (stops(2.0, 0.1), gc_pauses))
    };
    assert_eq!(with_gc(stops(1.9, 0.1)), ["gc_pauses"]);
    // Each of 50 pauses may take 5 ms to leave.
    assert!(with_gc(stops(0.9, 0.1)).is_empty());
    assert_eq!(
        [with_gc(stops(0.1, 0.1)), with_gc(None)],
        [["safepoints"]; 2]
    );
}

#[test]
fn the_pause_that_ends_a_recording_of_live_objects_is_no_finding() {
    let of_live = |sum| {
        let mut view = view_of(vec![JvmFacts {
            gc_pauses: stops(sum, 3.0),
            ..JvmFacts::default()
        }]);
        view.events.push(JavaMetric::Live.event());
        kinds(&view)
    };
    assert!(of_live(3.5).is_empty());
    assert_eq!(of_live(4.5), ["gc_pauses"]);
}

#[test]
fn throttling_is_told_once_for_the_jvm_that_has_it_worst() {
    let throttled = |(pid, seconds)| JvmFacts {
        pid,
        throttled_seconds: Some(seconds),
        ..JvmFacts::default()
    };
    let view = view_of([(1, 0.6), (2, 4.0), (3, 0.7)].map(throttled).into());
    let found = Vec::from_iter(findings(&view).into_iter().map(|it| (it.kind, it.pid)));
    assert_eq!(found, [("throttling", Some(2))]);
    assert!(kinds(&view_of(vec![throttled((1, 0.4))])).is_empty());
}

#[test]
fn native_memory_must_be_resident_and_much_of_the_process() {
    let with = |resident: i64, growth: i64, unfreed_resident: Option<i64>, kept: i64| {
        kinds_with(|jvm| {
            jvm.memory = Some(MemoryGrowth {
                resident_bytes: vec![(resident * MEGABYTE) as u64],
                growth_bytes: growth * MEGABYTE,
                unfreed_bytes: 900 * MEGABYTE,
                unfreed_resident_bytes: unfreed_resident.map(|size| size * MEGABYTE),
                kept_by_allocator_bytes: Some(kept * MEGABYTE),
                ..MemoryGrowth::default()
            });
        })
    };
    assert_eq!(with(500, 100, Some(100), -100), ["native_memory"]);
    assert_eq!(with(500, 100, None, 0), ["native_memory"]);
    assert_eq!(with(500, 100, Some(0), 100), ["kept_by_malloc"]);
    assert!(with(500, 100, Some(50), 50).is_empty());
    assert!(with(500, 10, None, 0).is_empty());
    assert!(with(5000, 200, Some(100), 100).is_empty());
}

#[test]
fn the_command_reads_the_same_input_or_records_a_jvm_that_runs() {
    let mut view = view_of(vec![JvmFacts {
        pid: 7,
        gc_pauses: stops(5.0, 1.0),
        ..JvmFacts::default()
    }]);
    let command = |view: &View| findings(view).remove(0).command;
    assert_eq!(command(&view), None);

    view.input.flags = Some(vec!["-i".to_owned(), "my $run".to_owned()]);
    assert_eq!(
        command(&view).unwrap(),
        "jitprof report -i 'my $run' -o overview.html"
    );
    view.input.running_jvms.push(7);
    assert!(
        command(&view)
            .unwrap()
            .starts_with("jitprof record -p 7 -d 10s -e alloc")
    );
    view.jvms[0].version = Some("8u472".to_owned());
    assert!(command(&view).unwrap().contains("-e cpu"));
    view.jvms[0].version = None;
    view.events.push(JavaMetric::Alloc.event());
    view.jvms.push(JvmFacts::default());
    assert!(
        command(&view)
            .unwrap()
            .contains("'my $run' --pid 7 -e alloc")
    );
}

#[test]
fn a_deadlock_comes_first() {
    let thread = DeadlockedThread {
        name: "a".to_owned(),
        lock: "Lock".to_owned(),
        stack: Vec::new(),
    };
    let found = kinds_with(|jvm| {
        jvm.gc_pauses = stops(5.0, 1.0);
        jvm.deadlocks = vec![Deadlock {
            threads: vec![thread.clone(); 2],
        }];
    });
    assert_eq!(found, ["deadlock", "gc_pauses"]);
}
