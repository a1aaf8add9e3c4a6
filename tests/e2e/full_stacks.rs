//! `--stacks full`, against programs whose call chains are known.

use crate::report::{count, total};
use crate::support::meta::interpreted_methods;
use crate::support::programs::{java, line_of};
use crate::support::{Sandbox, agent, jitprof};
use crate::{args, on_every_jdk};

on_every_jdk!(
    no_sample_shows_an_impossible_caller,
    interpreted_methods_follow_unloading_and_redefinition
);

pub fn record(sandbox: &Sandbox, command: Vec<String>) {
    sandbox.run(args![
        jitprof(),
        "record --stacks full -F 1999 -o a.txt --",
        command
    ]);
}

/// `main` is step 0.
fn step_of(frame: &str) -> Option<u32> {
    let method = frame
        .strip_prefix("Chains")
        .or(frame.strip_prefix("Barriers"))?
        .split_once('.')?
        .1;
    if method.starts_with("main(") {
        Some(0)
    } else {
        method.strip_prefix("step")?[..1].parse().ok()
    }
}

pub fn is_possible<S: AsRef<str>>(root_first: &[S]) -> bool {
    // A marker admits that frames are missing.
    let parts = root_first.split(|frame| {
        ["[unknown caller]", "[truncated]", "Interpreter"].contains(&frame.as_ref())
    });
    parts.enumerate().all(|(position, part)| {
        let steps: Vec<_> = part
            .iter()
            .filter_map(|frame| step_of(frame.as_ref()))
            .collect();
        steps.windows(2).all(|pair| pair[1] == pair[0] + 1)
            && (position > 0 || steps.first().is_none_or(|&first| first == 0))
    })
}

fn no_sample_shows_an_impossible_caller(jdk: u32) {
    let sandbox = Sandbox::new();
    let library = sandbox.native("natives");
    for mode in [
        "-Xint",
        "-XX:TieredStopAtLevel=1",
        "-XX:-TieredCompilation -Xbatch",
        "-XX:-Inline",
        "-XX:CompileCommand=exclude,Chains::step4",
    ] {
        record(&sandbox, args![java(jdk), mode, "Chains", library, "600"]);
        let stacks = sandbox.stacks("");
        assert_eq!(
            stacks.iter().find(|(stack, _)| !is_possible(stack)),
            None,
            "{mode}"
        );

        let in_steps = count(&stacks, |stack| stack.contains(".step"));
        let whole = count(&stacks, |stack| {
            stack.contains(".step")
                && stack.contains("JavaMain")
                && stack.contains("Chains.main(")
                && !stack.contains("[unknown caller]")
        });
        assert!(
            in_steps > 200 && whole * 100 >= in_steps * 96,
            "{mode}: {whole} of {in_steps}: {:?}",
            stacks
                .iter()
                .filter(|(stack, _)| stack[0].starts_with('['))
                .max_by_key(|(_, count)| count)
        );
        for between in [
            "Chains$Reflective.step3",
            "Chains$Handled.step3",
            "[native];Java_Natives_callBack",
        ] {
            assert!(
                count(&stacks, |stack| stack.contains(between)
                    && stack.contains("Chains.main("))
                    > 0,
                "{mode}: {between}"
            );
        }
    }
}

#[test]
fn stock_perf_shows_whole_stacks_after_inject() {
    let sandbox = Sandbox::new();
    record(
        &sandbox,
        args![java(21), "-Xint Chains", sandbox.native("natives"), "400"],
    );
    let call = format!(
        "Chains.step1(long):{};Chains.step2(int)",
        line_of("Chains.java", "step1 calls step2")
    );
    let stacks = sandbox.stacks("--lines -I step2");
    assert!(count(&stacks, |stack| stack.contains(&call)) * 100 >= total(&stacks) * 98);

    sandbox.inject("");
    assert!(
        !sandbox
            .run(args!["perf evlist -v -i ours.data"])
            .stdout
            .contains("STACK_USER")
    );
    for version in ["6.1", "6.12"] {
        let samples = sandbox.script(version, "ours.data");
        assert!(
            samples
                .iter()
                .all(|sample| is_possible(&sample.names().into_iter().rev().collect::<Vec<_>>()))
        );
        assert_eq!(
            samples
                .iter()
                .filter(|sample| sample.has("Chains.step2(int)"))
                .count() as u64,
            total(&stacks)
        );
    }
}

#[test]
fn a_copy_that_runs_out_ends_in_a_marker() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(args![
        jitprof(),
        "record --stacks full --stack-size 512 -F 999 --",
        java(17),
        "-Xint Chains",
        sandbox.native("natives"),
        "300"
    ]);
    output.says(0, &["cut short", "--stack-size"]);
    assert!(
        sandbox
            .stacks("-I step6")
            .iter()
            .all(|(stack, _)| stack[0] == "[truncated]" && is_possible(stack))
    );
}

fn interpreted_methods_follow_unloading_and_redefinition(jdk: u32) {
    let sandbox = Sandbox::new();
    record(&sandbox, args![java(jdk), "-Xint -Xmx32m Churn 60 8000 2"]);
    let stacks = sandbox.stacks("-I renamed_method");
    let classes: std::collections::BTreeSet<_> = stacks
        .iter()
        .flat_map(|(stack, _)| {
            stack
                .iter()
                .filter_map(|frame| frame.strip_prefix("Gen")?.get(..7))
        })
        .collect();
    assert!(classes.len() > 40, "{classes:?}");

    record(
        &sandbox,
        args![java(jdk), "-Xint", sandbox.redefine(), "2 150"],
    );
    let (stacks, line) = (
        sandbox.stacks("--lines -I Churn.run"),
        line_of("Gen0000000.java", "the template works"),
    );
    let [first, moved] = [line, line + 100].map(|line| {
        count(&stacks, |stack| {
            stack.ends_with(&format!("renamed_method__(long):{line}"))
        })
    });
    assert!(
        first > moved
            && moved > 20
            && count(&stacks, |stack| stack.contains("Interpreter")) * 50 < total(&stacks),
        "{stacks:#?}"
    );
}

#[test]
fn jdk_8s_metadata_gives_the_table_that_jvmti_does() {
    let [direct, asked] =
        [("", "the JVM's metadata"), ("-Xcheck:jni", "JVMTI")].map(|(flag, source)| {
            let sandbox = Sandbox::new();
            let output = sandbox.run(args![
                java(8),
                flag,
                agent("interpreted,log=debug"),
                "Names"
            ]);
            assert!(
                output
                    .stderr
                    .contains(&format!("the method table comes from {source}"))
            );
            let mut methods = interpreted_methods(&sandbox.only_dump().with_extension("meta"));
            // These names stand for different code from run to run.
            methods.retain(|[class, ..], _| !class.contains("LambdaForm$"));
            methods
        });
    assert!(asked.len() > 5000 && asked.keys().any(|[_, name, ..]| name.contains('\u{1f600}')));
    assert_eq!(
        asked
            .iter()
            .find(|&(method, found)| direct.get(method) != Some(found)),
        None
    );
}

#[test]
fn virtual_threads_stand_on_their_carriers() {
    let sandbox = Sandbox::new();
    record(&sandbox, args![java(25), "VirtualThreads 100000"]);
    let stacks = sandbox.stacks("-I renamed_method");
    assert!(total(&stacks) > 50);
    for (stack, _) in &stacks {
        assert!(
            stack
                .iter()
                .any(|frame| frame.contains("ForkJoinWorkerThread.run"))
                || stack[0] == "[unknown caller]",
            "{stack:#?}"
        );
    }
}
