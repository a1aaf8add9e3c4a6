//! `jitprof ps` and `jitprof top`. Only in a pid namespace of the test's own does `top` go without `-p`.

use serde_json::Value;

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::process::{Running, agent_threads, cpu_time, mappings, signal, status_field};
use crate::support::sandbox::{AS_ORDINARY_USER, Sandbox};
use crate::support::words::one_word;
use crate::support::{agent, jitprof, needs, number_after, sleep_ms, wait_until};

const DESKS: &str = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints Desks";
const CALLERS: [&str; 3] = [
    "caller of Desks.crunch(int)",
    "Desks.heavy()",
    "Desks.light()",
];
const REFUSES_AGENT: &str = "-XX:+DisableAttachMechanism";

fn start_desks(sandbox: &Sandbox, flags: &str) -> Running {
    sandbox.start(args![java(Jdk::usual()), flags, DESKS])
}

fn top(jvm: &Running, flags: &str) -> Vec<String> {
    args![jitprof(), "top -p", jvm.pid(), flags]
}

/// The first percentage in the first row that ends in `name`.
#[track_caller]
fn share_of(name: &str, text: &str) -> f64 {
    let is_its_row = |line: &&str| line.contains('%') && line.trim_end().ends_with(name);
    let row = text.lines().find(is_its_row);
    let row = row.unwrap_or_else(|| panic!("no row for {name} in\n{text}"));
    number_after("", row.trim_start_matches(['>', ' ']))
}

fn listed(ps_output: &str, jvm: &Running) -> Value {
    let all: Vec<Value> = serde_json::from_str(ps_output).unwrap();
    let found = all.into_iter().find(|listed| listed["pid"] == jvm.pid());
    found.expect(ps_output)
}

/// Such as `8u472` or `21.0.9`, as the JDK itself says.
fn version_of(sandbox: &Sandbox, jdk: Jdk) -> String {
    let said = sandbox.run(args![jdk.tool("java"), "-version"]).stderr;
    let version = said.split(['"', '-']).nth(1).unwrap();
    // ps leaves out a fourth number, which only an emergency patch has.
    let numbers = Vec::from_iter(version.split('.').take(3));
    numbers.join(".").replace("1.8.0_", "8u")
}

crate::on_every_jdk!(ps_tells_the_truth_and_no_secret);

fn ps_tells_the_truth_and_no_secret(jdk: Jdk) {
    let sandbox = Sandbox::new();
    // JDK 8 has no argument files.
    sandbox.write("arguments", "Watched");
    let main = if jdk.release() == 8 {
        "Watched"
    } else {
        "@arguments"
    };
    let plain = sandbox.start(args![java(jdk), "-Dkey=hush", main, "hush"]);
    let with_agent = sandbox.start(args![java(jdk), agent(""), "Watched hush"]);

    let before = cpu_time(plain.pid()).as_secs_f64();
    let json = sandbox.run(args![jitprof(), "ps --json"]).stdout;
    let found = listed(&json, &plain);
    let number = |name: &str| found[name].as_f64().unwrap();
    assert_eq!(found["main"], "Watched");
    assert_eq!(found["jdk"], version_of(&sandbox, jdk));
    assert_eq!(found["user"], sandbox.run(args!["id -un"]).stdout.trim());
    assert_eq!(found["agent"], false);
    assert_eq!(listed(&json, &with_agent)["agent"], true);
    assert!((before..=cpu_time(plain.pid()).as_secs_f64()).contains(&number("cpu_seconds")));
    assert!(
        number("uptime_seconds") < 60.0 && number("cpu_percent") < 50.0,
        "{found}"
    );
    let kilobytes: f64 = status_field(plain.pid(), "VmRSS").unwrap().parse().unwrap();
    assert!((number("resident_bytes") / 1024.0 / kilobytes - 1.0).abs() < 0.2);

    let table = sandbox.run(args![jitprof(), "ps"]).stdout;
    let start = format!("{} ", plain.pid());
    let row = table.lines().find(|row| row.trim().starts_with(&start));
    assert!(row.unwrap().ends_with("  Watched"), "{table}");
    assert!(!json.contains("hush") && !table.contains("hush"));
    let unknown = sandbox
        .try_run(args![jitprof(), "record -p NoSuchMain"])
        .stderr;
    assert!(
        unknown.contains(&format!("{start}Watched")) && !unknown.contains("hush"),
        "{unknown}"
    );
    let threads = sandbox.run(args!["ps -L -o comm -p", plain.pid()]).stdout;
    assert!(!threads.contains("Attach Listener"), "{threads}");
}

#[test]
fn ps_marks_what_it_may_not_know() {
    let sandbox = Sandbox::for_ordinary_user();
    let jvm = sandbox.start(args![java(Jdk::usual()), "Watched idle"]);
    let json = sandbox.run(args![AS_ORDINARY_USER, "./jitprof ps --json"]);
    let found = listed(&json.stdout, &jvm);
    assert_eq!(found["main"], "Watched");
    assert_eq!(found["accessible"], false);
    assert!(
        found["agent"].is_null() && found["jdk"].is_null(),
        "{found}"
    );
}

#[test]
fn the_live_view_has_the_callers_and_gives_the_terminal_back() {
    let sandbox = Sandbox::new();
    let jvm = start_desks(&sandbox, "");
    let terminal = sandbox.in_terminal(top(&jvm, ""));
    let screen = terminal.wait_for(&[&CALLERS[..], &["q quit", "heap "]].concat());
    assert!(
        screen.starts_with(&format!("JVM {}, JDK ", jvm.pid())),
        "{screen}"
    );
    assert_eq!(terminal.state("alternate_on"), "1");
    terminal.press("q");
    terminal.wait_for_end(0);
    wait_until(|| !agent_threads(jvm.pid()).contains_key("jitprof-sampler"));
    let mut files = sandbox.all_files();
    files.sort();
    let ours = ["after", "before", "pid", "stderr.log"].map(|name| sandbox.path(name));
    assert_eq!(files, ours);
}

#[test]
fn the_figures_are_true_and_agree_with_a_report() {
    let sandbox = Sandbox::new();
    let jvm = start_desks(&sandbox, "");
    let record = "record -d 10s -o a.txt --callers Desks.crunch -p";
    let mut beside = sandbox.command(&args![jitprof(), record, jvm.pid()]);
    let mut beside = Running::spawn(&mut beside);
    let before = (cpu_time(jvm.pid()), std::time::Instant::now());
    let tables = sandbox.run(top(&jvm, "-d 10s")).stdout;
    let cores = (cpu_time(jvm.pid()) - before.0).div_duration_f64(before.1.elapsed());
    assert!(beside.wait().success());

    let periods = Vec::from_iter(tables.split("\ncpu: ").skip(1));
    assert_eq!(periods.len(), 2, "{tables}");
    let mean = |of: &dyn Fn(&str) -> f64| (of(periods[0]) + of(periods[1])) / 2.0;
    let heavy = mean(&|period| share_of("Desks.heavy()", period.split("caller").nth(1).unwrap()));
    let reported = share_of("Desks.heavy()", &sandbox.read("a.txt"));
    assert!(
        (heavy - 75.0).abs() < 8.0 && (heavy - reported).abs() < 8.0,
        "{tables}"
    );
    assert!(mean(&|period| share_of(" main", period)) > 85.0, "{tables}");
    let shown = mean(&|period| number_after(", or ", period));
    assert!((shown / cores - 1.0).abs() < 0.1, "{cores}: {tables}");
}

#[test]
fn each_event_has_its_tables() {
    let sandbox = Sandbox::new();
    let jvm = start_desks(&sandbox, "");
    let tables_of = |event: &str| {
        let tables = sandbox.run(top(&jvm, &format!("-d 1s -e {event}"))).stdout;
        assert!(tables.contains(&format!("\n{event}: ")), "{tables}");
        assert!(!tables.replace('\n', "").contains(char::is_control));
        tables
    };
    assert!(share_of("long[]", &tables_of("alloc")) > 90.0);
    assert!(share_of("Desks.file()", &tables_of("lock")) > 90.0);
    assert!(share_of("Desks$Drawer", &tables_of("holders")) > 90.0);
    assert!(share_of("[sleeping]", &tables_of("wall")) > 0.0);
    tables_of("ttsp");
    tables_of("nativemem");
    let refused = sandbox.try_run(top(&jvm, "--no-agent -e lock"));
    refused.says(2, &["only cpu, wall and ttsp"]);

    let old = sandbox.start(args![java(Jdk::V8), DESKS]);
    sandbox.try_run(top(&old, "-e alloc")).says(1, &["JDK 11"]);
    assert!(share_of(" main", &sandbox.run(top(&old, "-d 2s")).stdout) > 50.0);
}

#[test]
fn the_keys_do_what_the_screen_says() {
    let sandbox = Sandbox::new();
    let jvm = start_desks(&sandbox, "");
    let terminal = sandbox.in_terminal(top(&jvm, ""));
    terminal.wait_for(&CALLERS);
    terminal.press("Enter Enter");
    terminal.wait_for(&["caller of Desks.heavy()", "Desks.main("]);
    terminal.press("s");
    terminal.wait_for(&["method, by total"]);

    terminal.press("s p");
    let total = |screen: &str| screen.lines().nth(2).unwrap().to_owned();
    let paused = terminal.wait_for(&["PAUSED", "go on"]);
    sleep_ms(2500);
    assert_eq!(total(&terminal.screen()), total(&paused));
    terminal.press("p w w");
    terminal.wait_for(&[" in 1.0 s", "w 1s"]);

    terminal.press("e Down Down Down Enter");
    terminal.wait_for(&["lock: ", "Desks$Drawer", "clerk-1", "clerk-2"]);
    terminal.press("t Down");
    terminal.wait_for(&["only the thread clerk-", "caller of Desks.file()"]);
    terminal.press("Home e Home Down Enter");
    terminal.tmux(args!["resize-window -x 160 -y 120"]);
    terminal.wait_for(&["wall: ", "VM Thread", "]2;OWNED  [?1049l 2Jodd"]);
    assert_ne!(terminal.state("pane_title"), "OWNED");
    assert_eq!(terminal.state("alternate_on"), "1");
    terminal.press("j");
    terminal.wait_until(|screen| screen.contains("clerk-1") && !screen.contains("VM Thread"));

    terminal.tmux(args!["resize-window -x 2 -y 2"]);
    sleep_ms(300);
    terminal.tmux(args!["resize-window -x 80 -y 24"]);
    terminal.wait_until(|screen| {
        screen
            .lines()
            .nth(23)
            .is_some_and(|last| last.contains("w 1s"))
    });
    terminal.press("C-c");
    terminal.wait_for_end(0);
}

#[test]
fn every_way_to_end_gives_the_terminal_back() {
    let sandbox = Sandbox::new();
    let mut jvm = start_desks(&sandbox, "");
    sandbox.in_terminal(top(&jvm, "-d 1s")).wait_for_end(0);
    for name in ["TERM", "INT", "HUP", "USR1"] {
        let terminal = sandbox.in_terminal(top(&jvm, "--no-agent"));
        terminal.wait_for(&["q quit"]);
        signal(terminal.pid(), name);
        terminal.wait_for_end(0);
    }

    let closed = sandbox.in_terminal(top(&jvm, ""));
    closed.wait_for(&CALLERS);
    let pid = closed.pid();
    drop(closed);
    wait_until(|| status_field(pid, "VmRSS").is_none());
    wait_until(|| !agent_threads(jvm.pid()).contains_key("jitprof-sampler"));

    let terminal = sandbox.in_terminal(top(&jvm, ""));
    terminal.wait_for(&CALLERS);
    signal(terminal.pid(), "TSTP");
    wait_until(|| status_field(terminal.pid(), "State").unwrap() == "T");
    wait_until(|| terminal.state("alternate_on") == "0");
    signal(terminal.pid(), "CONT");
    terminal.wait_for(&CALLERS);
    jvm.kill();
    assert!(terminal.wait_for_end(0).contains("has ended"));
}

#[test]
fn a_refused_event_is_a_message_and_the_view_goes_on() {
    let sandbox = Sandbox::new();
    let jvm = start_desks(&sandbox, REFUSES_AGENT);
    let terminal = sandbox.in_terminal(top(&jvm, ""));
    let notice = "going on without the agent";
    let screen = terminal.wait_for(&[CALLERS[0], notice]);
    assert!(
        screen.starts_with("JVM ") && !screen.contains("jitprof:"),
        "{screen}"
    );
    terminal.press("e Down Down Enter");
    terminal.wait_for(&["cannot sample alloc", "Going back to cpu", CALLERS[0]]);
    terminal.press("q");
    assert!(terminal.wait_for_end(0).contains(notice));
    assert!(!mappings(jvm.pid()).contains("libjitprof"));
    let refused = sandbox.try_run(top(&jvm, "-e lock"));
    refused.says(1, &["DisableAttachMechanism", "cannot sample lock"]);
}

const NONE_ONE_AND_TWO: &str = r#"
    jitprof=$1; shift
    start() { name=$1; shift; "$@" >$name & until grep -q ready $name; do sleep 0.05; done; }
    "$jitprof" top </dev/null 2>none.txt
    start first "$@" Watched idle
    "$jitprof" top -d 500ms >one.txt
    start second "$@" Desks
    "$jitprof" top >/dev/null 2>two.txt; echo "ended with $?" >>two.txt
    "$jitprof" top
"#;

#[test]
fn without_a_pid_it_takes_the_only_jvm_or_asks() {
    needs::root();
    let sandbox = Sandbox::new();
    let namespace = "unshare --pid --fork --mount-proc --kill-child bash -c";
    let script = one_word(NONE_ONE_AND_TWO);
    let command = args![namespace, script, "-", jitprof(), java(Jdk::usual())];
    let terminal = sandbox.in_terminal(command);
    terminal.wait_for(&["Choose a JVM", "Watched", "Desks"]);
    assert!(
        sandbox
            .run(args![jitprof(), "ps"])
            .stdout
            .contains("pidns-")
    );
    terminal.press("Down Enter");
    terminal.wait_for(&["resident, Desks", "caller of Desks."]);
    terminal.press("q");
    terminal.wait_for_end(0);

    assert!(sandbox.read("none.txt").contains("can profile no JVM"));
    assert!(sandbox.read("one.txt").contains("resident, Watched"));
    let two = sandbox.read("two.txt");
    for part in ["several JVMs", "  Watched\n", "  Desks\n", "ended with 2"] {
        assert!(two.contains(part), "{two}");
    }
}
