//! Recording with one of our own samplers.

use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};

use super::data_file::DataFile;
use super::{Recorder, Say, warn};
use crate::analysis::codemap::SearchPaths;
use crate::analysis::stream::{LiveStream, ThreadNames};
use crate::base::{Pid, Time};
use crate::capture::kept::KeptDumps;
use crate::capture::sampler::{Samplers, Sampling, Subject};
use crate::model::Change;
use crate::output::recording::RecordingFile;
use crate::sys::clock;

/// The agent writes a watermark this often, so there is no use in looking more often.
const ROUND: Duration = Duration::from_millis(100);
/// At the end, we look this often for the watermark that passes the last sample.
const LAST_ROUNDS: Duration = Duration::from_millis(5);

pub struct LiveTask<'a> {
    pub samplers: Samplers,
    pub subject: Subject,
    pub data: &'a mut DataFile,
    /// If so, no samples are taken until [`Recorder::resume`].
    pub starts_paused: bool,
    /// The names that a JVM has given its threads before this time are out of date.
    pub names_since: Time,
    pub known_dump: Option<RunningDump>,
}

/// The dump of a running JVM, as its agent has named it.
pub struct RunningDump {
    pub pid: Pid,
    pub path: PathBuf,
    /// It will not be at that path for long.
    pub is_temporary: bool,
}

enum Stage {
    Paused(Box<Samplers>, Subject),
    Sampling(Sampling),
    /// It could not be resumed.
    Failed,
}

pub struct LiveRecorder {
    stage: Stage,
    stream: LiveStream<RecordingFile>,
    destination: PathBuf,
    next_round: Time,
    started_at: Time,
    stopped_at: Option<Time>,
    write_failure: Option<io::Error>,
}

impl LiveRecorder {
    pub fn start(task: LiveTask) -> Result<Self> {
        let LiveTask {
            samplers,
            subject,
            data,
            ..
        } = task;
        let plan = samplers.plan.clone();
        let events = plan.recorded_events();
        let thread_names = ThreadNames::new(task.names_since, samplers.has_inner_tids());
        let stage = if task.starts_paused {
            Stage::Paused(Box::new(samplers), subject)
        } else {
            Stage::Sampling(Sampling::start(samplers, Some(subject))?)
        };
        let file =
            RecordingFile::create(&data.staged(), events, KeptDumps::new(data.destination()))
                .with_context(|| data.cannot_write())?;
        let mut stream = LiveStream::new(plan, &SearchPaths::default(), thread_names, file)?;
        // The recording takes its name now, so that it is there even if we are killed.
        data.move_into_place()?;
        if let Some(RunningDump {
            pid,
            path,
            is_temporary,
        }) = task.known_dump
        {
            stream.sink().dumps.add(pid, &path, is_temporary);
            stream.apply(Time::ORIGIN, Change::Dump { pid, path });
        }
        Ok(Self {
            stage,
            stream,
            destination: data.destination().to_owned(),
            next_round: Time::ORIGIN,
            started_at: clock::now(),
            stopped_at: None,
            write_failure: None,
        })
    }

    /// Takes what the sampler has, and writes the samples that have waited for long enough.
    fn run_round(&mut self) -> io::Result<()> {
        let Stage::Sampling(sampling) = &self.stage else {
            return Ok(());
        };
        self.stream.run_round(sampling.take())?;
        // A report finds these again, and tells of them.
        self.stream.take_warnings_of_dumps();
        Ok(())
    }

    fn write_the_rest(&mut self) -> io::Result<()> {
        let stopped_at = self.stopped_at.unwrap_or_else(clock::now);
        self.run_round()?;
        while self.stream.waits_for_dumps_before(stopped_at) {
            thread::sleep(LAST_ROUNDS);
            self.run_round()?;
        }
        self.stream.finish()?;
        self.stream.sink().dumps.catch_up()
    }

    fn say_warnings(&mut self, say: Say) {
        for warning in std::mem::take(&mut self.stream.warnings).iter() {
            warn(say, warning);
        }
    }
}

impl Recorder for LiveRecorder {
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

    fn work(&mut self, say: Say) -> bool {
        if self.write_failure.is_none() && clock::now() >= self.next_round {
            self.next_round = clock::now() + ROUND;
            self.write_failure = self.run_round().err();
            self.say_warnings(say);
        }
        self.write_failure.is_none()
    }

    fn stop(&mut self, _say: Say) {
        if let Stage::Sampling(sampling) = &mut self.stage {
            sampling.stop();
        }
        self.stopped_at = Some(clock::now());
    }

    fn finish(&mut self, say: Say) {
        let result = match self.write_failure.take() {
            Some(failure) => Err(failure),
            None => self.write_the_rest(),
        };
        self.say_warnings(say);
        let sampled = self.started_at..self.stopped_at.unwrap_or_else(clock::now);
        if let Err(error) = result.and_then(|()| self.stream.sink().finish(sampled)) {
            let path = self.destination.display();
            warn(
                say,
                &format!(
                    "the recording has ended early: cannot write {path}: {error}. It has the \
                     samples up to then. Free some space there, or name another disk with --data"
                ),
            );
        }
    }
}
