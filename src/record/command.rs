//! Recording a command.
//!
//! The command is our child, not perf's, so that it keeps its exit status and outlives the
//! recording. It waits at a gate until perf is following it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::kill;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};

use super::data_file::DataFile;
use super::interrupts::{Ending, Interrupts};
use super::keep::Keeper;
use super::perf::Perf;
use super::{AgentFile, Say, Settings, Stacks, probe};

/// How long a command gets to shut down, on record, after an interrupt.
const GRACE: Duration = Duration::from_secs(3);

/// A command whose recording is complete. It may still be running.
pub struct Launched {
    child: Child,
    interrupts: Interrupts,
    interrupted_by: Option<i32>,
}

pub fn record_command(
    command: &[OsString],
    settings: &Settings,
    agent: &AgentFile,
    say: Say,
) -> Result<Launched> {
    probe::version()?;
    check_program(command[0].as_ref())?;
    let stacks = settings.stacks.unwrap_or(Stacks::Fp);
    let data = DataFile::new(&settings.data)?;
    let tool_options = tool_options(
        &agent.path_for_any_user()?,
        &settings.agent_options_for(stacks),
    )?;

    let gate_path = data.scratch().join("gate");
    mkfifo(&gate_path, Mode::S_IRUSR | Mode::S_IWUSR)?;
    let mut gate = File::options().read(true).write(true).open(&gate_path)?;
    let child = Command::new("/proc/self/exe")
        .arg("gate")
        .arg(&gate_path)
        .arg("--")
        .args(command)
        .env("JAVA_TOOL_OPTIONS", tool_options)
        .spawn()?;
    // Only now, so that the command inherits the signal dispositions that we were given.
    let mut launched = Launched {
        child,
        interrupts: Interrupts::catch()?,
        interrupted_by: None,
    };

    let is_delayed = !settings.delay.is_zero();
    let perf = Perf::start(
        settings,
        stacks,
        launched.child.id(),
        (&data.staged(), data.scratch()),
        is_delayed,
    );
    let mut perf =
        perf.inspect_err(|_| _ = launched.child.kill().and_then(|()| launched.child.wait()))?;
    gate.write_all(b"go")?;

    let mut keeper = Keeper::default();
    let pid = launched.child.id();
    if !is_delayed
        || (launched.wait(Some(settings.delay), || false) == Ending::TimeUp
            && perf.resume().is_ok())
    {
        launched.wait(settings.duration, || {
            keeper.now_and_then(|keeper| keeper.hold_libraries_below(pid));
            perf.has_ended()
        });
    }
    if launched.interrupted_by.is_some() {
        launched.wait(Some(GRACE), || false);
    }
    perf.stop().unwrap_or_else(|error| {
        say(&format!(
            "warning: the recording may be incomplete: {error}"
        ))
    });
    data.commit(keeper, &[])?;
    Ok(launched)
}

impl Launched {
    /// Passes on a signal that the command has not had already.
    fn wait(&mut self, limit: Option<Duration>, mut is_done: impl FnMut() -> bool) -> Ending {
        let ending = self.interrupts.wait(limit, || {
            !matches!(self.child.try_wait(), Ok(None)) || is_done()
        });
        if let Ending::Interrupted {
            signal,
            is_from_terminal,
        } = ending
        {
            self.interrupted_by = Some(signal as i32);
            if !is_from_terminal && matches!(self.child.try_wait(), Ok(None)) {
                let _ = kill(Pid::from_raw(self.child.id() as i32), signal);
            }
        }
        ending
    }

    /// Waits for the command, and gives its exit status as a shell would.
    pub fn finish(mut self, say: Say) -> u8 {
        if self.interrupted_by.is_none() && matches!(self.child.try_wait(), Ok(None)) {
            say("the recording has ended and the command runs on; Ctrl-C stops it");
            if self.wait(None, || false) != Ending::Done {
                self.wait(Some(GRACE), || false);
            }
        }
        let status = self.child.try_wait().ok().flatten();
        if status.is_none() {
            say(&format!(
                "the command is still running, as process {}",
                self.child.id()
            ));
        }
        let signal = status
            .and_then(|status| status.signal())
            .or(self.interrupted_by);
        status
            .and_then(|status| status.code())
            .unwrap_or(128 + signal.unwrap_or(0)) as u8
    }
}

/// The child's side: waits for the word to go, then becomes the command.
pub fn gate(fifo: &Path, command: &[OsString]) -> Result<()> {
    File::open(fifo)?
        .read_exact(&mut [0])
        .context("the recording did not start")?;
    Err(Command::new(&command[0]).args(&command[1..]).exec())
        .with_context(|| format!("cannot run {}", command[0].display()))
}

fn check_program(program: &Path) -> Result<()> {
    let is_executable = |path: &Path| {
        path.metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
    };
    let is_found = match std::env::var_os("PATH") {
        _ if program.as_os_str().as_encoded_bytes().contains(&b'/') => is_executable(program),
        Some(path) => {
            std::env::split_paths(&path).any(|folder| is_executable(&folder.join(program)))
        }
        None => true,
    };
    ensure!(
        is_found,
        "cannot run {}: there is no such program. Check the command after --",
        program.display()
    );
    Ok(())
}

/// Every JVM reads this variable, however it is started. Ours comes first, so that the user's own
/// flags win.
fn tool_options(agent: &Path, options: &str) -> Result<OsString> {
    let Some(path) = agent.to_str().filter(|path| !path.contains('=')) else {
        bail!(
            "a JVM cannot load an agent from {}. Copy it to a plainer path, and set JITPROF_AGENT to that",
            agent.display()
        );
    };
    let mut flags = OsString::from(quoted(&format!("-agentpath:{path}={options}")));
    if let Some(theirs) = std::env::var_os("JAVA_TOOL_OPTIONS").filter(|theirs| !theirs.is_empty())
    {
        flags.extend([" ".into(), theirs]);
    }
    Ok(flags)
}

/// The JVM joins quoted and bare parts of a word, and knows no escapes.
fn quoted(flag: &str) -> String {
    let is_plain = !flag
        .contains(|character: char| character.is_whitespace() || matches!(character, '"' | '\''));
    if is_plain {
        flag.to_owned()
    } else {
        format!("\"{}\"", flag.replace('"', r#""'"'""#))
    }
}
