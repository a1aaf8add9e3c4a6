//! The attach signal must never make a JVM print a thread dump.

use std::fs;

use crate::args;
use crate::support::programs::{HOT, OLD_JDK_8, classes, java, jdk_tool};
use crate::support::{Output, Running, Sandbox, jitprof, wait_until};

const DISABLE: &str = "-XX:+DisableAttachMechanism";

/// The flags and main class of a JVM that publishes no performance counters.
fn quiet_program() -> Vec<String> {
    args!["-XX:-UsePerfData -Xint", HOT, "120000"]
}

/// Ends the JVM, and gives what it printed after "ready".
fn output_of(mut jvm: Running) -> String {
    // A thread dump takes a moment to come.
    std::thread::sleep(std::time::Duration::from_millis(100));
    assert!(jvm.is_alive());
    jvm.0.kill().unwrap();
    std::io::read_to_string(jvm.0.stdout.take().unwrap()).unwrap()
}

/// Attaches with the right to read the JVM's memory, and without it.
fn attach_both_ways(sandbox: &Sandbox, jvm: &Running) -> [Output; 2] {
    let refusing = format!("LD_PRELOAD={}", sandbox.native("refuse_memory").display());
    [args![refusing], args![]].map(|environment| {
        sandbox.try_run(args!["env", environment, jitprof(), "attach", jvm.pid()])
    })
}

#[test]
fn disabled_attach_is_found_wherever_the_flag_came_from() {
    let sandbox = Sandbox::new();
    sandbox.write("arguments", DISABLE);
    sandbox.write("nested", "-XX:VMOptionsFile=arguments");
    sandbox.write("settings", "+DisableAttachMechanism");
    sandbox.run(args![
        jdk_tool(25, "jlink"),
        "--add-modules java.base --output linked",
        format!("--add-options={DISABLE}")
    ]);
    for launch in [
        args![java(8), DISABLE],
        args![java(8), "-XX:Flags=settings"],
        args!["env", format!("JAVA_TOOL_OPTIONS={DISABLE}"), java(11)],
        args!["env", format!("_JAVA_OPTIONS={DISABLE}"), java(17)],
        args!["env JDK_JAVA_OPTIONS=@nested", java(21)],
        args!["linked/bin/java -cp", classes()],
    ] {
        let jvm = sandbox.start(args![launch, quiet_program()]);
        for output in attach_both_ways(&sandbox, &jvm) {
            output.says(1, &["runs with -XX:+DisableAttachMechanism"]);
        }
        assert_eq!(output_of(jvm), "", "{launch:?}");
    }
}

#[test]
fn only_the_jvms_memory_tells_of_flags_whose_file_is_gone() {
    let sandbox = Sandbox::new();
    for (flag, code, message) in [(DISABLE, 1, DISABLE), ("-Xss1m", 0, "is recording")] {
        let file = sandbox.write("arguments", flag);
        let jvm = sandbox.start(args![java(17), "@arguments", quiet_program()]);
        fs::remove_file(file).unwrap();
        let [without_memory, with_memory] = attach_both_ways(&sandbox, &jvm);
        without_memory.says(1, &["cannot tell whether", "arguments", "jcmd"]);
        with_memory.says(code, &[message]);
        assert_eq!(output_of(jvm), "");
    }
}

#[test]
fn a_jvm_with_no_such_flag_is_attached_without_reading_its_memory() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(17), quiet_program()]);
    let [without_memory, _] = attach_both_ways(&sandbox, &jvm);
    without_memory.says(0, &["is recording"]);
}

#[test]
fn clients_that_come_at_once_send_one_signal() {
    let sandbox = Sandbox::new();
    for jdk in [OLD_JDK_8, 8, 25] {
        let jvm = sandbox.start(args![java(jdk), quiet_program()]);
        std::thread::scope(|scope| {
            for _ in 0..6 {
                scope.spawn(|| sandbox.run(args![jitprof(), "attach", jvm.pid()]));
            }
        });
        assert_eq!(output_of(jvm), "");
    }
    assert_eq!(sandbox.find(".dump").len(), 3);
}

#[test]
fn a_jvm_in_a_long_pause_gets_one_signal_however_often_we_try() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(17), quiet_program()]);
    // A trigger that an earlier attempt has left says that its signal has not been acted on yet.
    let trigger = format!("/tmp/.attach_pid{}", jvm.pid());
    fs::write(&trigger, "").unwrap();
    sandbox
        .try_run(args![jitprof(), "attach", jvm.pid()])
        .says(1, &["timed out", &trigger]);
    crate::support::signal(jvm.pid(), "QUIT");
    sandbox.run(args![jitprof(), "attach", jvm.pid()]);
    assert!(!fs::exists(trigger).unwrap());
    assert_eq!(output_of(jvm), "");
}

#[test]
fn a_deleted_socket_is_asked_for_again_only_of_a_jvm_that_can_make_one() {
    let sandbox = Sandbox::new();
    for (jdk, code, message) in [
        (OLD_JDK_8, 1, "cannot make another"),
        (8, 0, "already"),
        (11, 0, "already"),
        (25, 0, "already"),
    ] {
        let jvm = sandbox.start(args![java(jdk), quiet_program()]);
        sandbox.run(args![jitprof(), "attach", jvm.pid()]);
        fs::remove_file(format!("/tmp/.java_pid{}", jvm.pid())).unwrap();
        sandbox
            .try_run(args![jitprof(), "attach", jvm.pid()])
            .says(code, &[message]);
        assert_eq!(output_of(jvm), "");
    }
}

#[test]
fn a_trigger_of_another_user_in_the_working_folder_is_noticed() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(17), quiet_program()]);
    let planted = sandbox.write(&format!(".attach_pid{}", jvm.pid()), "");
    sandbox.run(args!["chown 1234", planted]);
    sandbox
        .try_run(args![jitprof(), "attach", jvm.pid()])
        .says(1, &["belongs to another user", "Remove that file"]);
    assert_eq!(output_of(jvm), "");
}

#[test]
fn a_jvm_that_is_starting_is_waited_for() {
    let sandbox = Sandbox::new();
    for jdk in [OLD_JDK_8, 8, 11, 25] {
        let mut command = sandbox.command(&args![java(jdk), quiet_program()]);
        let jvm = Running(
            command
                .stdout(std::process::Stdio::piped())
                .spawn()
                .unwrap(),
        );
        wait_until(|| {
            fs::read_to_string(format!("/proc/{}/maps", jvm.pid()))
                .unwrap()
                .contains("libjvm.so")
        });
        sandbox.run(args![jitprof(), "attach", jvm.pid()]);
        assert_eq!(output_of(jvm).trim_start_matches("ready\n"), "");
    }
}
