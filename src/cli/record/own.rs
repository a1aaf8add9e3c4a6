//! Recording with one of our own samplers.

use crate::analysis::codemap::{CodeSource, DumpPlace, JvmBudget, ReadingOptions, RunningJvms};
use crate::formats::protocol::options::Options;
use crate::sys::files::kept_folder;
use std::path;
use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use rustc_hash::FxHashSet;

use super::Recorder;
use super::data_file::DataFile;
use super::sinks::RecordSinks;
use crate::analysis::aggregate::ProfileSink;
use crate::analysis::codemap::SearchPaths;
use crate::analysis::stream::Stream;
use crate::analysis::symbols::{CommonFiles, KernelNamer, Symbols};
use crate::base::{Pid, Time};
use crate::capture::attach::is_jvm;
use crate::capture::kept::KeptFiles;
use crate::capture::sampler::{AddedJvm, Samplers, Sampling, Subject};
use crate::cli::reporting::{CollectedProfile, ReportNeeds};
use crate::cli::{say, warn, warn_all};
use crate::model::{AgentNews, Change};
use crate::output::recording::RecordingFile;
use crate::sys::rights::opener_for;
use crate::sys::{clock, procfs};

/// Samples are unwound at least this often. Less often would be cheaper, but more of the code that is new
/// would be in doubt after a major collection.
const INTAKE_INTERVAL: Duration = Duration::from_millis(50);
/// A JVM that still runs this long after its agent has hung up is not exiting.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);
/// The recording is brought up to date this often.
const RELEASE_INTERVAL: Duration = Duration::from_millis(95);

pub struct OwnRecorderConfig<'a> {
    pub samplers: Samplers,
    pub subject: Subject,
    pub report: ReportNeeds,
    /// If not set, the report must read the recording.
    pub collects_profile: bool,
    pub data: &'a mut DataFile,
    /// If set, no samples are taken until [`Recorder::resume`].
    pub starts_paused: bool,
    /// The user's options for the agent, of which some are about the dump.
    pub options: Options,
    /// Where the environment says that dumps go.
    pub dump_parent: Option<PathBuf>,
}

enum Stage {
    Paused(Box<Samplers>, Subject),
    Sampling(Sampling),
    /// Sampling could not be resumed.
    Failed,
}

pub struct OwnRecorder {
    stage: Stage,
    stream: Stream<RecordSinks, RunningJvms>,
    symbols: Symbols,
    has_preloaded_symbols: bool,
    destination: PathBuf,
    next_intake: Time,
    next_release: Time,
    /// No sample or event is older than this.
    started_at: Time,
    stopped_at: Option<Time>,
    /// When the agents of these JVMs have hung up, as they also do when their JVMs end.
    hang_ups: Vec<(Pid, Time)>,
    write_failure: Option<io::Error>,
}

impl OwnRecorder {
    pub fn start(config: OwnRecorderConfig) -> Result<Self> {
        let OwnRecorderConfig {
            samplers,
            subject,
            data,
            ..
        } = config;
        let plan = samplers.plan.clone();
        if let Some(pause) = plan.holders_pause() {
            say(&format!(
                "when the recording ends, the JVM is stopped for a search of its heap, for up to {pause:?} \
                 (--holders-pause), after the full collection of --live"
            ));
        }
        let info = plan.info();
        let deeply_copied = samplers.deeply_copied_metric();
        let place = match (&config.options.dir, config.dump_parent) {
            (Some(folder), _) => DumpPlace::In(path::absolute(folder)?),
            (None, Some(parent)) => DumpPlace::Below(path::absolute(parent)?),
            (None, None) => DumpPlace::Below(kept_folder(data.destination())),
        };
        let mut code = RunningJvms::new(ReadingOptions {
            dump: config.options,
            place: Some(place),
        });
        code.starts_all = matches!(subject, Subject::Starting(_)) && !config.starts_paused;
        data.kept.mappers = samplers.tells_of_mappings().then(FxHashSet::default);
        let started_at = clock::now();
        let stage = if config.starts_paused {
            Stage::Paused(Box::new(samplers), subject)
        } else {
            Stage::Sampling(Sampling::start(samplers, Some(subject))?)
        };
        let file = RecordingFile::create(&data.staged(), plan.recorded_events(), info.clone())
            .with_context(|| data.cannot_write())?;
        let profile = config
            .collects_profile
            .then(|| ProfileSink::open_ended(&info, config.report.timing));
        let mut stream = Stream::new(
            &info,
            &SearchPaths::default(),
            code,
            RecordSinks { file, profile },
        );
        stream.deep_stacks.metric = deeply_copied;
        stream.deep_stacks.takes_virtual_threads = !plan.java.virtual_threads;
        if let Subject::Process(pid) = subject
            && procfs::effective_user(pid) != Some(geteuid())
        {
            stream.map.budgets.of_others = Some(JvmBudget::new(pid, opener_for(pid)?));
        }
        let kernel = KernelNamer::fetch_if(plan.has_kernel_frames());
        // The recording takes its name now, so that it is there even if we are killed.
        data.move_into_place()?;
        let mut recorder = Self {
            stage,
            stream,
            symbols: Symbols::new(config.report.naming, kernel, &info),
            has_preloaded_symbols: false,
            destination: data.destination().to_owned(),
            next_intake: Time::ORIGIN,
            next_release: Time::ORIGIN,
            started_at,
            stopped_at: None,
            hang_ups: Vec::new(),
            write_failure: None,
        };
        if !matches!(subject, Subject::Starting(_)) {
            recorder.open_running_jvms(&mut data.kept);
        }
        Ok(recorder)
    }

    /// The recording of JVMs that are running begins once they can be read. Nothing would tell whether the
    /// code of an earlier sample, or the methods of an earlier event, are still there.
    fn open_running_jvms(&mut self, kept: &mut KeptFiles) {
        self.started_at = Time::NEVER;
        self.write_failure = self.run_round(kept).err();
        self.started_at = clock::now();
    }

    /// Takes what the samplers have, and unwinds it. Writes it if that is due, or a JVM's exit waits for it.
    fn run_round(&mut self, kept: &mut KeptFiles) -> io::Result<()> {
        let Stage::Sampling(sampling) = &self.stage else {
            return Ok(());
        };
        let now = clock::now();
        let mut batch = sampling.take();
        batch.drop_before(self.started_at);
        let hung_up = batch
            .agents
            .iter()
            .filter(|(_, news)| matches!(news, AgentNews::HungUp));
        self.hang_ups.extend(hung_up.map(|&(pid, _)| (pid, now)));
        for (pid, _) in self
            .hang_ups
            .extract_if(.., |&mut (_, time)| now.since(time) > TIME_TO_EXIT)
        {
            if procfs::mappings(pid).is_ok_and(|mappings| is_jvm(&mappings)) {
                warn(&format!(
                    "in JVM {pid}, the agent stopped during this recording, so what only it tells is missing from here on. Either someone ran jitprof detach, or the JVM's stderr says why"
                ));
            }
        }
        kept.note_mappings(batch.changes.iter().map(|(_, change)| change));
        self.stream.code.take_from(&mut batch);
        // Another runtime's dump is read only by the report. It may be gone by the time that the stream
        // reaches its change.
        for (_, change) in &batch.changes {
            if let Change::Dump { pid, path } = change {
                let stored = kept.keep_dump(*pid, path, false);
                self.stream
                    .sink
                    .file
                    .dump_paths
                    .insert((*pid, path.clone()), stored);
                self.stream.sink.profile = None;
            }
        }
        self.stream.take_in(batch)?;
        sampling.request_deep_copies(self.stream.deep_stacks.requests.drain());
        let code = &mut self.stream.code;
        self.next_intake = now + code.longest_delay(INTAKE_INTERVAL);
        for (pid, path) in code.new_dumps.drain(..) {
            kept.keep_own_dump(pid, &path)?;
        }
        for jvm in code.newly_readable.drain(..) {
            // This fails only if the sampling has ended.
            let _ = sampling.start_polls(jvm);
        }
        if now >= self.next_release || code.holds_exit() {
            self.next_release = now + RELEASE_INTERVAL;
            self.release(kept)?;
        }
        Ok(())
    }

    fn release(&mut self, kept: &mut KeptFiles) -> io::Result<()> {
        let limit = self.stream.release()?;
        kept.catch_up()?;
        self.stream.sink.drop_profile_if_large(&self.stream.map);
        if self.stream.sink.profile.is_none() {
            self.stream.retire_code(limit);
        } else if !self.has_preloaded_symbols && self.stream.map.has_any_jvm() {
            self.has_preloaded_symbols = true;
            self.symbols.preload(&CommonFiles::of(&self.stream.map));
        }
        self.stream.check_budgets();
        Ok(())
    }

    fn show_warnings(&mut self) {
        warn_all(&std::mem::take(&mut self.stream.warnings));
        warn_all(&std::mem::take(&mut self.stream.code.warnings));
    }
}

impl Recorder for OwnRecorder {
    fn resume(&mut self, background: &[Pid], kept: &mut KeptFiles) -> Result<()> {
        if let Stage::Paused(samplers, subject) = std::mem::replace(&mut self.stage, Stage::Failed)
        {
            let sampling = Sampling::start(*samplers, Some(subject))?;
            for &pid in background {
                sampling.add(AddedJvm {
                    pid,
                    listener: None,
                    needs_timer: false,
                })?;
            }
            self.stage = Stage::Sampling(sampling);
            self.open_running_jvms(kept);
        }
        Ok(())
    }

    fn work_for(&mut self, time: Duration, kept: &mut KeptFiles) -> bool {
        let (Stage::Sampling(sampling), None) = (&self.stage, &self.write_failure) else {
            thread::park_timeout(time);
            return self.write_failure.is_none();
        };
        let has_news = sampling.wait_for_news(time.min(self.next_intake.since(clock::now())));
        if has_news || clock::now() >= self.next_intake {
            self.write_failure = self.run_round(kept).err();
            self.show_warnings();
        }
        if let Some(budget) = &self.stream.map.budgets.of_others
            && let Some(excess) = budget.excess()
        {
            warn(&format!(
                "the recording of JVM {} ends early, since {excess}. Lower -F, or record it as its own user",
                budget.pid
            ));
            return false;
        }
        self.write_failure.is_none()
    }

    fn stop(&mut self) {
        if let Stage::Sampling(sampling) = &mut self.stage {
            sampling.stop();
        }
        self.stopped_at = Some(clock::now());
    }

    fn finish(mut self: Box<Self>, kept: &mut KeptFiles) -> Option<CollectedProfile> {
        let result = match self.write_failure.take() {
            Some(failure) => Err(failure),
            None => self.run_round(kept).and_then(|()| self.stream.finish()),
        };
        self.show_warnings();
        let sampled = self.started_at..self.stopped_at.unwrap_or_else(clock::now);
        let finished = result.and_then(|()| self.stream.sink.file.finish(sampled));
        if let Err(error) = &finished {
            let path = self.destination.display();
            warn(&format!(
                "the recording has ended early: cannot write {path}: {error}. It has the \
                     samples up to then. Free some space there, or name another disk with --data"
            ));
        }

        let (info, warnings) = finished.ok()?;
        Some(CollectedProfile {
            info,
            warnings,
            samples: self.stream.sink.profile?,
            map: self.stream.map,
            symbols: self.symbols,
        })
    }
}
