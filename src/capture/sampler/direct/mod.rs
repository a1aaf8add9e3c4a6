//! The sampler that calls perf_event_open itself.
//!
//! The sampler opens an event for each thread on each processor, which the threads and processes
//! that start later inherit. `first_periods.rs` gives threads that run little their share.

mod access;
mod first_periods;
mod inherited_weights;
mod processors;
mod rings;
mod throttling;

use std::time::Duration;

pub use access::{Refusal, check_access};
use access::{kernel_spec, try_event};
use anyhow::{Result, anyhow, ensure};
use first_periods::FirstPeriods;
use nix::errno::Errno;
use processors::Processors;
use rings::{Rings, Unread};
use rustc_hash::{FxHashMap, FxHashSet};
use throttling::{THROTTLED, Throttling};

use super::scan::{MappingScan, name_of};
use super::{AddedJvm, IDLE_WAIT, Inbox, Sampler, SamplingPlan, Subject};
use crate::base::table::Table;
use crate::base::{Pid, Tid, Time, Warnings};
use crate::formats::perfdata::{
    EventAttrs, EventId, ListedIds, SampleRecord, Sideband, ThrottleRecord, change_of, flag,
    sample_of,
};
use crate::model::{Change, MetricId, Task};
use crate::sys::perf_event::PerfEvent;
use crate::sys::{clock, procfs};

const LONGEST_WAIT: Duration = Duration::from_millis(10);

/// New threads need their probes soon, so we stay alert for this long after one has started.
const FAST_POLLING_TIME: Duration = Duration::from_millis(500);

/// The kernel takes a record's time a moment before we can read the record.
const WRITING_MARGIN: Duration = Duration::from_millis(2);

/// After a loss we scan for the mappings that we may have missed, but at most this often.
const RESCAN_INTERVAL: Duration = Duration::from_secs(1);

/// Processors can come online, and a cpuset can grow.
const PROCESSOR_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Threads that start while we open events need events too, so we list them up to this many times.
const MOST_LISTINGS: usize = 8;

/// Each event takes memory of the kernel's, and time to open, in which a watch takes no other JVM in.
const MOST_EVENTS_OF_ONE_JVM: usize = 1 << 16;

/// The flags that make the first event tell of processes, threads and mappings too.
const SIDEBAND: u64 = flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK;

pub struct DirectSampler {
    plan: SamplingPlan,
    rings: Rings,
    /// How the samples of each of the plan's events are laid out. All other records are alike.
    layouts: Table<MetricId, EventAttrs>,
    sideband: u64,
    events: FxHashMap<EventId, RegularEvent>,
    /// For each thread, the one whose events count for it. A thread that starts while we open
    /// events may inherit them, and get its own too.
    roots: FxHashMap<Tid, Tid>,
    /// What is sampled, and the processors that its events are open on.
    subjects: FxHashMap<Pid, (Subject, Processors)>,
    processors_checked_at: Time,
    first_periods: Option<FirstPeriods>,
    throttling: Throttling,
    has_been_throttled: bool,
    /// The processes that have had samples, and still run.
    processes: FxHashMap<Pid, MappingScan>,
    complete_until: Time,
    /// When a loss began that we have not made up for.
    lost_since: Option<Time>,
    rescanned_at: Time,
    last_thread_start: Time,
}

struct RegularEvent {
    _event: PerfEvent,
    metric: MetricId,
    is_clock: bool,
    /// The thread that the event was opened for.
    root: Task,
}

impl DirectSampler {
    /// Does all that can be refused, short of sampling. `running` is the process to be sampled, if
    /// it exists already. The plan loses what this user may not have.
    pub fn prepare(
        mut plan: SamplingPlan,
        running: Option<Pid>,
        warnings: &mut Warnings,
    ) -> Result<Self, Refusal> {
        let highest = access::highest_frequency();
        if plan.frequency > highest {
            warnings.add(format!(
                "sampling at {highest} Hz, the most that kernel.perf_event_max_sample_rate allows"
            ));
            plan.frequency = highest;
        }
        access::fit_to_rights(&mut plan)?;

        let first_event = &plan.events[0];
        let rings =
            Rings::map(&plan).map_err(|error| match error.raw_os_error().map(Errno::from_raw) {
                Some(Errno::EPERM) | None => Refusal::LockedMemory,
                Some(Errno::ENOMEM) => Refusal::NoMemory,
                Some(other) => Refusal::of_error(other, first_event),
            })?;
        if let Some(pid) = running {
            access::check_process(&plan, pid, processors::allowed_for(pid).len())?;
        }

        let mut spec = kernel_spec(&plan, first_event);
        let layout_of = |event| {
            let named_spec = (String::new(), kernel_spec(&plan, event));
            EventAttrs::from_specs(&[named_spec]).expect("there is an event")
        };
        let layouts = plan.events.iter().map(layout_of).collect();
        // Before Linux 5.12, a mapping has only its inode to tell its file by.
        spec.flags |= SIDEBAND | flag::BUILD_ID;
        let has_build_ids = try_event(spec, Tid::default()).is_ok();
        Ok(Self {
            throttling: Throttling::new(plan.period()),
            plan,
            rings,
            layouts,
            sideband: if has_build_ids {
                SIDEBAND | flag::BUILD_ID
            } else {
                SIDEBAND
            },
            events: FxHashMap::default(),
            roots: FxHashMap::default(),
            subjects: FxHashMap::default(),
            processors_checked_at: Time::ORIGIN,
            first_periods: None,
            has_been_throttled: false,
            processes: FxHashMap::default(),
            complete_until: Time::ORIGIN,
            lost_since: None,
            rescanned_at: Time::ORIGIN,
            last_thread_start: Time::ORIGIN,
        })
    }

    pub fn plan(&self) -> &SamplingPlan {
        &self.plan
    }

    fn open_for_all_threads(&mut self, subject: Subject, inbox: &Inbox) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for _ in 0..MOST_LISTINGS {
            let opened = self.open_for_new_threads(subject, inbox);
            let opened = opened.map_err(|refusal| anyhow!("{refusal}. {}", refusal.remedy()))?;
            if opened.is_empty() {
                break;
            }
            tasks.extend(opened);
        }
        Ok(tasks)
    }

    /// Opens all events anew if a process can run on a processor that has none for it. An event that has been inherited cannot be added to.
    fn follow_processors(&mut self, inbox: &Inbox) -> Result<()> {
        let now = clock::now();
        if now.since(self.processors_checked_at) < PROCESSOR_CHECK_INTERVAL {
            return Ok(());
        }
        self.processors_checked_at = now;
        let (online, mut has_grown) = (processors::online(), false);
        for (&root, (subject, open)) in self
            .subjects
            .iter_mut()
            .filter(|(_, (_, open))| !open.is_superset(&online))
        {
            let is_own = |&pid: &Pid| pid == root || !matches!(subject, Subject::Process(_));
            for pid in self
                .processes
                .keys()
                .copied()
                .chain([root])
                .filter(is_own)
                .filter(|&pid| procfs::state(pid).is_some())
            {
                for processor in processors::allowed_for(pid) {
                    has_grown |= open.insert(processor);
                }
            }
        }
        if !has_grown {
            return Ok(());
        }
        self.rings.add_missing(&online)?;
        self.read_rings(inbox);
        self.events.clear();
        self.roots.clear();
        self.lost_since.get_or_insert(self.complete_until);
        for subject in self
            .subjects
            .values()
            .map(|&(subject, _)| subject)
            .collect::<Vec<_>>()
        {
            let running = if let Subject::Starting(pid) = subject {
                Subject::Family(pid)
            } else {
                subject
            };
            self.open_for_all_threads(running, inbox)?;
        }
        Ok(())
    }

    /// Opens events for the threads that have none, and returns those threads.
    fn open_for_new_threads(
        &mut self,
        subject: Subject,
        inbox: &Inbox,
    ) -> Result<Vec<Task>, Refusal> {
        let processes = match subject {
            Subject::Family(root) => procfs::family(root),
            Subject::Starting(pid) | Subject::Process(pid) => vec![pid],
        };
        let mut opened = Vec::new();
        for pid in processes {
            for tid in procfs::thread_ids(pid) {
                if self.roots.insert(tid, tid) != Some(tid) {
                    self.open_for_thread(Task { pid, tid }, subject)?;
                    opened.push(Task { pid, tid });
                }
                // The rings hold only a moment's samples of the JVMs that we have already.
                if self.plan.is_continuous {
                    self.read_rings(inbox);
                }
            }
        }
        Ok(opened)
    }

    fn open_for_thread(&mut self, task: Task, subject: Subject) -> Result<(), Refusal> {
        let starts_at_exec = matches!(subject, Subject::Starting(_));
        let (_, allowed) = &self.subjects[&subject.pid()];
        for (position, planned) in self.plan.events.iter().enumerate() {
            let mut spec = kernel_spec(&self.plan, planned);
            spec.flags |= flag::INHERIT;
            if position == 0 {
                spec.flags |= self.sideband;
            }
            if starts_at_exec {
                spec.flags |= flag::ENABLE_ON_EXEC;
            }
            let opened = match self
                .rings
                .open_events(spec, task.tid, |processor| allowed.contains(&processor))
            {
                Ok(opened) => opened,
                // The thread has ended since it was listed.
                Err(Errno::ESRCH) => return Ok(()),
                // A command may have started a process of another user's.
                Err(Errno::EACCES) if matches!(subject, Subject::Family(_)) => return Ok(()),
                Err(error) => return Err(Refusal::of_error(error, planned)),
            };
            for open in opened {
                if !starts_at_exec {
                    open.event.enable().map_err(Refusal::Other)?;
                }
                let regular = RegularEvent {
                    _event: open.event,
                    metric: position.into(),
                    is_clock: planned.counter.is_clock(),
                    root: task,
                };
                self.events.insert(open.id, regular);
            }
        }
        Ok(())
    }

    fn read_rings(&mut self, inbox: &Inbox) {
        let now = clock::now();
        let unread = self.rings.unread();
        // A thread's start, its samples and its end may each lie in another ring.
        let changes = self.read_sideband(&unread, inbox);
        for (time, change) in &changes {
            if let Change::Fork { child, parent, .. } = change {
                self.note_start(child.tid, parent.tid, *time);
            }
        }
        self.read_samples(&unread, inbox);
        for (_, change) in &changes {
            if let Change::Exit(task) = change {
                self.note_end(*task);
            }
        }
        self.rings.give_back(unread);

        inbox.add_changes(changes);
        self.make_up_for_loss(now, inbox);
        self.complete_until = now - WRITING_MARGIN;
        inbox.set_complete_until(self.lost_since.unwrap_or(self.complete_until));
    }

    /// The changes are in time order.
    fn read_sideband(&mut self, unread: &Unread, inbox: &Inbox) -> Vec<(Time, Change)> {
        let mut changes = Vec::new();
        self.rings
            .visit(unread, |record| match Sideband::parse(record) {
                Some(Sideband::Lost(count)) => {
                    inbox.add_lost(count);
                    self.lost_since.get_or_insert(self.complete_until);
                }
                Some(sideband) => {
                    let layout = &self.layouts[MetricId::from(0)];
                    let time = layout.time_of(record).unwrap_or(self.complete_until);
                    let change = change_of(sideband, time, &ListedIds::default());
                    changes.extend(change.map(|change| (time, change)));
                }
                None => {}
            });
        changes.sort_by_key(|&(time, _)| time);
        changes
    }

    fn read_samples(&mut self, unread: &Unread, inbox: &Inbox) {
        self.rings.visit(unread, |record| {
            // Other counters are throttled as each thread starts, until their periods have grown.
            if let Some(throttle) = ThrottleRecord::parse(record)
                && let Some(event) = self.events.get(&throttle.id)
                && event.is_clock
                && let missed @ 1.. = self.throttling.update(throttle)
            {
                inbox.add_lost(missed);
                if !std::mem::replace(&mut self.has_been_throttled, true) {
                    inbox.add_warning(THROTTLED.to_owned());
                }
            }
            if !record.is_sample() {
                return;
            }
            let regular = SampleRecord::identifier_of(record).and_then(|id| self.events.get(&id));
            let first_periods = self.first_periods.as_mut();
            let early_metric = first_periods.as_ref().map(|first| first.metric());
            let Some(metric) = regular.map(|event| event.metric).or(early_metric) else {
                return;
            };
            let layout = &self.layouts[metric];
            let Some(stored) = SampleRecord::parse(layout, record) else {
                return;
            };
            let root = self.roots.get(&stored.tid);
            if regular
                .zip(root)
                .is_some_and(|(event, &root)| root != event.root.tid)
            {
                return;
            }
            let mut sample = sample_of(layout, &stored);
            sample.metric = metric;
            if let Some(first) = first_periods.filter(|first| first.metric() == metric) {
                sample.weight = match regular {
                    Some(_) => first.weigh_regular(&stored),
                    None => first.weigh_early(&stored),
                };
            }
            if sample.weight > 0 {
                self.processes
                    .entry(stored.pid)
                    .or_insert_with(|| MappingScan::new(stored.pid));
                inbox.add_sample(&sample);
            }
        });
    }

    fn note_start(&mut self, child: Tid, parent: Tid, time: Time) {
        self.last_thread_start = time;
        if let Some(&root) = self.roots.get(&parent) {
            self.roots.entry(child).or_insert(root);
        }
        if let Some(first_periods) = &mut self.first_periods {
            first_periods.note_start(child, Some(parent), time);
        }
    }

    fn note_end(&mut self, task: Task) {
        self.roots.remove(&task.tid);
        if task.is_leader() {
            self.processes.remove(&task.pid);
        }
        if let Some(first_periods) = &mut self.first_periods {
            first_periods.note_end(task.tid);
        }
    }

    /// What was lost may have told of a library or a dump, without which many stacks would be cut.
    fn make_up_for_loss(&mut self, now: Time, inbox: &Inbox) {
        if now.since(self.rescanned_at) < RESCAN_INTERVAL {
            return;
        }
        if let Some(since) = self.lost_since.take() {
            self.rescanned_at = now;
            for scan in self.processes.values_mut() {
                inbox.add_changes(scan.changes(since));
            }
        }
    }
}

impl Sampler for DirectSampler {
    fn start(&mut self, subject: Subject, inbox: &Inbox) -> Result<()> {
        let most_events = access::raise_descriptor_limit();
        self.subjects.insert(
            subject.pid(),
            (subject, processors::allowed_for(subject.pid())),
        );
        let tasks = self.open_for_all_threads(subject, inbox)?;

        if self.first_periods.is_none() {
            // A watch keeps half for the JVMs that come later, and a quarter for their sockets and files.
            let spare_events = if self.plan.is_continuous {
                most_events / 4
            } else {
                most_events.saturating_sub(self.events.len())
            };
            self.first_periods = FirstPeriods::new(&self.plan, spare_events);
        }
        if matches!(subject, Subject::Starting(_)) {
            return Ok(());
        }
        for task in tasks {
            inbox.add_changes(name_of(task, task.tid).map(|change| (Time::ORIGIN, change)));
            if let Some(first_periods) = &mut self.first_periods {
                first_periods.note_start(task.tid, None, Time::ORIGIN);
            }
            let scan = self
                .processes
                .entry(task.pid)
                .or_insert_with(|| MappingScan::new(task.pid));
            if task.is_leader() {
                inbox.add_changes(scan.changes(Time::ORIGIN));
            }
        }
        Ok(())
    }

    fn check_room(&self, pid: Pid) -> Result<()> {
        let threads = procfs::thread_ids(pid).len();
        let needed = threads * processors::allowed_for(pid).len() * self.plan.events.len();
        let for_all = access::raise_descriptor_limit() / 2;
        let room = MOST_EVENTS_OF_ONE_JVM.min(for_all.saturating_sub(self.events.len()));
        ensure!(
            needed <= room,
            "the direct sampler needs {needed} open files for its {threads} threads, and has room for {room}"
        );
        Ok(())
    }

    fn add(&mut self, jvm: &AddedJvm, inbox: &Inbox) -> Result<()> {
        if jvm.needs_timer {
            // It may have inherited the events of a JVM that has started it.
            self.roots.extend(
                procfs::thread_ids(jvm.pid)
                    .into_iter()
                    .map(|tid| (tid, tid)),
            );
            return Ok(());
        }
        // If a JVM of ours has started this one, we have had samples of it, and passed them over.
        self.processes.remove(&jvm.pid);
        self.start(Subject::Process(jvm.pid), inbox)
    }

    fn remove(&mut self, pid: Pid, inbox: &Inbox) {
        self.read_rings(inbox);
        self.subjects.remove(&pid);
        let closed = self.events.extract_if(|_, event| event.root.pid == pid);
        let mut roots: FxHashSet<Tid> = closed.map(|(_, event)| event.root.tid).collect();
        // A thread for which no event could be opened is a root too.
        roots.extend(procfs::thread_ids(pid));
        for (tid, _) in self.roots.extract_if(|_, root| roots.contains(root)) {
            if let Some(first_periods) = &mut self.first_periods {
                first_periods.note_end(tid);
            }
        }
        self.processes.remove(&pid);
    }

    fn flush(&mut self, inbox: &Inbox) {
        self.read_rings(inbox);
    }

    fn collect(&mut self, inbox: &Inbox) {
        let is_idle = clock::now().since(self.last_thread_start) > FAST_POLLING_TIME;
        let mut timeout = if is_idle { IDLE_WAIT } else { LONGEST_WAIT };
        if let Some(first_periods) = &mut self.first_periods {
            timeout = timeout.min(first_periods.poll(&self.rings));
        }
        self.rings.wait(inbox, timeout);
        self.read_rings(inbox);
        if let Err(error) = self.follow_processors(inbox) {
            inbox.add_warning(format!(
                "samples are missing, since more processors have come into use: {error:#}"
            ));
        }
    }

    fn finish(&mut self, inbox: &Inbox) {
        self.rescanned_at = Time::ORIGIN;
        self.read_rings(inbox);
    }
}
