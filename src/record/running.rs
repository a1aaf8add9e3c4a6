//! Recording a JVM that is running, and leaving it as it was.

use anyhow::{Context, Result, bail};

use super::data_file::DataFile;
use super::interrupts::{Ending, Interrupts};
use super::keep::Keeper;
use super::perf::Perf;
use super::{AgentFile, Say, Settings, Stacks, probe};
use crate::attach::{LATE_ATTACH_NOTICE, Lease, Target};
use crate::sys::files::shown;

pub fn record_running(
    target: &Target,
    settings: &Settings,
    agent: &AgentFile,
    say: Say,
) -> Result<()> {
    // Find out what would fail before the JVM is touched any further.
    probe::version()?;
    probe::check_permission()?;
    let (data, library, mut interrupts) = (
        DataFile::new(&settings.data)?,
        agent.bytes()?,
        Interrupts::catch()?,
    );
    if interrupts.wait(Some(settings.delay), || !target.is_alive()) != Ending::TimeUp {
        bail!("the recording was cancelled, or the JVM exited, before it began");
    }
    let stacks = match settings.stacks {
        Some(stacks) => stacks,
        None if target.has_frame_pointers()? => Stacks::Fp,
        None => {
            say("this JVM has no frame pointers, so recording with --stacks full");
            Stacks::Full
        }
    };

    let lease = Lease::take(target, &library, &settings.agent_options_for(stacks))?;
    let warn = |warning: &String| say(&format!("warning: {warning}"));
    lease.reply.warnings.iter().for_each(warn);
    if lease.reply.changed {
        say(LATE_ATTACH_NOTICE);
    }
    let mut keeper = Keeper::default();
    let mut sample = || {
        // A lasting dump on the host is read where it lies.
        if let Some(dump) = &lease.reply.dump
            && (target.is_foreign || lease.is_dump_temporary())
        {
            keeper
                .hold_dump(target, dump)
                .with_context(|| format!("cannot read {} of JVM {}", shown(dump), target.pid))?;
        }
        keeper.hold_libraries(target);
        let mut perf = Perf::start(
            settings,
            stacks,
            target.pid,
            (&data.staged(), data.scratch()),
            false,
        )?;
        let until = settings
            .duration
            .map_or("until Ctrl-C".to_owned(), |duration| {
                format!("for {duration:?}")
            });
        say(&format!("recording JVM {} {until}", target.pid));
        interrupts.wait(settings.duration, || {
            keeper.now_and_then(|keeper| keeper.hold_libraries(target));
            perf.has_ended() || !target.is_alive()
        });
        keeper.hold_libraries(target);
        perf.stop().unwrap_or_else(|error| {
            say(&format!(
                "warning: the recording may be incomplete: {error}"
            ))
        });
        anyhow::Ok(())
    };
    let sampled = sample();

    match lease.release() {
        Ok(warnings) => warnings.iter().for_each(warn),
        Err(error) => warn(&format!(
            "the last samples may have no names, and the agent may still be running: {error:#}"
        )),
    }
    sampled?;
    data.commit(keeper, &library)
}
