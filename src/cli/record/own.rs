//! Recording with one of our own samplers.

use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};

use super::Recorder;
use super::data_file::DataFile;
use super::sinks::RecordSinks;
use crate::analysis::aggregate::ProfileSink;
use crate::analysis::codemap::{GrowingDumps, SearchPaths, ThreadNames};
use crate::analysis::stream::Stream;
use crate::analysis::symbols::{CommonFiles, KernelNamer, Symbols};
use crate::base::{Pid, Time, Warnings};
use crate::capture::kept::KeptFiles;
use crate::capture::sampler::{Samplers, Sampling, Subject};
use crate::cli::reporting::{CollectedProfile, ReportNeeds};
use crate::cli::{warn, warn_all};
use crate::model::Change;
use crate::output::recording::RecordingFile;
use crate::sys::clock;

/// The agent writes a watermark this often, so polling more often gains nothing.
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
/// At the end, we poll this often for the watermark that passes the last sample.
const FINAL_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct OwnRecorderConfig<'a> {
    pub samplers: Samplers,
    pub subject: Subject,
    pub report: ReportNeeds,
    pub data: &'a mut DataFile,
    /// If set, no samples are taken until [`Recorder::resume`].
    pub starts_paused: bool,
    /// The names that a JVM has given its threads before this time are out of date.
    pub names_since: Time,
    pub known_dump: Option<RunningDump>,
}

/// The dump of a running JVM, as its agent has named it.
pub struct RunningDump {
    pub pid: Pid,
    pub path: PathBuf,
    /// The agent removes the dump when its session ends.
    pub is_temporary: bool,
}

enum Stage {
    Paused(Box<Samplers>, Subject),
    Sampling(Sampling),
    /// Sampling could not be resumed.
    Failed,
}

pub struct OwnRecorder {
    stage: Stage,
    stream: Stream<RecordSinks>,
    symbols: Symbols,
    has_preloaded_symbols: bool,
    destination: PathBuf,
    next_round: Time,
    started_at: Time,
    stopped_at: Option<Time>,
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
        let info = plan.info();
        let thread_names = ThreadNames::new(config.names_since, samplers.has_inner_tids());
        let stage = if config.starts_paused {
            Stage::Paused(Box::new(samplers), subject)
        } else {
            Stage::Sampling(Sampling::start(samplers, Some(subject))?)
        };
        let file = RecordingFile::create(&data.staged(), plan.recorded_events(), info.clone())
            .with_context(|| data.cannot_write())?;
        let profile = Some(ProfileSink::open_ended(&info, config.report.timing));
        let paths = SearchPaths::default();
        let dumps = GrowingDumps::new(&paths, thread_names)?;
        let mut stream = Stream::new(&info, &paths, dumps, RecordSinks { file, profile });
        let kernel = KernelNamer::fetch_if(plan.has_kernel_frames());
        // The recording takes its name now, so that it is there even if we are killed.
        data.move_into_place()?;
        if let Some(dump) = config.known_dump {
            let RunningDump { pid, path, .. } = dump;
            let stored = data.kept.keep_dump(pid, &path, dump.is_temporary);
            let dump_paths = &mut stream.sink.file.dump_paths;
            dump_paths.insert((pid, path.clone()), stored);
            stream.add_change(Time::ORIGIN, Change::Dump { pid, path });
        }
        Ok(Self {
            stage,
            stream,
            symbols: Symbols::new(config.report.naming, kernel, &info),
            has_preloaded_symbols: false,
            destination: data.destination().to_owned(),
            next_round: Time::ORIGIN,
            started_at: clock::now(),
            stopped_at: None,
            write_failure: None,
        })
    }

    /// Takes what the sampler has, and writes the samples that have waited for long enough.
    fn run_round(&mut self, kept: &mut KeptFiles) -> io::Result<()> {
        let Stage::Sampling(sampling) = &self.stage else {
            return Ok(());
        };
        let batch = sampling.take();
        // A dump may be gone by the time that the stream reaches its change.
        for (_, change) in &batch.changes {
            if let Change::Dump { pid, path } = change {
                let stored = kept.keep_dump(*pid, path, false);
                let dump_paths = &mut self.stream.sink.file.dump_paths;
                dump_paths.insert((*pid, path.clone()), stored);
            }
        }
        let limit = self.stream.run_round(batch)?;
        kept.catch_up()?;

        self.stream.sink.drop_profile_if_large(&self.stream.map);
        if self.stream.sink.profile.is_none() {
            self.stream.retire_code(limit);
            // The report will find these warnings again.
            self.stream.map.warnings = Warnings::default();
        } else if !self.has_preloaded_symbols && self.stream.map.has_any_jvm() {
            self.has_preloaded_symbols = true;
            self.symbols.preload(&CommonFiles::of(&self.stream.map));
        }
        Ok(())
    }

    fn drain(&mut self, kept: &mut KeptFiles) -> io::Result<()> {
        let stopped_at = self.stopped_at.unwrap_or_else(clock::now);
        self.run_round(kept)?;
        while self.stream.waits_for_code_before(stopped_at, clock::now()) {
            thread::sleep(FINAL_POLL_INTERVAL);
            self.run_round(kept)?;
        }
        self.stream.finish()
    }
}

impl Recorder for OwnRecorder {
    fn resume(&mut self, background: &[Pid]) -> Result<()> {
        if let Stage::Paused(samplers, subject) = std::mem::replace(&mut self.stage, Stage::Failed)
        {
            let sampling = Sampling::start(*samplers, Some(subject))?;
            for &pid in background {
                sampling.add(pid, None)?;
            }
            self.stage = Stage::Sampling(sampling);
            self.started_at = clock::now();
        }
        Ok(())
    }

    fn work(&mut self, kept: &mut KeptFiles) -> bool {
        if self.write_failure.is_none() && clock::now() >= self.next_round {
            self.next_round = clock::now() + ROUND_INTERVAL;
            self.write_failure = self.run_round(kept).err();
            warn_all(&std::mem::take(&mut self.stream.warnings));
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
            None => self.drain(kept),
        };
        warn_all(&std::mem::take(&mut self.stream.warnings));
        let sampled = self.started_at..self.stopped_at.unwrap_or_else(clock::now);
        let finished = result.and_then(|()| self.stream.sink.file.finish(sampled));
        if let Err(error) = &finished {
            let path = self.destination.display();
            warn(&format!(
                "the recording has ended early: cannot write {path}: {error}. It has the \
                     samples up to then. Free some space there, or name another disk with --data"
            ));
        }

        // Code that came too late for its samples can still name them in a report of the file.
        let (info, warnings) = finished
            .ok()
            .filter(|_| !self.stream.has_given_up_waiting)?;
        Some(CollectedProfile {
            info,
            warnings,
            samples: self.stream.sink.profile?,
            map: self.stream.map,
            symbols: self.symbols,
        })
    }
}
