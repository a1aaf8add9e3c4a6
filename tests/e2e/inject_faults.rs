//! `jitprof inject` when its input is damaged or missing, or its output is in danger.

use std::fs;

use crate::args;
use crate::inject::assert_named;
use crate::support::jdks::{Jdk, java};
use crate::support::perf::RECORD;
use crate::support::process::Running;
use crate::support::programs::{HOT, UNTIL_KILLED, hot_with_agent};
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;
use crate::support::{agent, jitprof, wait_until};

#[test]
fn a_recording_whose_perf_was_killed() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::usual()), agent(""), HOT, UNTIL_KILLED]);
    // With buffers of four pages, perf writes to its file often.
    let record = args!["perf", RECORD, "-g -m 4 -o perf.data -p", jvm.pid()];
    let mut perf = Running::spawn(&mut sandbox.command(&record));
    let data = sandbox.path("perf.data");
    wait_until(|| data.metadata().is_ok_and(|file| file.len() > 100_000));
    perf.kill();
    perf.wait();
    sandbox.inject("").says(0, &["perf did not finish"]);
    assert_named(&sandbox.script("ours.data"));
}

#[test]
fn a_moved_missing_or_damaged_dump() {
    let sandbox = Sandbox::recorded("", hot_with_agent(Jdk::usual()));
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
        sandbox
            .inject(&format!("--dump {place}"))
            .assert_no_warnings();
        assert_named(&sandbox.script("ours.data"));
    }

    let mut damaged = fs::read(&moved).unwrap();
    // To a reader, this is the header of a record that is far longer than the rest of the file.
    damaged.extend([1; 16]);
    damaged.extend([0, 0, 0, 0, 3]);
    damaged.extend([0; 20]);
    fs::write(&moved, damaged).unwrap();
    sandbox.inject("--dump moved");
    assert_named(&sandbox.script("ours.data"));
    fs::write(&moved, "nonsense").unwrap();
    sandbox
        .inject(&format!("--dump {}", moved.display()))
        .says(0, &[moved.to_str().unwrap(), "not a jitdump"]);
}

#[test]
fn a_dump_without_a_marker_is_found_by_its_addresses() {
    // On a noexec mount, the agent cannot make the mapping that names the dump in a recording.
    let script = r#"mkdir small; mount -t tmpfs -o noexec none small; "$@"; cp -r small kept"#;
    let jvm = args![java(Jdk::usual()), agent("dir=small"), HOT, "250"];
    let sandbox = Sandbox::recorded(
        "",
        args!["unshare --mount sh -c", one_word(script), "-", jvm],
    );
    sandbox.inject("--dump kept");
    assert_named(&sandbox.script("ours.data"));
}

#[test]
fn images_are_repeatable_and_safely_placed() {
    let sandbox = Sandbox::recorded("-g", hot_with_agent(Jdk::usual()));
    sandbox.inject("-E");
    assert!(sandbox.find(".so").is_empty());
    let without_images = sandbox.read_bytes("ours.data");
    sandbox.inject("");
    let image = sandbox.find(".so").remove(0);
    let first = fs::read(&image).unwrap();
    assert!(sandbox.read_bytes("ours.data") == without_images);

    fs::remove_file(&image).unwrap();
    std::os::unix::fs::symlink(sandbox.write("victim", "precious"), &image).unwrap();
    sandbox.inject("");
    assert_eq!(sandbox.read("victim"), "precious");
    assert!(fs::read(&image).unwrap() == first);
    sandbox.run(args![
        jitprof(),
        "inject --inline -i perf.data -o second.data"
    ]);
    assert_named(&sandbox.script("ours.data"));

    // Where the dump's folder is read-only, the image goes beside the output.
    let inject = format!(
        "{} inject -i perf.data -o out/third.data",
        jitprof().display()
    );
    let script = format!("mount --bind -o ro .debug .debug; mkdir out; {inject}");
    sandbox.run(args!["unshare --mount sh -c", script]);
    let beside_output = sandbox.path("out").join(image.file_name().unwrap());
    assert!(beside_output.exists());
    assert_named(&sandbox.script("out/third.data"));
}

#[test]
fn bad_input_is_refused_and_nothing_is_lost() {
    let sandbox = Sandbox::recorded("", args!["sleep 0.01"]);
    let original = sandbox.read_bytes("perf.data");
    let inject = |input: &str, output: &str| {
        sandbox.try_run(args![jitprof(), "inject -i", input, "-o", output])
    };
    inject("perf.data", "./perf.data").says(2, &["is the input"]);
    assert!(sandbox.read_bytes("perf.data") == original);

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
