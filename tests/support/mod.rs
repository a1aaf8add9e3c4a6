//! Running real JVMs and real perf, for the end-to-end tests and the benchmarks.

#![allow(dead_code)]

pub mod dumps;
pub mod meta;
pub mod perf;
pub mod programs;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const JDKS: [u32; 5] = [8, 11, 17, 21, 25];
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const JITPROF: &str = env!("CARGO_BIN_EXE_jitprof");

/// A command line from parts. A string literal is split at spaces; any other part is taken as it
/// is.
#[macro_export]
macro_rules! args {
    () => { Vec::<String>::new() };
    ($($part:expr),+ $(,)?) => {{
        let mut words = Vec::<String>::new();
        $($crate::support::Words::add_to(&$part, &mut words);)+
        words
    }};
}

pub trait Words {
    fn add_to(&self, words: &mut Vec<String>);
}

impl Words for &str {
    fn add_to(&self, words: &mut Vec<String>) {
        words.extend(self.split_whitespace().map(String::from));
    }
}

impl Words for Vec<String> {
    fn add_to(&self, words: &mut Vec<String>) {
        words.extend_from_slice(self);
    }
}

impl Words for PathBuf {
    fn add_to(&self, words: &mut Vec<String>) {
        words.push(self.display().to_string());
    }
}

macro_rules! one_word {
    ($($type:ty),*) => {$(
        impl Words for $type {
            fn add_to(&self, words: &mut Vec<String>) {
                words.push(self.to_string());
            }
        }
    )*};
}
one_word!(String, u32);

/// A file that `scripts/test.sh` or `scripts/bench.sh` installs.
pub fn tool(path: &str) -> PathBuf {
    let tools = std::env::var_os("JITPROF_TOOLS")
        .expect("JITPROF_TOOLS is not set: run this through scripts/");
    let path = Path::new(&tools).join(path);
    assert!(
        path.exists(),
        "{} is missing: run this through scripts/",
        path.display()
    );
    path
}

pub fn jitprof() -> PathBuf {
    JITPROF.into()
}

/// Cargo puts the library beside the test's executable.
pub fn agent_library() -> PathBuf {
    std::env::current_exe()
        .unwrap()
        .with_file_name("libjitprof.so")
}

pub fn agent(options: &str) -> String {
    format!("-agentpath:{}={options}", agent_library().display())
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(output: std::process::Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self {
            code: output.status.code(),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.stderr
            .lines()
            .filter(|line| line.starts_with("jitprof: warning"))
            .collect()
    }

    /// Asserts the exit code, and that stderr holds all of `parts`.
    #[track_caller]
    pub fn says(self, code: i32, parts: &[&str]) -> Self {
        assert!(
            self.code == Some(code) && parts.iter().all(|part| self.stderr.contains(part)),
            "{parts:?}: {self:#?}"
        );
        self
    }
}

/// A folder that serves commands as both home and working directory.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(
            tempfile::Builder::new()
                .prefix("jitprof-test-")
                .tempdir()
                .unwrap(),
        )
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(self.0.path())
            .env("HOME", self.0.path())
            .stdin(Stdio::null());
        for variable in [
            "JITDUMPDIR",
            "JITPROF_OPTIONS",
            "JAVA_TOOL_OPTIONS",
            "XDG_CACHE_HOME",
            "XDG_DATA_HOME",
        ] {
            command.env_remove(variable);
        }
        command
    }

    /// A hang becomes a failure.
    pub fn try_run(&self, words: Vec<String>) -> Output {
        Output::of(
            self.command(&args!["timeout -s KILL 300", words])
                .output()
                .unwrap(),
        )
    }

    #[track_caller]
    pub fn run(&self, words: Vec<String>) -> Output {
        self.try_run(words).success()
    }

    /// Starts a command, and waits until it prints the line `ready`.
    pub fn start(&self, words: Vec<String>) -> Running {
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.path("stderr.log"))
            .unwrap();
        let mut child = self
            .command(&words)
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let is_ready = lines.any(|line| line.unwrap() == "ready");
        let running = Running(child);
        assert!(is_ready, "{words:?}: {}", self.read("stderr.log"));
        running
    }

    /// All files below the sandbox whose name ends in `suffix`.
    pub fn find(&self, suffix: &str) -> Vec<PathBuf> {
        let found = self.run(args![
            "find",
            self.path(""),
            "-type f -name",
            format!("*{suffix}")
        ]);
        found.stdout.lines().map(PathBuf::from).collect()
    }

    #[track_caller]
    pub fn only_dump(&self) -> PathBuf {
        let dumps = self.find(".dump");
        assert_eq!(dumps.len(), 1, "{dumps:?}");
        dumps[0].clone()
    }
}

/// A failed test shows what its JVMs left, before the folder goes.
impl Drop for Sandbox {
    fn drop(&mut self) {
        let logs = self
            .0
            .path()
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        for log in
            logs.filter(|path| std::thread::panicking() && path.extension() == Some("log".as_ref()))
        {
            let text = fs::read(&log).unwrap_or_default();
            eprintln!(
                "{}:\n{}",
                log.display(),
                String::from_utf8_lossy(&text[..text.len().min(8000)])
            );
        }
    }
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn is_alive(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let earlier = self.0.try_wait();
        let _ = self.0.kill();
        let _ = self.0.wait();
        if let Some(stdout) = self.0.stdout.take().filter(|_| std::thread::panicking()) {
            // A JVM that crashes says where on its standard output. A child of its own may keep
            // that open.
            let rest = Command::new("timeout")
                .args(["1", "cat"])
                .stdin(stdout)
                .output();
            let rest = rest.map(|rest| Output::of(rest).stdout).unwrap_or_default();
            eprintln!(
                "process {}, with status {earlier:?}, ended its output with:\n{rest}",
                self.pid()
            );
        }
    }
}

/// The first child of a process that we started.
pub fn child_of(pid: u32) -> u32 {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    children
        .split_whitespace()
        .next()
        .expect("no child")
        .parse()
        .unwrap()
}

pub fn signal(pid: u32, name: &str) {
    assert!(
        Command::new("kill")
            .args([format!("-{name}"), pid.to_string()])
            .status()
            .unwrap()
            .success()
    );
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The share of `items` that pass. There must be enough of them for that to mean something.
#[track_caller]
pub fn share<T>(items: impl IntoIterator<Item = T>, passes: impl FnMut(T) -> bool) -> f64 {
    let results: Vec<bool> = items.into_iter().map(passes).collect();
    assert!(results.len() >= 30, "only {} items", results.len());
    results.iter().filter(|&&passed| passed).count() as f64 / results.len() as f64
}

/// A number from `/proc/PID/status`.
pub fn status_number(pid: u32, field: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// The threads of the agent's in a JVM: each one's name, and its folder in `/proc`.
pub fn agent_threads(pid: u32) -> std::collections::BTreeMap<String, String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .flatten()
        .map(|thread| thread.path());
    let named = threads.filter_map(|thread| {
        Some((
            fs::read_to_string(thread.join("comm"))
                .ok()?
                .trim()
                .to_owned(),
            thread.display().to_string(),
        ))
    });
    named
        .filter(|(name, _)| name.starts_with("jitprof"))
        .collect()
}

/// Stacks, root first, and their counts.
pub fn collapsed(text: &str) -> Vec<(Vec<String>, u64)> {
    let parse = |line: &str| {
        line.rsplit_once(' ').map(|(stack, count)| {
            (
                stack.split(';').map(String::from).collect(),
                count.parse().unwrap(),
            )
        })
    };
    text.lines().map(|line| parse(line).unwrap()).collect()
}
