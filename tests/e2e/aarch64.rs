//! The agent on a real arm64 JVM, under emulation. perf cannot sample there, so these check the
//! files.

use crate::agent::SPIN;
use crate::args;
use crate::support::dumps::{assert_disjoint, loads};
use crate::support::programs::{HOT, classes, line_of, source};
use crate::support::{Sandbox, jitprof, tool};

fn java() -> Vec<String> {
    args![
        "qemu-aarch64 -L",
        tool("arm64"),
        tool("arm64/usr/lib/jvm/java-17-openjdk-arm64/bin/java")
    ]
}

fn agent() -> String {
    format!(
        "-agentpath:{}=interpreted",
        std::env::var("JITPROF_ARM_AGENT").expect("run this through scripts/test.sh")
    )
}

fn compiler() -> String {
    format!(
        "{} -O1",
        tool("cross/bin/aarch64-conda-linux-gnu-gcc").display()
    )
}

#[test]
fn every_signature_passes_through() {
    crate::signatures::check(&Sandbox::new(), &compiler(), &[java()], &agent());
}

#[test]
fn natives_behave_as_without_us() {
    let sandbox = Sandbox::new();
    let program = args![
        "-cp",
        classes(),
        "Natives",
        sandbox.build_library(&compiler(), source("native/natives.c")),
        "behave"
    ];
    assert_eq!(
        sandbox.run(args![java(), agent(), program]).stdout,
        sandbox.run(args![java(), program]).stdout
    );
}

#[test]
fn its_dump_gives_arm_images_on_any_host() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .run(args![java(), agent(), "-cp", classes(), HOT, "1"])
            .warnings(),
        [""; 0]
    );
    let loads = loads(&sandbox.only_dump());
    assert_disjoint(&loads);
    let (index, spin) = loads
        .iter()
        .enumerate()
        .rfind(|(_, load)| load.name == SPIN)
        .unwrap();
    assert!(
        spin.lines
            .iter()
            .any(|(_, file, line)| file == "demo/Mixer.java"
                && *line == line_of("demo/Mixer.java", "mix works"))
    );

    sandbox.run(args![jitprof(), "dump --check", sandbox.only_dump()]);
    sandbox.run(args![jitprof(), "elf", sandbox.only_dump(), "-o out"]);
    let listing = sandbox
        .run(args![
            "llvm-objdump -d",
            sandbox.find(&format!("-{index}.so")).remove(0)
        ])
        .stdout;
    assert!(
        listing.contains("aarch64") && listing.contains("\tmul\t") | listing.contains("\tmadd\t"),
        "{listing}"
    );
    let stub = loads
        .iter()
        .position(|load| load.name.ends_with("[native]"))
        .unwrap();
    let frames = sandbox
        .run(args![
            "readelf --debug-dump=frames",
            sandbox.find(&format!("-{stub}.so")).remove(0)
        ])
        .stdout;
    assert!(
        frames.contains("DW_CFA_def_cfa: r29 (x29) ofs 16"),
        "{frames}"
    );
}

#[test]
fn inject_takes_the_processor_from_the_recording() {
    let sandbox = Sandbox::recorded("", crate::inject::hot(17));
    let mut recording = std::fs::read(sandbox.path("perf.data")).unwrap();
    let feature = recording
        .windows(12)
        .rposition(|bytes| bytes == b"\x40\0\0\0x86_64\0\0")
        .unwrap()
        + 4;
    let mut inject_as = |processor: &[u8; 7]| {
        recording[feature..feature + 7].copy_from_slice(processor);
        sandbox.try_run(args![
            jitprof(),
            "inject -o out.data -i",
            sandbox.write("other.data", &recording)
        ])
    };
    inject_as(b"riscv64").says(
        1,
        &[
            "other.data",
            "other than x86-64 or AArch64",
            "perf inject -j",
        ],
    );
    inject_as(b"aarch64").success();
    assert!(
        sandbox
            .run(args!["readelf -h", sandbox.find(".so").remove(0)])
            .stdout
            .contains("AArch64")
    );
}
