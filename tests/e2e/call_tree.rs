//! `--format tree`, and the table by total time.

use serde_json::Value;

use crate::answers::table;
use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::jitprof;
use crate::support::sandbox::Sandbox;

/// A test runner with 30 layers, above a program that forks.
fn layered_stacks() -> String {
    let layers = (0..30).map(|layer| format!("org.runner.Layer{layer}.run()"));
    let start = Vec::from_iter(layers).join(";") + ";com.shop.Test.all()";
    format!(
        "{start};com.shop.Cart.add();java.util.HashMap.get() 600\n\
         {start};com.shop.Cart.add() 100\n\
         {start};com.shop.Cart.pay();java.util.HashMap.get() 295\n\
         {start};com.shop.Cart.rare() 5\n"
    )
}

#[test]
fn a_tree_folds_a_frameworks_chain_and_drops_narrow_branches() {
    let sandbox = Sandbox::new();
    sandbox.write("stacks", layered_stacks());
    let report = |flags: &str| {
        let words = format!("report -i stacks --format tree {flags}");
        sandbox.jitprof(&words).success().stdout
    };
    assert_eq!(
        table(&report(""), "Call tree, without branches below 1%"),
        [
            "0.00% 100.00% 1000 org.runner.Layer0.run()",
            "0.00% 100.00% 1000 [28 more frames]",
            "0.00% 100.00% 1000 org.runner.Layer29.run()",
            "0.00% 100.00% 1000 com.shop.Test.all()",
            "10.00% 70.00% 700 ├─ com.shop.Cart.add()",
            "60.00% 60.00% 600 │ java.util.HashMap.get()",
            "0.00% 29.50% 295 └─ com.shop.Cart.pay()",
            "29.50% 29.50% 295 java.util.HashMap.get()",
        ]
    );
    assert_eq!(
        table(&report("--callers HashMap.get"), "Tree of callers")[..3],
        [
            "100.00% 895 java.util.HashMap.get()",
            "67.04% 600 ├─ com.shop.Cart.add()",
            "67.04% 600 │ com.shop.Test.all()",
        ]
    );
    sandbox
        .jitprof("diff stacks stacks --format tree")
        .says(2, &["a tree is of one profile"]);
}

#[test]
fn a_tree_stays_short_however_wide_and_deep_the_profile() {
    let sandbox = Sandbox::new();
    let deep = Vec::from_iter((0..20_000).map(|layer| format!("org.l{layer}.A.run()"))).join(";");
    let wide = (0..256).map(|leaf| {
        let calls = (0..8).map(|level| format!("a.B.level{level}_{}()", leaf >> level & 1));
        format!("a.B.main();{} 10\n", Vec::from_iter(calls).join(";"))
    });
    sandbox.write(
        "stacks",
        format!("{deep} 2000\n{}", String::from_iter(wide)),
    );
    let text = sandbox
        .jitprof("report -i stacks --format tree")
        .success()
        .stdout;
    let rows = table(&text, "Call tree");
    assert!((20..=60).contains(&rows.len()), "{text}");
    assert!(
        text.contains("org.l19999.A.run()") && text.contains("level2_1"),
        "{text}"
    );
}

#[test]
fn record_prints_a_tree_with_lines() {
    let sandbox = Sandbox::new();
    let record = args![jitprof(), "record --java --format tree --"];
    let text = sandbox
        .run(args![record, java(Jdk::usual()), "Work 200 100"])
        .stdout;
    for part in [
        "Work.main:11,12\n",
        "─ Work.parse:17\n",
        "─ Work.render:23\n",
        " Work.mix:",
    ] {
        assert!(text.contains(part), "no {part} in {text}");
    }
    assert!(!sandbox.path("profile.html").exists());
}

#[test]
fn the_table_by_total_has_only_the_end_of_a_chain() {
    let sandbox = Sandbox::new();
    let by_total = |stacks: String| {
        sandbox.write("stacks", stacks);
        let text = sandbox.jitprof("report -i stacks").success().stdout;
        let rows = table(&text, "by total time").into_iter();
        Vec::from_iter(rows.map(|row| row.rsplit(' ').next().unwrap().to_owned()))
    };
    assert_eq!(
        by_total("a.A.even();a.A.odd();a.A.even();a.A.odd() 100\n".to_owned()),
        ["a.A.odd()"]
    );
    // `pay` only calls `get`, but `get` has another caller, so the two rows tell different things.
    assert_eq!(
        by_total(layered_stacks()),
        [
            "com.shop.Test.all()",
            "java.util.HashMap.get()",
            "com.shop.Cart.add()",
            "com.shop.Cart.pay()",
            "com.shop.Cart.rare()",
        ]
    );

    // Scripts look any method up in `by_total`.
    let json = sandbox.jitprof("report -i stacks --format json --top 99");
    let json: Value = serde_json::from_str(&json.success().stdout).unwrap();
    let lengths = ["by_total", "by_total_pruned"].map(|key| json[key].as_array().unwrap().len());
    assert_eq!(lengths, [35, 5]);
}
