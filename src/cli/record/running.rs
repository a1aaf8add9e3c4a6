//! Recording a JVM that is running, and leaving it as it was.

use super::choice::OwnSampler;
use super::no_agent;
use crate::formats::protocol::reply::Reply;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};

use super::allocations::fit_to_release;
use super::choice::{ChosenSampler, choose_sampler};
use super::data_file::DataFile;
use super::detached::DetachedRecorder;
use super::interrupts::{Interrupts, WaitEnd};
use super::own::{OwnRecorder, OwnRecorderConfig};
use super::perf::{Perf, PerfConfig};
use super::progress::RecordingProgress;
use super::{RecordSettings, Recorder, StackMode, boxed, check_permission, perf_version};
use crate::base::Time;
use crate::capture::attach::{AgentFile, LATE_ATTACH_NOTICE, Lease, Target};
use crate::capture::kept::{LibraryPoller, PolledJvms};
use crate::capture::sampler::Subject;
use crate::cli::attach::warn_of_risk;
use crate::cli::reporting::{CollectedProfile, ReportNeeds};
use crate::cli::{say, warn, warn_all};
use crate::sys::clock;

/// Each check that the JVM is running takes two reads of `/proc`. Polling more often would cost
/// more than sampling an idle JVM.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

const DEPENDENCY_FLAG: &str = "_ZN11JvmtiExport30_all_dependencies_are_recordedE";

/// `detached` is given by `start`, whose report another process writes.
pub fn record_running(
    target: &Target,
    settings: &RecordSettings,
    destination: &Path,
    report: ReportNeeds,
    agent: &AgentFile,
    detached: Option<&mut DetachedRecorder>,
) -> Result<Option<CollectedProfile>> {
    // Find out what would fail before the JVM is touched any further.
    let asked = (!settings.no_agent).then(|| warn_of_risk(target));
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
    let mut session = AttachedRecording {
        target,
        settings,
        report,
        collects_profile: detached.is_none(),
        data,
        agent,
        libraries: LibraryPoller::new(PolledJvms::Running(target)),
        lease: None,
    };
    let mut recorder = match chosen {
        ChosenSampler::Perf => asked.transpose().and_then(|_| session.start_perf()),
        ChosenSampler::Own(own) => session.start_own(own, asked),
    };
    let sampled = match &mut recorder {
        Ok(recorder) => session.sample(&mut **recorder, &mut interrupts, detached),
        Err(_) => Ok(()),
    };
    // The agent must stop even if the recorder has failed. It then writes its last records.
    if let Some(lease) = session.lease.take() {
        release(lease);
    }
    let profile = recorder?.finish(&mut session.data.kept);
    session.data.commit(Some(&library))?;
    sampled.map(|()| profile)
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
    collects_profile: bool,
    agent: &'a AgentFile,
    data: DataFile,
    libraries: LibraryPoller<'a>,
    /// Only perf and a perf map need the agent to write files.
    lease: Option<Lease<'a>>,
}

impl<'a> AttachedRecording<'a> {
    /// `asked` tells whether the JVM has answered a question, unless it is to get no agent.
    fn start_own(
        &mut self,
        mut own: OwnSampler,
        asked: Option<Result<()>>,
    ) -> Result<Box<dyn Recorder>> {
        let (pid, stacks) = (self.target.pid, own.stack_mode());
        let options = self.settings.users_options(None);
        let mut agent_options = self.settings.agent_options_for(stacks, false);
        if self.settings.recompile {
            agent_options += ",recompile";
            if let Some(address) = self.target.address_of(DEPENDENCY_FLAG) {
                agent_options = format!("{agent_options},dependency_flag={address}");
            }
        }
        let connected = asked.map(|asked| {
            asked.and_then(|()| self.target.connect_agent(self.agent, &agent_options))
        });
        if let Some(Ok((reply, _))) = &connected {
            warn_all(&reply.warnings.clone().into());
            fit_to_release(&mut own.plan, reply.release, self.settings)?;
        }
        let mut samplers = own.into_samplers();
        match connected {
            Some(Ok((_, listener))) => {
                samplers.listen_on(listener);
                if options.perfmap {
                    self.take_lease(&format!("{agent_options},jitdump=off"))?;
                }
            }
            Some(Err(error)) => {
                if self.settings.recompile
                    || !self.target.is_alive()
                    || no_agent::check_possible(&samplers, Some(pid)).is_err()
                {
                    return Err(error);
                }
                say(&no_agent::without_agent_notice(&format!("{error:#}")));
            }
            None => no_agent::check_possible(&samplers, Some(pid))?,
        }
        self.libraries.poll_all(&mut self.data.kept);
        let config = OwnRecorderConfig {
            samplers,
            subject: Subject::Process(pid),
            report: self.report,
            collects_profile: self.collects_profile,
            data: &mut self.data,
            starts_paused: false,
            options,
            dump_parent: None,
        };
        OwnRecorder::start(config).map(boxed)
    }

    fn take_lease(&mut self, options: &str) -> Result<Reply> {
        let lease = self
            .lease
            .insert(Lease::take(self.target, self.agent, options)?);
        warn_all(&lease.reply.warnings.clone().into());
        Ok(lease.reply.clone())
    }

    fn start_perf(&mut self) -> Result<Box<dyn Recorder>> {
        let pid = self.target.pid;
        let stacks = choose_stack_mode(self.target, self.settings)?;
        let reply = self.take_lease(&self.settings.agent_options_for(stacks, true))?;
        if reply.changed {
            say(LATE_ATTACH_NOTICE);
        }
        self.libraries.poll_all(&mut self.data.kept);
        let perf = Perf::start(&PerfConfig {
            settings: self.settings,
            stacks,
            pid,
            data: &self.data,
            starts_paused: false,
        })?;
        self.data.rotate_old()?;
        // A lasting dump on the host is read where it lies, and needs no copy.
        if let Some(dump) = &reply.dump
            && (self.target.is_foreign || reply.temporary)
        {
            self.data.kept.keep_dump(pid, dump, true);
        }
        Ok(boxed(perf))
    }

    /// Records until the time is up, the user interrupts or stops it, or the JVM exits.
    fn sample(
        &mut self,
        recorder: &mut dyn Recorder,
        interrupts: &mut Interrupts,
        mut detached: Option<&mut DetachedRecorder>,
    ) -> Result<()> {
        let target = self.target;
        let pid = target.pid;
        let duration = self.settings.duration;
        match (&mut detached, duration) {
            (Some(detached), _) => detached
                .detach(&self.data, duration)
                .inspect_err(|_| recorder.stop())?,
            (None, Some(duration)) => say(&format!("recording JVM {pid} for {duration:?}")),
            (None, None) => say(&format!("recording JVM {pid} until Ctrl-C")),
        }
        let progress = RecordingProgress::new(duration);
        let end = duration.map_or(Time::NEVER, |duration| clock::now() + duration);
        interrupts.wait(duration, Duration::ZERO, || {
            progress.update();
            self.libraries.poll_if_due(&mut self.data.kept);
            !recorder.work_for(
                POLL_INTERVAL.min(end.since(clock::now())),
                &mut self.data.kept,
            ) || !target.is_alive()
                || detached
                    .as_mut()
                    .is_some_and(|detached| detached.should_stop(&self.data))
        });
        drop(progress);
        if !target.is_alive() {
            say(&format!("JVM {pid} has ended"));
        }
        recorder.stop();
        self.libraries.poll_all(&mut self.data.kept);
        Ok(())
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
