//! Running real JVMs and real perf, for the end-to-end tests, the soak tests and the benchmarks.

// Each of those three programs uses only a part of this.
#![allow(dead_code)]

pub mod chains;
pub mod churn;
pub mod commands;
pub mod dumps;
pub mod jdks;
pub mod meta;
pub mod native_memory;
pub mod needs;
pub mod output;
pub mod perf;
pub mod process;
pub mod programs;
pub mod sandbox;
pub mod stacks;
pub mod store;
pub mod terminal;
pub mod truth;
pub mod watch;
pub mod words;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A file that `scripts/test.sh` or `scripts/bench.sh` installs.
pub fn tool(path: &str) -> PathBuf {
    needs::file(tools_folder().join(path))
}

pub fn tools_folder() -> PathBuf {
    let folder = std::env::var_os("JITPROF_TOOLS");
    folder
        .expect("JITPROF_TOOLS is not set: run this through scripts/")
        .into()
}

pub fn jitprof() -> PathBuf {
    env!("CARGO_BIN_EXE_jitprof").into()
}

/// Cargo puts the library beside the test's executable.
pub fn agent_library() -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .with_file_name("libjitprof.so")
}

/// The JVM flag that loads our agent.
pub fn agent(options: &str) -> String {
    format!("-agentpath:{}={options}", agent_library().display())
}

/// The JVM flag that loads perf's own agent.
pub fn perf_agent() -> String {
    format!("-agentpath:{}", tool("libperf-jvmti.so").display())
}

/// The command that opens a page in Chromium, and prints what it shows.
pub fn page_inspector() -> Vec<String> {
    page_script("inspect.mjs")
}

/// The command that runs a script of `tests/viewer`.
pub fn page_script(name: &str) -> Vec<String> {
    let folder = Path::new(ROOT).join("tests/viewer");
    needs::file("/usr/bin/chromium");
    needs::file(folder.join("node_modules"));
    crate::args!["node", folder.join(name)]
}

/// An argument for `env` that puts `folder` at the front of the search path.
pub fn path_starting_with(folder: &Path) -> String {
    format!(
        "PATH={}:{}",
        folder.display(),
        std::env::var("PATH").unwrap()
    )
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting");
        sleep_ms(10);
    }
}

/// The share of `items` that pass, from 0 to 1.
#[track_caller]
pub fn share<T>(items: impl IntoIterator<Item = T>, passes: impl FnMut(T) -> bool) -> f64 {
    /// A share of fewer items would mean nothing.
    const FEWEST_ITEMS: usize = 30;

    let results: Vec<bool> = items.into_iter().map(passes).collect();
    assert!(
        results.len() >= FEWEST_ITEMS,
        "only {} items",
        results.len()
    );
    let passed = results.iter().filter(|&&passed| passed).count();
    passed as f64 / results.len() as f64
}

/// The decimal number that follows the first `label` in `text`.
#[track_caller]
pub fn number_after(label: &str, text: &str) -> f64 {
    let Some((_, rest)) = text.split_once(label) else {
        panic!("no {label:?} in {text:?}");
    };
    let ends_number = |character: char| !character.is_ascii_digit() && character != '.';
    rest.split(ends_number).next().unwrap().parse().unwrap()
}

pub fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).unwrap()
}
