//! The attach signal must never make a JVM print a thread dump.

use std::fs;
use std::process::Stdio;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::output::Output;
use crate::support::process::{Running, mappings, signal};
use crate::support::programs::{HOT, UNTIL_KILLED, classes};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, sleep_ms, wait_until};

const DISABLE: &str = "-XX:+DisableAttachMechanism";

/// The flags and main class of a JVM that publishes no performance counters.
fn quiet_program() -> Vec<String> {
    args!["-XX:-UsePerfData -Xint", HOT, 2 * UNTIL_KILLED]
}

/// Ends the JVM, and gives what it printed after "ready".
fn kill_and_read(mut jvm: Running) -> String {
    // A thread dump takes a moment to come.
    sleep_ms(100);
    assert!(jvm.is_alive());
    jvm.kill();
    jvm.rest_of_output()
}

/// Tries to attach without the right to read the JVM's memory.
fn attach_without_memory(sandbox: &Sandbox, jvm: &Running) -> Output {
    let refusing = sandbox.preloading("refuse_memory");
    sandbox.try_run(args![refusing, jitprof(), "attach", jvm.pid()])
}

#[test]
fn disabled_attach_is_found_wherever_the_flag_came_from() {
    let sandbox = Sandbox::new();
    sandbox.write("arguments", DISABLE);
    sandbox.write("nested", "-XX:VMOptionsFile=arguments");
    sandbox.write("settings", "+DisableAttachMechanism");
    sandbox.run(args![
        Jdk::V25.tool("jlink"),
        "--add-modules java.base --output linked",
        format!("--add-options={DISABLE}")
    ]);
    for launch in [
        args![java(Jdk::V8), DISABLE],
        args![java(Jdk::V8), "-XX:Flags=settings"],
        args![
            "env",
            format!("JAVA_TOOL_OPTIONS={DISABLE}"),
            java(Jdk::V11)
        ],
        args![
            "env",
            format!("_JAVA_OPTIONS={DISABLE}"),
            java(Jdk::usual())
        ],
        args!["env JDK_JAVA_OPTIONS=@nested", java(Jdk::V21)],
        args!["linked/bin/java -cp", classes()],
    ] {
        let jvm = sandbox.start(args![launch, quiet_program()]);
        let refusal = ["runs with -XX:+DisableAttachMechanism"];
        attach_without_memory(&sandbox, &jvm).says(1, &refusal);
        sandbox.try_attach(jvm.pid(), "").says(1, &refusal);
        assert_eq!(kill_and_read(jvm), "", "{launch:?}");
    }
}

#[test]
fn only_the_jvms_memory_tells_of_flags_whose_file_is_gone() {
    let sandbox = Sandbox::new();
    let attach_to_jvm_with = |flag: &str| {
        let file = sandbox.write("arguments", flag);
        let jvm = sandbox.start(args![java(Jdk::usual()), "@arguments", quiet_program()]);
        fs::remove_file(file).unwrap();
        attach_without_memory(&sandbox, &jvm)
            .says(1, &["cannot tell whether", "arguments", "jcmd"]);
        let with_memory = sandbox.try_attach(jvm.pid(), "");
        assert_eq!(kill_and_read(jvm), "");
        with_memory
    };
    attach_to_jvm_with(DISABLE).says(1, &[DISABLE]);
    attach_to_jvm_with("-Xss1m").says(0, &["is recording"]);
}

#[test]
fn a_jvm_with_no_such_flag_is_attached_without_reading_its_memory() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), quiet_program()]);
    attach_without_memory(&sandbox, &jvm).says(0, &["is recording"]);
}

#[test]
fn clients_that_come_at_once_send_one_signal() {
    let sandbox = Sandbox::new();
    for jdk in [Jdk::Old8, Jdk::V8, Jdk::V25] {
        let jvm = sandbox.start(args![java(jdk), quiet_program()]);
        std::thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| sandbox.attach(jvm.pid(), ""));
            }
        });
        assert_eq!(kill_and_read(jvm), "");
    }
    assert_eq!(sandbox.find(".dump").len(), 3);
}

#[test]
fn a_jvm_in_a_long_pause_gets_one_signal_however_often_we_try() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), quiet_program()]);
    // A trigger that an earlier attempt has left says that its signal has not been acted on yet.
    let trigger = format!("/tmp/.attach_pid{}", jvm.pid());
    fs::write(&trigger, "").unwrap();
    sandbox
        .try_attach(jvm.pid(), "")
        .says(1, &["timed out", &trigger]);
    signal(jvm.pid(), "QUIT");
    sandbox.attach(jvm.pid(), "");
    assert!(!fs::exists(trigger).unwrap());
    assert_eq!(kill_and_read(jvm), "");
}

#[test]
fn a_deleted_socket_is_asked_for_again_only_of_a_jvm_that_can_make_one() {
    let sandbox = Sandbox::new();
    let attach_after_deleting_socket = |jdk| {
        let jvm = sandbox.start(args![java(jdk), quiet_program()]);
        sandbox.attach(jvm.pid(), "");
        fs::remove_file(format!("/tmp/.java_pid{}", jvm.pid())).unwrap();
        let output = sandbox.try_attach(jvm.pid(), "");
        assert_eq!(kill_and_read(jvm), "");
        output
    };
    // JDK-8225690 makes this one answer the signal with a thread dump.
    attach_after_deleting_socket(Jdk::Old8).says(1, &["cannot make another"]);
    for jdk in [Jdk::V8, Jdk::V11, Jdk::V25] {
        attach_after_deleting_socket(jdk).says(0, &["already"]);
    }
}

#[test]
fn a_trigger_of_another_user_in_the_working_folder_is_noticed() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), quiet_program()]);
    let planted = sandbox.write(&format!(".attach_pid{}", jvm.pid()), "");
    sandbox.run(args!["chown 1234", planted]);
    sandbox
        .try_attach(jvm.pid(), "")
        .says(1, &["belongs to another user", "Remove that file"]);
    assert_eq!(kill_and_read(jvm), "");
}

#[test]
fn a_jvm_that_is_starting_is_waited_for() {
    let sandbox = Sandbox::new();
    for jdk in [Jdk::Old8, Jdk::V8, Jdk::V11, Jdk::V25] {
        let mut command = sandbox.command(&args![java(jdk), quiet_program()]);
        let jvm = Running::spawn(command.stdout(Stdio::piped()));
        wait_until(|| mappings(jvm.pid()).contains("libjvm.so"));
        sandbox.attach(jvm.pid(), "");
        assert_eq!(kill_and_read(jvm).trim_start_matches("ready\n"), "");
    }
}
