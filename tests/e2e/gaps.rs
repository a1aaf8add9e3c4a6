//! Stacks that are hard to follow. Each must be whole, or have its gap marked.

use std::collections::BTreeSet;
use std::fs;

use crate::args;
use crate::deleted_libraries::unpacked;
use crate::support::chains::is_possible;
use crate::support::jdks::{Jdk, java};
use crate::support::programs::{HOT, SPIN, source};
use crate::support::sandbox::Sandbox;
use crate::support::stacks::Stacks;
use crate::support::{agent, jitprof, number_after};

#[test]
fn a_resumed_virtual_thread_whose_frames_are_not_copied_has_its_gap_marked() {
    let is_whole_or_marked =
        |stack: &str| stack.contains("Resumed.outermost") || stack.contains(";[unknown caller];");
    for jdk in [Jdk::V21, Jdk::V25] {
        for mode in ["full --no-agent", "fp"] {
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
                stacks.assert_percent(97, |stack| {
                    is_whole_or_marked(stack) && stack.contains("call_stub")
                });
                assert_eq!(stacks.count_with("thaw"), 0, "{stacks:#?}");
            }
        }
    }
}

#[test]
fn an_upcall_stands_on_the_native_code_that_made_it() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        Jdk::V25.tool("javac"),
        "-d .",
        source("jdk25/Upcall.java")
    ]);
    for mode in ["-Xint", "-Xmixed"] {
        sandbox.record_full_stacks(args![
            Jdk::V25.tool("java"),
            "--enable-native-access=ALL-UNNAMED",
            mode,
            "Upcall 600"
        ]);
        let chain = [
            "Upcall.main",
            "Upcall.search",
            "bsearch",
            "upcall_stub",
            "Upcall.order",
        ];
        let stacks = sandbox.stacks("-I Upcall.order");
        stacks.assert_percent(97, |stack| has_in_order(stack, &chain));
    }
}

fn has_in_order(text: &str, parts: &[&str]) -> bool {
    let mut rest = text;
    for part in parts {
        let Some(offset) = rest.find(part) else {
            return false;
        };
        rest = &rest[offset..];
    }
    true
}

#[test]
fn a_sample_at_the_interpreters_entry_is_whole() {
    for jdk in [Jdk::V8, Jdk::V17, Jdk::V25] {
        let sandbox = Sandbox::new();
        sandbox.record_full_stacks(args![java(jdk), "-Xint demo.Hot 500"]);
        let stacks = sandbox
            .stacks("-I Interpreter|demo.Hot.spin|demo.Mixer.mix -X create_vm|LauncherHelper");
        stacks.assert_percent(99, |stack| !stack.contains("[unknown caller]"));
    }
}

/// Records `Barriers`, and asserts that the stacks of its innermost step are whole.
fn whole_stacks_in_barriers(jdk: Jdk, collector: &str) -> Stacks {
    let sandbox = Sandbox::new();
    let flags = "-Xmx256m -XX:-TieredCompilation -XX:CompileCommand=quiet \
                 -XX:CompileCommand=dontinline,*::step* -XX:CompileCommand=dontinline,*::litter";
    sandbox.record_full_stacks(args![java(jdk), collector, flags, "Barriers 1000"]);
    let stacks = sandbox.stacks("-I Barriers.step2");
    // A caller that is compiled just before a collection is in doubt for a round.
    stacks.assert_percent(97, |stack| {
        stack.contains("Barriers.main")
            && stack.contains(".step1(Barriers$Node[], int);Barriers.step2")
    });
    assert!(stacks.iter().all(|stack| is_possible(&stack.frames)));
    stacks
}

#[test]
fn a_barriers_slow_path_has_its_callers() {
    for jdk in [Jdk::V17, Jdk::V21, Jdk::V25] {
        let stacks = whole_stacks_in_barriers(jdk, "-XX:+UseZGC");
        let in_barrier = stacks.count_with("BarrierSetRuntime");
        let whole = stacks
            .count(|stack| stack.contains("BarrierSetRuntime") && stack.contains("Barriers.main"));
        assert!(whole > 10 && whole * 4 > in_barrier * 3, "{stacks:#?}");
    }
    whole_stacks_in_barriers(Jdk::V25, "-XX:+ExplicitGCInvokesConcurrent");
}

#[test]
fn an_entry_barrier_has_its_callers() {
    for jdk in [Jdk::V21, Jdk::V25] {
        let sandbox = Sandbox::new();
        sandbox.record_full_stacks(args![java(jdk), "-Xmx64m Collected 1500"]);
        sandbox
            .stacks("-I nmethod_stub_entry_barrier")
            .assert_percent(90, |stack| {
                stack.contains("JavaMain;") && !stack.contains("[unknown caller]")
            });
    }
}

#[test]
fn a_socket_call_with_a_large_native_frame_has_its_callers_and_its_kernel_frames() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jitprof(),
        "record -o a.txt --",
        java(Jdk::V8),
        "Echo 1500"
    ]);
    let stacks = sandbox.stacks("-I Java_java_net_Socket(In|Out)putStream_socket");
    stacks.assert_percent(80, |stack| stack.contains(";Echo."));
    stacks.assert_percent(30, |stack| {
        stack.contains(";Echo.") && stack.contains("tcp_")
    });
}

#[test]
fn tables_for_debuggers_serve_too() {
    let sandbox = Sandbox::new();
    let compiler =
        "cc -O2 -g -fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables";
    let library = sandbox.build_library(compiler, source("native/unpacked.c"));
    sandbox.record_full_stacks(args![
        java(Jdk::usual()),
        "Unpacked",
        library,
        "at-exit 400 burn"
    ]);
    sandbox.stacks("-I crunch").assert_percent(99, |stack| {
        stack.contains("[native];Java_Unpacked_burn;crunch")
    });
}

/// The frames of proxies and reflective accessors in a run of `Generated`. The JVM numbers such
/// classes, so making others first changes their own names.
fn generated_frames(jdk: Jdk, others_made_first: u32) -> BTreeSet<String> {
    let sandbox = Sandbox::new();
    sandbox.record_full_stacks(args![java(jdk), "Generated", others_made_first]);
    sandbox
        .stacks("-I Gen0000000.renamed_method__")
        .frames()
        .filter(|frame| frame.contains("$Proxy") || frame.contains("GeneratedMethodAccessor"))
        .map(String::from)
        .collect()
}

#[test]
fn generated_classes_have_the_same_names_in_every_run() {
    for jdk in [Jdk::V8, Jdk::V17] {
        let first = generated_frames(jdk, 0);
        let second = generated_frames(jdk, 3);
        assert_eq!(first.len(), 2, "{first:?}");
        assert_eq!(first, second);
    }
}

#[test]
fn a_copy_that_ends_at_an_untouched_page_is_not_called_too_large() {
    let sandbox = Sandbox::new();
    let program = unpacked(&sandbox, "at-exit", 500, "sparse");
    let output = sandbox.run(args![
        jitprof(),
        "record --no-agent -F 999 -o a.txt --",
        java(Jdk::usual()),
        program
    ]);
    assert!(!output.stderr.contains("larger than"));
    output.says(0, &["untouched"]);
    sandbox
        .stacks("-I Java_Unpacked_sparse")
        .assert_percent(100, |stack| stack.starts_with("[truncated];"));
}

#[test]
fn the_share_of_cut_stacks_is_of_the_threads_that_run_java() {
    let sandbox = Sandbox::new();
    let busy = "timeout 1 sh -c 'while :; do :; done' &";
    let jvm = args![java(Jdk::usual()), HOT, "300"].join(" ");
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
    let counted = number_after(" of ", warning) as u64;
    let all = sandbox.stacks("-t");
    let in_shell = all.count(|stack| stack.starts_with("[sh "));
    assert!(in_shell > 100, "{warning}, {in_shell} in the shell");
    assert!(
        counted + in_shell <= all.total(),
        "{warning}, {in_shell} in the shell"
    );
    assert!(counted >= all.count_with("demo.Hot"));
}

#[test]
fn a_precise_event_with_stack_copies_gets_a_warning() {
    /// The offset of `attrs.offset` in `perf_file_header`.
    const ATTRS_OFFSET: usize = 24;
    /// The offset of `type` in `perf_event_attr`.
    const TYPE_OFFSET: usize = 0;
    const PERF_TYPE_HARDWARE: u8 = 0;
    /// The byte of `perf_event_attr` whose lowest bit is the upper bit of `precise_ip`.
    const PRECISE_IP_BYTE: usize = 42;

    let sandbox = Sandbox::recorded(
        "--call-graph dwarf,1024",
        args![java(Jdk::usual()), agent(""), "Empty"],
    );
    let report = sandbox.run(args![jitprof(), "report"]);
    assert!(!report.stderr.contains("precise"));

    // Few test machines have hardware counters, so the recording is relabelled as one of precise
    // cycles.
    let mut bytes = sandbox.read_bytes("perf.data");
    let attr = u64::from_le_bytes(bytes[ATTRS_OFFSET..][..8].try_into().unwrap()) as usize;
    bytes[attr + TYPE_OFFSET] = PERF_TYPE_HARDWARE;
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
            java(Jdk::usual()),
            agent(&format!("interpreted,framepointers={frame_pointers}")),
            HOT,
            "500"
        ];
        sandbox.record("--call-graph dwarf", jvm);
        let meta = sandbox.only_dump().with_extension("meta");
        let whole = fs::read(&meta).unwrap();
        let class = b"demo/Hot";
        let first_mention = whole
            .windows(class.len())
            .position(|bytes| bytes == class)
            .unwrap();

        let check_report = |warning| {
            sandbox.run(args![jitprof(), "report"]).says(0, &[warning]);
            let stacks = sandbox.stacks("-I demo.Hot.spin");
            if frame_pointers == "on" {
                let with_its_caller = format!("demo.Hot.outer(int);{SPIN}");
                stacks.assert_percent(95, |stack| stack.contains(&with_its_caller));
            } else {
                let with_a_marker = format!("[unknown caller];{SPIN}");
                stacks.assert_percent(100, |stack| stack.contains(&with_a_marker));
            }
        };
        fs::write(&meta, &whole[..first_mention]).unwrap();
        check_report("its meta file is cut short");
        fs::remove_file(&meta).unwrap();
        check_report("has no meta file");
    }
}

#[test]
fn a_dump_that_was_cut_short_is_named() {
    let sandbox = Sandbox::recorded("-g", args![java(Jdk::usual()), agent(""), HOT, "200"]);
    let dump = fs::File::options()
        .write(true)
        .open(sandbox.only_dump())
        .unwrap();
    dump.set_len(dump.metadata().unwrap().len() / 2).unwrap();
    sandbox.run(args![jitprof(), "report"]).says(
        0,
        &[".dump is damaged", "cut short at offset", "without a name"],
    );
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_signal_handler_has_the_callers_of_what_it_has_interrupted() {
    let sandbox = Sandbox::new();
    let jvm = args![java(Jdk::usual()), sandbox.natives_program(), "signal 400"];
    sandbox.run(args![jitprof(), "record -o a.txt --", jvm]);
    let stacks = sandbox.stacks("-I natives.so");
    assert!(stacks.total() > 50, "{stacks:?}");
    stacks.assert_percent(98, |stack| {
        stack.contains("Natives.main(java.lang.String[]);Natives.raise()")
            && !stack.contains("[unknown")
    });
}
