//! Small files that stand for very much. Each is read, or refused, with little memory.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::args;
use crate::support::jitprof;
use crate::support::output::Output;
use crate::support::sandbox::Sandbox;

const TOO_LARGE: [&str; 2] = ["the limit for a file of its size", "unpack it with gunzip"];
const PERIOD: &str = "folder/2026-01-01T00-00-00.000Z_shop_7_cpu.pb.gz";

/// The cap is twice the least that any input may take.
fn report_under_cap(sandbox: &Sandbox, input: &str) -> Output {
    let cap = format!("--data={}", 512 << 20);
    sandbox.try_run(args!["prlimit", cap, jitprof(), "report --top 1 -i", input])
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// pprof and JFR both write numbers so.
fn numbers(values: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &value in values {
        prost::encoding::encode_varint(value, &mut bytes);
    }
    bytes
}

fn message(field: u64, contents: &[u8]) -> Vec<u8> {
    [&numbers(&[field << 3 | 2, contents.len() as u64]), contents].concat()
}

/// Fields 1, 2 and so on of a message.
fn number_fields(values: &[u64]) -> Vec<u8> {
    let fields = (1..).zip(values).map(|(field, &value)| [field << 3, value]);
    numbers(Vec::from_iter(fields).as_flattened())
}

fn pprof_location(id: u64, function_ids: impl Iterator<Item = u64>) -> Vec<u8> {
    let lines = function_ids.flat_map(|function| message(4, &number_fields(&[function])));
    message(4, &[number_fields(&[id]), lines.collect()].concat())
}

/// Of a millisecond.
fn pprof_sample(location_ids: &[u64]) -> Vec<u8> {
    let fields = [message(1, &numbers(location_ids)), message(2, &[1])];
    message(2, &fields.concat())
}

/// A whole pprof, with one sample in the function and location 1. The next string is the fifth.
fn small_pprof() -> Vec<u8> {
    let strings = ["", "cpu", "milliseconds", "work"].map(|text| message(6, text.as_bytes()));
    let rest = [
        message(1, &number_fields(&[1, 2])),
        message(5, &number_fields(&[1, 3])),
        pprof_location(1, [1].into_iter()),
        pprof_sample(&[1]),
        // Its date is after the start of every period here.
        numbers(&[9 << 3, 1 << 61]),
    ];
    [strings.concat(), rest.concat()].concat()
}

/// Each of its samples has a root of its own, and then 10,000 inlined frames.
fn pprof_of_many_deep_stacks() -> Vec<u8> {
    let mut pprof = small_pprof();
    pprof.extend(pprof_location(2, std::iter::repeat_n(1, 10_000)));
    for id in 3..10_000 {
        pprof.extend(message(6, format!("root{id}").as_bytes()));
        pprof.extend(message(5, &number_fields(&[id, id + 1])));
        pprof.extend(pprof_location(id, [id].into_iter()));
        pprof.extend(pprof_sample(&[2, id]));
    }
    pprof
}

#[test]
fn a_pprofs_empty_entries_take_little_memory() {
    let sandbox = Sandbox::new();
    let [types, samples, strings] = [1, 2, 6].map(|field| message(field, &[]));
    for (entry, count) in [(types, 2 << 20), (samples, 8 << 20), (strings, 24 << 20)] {
        sandbox.write("a.pb", [small_pprof(), entry.repeat(count)].concat());
        let output = report_under_cap(&sandbox, "a.pb").success();
        assert!(output.stdout.starts_with("1 sample of cpu"), "{output:?}");
    }
}

#[test]
fn a_pprof_past_a_limit_is_refused() {
    let sandbox = Sandbox::new();
    let refuses = |pprof: Vec<u8>, causes: &[&str]| {
        sandbox.write("a.pprof", pprof);
        report_under_cap(&sandbox, "a.pprof").says(1, &[&["a.pprof"], causes].concat());
    };
    refuses(pprof_of_many_deep_stacks(), &TOO_LARGE);
    let locations = message(4, &[]).repeat(15 << 20);
    refuses(gzipped(&[small_pprof(), locations].concat()), &TOO_LARGE);
    let deep_sample = message(2, &message(1, &[1; 2 << 20]));
    refuses([small_pprof(), deep_sample].concat(), &["more than 1 MB"]);

    // The file's hole is the text of its last string.
    let start = [small_pprof(), numbers(&[6 << 3 | 2, 300 << 20])].concat();
    let size = start.len() + (300 << 20);
    sandbox.write("a.pprof", start);
    sandbox.run(args!["truncate -s", size.to_string(), "a.pprof"]);
    report_under_cap(&sandbox, "a.pprof").says(1, &["256 MB or more", "a shorter time"]);
}

#[test]
fn a_file_in_a_watchs_folder_has_the_same_limits() {
    let sandbox = Sandbox::new();
    sandbox.write(PERIOD, gzipped(&pprof_of_many_deep_stacks()));
    let later = PERIOD.replace("00-00-00", "00-01-00");
    sandbox.write(&later, gzipped(&small_pprof()));
    let folder_and_name = Vec::from_iter(PERIOD.split('/'));
    report_under_cap(&sandbox, "folder")
        .says(1, &[&folder_and_name[..], &["out of the folder"]].concat());

    sandbox.run(args![
        "sh -c",
        format!("head -c 40M /dev/zero | gzip >{PERIOD}")
    ]);
    let output = report_under_cap(&sandbox, "folder").success();
    output.assert_one_warning("500 times its size");
    assert!(output.stdout.starts_with("1 sample of cpu"), "{output:?}");
}

#[test]
fn collapsed_stacks_are_cut_or_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("deep", "f;".repeat(1 << 20) + "leaf 3\n");
    let stacks = sandbox.stacks("-i deep");
    let stack = stacks.iter().next().unwrap();
    assert_eq!((stack.root(), stack.frames.len()), ("[truncated]", 65_537));
    assert_eq!(stacks.count_ending_in(";f;leaf"), 3);

    let frames = ";f".repeat(10_000);
    let lines: String = (0..1500)
        .map(|root| format!("r{root}{frames} 1\n"))
        .collect();
    sandbox.write("wide", gzipped(lines.as_bytes()));
    report_under_cap(&sandbox, "wide").says(1, &TOO_LARGE);

    sandbox.write("long", ";".repeat(17 << 20) + "f 1\n");
    report_under_cap(&sandbox, "long").says(1, &["line 1 has more than 16 MB"]);
}

/// A flight recording holds a class's name once, and each of its methods has a copy in a profile.
#[test]
fn a_flight_recordings_names_are_held_to_the_limit() {
    let sandbox = Sandbox::new();
    let class = "C".repeat(16_000);
    let mut pprof = small_pprof();
    // Only a frame that is known to be Java's gets a class.
    for id in 2..4000 {
        pprof.extend(message(6, format!("L{class};m{id}()V_[j]").as_bytes()));
        pprof.extend(message(5, &number_fields(&[id, id + 2])));
        pprof.extend(pprof_location(id, [id].into_iter()));
        pprof.extend(pprof_sample(&[id]));
    }
    sandbox.write("a.pb", pprof);
    sandbox.run(args![jitprof(), "report -i a.pb -o a.jfr"]);
    assert!(sandbox.read_bytes("a.jfr").len() < 300 << 10);
    report_under_cap(&sandbox, "a.jfr").says(1, &[&["a.jfr"], &TOO_LARGE[..]].concat());
}
