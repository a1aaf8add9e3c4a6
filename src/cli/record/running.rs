//! Recording a JVM that is running, and leaving it as it was.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use super::allocations::fit_to_release;
use super::choice::{ChosenSampler, choose_sampler};
use super::data_file::DataFile;
use super::interrupts::{Interrupts, WaitEnd};
use super::own::{OwnRecorder, OwnRecorderConfig, RunningDump};
use super::perf::{Perf, PerfConfig};
use super::progress::RecordingProgress;
use super::{RecordSettings, Recorder, StackMode, boxed, check_permission, perf_version};
use crate::base::Time;
use crate::capture::attach::{AgentFile, LATE_ATTACH_NOTICE, Lease, Target};
use crate::capture::kept::{LibraryPoller, PolledJvms};
use crate::capture::sampler::Subject;
use crate::cli::reporting::{CollectedProfile, ReportNeeds};
use crate::cli::{say, warn, warn_all};
use crate::sys::clock;

/// Each check that the JVM is running takes two reads of `/proc`. Polling more often would cost
/// more than sampling an idle JVM.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub fn record_running(
    target: &Target,
    settings: &RecordSettings,
    destination: &Path,
    report: ReportNeeds,
    agent: &AgentFile,
) -> Result<Option<CollectedProfile>> {
    // Find out what would fail before the JVM is touched any further.
    let chosen = choose_sampler(settings, Some(target.pid))?;
    if matches!(chosen, ChosenSampler::Perf) {
        perf_version()?;
        check_permission()?;
    }
    let data = DataFile::new(destination)?;
    let library = agent.bytes()?;

    let mut interrupts = Interrupts::catch()?;
    let has_exited = || !target.is_alive();
    if interrupts.wait(Some(settings.delay()), POLL_INTERVAL, has_exited) != WaitEnd::TimedOut {
        bail!("the recording was cancelled, or the JVM exited, before it began");
    }
    let stacks = match &chosen {
        ChosenSampler::Perf => choose_stack_mode(target, settings)?,
        ChosenSampler::Own(own) => own.stack_mode(),
    };
    let mut session = AttachedRecording {
        target,
        settings,
        report,
        stacks,
        data,
        libraries: LibraryPoller::new(PolledJvms::Running(target)),
        began: clock::now(),
    };
    let lease = Lease::take(target, agent, &settings.agent_options_for(stacks))?;
    warn_all(&lease.reply.warnings.clone().into());
    if lease.reply.changed {
        say(LATE_ATTACH_NOTICE);
    }
    let mut recorder = session.start_recorder(chosen, &lease);
    if let Ok(recorder) = &mut recorder {
        session.sample(&mut **recorder, &mut interrupts);
    }
    // The agent must stop even if the recorder has failed. It then writes its last records.
    release(lease);
    let profile = recorder?.finish(&mut session.data.kept);
    session.data.commit(Some(&library))?;
    Ok(profile)
}

/// Prefers frame pointers, since perf's copies of the stack are costly.
fn choose_stack_mode(target: &Target, settings: &RecordSettings) -> Result<StackMode> {
    if let Some(chosen) = settings.stacks {
        return Ok(chosen);
    }
    if target.has_frame_pointers()? {
        return Ok(StackMode::FramePointers);
    }
    say("this JVM has no frame pointers, so recording with --stacks full");
    Ok(StackMode::Full)
}

struct AttachedRecording<'a> {
    target: &'a Target,
    settings: &'a RecordSettings,
    report: ReportNeeds,
    stacks: StackMode,
    data: DataFile,
    libraries: LibraryPoller<'a>,
    /// The time just before the lease was taken.
    began: Time,
}

impl AttachedRecording<'_> {
    fn start_recorder(
        &mut self,
        chosen: ChosenSampler,
        lease: &Lease,
    ) -> Result<Box<dyn Recorder>> {
        self.libraries.poll_all(&mut self.data.kept);
        let ChosenSampler::Own(mut own) = chosen else {
            return self.start_perf(lease);
        };
        fit_to_release(&mut own.plan, lease.reply.release, self.settings)?;
        let samplers = own.into_samplers(|| lease.connect_sampler())?;

        let pid = self.target.pid;
        let known_dump = lease.reply.dump.clone().map(|path| RunningDump {
            pid,
            path,
            is_temporary: lease.reply.temporary,
        });
        let config = OwnRecorderConfig {
            samplers,
            subject: Subject::Process(pid),
            report: self.report,
            data: &mut self.data,
            starts_paused: false,
            names_since: self.began,
            known_dump,
        };
        OwnRecorder::start(config).map(boxed)
    }

    fn start_perf(&mut self, lease: &Lease) -> Result<Box<dyn Recorder>> {
        let pid = self.target.pid;
        let perf = Perf::start(&PerfConfig {
            settings: self.settings,
            stacks: self.stacks,
            pid,
            data: &self.data,
            starts_paused: false,
        })?;
        self.data.rotate_old()?;
        // A lasting dump on the host is read where it lies, and needs no copy.
        if let Some(dump) = &lease.reply.dump
            && (self.target.is_foreign || lease.reply.temporary)
        {
            self.data.kept.keep_dump(pid, dump, true);
        }
        Ok(boxed(perf))
    }

    /// Records until the time is up, the user interrupts, or the JVM exits.
    fn sample(&mut self, recorder: &mut dyn Recorder, interrupts: &mut Interrupts) {
        let target = self.target;
        let pid = target.pid;
        let duration = self.settings.duration;
        match duration {
            Some(duration) => say(&format!("recording JVM {pid} for {duration:?}")),
            None => say(&format!("recording JVM {pid} until Ctrl-C")),
        }
        let progress = RecordingProgress::new(duration);
        interrupts.wait(duration, POLL_INTERVAL, || {
            progress.update();
            self.libraries.poll_if_due(&mut self.data.kept);
            !recorder.work(&mut self.data.kept) || !target.is_alive()
        });
        drop(progress);
        recorder.stop();
        self.libraries.poll_all(&mut self.data.kept);
    }
}

/// A failure here is only a warning, since the recording is still of use.
fn release(lease: Lease) {
    match lease.release() {
        Ok(warnings) => warn_all(&warnings),
        Err(error) => {
            let effect = "the last samples may have no names, and the agent may still be running";
            warn(&format!("{effect}: {error:#}"));
        }
    }
}
