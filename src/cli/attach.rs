//! `jitprof attach` and `jitprof detach`

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::{say, warn, warn_all, wrong_call};
use crate::capture::attach::{AgentFile, LATE_ATTACH_NOTICE, Target, Workspace, find_jvm};
use crate::formats::protocol::options::{HELP, Options};
use crate::formats::protocol::reply::Reply;
use crate::sys::files::shown;

/// How long a user at a terminal gets to cancel an attach that could harm the JVM.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct AttachArguments {
    /// The JVM, by pid or main class
    #[arg(value_name = "PID|NAME")]
    jvm: String,
    /// Options for the agent, such as perfmap,names=short; paths are as the JVM sees them
    options: Vec<String>,
}

#[derive(clap::Args)]
pub struct DetachArguments {
    /// The JVM, by pid or main class
    #[arg(value_name = "PID|NAME")]
    jvm: String,
}

impl AttachArguments {
    pub fn run(self, agent: &AgentFile) -> Result<()> {
        let options = self.options.join(",");
        check_agent_options(&options)?;
        let target = open_target(&self.jvm)?;
        warn_of_risk(&target)?;
        let reply = target.attach(&Workspace::create(&target)?, agent, &options)?;
        warn_all(&reply.warnings.clone().into());
        if reply.changed {
            say_started(&target, &reply);
        } else {
            say_already_recording(&target, &reply, &options);
        }
        Ok(())
    }
}

impl DetachArguments {
    pub fn run(self) -> Result<()> {
        let target = open_target(&self.jvm)?;
        let reply = target.detach(&Workspace::create(&target)?)?;
        warn_all(&reply.warnings.into());
        if reply.changed {
            say(&format!("JVM {} has stopped recording", target.pid));
        } else {
            say(&format!("JVM {} was not recording", target.pid));
        }
        Ok(())
    }
}

/// Catches a mistake before any JVM sees it.
pub fn check_agent_options(text: &str) -> Result<()> {
    let mut options = Options::default();
    if let Err(message) = options.apply(text) {
        return wrong_call(message);
    }
    if options.help {
        return wrong_call(HELP);
    }
    Ok(())
}

pub fn open_target(wanted: &str) -> Result<Target> {
    Target::open(find_jvm(wanted)?)
}

/// For a JVM that is to get the agent. Fails if it cannot be asked.
pub fn warn_of_risk(target: &Target) -> Result<()> {
    thread::sleep(announce_risk(target.risk()?));
    Ok(())
}

/// Returns how long the attach must wait, so that the user can cancel it.
pub fn announce_risk(risk: Option<String>) -> Duration {
    if let Some(risk) = risk {
        warn(&risk);
        if io::stderr().is_terminal() {
            say(&format!("attaching in {CANCEL_TIMEOUT:?}; Ctrl-C cancels"));
            return CANCEL_TIMEOUT;
        }
    }
    Duration::ZERO
}

fn say_started(target: &Target, reply: &Reply) {
    let destination = destination(target, reply);
    say(&format!("JVM {} is recording to {destination}", target.pid));
    say(LATE_ATTACH_NOTICE);
    if !reply.frame_pointers {
        say(
            "this JVM has no frame pointers, so perf record -g gets cut stacks; \
             jitprof record -p gets whole ones",
        );
    }
}

fn say_already_recording(target: &Target, reply: &Reply, options: &str) {
    say(&format!(
        "JVM {} is already recording to {}, and goes on until jitprof detach",
        target.pid,
        destination(target, reply)
    ));
    if !options.is_empty() {
        say(&format!(
            "it keeps its options, so of '{options}' nothing but interpreted can take effect"
        ));
    }
}

/// Where the agent writes. A dump in a container is given by a path that works outside it.
fn destination(target: &Target, reply: &Reply) -> String {
    let Some(dump) = &reply.dump else {
        return "its perf map".to_owned();
    };
    if target.is_foreign {
        format!("/proc/{}/root{}", target.pid, shown(dump))
    } else {
        shown(dump)
    }
}
