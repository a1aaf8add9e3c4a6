//! Watching into a folder, and reading that.

use std::fs;

use super::{TO_FOLDER, WORK, let_work, start_worker};
use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::{agent_threads, cpu_time};
use crate::support::programs::UNTIL_KILLED;
use crate::support::sandbox::Sandbox;
use crate::support::store::push::profiles_in_pprof;
use crate::support::store::{StoredProfile, assert_no_gap, sum_with};
use crate::support::truth::assert_near;
use crate::support::words::one_word;
use crate::support::{jitprof, number_after, tool, wait_until};

fn cpu_profiles(sandbox: &Sandbox) -> Vec<StoredProfile> {
    let files = sandbox
        .profiles("_cpu")
        .into_iter()
        .map(|path| fs::read(path).unwrap());
    files
        .map(|bytes| profiles_in_pprof(&bytes).remove(1))
        .collect()
}

#[test]
fn the_periods_add_up_to_the_programs_cpu_time() {
    for (jdk, sampler) in [(Jdk::V8, "direct"), (Jdk::V17, "timer"), (Jdk::V25, "auto")] {
        let sandbox = Sandbox::new();
        let mut jvm = start_worker(&sandbox, jdk, 2500);
        let watch = sandbox.watch(args![TO_FOLDER, "--sampler", sampler, "-p", jvm.pid()]);
        watch.wait_until_watching(jvm.pid());
        let (cpu_before, start) = (cpu_time(jvm.pid()), std::time::Instant::now());
        let truth = let_work(&sandbox, &mut jvm);
        let used = cpu_time(jvm.pid()) - cpu_before;
        watch.stop().says(0, &["stored"]).assert_no_warnings();
        wait_until(|| agent_threads(jvm.pid()).is_empty());

        let profiles = cpu_profiles(&sandbox);
        assert!(profiles.len() >= 3);
        assert_no_gap(&profiles);
        // The kernel's clock goes on while a hypervisor has the processor, and CPU time does not.
        let found = sum_with(&profiles, WORK) as f64;
        let most = start.elapsed().as_nanos() as f64;
        assert!(
            (0.95 * truth..most).contains(&found),
            "{sampler}: {found}, {truth}, {used:?}"
        );
        let whole = sum_with(&profiles, "Watched.main(java.lang.String[]);Watched.work(");
        assert_near(whole, found, 2.0, sampler);

        let pprof = args![tool("pprof"), "-top -cum -unit ms", sandbox.profiles("")];
        let top = sandbox.run(pprof).stdout;
        let total = 1e6 * number_after("% of ", &top);
        assert_near(sum_with(&profiles, ""), total, 0.1, &top);
        assert_near(
            sandbox.stacks("-i profiles").count_with(WORK),
            found * 99e-9,
            1.0,
            sampler,
        );
    }
}

/// Returns the date at which its work began. The periods before that are idle.
fn watch_idle_then_busy(sandbox: &Sandbox) -> String {
    let mut jvm = start_worker(sandbox, Jdk::V21, 1500);
    let flags = "-F 499 -e cpu,wall --label service.name=shop --label zone=a";
    let watch = sandbox.watch(args![TO_FOLDER, flags, "-p", jvm.pid()]);
    wait_until(|| sandbox.profiles("_cpu").len() >= 2);
    let last_idle = cpu_profiles(sandbox).pop().unwrap();
    let_work(sandbox, &mut jvm);
    watch.stop().success();
    let date = jiff::Timestamp::from_nanosecond((last_idle.start + last_idle.duration / 2).into());
    date.unwrap().to_string()
}

#[test]
fn report_diff_and_check_read_a_folder_over_a_time() {
    let sandbox = Sandbox::new();
    let began = watch_idle_then_busy(&sandbox);
    let busy = sandbox.stacks(&format!("-i profiles --from {began}"));
    assert!(busy.count_with(WORK) > 700);
    assert_eq!(
        sandbox.stacks("-i profiles --from -1h").count_with(WORK),
        busy.count_with(WORK)
    );
    let idle = sandbox.stacks(&format!("-i profiles -e wall -t --to {began}"));
    assert_eq!(idle.count_with(WORK), 0);
    assert!(
        idle.count(|stack| stack.starts_with("[main") && stack.ends_with("[sleeping]")) > 1_000_000
    );

    let kinds = sandbox.stacks("-i profiles --service shop --java --kinds --names short");
    assert!(
        kinds.count(|stack| stack.starts_with("Watched.main_[0];")) > 700,
        "{kinds:#?}"
    );
    let diff = args![
        jitprof(),
        "diff --absolute -e wall profiles profiles --baseline-to",
        began
    ];
    assert!(
        sandbox
            .run(args![diff, "--from", began])
            .stdout
            .contains("Script.spin")
    );
    let check = |limit: &str| sandbox.try_run(args![jitprof(), "check -i profiles --max", limit]);
    assert_eq!(check("Watched.work=10%").code, Some(3));
    assert_eq!(check("Watched.work=30s").code, Some(0));
    sandbox.run(args![jitprof(), "report -i profiles -o a.html"]);

    let report = |flags: &str| sandbox.try_run(args![jitprof(), "report -i profiles", flags]);
    report("--service other").says(1, &["no service 'other'", "Choose from: shop"]);
    report("--to 2020-01-01").says(1, &["none of its periods", "The first begins at 20"]);
    let first = &sandbox.profiles("_cpu")[0];
    fs::write(first, &fs::read(first).unwrap()[..40]).unwrap();
    report("").says(0, &["1 of its files are left out", "_shop_"]);
    sandbox
        .try_run(args![jitprof(), "report -i", first.clone()])
        .says(1, &["cannot unpack it"]);
}

#[test]
fn a_pprof_reads_as_the_recording_that_it_was_made_of() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jitprof(),
        "record -o a.pb.gz --",
        java(Jdk::usual()),
        "Watched work 600"
    ]);
    let sorted = |flags: &str| {
        let stacks = sandbox.stacks(flags);
        let mut lines: Vec<_> = stacks
            .iter()
            .map(|stack| (stack.text(), stack.count))
            .collect();
        lines.sort();
        lines
    };
    assert_eq!(sorted("--kinds -i a.pb.gz"), sorted("--kinds"));
    sandbox.run(args![
        jitprof(),
        "check --baseline a.pb.gz --max-growth 50%"
    ]);

    // Go's pprof writes the file anew, in its own way.
    sandbox.run(args![tool("pprof"), "-proto -output go.pb.gz a.pb.gz"]);
    assert_eq!(sorted("-i go.pb.gz"), sorted(""));
}

#[test]
fn old_profiles_make_way_and_other_files_stay() {
    let sandbox = Sandbox::new();
    let jvm = start_worker(&sandbox, Jdk::V21, 0);
    let old = sandbox.write("profiles/2020-01-01T00-00-00.000Z_a_1_cpu.pb.gz", "old");
    let others = sandbox.write("profiles/2020-01-01.pb.gz", vec![0; 100_000]);
    let flags = "-e cpu,wall,alloc,lock --max-size 20K -d 3s";
    let output = sandbox
        .watch(args![TO_FOLDER, flags, "-p", jvm.pid()])
        .wait()
        .success();
    assert!(number_after("stored ", &output.stderr) >= 8.0);
    assert!(!old.exists() && others.exists());
    assert!((3..=5).contains(&sandbox.profiles("_Watched_").len()));
}

#[test]
fn a_wrong_call_is_refused_before_any_jvm_is_touched() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    sandbox.write("token", "Bearer hush");
    for (flags, code, part) in [
        ("--to profiles", 2, "--all-jvms"),
        ("-p Absent --to localhost:4040", 2, "http://"),
        ("-p Absent --to profiles --tenant a", 2, "http://"),
        ("-p Absent --to ftp://127.0.0.1", 2, "http://host:4040"),
        (
            "-p Absent --to http://me:hush@127.0.0.1:1",
            2,
            "JITPROF_BASIC_AUTH",
        ),
        (
            "-p Absent --to http://127.0.0.1:1 --max-age 1d",
            2,
            "for a folder",
        ),
        ("-p Absent --to profiles --label a-b=c", 2, "only letters"),
        ("-p Absent --to profiles --every 10ms", 2, "from 1s"),
        ("-p Absent --to file", 1, "cannot write in file"),
        (
            "-p Absent --to http://127.0.0.1:1 --bearer-token-file token",
            1,
            "without the word",
        ),
        (
            "-p Absent --to http://127.0.0.1:1 --basic-auth-file token",
            1,
            "USER:PASSWORD",
        ),
        ("-p Absent --to profiles -d 100ms", 1, "no JVM was watched"),
        ("-p 4194303 --to profiles", 1, "no process 4194303"),
    ] {
        let output = sandbox
            .try_run(args![jitprof(), "watch", flags])
            .says(code, &[part]);
        assert!(!output.stderr.contains("hush"), "{flags}");
    }
}

#[test]
fn a_report_of_a_folder_tells_the_time_of_day() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), "Watched work", UNTIL_KILLED]);
    sandbox
        .watch(args![TO_FOLDER, "-d 3s -p", jvm.pid()])
        .wait()
        .success();
    let first = sandbox.profiles("").remove(0);
    let name = first.file_name().unwrap().to_str().unwrap();
    let (day, time) = (&name[..10], name[11..19].replace('-', ":"));
    let local = sandbox
        .run(args![
            "env TZ=IST-5:30 date",
            one_word("+%F %T"),
            "-d",
            format!("{day}T{time}Z")
        ])
        .stdout;
    for output in ["a.txt", "a.json", "a.html"] {
        sandbox.run(args![
            "env TZ=IST-5:30",
            jitprof(),
            "report -i profiles -o",
            output
        ]);
    }
    let (text, json) = (sandbox.read("a.txt"), sandbox.read("a.json"));
    assert!(
        text.contains(&format!("from {} to ", local.trim())) && text.contains(" IST\n"),
        "{text}"
    );
    assert!(
        json.contains(&local.trim().replace(' ', "T")) && json.contains("+05:30"),
        "{json}"
    );
    assert!(
        sandbox
            .read("a.html")
            .contains(r#""zone":"IST"},"periods":[{"bucket":0,"#)
    );
}
