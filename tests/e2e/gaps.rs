//! Stacks that are hard to follow. Each must be whole, or have its gap marked.

use crate::agent::SPIN;
use crate::args;
use crate::full_stacks::{is_possible, record};
use crate::report::{Stacks, count, total};
use crate::support::programs::{HOT, java, jdk_tool, source};
use crate::support::{Sandbox, agent, jitprof};

const WORK: &str = "Gen0000000.renamed_method__";

/// Asserts that there are enough samples, and that at least that many in a hundred pass.
#[track_caller]
fn assert_share(stacks: &Stacks, percent: u64, passes: impl Fn(&str) -> bool) {
    let failing = stacks
        .iter()
        .filter(|(stack, _)| !passes(&stack.join(";")))
        .max_by_key(|(_, count)| count);
    let (passing, total) = (count(stacks, &passes), total(stacks));
    assert!(
        total >= 50 && passing * 100 >= total * percent,
        "{passing} of {total}: {failing:#?}"
    );
}

#[test]
fn a_resumed_virtual_thread_has_its_gap_marked() {
    let is_true =
        |stack: &str| stack.contains("Resumed.outermost") || stack.contains(";[unknown caller];");
    for jdk in [21, 25] {
        for mode in ["full", "fp"] {
            let sandbox = Sandbox::new();
            let record = args![
                jitprof(),
                "record -F 999 -o a.txt --stacks",
                mode,
                "--",
                java(jdk),
                "Resumed 500"
            ];
            sandbox.run(record).says(0, &["have a gap"]);
            sandbox.inject("");
            for input in ["perf.data", "ours.data"] {
                let stacks = sandbox.stacks(&format!("-i {input} -I renamed_method"));
                assert_share(&stacks, 97, |stack| {
                    is_true(stack) && stack.contains("call_stub")
                });
                assert_eq!(
                    count(&stacks, |stack| stack.contains("thaw")),
                    0,
                    "{stacks:#?}"
                );
            }
        }
    }
}

#[test]
fn an_upcall_stands_on_the_native_code_that_made_it() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jdk_tool(25, "javac"),
        "-d .",
        source("jdk25/Upcall.java")
    ]);
    for mode in ["-Xint", "-Xmixed"] {
        record(
            &sandbox,
            args![
                jdk_tool(25, "java"),
                "--enable-native-access=ALL-UNNAMED",
                mode,
                "Upcall 600"
            ],
        );
        assert_share(&sandbox.stacks("-I Upcall.order"), 97, |stack| {
            let mut rest = stack;
            [
                "Upcall.main",
                "Upcall.search",
                "bsearch",
                "upcall_stub",
                "Upcall.order",
            ]
            .iter()
            .all(|frame| rest.find(frame).map(|at| rest = &rest[at..]).is_some())
        });
    }
}

#[test]
fn a_sample_at_the_interpreters_entry_is_whole() {
    for jdk in [8, 17, 25] {
        let sandbox = Sandbox::new();
        record(&sandbox, args![java(jdk), "-Xint demo.Hot 500"]);
        let stacks = sandbox
            .stacks("-I Interpreter|demo.Hot.spin|demo.Mixer.mix -X create_vm|LauncherHelper");
        assert_share(&stacks, 99, |stack| !stack.contains("[unknown caller]"));
    }
}

#[test]
fn a_barriers_slow_path_has_its_callers() {
    let inlining = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,*::step* -XX:CompileCommand=dontinline,*::litter";
    for (jdk, collector) in [
        (17, "-XX:+UseZGC"),
        (21, "-XX:+UseZGC"),
        (25, "-XX:+UseZGC"),
        (25, "-XX:+ExplicitGCInvokesConcurrent"),
    ] {
        let sandbox = Sandbox::new();
        record(
            &sandbox,
            args![
                java(jdk),
                collector,
                "-Xmx256m -XX:-TieredCompilation",
                inlining,
                "Barriers 1000"
            ],
        );
        let stacks = sandbox.stacks("-I Barriers.step2");
        let is_whole = |stack: &str| {
            stack.contains("Barriers.main")
                && stack.contains(".step1(Barriers$Node[], int);Barriers.step2")
        };
        assert_share(&stacks, 99, is_whole);
        assert!(stacks.iter().all(|(stack, _)| is_possible(stack)));
        assert!(
            collector != "-XX:+UseZGC"
                || count(&stacks, |stack| stack.contains("BarrierSetRuntime")) > 10,
            "{stacks:#?}"
        );
    }
}

#[test]
fn generated_classes_have_the_same_names_in_every_run() {
    for jdk in [8, 17] {
        let [first, second] = [0, 3].map(|others: u32| {
            let sandbox = Sandbox::new();
            record(&sandbox, args![java(jdk), "Generated", others]);
            let frames = sandbox
                .stacks(&format!("-I {WORK}"))
                .into_iter()
                .flat_map(|(stack, _)| stack);
            let is_generated = |frame: &String| {
                frame.contains("$Proxy") || frame.contains("GeneratedMethodAccessor")
            };
            frames
                .filter(is_generated)
                .collect::<std::collections::BTreeSet<_>>()
        });
        assert!(first.len() == 2 && first == second, "{first:?} {second:?}");
    }
}

const IN_LIBRARY: &str = "-I crunch|unpacked\\.so";
const CALLERS: &str = "Unpacked.work(boolean);Unpacked.burn(int);";

fn unpacked(sandbox: &Sandbox, when: &str, milliseconds: u32, method: &str) -> Vec<String> {
    let library = sandbox.build_library("cc -O2 -fomit-frame-pointer", source("native/unpacked.c"));
    args!["Unpacked", library, when, milliseconds, method]
}

fn has_symbols_and_callers(stack: &str) -> bool {
    stack.contains(CALLERS)
        && stack.contains("Java_Unpacked_burn;crunch")
        && !stack.contains("[unknown")
}

#[test]
fn a_deleted_library_is_kept_with_the_recording_of_a_command() {
    for when in ["at-once", "at-exit"] {
        let sandbox = Sandbox::new();
        let jvm = args![java(21), unpacked(&sandbox, when, 600, "burn")].join(" ");
        record(&sandbox, args!["sh -c", format!("{jvm}; true")]);
        assert_share(&sandbox.stacks(IN_LIBRARY), 99, has_symbols_and_callers);
        sandbox.inject("");
        assert!(
            sandbox
                .script("6.1", "ours.data")
                .iter()
                .filter(|sample| sample.has("crunch"))
                .count()
                > 50
        );
    }
}

#[test]
fn a_deleted_library_is_read_from_a_running_jvm() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![
        java(17),
        unpacked(&sandbox, "at-once", 60_000, "burn")
    ]);
    sandbox.run(args![jitprof(), "attach", jvm.pid(), "interpreted"]);
    sandbox
        .record(
            "6.1",
            &format!("--call-graph dwarf -p {}", jvm.pid()),
            args!["sleep 0.3"],
        )
        .success();
    assert_share(&sandbox.stacks(IN_LIBRARY), 99, has_symbols_and_callers);

    sandbox.run(args![jitprof(), "record -d 300ms -F 999 -p", jvm.pid()]);
    drop(jvm);
    assert_share(&sandbox.stacks(IN_LIBRARY), 99, has_symbols_and_callers);
}

#[test]
fn without_the_right_to_open_it_a_deleted_library_is_rebuilt_from_memory() {
    let sandbox = Sandbox::new();
    let program = unpacked(&sandbox, "at-once", 600, "burn");
    // Root without these capabilities is refused `/proc/PID/map_files` as any user is, and may
    // still sample.
    let unprivileged = "setpriv --bounding-set -sys_admin,-checkpoint_restore";
    sandbox.run(args![
        unprivileged,
        jitprof(),
        "record --stacks full -F 999 -o a.txt --",
        java(17),
        program
    ]);
    assert_share(&sandbox.stacks(IN_LIBRARY), 99, has_symbols_and_callers);
    let kept = sandbox.find("unpacked.so");
    assert!(
        !sandbox
            .run(args!["readelf -S", kept[0]])
            .stdout
            .contains(".symtab"),
        "this is the file itself"
    );
}

#[test]
fn a_library_that_is_gone_for_good_stands_on_its_java_callers_beyond_a_gap() {
    for mode in ["-Xint", "-Xbatch"] {
        let sandbox = Sandbox::new();
        let jvm = args![
            java(17),
            agent("interpreted,framepointers=off"),
            mode,
            unpacked(&sandbox, "at-once", 400, "burn")
        ];
        sandbox.record("6.1", "--call-graph dwarf", jvm).success();
        let expected =
            format!("{CALLERS}Unpacked.burn(int) [native];[unknown caller];[unpacked.so]");
        assert_share(&sandbox.stacks(IN_LIBRARY), 99, |stack| {
            stack.contains(&expected) && stack.contains("Unpacked.main")
        });
    }
}

#[test]
fn a_copy_that_ends_at_an_untouched_page_is_not_called_too_large() {
    let sandbox = Sandbox::new();
    let program = unpacked(&sandbox, "at-exit", 500, "sparse");
    let output = sandbox.run(args![
        jitprof(),
        "record --stacks full --stack-size 64K -F 999 -o a.txt --",
        java(17),
        program
    ]);
    assert!(
        !output
            .says(0, &["untouched"])
            .stderr
            .contains("larger than")
    );
    assert_share(&sandbox.stacks("-I Java_Unpacked_sparse"), 100, |stack| {
        stack.starts_with("[truncated];")
    });
}

#[test]
fn the_share_of_cut_stacks_is_of_the_threads_that_run_java() {
    let sandbox = Sandbox::new();
    let busy = "timeout 1 sh -c 'while :; do :; done' &";
    let jvm = args![java(17), HOT, "300"].join(" ");
    let output = sandbox.run(args![
        jitprof(),
        "record -o a.txt -e cpu-clock/max-stack=6/ -- sh -c",
        format!("{busy} {jvm}; wait")
    ]);
    let warning = output
        .warnings()
        .into_iter()
        .find(|warning| warning.contains("are cut short"))
        .unwrap();
    let counted: u64 = warning
        .split(" of ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let all = sandbox.stacks("-t");
    let in_shell = count(&all, |stack| stack.starts_with("[sh "));
    assert!(
        in_shell > 100 && counted + in_shell <= total(&all),
        "{warning}, {in_shell} in the shell"
    );
    assert!(counted >= count(&all, |stack| stack.contains("demo.Hot")));
}

#[test]
fn a_precise_event_with_stack_copies_gets_a_warning() {
    // These are offsets in the file's header and in `perf_event_attr`.
    const ATTRS_OFFSET: usize = 24;
    const TYPE: usize = 0;
    const PRECISE_IP_BYTE: usize = 42;

    let sandbox = Sandbox::recorded(
        "--call-graph dwarf,1024",
        args![java(17), agent(""), "Empty"],
    );
    assert!(
        !sandbox
            .run(args![jitprof(), "report"])
            .stderr
            .contains("precise")
    );
    // Few test machines have hardware counters, so the recording is relabelled as one of precise
    // cycles.
    let mut bytes = std::fs::read(sandbox.path("perf.data")).unwrap();
    let attr = u64::from_le_bytes(bytes[ATTRS_OFFSET..][..8].try_into().unwrap()) as usize;
    bytes[attr + TYPE] = 0;
    bytes[attr + PRECISE_IP_BYTE] |= 1;
    sandbox.write("perf.data", bytes);
    sandbox
        .run(args![jitprof(), "report"])
        .says(0, &["is a precise event", "-e cycles"]);
}

#[test]
fn without_its_meta_records_no_frame_is_skipped_unmarked() {
    for frame_pointers in ["off", "on"] {
        let sandbox = Sandbox::new();
        let jvm = args![
            java(17),
            agent(&format!("interpreted,framepointers={frame_pointers}")),
            HOT,
            "500"
        ];
        sandbox.record("6.1", "--call-graph dwarf", jvm).success();
        let meta = sandbox.only_dump().with_extension("meta");
        let whole = std::fs::read(&meta).unwrap();
        let first_of_ours = whole
            .windows(8)
            .position(|bytes| bytes == b"demo/Hot")
            .unwrap();

        std::fs::write(&meta, &whole[..first_of_ours]).unwrap();
        for warning in ["its meta file is cut short", "has no meta file"] {
            sandbox.run(args![jitprof(), "report"]).says(0, &[warning]);
            let stacks = sandbox.stacks("-I demo.Hot.spin");
            let has_its_caller =
                |stack: &str| stack.contains(&format!("demo.Hot.outer(int);{SPIN}"));
            if frame_pointers == "on" {
                assert_share(&stacks, 95, has_its_caller);
            } else {
                assert_share(&stacks, 100, |stack| {
                    stack.contains(&format!("[unknown caller];{SPIN}"))
                });
            }
            let _ = std::fs::remove_file(&meta);
        }
    }
}

#[test]
fn a_dump_that_was_cut_short_is_named() {
    let sandbox = Sandbox::recorded("-g", args![java(17), agent(""), HOT, "200"]);
    let dump = std::fs::File::options()
        .write(true)
        .open(sandbox.only_dump())
        .unwrap();
    dump.set_len(dump.metadata().unwrap().len() / 2).unwrap();
    sandbox.run(args![jitprof(), "report"]).says(
        0,
        &[".dump is damaged", "cut short at offset", "without a name"],
    );
}
