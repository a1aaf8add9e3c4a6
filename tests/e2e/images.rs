//! Our ELF files, checked by other people's tools.

use std::fs;
use std::path::Path;

use addr2line::gimli;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::programs::{SPIN, hot_in_node, hot_with_agent};
use crate::support::sandbox::Sandbox;
use crate::support::{agent, jitprof};

fn assert_well_formed(sandbox: &Sandbox, image: &Path) {
    let readelf = sandbox.run(args!["readelf -a -w -W", image.to_owned()]);
    assert_eq!(readelf.stderr, "");
    let verdict = sandbox
        .run(args!["llvm-dwarfdump --verify", image.to_owned()])
        .stdout;
    assert!(verdict.contains("No errors"), "{verdict}");
    assert!(!verdict.contains("warning"), "{verdict}");

    let bytes = fs::read(image).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let (file_offset, _size) = text.file_range().unwrap();
    assert_eq!(text.address(), file_offset);
}

type Symbolizer<'a> = addr2line::Context<gimli::EndianSlice<'a, gimli::LittleEndian>>;

fn symbolizer_of<'a>(file: &object::File<'a>) -> Symbolizer<'a> {
    let load_section = |id: gimli::SectionId| {
        let data = match file.section_by_name(id.name()) {
            Some(section) => section.data()?,
            None => &[],
        };
        object::Result::Ok(gimli::EndianSlice::new(data, gimli::LittleEndian))
    };
    Symbolizer::from_dwarf(gimli::Dwarf::load(load_section).unwrap()).unwrap()
}

/// The frames at an address, each as the two lines that `addr2line -f -s` prints. Returns `None` if
/// any of them has no line of a Java file.
fn frames_with_lines(symbolizer: &Symbolizer, address: u64) -> Option<Vec<String>> {
    let mut frames = symbolizer.find_frames(address).skip_all_loads().unwrap();
    let mut printed = Vec::new();
    while let Some(frame) = frames.next().unwrap() {
        let function = frame.function.unwrap();
        let location = frame.location?;
        let file = location.file?.rsplit('/').next()?;
        let line = location.line?;
        if !file.ends_with(".java") {
            return None;
        }
        printed.push(format!("{}\n{file}:{line}\n", function.raw_name().unwrap()));
    }
    Some(printed)
}

#[test]
fn three_symbolizers_agree_on_inlined_frames() {
    /// A prime, so that the addresses do not fall in step with any alignment.
    const STRIDE: usize = 211;

    let sandbox = Sandbox::recorded("-g", args![java(Jdk::V21), agent(""), "Example"]);
    sandbox.inject("--inline");
    let image = sandbox.find(".so").remove(0);
    assert_well_formed(&sandbox, &image);

    let bytes = fs::read(&image).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let symbolizer = symbolizer_of(&file);
    let mut addresses = Vec::new();
    let mut expected = Vec::new();
    let mut deepest = 0;
    for symbol in file.symbols() {
        for address in (symbol.address()..symbol.address() + symbol.size()).step_by(STRIDE) {
            // The tools differ in how they spell an unknown line, so such addresses are left out.
            let Some(frames) = frames_with_lines(&symbolizer, address) else {
                continue;
            };
            deepest = deepest.max(frames.len());
            addresses.push(format!("{address:#x}"));
            expected.extend(frames);
        }
    }
    assert!(addresses.len() > 200);
    assert!(deepest >= 4);

    for tool in [
        "addr2line -i -f -s -e",
        "llvm-symbolizer --output-style=GNU --basenames --no-demangle -e",
    ] {
        let output = sandbox.run(args![tool, image, addresses]);
        assert_eq!(output.stdout, expected.concat(), "{tool}");
    }
}

#[test]
fn unwind_tables_are_carried_over() {
    let sandbox = Sandbox::new();
    sandbox.record(
        "-g",
        args![
            java(Jdk::usual()),
            agent(""),
            sandbox.natives_program(),
            "spin 100"
        ],
    );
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
    let trampolines: Vec<_> = symbols
        .lines()
        .filter(|line| line.ends_with("[native]"))
        .collect();
    assert!(trampolines.len() >= 3, "{symbols}");
    for line in trampolines {
        let (address, _) = line.split_once(' ').unwrap();
        assert!(frames.contains(&format!("pc={address}..")), "{frames}");
    }

    let sandbox = Sandbox::recorded("-g", hot_in_node());
    sandbox.inject("");
    assert_well_formed(&sandbox, &sandbox.find(".so")[0]);
}

#[test]
fn elf_writes_a_file_for_each_function() {
    let sandbox = Sandbox::new();
    sandbox.run(hot_with_agent(Jdk::usual()));
    sandbox.run(args![jitprof(), "elf", sandbox.only_dump(), "-o out"]);
    let loads = sandbox.loads();
    assert_eq!(sandbox.find(".so").len(), loads.len());

    let spin = loads.iter().rposition(|load| load.name == SPIN).unwrap();
    let image = sandbox.find(&format!("-{spin}.so")).remove(0);
    assert_well_formed(&sandbox, &image);
    let bytes = fs::read(image).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let text = file.section_by_name(".text").unwrap();
    assert!(text.data().unwrap().starts_with(&loads[spin].code));
}
