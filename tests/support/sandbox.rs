//! A temporary folder in which a test runs its commands.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::output::Output;
use super::process::Running;
use super::programs::classes;
use super::{jitprof, needs};
use crate::args;

/// With these, the caller's own settings would reach the JVMs and jitprof.
const HIDDEN_VARIABLES: [&str; 5] = [
    "JITDUMPDIR",
    "JITPROF_OPTIONS",
    "JAVA_TOOL_OPTIONS",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
];

/// The start of a command line that runs as a user without any rights.
pub const AS_ORDINARY_USER: &str =
    "setpriv --pdeathsig keep --reuid 1234 --regid 1234 --clear-groups";

/// A folder that serves commands as both home and working directory.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::TempDir::with_prefix("jitprof-test-").unwrap())
    }

    /// One in which anyone may write, with `./jitprof` and the folder `java-tests` in it.
    pub fn for_ordinary_user() -> Self {
        let sandbox = Self::new();
        sandbox.run(args!["cp -r", jitprof(), classes(), "."]);
        sandbox.run(args!["chmod 777 ."]);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn read_bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Writes a file, with any folders that it needs, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn command(&self, words: &[String]) -> Command {
        needs::rights_for(words);
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(self.0.path())
            .env("HOME", self.0.path())
            .stdin(Stdio::null());
        for variable in HIDDEN_VARIABLES {
            command.env_remove(variable);
        }
        command
    }

    /// Runs a command that may fail. One that hangs is killed after five minutes.
    pub fn try_run(&self, words: Vec<String>) -> Output {
        let mut command = self.command(&args!["timeout -s KILL 300", words.clone()]);
        let output = Output::of(command.output().unwrap());
        needs::program_was_found(&words[0], &output);
        output
    }

    /// Runs a command that must succeed.
    #[track_caller]
    pub fn run(&self, words: Vec<String>) -> Output {
        self.try_run(words).success()
    }

    /// Starts a command, and waits until it prints the line `ready`. Its stderr goes to the file
    /// `stderr.log`.
    pub fn start(&self, words: Vec<String>) -> Running {
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.path("stderr.log"))
            .unwrap();
        let mut running = Running::spawn(self.command(&words).stdout(Stdio::piped()).stderr(log));
        let stdout = BufReader::new(running.child.stdout.as_mut().unwrap());
        // A JVM that cannot start says why on its standard output.
        let mut said = String::new();
        for line in stdout.lines().map(Result::unwrap) {
            if line == "ready" {
                return running;
            }
            said += &line;
            said.push('\n');
        }
        panic!("{words:?}: {said}{}", self.read("stderr.log"));
    }

    /// All files below the sandbox whose name ends in `suffix`.
    pub fn find(&self, suffix: &str) -> Vec<PathBuf> {
        let pattern = format!("*{suffix}");
        let found = self.run(args!["find", self.path(""), "-type f -name", pattern]);
        found.stdout.lines().map(PathBuf::from).collect()
    }

    pub fn all_files(&self) -> Vec<PathBuf> {
        self.find("")
    }

    /// Asserts that the sandbox holds just one dump, and returns its path.
    #[track_caller]
    pub fn only_dump(&self) -> PathBuf {
        let dumps = self.find(".dump");
        assert_eq!(dumps.len(), 1, "{dumps:?}");
        dumps[0].clone()
    }

    /// This runs during a panic, so it must not panic itself.
    fn print_logs(&self) {
        const MOST_BYTES_OF_A_LOG: usize = 8000;

        let Ok(entries) = self.0.path().read_dir() else {
            return;
        };
        for entry in entries.flatten() {
            let path = entry.path();
            if path.extension() == Some("log".as_ref()) {
                let mut text = fs::read(&path).unwrap_or_default();
                text.truncate(MOST_BYTES_OF_A_LOG);
                eprintln!("{}:\n{}", path.display(), String::from_utf8_lossy(&text));
            }
        }
    }
}

/// A failed test shows its JVMs' logs, and leaves its folder for whoever looks for the cause.
impl Drop for Sandbox {
    fn drop(&mut self) {
        if needs::has_failed() {
            self.print_logs();
            self.0.disable_cleanup(true);
            eprintln!("kept {}", self.0.path().display());
        }
    }
}
