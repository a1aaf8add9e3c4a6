//! Every figure on the HTML page equals the command's for the same selection.
//! `tests/viewer/agreement.mjs` makes the selections, and compares.

use crate::args;
use crate::support::jdks::{Jdk, java};
use crate::support::sandbox::Sandbox;
use crate::support::{jitprof, needs, page_script};

/// Records two runs of `program`, and tries `count` selections of each kind of page.
fn assert_agreement(browser: &str, program: &str, count: u32) {
    let script = page_script("agreement.mjs");
    let sandbox = Sandbox::new();
    for file in ["before.data", "after.data"] {
        let record = "record -e cpu,wall,alloc,lock --alloc-interval 16K -o a.txt --data";
        sandbox.run(args![
            jitprof(),
            record,
            file,
            "--",
            java(Jdk::V21),
            program
        ]);
    }
    let choice = format!("JITPROF_BROWSER={browser}");
    let flags = format!("before.data after.data --selections {count}");
    sandbox.run(args!["env", choice, script, jitprof(), &*flags]);
}

#[test]
fn a_few_selections_agree_with_the_command() {
    assert_agreement("chromium", "Contention 200", 4);
}

#[test]
fn many_selections_agree_with_the_command_in_chromium() {
    assert_agreement("chromium", "Example", 30);
}

#[test]
fn many_selections_agree_with_the_command_in_firefox() {
    needs::file("/usr/bin/firefox-esr");
    assert_agreement("firefox", "Contention 1000", 20);
}
