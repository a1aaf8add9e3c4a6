//! The thread that samples one event of the JVM, so that neither it nor the terminal waits for the other.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Once};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::Subject;
use crate::analysis::aggregate::COARSE_TEXT;
use crate::base::{Pid, Time};
use crate::capture::attach::AgentFile;
use crate::capture::sampler::JavaSettings;
use crate::cli::record::SamplerName;
use crate::cli::warn;
use crate::cli::watch::{WATCH_FREQUENCY, WantedJvms, WatchSettings, Watcher};
use crate::model::Event;
use crate::output::store::Period;
use crate::sys::clock;
use crate::sys::limits::cannot_start_thread;

/// While this many periods wait for a reader that is stuck, further ones are dropped.
const MOST_WAITING_PERIODS: usize = 4;

/// Dropping a feed stops it, and waits until the JVM has been let go.
pub struct Feed {
    pub event: &'static Event,
    /// It is closed once the feed has ended.
    pub periods: Receiver<Period>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<Ending>>>,
}

#[derive(Default)]
struct Shared {
    should_stop: AtomicBool,
    dropped_periods: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The time is up, or the feed has been stopped.
    AsAsked,
    /// The JVM has ended, or cannot be sampled. The watcher has said why.
    Early,
}

impl Feed {
    /// `duration` counts from the first sample.
    pub fn start(
        subject: &Subject,
        event: &'static Event,
        period: Duration,
        duration: Option<Duration>,
    ) -> Result<Self> {
        let settings = WatchSettings {
            events: vec![event],
            java: JavaSettings::default(),
            frequency: WATCH_FREQUENCY,
            sampler: SamplerName::Auto,
            no_agent: subject.no_agent,
            agent_options: String::new(),
            labels: Vec::new(),
            period,
            announces_jvms: false,
            remedy_for_loss: "Give it more CPU time",
        };
        let (sender, periods) = sync_channel(MOST_WAITING_PERIODS);
        let shared = Arc::new(Shared::default());
        let (pid, agent, state) = (
            subject.target.pid,
            subject.agent.clone(),
            Arc::clone(&shared),
        );
        let work = move || {
            let coarse_warning = Once::new();
            let deliver = |period: Period| {
                if period.profile.is_coarse() {
                    coarse_warning.call_once(|| warn(&format!("some stacks {COARSE_TEXT}")));
                }
                if sender.try_send(period).is_err() {
                    state.dropped_periods.fetch_add(1, Ordering::Relaxed);
                }
            };
            watch(
                &settings,
                pid,
                &agent,
                &deliver,
                duration,
                &state.should_stop,
            )
        };
        let spawned = thread::Builder::new()
            .name("jitprof-watch".into())
            .spawn(work);
        Ok(Self {
            event,
            periods,
            shared,
            thread: Some(spawned.map_err(|error| anyhow!(cannot_start_thread(&error)))?),
        })
    }

    /// The last period comes after this.
    pub fn ask_to_stop(&self) {
        self.shared.should_stop.store(true, Ordering::Relaxed);
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
    }

    /// How many periods have been dropped since the last call.
    pub fn take_dropped_count(&self) -> u64 {
        self.shared.dropped_periods.swap(0, Ordering::Relaxed)
    }

    /// Stops it, and waits for that.
    pub fn finish(&mut self) -> Result<Ending> {
        self.ask_to_stop();
        let Some(thread) = self.thread.take() else {
            return Ok(Ending::AsAsked);
        };
        thread.join().map_err(|_| anyhow!("sampling has failed"))?
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

fn watch(
    settings: &WatchSettings,
    pid: Pid,
    agent: &AgentFile,
    deliver: &dyn Fn(Period),
    duration: Option<Duration>,
    should_stop: &AtomicBool,
) -> Result<Ending> {
    let jvms = WantedJvms {
        pids: vec![pid],
        ..WantedJvms::default()
    };
    let mut watcher = Watcher::start(settings, jvms, agent, deliver)?;
    let mut end = Time::NEVER;
    let ending = loop {
        if should_stop.load(Ordering::Relaxed) || clock::now() >= end {
            break Ending::AsAsked;
        }
        watcher.work(end)?;
        if watcher.is_over() || watcher.has_given_up() {
            break Ending::Early;
        }
        if let Some(duration) = duration.filter(|_| watcher.has_sampled()) {
            end = end.min(clock::now() + duration);
        }
    };
    watcher.finish()?;
    Ok(ending)
}

impl Ending {
    /// The end of a JVM that has been shown is no failure.
    pub fn check(self, subject: &Subject, event: &Event, has_shown: bool) -> Result<()> {
        ensure!(
            self == Self::AsAsked || (has_shown && !subject.target.is_alive()),
            "cannot sample {} in JVM {}",
            event.name,
            subject.target.pid
        );
        Ok(())
    }
}
