//! Processes that are still running, and what `/proc` says of them.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, ExitStatus};
use std::time::Duration;

use super::output::Output;

/// A process that is killed when this is dropped.
pub struct Running {
    pub child: Child,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        Self {
            child: command.spawn().unwrap(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
    }

    /// Reads the standard output to its end.
    pub fn rest_of_output(&mut self) -> String {
        std::io::read_to_string(self.child.stdout.take().unwrap()).unwrap()
    }
}

/// A failed test shows the rest of the standard output, where a JVM says why it crashed.
impl Drop for Running {
    fn drop(&mut self) {
        let status = self.child.try_wait();
        let _ = self.child.kill();
        let _ = self.child.wait();
        // A killed JVM leaves its attach socket, which a later JVM with the same pid would seem to own.
        let _ = std::fs::remove_file(format!("/tmp/.java_pid{}", self.pid()));
        if super::needs::has_failed()
            && let Some(stdout) = self.child.stdout.take()
        {
            let pid = self.pid();
            let rest = read_for_a_second(stdout);
            eprintln!("process {pid}, with status {status:?}, ended its output with:\n{rest}");
        }
    }
}

/// A child of the process may keep the pipe open, so this does not wait for its end.
fn read_for_a_second(pipe: ChildStdout) -> String {
    match Command::new("timeout")
        .args(["1", "cat"])
        .stdin(pipe)
        .output()
    {
        Ok(output) => Output::of(output).stdout,
        Err(_) => String::new(),
    }
}

/// The first child of a process that we started.
pub fn child_of(pid: u32) -> u32 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let children: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let first = children.split_whitespace().next().expect("no child");
    first.parse().unwrap()
}

/// Sends a signal, such as `KILL`.
pub fn signal(pid: u32, name: &str) {
    let status = Command::new("kill")
        .args([format!("-{name}"), pid.to_string()])
        .status()
        .unwrap();
    assert!(status.success());
}

/// The text of `/proc/PID/maps`.
pub fn mappings(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/maps")).unwrap()
}

/// The first word of a field of `/proc/PID/status`, or `None` once the process or field is gone.
/// A thread's id serves as well as a pid.
pub fn status_field(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(String::from)
}

/// The CPU time that all threads of a process have had.
pub fn cpu_time(pid: u32) -> Duration {
    let process = nix::unistd::Pid::from_raw(pid as i32);
    let clock = nix::time::clock_getcpuclockid(process).unwrap();
    clock.now().unwrap().into()
}

/// Returns once a process has run for this much longer, which takes more time on a busy machine.
pub fn let_run_for_ms(pid: u32, milliseconds: u64) {
    let goal = cpu_time(pid) + Duration::from_millis(milliseconds);
    super::wait_until(|| cpu_time(pid) >= goal);
}

/// The anonymous memory of a process, which leaves out mapped files, or `None` once it has ended.
pub fn heap_kilobytes(pid: u32) -> Option<u64> {
    status_field(pid, "RssAnon")?.parse().ok()
}

/// The ids of the agent's threads in a JVM, by name.
pub fn agent_threads(pid: u32) -> BTreeMap<String, u32> {
    let mut threads = BTreeMap::new();
    for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
        // The thread may have ended since it was listed.
        let Ok(name) = fs::read_to_string(thread.path().join("comm")) else {
            continue;
        };
        if name.starts_with("jitprof") {
            let id = thread.file_name().to_str().unwrap().parse().unwrap();
            threads.insert(name.trim().to_owned(), id);
        }
    }
    threads
}

/// Where perf looks for the perf map of a process.
pub fn perf_map_path(pid: u32) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}
