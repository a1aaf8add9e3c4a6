//! What happens when the JVM loads the library: at start-up, on an attach, or on a detach.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::OnceLock;

use super::error::AgentError;
use super::jvmti::{EntryHandler, EntryPoint, JavaVm, ThisLibrary};
use super::lifecycle::Agent;
use super::log;
use crate::formats::protocol::dump_folder;
use crate::formats::protocol::options::{
    ENVIRONMENT_VARIABLE, HELP, Options, RECORDER_VARIABLE, Request,
};
use crate::formats::protocol::reply::{Reply, Status};

const RECORDER_OF_OTHER_VERSION: &str = "the jitprof record that has started this JVM is of another \
                                         version than the agent, which therefore records nothing. \
                                         Use the agent that came with that jitprof";

/// One agent serves however many times the library is loaded. On a JVM that cannot have one, this
/// says why.
static AGENT: OnceLock<Result<Agent, AgentError>> = OnceLock::new();

/// The `jitprof record` that has started this JVM.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Recorder {
    NoneOrOurs,
    OfOtherVersion,
}

impl EntryHandler for ThisLibrary {
    const RESULT_AFTER_PANIC: i32 = Status::Unsupported as i32;

    fn on_entry(vm: JavaVm, entry_point: EntryPoint, option_text: &[u8]) -> i32 {
        serve_and_reply(vm, entry_point, option_text) as i32
    }
}

fn serve_and_reply(vm: JavaVm, entry_point: EntryPoint, option_text: &[u8]) -> Status {
    // Our own warning replaces the default message and backtrace.
    std::panic::set_hook(Box::new(|panic| log::debug(panic)));

    // The JVM loads agents one at a time, so nobody sets `AGENT` between here and `serve`.
    let was_refused_before = matches!(AGENT.get(), Some(Err(_)));
    let mut options = Options::default();
    let mut reply = Reply::default();
    let parsed = read_options(&mut options, entry_point, option_text);
    let result = check_version(&options)
        .and(parsed.map_err(|problem| AgentError::new(Status::BadOption, problem)))
        .and_then(|recorder| serve(vm, entry_point, recorder, &options, &mut reply));

    let mut status = Status::Ok;
    if let Err(error) = result {
        // Of all failures at start-up, only a mistake in the options may stop the JVM.
        if entry_point == EntryPoint::OnAttach || error.status == Status::BadOption {
            status = error.status;
            reply.error = Some(error.message);
        } else if !was_refused_before {
            reply.warnings.push(error.message);
        }
    }
    send_reply(&reply, options.reply.as_deref());
    log::flush();
    status
}

/// Only the command asks for a reply. Its options mean nothing to us unless it has our version.
fn check_version(options: &Options) -> Result<(), AgentError> {
    if options.reply.is_none() || options.has_our_version() || !options.request.needs_same_version()
    {
        return Ok(());
    }
    let message = "the JVM has the agent of another version of jitprof. Restart the JVM";
    Err(AgentError::new(Status::Unsupported, message))
}

fn serve(
    vm: JavaVm,
    entry_point: EntryPoint,
    recorder: Recorder,
    options: &Options,
    reply: &mut Reply,
) -> Result<(), AgentError> {
    let agent = AGENT.get_or_init(|| Agent::new(vm));
    let agent = agent.as_ref().map_err(AgentError::clone)?;
    // Without that recorder's options, a session would have no lease, and so would never end.
    if recorder == Recorder::OfOtherVersion {
        return Err(AgentError::new(
            Status::Unsupported,
            RECORDER_OF_OTHER_VERSION,
        ));
    }
    if entry_point == EntryPoint::OnLoad {
        return agent.arm(options);
    }
    match &options.request {
        Request::Attach | Request::Lease => agent.attach(options.clone(), reply)?,
        Request::Release(lease) => agent.release(lease, reply),
        Request::Connect(socket) => agent.connect(socket, options, reply)?,
        Request::Detach => agent.detach(reply),
    }
    Ok(())
}

/// Writes the reply to its file. Without one, the warnings and the error go to stderr.
fn send_reply(reply: &Reply, path: Option<&Path>) {
    if let Some(path) = path
        && append_reply(reply, path).is_ok()
    {
        return;
    }
    for warning in &reply.warnings {
        log::warn(warning);
    }
    if let Some(message) = &reply.error {
        log::always(format_args!("error: {message}"));
    }
}

fn append_reply(reply: &Reply, path: &Path) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .append(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)?;
    write!(file, "{reply}")
}

/// Even after an error, `options` holds what was read before it, which may name the reply's file.
fn read_options(
    options: &mut Options,
    entry_point: EntryPoint,
    text: &[u8],
) -> Result<Recorder, String> {
    let mut recorder = Recorder::NoneOrOurs;
    let mut environment_result = Ok(());
    if let Some(earlier) = earlier_options(entry_point) {
        // JAVA_TOOL_OPTIONS comes before the command line, so a second load refines the first. That
        // load is the user's own, whose dump is to outlast any recording.
        *options = Options {
            help: false,
            sampler: None,
            recording: None,
            ..earlier
        };
    } else {
        let from_environment = std::env::var_os(ENVIRONMENT_VARIABLE).unwrap_or_default();
        environment_result = apply_options(options, from_environment.as_encoded_bytes());
        let is_first_load = AGENT.get().is_none();
        if entry_point == EntryPoint::OnLoad
            && is_first_load
            && let Some(from_recorder) = std::env::var_os(RECORDER_VARIABLE)
        {
            let mut with_hidden = options.clone();
            let applied = apply_options(&mut with_hidden, from_recorder.as_encoded_bytes());
            if applied.is_ok() && with_hidden.has_our_version() {
                *options = with_hidden;
            } else {
                recorder = Recorder::OfOtherVersion;
            }
        }
    }
    apply_options(options, text)?;
    environment_result.map_err(|problem| format!("in {ENVIRONMENT_VARIABLE}: {problem}"))?;
    if options.dir.is_some() || dump_folder::is_named_in_environment() {
        options.recording = None;
    }
    if options.help {
        log::always(HELP);
    }
    Ok(recorder)
}

/// The options of an earlier `-agentpath` of this same start-up.
fn earlier_options(entry_point: EntryPoint) -> Option<Options> {
    match (entry_point, AGENT.get()) {
        (EntryPoint::OnLoad, Some(Ok(agent))) => agent.start_up_options(),
        _ => None,
    }
}

fn apply_options(options: &mut Options, text: &[u8]) -> Result<(), String> {
    match str::from_utf8(text) {
        Ok(text) => options.apply(text),
        Err(_) => Err("the options are not valid UTF-8".to_owned()),
    }
}
