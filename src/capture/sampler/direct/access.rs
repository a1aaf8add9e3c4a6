//! Finding out what the kernel lets us sample, before anything depends on it.

use std::{fmt, fs};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use perf_event_open_sys::bindings::{
    PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_CPU, PERF_SAMPLE_IDENTIFIER, PERF_SAMPLE_IP,
    PERF_SAMPLE_PERIOD, PERF_SAMPLE_REGS_USER, PERF_SAMPLE_STACK_USER, PERF_SAMPLE_STREAM_ID,
    PERF_SAMPLE_TID, PERF_SAMPLE_TIME,
};

use crate::base::machine::Machine;
use crate::base::{Pid, Tid};
use crate::capture::sampler::plan::{PlannedEvent, Privilege};
use crate::capture::sampler::{SamplingPlan, StackCapture};
use crate::formats::perfdata::{EventSpec, flag};
use crate::sys::limits::memory_cap_advice;
use crate::sys::perf_event::PerfEvent;
use crate::sys::procfs;

/// A number that stands for whichever processor a thread is on.
const ANY_PROCESSOR: u32 = u32::MAX;

/// We leave this many descriptors for files.
const SPARE_DESCRIPTORS: u64 = 256;

const SAMPLE_TYPE: u32 = PERF_SAMPLE_IDENTIFIER
    | PERF_SAMPLE_IP
    | PERF_SAMPLE_TID
    | PERF_SAMPLE_TIME
    | PERF_SAMPLE_STREAM_ID
    | PERF_SAMPLE_CPU
    | PERF_SAMPLE_PERIOD
    | PERF_SAMPLE_CALLCHAIN;

/// Why the direct sampler cannot work. Its text is the cause, and `remedy` says what to do.
#[derive(Debug)]
pub enum Refusal {
    /// A filter on system calls refuses perf_event_open, or the kernel lacks it.
    NoSystemCall,
    /// `kernel.perf_event_paranoid` is too high.
    Paranoid(i32),
    /// We may sample, but not that process.
    OthersProcess(Pid),
    KernelOnlyEvent(String),
    UnsupportedEvent(String, Errno),
    LockedMemory,
    NoMemory,
    Descriptors {
        needed: u64,
        limit: u64,
    },
    Other(Errno),
}

impl Refusal {
    /// Whether the timer sampler could take over, for an event that it has.
    pub fn is_about_access(&self) -> bool {
        !matches!(self, Self::KernelOnlyEvent(_) | Self::UnsupportedEvent(..))
    }

    pub fn remedy(&self) -> String {
        match self {
            Self::NoSystemCall => {
                "Let the seccomp filter pass it; Docker does with --cap-add PERFMON".to_owned()
            }
            // The levels above 2 know nothing of CAP_PERFMON.
            Self::Paranoid(_) => {
                "Have root run sysctl kernel.perf_event_paranoid=2, or run as root with \
                 CAP_SYS_ADMIN"
                    .to_owned()
            }
            Self::OthersProcess(_) => {
                "Run as root; in a container, root also needs CAP_PERFMON".to_owned()
            }
            Self::KernelOnlyEvent(_) => {
                "Run as root, or have root run sysctl kernel.perf_event_paranoid=1".to_owned()
            }
            Self::UnsupportedEvent(..) => {
                "Many virtual machines have no hardware counters; use -e cpu-clock".to_owned()
            }
            Self::LockedMemory => {
                "Raise the limit with ulimit -l, or end this user's other recordings".to_owned()
            }
            Self::NoMemory => memory_cap_advice().unwrap_or("Free some memory".to_owned()),
            // We have gone up to the hard limit already.
            Self::Descriptors { needed, .. } => {
                format!("Have root raise the hard limit, as ulimit -n {needed} does in its shell")
            }
            Self::Other(_) => "Try --sampler perf".to_owned(),
        }
    }

    pub(super) fn of_error(error: Errno, event: &PlannedEvent) -> Self {
        match error {
            Errno::EACCES | Errno::EPERM | Errno::ENOSYS => {
                match kernel_setting("perf_event_paranoid") {
                    // Only the kernels of some distributions have such levels.
                    Some(level) if level > 2 && error == Errno::EACCES => {
                        Self::Paranoid(level as i32)
                    }
                    _ => Self::NoSystemCall,
                }
            }
            Errno::EMFILE => {
                let limit = descriptor_limit();
                Self::Descriptors {
                    needed: 4 * limit.max(SPARE_DESCRIPTORS),
                    limit,
                }
            }
            _ if event.counter.is_clock() => Self::Other(error),
            _ => Self::UnsupportedEvent(event.full_name(), error),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoSystemCall => write!(out, "the system call perf_event_open is refused"),
            Self::Paranoid(level) => write!(
                out,
                "perf_event_open is refused, since kernel.perf_event_paranoid is {level}"
            ),
            Self::OthersProcess(pid) => write!(out, "perf_event_open is refused for process {pid}"),
            Self::KernelOnlyEvent(name) => write!(
                out,
                "the event {name} happens in the kernel, which this user may not sample"
            ),
            Self::UnsupportedEvent(name, error) => write!(
                out,
                "this machine cannot sample the event {name} ({})",
                error.desc()
            ),
            Self::LockedMemory => write!(
                out,
                "this user may not lock enough memory for the kernel's buffers"
            ),
            Self::NoMemory => write!(out, "there is no memory for the kernel's buffers"),
            Self::Descriptors { needed, limit } => write!(
                out,
                "sampling needs about {needed} open files, and the limit is {limit}"
            ),
            Self::Other(error) => write!(out, "perf_event_open fails ({})", error.desc()),
        }
    }
}

/// What we ask of the kernel for an event. All events have the same fields in their samples, but for the period.
pub fn kernel_spec(plan: &SamplingPlan, event: &PlannedEvent) -> EventSpec {
    let mut spec = EventSpec {
        sample_type: SAMPLE_TYPE,
        ..plan.spec_of(event)
    };
    // With this field, the kernel would sample every occurrence, whatever the period.
    if event.counter.counts_occurrences() {
        spec.sample_type &= !PERF_SAMPLE_PERIOD;
    }
    if let StackCapture::Copies(_) = plan.stacks {
        spec.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        spec.sample_regs_user = Machine::HOST.sampled_register_mask();
        spec.flags |= flag::EXCLUDE_CALLCHAIN_USER;
    }
    spec
}

/// Whether the kernel takes an event for a thread.
pub fn try_event(spec: EventSpec, thread: Tid) -> nix::Result<()> {
    open_idle_event(spec, thread).map(drop)
}

/// Opens an event that takes no samples.
pub fn open_idle_event(spec: EventSpec, thread: Tid) -> nix::Result<PerfEvent> {
    let disabled = EventSpec {
        flags: spec.flags | flag::DISABLED,
        ..spec
    };
    PerfEvent::open(&disabled.to_bytes(), thread, ANY_PROCESSOR)
}

/// Fails if we may sample nothing at all, not even our own time in user space.
pub fn check_access() -> Result<(), Refusal> {
    let lowest_frequency = 1;
    fit_to_rights(&mut SamplingPlan::usual(lowest_frequency))
}

/// Tries each event on ourselves, and takes the kernel out of those for which that is refused.
pub fn fit_to_rights(plan: &mut SamplingPlan) -> Result<(), Refusal> {
    let ourselves = Tid::default();
    for position in 0..plan.events.len() {
        let asked = plan.events[position].clone();
        let mut result = try_event(kernel_spec(plan, &asked), ourselves);
        if matches!(result, Err(Errno::EACCES | Errno::EPERM)) {
            plan.events[position].privilege = Privilege::User;
            result = try_event(kernel_spec(plan, &plan.events[position]), ourselves);
        }
        result.map_err(|error| Refusal::of_error(error, &asked))?;
        if asked.needs_kernel() && asked.privilege != plan.events[position].privilege {
            return Err(Refusal::KernelOnlyEvent(asked.full_name()));
        }
    }
    Ok(())
}

/// The most samples a second that the kernel allows for one event.
pub fn highest_frequency() -> u32 {
    let setting = kernel_setting("perf_event_max_sample_rate");
    setting
        .and_then(|rate| u32::try_from(rate).ok())
        .unwrap_or(u32::MAX)
        .max(1)
}

fn kernel_setting(name: &str) -> Option<i64> {
    let text = fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

/// Fails unless we may sample a running process, with a descriptor for each of its threads on each
/// processor.
pub fn check_process(plan: &SamplingPlan, pid: Pid, processors: usize) -> Result<(), Refusal> {
    let result = try_event(kernel_spec(plan, &plan.events[0]), Tid(pid.0));
    if matches!(result, Err(Errno::EACCES | Errno::EPERM)) {
        return Err(Refusal::OthersProcess(pid));
    }
    let events = procfs::thread_ids(pid).len() * processors * plan.events.len();
    let needed = events as u64 + SPARE_DESCRIPTORS;
    let limit = descriptor_limit();
    if needed > limit {
        return Err(Refusal::Descriptors { needed, limit });
    }
    Ok(())
}

/// How many descriptors we may have, once `raise_descriptor_limit` has run.
fn descriptor_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard)
}

/// Returns how many events we may have open. A command that we start later would inherit this.
pub fn raise_descriptor_limit() -> usize {
    let limit = descriptor_limit();
    // If this fails, an event is refused later, with the right advice.
    let _ = setrlimit(Resource::RLIMIT_NOFILE, limit, limit);
    limit.saturating_sub(SPARE_DESCRIPTORS) as usize
}
