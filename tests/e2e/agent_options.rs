//! The agent's options, and the ways in which it can be loaded.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::args;
use crate::support::dumps::{assert_disjoint, has_load, loads};
use crate::support::jdks::{Jdk, java};
use crate::support::programs::{HOT, source};
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;
use crate::support::{agent, agent_library, number_after};

const SPIN_IN_JVM_STYLE: &str = "Ldemo/Hot;spin(I)J";

fn keeps_frame_pointers(jvm_flags: &str, agent_options: &str) -> bool {
    let jvm = args![java(Jdk::usual()), jvm_flags, agent(agent_options)];
    let flags = Sandbox::new()
        .run(args![jvm, "-XX:+PrintFlagsFinal Empty"])
        .stdout;
    let line = flags
        .lines()
        .find(|line| line.contains(" PreserveFramePointer "));
    line.unwrap().contains("= true")
}

#[test]
fn the_users_choice_of_frame_pointers_stands() {
    assert!(keeps_frame_pointers("", ""));
    assert!(!keeps_frame_pointers("-XX:-PreserveFramePointer", ""));
    assert!(!keeps_frame_pointers("", "framepointers=off"));
    assert!(keeps_frame_pointers(
        "-XX:+PreserveFramePointer",
        "framepointers=off"
    ));
}

#[test]
fn options_come_from_the_environment_and_the_command_line_wins() {
    let sandbox = Sandbox::new();
    let untidy_options = one_word("JITPROF_OPTIONS= Names = jvm, LINES=no, log=quiet");
    let jvm = args![java(Jdk::usual()), agent("names=short"), HOT, "1"];
    let output = sandbox.run(args!["env JITDUMPDIR=base", untidy_options, jvm]);
    assert_eq!(output.stderr, "");

    let dump = sandbox.only_dump();
    assert!(dump.starts_with(sandbox.path("base/.debug/jit")));
    let loads = loads(&dump);
    assert!(has_load(&loads, "Hot.spin"));
    assert!(loads.iter().all(|load| load.lines.is_empty()));

    let mode_of = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode_of(&dump), 0o600);
    assert_eq!(mode_of(&dump.with_extension("meta")), 0o600);
    assert_eq!(mode_of(dump.parent().unwrap()), 0o700);
}

#[test]
fn jvm_style_names_and_a_chosen_folder() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(args![
        java(Jdk::usual()),
        agent(r"names=jvm,dir=a\, b,help,log=debug"),
        HOT,
        "1"
    ]);
    assert!(output.stderr.contains("framepointers=on|off"));
    assert!(output.stderr.contains(SPIN_IN_JVM_STYLE));
    assert_eq!(sandbox.only_dump().parent().unwrap(), sandbox.path("a, b"));
    assert!(has_load(&sandbox.loads(), SPIN_IN_JVM_STYLE));
}

#[test]
fn a_second_copy_records_once_and_a_child_gets_its_own_dump() {
    let sandbox = Sandbox::new();
    let copy = sandbox.path("copy.so");
    fs::copy(agent_library(), &copy).unwrap();
    let inherited = format!("JAVA_TOOL_OPTIONS=-agentpath:{}=names=jvm", copy.display());
    let parent = args![java(Jdk::usual()), agent("names=short"), "Parent"];
    let child = args![java(Jdk::V8), agent(""), agent(""), HOT, "1"];
    sandbox.run(args!["env", inherited, parent, child]);

    let mut dumps: Vec<_> = sandbox
        .find(".dump")
        .iter()
        .map(|dump| loads(dump))
        .collect();
    for loads in &dumps {
        assert_disjoint(loads);
    }
    // Only the child runs `demo.Hot`, so this puts its dump last.
    dumps.sort_by_key(|loads| has_load(loads, SPIN_IN_JVM_STYLE));
    let [parent, child] = &dumps[..] else {
        panic!("{} dumps", dumps.len())
    };
    assert!(has_load(parent, "String.hashCode"));
    assert!(has_load(child, SPIN_IN_JVM_STYLE));
}

#[test]
fn the_library_exports_only_the_entry_points() {
    let output = Sandbox::new().run(args![
        "nm -D --defined-only --format=just-symbols",
        agent_library()
    ]);
    assert_eq!(output.stdout, "Agent_OnAttach\nAgent_OnLoad\n");
}

/// With `-Xbatch`, the same methods are compiled in every run.
#[test]
fn the_code_cache_grows_only_for_lines_and_inlining() {
    let sandbox = Sandbox::new();
    let flags = "-Xbatch -XX:+PrintCodeCache -XX:-SegmentedCodeCache";
    let javac = args!["com.sun.tools.javac.Main -d .", source("Empty.java")];
    let kilobytes_used = |agent: Vec<String>| {
        let output = sandbox.run(args![java(Jdk::V21), agent, flags, javac]);
        number_after(" used=", &output.stdout)
    };
    let bare = kilobytes_used(args![]);
    let without = kilobytes_used(args![agent("lines=off,inlines=off")]);
    let with = kilobytes_used(args![agent("")]);
    assert!(without < bare * 1.03, "{bare} KB, then {without} KB");
    assert!(with > bare * 1.05, "{bare} KB, then {with} KB");
}
