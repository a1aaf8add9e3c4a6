//! The agent on a real arm64 JVM, under emulation. perf cannot sample there, so these check the
//! files.

use crate::args;
use crate::jit::assert_agrees_with_objdump;
use crate::signatures::check_signatures;
use crate::support::dumps::assert_disjoint;
use crate::support::jdks::Jdk;
use crate::support::programs::{HOT, SPIN, classes, hot_with_agent, line_of, source};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, needs, tool};

fn arm_java() -> Vec<String> {
    args![
        "qemu-aarch64 -L",
        tool("arm64"),
        tool("arm64/usr/lib/jvm/java-17-openjdk-arm64/bin/java")
    ]
}

fn arm_agent() -> String {
    let library = needs::file(
        std::env::var("JITPROF_ARM_AGENT").expect("run this through scripts/test-long.sh"),
    );
    format!("-agentpath:{}=interpreted", library.display())
}

fn arm_compiler() -> String {
    format!(
        "{} -O1",
        tool("cross/bin/aarch64-conda-linux-gnu-gcc").display()
    )
}

#[test]
fn every_signature_passes_through() {
    check_signatures(
        &Sandbox::new(),
        &arm_compiler(),
        &[arm_java()],
        &arm_agent(),
    );
}

#[test]
fn natives_behave_as_without_us() {
    let sandbox = Sandbox::new();
    let library = sandbox.build_library(&arm_compiler(), source("native/natives.c"));
    let program = args!["-cp", classes(), "Natives", library, "behave"];
    let with_agent = sandbox.run(args![arm_java(), arm_agent(), program]);
    let without = sandbox.run(args![arm_java(), program]);
    assert_eq!(with_agent.stdout, without.stdout);
}

#[test]
fn its_dump_gives_arm_images_on_any_host() {
    let sandbox = Sandbox::new();
    sandbox
        .run(args![arm_java(), arm_agent(), "-cp", classes(), HOT, "1"])
        .assert_no_warnings();
    let loads = sandbox.loads();
    assert_disjoint(&loads);
    let spin = loads.iter().rposition(|load| load.name == SPIN).unwrap();
    let file = "demo/Mixer.java";
    let line = line_of(file, "mix works");
    assert!(
        loads[spin]
            .lines
            .iter()
            .any(|entry| entry.file == file && entry.line == line)
    );

    sandbox.check_dump(&sandbox.only_dump());
    sandbox.run(args![jitprof(), "elf", sandbox.only_dump(), "-o out"]);
    let image_of = |index: usize| sandbox.find(&format!("-{index}.so")).remove(0);
    let listing = sandbox.run(args!["llvm-objdump -d", image_of(spin)]).stdout;
    assert!(listing.contains("aarch64"), "{listing}");
    assert!(
        listing.contains("\tmul\t") || listing.contains("\tmadd\t"),
        "{listing}"
    );

    let trampoline = loads
        .iter()
        .position(|load| load.name.ends_with("[native]"))
        .unwrap();
    let frames = sandbox
        .run(args!["readelf --debug-dump=frames", image_of(trampoline)])
        .stdout;
    assert!(
        frames.contains("DW_CFA_def_cfa: r29 (x29) ofs 16"),
        "{frames}"
    );
}

/// Copies the recording `perf.data` to `other.data`, which says that it is from `processor`. That
/// name must have seven letters.
fn relabel(sandbox: &Sandbox, processor: &str) {
    /// perf's `HEADER_ARCH` feature is a 32-bit length, 64, and a name that is padded to that.
    const ARCH_FEATURE: &[u8] = b"\x40\0\0\0x86_64\0\0";

    let mut recording = sandbox.read_bytes("perf.data");
    let feature = recording
        .windows(ARCH_FEATURE.len())
        .rposition(|bytes| bytes == ARCH_FEATURE)
        .unwrap();
    let name = feature + size_of::<u32>();
    recording[name..name + processor.len()].copy_from_slice(processor.as_bytes());
    sandbox.write("other.data", &recording);
}

#[test]
fn annotate_reads_arm_code_as_objdump_does() {
    let jvm = args![arm_java(), arm_agent(), "-cp", classes(), HOT, "300"];
    let sandbox = Sandbox::recorded("", jvm);
    relabel(&sandbox, "aarch64");
    let annotate = args![jitprof(), "annotate --full -i other.data Hot.spin --dump"];
    let annotation = sandbox.run(args![annotate, sandbox.only_dump()]).stdout;
    let objdump = tool("cross/bin/aarch64-conda-linux-gnu-objdump");
    assert_agrees_with_objdump(&sandbox, &annotation, args![objdump, "-m aarch64"]);
}

#[test]
fn inject_takes_the_processor_from_the_recording() {
    let sandbox = Sandbox::recorded("", hot_with_agent(Jdk::V17));
    let inject_as = |processor| {
        relabel(&sandbox, processor);
        sandbox.try_run(args![jitprof(), "inject -o out.data -i other.data"])
    };

    inject_as("riscv64").says(
        1,
        &[
            "other.data",
            "other than x86-64 or AArch64",
            "perf inject -j",
        ],
    );
    inject_as("aarch64").success();
    let header = sandbox.run(args!["readelf -h", sandbox.find(".so")[0]]);
    assert!(header.stdout.contains("AArch64"));
}
