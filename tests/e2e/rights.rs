//! `record -p` with as few rights as `jcmd` needs.

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::output::Output;
use crate::support::process::{Running, agent_threads};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, needs, wait_until};

/// The JVM of a user without a name has no performance counters, which tell that it takes a signal.
const AS_NOBODY: &str = "setpriv --pdeathsig keep --reuid nobody --regid nogroup --clear-groups";

fn start_users_jvm(sandbox: &Sandbox, launcher: Vec<String>) -> Running {
    sandbox.start(args![launcher, "-cp java-tests", HOT, UNTIL_KILLED])
}

#[track_caller]
fn assert_profiled(sandbox: &Sandbox, output: Output, jvm: &mut Running) {
    output.success().assert_no_warnings_after_attach();
    let is_whole = |stack: &str| stack.contains("JavaMain;") && stack.contains("demo.Hot.main(");
    let stacks = sandbox.stacks(&format!("-I {SPIN}"));
    stacks.assert_percent(97, is_whole);
    wait_until(|| agent_threads(jvm.pid()).is_empty());
    assert!(jvm.is_alive());
}

#[test]
fn root_needs_no_more_capabilities_than_jcmd() {
    let record_with = |capabilities: &str| {
        let sandbox = Sandbox::for_ordinary_user();
        let jvm = start_users_jvm(&sandbox, args![AS_NOBODY, needs::file("/usr/bin/java")]);
        let root = args!["setpriv --bounding-set", format!("-all,{capabilities}")];
        let output = sandbox.try_run(args![
            root,
            jitprof(),
            "record -d 600ms -o a.txt -p",
            jvm.pid()
        ]);
        (sandbox, output, jvm)
    };
    let (_, refused, _) = record_with("+perfmon,+syslog,+sys_ptrace");
    refused.says(1, &["CAP_SETUID and CAP_SETGID"]);
    for capabilities in [
        // What the message asks for.
        "+perfmon,+syslog,+sys_ptrace,+setuid,+setgid",
        // What jcmd needs.
        "+dac_override,+kill",
        // Of Docker's defaults, those that bear on this.
        "+dac_override,+kill,+setuid,+setgid,+chown,+fowner",
    ] {
        let (sandbox, output, mut jvm) = record_with(capabilities);
        assert_profiled(&sandbox, output, &mut jvm);
    }
}

/// As one whose `java` has file capabilities, this JVM hides its mappings from its own user.
#[test]
fn a_jvm_with_a_capability_is_recorded_by_its_user() {
    let sandbox = Sandbox::for_ordinary_user();
    let with_capability = "--inh-caps +net_bind_service --ambient-caps +net_bind_service";
    let launcher = args![AS_NOBODY, with_capability, needs::file("/usr/bin/java")];
    let mut jvm = start_users_jvm(&sandbox, launcher);
    let maps = format!("/proc/{}/maps", jvm.pid());
    sandbox
        .try_run(args![AS_NOBODY, "cat", maps])
        .says(1, &["Permission denied"]);

    let record = args![
        AS_NOBODY,
        "./jitprof record -d 600ms -o a.txt -p",
        jvm.pid()
    ];
    assert_profiled(&sandbox, sandbox.try_run(record), &mut jvm);
}

#[test]
fn a_jvm_that_hides_its_flags_too_has_a_remedy_that_works() {
    let sandbox = Sandbox::for_ordinary_user();
    let launcher = args![AS_NOBODY, needs::file("/usr/bin/java"), "-XX:-UsePerfData"];
    let mut jvm = start_users_jvm(&sandbox, launcher);
    let root = "setpriv --bounding-set -all,+dac_override,+kill,+setuid,+setgid";
    let record = args![root, jitprof(), "record -d 600ms -o a.txt -p", jvm.pid()];
    sandbox
        .try_run(record.clone())
        .says(1, &["CAP_SYS_PTRACE", "VM.version"]);
    sandbox.run(args![AS_NOBODY, "/usr/bin/jcmd", jvm.pid(), "VM.version"]);
    assert_profiled(&sandbox, sandbox.try_run(record), &mut jvm);
}

#[test]
fn a_jvm_that_can_write_only_to_noexec_mounts_loads_the_installed_agent() {
    let sandbox = Sandbox::new();
    let script = "set -e; for folder in /tmp /var/tmp /dev/shm; do \
                  mount -t tmpfs -o noexec none $folder; done; cd /proc; exec \"$@\"";
    let hardened = args!["unshare --mount sh -c", script.to_owned(), "-"];
    let mut jvm = sandbox.start(args![hardened, java(Jdk::usual()), HOT, UNTIL_KILLED]);
    let record = args![jitprof(), "record -d 600ms -o a.txt -p", jvm.pid()];

    let hidden = sandbox.path("libjitprof.so");
    sandbox.run(args!["cp", crate::support::agent_library(), hidden]);
    sandbox
        .try_run(args![
            "env",
            format!("JITPROF_AGENT={}", hidden.display()),
            record
        ])
        .says(
            0,
            &[
                "without the agent",
                "only to noexec mounts",
                "JITPROF_AGENT",
            ],
        );
    assert_profiled(&sandbox, sandbox.try_run(record), &mut jvm);
}
