//! Our ELF files and the commands that read a dump, checked by other people's tools.

use std::collections::BTreeSet;
use std::path::Path;

use addr2line::gimli;
use object::{Object, ObjectSection, ObjectSymbol};
use serde_json::Value;

use crate::args;
use crate::inject::hot;
use crate::library::NODE_PROGRAM;
use crate::support::dumps::loads;
use crate::support::programs::java;
use crate::support::{Sandbox, agent, jitprof};

fn assert_well_formed(sandbox: &Sandbox, image: &Path) {
    let readelf = sandbox.run(args!["readelf -a -w -W", image.to_owned()]);
    assert_eq!(readelf.stderr, "");
    let verdict = sandbox
        .run(args!["llvm-dwarfdump --verify", image.to_owned()])
        .stdout;
    assert!(
        verdict.contains("No errors") && !verdict.contains("warning"),
        "{verdict}"
    );

    let bytes = std::fs::read(image).unwrap();
    let text = object::File::parse(&*bytes)
        .unwrap()
        .section_by_name(".text")
        .map(|text| (text.address(), text.file_range().unwrap().0))
        .unwrap();
    assert_eq!(text.0, text.1);
}

#[test]
fn three_symbolizers_agree_on_inlined_frames() {
    let sandbox = Sandbox::recorded("-g", args![java(21), agent(""), "Example"]);
    sandbox.inject("--inline");
    let image = sandbox.find(".so").remove(0);
    assert_well_formed(&sandbox, &image);

    let bytes = std::fs::read(&image).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let section = |id: gimli::SectionId| {
        Ok::<_, ()>(gimli::EndianSlice::new(
            file.section_by_name(id.name())
                .map_or(&[], |s| s.data().unwrap()),
            gimli::LittleEndian,
        ))
    };
    let context = addr2line::Context::from_dwarf(gimli::Dwarf::load(section).unwrap()).unwrap();
    let (mut addresses, mut expected, mut deepest) = (Vec::new(), Vec::new(), 0);
    for address in file
        .symbols()
        .flat_map(|symbol| (symbol.address()..symbol.address() + symbol.size()).step_by(211))
    {
        let (mut frames, mut lines) = (
            context.find_frames(address).skip_all_loads().unwrap(),
            Vec::new(),
        );
        while let Some(frame) = frames.next().unwrap() {
            lines.push(frame.function.unwrap().raw_name().unwrap().into_owned());
            lines.extend(
                frame
                    .location
                    .and_then(|at| Some(format!("{}:{}", at.file?.rsplit('/').next()?, at.line?))),
            );
        }
        // The tools differ in how they spell an unknown line.
        if lines
            .iter()
            .skip(1)
            .step_by(2)
            .all(|line| line.contains(".java:"))
            && lines.len() % 2 == 0
        {
            deepest = deepest.max(lines.len() / 2);
            addresses.push(format!("{address:#x}"));
            expected.extend(lines);
        }
    }
    assert!(addresses.len() > 200 && deepest >= 4);
    for tool in [
        "addr2line -i -f -s -e",
        "llvm-symbolizer --output-style=GNU --basenames --no-demangle -e",
    ] {
        assert_eq!(
            sandbox
                .run(args![tool, image, addresses])
                .stdout
                .lines()
                .collect::<Vec<_>>(),
            expected,
            "{tool}"
        );
    }
}

#[test]
fn unwind_tables_are_carried_over() {
    let sandbox = Sandbox::new();
    sandbox
        .record(
            "6.1",
            "-g",
            args![
                java(17),
                agent(""),
                "Natives",
                sandbox.native("natives"),
                "spin 100"
            ],
        )
        .success();
    sandbox.inject("");
    let image = sandbox
        .find(".so")
        .into_iter()
        .find(|path| path.to_str().unwrap().contains("jitted-"))
        .unwrap();
    assert_well_formed(&sandbox, &image);
    let frames = sandbox
        .run(args!["readelf --debug-dump=frames", image])
        .stdout;
    let symbols = sandbox.run(args!["nm", image]).stdout;
    let stubs: Vec<_> = symbols
        .lines()
        .filter(|line| line.ends_with("[native]"))
        .collect();
    assert!(
        stubs.len() >= 3
            && stubs
                .iter()
                .all(|line| frames.contains(&format!("pc={}..", &line[..16]))),
        "{frames}"
    );

    let sandbox = Sandbox::recorded(
        "-g",
        args![
            "node --perf-prof --perf-prof-unwinding-info -e",
            NODE_PROGRAM.to_owned()
        ],
    );
    sandbox.inject("");
    assert_well_formed(&sandbox, &sandbox.find(".so")[0]);
}

#[test]
fn elf_writes_a_file_for_each_function() {
    let sandbox = Sandbox::new();
    sandbox.run(hot(17));
    sandbox.run(args![jitprof(), "elf", sandbox.only_dump(), "-o out"]);
    let (loads, images) = (loads(&sandbox.only_dump()), sandbox.find(".so"));
    assert_eq!(images.len(), loads.len());
    let (index, load) = loads
        .iter()
        .enumerate()
        .rfind(|(_, load)| load.name == "demo.Hot.spin(int)")
        .unwrap();
    let image = images
        .iter()
        .find(|path| path.to_str().unwrap().ends_with(&format!("-{index}.so")))
        .unwrap();
    assert_well_formed(&sandbox, image);
    let bytes = std::fs::read(image).unwrap();
    assert!(
        object::File::parse(&*bytes)
            .unwrap()
            .section_by_name(".text")
            .unwrap()
            .data()
            .unwrap()
            .starts_with(&load.code)
    );
}

#[test]
fn dump_lists_and_checks() {
    let sandbox = Sandbox::new();
    sandbox.run(args![java(25), agent(""), "-Xbatch Churn 3 100000 1"]);
    let dump = sandbox.only_dump();
    let listed: Vec<Value> = sandbox
        .run(args![jitprof(), "dump --json", dump])
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let ours: Vec<_> = listed
        .iter()
        .filter(|record| record["type"] == "load")
        .collect();
    assert!(
        ours.iter()
            .map(|load| load["name"].as_str().unwrap())
            .eq(loads(&dump).iter().map(|load| &*load.name))
    );
    let tiers: BTreeSet<_> = ours
        .iter()
        .filter_map(|load| load["tier"].as_u64())
        .collect();
    assert!(
        tiers.is_superset(&[0, 3, 4].into()) && ours.iter().any(|load| load["osr"] == true),
        "{tiers:?}"
    );
    assert_eq!(
        sandbox
            .run(args![jitprof(), "dump", dump])
            .stdout
            .lines()
            .count(),
        listed.len()
    );

    sandbox.run(args![jitprof(), "dump --check", dump]);
    let bytes = std::fs::read(&dump).unwrap();
    sandbox
        .try_run(args![
            jitprof(),
            "dump --check",
            sandbox.write("twice", [&bytes[..], &bytes[40..]].concat())
        ])
        .says(1, &["twice", "used again at offset"]);
    sandbox
        .try_run(args![
            jitprof(),
            "dump --check",
            sandbox.write("cut", &bytes[..bytes.len() - 9])
        ])
        .says(0, &["unfinished record"]);
}

#[test]
fn map_gives_each_address_to_its_last_occupant() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        java(25),
        agent(""),
        "-XX:ReservedCodeCacheSize=3m Churn 60 2000 10"
    ]);
    let (loads, mut end) = (loads(&sandbox.only_dump()), 0);
    let map = sandbox
        .run(args![jitprof(), "map", sandbox.only_dump()])
        .stdout;
    assert!(map.lines().count() > 500);
    for line in map.lines() {
        let [start, size, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let [start, size] = [start, size].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        assert!(start >= end);
        end = start + size;
        assert_eq!(
            loads
                .iter()
                .rfind(|load| (load.address..load.end()).contains(&start))
                .unwrap()
                .name,
            name
        );
    }
}
