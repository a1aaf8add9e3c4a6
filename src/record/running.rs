//! Recording a JVM that is running, and leaving it as it was.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::data_file::DataFile;
use super::interrupts::{Ending, Interrupts};
use super::keep::Keeper;
use super::perf::Perf;
use super::{AgentFile, Say, Settings, Stacks, probe};
use crate::attach::{DumpPlace, Target, Workspace};
use crate::files::{kept_folder, shown};

pub fn record_running(target: &Target, settings: &Settings, agent: &AgentFile, say: Say) -> Result<()> {
    // Find out what would fail before the JVM is touched any further.
    probe::version()?;
    probe::check_permission()?;
    let (data, library, mut interrupts) = (DataFile::new(&settings.data)?, agent.bytes()?, Interrupts::catch()?);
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

    let workspace = Workspace::create(target)?;
    // An agent that starts after we have given up stops when it finds its dump deleted.
    let reply = target
        .attach(&workspace, &library, &settings.agent_options_for(stacks), DumpPlace::Workspace)
        .inspect_err(|_| workspace.discard_dump())?;
    reply.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
    let mut keeper = Keeper::default();
    let mut sample = || {
        if let Some(dump) =
            reply.dump.as_deref().filter(|dump: &&Path| target.is_foreign || dump.starts_with(workspace.path_inside()))
        {
            keeper
                .hold_dump(target, dump)
                .with_context(|| format!("cannot read {} of JVM {}", shown(dump), target.pid))?;
        }
        keeper.hold_libraries(target);
        let mut perf = Perf::start(settings, stacks, target.pid, (&data.staged(), data.scratch()), false)?;
        let until = settings.duration.map_or("until Ctrl-C".to_owned(), |duration| format!("for {duration:?}"));
        say(&format!("recording JVM {} {until}", target.pid));
        interrupts.wait(settings.duration, || perf.has_ended() || !target.is_alive());
        keeper.hold_libraries(target);
        perf.stop().unwrap_or_else(|error| say(&format!("warning: the recording may be incomplete: {error}")));
        anyhow::Ok(())
    };
    let sampled = sample();

    if reply.changed {
        if let Some(error) =
            target.is_alive().then(|| target.detach(&workspace).err()).flatten().filter(|_| target.is_alive())
        {
            say(&format!("warning: the agent is still running: {error:#}. Stop it with jitprof detach {}", target.pid));
        }
        workspace.discard_dump();
    }
    sampled?;
    let saved = keeper.save(&kept_folder(&data.staged()), target.pid, &library);
    data.commit()?;
    saved.with_context(|| {
        format!("cannot keep the JVM's files in {}; free some space", kept_folder(&settings.data).display())
    })
}
