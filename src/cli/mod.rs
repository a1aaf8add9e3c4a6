//! The `jitprof` command: a file or folder for each subcommand, with its flags and the code that
//! runs it. `input` and `reporting` are shared by several.

mod attach;
mod check;
mod clean;
mod diff;
mod doctor;
mod dump;
mod elf;
mod held_messages;
mod inject;
mod input;
mod jit;
mod map;
mod ps;
mod record;
mod report;
mod reporting;
mod spans;
mod top;
mod watch;

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, CommandFactory, Parser, Subcommand, ValueHint};
use record::ALL_EVENTS;
#[cfg(feature = "_fuzzing")]
pub use {reporting::TimeBound, watch::stream_for};

use crate::base::Warnings;
use crate::capture::attach::AgentFile;
use crate::cli::record::{exec_perf_tied_to_parent, exec_when_gate_opens};
use crate::sys::files::handle_truncation;
use crate::sys::limits::memory_cap_advice;

const FAILURE_STATUS: u8 = 1;
/// clap exits with the same status for the mistakes that it finds itself.
const WRONG_CALL_STATUS: u8 = 2;

/// Makes Linux perf understand Java
#[derive(Parser)]
#[command(name = "jitprof", version, after_help = EXAMPLES)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  jitprof record -- java -jar app.jar      profile a command, into profile.html
  jitprof record -p app -d 30s             profile a running JVM
  jitprof top                              hot threads and methods, live
  jitprof report                           top methods of perf.data
  jitprof diff before.data after.data      what got slower or faster
  jitprof check --max 'Parser.parse=25%'   fail a build that got slower
  jitprof watch --all-jvms --to profiles   profile every JVM, all the time
  jitprof annotate Parser.parse            its lines and its machine code
  jitprof inject -i perf.data -o jit.data  prepare a recording for perf report";

#[derive(Subcommand)]
enum Command {
    /// Profile a command or a running JVM, and write a report
    Record(Box<record::RecordArguments>),
    /// Begin to record a running JVM in the background
    Start(Box<record::StartArguments>),
    /// End a recording that start has begun, and write its report
    Stop(record::StopArguments),
    /// Turn a recording into a flame graph, a table or another tool's format
    Report(report::ReportArguments),
    /// Show what got slower or faster between two profiles
    Diff(diff::DiffArguments),
    /// Fail if a method takes too much, or a profile has grown since a baseline
    Check(check::CheckArguments),
    /// List the latencies of spans, such as requests, and where the slow ones spend their time
    Spans(spans::SpansArguments),
    /// Profile JVMs all the time, into a folder, Pyroscope or an OpenTelemetry collector
    Watch(Box<watch::WatchArguments>),
    /// List the JVMs that are running
    Ps(ps::PsArguments),
    /// Show a running JVM's threads, hot methods and their callers, live
    Top(top::TopArguments),
    /// Show a method's source lines and machine code, with their samples
    Annotate(jit::AnnotateArguments),
    /// List each method's compilations, and what became of them
    Jit(jit::JitArguments),
    /// Name generated code in a recording, for stock perf (stands in for perf inject -j)
    Inject(inject::InjectArguments),
    /// Start the agent in a running JVM
    Attach(attach::AttachArguments),
    /// Stop the agent in a running JVM
    Detach(attach::DetachArguments),
    /// List or validate a jitdump
    Dump(dump::DumpArguments),
    /// Make a perf map of a jitdump
    Map(map::MapArguments),
    /// Write one ELF file for each function of a jitdump
    Elf(elf::ElfArguments),
    /// Check that this machine can profile Java, and say how to mend what cannot
    Doctor,
    /// Remove old dumps
    Clean(clean::CleanArguments),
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
    /// Wait until the sampler is ready, then run the command, for record
    #[command(hide = true)]
    Gate {
        fifo: PathBuf,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

/// `carried_agent` is the library that the executable embeds.
pub fn main(carried_agent: &'static [u8]) -> ExitCode {
    handle_truncation();
    match run(CommandLine::parse().command, carried_agent) {
        Ok(status) => status,
        Err(error) => exit_status_after(&error),
    }
}

fn run(command: Command, carried_agent: &'static [u8]) -> Result<ExitCode> {
    let find_agent = || AgentFile::find(carried_agent)?.of_our_version();
    match command {
        Command::Record(arguments) => return arguments.run(&find_agent()?),
        Command::Start(arguments) => return arguments.run(&find_agent()?),
        Command::Stop(arguments) => arguments.run()?,
        Command::Report(arguments) => arguments.run()?,
        Command::Diff(arguments) => arguments.run()?,
        Command::Check(arguments) => return arguments.run(),
        Command::Spans(arguments) => arguments.run()?,
        Command::Watch(arguments) => arguments.run(&find_agent()?)?,
        Command::Ps(arguments) => arguments.run()?,
        Command::Top(arguments) => arguments.run(&find_agent()?)?,
        Command::Annotate(arguments) => arguments.run()?,
        Command::Jit(arguments) => arguments.run()?,
        Command::Inject(arguments) => arguments.run()?,
        Command::Attach(arguments) => arguments.run(&find_agent()?)?,
        Command::Detach(arguments) => arguments.run()?,
        Command::Dump(arguments) => arguments.run()?,
        Command::Map(arguments) => arguments.run()?,
        Command::Elf(arguments) => arguments.run()?,
        Command::Doctor => doctor::run(find_agent())?,
        Command::Clean(arguments) => arguments.run()?,
        Command::AgentPath => {
            let path = AgentFile::find(carried_agent)?.path()?;
            writeln!(io::stdout(), "{}", path.display())?;
        }
        Command::Completions { shell } => print_completions(shell)?,
        Command::Manual { folder } => clap_mangen::generate_to(CommandLine::command(), folder)?,
        Command::TiedPerf { arguments } => exec_perf_tied_to_parent(&arguments)?,
        Command::Gate { fifo, command } => exec_when_gate_opens(&fifo, &command)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> io::Result<()> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    let mut command_line =
        CommandLine::command().mut_subcommands(|command| command.mut_args(with_offered_values));
    clap_complete::generate(shell, &mut command_line, "jitprof", &mut script);
    io::stdout().write_all(&script)
}

/// Stops a shell from offering file names, which it does for any flag without a hint.
fn with_offered_values(flag: Arg) -> Arg {
    let takes_value = flag.get_action().takes_values() && !flag.is_positional();
    let is_undescribed =
        flag.get_value_hint() == ValueHint::Unknown && flag.get_possible_values().is_empty();
    if !takes_value || !is_undescribed {
        flag
    } else if flag.get_id() == "event" {
        // The flag itself takes perf's events too, which only perf can list.
        flag.value_parser(PossibleValuesParser::new(ALL_EVENTS.split(',')))
    } else {
        flag.value_hint(ValueHint::Other)
    }
}

/// Tells the user of an error that has ended the command, and picks the exit status.
fn exit_status_after(error: &anyhow::Error) -> ExitCode {
    // The reader of our output, such as `head`, has all that it wants.
    if is_broken_pipe(error) {
        return ExitCode::SUCCESS;
    }
    say_error(error);
    if error.is::<WrongCall>() {
        ExitCode::from(WRONG_CALL_STATUS)
    } else {
        ExitCode::from(FAILURE_STATUS)
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

/// A mistake in the call, as opposed to a failure.
#[derive(Debug)]
struct WrongCall(String);

impl fmt::Display for WrongCall {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

fn wrong_call<T>(message: impl Into<String>) -> Result<T> {
    Err(WrongCall(message.into()).into())
}

/// Prints a line on standard error. The line takes one write, so that the output of a command that
/// we have started cannot split it.
fn say(message: &str) {
    if held_messages::hold(message) {
        return;
    }
    let line = format!("jitprof: {message}\n");
    let _ = io::stderr().write_all(line.as_bytes());
}

fn say_error(error: &anyhow::Error) {
    // Any step can run into a cap on memory, so none gives this advice itself.
    let cause = error.root_cause().downcast_ref::<io::Error>();
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::OutOfMemory)
        && let Some(advice) = memory_cap_advice()
    {
        say(&format!("error: {error:#}. {advice}"));
    } else {
        say(&format!("error: {error:#}"));
    }
}

fn warn(warning: &str) {
    say(&format!("warning: {warning}"));
}

fn warn_all(warnings: &Warnings) {
    for warning in warnings.iter() {
        warn(warning);
    }
}
