//! What a source hands over at a time.

use super::{Change, JvmUpdate, OwnedSample};
use super::{NamedThread, Task};
use crate::base::{Pid, Time, Warnings};
use crate::model::{SpanContext, SpanLog};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::Duration;

#[derive(Default)]
pub struct Batch {
    /// None of these three is in time order.
    pub changes: Vec<(Time, Change)>,
    pub samples: Vec<OwnedSample>,
    pub updates: Vec<JvmUpdate>,
    /// Copies that agents have made of stacks which are too deep for the kernel. They weigh nothing.
    pub deep_copies: Vec<OwnedSample>,
    /// For some JVMs, a time up to which all their events have been delivered.
    pub events_until: Vec<(Pid, Time)>,
    /// The whole names that JVMs have for their threads.
    pub thread_names: Vec<(Task, NamedThread)>,
    /// The times for which collectors have stopped their applications.
    pub pauses: Vec<(Pid, Range<Time>)>,
    /// The spans that threads have entered and left, and those that they have ended.
    pub span_switches: Vec<(Task, Vec<(Time, SpanContext)>)>,
    pub span_logs: Vec<(Task, SpanLog)>,
    /// What has become of the connections to agents, in order for each JVM.
    pub agents: Vec<(Pid, AgentNews)>,
    /// The CPU time that taking in each JVM's messages has cost.
    pub costs: Vec<(Pid, Duration)>,
    /// How many samples have found no room, here or on the way here.
    pub lost: u64,
    /// Every change before this time has been delivered.
    pub complete_until: Time,
    pub warnings: Warnings,
}

pub enum AgentNews {
    /// An agent has connected. Its JVM does not exit at once while this socket is open.
    Linked {
        link: OwnedFd,
        /// The agent answers requests for memory on the socket.
        serves_memory: bool,
    },
    /// A collection has begun or ended, which may free the code of the samples so far.
    Collecting,
    /// The JVM is exiting, and this batch has its last samples.
    Exiting,
    HungUp,
}

impl Batch {
    /// Drops what is about other processes, such as those that a JVM has started.
    pub fn retain_processes(&mut self, is_wanted: impl Fn(Pid) -> bool) {
        self.changes.retain(|(_, change)| is_wanted(change.pid()));
        self.samples.retain(|held| is_wanted(held.task().pid));
        self.updates.retain(|update| is_wanted(update.task.pid));
        self.deep_copies.retain(|held| is_wanted(held.task().pid));
        self.thread_names.retain(|(task, _)| is_wanted(task.pid));
        self.agents.retain(|&(pid, _)| is_wanted(pid));
    }

    /// Drops what has been measured before `start`.
    pub fn drop_before(&mut self, start: Time) {
        self.samples.retain(|held| held.time() >= start);
        self.updates.retain_mut(|update| update.count_from(start));
    }

    /// Makes one of what two samplers have delivered.
    pub fn join(mut self, mut other: Self) -> Self {
        self.changes.append(&mut other.changes);
        self.samples.append(&mut other.samples);
        self.updates.append(&mut other.updates);
        self.deep_copies.append(&mut other.deep_copies);
        self.events_until.append(&mut other.events_until);
        self.thread_names.append(&mut other.thread_names);
        self.pauses.append(&mut other.pauses);
        self.span_switches.append(&mut other.span_switches);
        self.span_logs.append(&mut other.span_logs);
        self.agents.append(&mut other.agents);
        self.costs.append(&mut other.costs);
        self.lost = self.lost.saturating_add(other.lost);
        self.complete_until = self.complete_until.min(other.complete_until);
        self.warnings.append(other.warnings);
        self
    }
}

/// The warning for samples that one of our own samplers has lost.
pub fn loss_warning(lost: u64) -> String {
    format!(
        "{lost} samples were lost, because they came faster than jitprof could take them. Lower \
         the rate with -F, or the size of each with --stack-size. For allocations, raise \
         --alloc-interval"
    )
}
