//! JVMs that try to harm the command that reads them, or the profiles of others.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use super::{TO_FOLDER, WORK};
use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::{child_of, let_run_for_ms, perf_map_path, signal, status_field};
use crate::support::programs::UNTIL_KILLED;
use crate::support::sandbox::{AS_ORDINARY_USER, Sandbox};
use crate::support::store::{TestStore, assert_no_gap, sum_with};
use crate::support::{jitprof, wait_until};

fn peak_megabytes(pid: u32) -> u64 {
    status_field(pid, "VmHWM").unwrap().parse::<u64>().unwrap() >> 10
}

/// The machine code of the lease's stand-in is for x86-64.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_real_jvm_loses_no_period_beside_hostile_ones() {
    let (sandbox, store) = (Sandbox::new(), TestStore::healthy());
    let library = sandbox.native("hostile");
    let start = |way: &str| {
        sandbox.start(args![
            java(Jdk::V21),
            "-Xbatch -Xmx32m Hostile",
            library,
            way
        ])
    };
    let parents = ["scribble", "lease", "map"].map(start);
    let (flooding, stopped) = (
        start("flood"),
        sandbox.start(args![java(Jdk::V21), "Watched idle"]),
    );
    let real = sandbox.start(args![java(Jdk::V21), "Watched work", UNTIL_KILLED]);
    let stand_ins = parents.iter().map(|parent| child_of(parent.pid()));
    let pids: Vec<_> = stand_ins
        .chain([&flooding, &stopped, &real].map(|jvm| jvm.pid()))
        .collect();

    let flags = args![
        "--every 1s --to",
        store.url,
        "-p",
        Vec::from_iter(pids.iter().map(u32::to_string))
    ];
    let watch = sandbox.watch(flags);
    pids.iter().for_each(|&pid| watch.wait_until_watching(pid));
    signal(stopped.pid(), "STOP");
    watch.wait_for(&format!("skipping JVM {} ", flooding.pid()));
    let of_real = || {
        let mut profiles = store.profiles("cpu");
        profiles.retain(|profile| profile.labels["pid"] == real.pid().to_string());
        profiles
    };
    let so_far = of_real().len();
    wait_until(|| of_real().len() > so_far + 2);

    let (profiles, peak) = (of_real(), peak_megabytes(watch.process.pid()));
    let log = watch.stop().success().stderr;
    assert!(peak < 500 && log.lines().count() < 30, "{peak} MB: {log}");
    assert_no_gap(&profiles);
    for profile in profiles.chunks(1) {
        assert!(sum_with(profile, WORK) > 0, "{log} {profile:?}");
    }
}

#[test]
fn a_library_takes_no_disk_for_what_its_headers_do_not_refer_to() {
    let sandbox = Sandbox::new();
    let natives = sandbox.native("natives");
    fs::File::options()
        .write(true)
        .open(&natives)
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    let jvm = sandbox.start(args![java(Jdk::V21), "Watched native", natives]);
    let watch = sandbox.watch(args![TO_FOLDER, "-p", jvm.pid()]);
    wait_until(|| sandbox.profiles("").len() >= 2);

    let open_files = fs::read_dir(format!("/proc/{}/fd", watch.process.pid())).unwrap();
    let sizes = open_files.filter_map(|entry| Some(fs::metadata(entry.ok()?.path()).ok()?.len()));
    assert!(sizes.sum::<u64>() < 200 << 20);
    watch.stop().success().assert_no_warnings();
    assert!(
        sandbox
            .stacks("-i profiles")
            .count_with("Java_Natives_spin")
            > 0
    );
}

#[test]
fn debug_information_that_would_not_fit_in_memory_is_left_out() {
    let sandbox = Sandbox::new();
    let natives = sandbox.native("natives");
    sandbox.run(args!["truncate -s 100M zeros"]);
    sandbox.run(args!["objcopy --add-section .debug_info=zeros", natives]);
    sandbox.run(args!["objcopy --compress-debug-sections", natives]);
    let jvm = sandbox.start(args![java(Jdk::V21), "Watched native", natives]);
    let watch = sandbox.watch(args![TO_FOLDER, "-p", jvm.pid()]);
    wait_until(|| sandbox.profiles("").len() >= 2);
    assert!(peak_megabytes(watch.process.pid()) < 100);
    watch.stop().success().assert_no_warnings();
    sandbox.stacks("-i profiles").assert_percent(50, |stack| {
        stack.contains("Natives.spin(") && stack.contains("Java_Natives_spin")
    });
}

#[test]
fn a_library_that_would_not_fit_on_the_disk_costs_only_its_own_frames() {
    let sandbox = Sandbox::new();
    let natives = sandbox.native("natives");
    let mut bytes = fs::read(&natives).unwrap();
    // The size of the last section but one, which the loader does not read.
    let size = bytes.len() - 2 * 64 + 32;
    bytes[size..size + 8].copy_from_slice(&(2u64 << 30).to_le_bytes());
    fs::write(&natives, bytes).unwrap();
    sandbox.run(args!["truncate -s 3G", natives]);
    let jvm = sandbox.start(args![java(Jdk::V21), "Watched native", natives]);
    let watch = sandbox.watch(args![TO_FOLDER, "-d 2s -p", jvm.pid()]);
    watch
        .wait()
        .success()
        .assert_one_warning("natives.so has no names");
    sandbox
        .stacks("-i profiles")
        .assert_percent(50, |stack| stack.contains("Watched.main("));
}

#[test]
fn the_holes_in_another_users_dump_take_none_of_our_disk_or_memory() {
    let sandbox = Sandbox::for_ordinary_user();
    let jvm = sandbox.start(args![
        AS_ORDINARY_USER,
        "java -cp java-tests Watched work",
        UNTIL_KILLED
    ]);
    let cap = "prlimit --data=1073741824";
    let record = args![
        cap,
        jitprof(),
        "record --sampler perf -d 2s -o a.txt -p",
        jvm.pid()
    ];
    let said = std::thread::scope(|scope| {
        let recording = scope.spawn(|| sandbox.run(record));
        let is_dump = |path: &std::path::PathBuf| path.extension().is_some_and(|end| end == "dump");
        let dump = || {
            let descriptors = fs::read_dir(format!("/proc/{}/fd", jvm.pid())).unwrap();
            descriptors
                .filter_map(|entry| entry.ok()?.path().read_link().ok())
                .find(is_dump)
        };
        wait_until(|| dump().is_some());
        let_run_for_ms(jvm.pid(), 200);
        fs::File::options()
            .write(true)
            .open(dump().unwrap())
            .unwrap()
            .set_len(3 << 30)
            .unwrap();
        recording.join().unwrap()
    });
    let blocks = sandbox
        .find(".dump")
        .into_iter()
        .map(|dump| dump.metadata().unwrap().blocks());
    assert!(512 * blocks.sum::<u64>() < 50 << 20, "{said:?}");
    assert!(sandbox.read("a.txt").contains("samples"));
}

#[test]
fn a_perf_map_of_another_user_names_nothing() {
    let sandbox = Sandbox::for_ordinary_user();
    let jvm = sandbox.start(args![java(Jdk::V17), "Watched work", UNTIL_KILLED]);
    sandbox.run(args![
        "perf record -q -o perf.data -e cpu-clock --no-bpf-event -p",
        jvm.pid(),
        "-- sleep 0.5"
    ]);
    let map = perf_map_path(jvm.pid());
    fs::write(&map, "1000 7fffffffe000 planted\n").unwrap();
    let while_ours = sandbox.stacks("").count_with("planted");
    chown(&map, Some(12345), None).unwrap();
    let while_anothers = sandbox.stacks("").count_with("planted");
    fs::remove_file(map).unwrap();
    assert!(
        while_ours > 0 && while_anothers == 0,
        "{while_ours} {while_anothers}"
    );
}
