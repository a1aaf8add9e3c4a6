//! Running `perf record`.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, geteuid, mkfifo};

use super::probe::{NotAllowed, explain, has_hardware_counters, perf};
use super::{Settings, Stacks};

/// Prime, so that sampling does not lock on to periodic work. Copies of the stack cost far more
/// than chains.
const FP_FREQUENCY: u32 = 997;
const FULL_FREQUENCY: u32 = 199;
/// perf's own fallback still asks for kernel call chains, which newer kernels refuse.
const USER_ONLY: [&str; 2] = ["--all-user", "--user-callchains"];
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// The child's side: becomes a perf that stops if we are killed, rather than sample for ever.
pub fn tied_to_parent(arguments: &[std::ffi::OsString]) -> Result<()> {
    nix::sys::prctl::set_pdeathsig(Signal::SIGINT)?;
    Err(perf().args(arguments).exec()).context("cannot run perf")
}

/// The event to ask for when the user names none. `None` leaves it to perf, which takes its most
/// precise cycles.
fn default_event(stacks: Stacks, has_hardware_counters: bool) -> Option<&'static str> {
    match stacks {
        _ if !has_hardware_counters => Some("cpu-clock"),
        // A precise event reports the registers of an earlier instant than its copy of the stack.
        Stacks::Full => Some("cycles"),
        Stacks::Fp => None,
    }
}

/// Why `record` cannot take this argument for perf, if so.
pub fn refusal_of(argument: &str) -> Option<String> {
    /// Options with which perf writes other files than the one that we name, and how far each may
    /// be abbreviated.
    const OTHER_FILES: [(&str, &str); 4] = [
        ("--switch-output-event", "--switch-o"),
        ("--switch-max-files", "--switch-m"),
        ("--timestamp-filename", "--timestamp-f"),
        ("--output", "--ou"),
    ];
    let name = argument.split_once('=').map_or(argument, |(name, _)| name);
    let is_refused = OTHER_FILES
        .iter()
        .any(|(whole, shortest)| whole.starts_with(name) && name.starts_with(shortest));
    if !is_refused && !argument.starts_with("-o") {
        return None;
    }
    let remedy = if argument.starts_with("--switch") {
        "For a recording in parts, run jitprof attach once and jitprof record -p for each part"
    } else {
        "Name that one with --data"
    };
    Some(format!(
        "--perf-arg {argument} would have perf write other files than the one that jitprof reads. {remedy}"
    ))
}

/// A `perf record` that is following a process. Dropping it ends perf.
pub struct Perf {
    child: Child,
    control: File,
    acknowledgements: File,
    log: File,
}

impl Perf {
    /// Returns once perf is ready. `scratch` is a private folder. If `paused`, it takes no samples
    /// until `resume`.
    pub fn start(
        settings: &Settings,
        stacks: Stacks,
        pid: u32,
        (data, scratch): (&Path, &Path),
        paused: bool,
    ) -> Result<Self> {
        let mut flags: Vec<String> = ["record", "-k", "mono", "-B", "-N", "--no-bpf-event"]
            .map(String::from)
            .into();
        let default = if settings.events.is_empty() {
            default_event(stacks, has_hardware_counters())
        } else {
            None
        };
        flags.extend(
            settings
                .events
                .iter()
                .map(String::as_str)
                .chain(default)
                .map(|event| format!("--event={event}")),
        );
        let (call_graph, frequency) = match stacks {
            Stacks::Fp => ("fp".to_owned(), FP_FREQUENCY),
            Stacks::Full => (format!("dwarf,{}", settings.stack_size), FULL_FREQUENCY),
        };
        flags.push(format!("--call-graph={call_graph}"));
        if !settings
            .perf_arguments
            .iter()
            .any(|argument| argument.starts_with("-c") || argument.starts_with("--count"))
        {
            flags.push(format!(
                "--freq={}",
                settings.frequency.unwrap_or(frequency)
            ));
        }
        flags.extend(paused.then(|| "--delay=-1".to_owned()));

        // Each of these is worth having, but some builds of perf, kernels and memory limits refuse
        // it.
        let mut extras = if stacks == Stacks::Full {
            vec!["--compression-level=1"]
        } else {
            Vec::new()
        };
        extras.push("--buildid-mmap");
        extras.extend(match stacks {
            _ if !geteuid().is_root() => None,
            Stacks::Fp => Some("--mmap-pages=2M"),
            Stacks::Full => Some("--mmap-pages=8M"),
        });
        loop {
            let mut command = Command::new("/proc/self/exe");
            command
                .args(["tied-perf", "--"])
                .args(&flags)
                .args(&extras)
                .arg(format!("--pid={pid}"))
                .arg("-o")
                .arg(data)
                .args(&settings.perf_arguments);
            match Self::spawn(command, scratch, if paused { "ping" } else { "enable" }) {
                Err(error)
                    if error.is::<NotAllowed>()
                        && !flags.iter().any(|flag| flag == USER_ONLY[0]) =>
                {
                    flags.extend(USER_ONLY.map(String::from))
                }
                Err(error) if error.is::<NotAllowed>() => return Err(error),
                Err(_) if extras.pop().is_some() => {}
                result => return result,
            }
        }
    }

    fn spawn(mut command: Command, scratch: &Path, greeting: &str) -> Result<Self> {
        let fifo = |name| {
            let path = scratch.join(name);
            let _ = fs::remove_file(&path);
            mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
            File::options()
                .read(true)
                .write(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(path)
        };
        let (control, acknowledgements, log) = (
            fifo("control")?,
            fifo("ack")?,
            tempfile::tempfile_in(scratch)?,
        );
        // perf splits this at a comma, which the folder's name may hold.
        let ours = |file: &File| {
            format!(
                "/proc/{}/fd/{}",
                std::process::id(),
                std::os::fd::AsRawFd::as_raw_fd(file)
            )
        };
        let through_proc = format!("{},{}", ours(&control), ours(&acknowledgements));
        let direct = scratch
            .to_str()
            .filter(|folder| !folder.contains(','))
            .map(|folder| format!("{folder}/control,{folder}/ack"));
        command.arg(format!("--control=fifo:{}", direct.unwrap_or(through_proc)));
        // In a group of its own, perf does not see Ctrl-C, and stops when we say.
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .process_group(0);
        let mut perf = Self {
            child: command.spawn().context("cannot run perf")?,
            control,
            acknowledgements,
            log,
        };
        perf.tell(greeting)?;
        Ok(perf)
    }

    pub fn resume(&mut self) -> Result<()> {
        self.tell("enable")
    }

    fn tell(&mut self, command: &str) -> Result<()> {
        self.control.write_all(format!("{command}\n").as_bytes())?;
        let start = Instant::now();
        while self
            .acknowledgements
            .read(&mut [0; 16])
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        {
            if self.has_ended() {
                return Err(self.failure());
            }
            if start.elapsed() > START_TIMEOUT {
                bail!("perf does not respond. jitprof record needs perf 5.12 or later");
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn failure(&mut self) -> anyhow::Error {
        let mut log = String::new();
        let _ = self
            .log
            .rewind()
            .and_then(|()| self.log.read_to_string(&mut log));
        explain(&log)
    }

    /// Has perf finish its file.
    pub fn stop(&mut self) -> Result<()> {
        if !self.has_ended() {
            kill(Pid::from_raw(self.child.id() as i32), Signal::SIGINT)?;
        }
        // perf ends by raising the signal again.
        if self.child.wait()?.code().is_some_and(|code| code != 0) {
            Err(self.failure())
        } else {
            Ok(())
        }
    }
}

impl Drop for Perf {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stack_copies_never_go_with_perfs_precise_default() {
        assert_eq!(default_event(Stacks::Full, true), Some("cycles"));
        assert_eq!(default_event(Stacks::Full, false), Some("cpu-clock"));
        assert_eq!(default_event(Stacks::Fp, true), None);
    }

    #[test]
    fn only_options_that_move_the_output_are_refused() {
        for refused in [
            "--switch-output",
            "--switch-output=1s",
            "--switch-out",
            "--timestamp-filename",
            "-ofile",
        ] {
            assert!(refusal_of(refused).is_some(), "{refused}");
        }
        for allowed in [
            "--switch-events",
            "--timestamp",
            "--overwrite",
            "--off-cpu",
            "-m64",
            "-",
        ] {
            assert_eq!(refusal_of(allowed), None);
        }
    }
}
