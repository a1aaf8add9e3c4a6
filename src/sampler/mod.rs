//! Our own samplers, which need no perf binary.
//!
//! `direct` asks the kernel for samples. `agent` listens to the agents of JVMs, for the timer's
//! samples and for all that only a JVM can tell. Each runs on a thread that does little else, since
//! their buffers hold only some milliseconds. It puts what it finds in an `inbox`, from which the
//! recorder takes that in its own time.

mod agent;
mod direct;
mod inbox;
mod plan;
mod report;
mod scan;
mod thread_ids;

use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

pub use agent::listen_for_command;
use agent::{AgentSampler, CpuSource};
use anyhow::{Result, anyhow};
pub use direct::{DirectSampler, Refusal, check_access};
pub use inbox::Delivery;
use inbox::Inbox;
pub use plan::{JavaSettings, RecordedEvent, SamplingPlan, StackCapture, UnknownEvent};
pub use report::{JvmReport, ReportContent, ReportedEvent};
pub use thread_ids::ThreadIds;

use crate::base::Pid;
use crate::sys::limits::cannot_start_thread;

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
    /// Without `direct`, the timer takes the plan's sampled events. Agents connect to `listener`.
    pub fn new(
        plan: SamplingPlan,
        direct: Option<Box<DirectSampler>>,
        listener: Option<UnixListener>,
    ) -> Self {
        let cpu = match direct {
            Some(_) => CpuSource::Kernel,
            None if plan.events.is_empty() => CpuSource::Nothing,
            None => CpuSource::Timer,
        };
        let agent = listener.map(|listener| AgentSampler::new(&plan, cpu, listener));
        Self {
            plan,
            direct,
            agent,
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

    /// Waits a moment for samples, and hands over what has come.
    fn collect(&mut self, inbox: &Inbox);

    /// Hands over all that is left.
    fn finish(&mut self, inbox: &Inbox);
}

/// The samplers at work.
pub struct Sampling {
    inboxes: Vec<Arc<Inbox>>,
    is_stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Sampling {
    pub fn start(samplers: Samplers, subject: Subject) -> Result<Self> {
        let mut sampling = Self {
            inboxes: Vec::new(),
            is_stopping: Arc::default(),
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

    fn run(&mut self, mut sampler: impl Sampler + 'static, subject: Subject) -> Result<()> {
        let inbox = Arc::<Inbox>::default();
        sampler.start(subject, &inbox)?;
        self.inboxes.push(Arc::clone(&inbox));

        let is_stopping = Arc::clone(&self.is_stopping);
        let thread = thread::Builder::new()
            .name("jitprof-collect".to_owned())
            .spawn(move || {
                while !is_stopping.load(Ordering::Relaxed) {
                    sampler.collect(&inbox);
                }
                sampler.finish(&inbox);
            });
        let thread = thread.map_err(|error| anyhow!(cannot_start_thread(&error)))?;
        self.threads.push(thread);
        Ok(())
    }

    /// What has come since the last call.
    pub fn take(&self) -> Delivery {
        self.inboxes
            .iter()
            .map(|inbox| inbox.take())
            .reduce(Delivery::join)
            .unwrap_or_default()
    }

    /// No samples are taken after this. The last ones are then ready to be taken.
    pub fn stop(&mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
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
