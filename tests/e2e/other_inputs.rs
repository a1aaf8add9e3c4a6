//! Collapsed stacks and gzipped files, as people have them.

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::jitprof;
use crate::support::output::Output;
use crate::support::programs::{HOT, SPIN};
use crate::support::sandbox::Sandbox;
use crate::support::words::one_word;

const CLEAN: &str = "main;né(int, long) 4\nmain;read 6\n";

fn report(contents: impl AsRef<[u8]>, flags: &str) -> Output {
    let sandbox = Sandbox::new();
    sandbox.write("stacks", contents);
    sandbox.try_run(args![
        jitprof(),
        "report -i stacks --format collapsed",
        flags
    ])
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let with_mark = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let saved: [Vec<u8>; 16] = [
        with_mark.clone().into(),
        utf16(&with_mark, u16::to_le_bytes),
        utf16(&with_mark, u16::to_be_bytes),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.trim_end().into(),
        "\n  main;né(int, long)\t4\t\t\n\nmain;read   6 \n".into(),
        "\"main;né(int, long) 4\",,\nmain;read 6;;\n".into(),
        "\"main;né(int, long)\",4\n\"main;read\";6\n".into(),
        "\"main;né(int, long)\"\t\"4\"\n\"main;read\"\t\"6\"\t\"\"\n".into(),
        "\"main\";\"né(int, long) 4\"\n\"main\";\"read 6\"\n".into(),
        "\"main;né(int\",\" long) 4\"\n\"main;read 6\",\"\"\n".into(),
        "\"main;né(int, long)\",4\nmain;read,6\n".into(),
        "main\tné(int, long) 4\nmain\tread\t6\n".into(),
        "main;né(int, long) 4.0\nmain;read 0.6E+1\n".into(),
        format!("# duration: 123\n#samples 10\n{CLEAN}").into(),
        "main;read 2\nmain;né(int, long) 4\nmain;read 4\nmain;never 0\n".into(),
    ];
    for contents in saved {
        let output = report(&contents, "").success();
        assert_eq!(
            output.stdout,
            CLEAN,
            "{}",
            String::from_utf8_lossy(&contents)
        );
        output.assert_no_warnings();
    }
}

#[test]
fn what_is_read_differently_gets_a_warning() {
    let cases: [(&[u8], &str, &str); 7] = [
        (
            b"a;b\t6\na;c\t4\nTotal\t10\n",
            "a;b 6\na;c 4\n",
            "line 3 is left out",
        ),
        (
            b"\"a;b\",6\n\"Grand total:\",6\n",
            "a;b 6\n",
            "line 2 is left out",
        ),
        (
            b"a 1\nb 2\nc 3\nd 6\n",
            "a 1\nb 2\nc 3\nd 6\n",
            "If that line is a total",
        ),
        (b"a;b 5.5\na;c 4.5\n", "a;b 6\na;c 4\n", "fractions"),
        (
            b"a;b 6\nProfiling stopped\na;c 4\n",
            "a;b 6\na;c 4\n",
            "line 2 is the first",
        ),
        (b"a;b 7 10\na;c 3 20\n", "a;b 10\na;c 20\n", "two counts"),
        (b"a;n\xe9 6\n", "a;n\u{fffd} 6\n", "Save them as UTF-8"),
    ];
    for (contents, stacks, warning) in cases {
        let output = report(contents, "").success();
        assert_eq!(output.stdout, stacks);
        output.assert_one_warning(warning);
    }
    for unchanged in ["a;b 6\ntotal 5\n", "a;b 6\nidle 6\n", "a;say \"hi\" 2\n"] {
        let output = report(unchanged, "").success();
        assert_eq!(output.stdout, unchanged);
        output.assert_no_warnings();
    }
    let numbered = "#1;worker 7 10\n#1;worker 20\n";
    assert_eq!(
        report(numbered, "").stdout,
        "#1;worker 20\n#1;worker 7 10\n"
    );
}

#[test]
fn what_cannot_be_read_names_its_cause() {
    report("a;b 12\na;c 1,234\n", "").says(1, &["stacks", "line 2 has a comma"]);
    report("a;b\t12\na;c\t1 234\n", "").says(1, &["line 2", "has a space"]);
    report("a;b 12\na;c 1.234\n", "").says(1, &["line 2", "thousands or a fraction"]);
    report("a;b 12\na;c 1'234\n", "").says(1, &["line 2", "in groups"]);
    report("a;b,12\na;c,4\n", "").says(1, &["line 1", "text with tabs"]);
    report(utf16(CLEAN, u16::to_le_bytes), "").says(1, &["UTF-8"]);
    report("# only a comment\n", "").says(1, &["no stacks"]);
    report("a;b -3\na;c NaN\n", "").says(1, &["line 1"]);
    report(CLEAN, "--thread main").says(1, &["name no threads", "report -t"]);
}

#[test]
fn threads_are_chosen_by_their_root_frames() {
    let threads = "[GC Thread#0 tid=13];collect 2\n[main tid=12];work 5\n";
    for flags in ["--thread main", "--thread 12", "--thread ^main$ -t"] {
        assert_eq!(report(threads, flags).stdout, "[main tid=12];work 5\n");
    }
    assert_eq!(
        report(threads, "--by thread").stdout,
        "GC Thread#0 2\nmain 5\n"
    );
}

#[test]
fn any_input_may_be_gzipped() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jitprof(),
        "record -o a.collapsed --",
        java(Jdk::usual()),
        HOT,
        "250"
    ]);
    let spinning = sandbox.stacks("").count_with(SPIN);
    assert!(spinning > 50);
    sandbox.run(args!["gzip perf.data a.collapsed"]);
    assert_eq!(sandbox.stacks("-i perf.data.gz").count_with(SPIN), spinning);
    let packed = sandbox.read_bytes("a.collapsed.gz");
    sandbox.write("twice", packed.repeat(2));
    assert_eq!(sandbox.stacks("-i twice").count_with(SPIN), 2 * spinning);

    report(&packed[..packed.len() / 2], "").says(1, &["cannot unpack it", "copy it again"]);
    sandbox.run(args![
        "sh -c",
        one_word("head -c 40M /dev/zero | gzip >zeros")
    ]);
    report(sandbox.read_bytes("zeros").repeat(1000), "").says(1, &["500 times its size", "gunzip"]);
}
