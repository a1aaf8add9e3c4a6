//! JVMs that are running already.

use std::path::PathBuf;

use crate::support::dumps::{assert_disjoint, has_load, loads};
use crate::support::jdks::{Jdk, java};
use crate::support::perf::named_share;
use crate::support::process::{Running, agent_threads, mappings, signal};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, agent_library, jitprof, sleep_ms, tool, wait_until};
use crate::{args, on_every_jdk};

on_every_jdk!(stock_perf_works_after_each_attach);

fn stock_perf_works_after_each_attach(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![
        java(jdk),
        "-XX:+PreserveFramePointer",
        HOT,
        UNTIL_KILLED
    ]);
    for _ in 0..2 {
        sandbox.attach(jvm.pid(), "").says(0, &["coarse lines"]);
        sandbox
            .attach(jvm.pid(), "")
            .says(0, &["already recording"]);
        sandbox.record(&format!("-g -p {}", jvm.pid()), args!["sleep 0.3"]);
        sandbox.detach(jvm.pid());
        assert!(named_share(&sandbox.stock_inject()) >= 0.999);
    }
    let dumps = sandbox.find(".dump");
    assert_eq!(dumps.len(), 2);
    for dump in dumps {
        assert_disjoint(&loads(&dump));
    }
}

#[test]
fn an_agent_from_start_up_is_reused_and_left_running() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), agent(""), HOT, UNTIL_KILLED]);
    sandbox.run(args![jitprof(), "record -d 300ms -p", jvm.pid()]);
    assert!(sandbox.stacks("").count_with(SPIN) > 50);
    let is_kept_copy = |dump: &PathBuf| dump.starts_with(sandbox.path("perf.data.jitprof"));
    let mut dumps = sandbox.find(".dump");
    dumps.retain(|dump| !is_kept_copy(dump));
    assert_eq!(dumps.len(), 1, "{dumps:?}");
    sandbox.run(args![
        jitprof(),
        "record -d 300ms -F 999 --stacks full -p",
        jvm.pid()
    ]);
    let is_whole = |stack: &str| stack.contains("demo.Hot.main(") && stack.contains(SPIN);
    assert!(sandbox.stacks("").count(is_whole) > 50);
    sandbox.detach(jvm.pid()).says(0, &["has stopped"]);
}

#[test]
fn by_name_until_the_jvm_exits() {
    let sandbox = Sandbox::new();
    let jvm = args![java(Jdk::usual()), HOT].join(" ");
    let jitprof = jitprof().display().to_string();
    let script = format!(
        "{jvm} {UNTIL_KILLED} >a & first=$!
        {jvm} 3000 >b &
        until grep -q ready a && grep -q ready b; do sleep 0.05; done
        {jitprof} attach Hot
        {jitprof} attach Cold
        kill $first
        wait $first
        {jitprof} record -p demo.Hot"
    );
    // A pid namespace hides every JVM but these.
    let isolated = args!["unshare --pid --fork --mount-proc sh -c", script];
    let messages = [
        "several JVMs are named 'Hot'",
        "no JVM is named 'Cold'",
        " demo.Hot\n",
        "wrote",
    ];
    sandbox.run(isolated).says(0, &messages);
    assert!(sandbox.stacks("").count_with(SPIN) > 20);
}

#[test]
fn jcmd_loads_it_and_a_failure_leaves_nothing_running() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);
    let jcmd = args![
        Jdk::usual().tool("jcmd"),
        jvm.pid(),
        "JVMTI.agent_load",
        agent_library()
    ];
    let load = |options: &str| sandbox.run(args![jcmd, options]).stdout;
    assert!(load("perfmpa").contains("return code: 1"));
    assert!(load(r#""dir=/dev/null/x""#).contains("return code: 2"));
    sandbox
        .try_attach(jvm.pid(), "dir=/dev/null/x")
        .says(1, &["/dev/null/x", "dir=PATH"]);
    sandbox
        .try_attach(jvm.pid(), "limit=1k")
        .says(1, &["limit=SIZE"]);
    assert!(!mappings(jvm.pid()).contains(".dump"));
    sandbox.run(args!["rm -r .debug"]);
    assert!(load("").contains("return code: 0"));
    assert!(has_load(&sandbox.loads(), SPIN));
}

/// Asserts that an attach fails with a message that holds all of `parts`, and kills nothing.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, process: &mut Running, parts: &[&str]) {
    sandbox.try_attach(process.pid(), "").says(1, parts);
    // A signal takes a moment to kill.
    sleep_ms(50);
    assert!(process.is_alive());
}

#[test]
fn what_cannot_be_attached_to_comes_to_no_harm() {
    /// The highest pid that Linux can give out, which no process is likely to have.
    const UNUSED_PID: u32 = 4_194_303;

    let sandbox = Sandbox::new();
    // The attach signal would kill these processes.
    let start_sleep = |environment: &str| {
        let script = format!("echo ready; {environment} exec sleep 100");
        sandbox.start(args!["env --default-signal=QUIT sh -c", script])
    };
    assert_refused(&sandbox, &mut start_sleep(""), &["not a HotSpot JVM"]);

    // As in a JVM that is still starting, the library is there and the signal handler is not.
    let libjvm = tool("jdk17/lib/server/libjvm.so");
    let mut starting = start_sleep(&format!("LD_PRELOAD={}", libjvm.display()));
    wait_until(|| mappings(starting.pid()).contains("libjvm"));
    assert_refused(&sandbox, &mut starting, &["none was sent"]);

    sandbox
        .try_attach(UNUSED_PID, "")
        .says(1, &[&format!("no process {UNUSED_PID}")]);
}

#[test]
fn a_jvm_that_refuses_says_why() {
    let sandbox = Sandbox::new();
    let start =
        |flags: &str| sandbox.start(args![java(Jdk::V21), flags, "-Xint", HOT, UNTIL_KILLED]);
    sandbox.write("flags", "-XX:+DisableAttachMechanism");
    assert_refused(&sandbox, &mut start("@flags"), &["DisableAttachMechanism"]);
    assert_refused(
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
    assert_refused(&sandbox, &mut jvm, &["timed out", "kill -CONT"]);
}

#[test]
fn an_agent_of_another_version_is_refused_in_one_line() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), HOT, UNTIL_KILLED]);

    let mut library = std::fs::read(agent_library()).unwrap();
    let note = b"\x04\0\0\0\x02\0\0\0jitprof\0";
    let version = library.windows(note.len()).position(|bytes| bytes == note);
    library[version.unwrap() + note.len()] += 1;
    let other = format!(
        "JITPROF_AGENT={}",
        sandbox.write("other.so", library).display()
    );
    let refusal = sandbox
        .try_run(args!["env", other, jitprof(), "attach", jvm.pid()])
        .says(1, &["another version", "Unset JITPROF_AGENT"]);
    assert_eq!(refusal.stderr.lines().count(), 1, "{refusal:#?}");
    assert!(!mappings(jvm.pid()).contains("libjitprof"));

    // The agent's half: a request of another version gets an error, and starts nothing.
    let reply = sandbox.write("reply", "");
    let request = format!("\"reply={},protocol=0,lease\"", reply.display());
    let load = args![
        Jdk::usual().tool("jcmd"),
        jvm.pid(),
        "JVMTI.agent_load",
        agent_library(),
        request
    ];
    sandbox.try_run(load);
    let reply = sandbox.read("reply");
    assert!(
        reply.starts_with("protocol ") && reply.contains("another version"),
        "{reply}"
    );
    assert!(agent_threads(jvm.pid()).is_empty());
}
