//! Our own samplers, which need no perf binary.
//!
//! `direct` asks the kernel for samples. `agent` listens to the agents of JVMs, for the timer's
//! samples and for all that only a JVM can tell. Each runs on a thread that does little else, since
//! their buffers hold only some milliseconds. A sampler puts what it finds in an `inbox`, which the
//! recorder empties in its own time.

mod agent;
mod direct;
mod inbox;
mod plan;
mod scan;

use std::os::fd::BorrowedFd;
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
use nix::poll::{PollFd, PollFlags, ppoll};
pub use plan::{JavaSettings, RecordedEvent, SamplingPlan, StackCapture, UnknownEvent};

use crate::base::Pid;
use crate::model::{Batch, OwnedSample};
use crate::sys::clock;
use crate::sys::limits::cannot_start_thread;

/// While nothing happens, a sampler with a continuous plan sleeps this long.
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

/// The samplers of one recording. There is at least one.
pub struct Samplers {
    pub plan: SamplingPlan,
    direct: Option<Box<DirectSampler>>,
    agent: Option<AgentSampler>,
}

impl Samplers {
    /// Without `direct`, the timer takes the plan's sampled events.
    pub fn new(plan: SamplingPlan, direct: Option<Box<DirectSampler>>) -> Self {
        let cpu = match direct {
            Some(_) => CpuSource::Kernel,
            None if plan.events.is_empty() => CpuSource::Nothing,
            None => CpuSource::Timer,
        };
        let needs_agent = plan.needs_agent() || direct.is_none();
        let agent = needs_agent.then(|| AgentSampler::new(&plan, cpu));
        Self {
            plan,
            direct,
            agent,
        }
    }

    /// Whether agents have to connect to us.
    pub fn needs_socket(&self) -> bool {
        self.agent.is_some()
    }

    /// Has the samplers take the connections to this socket, for as long as they sample.
    pub fn listen_on(&mut self, listener: UnixListener) {
        if let Some(agent) = &mut self.agent {
            agent.listener = Some(listener);
        }
    }

    /// Whether threads get the ids that they have inside their container.
    pub fn has_inner_tids(&self) -> bool {
        self.direct.is_none()
    }
}

/// Dropping a sampler ends its sampling.
trait Sampler: Send {
    fn start(&mut self, subject: Subject, inbox: &Inbox) -> Result<()>;

    /// Samples one more JVM. If it has had to connect, it has done so to `listener`.
    fn add(&mut self, pid: Pid, listener: Option<&UnixListener>, inbox: &Inbox) -> Result<()>;

    /// Hands over what is left of that JVM, and frees all that is held for it.
    fn remove(&mut self, pid: Pid, inbox: &Inbox);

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
    inboxes: Vec<Arc<Inbox>>,
    /// A thread ends when its channel is closed.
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
        if let Some(agent) = samplers.agent {
            sampling.run(agent, subject)?;
        }
        Ok(sampling)
    }

    fn run(&mut self, mut sampler: impl Sampler + 'static, subject: Option<Subject>) -> Result<()> {
        let inbox = Arc::<Inbox>::default();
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

    /// Starts to sample a running JVM. If its agent has had to connect, it has done so to
    /// `listener`. After a failure, the caller must remove the JVM.
    pub fn add(&self, pid: Pid, listener: Option<UnixListener>) -> Result<()> {
        let listener = Arc::new(listener);
        self.have_each(move |sampler, inbox| sampler.add(pid, (*listener).as_ref(), inbox))
    }

    /// The last samples of that JVM are then ready to be taken.
    pub fn remove(&self, pid: Pid) -> Result<()> {
        self.have_each(move |sampler, inbox| {
            sampler.remove(pid, inbox);
            Ok(())
        })
    }

    /// Has each sampler's thread do `work`, and waits for them all.
    fn have_each(
        &self,
        work: impl Fn(&mut dyn Sampler, &Inbox) -> Result<()> + Clone + Send + 'static,
    ) -> Result<()> {
        let mut answers = Vec::new();
        for jobs in &self.jobs {
            let (answer, receiver) = channel();
            let work = work.clone();
            // If either end has gone, the wait below says so.
            let _ = jobs.send(Box::new(move |sampler, inbox| {
                let _ = answer.send(work(sampler, inbox));
            }));
            answers.push(receiver);
        }
        answers
            .iter()
            .try_for_each(|answer| answer.recv().context("a sampler has stopped")?)
    }

    /// What has come since the last call.
    pub fn take(&self) -> Batch {
        let now = clock::now();
        let batches = self.inboxes.iter().map(|inbox| inbox.take());
        let mut batch = batches.reduce(Batch::join).unwrap_or_default();
        for metric in batch.samples.iter_mut().map(OwnedSample::metric_mut) {
            *metric = self.plan.metric_of_sampled(*metric);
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

/// Says whether any may be ready.
fn wait_for_any<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Duration,
) -> bool {
    let mut watched: Vec<_> = descriptors
        .into_iter()
        .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
        .collect();
    // A failure only makes the caller read sooner than it needs to.
    ppoll(&mut watched, Some(timeout.into()), None) != Ok(0)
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
