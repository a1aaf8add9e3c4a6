//! Running `perf record`.
//!
//! We talk to perf through two FIFOs. It reads commands from one, and acknowledges each on the
//! other. The first acknowledgement tells us that it is ready.

mod failure;
mod flags;
mod probe;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use failure::{SamplingNotAllowed, explain_failure};
use flags::PerfFlags;
pub use flags::refusal_of_perf_argument;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use probe::perf_command;
pub use probe::{check_permission, is_perf_named, perf_knows, perf_version};

use super::data_file::DataFile;
use super::{RecordSettings, Recorder, StackMode, own_subcommand};
use crate::base::Pid;
use crate::capture::kept::KeptFiles;
use crate::cli::reporting::CollectedProfile;
use crate::cli::warn;
use crate::sys::process::{is_running, send_signal};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

// The names of the two FIFOs in the scratch folder.
const COMMANDS_FIFO: &str = "control";
const ACKNOWLEDGEMENTS_FIFO: &str = "ack";

/// The command that has perf take samples.
const ENABLE: &str = "enable";
/// The command that perf only acknowledges.
const PING: &str = "ping";

/// The child's side: becomes a perf that stops if we are killed, rather than sample for ever.
/// Returns only on failure.
pub fn exec_perf_tied_to_parent(arguments: &[OsString]) -> Result<()> {
    set_pdeathsig(Signal::SIGINT)?;
    let error = perf_command().args(arguments).exec();
    Err(error).context("cannot run perf")
}

/// What perf is to record, and where.
pub struct PerfConfig<'a> {
    pub settings: &'a RecordSettings,
    pub stacks: StackMode,
    pub pid: Pid,
    pub data: &'a DataFile,
    /// If set, perf takes no samples until [`Perf::resume`].
    pub starts_paused: bool,
}

/// A `perf record` that is following a process. Dropping it ends perf.
pub struct Perf {
    child: Child,
    fifos: ControlFifos,
    /// All that perf prints goes here, and is shown only if it fails.
    log: File,
}

impl Perf {
    /// Returns once perf is ready. Each time that perf refuses, it is retried with fewer flags.
    pub fn start(config: &PerfConfig) -> Result<Self> {
        let mut flags = PerfFlags::new(config);
        loop {
            let error = match Self::try_start(config, &flags) {
                Ok(perf) => return Ok(perf),
                Err(error) => error,
            };
            let asks_for_less = if error.is::<SamplingNotAllowed>() {
                flags.give_up_kernel()
            } else {
                flags.give_up_an_extra()
            };
            if !asks_for_less {
                return Err(error);
            }
        }
    }

    fn try_start(config: &PerfConfig, flags: &PerfFlags) -> Result<Self> {
        let scratch = config.data.scratch();
        let fifos = ControlFifos::create(scratch)?;
        let log = tempfile::tempfile_in(scratch)?;
        let child = own_subcommand("tied-perf")
            .arg("--")
            .args(flags.to_arguments())
            .arg(fifos.flag_for_perf(scratch))
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            // In a group of its own, perf does not see Ctrl-C, and stops when we say.
            .process_group(0)
            .spawn()
            .context("cannot run perf")?;
        let mut perf = Self { child, fifos, log };
        perf.request(if config.starts_paused { PING } else { ENABLE })?;
        Ok(perf)
    }

    /// Sends a command, and waits until perf has acknowledged it.
    fn request(&mut self, command: &str) -> Result<()> {
        self.fifos.send(command)?;
        let start = Instant::now();
        while !self.fifos.take_acknowledgement() {
            if !is_running(&mut self.child) {
                let status = self.child.wait()?;
                return Err(self.failure(status));
            }
            if start.elapsed() > RESPONSE_TIMEOUT {
                bail!("perf does not respond. jitprof record needs perf 5.12 or later");
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Has perf finish its file.
    fn interrupt(&mut self) -> Result<()> {
        if is_running(&mut self.child) {
            send_signal(Pid(self.child.id()), Signal::SIGINT)?;
        }
        // When perf has finished its file, it ends by raising the signal that stopped it.
        let status = self.child.wait()?;
        if status.success() || matches!(status.signal(), Some(libc::SIGINT | libc::SIGTERM)) {
            return Ok(());
        }
        Err(self.failure(status))
    }

    /// The error for a perf that has failed, made from what it printed.
    fn failure(&mut self, status: ExitStatus) -> anyhow::Error {
        let mut printed = String::new();
        if self.log.rewind().is_ok() {
            let _ = self.log.read_to_string(&mut printed);
        }
        explain_failure(status, &printed)
    }
}

impl Recorder for Perf {
    /// perf has followed every process from the start.
    fn resume(&mut self, _background: &[Pid], _kept: &mut KeptFiles) -> Result<()> {
        self.request(ENABLE)
    }

    fn work_for(&mut self, time: Duration, _kept: &mut KeptFiles) -> bool {
        std::thread::park_timeout(time);
        is_running(&mut self.child)
    }

    fn stop(&mut self) {
        if let Err(error) = self.interrupt() {
            warn(&format!("the recording may be incomplete: {error}"));
        }
    }

    /// perf has finished its file when it stopped.
    fn finish(self: Box<Self>, _kept: &mut KeptFiles) -> Option<CollectedProfile> {
        None
    }
}

impl Drop for Perf {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

struct ControlFifos {
    commands: File,
    acknowledgements: File,
}

impl ControlFifos {
    fn create(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            commands: create_fifo(&folder.join(COMMANDS_FIFO))?,
            acknowledgements: create_fifo(&folder.join(ACKNOWLEDGEMENTS_FIFO))?,
        })
    }

    /// The flag that tells perf of the FIFOs, which were created in `folder`.
    fn flag_for_perf(&self, folder: &Path) -> String {
        if let Some(folder) = folder.to_str()
            && !folder.contains(',')
        {
            return format!(
                "--control=fifo:{folder}/{COMMANDS_FIFO},{folder}/{ACKNOWLEDGEMENTS_FIFO}"
            );
        }
        // perf splits the flag at a comma, so for such a folder it goes through our descriptors.
        let descriptors = format!("/proc/{}/fd", std::process::id());
        let commands = self.commands.as_raw_fd();
        let acknowledgements = self.acknowledgements.as_raw_fd();
        format!("--control=fifo:{descriptors}/{commands},{descriptors}/{acknowledgements}")
    }

    fn send(&mut self, command: &str) -> io::Result<()> {
        self.commands.write_all(format!("{command}\n").as_bytes())
    }

    /// Says whether perf has answered since the last call. Never blocks.
    fn take_acknowledgement(&mut self) -> bool {
        // The answer is always the word "ack", so its text does not matter.
        let mut answer = [0; 16];
        let result = self.acknowledgements.read(&mut answer);
        !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

/// Replaces any FIFO that an earlier try has left. Ours is open both ways, so that neither we nor
/// perf block in opening it.
fn create_fifo(path: &Path) -> io::Result<File> {
    let _ = fs::remove_file(path);
    mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?;
    File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)
}
