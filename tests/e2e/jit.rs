//! `jit`, `annotate`, and the same on the page.

use serde_json::Value;

use crate::support::dumps::loads;
use crate::support::jdks::{Jdk, java};
use crate::support::programs::{HOT, SPIN, UNTIL_KILLED, line_of, source};
use crate::support::sandbox::Sandbox;
use crate::support::truth::assert_near;
use crate::support::{jitprof, number_after, page_inspector};
use crate::{args, on_every_jdk};

on_every_jdk!(compilations_are_those_that_the_jvm_logs);

impl Sandbox {
    pub fn record_java(&self, jdk: Jdk, program: &str) -> String {
        self.run(args![jitprof(), "record -o a.html --", java(jdk), program])
            .stdout
    }

    pub fn answer(&self, words: &str) -> String {
        self.run(args![jitprof(), words]).stdout
    }

    pub fn compilations(&self, pattern: &str) -> Vec<Value> {
        let lines = self.answer(&format!("jit --json {pattern}"));
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// What Chromium shows of `a.html` after these keys.
    fn page_after(&self, keys: &str) -> Value {
        serde_json::from_str(
            &self
                .run(args![page_inspector(), "a.html --keys", keys])
                .stdout,
        )
        .unwrap()
    }

    /// The page's text, with single spaces between its words.
    fn text_after(&self, keys: &str) -> String {
        let page = self.page_after(keys);
        page["text"]
            .as_str()
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .replace(',', "")
    }
}

fn compilations_are_those_that_the_jvm_logs(jdk: Jdk) {
    let sandbox = Sandbox::new();
    let log = sandbox.record_java(jdk, "-XX:+PrintCompilation -Xbatch Recompiled 12");
    let mut logged = Vec::new();
    // A line such as `120  45 %  b  4  Recompiled::work @ 4 (40 bytes)`. Any other goes on after that.
    for line in log
        .lines()
        .filter(|line| line.contains("Recompiled::work") && line.ends_with(" bytes)"))
    {
        let (attributes, _) = line.split_once("Recompiled::work").unwrap();
        let tier: u64 = attributes
            .split_whitespace()
            .last()
            .unwrap()
            .parse()
            .unwrap();
        logged.push((tier, attributes.contains('%')));
    }
    assert!(logged.len() >= 12, "{log}");

    let compilations = sandbox.compilations("Recompiled.work");
    let listed: Vec<_> = compilations
        .iter()
        .map(|found| (found["tier"].as_u64().unwrap(), found["osr"] == true))
        .collect();
    assert_eq!(listed, logged, "{log}");
    let mut entered_by_calls = compilations.iter().filter(|found| found["osr"] == false);
    entered_by_calls.next_back();
    assert!(entered_by_calls.all(|found| found["fate"] == "replaced" || found["end"].is_number()));

    let text = sandbox.answer("jit");
    assert!(
        text.contains(&format!(
            "Recompiled.work() was compiled {} times",
            logged.len()
        )),
        "{text}"
    );
}

#[test]
fn what_an_engineer_looks_for_is_pointed_out() {
    let sandbox = Sandbox::new();
    let findings_with = |flags: &str| {
        sandbox.record_java(Jdk::usual(), &format!("{flags} {HOT} 400"));
        sandbox.answer("jit")
    };
    assert!(!findings_with("").contains("Worth a look"));
    // Joining strings makes dozens of wrappers for `MethodHandle.invokeBasic`.
    let source = r#"class Join {
        public static void main(String[] args) { System.out.println("at " + System.nanoTime()); }
    }"#;
    sandbox.write("Join.java", source);
    sandbox.record_java(Jdk::V21, "Join.java");
    assert!(!sandbox.answer("jit").contains("as wrapper"));
    assert!(findings_with("-Xint").contains("demo.Mixer.mix(long) stays interpreted"));
    assert!(findings_with("-XX:TieredStopAtLevel=1").contains("demo.Hot.spin(int) stays in C1"));
    assert!(
        findings_with("-Xcomp -XX:TieredStopAtLevel=3 -XX:ReservedCodeCacheSize=3m")
            .contains("Raise -XX:ReservedCodeCacheSize")
    );

    sandbox
        .try_run(args![jitprof(), "jit absent"])
        .says(1, &["matches no method"]);
    sandbox.inject("");
    sandbox
        .try_run(args![jitprof(), "jit -i ours.data"])
        .says(1, &["ours.data", "not injected"]);
}

#[test]
fn code_from_before_an_attach_is_not_said_to_be_replaced() {
    let sandbox = Sandbox::new();
    let jvm = sandbox.start(args![java(Jdk::V21), "-Xbatch", HOT, UNTIL_KILLED]);
    sandbox.run(args![jitprof(), "record -o a.txt -d 500ms -p", jvm.pid()]);
    let compilations = sandbox.compilations("demo.Hot.spin");
    let samples_of = |found: &&Value| found["samples"].as_u64();
    let hottest = compilations.iter().max_by_key(samples_of).unwrap();
    assert_eq!(hottest["fate"], "loaded", "{compilations:?}");
}

/// An instruction as `annotate` prints it.
struct Annotated {
    samples: u64,
    offset: u64,
    text: String,
}

/// Those of the listing under the first line that starts with `title`.
fn instructions(text: &str, title: &str) -> Vec<Annotated> {
    let listing = text
        .lines()
        .skip_while(|line| !line.starts_with(title))
        .take_while(|line| !line.is_empty());
    let parse = |line: &str| {
        let (offset, text) = line.get(19..)?.strip_prefix("0x")?.split_once([' ', '*'])?;
        let samples = line[..8].trim().parse().unwrap_or(0);
        Some(Annotated {
            samples,
            offset: u64::from_str_radix(offset, 16).ok()?,
            text: text.trim().to_owned(),
        })
    };
    listing.filter_map(parse).collect()
}

/// Our name and objdump's, for the instructions that have two.
const OTHER_NAMES: [(&str, &str); 6] = [
    ("nop", "xchg"),
    ("mov", "movabs"),
    ("mov", "movz"),
    ("mov", "orr"),
    ("b.hs", "b.cs"),
    ("b.lo", "b.cc"),
];

/// `objdump` is the start of its command line. It gets the bytes of the last `demo.Hot.spin` that is
/// in the dump.
pub fn assert_agrees_with_objdump(sandbox: &Sandbox, annotation: &str, objdump: Vec<String>) {
    let loads = loads(&sandbox.find(".dump")[0]);
    let spin = loads.iter().rev().find(|load| load.name == SPIN).unwrap();
    sandbox.write("spin.bin", &spin.code);
    let theirs = sandbox
        .run(args![
            objdump,
            "-D -z -b binary --no-show-raw-insn spin.bin"
        ])
        .stdout;
    let theirs: Vec<_> = theirs
        .lines()
        .filter_map(|line| line.split_once(":\t"))
        .collect();

    let size = format!(" {} bytes at {:#x},", spin.code.len(), spin.address);
    let start = annotation[..annotation.find(&size).unwrap()]
        .rfind(SPIN)
        .unwrap();
    let ours = instructions(&annotation[start..], SPIN);
    assert!(ours.len() > 20);
    // On AArch64, the two words after the jump of a call's stub are its target, and no instructions.
    let is_address = |offset: u64| {
        let mut jumps = ours.iter().filter(|found| found.text.starts_with("br "));
        jumps.any(|jump| offset == jump.offset + 4 || offset == jump.offset + 8)
    };
    for (instruction, (offset, text)) in ours.iter().zip(&theirs) {
        assert_eq!(
            instruction.offset,
            u64::from_str_radix(offset.trim(), 16).unwrap(),
            "{text}"
        );
        if is_address(instruction.offset) {
            continue;
        }
        // objdump spells a padding's prefixes out.
        let words: Vec<_> = text
            .split_whitespace()
            .filter(|word| !["data16", "cs", "rex"].contains(word))
            .collect();
        let mnemonic = instruction.text.split(' ').next().unwrap();
        assert!(
            mnemonic == words[0] || OTHER_NAMES.contains(&(mnemonic, words[0])),
            "{} is {text}",
            instruction.text
        );
        if let Some(target) = instruction
            .text
            .strip_prefix(mnemonic)
            .unwrap()
            .strip_prefix(" 0x0")
        {
            assert_eq!(
                format!("{:#x}", u64::from_str_radix(target, 16).unwrap()),
                words[1]
            );
        }
    }
    assert_eq!(ours.len(), theirs.len());
}

/// `short` is an annotation without `--full`, of code with this many samples.
fn assert_is_the_hot_part(short: &str, full: &str, samples: u64) {
    let title = format!("{SPIN}, C");
    let (hot, all) = (instructions(short, &title), instructions(full, &title));
    let hottest = all.iter().max_by_key(|found| found.samples).unwrap();
    assert!(hot.iter().any(|found| found.samples == hottest.samples));
    assert!(2 * short.lines().count() < full.lines().count(), "{short}");

    let sum_after = |start: &str, words: &str| {
        let lines = short.lines().filter(|line| line.starts_with(start));
        lines.map(|line| number_after(words, line) as u64).sum()
    };
    let [shown, left_out]: [u64; 2] = [sum_after("Region ", ": "), sum_after("Left out", "with ")];
    assert_eq!(shown + left_out, samples, "{short}");
    assert!(shown > left_out, "{short}");
}

#[test]
fn annotate_has_the_instructions_samples_scopes_and_calls() {
    for jdk in [Jdk::V8, Jdk::V25] {
        let sandbox = Sandbox::new();
        sandbox.record_java(jdk, &format!("{HOT} 1000"));
        let sources = source("").display().to_string();
        let text = sandbox.answer(&format!("annotate --full --source {sources} Hot.spin"));
        assert_agrees_with_objdump(&sandbox, &text, args!["objdump -m i386:x86-64 -M intel"]);

        let listings = text.split("\n\n").filter(|part| part.starts_with(SPIN));
        let in_code: u64 = listings
            .flat_map(|part| instructions(part, SPIN))
            .map(|instruction| instruction.samples)
            .sum();
        let interpreted = sandbox
            .stacks("--no-inline --kinds")
            .count_ending_in(&format!("{SPIN}_[0]"));
        assert!(in_code > 100);
        assert_eq!(
            in_code + interpreted,
            sandbox.stacks("--no-inline").count_ending_in(SPIN)
        );
        assert_eq!(
            sandbox
                .compilations("Hot.spin")
                .iter()
                .map(|found| found["samples"].as_u64().unwrap())
                .sum::<u64>(),
            in_code
        );

        assert_is_the_hot_part(&sandbox.answer("annotate Hot.spin"), &text, in_code);

        let line = line_of("demo/Mixer.java", "mix works");
        let is_inlined_scope = |row: &str| {
            row.contains(&format!(";   demo.Mixer.mix(long):{line}  "))
                && row.ends_with("// mix works")
        };
        assert!(text.lines().any(is_inlined_scope), "{text}");
        assert!(
            text.contains(" >0x") && text.contains("may have patched"),
            "{text}"
        );
        assert!(
            sandbox
                .answer("annotate Mixer.mix")
                .contains(&format!("Inlined in {SPIN}, C2"))
        );
        let outer = sandbox.answer("annotate Hot.outer");
        assert!(
            outer
                .lines()
                .any(|row| row.contains("* call ") && row.ends_with(SPIN)),
            "{outer}"
        );
    }
}

#[test]
fn source_text_comes_from_a_folder_or_a_jar_however_it_was_saved() {
    let sandbox = Sandbox::new();
    sandbox.record_java(Jdk::usual(), &format!("{HOT} 300"));
    let text = std::fs::read_to_string(source("demo/Mixer.java"))
        .unwrap()
        .replace("mix works", "\u{1b}[31m</script>é");
    let as_windows_saves_it = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    sandbox.write(
        "project/src/main/java/demo/Mixer.java",
        as_windows_saves_it
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    sandbox.write("other/package/Mixer.java", "wrong\n".repeat(100));
    sandbox.run(args![
        Jdk::usual().tool("jar"),
        "cf sources.jar -C project/src/main/java demo"
    ]);

    for place in ["project", "sources.jar"] {
        let annotation = sandbox.answer(&format!(
            "annotate --source other --source {place} Mixer.mix"
        ));
        assert!(
            annotation.contains("//  [31m</script>é\n") && !annotation.contains("wrong"),
            "{annotation}"
        );
    }
    assert!(
        sandbox
            .answer("annotate --source other Mixer.mix")
            .contains("No --source has that file")
    );
    sandbox
        .try_run(args![jitprof(), "annotate --source a.html Mixer.mix"])
        .says(1, &["a.html", "a folder, a jar or a zip"]);
    sandbox.answer("report -o a.html --source sources.jar");
    assert!(sandbox.text_after("2,ArrowDown").contains("[31m</script>é"));
}

#[test]
fn the_page_has_the_figures_of_the_commands() {
    let sandbox = Sandbox::new();
    sandbox.run(args![
        jitprof(),
        "record -e cpu,alloc --alloc-interval 1K -o a.txt --",
        java(Jdk::V21),
        // The main thread's first sample comes after 512K, which is more than the work allocates.
        "-Dballast=16000000 Work 500 200"
    ]);
    sandbox.answer("report -o a.html");
    assert_eq!(sandbox.page_after("1")["title"], "Work (perf.data)");
    let json = |flags: &str| {
        serde_json::from_str::<Value>(&sandbox.answer(&format!("report --format json {flags}")))
            .unwrap()
    };

    let table = sandbox.text_after("2,ArrowDown");
    let hottest = &json("")["by_self"][0];
    let [own, total] =
        ["self_percent", "total_percent"].map(|field| hottest[field].as_f64().unwrap());
    let row = format!(
        "{own:.2}% {} {total:.2}% {} Work.mix(int[])",
        hottest["self"], hottest["total"]
    );
    assert!(table.contains(&row), "{row} in {table}");
    for caller in json("--callers Work.mix")["callers"].as_array().unwrap() {
        let row = format!(
            "% {} {}",
            caller["amount"],
            caller["name"].as_str().unwrap().split('(').next().unwrap()
        );
        assert!(table.contains(&row), "{row} in {table}");
    }
    assert_eq!(
        sandbox.page_after("e")["samples"],
        json("-e alloc")["samples"]
    );

    let compilations = sandbox.compilations("Work.mix");
    assert!(
        sandbox
            .text_after("3")
            .contains(&format!(" {} Work.mix(int[])", compilations.len()))
    );
    let most = compilations
        .iter()
        .map(|found| found["samples"].as_u64().unwrap())
        .max()
        .unwrap();
    let code = sandbox.text_after("2,ArrowDown,4");
    assert!(
        code.contains(&format!(": {most} samples")) && code.contains(" xor "),
        "{code}"
    );

    sandbox.answer("report -o a.html --from 300ms");
    assert!(
        sandbox.text_after("s,ArrowRight").contains(" 300 ms – ")
            || sandbox.text_after("s,ArrowRight").contains(" 0.3 s – ")
    );
}

#[test]
fn pauses_are_those_that_the_jvm_logs() {
    let sandbox = Sandbox::new();
    sandbox.record_java(
        Jdk::V17,
        "-XX:+UseSerialGC -Xmn16m -Xlog:gc:gc.log Allocations 500",
    );
    let log = sandbox.read("gc.log");
    let logged: Vec<f64> = log
        .lines()
        .filter(|line| line.contains(" Pause "))
        .map(|line| number_after("M) ", line))
        .collect();
    assert!(logged.len() > 50, "{log}");

    sandbox.answer("report -o a.json.gz");
    let profile: Value =
        serde_json::from_str(&sandbox.run(args!["gzip -dc a.json.gz"]).stdout).unwrap();
    let mut markers = Vec::new();
    for thread in profile["threads"].as_array().unwrap() {
        let table = &thread["markers"];
        for (row, data) in table["data"].as_array().unwrap().iter().enumerate() {
            let [start, end] =
                ["startTime", "endTime"].map(|column| table[column][row].as_f64().unwrap_or(0.0));
            markers.push((data["type"].as_str().unwrap(), end - start));
        }
    }
    let of_type = |wanted: &str| {
        markers
            .iter()
            .filter(|(kind, _)| *kind == wanted)
            .map(|&(_, length)| length)
            .collect::<Vec<_>>()
    };
    let pauses = of_type("GCPause");
    // The last may come after the last sample.
    assert!(
        logged.len().abs_diff(pauses.len()) <= 1,
        "{} of {}",
        pauses.len(),
        logged.len()
    );
    let paused_ms: f64 = pauses.iter().sum();
    assert!(
        paused_ms > 0.9 * logged.iter().sum::<f64>(),
        "{paused_ms} ms: {log}"
    );
    assert!(of_type("Compilation").len() > 10 && of_type("JavaTiers").len() > 10);

    let on_page = number_after(
        "GC pauses ",
        sandbox
            .text_after("1")
            .rsplit_once("compilations")
            .unwrap()
            .1,
    );
    assert_near(
        (1000.0 * on_page) as u64,
        1000.0 * paused_ms,
        5.0,
        "the page's pauses",
    );
}
