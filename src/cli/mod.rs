//! The `jitprof` command: a file for each subcommand, holding its flags and turning them into plain
//! settings.

mod attach;
mod clean;
mod diff;
mod doctor;
mod dump;
mod elf;
mod inject;
mod input;
mod map;
mod record;
mod report;
mod reporting;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::attach::AgentFile;

/// Makes Linux perf understand Java
#[derive(Parser)]
#[command(name = "jitprof", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  jitprof record -- java -jar app.jar      profile a command, into profile.html
  jitprof record -p app -d 30s             profile a running JVM
  jitprof report                           top methods of perf.data
  jitprof diff before.data after.data      what got slower or faster
  jitprof inject -i perf.data -o jit.data  prepare a recording for perf report";

#[derive(Subcommand)]
enum Command {
    /// Profile a command or a running JVM with perf, and write a report
    Record(Box<record::Arguments>),
    /// Turn a recording into a flame graph, a table or another tool's format
    Report(report::Arguments),
    /// Show what got slower or faster between two profiles
    Diff(diff::Arguments),
    /// Name generated code in a recording, for stock perf (stands in for perf inject -j)
    Inject(inject::Arguments),
    /// Start the agent in a running JVM
    Attach(attach::Arguments),
    /// Stop the agent in a running JVM
    Detach(attach::DetachArguments),
    /// List or validate a jitdump
    Dump(dump::Arguments),
    /// Make a perf map of a jitdump
    Map(map::Arguments),
    /// Write one ELF file for each function of a jitdump
    Elf(elf::Arguments),
    /// Check that this machine can profile Java, and say how to mend what cannot
    Doctor,
    /// Remove old dumps
    Clean(clean::Arguments),
    /// Print a lasting path to the agent, for java -agentpath
    AgentPath,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages, for packaging
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Run a perf that ends with its parent, for record
    #[command(hide = true)]
    TiedPerf {
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Wait until perf is ready, then run the command, for record
    #[command(hide = true)]
    Gate {
        fifo: PathBuf,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

/// A mistake in the call, as opposed to a failure.
#[derive(Debug)]
struct WrongCall(String);

impl fmt::Display for WrongCall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

fn wrong_call<T>(message: impl Into<String>) -> Result<T> {
    Err(WrongCall(message.into()).into())
}

fn say(message: &str) {
    let _ = io::stderr().write_all(format!("jitprof: {message}\n").as_bytes());
}

fn warn_all(warnings: &[String]) {
    warnings
        .iter()
        .for_each(|warning| say(&format!("warning: {warning}")));
}

/// `carried_agent` is the library that the executable embeds.
pub fn main(carried_agent: &'static [u8]) -> ExitCode {
    crate::sys::files::report_truncation();
    let error = match run(Arguments::parse().command, carried_agent) {
        Ok(code) => return code,
        Err(error) => error,
    };
    // The reader, such as `head`, has all that it wants.
    if error
        .root_cause()
        .downcast_ref::<io::Error>()
        .is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    say(&format!("error: {error:#}"));
    ExitCode::from(if error.is::<WrongCall>() { 2 } else { 1 })
}

fn run(command: Command, carried_agent: &'static [u8]) -> Result<ExitCode> {
    let agent = || AgentFile::find(carried_agent);
    match command {
        Command::Record(arguments) => return arguments.run(&agent()?),
        Command::Report(arguments) => arguments.run()?,
        Command::Diff(arguments) => arguments.run()?,
        Command::Inject(arguments) => arguments.run()?,
        Command::Attach(arguments) => arguments.run(&agent()?)?,
        Command::Detach(arguments) => arguments.run()?,
        Command::Dump(arguments) => arguments.run()?,
        Command::Map(arguments) => arguments.run()?,
        Command::Elf(arguments) => arguments.run()?,
        Command::Doctor => doctor::run(agent())?,
        Command::Clean(arguments) => arguments.run()?,
        Command::AgentPath => writeln!(io::stdout(), "{}", agent()?.path()?.display())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "jitprof", &mut script);
            io::stdout().write_all(&script)?;
        }
        Command::Manual { folder } => clap_mangen::generate_to(Arguments::command(), folder)?,
        Command::TiedPerf { arguments } => crate::record::tied_to_parent(&arguments)?,
        Command::Gate { fifo, command } => crate::record::gate(&fifo, &command)?,
    }
    Ok(ExitCode::SUCCESS)
}
