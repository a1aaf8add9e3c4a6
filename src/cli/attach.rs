//! `jitprof attach` and `jitprof detach`

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;

use super::{say, warn_all, wrong_call};
use crate::attach::AgentFile;
use crate::attach::{LATE_ATTACH_NOTICE, Target, Workspace, find_jvm};
use crate::control::options::Options;
use crate::sys::files::shown;

const TIME_TO_THINK: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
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

/// Catches a mistake before any JVM sees it.
pub fn check_options(text: &str) -> Result<()> {
    let mut options = Options::default();
    match options.apply(text) {
        Ok(()) if options.help => wrong_call(crate::control::options::HELP),
        Ok(()) => Ok(()),
        Err(message) => wrong_call(message),
    }
}

/// Finds a JVM that is to get the agent, and warns first if that could harm it.
pub fn open_target(wanted: &str) -> Result<Target> {
    let target = Target::open(find_jvm(wanted)?)?;
    if let Some(risk) = target.risk()? {
        warn_all(&[risk]);
        if std::io::stderr().is_terminal() {
            say(&format!("attaching in {TIME_TO_THINK:?}; Ctrl-C cancels"));
            std::thread::sleep(TIME_TO_THINK);
        }
    }
    Ok(target)
}

impl Arguments {
    pub fn run(self, agent: &AgentFile) -> Result<()> {
        let options = self.options.join(",");
        check_options(&options)?;
        let target = open_target(&self.jvm)?;
        let reply = target.attach(&Workspace::create(&target)?, &agent.bytes()?, &options)?;
        warn_all(&reply.warnings);
        let prefix = if target.is_foreign {
            format!("/proc/{}/root", target.pid)
        } else {
            String::new()
        };
        let place = reply
            .dump
            .map_or("its perf map".to_owned(), |dump| prefix + &shown(&dump));
        if !reply.changed {
            say(&format!(
                "JVM {} is already recording to {place}, and goes on until jitprof detach",
                target.pid
            ));
            if !options.is_empty() {
                say(&format!(
                    "it keeps its options, so of '{options}' nothing but interpreted can take effect"
                ));
            }
            return Ok(());
        }
        say(&format!("JVM {} is recording to {place}", target.pid));
        say(LATE_ATTACH_NOTICE);
        if !reply.frame_pointers {
            say(
                "this JVM has no frame pointers, so perf record -g gets cut stacks; jitprof record -p gets whole ones",
            );
        }
        Ok(())
    }
}

impl DetachArguments {
    pub fn run(self) -> Result<()> {
        let target = Target::open(find_jvm(&self.jvm)?)?;
        let reply = target.detach(&Workspace::create(&target)?)?;
        warn_all(&reply.warnings);
        say(&format!(
            "JVM {} {}",
            target.pid,
            if reply.changed {
                "has stopped recording"
            } else {
                "was not recording"
            }
        ));
        Ok(())
    }
}
