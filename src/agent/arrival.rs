//! What happens when the JVM loads the library: at start-up, on an attach, or on a detach.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::OnceLock;

use super::jvmti::{Arrival, Entry, Library, Vm};
use super::lifecycle::Agent;
use super::log::{self, Level};
use crate::control::options::{self, Options};
use crate::control::reply::{Failure, Reply, Status};

/// One agent serves however many times the library is loaded. On a JVM that cannot have one, this
/// says why.
static AGENT: OnceLock<Result<Agent, String>> = OnceLock::new();

impl Entry for Library {
    const PANICKED: i32 = Status::Unsupported as i32;

    fn arrive(vm: Vm, arrival: Arrival, options: &[u8]) -> i32 {
        arrive(vm, arrival, options) as i32
    }
}

fn arrive(vm: Vm, arrival: Arrival, text: &[u8]) -> Status {
    // Our own warning replaces the default message and backtrace.
    std::panic::set_hook(Box::new(|panic| log::write(Level::Debug, panic)));

    // The JVM loads agents one at a time.
    let was_refused_before = matches!(AGENT.get(), Some(Err(_)));
    let mut options = Options::default();
    let mut reply = Reply::default();
    let result = read_options(&mut options, arrival, text)
        .and_then(|()| serve(vm, arrival, &options, &mut reply));
    let status = match (result, arrival) {
        (Ok(()), _) => Status::Ok,
        // Of all failures at start-up, only a mistake in the options stops the JVM.
        (Err((status, message)), Arrival::StartUp) if status != Status::BadOption => {
            if !was_refused_before {
                reply.warnings.push(message);
            }
            Status::Ok
        }
        (Err((status, message)), _) => {
            reply.error = Some(message);
            status
        }
    };
    deliver(&reply, options.reply.as_deref());
    log::flush();
    status
}

fn serve(vm: Vm, arrival: Arrival, options: &Options, reply: &mut Reply) -> Result<(), Failure> {
    let agent = match AGENT.get_or_init(|| Agent::new(vm)) {
        Ok(agent) => agent,
        Err(reason) => {
            return Err((
                Status::Unsupported,
                format!("nothing is recorded: {reason}"),
            ));
        }
    };
    match (arrival, &options.release) {
        (Arrival::StartUp, _) => agent.arm(options.clone())?,
        (Arrival::Attach, _) if options.detach => agent.detach(reply),
        (Arrival::Attach, Some(lease)) => agent.release(lease, reply),
        (Arrival::Attach, None) => agent.attach(options.clone(), reply)?,
    }
    Ok(())
}

/// Writes the reply to its file. Without one, the warnings and the error go to stderr.
fn deliver(reply: &Reply, path: Option<&Path>) {
    let mut reply_file = OpenOptions::new();
    reply_file
        .append(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    if path.is_some_and(|path| {
        reply_file
            .open(path)
            .and_then(|mut file| write!(file, "{reply}"))
            .is_ok()
    }) {
        return;
    }
    reply.warnings.iter().for_each(log::warn);
    if let Some(message) = &reply.error {
        log::write(Level::Quiet, format_args!("error: {message}"));
    }
}

fn read_options(options: &mut Options, arrival: Arrival, text: &[u8]) -> Result<(), Failure> {
    let bad = |message| (Status::BadOption, message);
    let apply = |options: &mut Options, text| match str::from_utf8(text) {
        Ok(text) => options.apply(text),
        Err(_) => Err("the options are not valid UTF-8".to_owned()),
    };
    // JAVA_TOOL_OPTIONS comes before the command line, so a second load refines the first.
    let earlier = match (arrival, AGENT.get()) {
        (Arrival::StartUp, Some(Ok(agent))) => agent.armed_options(),
        _ => None,
    };
    let from_environment = std::env::var_os(options::ENVIRONMENT_VARIABLE).unwrap_or_default();
    let environment_result = match earlier {
        Some(earlier) => {
            *options = Options {
                help: false,
                ..earlier
            };
            Ok(())
        }
        None => apply(options, from_environment.as_encoded_bytes()),
    };
    apply(options, text).map_err(bad)?;
    environment_result
        .map_err(|message| bad(format!("in {}: {message}", options::ENVIRONMENT_VARIABLE)))?;
    if options.help {
        log::write(Level::Quiet, options::HELP);
    }
    Ok(())
}
