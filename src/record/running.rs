//! Recording a JVM that is running, and leaving it as it was.

use anyhow::{Context, Result, bail};

use super::data_file::DataFile;
use super::interrupts::{Interrupts, WaitEnd};
use super::keep::Keeper;
use super::perf::{Perf, PerfTask};
use super::{RecordSettings, Say, StackMode, check_permission, perf_version, warn};
use crate::attach::{AgentFile, LATE_ATTACH_NOTICE, Lease, Target};
use crate::sys::files::shown;

pub fn record_running(
    target: &Target,
    settings: &RecordSettings,
    agent: &AgentFile,
    say: Say,
) -> Result<()> {
    // Find out what would fail before the JVM is touched any further.
    perf_version()?;
    check_permission()?;
    let data = DataFile::new(&settings.data)?;
    let library = agent.bytes()?;

    let mut interrupts = Interrupts::catch()?;
    if interrupts.wait(Some(settings.delay), || !target.is_alive()) != WaitEnd::TimeUp {
        bail!("the recording was cancelled, or the JVM exited, before it began");
    }
    let stacks = choose_stack_mode(target, settings, say)?;
    let task = PerfTask {
        settings,
        stacks,
        pid: target.pid,
        data: &data,
        starts_paused: false,
    };

    let lease = Lease::take(target, &library, &settings.agent_options_for(stacks))?;
    announce(&lease, say);
    let sampled = sample(target, &lease, &task, &mut interrupts, say);
    // The agent must stop even if perf has failed.
    release(lease, say);
    let keeper = sampled?;
    data.commit(keeper, Some(&library))
}

fn choose_stack_mode(target: &Target, settings: &RecordSettings, say: Say) -> Result<StackMode> {
    if let Some(chosen) = settings.stacks {
        return Ok(chosen);
    }
    if target.has_frame_pointers()? {
        return Ok(StackMode::FramePointers);
    }
    say("this JVM has no frame pointers, so recording with --stacks full");
    Ok(StackMode::Full)
}

/// Passes on what the agent said when the lease began.
fn announce(lease: &Lease, say: Say) {
    for warning in &lease.reply.warnings {
        warn(say, warning);
    }
    let has_just_started = lease.reply.changed;
    if has_just_started {
        say(LATE_ATTACH_NOTICE);
    }
}

/// Runs perf until the time is up, the user interrupts, or the JVM exits. Returns the files that
/// belong with the recording.
fn sample(
    target: &Target,
    lease: &Lease,
    task: &PerfTask,
    interrupts: &mut Interrupts,
    say: Say,
) -> Result<Keeper> {
    let pid = target.pid;
    let duration = task.settings.duration;

    let mut keeper = Keeper::default();
    // A lasting dump on the host is read where it lies, and needs no copy.
    if let Some(dump) = &lease.reply.dump
        && (target.is_foreign || lease.is_dump_temporary())
    {
        keeper
            .hold_dump(target, dump)
            .with_context(|| format!("cannot read {} of JVM {pid}", shown(dump)))?;
    }
    keeper.hold_libraries(target);

    let mut perf = Perf::start(task)?;
    match duration {
        Some(duration) => say(&format!("recording JVM {pid} for {duration:?}")),
        None => say(&format!("recording JVM {pid} until Ctrl-C")),
    }
    interrupts.wait(duration, || {
        keeper.now_and_then(|keeper| keeper.hold_libraries(target));
        perf.has_ended() || !target.is_alive()
    });
    keeper.hold_libraries(target);
    perf.stop_or_warn(say);
    Ok(keeper)
}

/// A failure here is only a warning, since the recording is still of use.
fn release(lease: Lease, say: Say) {
    match lease.release() {
        Ok(warnings) => {
            for warning in warnings.iter() {
                warn(say, warning);
            }
        }
        Err(error) => {
            let effect = "the last samples may have no names, and the agent may still be running";
            warn(say, &format!("{effect}: {error:#}"));
        }
    }
}
