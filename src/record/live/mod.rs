//! Recording with one of our own samplers.
//!
//! Copying a stack is cheap, and storing it is not. So we unwind each copy as soon as the agent's
//! watermark has passed it, and store only the call chain.

mod file;
mod java_stacks;
mod kept_dumps;
mod survivors;
mod thread_names;
mod virtual_threads;
mod wall;
mod writer;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use file::RecordingFile;
use kept_dumps::KeptDumps;
use thread_names::ThreadNames;
use writer::SampleWriter;

use super::data_file::DataFile;
use super::{Recorder, Say, warn};
use crate::base::machine::Machine;
use crate::base::{Pid, Time, Warnings};
use crate::codemap::{CodeMap, SearchPaths};
use crate::formats::perfdata::EventAttrs;
use crate::sampler::{Delivery, JvmReport, Samplers, Sampling, Subject};
use crate::source::{Change, Clock, Facts, Processor, SampleQueue, metric_of};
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
    /// Code runs before the agent hears of it, so these samples wait for their dumps to catch up.
    waiting: SampleQueue,
    /// So do these, in time order.
    waiting_reports: VecDeque<JvmReport>,
    writer: SampleWriter,
    destination: PathBuf,
    dumps: KeptDumps,
    thread_names: ThreadNames,
    next_round: Time,
    stopped_at: Option<Time>,
    write_failure: Option<io::Error>,
    warnings: Warnings,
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
            Stage::Sampling(Sampling::start(samplers, subject)?)
        };
        let map = CodeMap::new(&facts_of(&events), &SearchPaths::default())?;
        let file =
            RecordingFile::create(&data.staged(), events).with_context(|| data.cannot_write())?;
        // The recording takes its name now, so that it is there even if we are killed.
        data.move_into_place()?;
        let mut recorder = Self {
            stage,
            waiting: SampleQueue::default(),
            waiting_reports: VecDeque::new(),
            writer: SampleWriter::new(plan, map, file),
            destination: data.destination().to_owned(),
            dumps: KeptDumps::new(data.destination()),
            thread_names,
            next_round: Time::ORIGIN,
            stopped_at: None,
            write_failure: None,
            warnings: Warnings::default(),
        };
        if let Some(RunningDump {
            pid,
            path,
            is_temporary,
        }) = task.known_dump
        {
            recorder.dumps.add(pid, &path, is_temporary);
            recorder.apply(Time::ORIGIN, Change::Dump { pid, path });
        }
        Ok(recorder)
    }

    /// Takes what the sampler has, and writes the samples that have waited for long enough.
    fn run_round(&mut self) -> io::Result<()> {
        let Stage::Sampling(sampling) = &self.stage else {
            return Ok(());
        };
        let now = clock::now();
        let delivery = sampling.take();
        let known_until = if self.stopped_at.is_some() {
            now
        } else {
            delivery.complete_until
        };
        self.take_in(delivery)?;

        self.writer.map.open_dumps();
        self.writer.map.follow_dumps(known_until);
        self.take_thread_names();
        let limit = self.writer.map.end_of_waiting(now).min(known_until);
        self.write_until(limit)?;
        self.writer
            .retire_if_due(self.earliest_waiting().min(limit));

        // A report finds these again, and tells of them.
        self.writer.map.warnings = Warnings::default();
        self.writer.map.markers.clear();

        self.dumps.catch_up()?;
        self.writer.file.checkpoint()
    }

    fn take_in(&mut self, mut delivery: Delivery) -> io::Result<()> {
        self.warnings.append(delivery.warnings);
        delivery.changes.sort_by_key(|&(time, _)| time);
        for (time, change) in delivery.changes {
            self.apply(time, change);
        }
        for sample in delivery.samples {
            self.waiting.push_held(sample);
        }
        self.waiting_reports.extend(delivery.reports);
        self.waiting_reports
            .make_contiguous()
            .sort_by_key(|report| report.time);
        for (pid, time) in delivery.events_until {
            self.writer.virtual_threads.set_known_until(pid, time);
        }
        self.writer.file.add_lost(delivery.lost)
    }

    fn apply(&mut self, time: Time, change: Change) {
        let stored = match &change {
            Change::Dump { pid, path } => Change::Dump {
                pid: *pid,
                path: self.dumps.add(*pid, path, false),
            },
            other => other.clone(),
        };
        self.writer.file.add_change(time, stored);
        self.writer.map.apply(time, change);
    }

    fn take_thread_names(&mut self) {
        for of_jvm in self.writer.map.take_thread_names() {
            for (task, thread) in self.thread_names.identify(of_jvm) {
                self.writer.file.add_whole_name(task, thread);
            }
        }
    }

    /// [`Time::NEVER`] if nothing waits.
    fn earliest_waiting(&self) -> Time {
        let report = self
            .waiting_reports
            .front()
            .map_or(Time::NEVER, |report| report.time);
        report.min(self.waiting.earliest().unwrap_or(Time::NEVER))
    }

    fn write_until(&mut self, limit: Time) -> io::Result<()> {
        while let Some(sample) = self.waiting.pop_until(limit) {
            write_reports_until(sample.time, &mut self.waiting_reports, &mut self.writer)?;
            self.writer.write_sample(&sample)?;
        }
        write_reports_until(limit, &mut self.waiting_reports, &mut self.writer)?;
        self.writer.file.write_changes_until(limit)
    }

    fn write_the_rest(&mut self) -> io::Result<()> {
        let stopped_at = self.stopped_at.unwrap_or_else(clock::now);
        self.run_round()?;
        while self.earliest_waiting() != Time::NEVER
            && self.writer.map.end_of_waiting(clock::now()) < stopped_at
        {
            thread::sleep(LAST_ROUNDS);
            self.run_round()?;
        }

        self.writer.map.finish();
        self.take_thread_names();
        self.write_until(Time::NEVER)?;
        self.writer.finish(&mut self.warnings)?;
        self.dumps.catch_up()
    }

    fn say_warnings(&mut self, say: Say) {
        for warning in std::mem::take(&mut self.warnings).iter() {
            warn(say, warning);
        }
    }
}

fn write_reports_until(
    limit: Time,
    reports: &mut VecDeque<JvmReport>,
    writer: &mut SampleWriter,
) -> io::Result<()> {
    let due = reports.partition_point(|report| report.time <= limit);
    reports
        .drain(..due)
        .try_for_each(|report| writer.write_report(report))
}

impl Recorder for LiveRecorder {
    fn resume(&mut self) -> Result<()> {
        if let Stage::Paused(samplers, subject) = std::mem::replace(&mut self.stage, Stage::Failed)
        {
            self.stage = Stage::Sampling(Sampling::start(*samplers, subject)?);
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
        if let Err(error) = result.and_then(|()| self.writer.file.finish()) {
            let path = self.destination.display();
            warn(
                say,
                &format!(
                    "the recording has ended early: cannot write {path}: {error}. It has the \
                     samples \
                 up to then. Free some space there, or name another disk with --data"
                ),
            );
        }
    }
}

fn facts_of(events: &EventAttrs) -> Facts {
    Facts {
        metrics: events.all().iter().map(metric_of).collect(),
        span: Time::ORIGIN..Time::NEVER,
        processor: Processor::Known(Machine::HOST),
        clock: Clock {
            is_monotonic: true,
            origin_date: Some(clock::origin_date()),
            from_cycles: None,
        },
        is_from_this_kernel: true,
        kernel_start: None,
        is_live: true,
        is_from_perf: false,
    }
}
