//! The wall-clock profile of a JVM that has no agent to list its threads.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::jvm::messages::add_wall_sample;
use super::tasks::JvmTasks;
use crate::base::{Address, Pid, Tid};
use crate::capture::remote_memory::RemoteMemory;
use crate::capture::sampler::inbox::Inbox;
use crate::capture::wall::WallClock;
use crate::formats::protocol::sampling::LARGEST_TIMER_COPY;
use crate::model::JavaThreadChanges;
use crate::reader::{SafepointLayout, ThreadList};
use crate::sys::clock::{self, CpuStopwatch};
use crate::sys::cpu_budget::CpuBudget;

/// Listing the JVM's threads takes one part in this many of a core, with pauses within these bounds.
const PAUSE_FACTOR: u32 = 500;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct UnconnectedJvm {
    pub pid: Pid,
    list: ThreadList,
    /// Each thread's `JavaThread` at the last listing, by the id that the JVM has for the thread.
    listed: FxHashMap<Tid, Address>,
    budget: CpuBudget,
    tasks: JvmTasks,
    /// `None` once the profile has ended.
    wall: Option<WallClock>,
}

impl UnconnectedJvm {
    pub fn start(
        pid: Pid,
        list: ThreadList,
        safepoints: SafepointLayout,
        inbox: &Inbox,
    ) -> Option<Self> {
        let opened = WallClock::open(&pid.to_string(), LARGEST_TIMER_COPY as usize);
        let warn = |error| {
            inbox.add_warning(format!(
                "JVM {pid} has no wall-clock profile, since its /proc/PID/syscall cannot be read: {error}. \
                 Run jitprof as root, with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
            ));
        };
        let mut wall = opened.map_err(warn).ok()?;
        wall.set_safepoints(safepoints);
        Some(Self {
            pid,
            list,
            listed: FxHashMap::default(),
            budget: CpuBudget::one_part_in(PAUSE_FACTOR)
                .with_pauses(SHORTEST_PAUSE..=LONGEST_PAUSE),
            tasks: JvmTasks::new(pid, false),
            wall: Some(wall),
        })
    }

    pub fn time_until_due(&self) -> Duration {
        let sweep = self
            .wall
            .as_ref()
            .map_or(Duration::MAX, WallClock::time_until_due);
        sweep.min(self.budget.time_until_due())
    }

    /// Says whether the JVM is still there.
    pub fn poll_if_due(&mut self, inbox: &Inbox) -> bool {
        if self.budget.time_until_due().is_zero() {
            let cost = CpuStopwatch::start();
            if self.list_threads().is_none() && !RemoteMemory::is_allowed(self.pid) {
                self.finish(inbox);
            }
            self.budget.charge(cost.used(), clock::now());
        }
        if let Some(wall) = &mut self.wall
            && inbox.has_room_for_updates(self.pid)
        {
            wall.sweep_if_due(&mut |sample| {
                add_wall_sample(self.tasks.of_outer(sample.tid), sample, inbox);
            });
        }
        self.wall.is_some()
    }

    fn list_threads(&mut self) -> Option<()> {
        let memory = RemoteMemory::Direct(self.pid);
        let with_id = |thread| Some((self.list.layout.tid_of(&memory, thread)?, thread));
        let listed = self
            .list
            .all(&memory)?
            .into_iter()
            .filter_map(with_id)
            .collect();
        let earlier = std::mem::replace(&mut self.listed, listed);

        let mut changes = JavaThreadChanges::between(&earlier, &self.listed);
        if !changes.is_empty() {
            self.tasks.refresh();
        }
        for (tid, _) in &mut changes {
            *tid = self.tasks.outer_tid(*tid);
        }
        let layout = self.list.layout.for_wall;
        self.wall
            .as_mut()?
            .apply_changes(JavaThreadChanges { layout, changes });
        Some(())
    }

    pub fn finish(&mut self, inbox: &Inbox) {
        if let Some(wall) = self.wall.take() {
            wall.finish(&mut |sample| {
                add_wall_sample(self.tasks.of_outer(sample.tid), sample, inbox);
            });
        }
    }
}
