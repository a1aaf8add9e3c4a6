//! JVMs that come, go, crash and meddle while they are watched.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{TO_FOLDER, WORK, start_worker};
use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::{agent_threads, child_of, let_run_for_ms, mappings};
use crate::support::programs::UNTIL_KILLED;
use crate::support::sandbox::{AS_ORDINARY_USER, Sandbox};
use crate::support::words::one_word;
use crate::support::{ROOT, jitprof, tool, wait_until};

/// Each JVM starts its work once it is watched. One exits, one is killed, one is in a container of
/// its own, and one refuses our agent.
const COMINGS_AND_GOINGS: &str = r#"
    jitprof=$1; shift
    await() { until grep -q "$1" watch.log; do sleep 0.05; done; }
    start() { name=$1; shift; env OTEL_SERVICE_NAME=$name "$@" >$name.out & }
    work() { await "watching.*($1)"; touch $1.gate; until grep -q cpu $1.out; do sleep 0.05; done; }

    start early "$@" -Dgate=early.gate Watched work 500; early=$!
    "$jitprof" watch --all-jvms --every 1s --to profiles 2>watch.log & watch=$!
    work early; kill $early; await "(early) has ended"
    start killed "$@" -Dgate=killed.gate Watched work 500; killed=$!
    work killed; sleep 0.5; kill -9 $killed; await "(killed) has ended"
    start killed "$@" -Dgate=never Watched work 0; await "watching JVM $! "
    start closed "$@" -XX:+DisableAttachMechanism -Dgate=never Watched work 0
    start boxed unshare --pid --fork --mount-proc "$@" -Dgate=boxed.gate Watched work 500
    work boxed; await "watching.*(closed)"
    kill $watch; wait $watch
"#;

#[test]
fn each_jvm_has_its_profiles_however_it_starts_and_ends() {
    let sandbox = Sandbox::new();
    let namespace = "unshare --pid --fork --mount-proc --kill-child bash -c";
    sandbox.run(args![
        namespace,
        one_word(COMINGS_AND_GOINGS),
        "-",
        jitprof(),
        java(Jdk::usual())
    ]);
    let log = sandbox.read("watch.log");
    assert!(!log.contains("warning"), "{log}");
    assert_eq!(log.matches("DisableAttachMechanism").count(), 1, "{log}");
    for service in ["early", "killed", "boxed"] {
        let stacks = sandbox.stacks(&format!("-i profiles --service {service}"));
        assert!(stacks.count_with(WORK) >= 45, "{service}: {stacks:#?}");
    }
    let tags = args![tool("pprof"), "-tags", sandbox.profiles("_boxed_")];
    assert!(sandbox.run(tags).stdout.contains("container"));
    let merged = sandbox.try_run(args![jitprof(), "report -i profiles"]);
    merged.says(0, &["boxed, ", "early, killed", "--service"]);
}

#[test]
fn the_capabilities_of_the_systemd_unit_are_enough() {
    let unit = fs::read_to_string(format!("{ROOT}/packaging/jitprof-watch.service")).unwrap();
    let mut lines = unit.lines();
    let listed = lines
        .find_map(|line| line.strip_prefix("CapabilityBoundingSet="))
        .unwrap();
    let capabilities = listed.replace("CAP_", "+").replace(' ', ",").to_lowercase();
    let tool = args![
        "setpriv --no-new-privs --bounding-set",
        format!("-all,{capabilities}"),
        jitprof()
    ];

    let sandbox = Sandbox::for_ordinary_user();
    let container = "unshare --pid --fork --kill-child --mount-proc sh -c";
    let script = one_word(r#"mount -t tmpfs none /tmp && exec "$@""#);
    let program = "java -cp java-tests Watched mixed";
    // The container's /tmp hides the sandbox, so the JVM gets a copy of its classes in there.
    let copy = one_word(r#"cp -r java-tests /tmp && cd /tmp && exec "$@""#);
    let unshare = sandbox.start(args![
        container,
        script,
        "-",
        AS_ORDINARY_USER,
        "sh -c",
        copy,
        "-",
        program
    ]);
    let flags = args![
        TO_FOLDER,
        "-F 499 -e cpu,wall,alloc,lock -d 3s -p",
        child_of(unshare.pid())
    ];
    let output = sandbox.watch_with(tool, flags).wait().success();
    assert_eq!(output.stderr.lines().count(), 2, "{output:?}");
    for event in ["cpu", "wall", "alloc", "lock"] {
        let stacks = sandbox.stacks(&format!("-i profiles -e {event} --kinds"));
        assert!(stacks.count_with("Watched.contend") > 0, "{event}");
        // The JVM's `SpinPause` is written in assembly, and its symbol has no size.
        stacks.assert_percent(90, |stack| {
            !stack.contains("[kernel]") && !stack.contains("[libjvm.so]")
        });
    }
}

#[test]
fn names_are_equal_across_jvms() {
    let sandbox = Sandbox::new();
    let names = |jdk| {
        let jvm = sandbox.start(args![java(jdk), "Watched mixed"]);
        let flags = args![TO_FOLDER, "-e wall -d 2s -p", jvm.pid()];
        sandbox.watch(flags).wait().success();
        let stacks = sandbox.stacks(&format!("-i profiles --pid {}", jvm.pid()));
        let lambdas = stacks.frames().filter(|frame| frame.contains("$$Lambda"));
        lambdas.map(String::from).collect::<BTreeSet<_>>()
    };
    let first = names(Jdk::V11);
    assert_eq!(first.len(), 2, "{first:?}");
    assert_eq!(names(Jdk::V25), first);
}

#[test]
fn a_crash_keeps_the_agent_from_that_program_and_from_no_other() {
    let sandbox = Sandbox::new();
    let start = |service: &str, flags: &str| {
        let flags = args![format!("-Dotel.service.name={service}"), flags];
        sandbox.start(args![
            java(Jdk::usual()),
            "-XX:-CreateCoredumpOnCrash",
            flags,
            "Watched$Doomed"
        ])
    };
    fs::create_dir(sandbox.path("reports")).unwrap();

    let watch = sandbox.watch(args![TO_FOLDER, "-p Watched$Doomed"]);
    let first = start("shop", "-Dgate=gate -XX:ErrorFile=reports/crash-%p.txt");
    watch.wait_until_watching(first.pid());
    sandbox.write("gate", "");
    watch.wait_for(&format!(
        "has crashed, and its report is {}",
        sandbox.path("reports").display()
    ));

    let second = start("shop", "-Dgate=never");
    let other = start("bank", "-Dgate=never");
    let elsewhere = args![
        "env -C reports",
        java(Jdk::usual()),
        "-Dotel.service.name=shop -Dgate=never Watched$Doomed"
    ];
    let namesake = sandbox.start(elsewhere);
    watch.wait_for("its program has lately crashed with the agent");
    for (jvm, has_agent) in [(&second, false), (&other, true), (&namesake, true)] {
        watch.wait_until_watching(jvm.pid());
        assert_eq!(
            mappings(jvm.pid()).contains("libjitprof"),
            has_agent,
            "{}",
            watch.log()
        );
    }
    watch.stop().success();
    assert!(
        !sandbox
            .profiles(&format!("_shop_{}_", first.pid()))
            .is_empty()
    );
}

#[test]
fn a_watch_of_pids_ends_with_them_and_a_killed_one_leaves_nothing() {
    let sandbox = Sandbox::new();
    let jvm = start_worker(&sandbox, Jdk::V11, 0);
    let killed = sandbox.watch(args![TO_FOLDER, "-p", jvm.pid()]);
    killed.wait_until_watching(jvm.pid());
    drop(killed);
    wait_until(|| agent_threads(jvm.pid()).is_empty());

    let watch = sandbox.watch(args![TO_FOLDER, "-p", jvm.pid()]);
    watch.wait_until_watching(jvm.pid());
    drop(jvm);
    watch.wait().says(0, &["has ended"]);
    assert!(sandbox.find(".dump").is_empty());
}

#[test]
fn a_library_that_is_cut_cannot_end_a_watch() {
    let sandbox = Sandbox::new();
    let natives = sandbox.native("natives");
    // A smaller file is never mapped.
    fs::File::options()
        .write(true)
        .open(&natives)
        .unwrap()
        .set_len(1 << 20)
        .unwrap();
    let healthy = sandbox.start(args![java(Jdk::V21), "Watched work", UNTIL_KILLED]);
    let user = sandbox.start(args![java(Jdk::V21), "Watched native", natives]);
    let pids = [&healthy, &user].map(|jvm| jvm.pid().to_string()).to_vec();
    let watch = sandbox.watch(args![TO_FOLDER, "-p", pids]);
    wait_until(|| watch.log().matches("watching").count() == 2);
    let_run_for_ms(user.pid(), 1000);
    wait_until(|| sandbox.profiles(&format!("_{}_", user.pid())).len() >= 2);
    assert!(!mappings(watch.process.pid()).contains(&*sandbox.path("").to_string_lossy()));

    fs::write(&natives, "").unwrap();
    let so_far = sandbox.profiles("").len();
    wait_until(|| sandbox.profiles("").len() > so_far + 1);
    watch.stop().success();

    let of_healthy = sandbox.stacks(&format!("-i profiles --pid {}", healthy.pid()));
    of_healthy.assert_percent(90, |stack| stack.contains(WORK));
    let of_user = sandbox.stacks(&format!("-i profiles --pid {}", user.pid()));
    assert!(of_user.count_with("Java_Natives_") > 0, "{of_user:#?}");
}

#[test]
fn equal_libraries_share_one_copy() {
    let sandbox = Sandbox::new();
    let library = fs::read(sandbox.native("natives")).unwrap();
    let jvms = ["one.so", "other.so"].map(|name| {
        let path = sandbox.write(name, &library);
        sandbox.start(args![java(Jdk::V21), "Watched native", path])
    });
    let watch = sandbox.watch(args![TO_FOLDER, "-p", jvms[0].pid(), jvms[1].pid()]);
    for jvm in &jvms {
        wait_until(|| sandbox.profiles(&format!("_{}_", jvm.pid())).len() >= 3);
    }

    let open_files = fs::read_dir(format!("/proc/{}/fd", watch.process.pid())).unwrap();
    let copies: BTreeSet<_> = open_files
        .filter_map(|entry| fs::metadata(entry.ok()?.path()).ok())
        .filter(|file| file.len() == library.len() as u64)
        .map(|file| file.ino())
        .collect();
    assert_eq!(copies.len(), 1);
    watch.stop().success();
    for jvm in &jvms {
        let stacks = sandbox.stacks(&format!("-i profiles --pid {}", jvm.pid()));
        assert!(stacks.count_with("Java_Natives_") > 0, "{stacks:#?}");
    }
}

#[test]
fn a_jvm_that_is_too_large_for_the_direct_sampler_gets_the_timer() {
    let sandbox = Sandbox::new();
    let start =
        |flags: &str| sandbox.start(args![java(Jdk::V21), flags, "Watched work", UNTIL_KILLED]);
    let small = start("-XX:ActiveProcessorCount=1");
    let large = [
        start("-Dsleepers=1000"),
        start("-Dsleepers=1000 -Dvirtual=true"),
    ];
    // The limit leaves room for 40 threads on each processor.
    let limit = 256 + 80 * std::thread::available_parallelism().unwrap().get().min(12);
    let tool = args!["prlimit", format!("--nofile={limit}"), jitprof()];
    let watch = sandbox.watch_with(
        tool,
        args![TO_FOLDER, "-p", small.pid(), large[0].pid(), large[1].pid()],
    );
    let jvms = [&small, &large[0], &large[1]];
    wait_until(|| {
        jvms.iter()
            .all(|jvm| sandbox.profiles(&format!("_{}_", jvm.pid())).len() >= 2)
    });
    let log = watch.stop().success().stderr;
    for jvm in &large {
        assert!(
            log.contains(&format!("JVM {} (Watched) gets the timer", jvm.pid())),
            "{log}"
        );
    }
    for jvm in jvms {
        let stacks = sandbox.stacks(&format!("-i profiles --pid {}", jvm.pid()));
        stacks.assert_percent(50, |stack| stack.contains(WORK));
    }
}
