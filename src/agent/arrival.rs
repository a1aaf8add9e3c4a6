//! What happens when the JVM loads the library: at start-up, on an attach, or on a detach.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::OnceLock;

use super::jvmti::{Arrival, Entry, Library, Vm};
use super::lifecycle::Agent;
use super::log::{self, Level};
use super::options::{self, Options};
use super::reply::{Failure, Reply, Status};

/// One agent serves however many times the library is loaded.
static AGENT: OnceLock<Agent> = OnceLock::new();

impl Entry for Library {
    const PANICKED: i32 = Status::Unsupported as i32;

    fn arrive(vm: Vm, arrival: Arrival, options: &[u8]) -> i32 {
        arrive(vm, arrival, options) as i32
    }
}

fn arrive(vm: Vm, arrival: Arrival, text: &[u8]) -> Status {
    // Our own warning replaces the default message and backtrace.
    std::panic::set_hook(Box::new(|panic| log::write(Level::Debug, panic)));

    let (mut options, mut reply) = (Options::default(), Reply::default());
    let result = read_options(&mut options, arrival, text).and_then(|()| {
        // The JVM loads agents one at a time.
        let agent = match AGENT.get() {
            Some(agent) => agent,
            None => Agent::new(vm)
                .map(|agent| AGENT.get_or_init(|| agent))
                .map_err(|error| (Status::Unsupported, error.to_string()))?,
        };
        match arrival {
            Arrival::StartUp => agent.arm(options.clone()),
            Arrival::Attach if options.detach => {
                agent.detach(&mut reply);
                Ok(())
            }
            Arrival::Attach => agent.attach(options.clone(), &mut reply),
        }
    });
    let status = result.as_ref().map_or_else(|&(status, _)| status, |()| Status::Ok);
    reply.error = result.err().map(|(_, message)| message);

    let mut reply_file = OpenOptions::new();
    reply_file.append(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    if options.reply.is_none_or(|path| reply_file.open(path).and_then(|mut file| write!(file, "{reply}")).is_err()) {
        reply.warnings.iter().for_each(log::warn);
        reply.error.inspect(|message| log::write(Level::Quiet, format_args!("error: {message}")));
    }
    // Of all failures at start-up, only a mistake in the options stops the JVM.
    if arrival == Arrival::StartUp && status != Status::BadOption { Status::Ok } else { status }
}

fn read_options(options: &mut Options, arrival: Arrival, text: &[u8]) -> Result<(), Failure> {
    let bad = |message| (Status::BadOption, message);
    let apply = |options: &mut Options, text| match str::from_utf8(text) {
        Ok(text) => options.apply(text),
        Err(_) => Err("the options are not valid UTF-8".to_owned()),
    };
    // JAVA_TOOL_OPTIONS comes before the command line, so a second load refines the first.
    let earlier = AGENT.get().and_then(Agent::armed_options).filter(|_| arrival == Arrival::StartUp);
    let from_environment = std::env::var_os(options::ENVIRONMENT_VARIABLE).unwrap_or_default();
    let environment_result = match earlier {
        Some(earlier) => {
            *options = Options { help: false, ..earlier };
            Ok(())
        }
        None => apply(options, from_environment.as_encoded_bytes()),
    };
    apply(options, text).map_err(bad)?;
    environment_result.map_err(|message| bad(format!("in {}: {message}", options::ENVIRONMENT_VARIABLE)))?;
    if options.help {
        log::write(Level::Quiet, options::HELP);
    }
    Ok(())
}
