//! Our own samplers, which need no perf binary.
//!
//! `direct` asks the kernel for samples. `agent` listens to the agents of JVMs, for the timer's
//! samples and for all that only a JVM can tell. Each runs on a thread that does little else, since
//! their buffers hold only some milliseconds. A sampler puts what it finds in an `inbox`, which the
//! recorder empties in its own time.

mod agent;
mod direct;
mod inbox;
mod order;
mod plan;
mod scan;

use crate::reader::ReadableJvm;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

#[cfg(feature = "_fuzzing")]
pub use agent::batch_of;
pub use agent::listen_for_command;
use agent::{AgentSampler, CpuSource};
use anyhow::{Context, Result, anyhow};
pub use direct::{DirectSampler, Refusal, check_access};
use inbox::Inbox;
pub use plan::{JavaSettings, RecordedEvent, SamplingPlan, StackCapture, UnknownEvent};

use crate::base::{Address, Pid};
use crate::formats::perfdata::LARGEST_STACK_COPY;
use crate::formats::protocol::sampling::DeepCopyRequest;
use crate::model::{Batch, MetricId, Task};
use crate::sys::clock;
use crate::sys::kernel::KernelVersion;
use crate::sys::limits::cannot_start_thread;

/// A sampler that expects nothing urgent sleeps this long.
const IDLE_WAIT: Duration = Duration::from_millis(200);

/// What is to be sampled, together with all that it starts from then on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A child of ours that is about to become the command.
    Starting(Pid),
    /// A command that is running, and the descendants that it has already.
    Family(Pid),
    Process(Pid),
}

impl Subject {
    fn pid(self) -> Pid {
        match self {
            Self::Starting(pid) | Self::Family(pid) | Self::Process(pid) => pid,
        }
    }
}

/// A JVM that is running, and is to be sampled from now on.
pub struct AddedJvm {
    pub pid: Pid,
    /// The socket that its agent has connected to, if that is not the samplers' own.
    pub listener: Option<UnixListener>,
    /// The timer is to stand in for the direct sampler.
    pub needs_timer: bool,
}

/// The samplers of one recording.
pub struct Samplers {
    pub plan: SamplingPlan,
    direct: Option<Box<DirectSampler>>,
    agent: AgentSampler,
}

impl Samplers {
    /// Without `direct`, the timer takes the plan's sampled events.
    pub fn new(plan: SamplingPlan, direct: Option<Box<DirectSampler>>) -> Self {
        let cpu = match direct {
            Some(_) => CpuSource::Kernel,
            None if plan.events.is_empty() => CpuSource::Nothing,
            None => CpuSource::Timer,
        };
        let agent = AgentSampler::new(&plan, cpu);
        Self {
            plan,
            direct,
            agent,
        }
    }

    /// Has the samplers take the connections to this socket, for as long as they sample.
    pub fn listen_on(&mut self, listener: UnixListener) {
        self.agent.listener = Some(listener);
    }

    /// The metric whose cut samples get deep copies. A user who has chosen smaller copies wants none.
    pub fn deeply_copied_metric(&self) -> Option<MetricId> {
        let is_wanted = self.direct.is_some()
            && self.plan.stacks == StackCapture::Copies(LARGEST_STACK_COPY)
            && KernelVersion::running() >= Some(KernelVersion::FIRST_WITH_SAFE_TIMER);
        Some(
            self.plan
                .metric_of_sampled(self.plan.cpu_event().filter(|_| is_wanted)?),
        )
    }

    /// Whether each new mapping of code comes in the next batch.
    pub fn tells_of_mappings(&self) -> bool {
        self.direct.is_some()
    }

    /// Whether the kernel takes all the samples that the plan has, so that they need no agent.
    pub fn can_do_without_agent(&self) -> bool {
        self.direct.is_some() && !self.plan.needs_agent()
    }
}

/// Dropping a sampler ends its sampling.
trait Sampler: Send {
    fn start(&mut self, subject: Subject, inbox: &Inbox) -> Result<()>;

    /// Fails if one more JVM, of this size, would take too much of what all share.
    fn check_room(&self, _pid: Pid) -> Result<()> {
        Ok(())
    }

    fn add(&mut self, jvm: &AddedJvm, inbox: &Inbox) -> Result<()>;

    /// Hands over what is left of that JVM, and frees all that is held for it.
    fn remove(&mut self, pid: Pid, inbox: &Inbox);

    fn start_polls(&mut self, _jvm: ReadableJvm, _inbox: &Inbox) {}

    fn request_deep_copies(&mut self, _pid: Pid, _request: DeepCopyRequest) {}

    /// Hands over at once the samples that wait in a buffer.
    fn flush(&mut self, _inbox: &Inbox) {}

    /// Waits a moment for samples, and hands over what has come.
    fn collect(&mut self, inbox: &Inbox);

    /// Hands over all that is left.
    fn finish(&mut self, inbox: &Inbox);
}

/// Work for a sampler's own thread.
type Job = Box<dyn FnOnce(&mut dyn Sampler, &Inbox) + Send>;

/// The samplers at work.
pub struct Sampling {
    plan: SamplingPlan,
    /// The agents' comes first. A sampler's thread ends when its channel is closed.
    inboxes: Vec<Arc<Inbox>>,
    jobs: Vec<Sender<Job>>,
    threads: Vec<JoinHandle<()>>,
}

impl Sampling {
    /// Without a subject, nothing is sampled until a JVM is added.
    pub fn start(samplers: Samplers, subject: Option<Subject>) -> Result<Self> {
        let mut sampling = Self {
            plan: samplers.plan,
            inboxes: Vec::new(),
            jobs: Vec::new(),
            threads: Vec::new(),
        };
        if let Some(direct) = samplers.direct {
            sampling.run(*direct, subject)?;
        }
        sampling.run(samplers.agent, subject)?;
        sampling.inboxes.reverse();
        sampling.jobs.reverse();
        Ok(sampling)
    }

    fn run(&mut self, mut sampler: impl Sampler + 'static, subject: Option<Subject>) -> Result<()> {
        let inbox = Arc::new(Inbox::new()?);
        if let Some(subject) = subject {
            sampler.start(subject, &inbox)?;
        }
        self.inboxes.push(Arc::clone(&inbox));

        let (sender, jobs) = channel();
        let thread = thread::Builder::new()
            .name("jitprof-collect".to_owned())
            .spawn(move || collect_until_closed(&mut sampler, &inbox, &jobs));
        let thread = thread.map_err(|error| anyhow!(cannot_start_thread(&error)))?;
        self.jobs.push(sender);
        self.threads.push(thread);
        Ok(())
    }

    /// Fails if that JVM is too large for the direct sampler.
    pub fn check_room(&self, pid: Pid) -> Result<()> {
        self.have_each(move |sampler, _| sampler.check_room(pid))
    }

    /// After a failure, the caller must remove the JVM.
    pub fn add(&self, jvm: AddedJvm) -> Result<()> {
        let jvm = Arc::new(jvm);
        self.have_each(move |sampler, inbox| sampler.add(&jvm, inbox))
    }

    /// The last samples of that JVM are then ready to be taken.
    pub fn remove(&self, pid: Pid) -> Result<()> {
        self.have_each(move |sampler, inbox| {
            sampler.remove(pid, inbox);
            Ok(())
        })
    }

    /// Starts the polls that need to know where the JVM keeps its threads and its safepoints.
    pub fn start_polls(&self, jvm: ReadableJvm) -> Result<()> {
        self.have_each(move |sampler, inbox| {
            sampler.start_polls(jvm.clone(), inbox);
            Ok(())
        })
    }

    /// Has each thread's agent copy its stack while its stack pointer is at most that address.
    pub fn request_deep_copies(&self, threads: impl Iterator<Item = (Task, Address)>) {
        let period = self.plan.period();
        for (task, highest_sp) in threads.take_while(|_| !self.jobs.is_empty()) {
            let request = DeepCopyRequest {
                tid: task.tid,
                highest_sp,
                period,
            };
            self.start_job(0, move |sampler, _| {
                sampler.request_deep_copies(task.pid, request);
                Ok(())
            });
        }
    }

    /// Has each sampler's thread do `work`, and waits for them all.
    fn have_each(
        &self,
        work: impl Fn(&mut dyn Sampler, &Inbox) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        let answers: Vec<_> = (0..self.jobs.len())
            .map(|position| self.start_job(position, work.clone()))
            .collect();
        answers
            .iter()
            .try_for_each(|answer| answer.recv().context("a sampler has stopped")?)
    }

    fn start_job(
        &self,
        position: usize,
        work: impl FnOnce(&mut dyn Sampler, &Inbox) -> Result<()> + Send + 'static,
    ) -> Receiver<Result<()>> {
        let (answer, receiver) = channel();
        // If either end has gone, the wait for the answer says so.
        let _ = self.jobs[position].send(Box::new(move |sampler, inbox| {
            let _ = answer.send(work(sampler, inbox));
        }));
        self.inboxes[position].wake_sampler();
        receiver
    }

    /// Waits for at most `timeout`, and says whether an agent has news that should not wait.
    pub fn wait_for_news(&self, timeout: Duration) -> bool {
        thread::park_timeout(timeout);
        self.inboxes[0].has_agent_news()
    }

    /// What has come since the last call, with the samples up to this moment.
    pub fn take(&self) -> Batch {
        let now = clock::now();
        let mut batch = self.inboxes[0].take();
        for position in 1..self.inboxes.len() {
            if !self.jobs.is_empty() {
                let flush = |sampler: &mut dyn Sampler, inbox: &Inbox| {
                    sampler.flush(inbox);
                    Ok(())
                };
                let _ = self.start_job(position, flush).recv();
            }
            batch = self.inboxes[position].take().join(batch);
        }
        for sample in &mut batch.samples {
            let of_block = self
                .plan
                .native_memory_metric()
                .filter(|_| sample.has_block());
            let metric = sample.metric_mut();
            *metric = of_block.unwrap_or_else(|| self.plan.metric_of_sampled(*metric));
        }
        batch.updates.retain(|update| self.plan.wants(update));
        let has_stopped = self.threads.is_empty();
        if has_stopped {
            batch.complete_until = now;
        }
        batch
    }

    /// No samples are taken after this. The last ones are then ready to be taken.
    pub fn stop(&mut self) {
        self.jobs.clear();
        for inbox in &self.inboxes {
            inbox.wake_sampler();
        }
        for thread in self.threads.drain(..) {
            // A panic has been reported already, and what was sampled is still of use.
            let _ = thread.join();
        }
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        self.stop();
    }
}

fn collect_until_closed(sampler: &mut dyn Sampler, inbox: &Inbox, jobs: &Receiver<Job>) {
    loop {
        match jobs.try_recv() {
            Ok(job) => job(sampler, inbox),
            Err(TryRecvError::Empty) => sampler.collect(inbox),
            Err(TryRecvError::Disconnected) => return sampler.finish(inbox),
        }
    }
}
