//! The rounds of a watch, and what becomes of each JVM in them.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use nix::sys::prctl::set_thp_disable;
use rustc_hash::FxHashMap;

use super::attacher::{
    AgentUse, AttachContext, AttachEvent, AttacherHandle, Attachment, REATTACH_DELAY, Request,
};
use super::crash::Bars;
use super::finder::{Finder, WantedJvms};
use crate::analysis::codemap::{ReadingOptions, RunningJvms, SearchPaths};
use crate::analysis::stream::Stream;
use crate::analysis::symbols::KernelNamer;
use crate::base::{Pid, Time};
use crate::capture::attach::{AgentFile, NamedJvm};
use crate::capture::sampler::{
    AddedJvm, JavaSettings, Samplers, Sampling, SamplingPlan, StackCapture,
};
use crate::cli::record::{SamplerName, choose_own_sampler};
use crate::cli::{say, warn, warn_all, wrong_call};
use crate::formats::perfdata::LARGEST_STACK_COPY;
use crate::formats::protocol::options::Options;
use crate::hotspot::allocation::has_allocation_events;
use crate::model::{AgentNews, Event, JavaMetric, MetricId};
use crate::output::store::{JvmLabels, Period, Periods, ThrottledCount, UserLabel};
use crate::sys::clock;
use crate::sys::files::without_path;
use crate::sys::procfs::{self, StartTicks};

const ROUND_INTERVAL: Duration = Duration::from_millis(250);

/// A JVM that is still there this long after its agent has hung up is not exiting.
const TIME_TO_EXIT: Duration = Duration::from_secs(1);
/// At the end, we wait this long for the attaches that are under way to remove their files.
const DETACH_TIMEOUT: Duration = Duration::from_secs(5);

/// What is sampled, and how.
pub struct WatchSettings {
    pub events: Vec<&'static Event>,
    pub java: JavaSettings,
    pub frequency: u32,
    pub sampler: SamplerName,
    pub no_agent: bool,
    pub agent_options: String,
    pub labels: Vec<UserLabel>,
    pub period: Duration,
    /// Whether to say when a JVM's sampling begins.
    pub announces_jvms: bool,
    /// What the user can do if samples are lost.
    pub remedy_for_loss: &'static str,
}

/// Huge pages would make each thread's small heap take megabytes. Call this before any thread starts.
pub fn avoid_huge_pages() {
    let _ = set_thp_disable(true);
}

struct KnownJvm {
    /// `None` until the JVM has been sampled.
    labels: Option<Arc<JvmLabels>>,
    /// `None` once the attacher has ended, or has been told to.
    attacher: Option<AttacherHandle>,
    is_attacher_done: bool,
    has_deadlock: bool,
    /// When its agent has hung up, as it also does when the JVM ends.
    hung_up_at: Option<Time>,
    start: Option<StartTicks>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Attaching,
    /// The JVM is skipped, for now or for good.
    Unsampled,
    /// The JVM's samples count from this time on, at which it could be read.
    Sampled(Time),
    /// The JVM's sampling has ended at this time, and its last samples are on their way.
    Draining(Time),
}

pub struct Watcher<'a> {
    settings: &'a WatchSettings,
    finder: Finder,
    attach_context: Arc<AttachContext>,
    attach_events: Receiver<(Pid, AttachEvent)>,
    jvms: FxHashMap<Pid, KnownJvm>,
    has_sampled: bool,
    is_ending: bool,
    sampling: Sampling,
    stream: Stream<Periods, RunningJvms>,
    lost_samples: ThrottledCount,
    /// Gets each period that has ended, and must not wait.
    deliver: &'a dyn Fn(Period),
}

/// Starting and ending.
impl<'a> Watcher<'a> {
    pub fn start(
        settings: &'a WatchSettings,
        jvms: WantedJvms,
        agent: &AgentFile,
        deliver: &'a dyn Fn(Period),
    ) -> Result<Self> {
        tempfile::tempfile().map_err(|error| {
            let cause = without_path(error);
            anyhow!("cannot copy libraries: {cause}. Set TMPDIR to a folder that can be written")
        })?;
        let samplers = prepare_samplers(settings)?;
        let mut options = Options::default();
        options
            .apply(&settings.agent_options)
            .map_err(|problem| anyhow!(problem))?;
        let (sender, attach_events) = channel();
        let attach_context = AttachContext {
            agent: agent.clone(),
            options: settings.agent_options.clone(),
            agent_use: agent_use(settings, &samplers)?,
            labels: settings.labels.clone(),
            bars: Bars::default(),
            watcher: thread::current(),
            attach_events: sender,
        };
        Ok(Self {
            settings,
            finder: Finder::new(jvms),
            attach_context: Arc::new(attach_context),
            attach_events,
            jvms: FxHashMap::default(),
            has_sampled: false,
            is_ending: false,
            stream: stream_for(&samplers, settings.period, options),
            sampling: Sampling::start(samplers, None)?,
            lost_samples: ThrottledCount::default(),
            deliver,
        })
    }

    /// Waits for the next round, but not beyond `end`, and runs it.
    pub fn work(&mut self, end: Time) -> Result<()> {
        self.add_new_jvms();
        let delay = self.stream.code.longest_delay(ROUND_INTERVAL);
        self.sampling
            .wait_for_news(delay.min(end.since(clock::now())));
        self.take_attach_events(Duration::ZERO)?;
        self.run_round()
    }

    pub fn has_sampled(&self) -> bool {
        self.has_sampled
    }

    /// Whether none of the JVMs that have been found will be sampled again.
    pub fn has_given_up(&self) -> bool {
        let is_given_up = |jvm: &KnownJvm| jvm.stage == Stage::Unsampled && jvm.is_attacher_done;
        self.jvms.values().all(is_given_up)
    }

    /// Whether every JVM that was named by its pid has ended, or none of them could be watched.
    pub fn is_over(&self) -> bool {
        let are_all_skipped = !self.has_sampled
            && !self.finder.wanted.is_open_ended()
            && !self.jvms.is_empty()
            && self.jvms.values().all(|jvm| jvm.stage == Stage::Unsampled);
        are_all_skipped || (self.finder.is_exhausted() && self.jvms.is_empty())
    }

    pub fn finish(mut self) -> Result<()> {
        self.is_ending = true;
        self.sampling.stop();
        for pid in self.jvms.keys().copied().collect::<Vec<_>>() {
            self.stop_sampling(pid)?;
        }
        for jvm in self.jvms.values_mut() {
            jvm.attacher = None;
        }
        let deadline = clock::now() + DETACH_TIMEOUT;
        while self.jvms.values().any(|jvm| !jvm.is_attacher_done) && clock::now() < deadline {
            self.take_attach_events(deadline.since(clock::now()))?;
        }

        self.run_round()?;
        self.stream.finish()?;
        self.pass_facts_on();
        for &pid in self.jvms.keys() {
            self.stream.sink.remove_jvm(pid);
        }
        self.send_periods_and_warnings();
        Ok(())
    }
}

/// What happens to JVMs.
impl Watcher<'_> {
    fn add_new_jvms(&mut self) {
        for found in self.finder.find(|pid| self.jvms.contains_key(&pid)) {
            self.jvms.insert(found.pid, self.start_attacher(found));
        }
    }

    fn start_attacher(&self, found: NamedJvm) -> KnownJvm {
        let pid = found.pid;
        let started = AttacherHandle::start(found, Arc::clone(&self.attach_context));
        if let Err(error) = &started {
            say(&format!("skipping JVM {pid}: {error:#}"));
        }
        KnownJvm {
            labels: None,
            is_attacher_done: started.is_err(),
            hung_up_at: None,
            has_deadlock: false,
            start: procfs::start_ticks(pid),
            stage: match started {
                Ok(_) => Stage::Attaching,
                Err(_) => Stage::Unsampled,
            },
            attacher: started.ok(),
        }
    }

    /// Handles all pending attach events, after waiting at most `timeout` for the first.
    fn take_attach_events(&mut self, timeout: Duration) -> Result<()> {
        let first = self.attach_events.recv_timeout(timeout).ok();
        let all: Vec<_> = first
            .into_iter()
            .chain(self.attach_events.try_iter())
            .collect();
        for (pid, event) in all {
            let Some(jvm) = self.jvms.get_mut(&pid) else {
                continue;
            };
            match event {
                AttachEvent::Attached(_) if self.is_ending => {}
                AttachEvent::Attached(attachment) => self.start_sampling(pid, attachment)?,
                AttachEvent::NotAttached if jvm.stage == Stage::Attaching => {
                    jvm.stage = Stage::Unsampled;
                }
                AttachEvent::NotAttached => {}
                AttachEvent::Done { has_crashed } => {
                    self.stop_sampling(pid)?;
                    self.note_attacher_done(pid, has_crashed);
                }
            }
        }
        Ok(())
    }

    fn start_sampling(&mut self, pid: Pid, attachment: Attachment) -> Result<()> {
        let Some(jvm) = self.jvms.get_mut(&pid) else {
            return Ok(());
        };
        let Attachment {
            labels,
            budget,
            release,
            listener,
        } = attachment;
        let lack_of_room = self.sampling.check_room(pid).err();
        let may_use_timer = self.settings.sampler == SamplerName::Auto && !self.settings.no_agent;
        let added = match (lack_of_room, &mut jvm.attacher) {
            (Some(lack), _) if !may_use_timer => Err(anyhow!(
                "{lack}. Drop --sampler and --no-agent, or raise the limit with ulimit -n"
            )),
            (Some(_), Some(attacher)) if listener.is_none() => {
                attacher.request(Request::AttachWithAgent);
                return Ok(());
            }
            (lack, _) => {
                if let Some(lack) = &lack {
                    say(&format!(
                        "{labels} gets the timer sampler, which has no kernel frames: {lack}"
                    ));
                }
                self.sampling.add(AddedJvm {
                    pid,
                    listener,
                    needs_timer: lack.is_some(),
                })
            }
        };
        if let Err(error) = added {
            say(&format!("skipping {labels}: {error:#}"));
            jvm.attacher = None;
            jvm.stage = Stage::Unsampled;
            return self.sampling.remove(pid);
        }
        let has_allocations = release.is_none_or(has_allocation_events);
        let events = (0..).map(MetricId::from).zip(&self.settings.events);
        let events = events
            .filter(|&(_, &event)| has_allocations || event.java != Some(JavaMetric::Alloc))
            .map(|(metric, &event)| (event, metric));
        let events = Vec::from_iter(events);
        self.stream
            .sink
            .add_jvm(Arc::clone(&labels), events.clone());
        self.stream.map.budgets.add(budget);
        jvm.stage = Stage::Sampled(Time::NEVER);
        jvm.labels = Some(Arc::clone(&labels));
        jvm.hung_up_at = None;
        self.has_sampled = true;

        // Nothing would tell whether the code of a sample is still there if it is older than the JVM's reader.
        self.run_round()?;
        if let Some(jvm) = self.jvms.get_mut(&pid)
            && jvm.stage == Stage::Sampled(Time::NEVER)
        {
            jvm.stage = Stage::Sampled(clock::now());
            // The time without samples would lower the first period's rate. Other events count from the start.
            if self.settings.events == [Event::CPU] && !self.settings.java.has_spans() {
                self.stream.sink.add_jvm(Arc::clone(&labels), events);
            }
            if self.settings.announces_jvms {
                say(&format!("watching {labels}"));
            }
        }
        Ok(())
    }

    fn stop_sampling(&mut self, pid: Pid) -> Result<()> {
        if let Some(jvm) = self.jvms.get_mut(&pid)
            && matches!(jvm.stage, Stage::Sampled(_))
        {
            let end = clock::now();
            jvm.stage = Stage::Draining(end);
            self.stream.sink.set_end(pid, end);
            self.sampling.remove(pid)?;
        }
        Ok(())
    }

    fn note_attacher_done(&mut self, pid: Pid, has_crashed: bool) {
        let Some(jvm) = self.jvms.get_mut(&pid) else {
            return;
        };
        if let Some(labels) = jvm
            .labels
            .as_ref()
            .filter(|_| !has_crashed && jvm.attacher.is_some())
        {
            say(&format!("{labels} has ended"));
        }
        jvm.attacher = None;
        jvm.is_attacher_done = true;
        if jvm.stage == Stage::Attaching {
            jvm.stage = Stage::Unsampled;
        }
    }
}

/// A round.
impl Watcher<'_> {
    fn run_round(&mut self) -> Result<()> {
        let mut batch = self.sampling.take();
        batch.retain_processes(|pid| {
            let stage = self.jvms.get(&pid).map(|jvm| jvm.stage);
            matches!(stage, Some(Stage::Sampled(_) | Stage::Draining(_)))
        });
        batch.samples.retain(|sample| !matches!(self.jvms[&sample.task().pid].stage, Stage::Sampled(since) if sample.time() < since));
        for (pid, news) in &batch.agents {
            if matches!(news, AgentNews::HungUp)
                && let Some(jvm) = self.jvms.get_mut(pid)
            {
                jvm.hung_up_at = Some(clock::now());
            }
        }
        let limit = self.stream.run_round(batch)?;
        self.sampling
            .request_deep_copies(self.stream.deep_stacks.requests.drain());
        for jvm in self.stream.code.newly_readable.drain(..) {
            self.sampling.start_polls(jvm)?;
        }
        self.pass_facts_on();
        self.stream.retire_code(limit);
        self.stream.check_budgets();
        for pid in self.jvms.keys().copied().collect::<Vec<_>>() {
            self.update_stage(pid, limit)?;
        }
        self.send_periods_and_warnings();
        Ok(())
    }

    /// Moves a JVM to its next stage, if that is due. All samples up to `limit` are in their
    /// periods.
    fn update_stage(&mut self, pid: Pid, limit: Time) -> Result<()> {
        let Some(jvm) = self.jvms.get_mut(&pid) else {
            return Ok(());
        };
        match &mut jvm.stage {
            Stage::Sampled(_) => {
                let (Some(labels), Some(attacher)) = (&jvm.labels, &mut jvm.attacher) else {
                    return Ok(());
                };
                if let Some(excess) = self
                    .stream
                    .map
                    .budgets
                    .of(pid)
                    .and_then(|budget| budget.excess())
                {
                    say(&format!("skipping {labels}: {excess}"));
                    jvm.attacher = None;
                    self.stop_sampling(pid)?;
                } else if jvm
                    .hung_up_at
                    .is_some_and(|time| clock::now().since(time) > TIME_TO_EXIT)
                {
                    warn(&format!(
                        "the agent in {labels} has hung up, as after jitprof detach. Attaching again in {REATTACH_DELAY:?}"
                    ));
                    attacher.request(Request::AttachLater);
                    self.stop_sampling(pid)?;
                }
            }
            &mut Stage::Draining(end) if end < limit => {
                jvm.stage = Stage::Unsampled;
                self.stream.forget_process(pid, limit)?;
                self.stream.sink.remove_jvm(pid);
            }
            // A JVM that is skipped is remembered while it runs, so that it is not found again.
            Stage::Unsampled if jvm.is_attacher_done && !is_running(pid, jvm.start) => {
                self.jvms.remove(&pid);
                self.finder.forget_pid(pid);
            }
            Stage::Attaching | Stage::Unsampled | Stage::Draining(_) => {}
        }
        Ok(())
    }

    fn pass_facts_on(&mut self) {
        for facts in self.stream.map.take_facts() {
            if let Some(deadlock) = facts.deadlocks.first()
                && let Some(KnownJvm {
                    labels: Some(labels),
                    has_deadlock: has_told @ false,
                    ..
                }) = self.jvms.get_mut(&Pid(facts.pid))
            {
                *has_told = true;
                let names = Vec::from_iter(deadlock.threads.iter().map(|thread| &*thread.name));
                warn(&format!(
                    "{labels} has a deadlock between these threads: {}",
                    names.join(", ")
                ));
            }
            self.stream.sink.add_facts(facts);
        }
        let spans = self
            .stream
            .map
            .take_spans(|_| true, &mut self.stream.warnings);
        self.stream.sink.add_spans(spans);
    }

    fn send_periods_and_warnings(&mut self) {
        let sink = &mut self.stream.sink;
        for period in sink.finished.drain(..) {
            (self.deliver)(period);
        }
        self.lost_samples
            .add(std::mem::take(&mut sink.lost_samples));
        if let Some(total) = self.lost_samples.take_if_due() {
            warn(&format!(
                "{total} samples have been lost so far, because jitprof fell behind. {}",
                self.settings.remedy_for_loss
            ));
        }
        warn_all(&std::mem::take(&mut self.stream.code.warnings));
        warn_all(&std::mem::take(&mut self.stream.warnings));
    }
}

fn is_running(pid: Pid, start: Option<StartTicks>) -> bool {
    const ZOMBIE: char = 'Z';
    start.is_some() && procfs::start_ticks(pid) == start && procfs::state(pid) != Some(ZOMBIE)
}

/// The plan's events are in the order of the settings', by which `start_sampling` numbers the metrics.
fn prepare_samplers(settings: &WatchSettings) -> Result<Samplers> {
    let names = settings.events.iter().map(|event| event.name.to_owned());
    let stacks = StackCapture::Copies(LARGEST_STACK_COPY);
    let java = settings.java.clone();
    let mut plan = SamplingPlan::new(&Vec::from_iter(names), java, settings.frequency, stacks)
        .expect("the samplers know every event that can be watched");
    plan.is_continuous = true;
    let name = match settings.sampler {
        SamplerName::Auto if settings.no_agent => SamplerName::Direct,
        name => name,
    };
    Ok(choose_own_sampler(name, None, plan, None)?.into_samplers())
}

fn agent_use(settings: &WatchSettings, samplers: &Samplers) -> Result<AgentUse> {
    match (settings.no_agent, samplers.can_do_without_agent()) {
        (true, true) => Ok(AgentUse::Never),
        (true, false) => wrong_call(
            "--no-agent has only cpu, wall and ttsp, with the sampler direct. Drop the other events, --sampler, or --no-agent",
        ),
        (false, true) => Ok(AgentUse::WherePossible),
        (false, false) => Ok(AgentUse::Always),
    }
}

pub fn stream_for(
    samplers: &Samplers,
    period: Duration,
    dump: Options,
) -> Stream<Periods, RunningJvms> {
    let info = samplers.plan.info();
    let code = RunningJvms::new(ReadingOptions { dump, place: None });
    let periods = Periods::new(
        &info,
        period,
        KernelNamer::fetch_if(samplers.plan.has_kernel_frames()),
    );
    let mut stream = Stream::new(&info, &SearchPaths::default(), code, periods);
    stream.deep_stacks.metric = samplers.deeply_copied_metric();
    stream.deep_stacks.takes_virtual_threads = true;
    stream
}
