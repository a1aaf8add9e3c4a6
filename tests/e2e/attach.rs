//! JVMs that are running already, in containers and as other users.

use std::fs;
use std::time::Duration;

use crate::agent::SPIN;
use crate::report::count;
use crate::support::dumps::{assert_disjoint, loads};
use crate::support::perf::jit_leaves;
use crate::support::programs::{HOT, classes, java, jdk_tool};
use crate::support::{
    Output, Running, Sandbox, agent, agent_library, child_of, jitprof, share, signal,
    status_number, tool, wait_until,
};
use crate::{args, on_every_jdk};

on_every_jdk!(
    a_container_is_profiled_from_the_host,
    cycles_leave_nothing_behind,
    stock_perf_works_after_each_attach
);

/// Its own pids, mounts, `/tmp` and user, a read-only root, no home, and a JDK at a path that the
/// host lacks.
fn container(sandbox: &Sandbox, jdk: u32, setup: &str, program: &str) -> (Running, u32) {
    let script = format!(
        "set -e; mount -t tmpfs none /mnt; mkdir /mnt/jdk /mnt/classes; mount --bind $1 /mnt/jdk; mount --bind $2 /mnt/classes; \
         ln -s $1/.. /mnt/lib; cd /; mount -t tmpfs none /tmp; {setup}; mount -o remount,bind,ro /; shift 2; \
         exec setpriv --reuid 1234 --regid 1234 --clear-groups --pdeathsig KILL env -i /mnt/jdk/bin/java -cp /mnt/classes \"$@\""
    );
    let home = tool(&format!("jdk{jdk}")).canonicalize().unwrap();
    let outer = sandbox.start(args![
        "unshare --pid --kill-child --mount-proc sh -c",
        script,
        "-",
        home,
        classes(),
        program
    ]);
    let pid = child_of(outer.pid());
    (outer, pid)
}

fn files_in_tmp(sandbox: &Sandbox, pid: u32) -> Vec<String> {
    let listing = sandbox
        .run(args!["ls -A", format!("/proc/{pid}/root/tmp")])
        .stdout;
    listing
        .lines()
        .filter(|name| !name.starts_with("hsperfdata") && !name.starts_with(".java_pid"))
        .map(String::from)
        .collect()
}

fn a_container_is_profiled_from_the_host(jdk: u32) {
    let sandbox = Sandbox::new();
    let (container, pid) = container(&sandbox, jdk, "true", &format!("{HOT} 60000"));
    sandbox
        .run(args![jitprof(), "record -d 600ms -F 999 -p", pid])
        .says(0, &["no frame pointers", "wrote profile.html"]);
    assert_eq!(files_in_tmp(&sandbox, pid), [""; 0]);
    sandbox
        .run(args![jitprof(), "detach", pid])
        .says(0, &["was not recording"]);
    drop(container);
    wait_until(|| status_number(pid, "Pid").is_none());

    let stacks = sandbox.stacks("");
    let is_whole = |stack: &str| {
        stack.contains("JavaCalls::call_helper;call_stub;demo.Hot.main(java.lang.String[]);demo.Hot.outer(int)")
    };
    let spinning = count(&stacks, |stack| stack.contains(SPIN));
    assert!(
        spinning > 50 && count(&stacks, is_whole) * 100 >= spinning * 99,
        "{stacks:#?}"
    );
    sandbox.inject("").says(0, &["named, 0 not"]);
    assert!(
        sandbox
            .script("6.1", "ours.data")
            .iter()
            .any(|sample| sample.has("JavaCalls::call_helper")
                && sample.has("demo.Hot.main(java.lang.String[])"))
    );
}

#[test]
fn links_in_a_container_lead_nowhere_outside_it() {
    let (sandbox, victim) = (
        Sandbox::new(),
        tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
    );
    fs::write(victim.path().join("file"), "precious").unwrap();
    let setup = format!(
        "ln -s {0}/file /tmp/.attach_pid1; mount -t tmpfs none {0}; mount -o remount,noexec /tmp; mount -t tmpfs none /var; ln -s {0} /var/tmp",
        victim.path().display()
    );
    let (_container, pid) = container(&sandbox, 17, &setup, &format!("{HOT} 60000"));
    sandbox
        .run(args![jitprof(), "attach", pid])
        .says(0, &[&format!("/proc/{pid}/root/")]);
    assert_eq!(
        (
            fs::read_to_string(victim.path().join("file"))
                .unwrap()
                .as_str(),
            victim.path().read_dir().unwrap().count()
        ),
        ("precious", 1)
    );
}

fn cycles_leave_nothing_behind(jdk: u32) {
    let sandbox = Sandbox::new();
    let flags = "-Xms32m -Xmx32m -XX:+AlwaysPreTouch -XX:+UseSerialGC -XX:ReservedCodeCacheSize=3m -XX:TieredStopAtLevel=1 Churn 100000000 3000 20";
    let (mut container, pid) = container(&sandbox, jdk, "true", flags);
    let cycle = |times| {
        for _ in 0..times {
            sandbox
                .run(args![jitprof(), "attach", pid, "dir=/tmp/dumps"])
                .says(0, &["is recording"]);
            sandbox
                .run(args![jitprof(), "detach", pid])
                .says(0, &["has stopped"]);
            fs::remove_dir_all(format!("/proc/{pid}/root/tmp/dumps")).unwrap();
        }
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64;
        [
            descriptors,
            fs::read_to_string(format!("/proc/{pid}/maps"))
                .unwrap()
                .lines()
                .count() as u64,
            status_number(pid, "RssAnon").unwrap(),
        ]
    };
    let (before, after) = (cycle(50), cycle(150));
    // The JVM's own churn moves all three a little. A leak in each cycle would add 150 of the first
    // two.
    assert!(
        after[0] <= before[0] + 1 && after[1] <= before[1] + 20 && after[2] <= before[2] + 8000,
        "{before:?} {after:?}"
    );
    assert!(container.is_alive() && files_in_tmp(&sandbox, pid).is_empty());
}

fn stock_perf_works_after_each_attach(jdk: u32) {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(jdk), "-XX:+PreserveFramePointer", HOT, "60000"]);
    for _ in 0..2 {
        sandbox
            .run(args![jitprof(), "attach", jvm.pid()])
            .says(0, &["coarse lines"]);
        sandbox
            .run(args![jitprof(), "attach", jvm.pid()])
            .says(0, &["already recording"]);
        sandbox
            .record("6.1", &format!("-g -p {}", jvm.pid()), args!["sleep 0.3"])
            .success();
        sandbox.run(args![jitprof(), "detach", jvm.pid()]);
        assert!(
            share(jit_leaves(&sandbox.stock_inject("6.1")), |leaf| leaf
                .is_named())
                >= 0.999
        );
    }
    assert_eq!(
        sandbox
            .find(".dump")
            .iter()
            .map(|dump| assert_disjoint(&loads(dump)))
            .count(),
        2
    );
}

#[test]
fn an_agent_from_start_up_is_reused_and_left_running() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(21), agent(""), HOT, "60000"]);
    sandbox.run(args![jitprof(), "record -d 300ms -p", jvm.pid()]);
    assert!(
        count(&sandbox.stacks(""), |stack| stack.contains(SPIN)) > 50
            && sandbox.find(".dump").len() == 1
    );
    sandbox.run(args![
        jitprof(),
        "record -d 300ms -F 999 --stacks full -p",
        jvm.pid()
    ]);
    assert!(
        count(&sandbox.stacks(""), |stack| stack
            .contains("demo.Hot.main(")
            && stack.contains(SPIN))
            > 50
    );
    sandbox
        .run(args![jitprof(), "detach", jvm.pid()])
        .says(0, &["has stopped"]);
}

#[test]
fn by_name_until_the_jvm_exits() {
    let sandbox = Sandbox::new();
    // A pid namespace hides every JVM but these.
    let jvm = args![java(17), HOT].join(" ");
    let script = format!(
        "{jvm} 60000 >a & first=$!; {jvm} 3000 >b & until grep -q ready a && grep -q ready b; do sleep 0.05; done; \
         {0} attach Hot; {0} attach Cold; kill $first; wait $first; {0} record -p demo.Hot",
        jitprof().display()
    );
    sandbox
        .run(args!["unshare --pid --fork --mount-proc sh -c", script])
        .says(
            0,
            &[
                "several JVMs are named 'Hot'",
                "no JVM is named 'Cold'",
                " demo.Hot\n",
                "wrote",
            ],
        );
    assert!(count(&sandbox.stacks(""), |stack| stack.contains(SPIN)) > 20);
}

#[test]
fn jcmd_loads_it_and_a_failure_leaves_nothing_running() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(17), HOT, "60000"]);
    let load = |options: &str| {
        sandbox
            .run(args![
                jdk_tool(17, "jcmd"),
                jvm.pid(),
                "JVMTI.agent_load",
                agent_library(),
                options
            ])
            .stdout
    };
    assert!(
        load("perfmpa").contains("return code: 1")
            && load(r#""dir=/dev/null/x""#).contains("return code: 2")
    );
    sandbox
        .try_run(args![jitprof(), "attach", jvm.pid(), "dir=/dev/null/x"])
        .says(1, &["/dev/null/x", "dir=PATH"]);
    sandbox
        .try_run(args![jitprof(), "attach", jvm.pid(), "limit=1k"])
        .says(1, &["limit=SIZE"]);
    assert!(
        !fs::read_to_string(format!("/proc/{}/maps", jvm.pid()))
            .unwrap()
            .contains(".dump")
    );
    sandbox.run(args!["rm -r .debug"]);
    assert!(load("").contains("return code: 0"));
    assert!(
        loads(&sandbox.only_dump())
            .iter()
            .any(|load| load.name == SPIN)
    );
}

fn refusal(sandbox: &Sandbox, process: &mut Running, remedy: &[&str]) -> Output {
    let output = sandbox
        .try_run(args![jitprof(), "attach", process.pid()])
        .says(1, remedy);
    std::thread::sleep(Duration::from_millis(50));
    assert!(process.is_alive());
    output
}

#[test]
fn what_cannot_be_attached_to_comes_to_no_harm() {
    let sandbox = Sandbox::new();
    let ready = |prefix: String| {
        sandbox.start(args![
            "env --default-signal=QUIT sh -c",
            format!("echo ready; {prefix} exec sleep 100")
        ])
    };
    refusal(&sandbox, &mut ready(String::new()), &["not a HotSpot JVM"]);
    // Like a JVM that is still starting: the library is there, and the signal handler is not.
    let mut starting = ready(format!(
        "LD_PRELOAD={}",
        tool("jdk17/lib/server/libjvm.so").display()
    ));
    wait_until(|| {
        fs::read_to_string(format!("/proc/{}/maps", starting.pid()))
            .unwrap()
            .contains("libjvm")
    });
    refusal(&sandbox, &mut starting, &["none was sent"]);
    sandbox
        .try_run(args![jitprof(), "attach 4194303"])
        .says(1, &["no process 4194303"]);
}

#[test]
fn a_jvm_that_refuses_says_why() {
    let sandbox = Sandbox::new();
    let start = |flags: &str| sandbox.start(args![java(21), flags, "-Xint", HOT, "60000"]);
    sandbox.write("flags", "-XX:+DisableAttachMechanism");
    refusal(&sandbox, &mut start("@flags"), &["DisableAttachMechanism"]);
    refusal(
        &sandbox,
        &mut start("-XX:-EnableDynamicAgentLoading"),
        &["-XX:+EnableDynamicAgentLoading"],
    );

    let mut jvm = start("");
    sandbox.run(args!["cp", jitprof(), "."]);
    sandbox.run(args!["chmod 755 ."]);
    sandbox
        .try_run(args!["setpriv --reuid 1234 ./jitprof attach", jvm.pid()])
        .says(1, &["no permission", "as root"]);
    let unloadable = format!(
        "JITPROF_AGENT={}",
        sandbox.write("other.so", "not a library").display()
    );
    sandbox
        .try_run(args!["env", unloadable, jitprof(), "attach", jvm.pid()])
        .says(1, &["could not load", "C library"]);
    signal(jvm.pid(), "STOP");
    refusal(&sandbox, &mut jvm, &["timed out", "kill -CONT"]);
}
