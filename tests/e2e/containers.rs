//! Attaching to JVMs that run in containers, as other users.

use std::fs;

use crate::support::churn::{Churn, ChurnLog, SMALL_CODE_CACHE};
use crate::support::commands::SAMPLERS;
use crate::support::jdks::{Jdk, java};
use crate::support::process::{Running, child_of, heap_kilobytes, mappings, status_field};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED, classes};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, number_after, wait_until};
use crate::{args, on_every_jdk};

on_every_jdk!(
    a_container_is_profiled_from_the_host,
    cycles_leave_nothing_behind
);

/// A JVM with its own pids, mounts, `/tmp` and user, a read-only root, no home, and a JDK at a path
/// that the host lacks.
struct Container {
    /// The container ends with this process.
    unshare: Running,
    /// The JVM's pid on the host.
    pid: u32,
}

impl Container {
    /// `setup` is shell commands that run as root, once the mounts are made.
    fn start(sandbox: &Sandbox, jdk: Jdk, setup: &str, program: Vec<String>) -> Self {
        let script = format!(
            r#"set -e
            mount -t tmpfs none /mnt
            mkdir /mnt/jdk /mnt/classes
            mount --bind $1 /mnt/jdk
            mount --bind $2 /mnt/classes
            ln -s $1/.. /mnt/lib
            cd /
            mount -t tmpfs none /tmp
            {setup}
            mount -o remount,bind,ro /
            shift 2
            exec setpriv --reuid 1234 --regid 1234 --clear-groups --pdeathsig KILL \
                env -i /mnt/jdk/bin/java -cp /mnt/classes "$@""#
        );
        let shell = args!["unshare --pid --kill-child --mount-proc sh -c", script, "-"];
        let home = jdk.home().canonicalize().unwrap();
        let unshare = sandbox.start(args![shell, home, classes(), program]);
        let pid = child_of(unshare.pid());
        Self { unshare, pid }
    }

    /// Asserts that the container's `/tmp` holds only what the JVM itself puts there.
    #[track_caller]
    fn assert_tmp_is_clean(&self) {
        for entry in fs::read_dir(format!("/proc/{}/root/tmp", self.pid)).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let is_the_jvms = name.starts_with("hsperfdata") || name.starts_with(".java_pid");
            assert!(is_the_jvms, "{name} was left in /tmp");
        }
    }
}

fn a_container_is_profiled_from_the_host(jdk: Jdk) {
    for sampler in SAMPLERS {
        check_container(jdk, sampler);
    }
}

fn check_container(jdk: Jdk, sampler: &str) {
    let sandbox = Sandbox::new();
    let container = Container::start(&sandbox, jdk, "", args![HOT, UNTIL_KILLED]);
    let pid = container.pid;
    sandbox
        .run(args![
            jitprof(),
            "record -d 600ms -F 999 --sampler",
            sampler,
            "-p",
            pid
        ])
        .says(0, &["wrote profile.html"]);
    container.assert_tmp_is_clean();
    sandbox.detach(pid).says(0, &["was not recording"]);
    drop(container);
    wait_until(|| status_field(pid, "Pid").is_none());

    // The container's files are gone now, so the names can come only from what was kept.
    let main = "demo.Hot.main(java.lang.String[])";
    let stacks = sandbox.stacks("");
    let spinning = stacks.count_with(SPIN);
    let whole = stacks.count_with(&format!(
        "JavaCalls::call_helper;call_stub;{main};demo.Hot.outer(int)"
    ));
    assert!(spinning > 50, "{stacks:#?}");
    assert!(whole * 100 >= spinning * 99, "{stacks:#?}");

    if sampler != "perf" {
        assert!(sandbox.stacks("--thread ^main$").count_with(SPIN) == spinning);
    }

    sandbox.inject("").says(0, &["named, 0 not"]);
    let samples = sandbox.script("ours.data");
    assert!(
        samples
            .iter()
            .any(|sample| sample.has("JavaCalls::call_helper") && sample.has(main))
    );
}

#[test]
fn links_in_a_container_lead_nowhere_outside_it() {
    let sandbox = Sandbox::new();
    let victim = tempfile::tempdir_in("/dev/shm").unwrap();
    let precious = victim.path().join("file");
    fs::write(&precious, "precious").unwrap();
    // The links name the host's folder, which a mount hides from the container itself.
    let folder = victim.path().display();
    let setup = format!(
        "ln -s {folder}/file /tmp/.attach_pid1
        mount -t tmpfs none {folder}
        mount -o remount,noexec /tmp
        mount -t tmpfs none /var
        ln -s {folder} /var/tmp"
    );
    let container = Container::start(&sandbox, Jdk::usual(), &setup, args![HOT, UNTIL_KILLED]);
    let root = format!("/proc/{}/root/", container.pid);
    sandbox.attach(container.pid, "").says(0, &[&root]);
    assert_eq!(fs::read_to_string(precious).unwrap(), "precious");
    assert_eq!(victim.path().read_dir().unwrap().count(), 1);
}

/// What a process holds that an attach could leak.
#[derive(Debug)]
struct Resources {
    descriptors: usize,
    mappings: usize,
    kilobytes: u64,
}

impl Resources {
    fn of(pid: u32) -> Self {
        Self {
            descriptors: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
            mappings: mappings(pid).lines().count(),
            kilobytes: heap_kilobytes(pid).unwrap(),
        }
    }
}

fn cycles_leave_nothing_behind(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let fixed_heap = "-Xms32m -Xmx32m -XX:+AlwaysPreTouch -XX:+UseSerialGC";
    let churn = Churn {
        classes: 100_000_000,
        microseconds_each: 3000,
        unload_every: 20,
        log: ChurnLog::Never,
    };
    let program = args![
        fixed_heap,
        SMALL_CODE_CACHE,
        "-XX:TieredStopAtLevel=1",
        churn
    ];
    let mut container = Container::start(&sandbox, jdk, "", program);
    let pid = container.pid;
    let cycle = |times| {
        for _ in 0..times {
            sandbox
                .attach(pid, "dir=/tmp/dumps")
                .says(0, &["is recording"]);
            sandbox.detach(pid).says(0, &["has stopped"]);
            fs::remove_dir_all(format!("/proc/{pid}/root/tmp/dumps")).unwrap();
        }
    };
    cycle(50);
    let before = Resources::of(pid);
    cycle(150);
    let after = Resources::of(pid);

    // The JVM's own churn moves all three a little. A leak in each cycle would add 150 of the first
    // two.
    let both = format!("{before:?} {after:?}");
    assert!(after.descriptors <= before.descriptors + 1, "{both}");
    assert!(after.mappings <= before.mappings + 20, "{both}");
    assert!(after.kilobytes <= before.kilobytes + 8000, "{both}");
    assert!(container.unshare.is_alive());
    container.assert_tmp_is_clean();
}

/// The kernel dates samples by the host's clock, whatever the JVM's says.
#[test]
fn code_is_named_in_a_jvm_whose_clock_is_shifted() {
    const SECONDS_AHEAD: &str = "100000";

    let shifted = args!["unshare --time --fork --monotonic", SECONDS_AHEAD];
    let jvm = args![java(Jdk::V21), HOT, "700"];
    for sampler in SAMPLERS {
        let sandbox = Sandbox::new();
        let record = args![jitprof(), "record -o a.txt --sampler", sampler, "--"];
        // In the second, jitprof has the shifted clock too.
        for command in [args![record, shifted, jvm], args![shifted, record, jvm]] {
            sandbox.run(command);
            let stacks = sandbox.stacks("");
            assert!(stacks.count_with(SPIN) > 200, "{sampler}");
            stacks.assert_percent(97, |stack| !stack.contains("[unknown code]"));
            let seconds = number_after(" over ", &sandbox.read("a.txt"));
            assert!(seconds < 1000.0, "{sampler}: {seconds} s");
        }
    }
}
