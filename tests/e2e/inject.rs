//! `jitprof inject`, read back by stock perf.

use std::fs;

use crate::agent::SPIN;
use crate::args;
use crate::library::{NODE_PROGRAM, assert_finds, tiny_jit};
use crate::support::perf::{ChurnNames, RECORD, Sample, jit_leaves, perf};
use crate::support::programs::{HOT, java, line_of};
use crate::support::{Output, Sandbox, agent, child_of, jitprof, share, signal, tool};

pub fn hot(jdk: u32) -> Vec<String> {
    args![java(jdk), agent("log=quiet"), HOT, "250"]
}

impl Sandbox {
    /// Injects `perf.data` into `ours.data`.
    #[track_caller]
    pub fn inject(&self, flags: &str) -> Output {
        self.run(args![
            jitprof(),
            "inject -j -i perf.data -o ours.data",
            flags
        ])
    }

    pub fn recorded(flags: &str, command: Vec<String>) -> Self {
        let sandbox = Self::new();
        sandbox.record("6.1", flags, command).success();
        sandbox
    }

    fn shell(&self, script: String) -> Output {
        self.run(args!["bash -o pipefail -c", script])
    }
}

#[track_caller]
fn assert_named(samples: &[Sample]) {
    assert!(share(jit_leaves(samples), |leaf| leaf.is_named()) >= 0.99);
    assert!(jit_leaves(samples).filter(|leaf| leaf.name == SPIN).count() > 30);
}

fn agrees_with_stock(version: &str) {
    for command in [
        hot(21),
        args![
            java(17),
            format!("-agentpath:{}", tool("libperf-jvmti.so").display()),
            "-XX:+PreserveFramePointer",
            HOT,
            "250"
        ],
        args![
            "node --perf-prof --perf-prof-unwinding-info -e",
            NODE_PROGRAM.to_owned()
        ],
    ] {
        let sandbox = Sandbox::new();
        sandbox.record(version, "-g", command).success();
        let summary = sandbox.inject("");
        assert_eq!(
            (sandbox.find(".so").len(), summary.stderr.lines().count()),
            (1, 1),
            "{summary:?}"
        );
        let (ours, stock) = (
            sandbox.script(version, "ours.data"),
            sandbox.stock_inject(version),
        );
        assert_eq!(ours.len(), stock.len());
        assert!(jit_leaves(&stock).filter(|leaf| leaf.is_named()).count() > 100);
        for (ours, stock) in ours
            .iter()
            .zip(&stock)
            .flat_map(|(ours, stock)| ours.frames.iter().zip(&stock.frames))
        {
            assert!(
                !stock.is_named() || ours.name == stock.name,
                "{ours:?} {stock:?}"
            );
        }
    }
}

#[test]
fn agrees_with_perf_6_1() {
    agrees_with_stock("6.1");
}

#[test]
fn agrees_with_perf_6_3() {
    agrees_with_stock("6.3");
}

#[test]
fn agrees_with_perf_6_12() {
    agrees_with_stock("6.12");
}

#[test]
fn sorting_by_source_line_works() {
    let sandbox = Sandbox::recorded("-g", hot(17));
    sandbox.inject("");
    for version in ["6.1", "6.3", "6.12"] {
        let by_line = sandbox.run(args![
            perf(version),
            "report --stdio --no-children -g none --no-inline --sort srcline -i ours.data --symbols",
            SPIN.to_owned()
        ]);
        assert!(
            by_line.stdout.contains(&format!(
                "Mixer.java:{}",
                line_of("demo/Mixer.java", "mix works")
            )),
            "{by_line:?}"
        );
    }
}

#[test]
fn annotate_works() {
    let annotate = |sandbox: &Sandbox, version, name: &str| {
        sandbox
            .run(args![
                perf(version),
                "annotate --stdio -i ours.data",
                name.to_owned()
            ])
            .stdout
    };
    let sandbox = Sandbox::recorded("-g", hot(17));
    for (version, flags) in [("6.1", ""), ("6.3", ""), ("6.1", "--inline")] {
        sandbox.inject(flags);
        assert!(annotate(&sandbox, version, SPIN).contains("imul"));
    }
    // Debian's perf 6.12 crashes on generated code that calls other code, after stock inject too.
    let sandbox = Sandbox::recorded("", args![tiny_jit(), "dump ."]);
    sandbox.inject("");
    assert!(annotate(&sandbox, "6.12", "times_five").contains("dec"));
}

#[test]
fn inlined_methods_become_frames() {
    let sandbox = Sandbox::recorded("-g", hot(25));
    sandbox.inject("--inline");
    let expected = [
        "demo.Mixer.mix(long)",
        SPIN,
        "demo.Mixer.relay(int)",
        "demo.Hot.outer(int)",
    ];
    for version in ["6.1", "6.12"] {
        let samples = sandbox.script(version, "ours.data");
        let in_spin = || {
            samples
                .iter()
                .filter(|sample| sample.has(SPIN) && sample.frames[0].is_jit())
        };
        assert!(share(in_spin(), |sample| sample.names().starts_with(&expected)) > 0.3);
        assert!(
            share(in_spin(), |sample| sample.names().starts_with(&expected)
                || sample.names().starts_with(&expected[1..]))
                > 0.97
        );
    }
    let samples = sandbox.script_with_lines("6.1", "ours.data", |sample| {
        sample.names().starts_with(&expected)
    });
    let lines = [
        ("Mixer", "mix works"),
        ("Hot", "spin calls mix"),
        ("Mixer", "relay calls spin"),
        ("Hot", "outer calls relay"),
    ];
    for (frame, (class, comment)) in samples[0].frames.iter().zip(lines) {
        assert!(
            frame.source.ends_with(&format!(
                "{class}.java:{}",
                line_of(&format!("demo/{class}.java"), comment)
            )),
            "{frame:?}"
        );
    }
}

#[test]
fn every_form_of_recording() {
    for (version, flags) in [
        ("6.1", "-g -z"),
        ("6.12", "-z"),
        ("6.1", "--threads -g"),
        ("6.1", "--threads -z"),
        ("6.1", "--buildid-mmap -d"),
        ("6.1", "-e task-clock/call-graph=fp/ --sample-cpu"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.record(version, flags, hot(17)).success();
        assert_eq!(sandbox.inject("--inline").warnings(), [""; 0]);
        assert!(
            sandbox
                .script(version, "ours.data")
                .iter()
                .filter(|sample| sample.has(SPIN))
                .count()
                > 100,
            "{flags}"
        );
        assert!(
            share(jit_leaves(&sandbox.script(version, "ours.data")), |leaf| {
                leaf.is_named()
            }) >= 0.99,
            "{flags}"
        );
    }
}

#[test]
fn pipes_in_and_out() {
    let (sandbox, jitprof) = (
        Sandbox::recorded("-g", hot(17)),
        jitprof().display().to_string(),
    );
    sandbox.shell(format!(
        "{jitprof} inject -i perf.data -o - | cat > ours.data"
    ));
    assert_named(&sandbox.script("6.1", "ours.data"));
    for flags in ["-g", "-z"] {
        sandbox.shell(format!(
            "perf {RECORD} {flags} -o - -- sh -c '{} >&2' | {jitprof} inject -i - -o - | cat > ours.data",
            hot(17).join(" ")
        ));
        assert_named(&sandbox.script("6.1", "ours.data"));
    }
}

#[test]
fn two_jvms_get_an_image_each() {
    let sandbox = Sandbox::recorded(
        "-g",
        args![
            "sh -c",
            format!("{} & {}; wait", hot(8).join(" "), hot(25).join(" "))
        ],
    );
    sandbox.inject("");
    assert_named(&sandbox.script("6.1", "ours.data"));
    assert_eq!(sandbox.find(".so").len(), 2);
}

#[test]
fn a_jvm_in_a_pid_namespace_exited_or_running() {
    let sandbox = Sandbox::recorded("-g", args!["unshare --pid --fork --mount-proc", hot(17)]);
    sandbox.inject("");
    assert_named(&sandbox.script("6.1", "ours.data"));

    // This one's dump is on a mount that only it can see.
    let sandbox = Sandbox::new();
    let script = r#"mkdir private; mount -t tmpfs none private; exec "$@""#.to_owned();
    let container = sandbox.start(args![
        "unshare --pid --kill-child --mount-proc sh -c",
        script,
        "-",
        java(17),
        agent("dir=private"),
        HOT,
        "60000"
    ]);
    sandbox
        .record(
            "6.1",
            &format!("-g -p {}", child_of(container.pid())),
            args!["sleep 0.4"],
        )
        .success();
    sandbox.inject("");
    assert_named(&sandbox.script("6.1", "ours.data"));
}

#[test]
fn a_recording_whose_perf_was_killed() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(17), agent(""), HOT, "60000"]);
    let mut perf = sandbox
        .command(&args!["perf", RECORD, "-g -m 4 -o perf.data -p", jvm.pid()])
        .spawn()
        .unwrap();
    crate::support::wait_until(|| {
        sandbox
            .path("perf.data")
            .metadata()
            .is_ok_and(|file| file.len() > 100_000)
    });
    signal(perf.id(), "KILL");
    perf.wait().unwrap();
    sandbox.inject("").says(0, &["perf did not finish"]);
    assert_named(&sandbox.script("6.1", "ours.data"));
}

#[test]
fn reused_addresses_with_and_without_the_clock() {
    let churn = args![
        java(25),
        agent(""),
        "-XX:ReservedCodeCacheSize=3m -Xmx32m Churn 200 3000 20 log"
    ];
    let sandbox = Sandbox::new();
    let log = sandbox.record("6.1", "", churn.clone()).success().stdout;
    sandbox.inject("");
    let names = ChurnNames::of(&log, &sandbox.script("6.1", "ours.data"));
    assert!(
        names.total > 200 && names.wrong == 0 && names.unnamed * 200 <= names.total,
        "{names:?}"
    );

    sandbox.run(args![
        "perf",
        RECORD.replace("-k mono", "").as_str(),
        "-o perf.data --",
        churn
    ]);
    sandbox
        .inject("")
        .says(0, &["Add -k mono", "at reused addresses"]);
    let samples = sandbox.script("6.1", "ours.data");
    assert!(
        jit_leaves(&samples).any(|leaf| leaf.name == "Interpreter")
            && jit_leaves(&samples).any(|leaf| !leaf.is_named())
    );
}

#[test]
fn moved_code_keeps_its_name() {
    let sandbox = Sandbox::recorded("", args![tiny_jit(), "dump ."]);
    sandbox.inject("");
    assert_finds(
        &sandbox.script("6.1", "ours.data"),
        &["times_five", "times_seven", "times_eleven"],
    );
}

#[test]
fn a_moved_missing_or_damaged_dump() {
    let sandbox = Sandbox::recorded("", hot(17));
    let dump = sandbox.only_dump();
    fs::rename(sandbox.path(".debug"), sandbox.path("moved")).unwrap();
    sandbox.inject("").says(
        0,
        &[
            dump.to_str().unwrap(),
            "--dump",
            "0 samples in generated code named",
            "without a usable dump",
        ],
    );
    let moved = sandbox.only_dump();
    for place in ["moved", moved.to_str().unwrap()] {
        assert_eq!(
            sandbox.inject(&format!("--dump {place}")).warnings(),
            [""; 0]
        );
        assert_named(&sandbox.script("6.1", "ours.data"));
    }
    fs::write(
        &moved,
        [
            fs::read(&moved).unwrap(),
            vec![1; 16],
            vec![0, 0, 0, 0, 3],
            vec![0; 20],
        ]
        .concat(),
    )
    .unwrap();
    sandbox.inject("--dump moved");
    assert_named(&sandbox.script("6.1", "ours.data"));
    fs::write(&moved, "nonsense").unwrap();
    sandbox
        .inject(&format!("--dump {}", moved.display()))
        .says(0, &[moved.to_str().unwrap(), "not a jitdump"]);
}

#[test]
fn a_dump_without_a_marker_is_found_by_its_addresses() {
    let script =
        r#"mkdir small; mount -t tmpfs -o noexec none small; "$@"; cp -r small kept"#.to_owned();
    let sandbox = Sandbox::recorded(
        "",
        args![
            "unshare --mount sh -c",
            script,
            "-",
            java(17),
            agent("dir=small"),
            HOT,
            "250"
        ],
    );
    sandbox.inject("--dump kept");
    assert_named(&sandbox.script("6.1", "ours.data"));
}

#[test]
fn images_are_repeatable_and_safely_placed() {
    let sandbox = Sandbox::recorded("-g", hot(17));
    sandbox.inject("-E");
    assert!(sandbox.find(".so").is_empty());
    let without_images = fs::read(sandbox.path("ours.data")).unwrap();
    sandbox.inject("");
    let image = sandbox.find(".so").remove(0);
    let first = fs::read(&image).unwrap();
    assert!(fs::read(sandbox.path("ours.data")).unwrap() == without_images);

    fs::remove_file(&image).unwrap();
    std::os::unix::fs::symlink(sandbox.write("victim", "precious"), &image).unwrap();
    sandbox.inject("");
    assert!(sandbox.read("victim") == "precious" && fs::read(&image).unwrap() == first);
    sandbox.run(args![
        jitprof(),
        "inject --inline -i perf.data -o second.data"
    ]);
    assert_named(&sandbox.script("6.1", "ours.data"));

    let read_only = format!(
        "mount --bind -o ro .debug .debug; mkdir out; {} inject -i perf.data -o out/third.data",
        jitprof().display()
    );
    sandbox.run(args!["unshare --mount sh -c", read_only]);
    assert!(
        sandbox
            .path("out")
            .join(image.file_name().unwrap())
            .exists()
    );
    assert_named(&sandbox.script("6.1", "out/third.data"));
}

#[test]
fn bad_input_is_refused_and_nothing_is_lost() {
    let sandbox = Sandbox::recorded("", args!["sleep 0.01"]);
    let original = fs::read(sandbox.path("perf.data")).unwrap();
    let inject = |input: &str, output: &str| {
        sandbox.try_run(args![jitprof(), "inject -i", input, "-o", output])
    };
    inject("perf.data", "./perf.data").says(2, &["is the input"]);
    assert!(fs::read(sandbox.path("perf.data")).unwrap() == original);

    sandbox.write("threads/data", &original);
    sandbox.write("threads/data.0", "");
    inject("threads", "threads/data.0").says(2, &["is the input"]);
    sandbox
        .try_run(args![
            jitprof(),
            "report -i threads --format text -o threads/data"
        ])
        .says(2, &["is the input"]);
    sandbox
        .try_run(args![jitprof(), "report -i threads/data.0"])
        .says(1, &["data.0", "it is empty"]);

    sandbox.write("out", "earlier");
    sandbox.write("cut", &original[..original.len() / 2]);
    sandbox.write("text", "hello, this is no recording");
    inject("cut", "out").says(1, &["cut", "cut short", "offset"]);
    inject("text", "out").says(1, &["text", "not a perf recording", "offset 0"]);
    inject("absent", "out").says(1, &["absent", "No such file"]);
    inject("perf.data", "no/such/folder").says(1, &["no/such/folder", "-o"]);
    assert_eq!(sandbox.read("out"), "earlier");
}
