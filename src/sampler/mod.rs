//! Our own samplers, which need no perf binary.
//!
//! `direct` asks the kernel for samples, and `timer` has the agent take them. Either runs on a
//! thread that does little else, since their buffers hold only some milliseconds. It puts samples
//! and changes in an `inbox`, from which the recorder takes them in its own time.

mod direct;
mod inbox;
mod plan;
mod scan;
mod timer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
pub use direct::{DirectSampler, Refusal};
pub use inbox::Delivery;
use inbox::Inbox;
pub use plan::{SamplingPlan, StackCapture, UnknownEvent};
pub use timer::TimerSampler;

use crate::base::Pid;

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

/// Dropping a sampler ends its sampling.
pub trait Sampler: Send {
    fn plan(&self) -> &SamplingPlan;

    /// Whether it gives threads the ids that they have inside their container.
    fn has_inner_tids(&self) -> bool;

    fn start(&mut self, subject: Subject, inbox: &Inbox) -> Result<()>;

    /// Waits a moment for samples, and hands over what has come.
    fn collect(&mut self, inbox: &Inbox);

    /// Hands over all that is left.
    fn finish(&mut self, inbox: &Inbox);
}

/// A sampler at work.
pub struct Sampling {
    inbox: Arc<Inbox>,
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Sampling {
    pub fn start(mut sampler: Box<dyn Sampler>, subject: Subject) -> Result<Self> {
        let mut sampling = Self {
            inbox: Arc::default(),
            is_stopping: Arc::default(),
            thread: None,
        };
        sampler.start(subject, &sampling.inbox)?;

        let inbox = Arc::clone(&sampling.inbox);
        let is_stopping = Arc::clone(&sampling.is_stopping);
        let thread = thread::Builder::new()
            .name("jitprof-collect".to_owned())
            .spawn(move || {
                while !is_stopping.load(Ordering::Relaxed) {
                    sampler.collect(&inbox);
                }
                sampler.finish(&inbox);
            });
        sampling.thread = Some(
            thread.context("cannot start a thread. Raise the limit on processes (ulimit -u)")?,
        );
        Ok(sampling)
    }

    /// What has come since the last call.
    pub fn take(&self) -> Delivery {
        self.inbox.take()
    }

    /// No samples are taken after this. The last ones are then ready to be taken.
    pub fn stop(&mut self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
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
