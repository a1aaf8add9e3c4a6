//! JVMs under strain must not crash, hang or change their output. `scripts/soak.sh` runs this.

#[path = "support/mod.rs"]
mod support;

use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use support::programs::{OLD_JDK_8, OLD_JDK_17, collectors, java, jdk_tool};
use support::{JDKS, Running, Sandbox, agent, jitprof, status_number, wait_until};

const SMALL_CODE_CACHE: &str = "-XX:ReservedCodeCacheSize=3m";

fn is_long() -> bool {
    std::env::var("JITPROF_SOAK").is_ok_and(|form| form == "long")
}

/// A JDK, with its collector's flags.
struct Jvm {
    release: u32,
    command: Vec<String>,
}

impl Jvm {
    fn with_agent(&self, options: &str) -> Vec<String> {
        // The JVM's notes on a full code cache come when they will.
        args![
            self.command,
            "-Xmx256m -XX:-PrintWarnings",
            if [8, OLD_JDK_8].contains(&self.release) {
                ""
            } else {
                "-Xlog:disable"
            },
            agent(&format!("log=quiet,interpreted,{options}"))
        ]
    }
}

/// Runs `strain` on each JDK and collector, or in the short form on one collector of each JDK,
/// picked by `seed`.
fn on_each_jvm(seed: usize, strain: impl Fn(&Sandbox, &Jvm)) {
    for (position, release) in JDKS.into_iter().chain([OLD_JDK_8, OLD_JDK_17]).enumerate() {
        let all = collectors(release);
        for collector in all
            .iter()
            .enumerate()
            .filter(|(n, _)| is_long() || *n == (seed + position) % all.len())
            .map(|(_, flags)| flags)
        {
            let sandbox = Sandbox::new();
            strain(
                &sandbox,
                &Jvm {
                    release,
                    command: args![java(release), *collector],
                },
            );
            assert!(
                sandbox
                    .find(".log")
                    .iter()
                    .all(|log| !log.to_str().unwrap().contains("hs_err")),
                "JDK {release} {collector:?} crashed"
            );
            for dump in sandbox.find(".dump") {
                sandbox.run(args![jitprof(), "dump --check", dump]);
            }
        }
    }
}

/// The output under the agent must be that of `reference`, which does the same work in less time.
#[track_caller]
fn same_output(sandbox: &Sandbox, jvm: &Jvm, program: Vec<String>, reference: Vec<String>) {
    let output = sandbox.run(args![jvm.with_agent(""), program]);
    assert_eq!(
        (output.warnings(), &output.stdout),
        (
            vec![],
            &sandbox.run(args![java(jvm.release), reference]).stdout
        ),
        "{:?}",
        jvm.command
    );
}

fn scaled(short: u32, long: u32) -> u32 {
    if is_long() { long } else { short }
}

#[test]
fn class_churn_in_a_small_code_cache() {
    let classes = scaled(200, 1000);
    on_each_jvm(0, |sandbox, jvm| {
        same_output(
            sandbox,
            jvm,
            args![SMALL_CODE_CACHE, "Churn", classes, "1500 50"],
            args!["Churn", classes, "0 100000"],
        )
    });
}

#[test]
fn redefinition() {
    on_each_jvm(1, |sandbox, jvm| {
        let redefine = args![sandbox.redefine(), scaled(30, 150)];
        same_output(sandbox, jvm, args![redefine, "5"], args![redefine, "0"]);
    });
}

#[test]
fn deoptimisation_storms() {
    on_each_jvm(2, |sandbox, jvm| {
        let storm = args!["Deoptimize", scaled(20, 100)];
        same_output(
            sandbox,
            jvm,
            args![
                "-XX:PerMethodRecompilationCutoff=-1 -XX:CompileThreshold=200 -XX:-TieredCompilation",
                storm
            ],
            storm,
        );
    });
}

#[test]
fn many_threads_binding_natives() {
    on_each_jvm(3, |sandbox, jvm| {
        let times = scaled(500, 5000);
        let output = sandbox.run(args![
            jvm.with_agent(""),
            "Natives",
            sandbox.native("natives"),
            "rebind",
            times
        ]);
        assert_eq!(output.stdout, format!("{} right\n", 8 * times));
    });
}

#[test]
fn virtual_threads() {
    let program = args!["VirtualThreads", scaled(50_000, 1_000_000)];
    on_each_jvm(4, |sandbox, jvm| {
        _ = (jvm.release >= 21).then(|| same_output(sandbox, jvm, program.clone(), program.clone()))
    });
}

#[test]
fn exit_in_mid_compile() {
    on_each_jvm(0, |sandbox, jvm| {
        for how in ["exit", "halt"].repeat(scaled(1, 2) as usize) {
            let after = (RandomState::new().hash_one(0) % 200) as u32;
            let output = sandbox.try_run(args![jvm.with_agent(""), "Exit", how, after]);
            assert_eq!(
                (output.code, &*output.stdout, &*output.stderr),
                (Some(7), "4999950000\n", ""),
                "{:?} after {after} ms",
                jvm.command
            );
        }
    });
}

#[test]
fn sigkill_at_random_moments() {
    on_each_jvm(1, |sandbox, jvm| {
        for killed in 0..scaled(2, 5) as usize {
            let _jvm = Running(
                sandbox
                    .command(&args![
                        jvm.with_agent(""),
                        "-XX:-UsePerfData Exit exit 60000"
                    ])
                    .spawn()
                    .unwrap(),
            );
            wait_until(|| sandbox.find(".meta").len() > killed);
            std::thread::sleep(Duration::from_micros(
                RandomState::new().hash_one(0) % 300_000,
            ));
        }
    });
}

#[test]
fn a_disk_that_fills() {
    on_each_jvm(2, |sandbox, jvm| {
        let kilobytes = 8 + RandomState::new().hash_one(0) % 1200;
        let script = format!(
            r#"mkdir small; mount -t tmpfs -o size={kilobytes}k none small; "$@"; status=$?; cp -r small kept; exit $status"#
        );
        let output = sandbox.try_run(args![
            "unshare --mount sh -c",
            script,
            "-",
            jvm.with_agent("dir=small"),
            "Exit exit 300"
        ]);
        assert_eq!(
            (output.code, &*output.stdout, output.warnings().len()),
            (Some(7), "4999950000\n", 1),
            "{kilobytes}k: {output:?}"
        );
    });
}

/// Each JVM is fresh, since some races exist only at the first attach.
#[test]
fn recording_a_running_jvm_under_class_churn_and_redefinition() {
    on_each_jvm(3, |sandbox, jvm| {
        // This turns the program's collections into concurrent ones, under which a class can die as
        // we look at it.
        let flags = args![
            SMALL_CODE_CACHE,
            "-Xmx256m -XX:+ExplicitGCInvokesConcurrent -XX:-PrintWarnings"
        ];
        let program = args![flags, sandbox.redefining("Turbulent")];
        for _ in 0..scaled(1, 5) {
            let mut running = sandbox.start(args![jvm.command, program]);
            for _ in 0..2 {
                sandbox.run(args![
                    jitprof(),
                    "record -d 300ms -F 999 -o a.collapsed -p",
                    running.pid()
                ]);
                assert!(
                    running.is_alive() && sandbox.read("a.collapsed").contains("renamed_method"),
                    "{:?}",
                    jvm.command
                );
            }
        }
    });
}

/// A program whose interface calls all turn megamorphic once the file `args[0]` exists. The JVM
/// makes a stub for each.
fn megamorphic_program() -> String {
    let for_each = |text: &str| {
        String::from_iter((0..1500).map(|number| text.replace('#', &number.to_string())))
    };
    let class = |name| {
        format!(
            "static class {name} implements Face {{ {} }}",
            for_each("public void m#() {}")
        )
    };
    format!(
        "public class Megamorphic {{
            interface Face {{ {} }} {} {} {}
            static void callAll(Face face) {{ {} }}
            public static void main(String[] args) throws Exception {{
                Face first = new First(), second = new Second();
                for (int i = 0; i < 400; i++) callAll(first);
                System.out.println(\"ready\");
                while (!new java.io.File(args[0]).exists()) {{}}
                callAll(second);
                System.out.println(\"done\");
                Thread.sleep(60_000);
            }}
        }}",
        for_each("void m#();"),
        class("First"),
        class("Second"),
        for_each("static void call#(Face face) { face.m#(); }"),
        for_each("call#(face);"),
    )
}

/// JDK-8212155 kills a JVM that is making such a stub as the event for stubs is turned on.
#[test]
fn attaching_while_calls_turn_megamorphic() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jdk_tool(8, "javac"),
        sandbox.write("Megamorphic.java", megamorphic_program())
    ]);
    for release in [8, 11] {
        for _ in 0..scaled(8, 200) {
            let flags = "-Xbatch -XX:TieredStopAtLevel=1 -XX:-Inline -XX:-UsePerfData";
            let mut jvm =
                sandbox.start(args![jdk_tool(release, "java"), flags, "Megamorphic dumps"]);
            sandbox.run(args![jitprof(), "attach", jvm.pid(), "dir=dumps"]);
            let mut line = String::new();
            BufReader::new(jvm.0.stdout.as_mut().unwrap())
                .read_line(&mut line)
                .unwrap();
            assert_eq!(line, "done\n");
            drop(jvm);
            std::fs::remove_dir_all(sandbox.path("dumps")).unwrap();
        }
    }
}

/// On one busy core, the compiler thread is often in the middle of a stub when the agent has the
/// stubs replayed.
#[test]
fn starting_with_a_starved_compiler_thread() {
    const AT_ONCE: u32 = 4;
    let cores = std::fs::read_to_string("/proc/self/status").unwrap();
    let core = cores
        .split("Cpus_allowed_list:")
        .nth(1)
        .unwrap()
        .trim()
        .split(['-', ',', '\n'])
        .next()
        .unwrap();
    for release in [21, 25] {
        std::thread::scope(|scope| {
            for _ in 0..AT_ONCE {
                scope.spawn(|| {
                    for _ in 0..scaled(60, 2000) / AT_ONCE {
                        let output = Sandbox::new().run(args![
                            "taskset -c",
                            core,
                            java(release),
                            agent("log=quiet"),
                            "Empty"
                        ]);
                        assert_eq!(output.stderr, "");
                    }
                });
            }
        });
    }
}

/// The JVM itself keeps a little for each method that an agent was told of, so an empty agent is
/// the baseline.
#[test]
fn memory_follows_live_code() {
    let (sandbox, classes) = (Sandbox::new(), scaled(30_000, 1_000_000));
    let flags = "-Xms32m -Xmx32m -XX:+AlwaysPreTouch -XX:+UseSerialGC -XX:ReservedCodeCacheSize=8m -XX:TieredStopAtLevel=1 \
                 -Xcomp -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Gen0*::* -XX:CompileCommand=compileonly,java.lang.String*::*";
    let peak_with = |agent: String| {
        let (mut jvm, mut peak) = (
            sandbox.start(args![java(25), agent, flags, "Churn", classes, "0 500"]),
            0,
        );
        let deadline = Instant::now() + Duration::from_secs(scaled(300, 1800).into());
        while jvm.is_alive() {
            assert!(Instant::now() < deadline, "{agent} hangs");
            peak = peak.max(status_number(jvm.pid(), "RssAnon").unwrap_or(0));
            std::thread::sleep(Duration::from_millis(20));
        }
        let (status, stdout) = (
            jvm.0.wait().unwrap(),
            std::io::read_to_string(jvm.0.stdout.take().unwrap()).unwrap(),
        );
        assert!(
            status.success(),
            "{agent}: {status}: {stdout}{}",
            sandbox.read("stderr.log")
        );
        (peak, stdout)
    };
    let ((empty, expected), (ours, output)) = std::thread::scope(|scope| {
        let empty = scope.spawn(|| {
            peak_with(format!(
                "-agentpath:{}",
                sandbox.native("empty_agent").display()
            ))
        });
        let ours = peak_with(agent("log=quiet"));
        (empty.join().unwrap(), ours)
    });
    assert_eq!(output.lines().last(), expected.lines().last());
    sandbox.run(args![jitprof(), "dump --check", sandbox.only_dump()]);
    let records = sandbox.run(args![
        "sh -c",
        format!(
            "{} dump {} | grep -c '^load'",
            jitprof().display(),
            sandbox.only_dump().display()
        )
    ]);
    let loads: u32 = records.stdout.trim().parse().unwrap();
    println!("after {loads} loads: {ours} KB, against {empty} KB with an empty agent");
    assert!(loads >= classes && ours < empty + 12_000);
}
