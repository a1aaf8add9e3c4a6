//! What an agent's messages and samples add to the inbox. An agent is not trusted, so each has a limit.

use std::sync::Arc;
use std::time::Duration;

use super::{ConnectedJvm, Exit};
use crate::base::bytes::Cursor;
use crate::base::machine::Machine;
use crate::base::text::{shortened, single_line};
use crate::base::{Address, Pid, Tid, Time};
use crate::capture::attach::AgentOfOtherVersion;
use crate::capture::sampler::Inbox;
use crate::capture::sampler::agent::tasks::JvmTasks;
use crate::formats::protocol::sampling::{
    self, AgentMessage, EventBatch, HELLO, NativeAllocation, NativeBatch, NativeEvent, Note,
    REGISTER_COUNT, TimerSample,
};
use crate::model::{
    AgentNews, ChainKind, DEEPEST_JAVA_STACK, JavaEventKind, JavaEventRecord, JavaFrame, JvmUpdate,
    LONGEST_SPAN_NAME, MetricId, Register, Registers, SafepointWait, Sample, SpanLog, StackCopy,
    Task, UpdateContent, VirtualCopy, WallSample,
};
use crate::sys::clock;

const MOST_PROBLEMS: u32 = 8;
const LONGEST_TEXT: usize = 1024;
/// Each announcement of a collection costs the recorder a round.
const SHORTEST_ANNOUNCED_GAP: Duration = Duration::from_millis(1);

impl ConnectedJvm {
    pub(super) fn take_bytes(&mut self, bytes: &[u8], inbox: &Inbox) {
        if !std::mem::replace(&mut self.has_said_hello, true) {
            if bytes != HELLO {
                inbox.add_warning(AgentOfOtherVersion(self.pid).to_string());
                self.control = None;
                self.sample_sockets.clear();
            }
        } else if let Some(message) = sampling::decode(bytes) {
            self.take_message(message, inbox);
        } else if !std::mem::replace(&mut self.has_sent_garbage, true) {
            inbox.add_warning(format!(
                "JVM {} has sent a message that cannot be read, so its profile may lack events. \
                 Please report this",
                self.pid
            ));
        }
    }

    fn take_message(&mut self, message: AgentMessage, inbox: &Inbox) {
        let task = self.tasks.leader();
        match message {
            AgentMessage::Problem(text) if self.problems < MOST_PROBLEMS => {
                self.problems += 1;
                inbox.add_warning(format!("in JVM {}, {}", self.pid, tamed(&text)));
            }
            AgentMessage::Problem(_) => {}
            AgentMessage::Begun => self.has_begun = true,
            AgentMessage::Collecting => {
                let now = clock::now();
                if now.since(self.last_announcement) > SHORTEST_ANNOUNCED_GAP {
                    self.last_announcement = now;
                    inbox.add_agent_news(self.pid, AgentNews::Collecting);
                }
            }
            AgentMessage::Spans(logs) if self.wants_spans => self.take_spans(logs, inbox),
            AgentMessage::Spans(_) => {}
            AgentMessage::NativeMemory(batch) => self.take_native_events(batch, inbox),
            AgentMessage::Resident(reading) if self.follows_blocks() => {
                add_update(task, reading.time, UpdateContent::Resident(reading), inbox);
            }
            AgentMessage::Resident(_) => {}
            AgentMessage::Notes(notes) => self.take_notes(notes, inbox),
            AgentMessage::Exiting if self.exit == Exit::NotYet => {
                self.exit = Exit::Told;
                self.finish_wall(inbox);
            }
            AgentMessage::Exiting => {}
            AgentMessage::Events(batch) => self.take_events(batch, inbox),
            AgentMessage::Freed(list) => {
                add_update(task, list.time, UpdateContent::Freed(list.ids), inbox);
            }
            AgentMessage::Survivors(list) => {
                add_update(task, list.time, UpdateContent::Survivors(list.ids), inbox);
            }
            AgentMessage::Held(time, all) => {
                for held in all {
                    add_update(task, time, UpdateContent::Held(held), inbox);
                }
            }
            AgentMessage::JavaThreads(mut news) => {
                self.tasks.refresh();
                for (tid, _) in &mut news.changes {
                    *tid = self.tasks.outer_tid(*tid);
                }
                if let Some(wall) = &mut self.wall {
                    wall.apply_changes(news);
                }
            }
            AgentMessage::SafepointWait(wait) => add_safepoint_wait(self.pid, wait, inbox),
            AgentMessage::Wall(look) => {
                add_wall_sample(self.tasks.of_inner(look.tid), look, inbox);
            }
        }
    }

    fn follows_blocks(&self) -> bool {
        self.native_memory
            .is_some_and(|config| config.follows_blocks)
    }

    fn take_native_events(&mut self, batch: NativeBatch, inbox: &Inbox) {
        let Some(config) = self.native_memory else {
            return;
        };
        for record in batch.records {
            match record.event {
                NativeEvent::Allocation(mut allocation) if has_come(allocation.time) => {
                    allocation.block.is_followed &= config.follows_blocks;
                    add_native_sample(
                        self.tasks.of_inner(allocation.tid),
                        &allocation,
                        &record.copy,
                        inbox,
                    );
                }
                NativeEvent::Release(time, release) if config.follows_blocks => {
                    add_update(
                        self.tasks.leader(),
                        time,
                        UpdateContent::NativeRelease(release),
                        inbox,
                    );
                }
                _ => {}
            }
        }
        inbox.add_lost(batch.lost);
    }

    fn take_notes(&mut self, notes: Vec<Note>, inbox: &Inbox) {
        for note in notes {
            match note {
                Note::ThreadName(tid, mut thread) if has_come(thread.time) => {
                    thread.name = tamed(&thread.name);
                    inbox.add_thread_name(self.tasks.of_inner(tid), thread);
                }
                Note::ThreadName(..) => {}
                Note::Pause(span) => inbox.add_pause(self.pid, span),
            }
        }
    }

    fn take_spans(&mut self, logs: Vec<SpanLog>, inbox: &Inbox) {
        for mut log in logs {
            for name in &mut log.names {
                *name = shortened(name, LONGEST_SPAN_NAME).into_owned();
            }
            inbox.add_span_log(self.tasks.of_inner(log.tid), log);
        }
    }

    fn take_events(&mut self, batch: EventBatch, inbox: &Inbox) {
        let shortened_stack =
            |stack: &Vec<JavaFrame>| Arc::from(&stack[..stack.len().min(DEEPEST_JAVA_STACK)]);
        let stacks: Vec<Arc<[JavaFrame]>> = batch.stacks.iter().map(shortened_stack).collect();
        for mut event in batch.events {
            let since_connection = event.time.since(self.connected_at);
            event.kind.count_at_most(since_connection);
            if let JavaEventKind::Holding {
                waiter: Some(tid), ..
            } = &mut event.kind
            {
                *tid = self.tasks.of_inner(*tid).tid;
            }
            let reported = JavaEventRecord {
                kind: event.kind,
                frozen: event.frozen,
                spans: event.spans.filter(|_| self.wants_spans),
                stack: stacks
                    .get(event.stack as usize)
                    .cloned()
                    .unwrap_or_default(),
                virtual_thread: event.virtual_thread.as_deref().map(tamed),
            };
            let task = self.tasks.of_inner(event.tid);
            add_update(task, event.time, UpdateContent::Event(reported), inbox);
        }
        inbox.add_lost(batch.lost);
        if let Some(events_until) = &mut self.events_until {
            *events_until = batch.complete_until.max(*events_until);
            inbox.set_events_until(self.pid, *events_until);
        }
    }
}

fn tamed(text: &str) -> String {
    single_line(&shortened(text, LONGEST_TEXT)).into_owned()
}

pub fn add_wall_sample(task: Task, look: WallSample, inbox: &Inbox) {
    add_update(
        task,
        look.time,
        UpdateContent::Wall {
            elapsed: look.elapsed,
            end: look.end,
            observation: look.observation,
        },
        inbox,
    );
}

pub fn add_safepoint_wait(pid: Pid, wait: SafepointWait, inbox: &Inbox) {
    add_update(
        Task {
            pid,
            tid: Tid(pid.0),
        },
        wait.window.end,
        UpdateContent::SafepointWait(wait),
        inbox,
    );
}

/// The stream holds a sample in memory until the sample's time has come, so times in the future
/// must be refused. The JVM may be another user's, or its clock may have jumped.
fn has_come(time: Time) -> bool {
    time <= clock::now()
}

fn add_update(task: Task, time: Time, content: UpdateContent, inbox: &Inbox) {
    if has_come(time) {
        inbox.add_update(JvmUpdate {
            task,
            time,
            content,
        });
    } else {
        inbox.add_lost(1);
    }
}

fn add_native_sample(task: Task, allocation: &NativeAllocation, copy: &[u8], inbox: &Inbox) {
    let (mounted, bytes) = copy.split_at(copy.len().min(allocation.mounted_size as usize));
    let numbers = Machine::HOST.frame_registers();
    let values = [allocation.fp, allocation.sp, allocation.pc].map(|word| word.0.to_le_bytes());
    inbox.add_sample(&Sample {
        user_ip: Some(allocation.pc - 1),
        block: Some(allocation.block),
        copy: StackCopy {
            registers: Registers {
                mask: numbers.iter().map(|number| 1 << number).sum(),
                values: values.as_flattened(),
            },
            mounted: VirtualCopy(mounted),
            bytes,
            is_full: allocation.is_full,
        },
        ..Sample::bare(MetricId::from(0), task, allocation.time, allocation.weight)
    });
}

/// A malformed message counts as a lost sample.
pub(super) fn add_timer_sample(tasks: &mut JvmTasks, message: &[u8], inbox: &Inbox) {
    let mut cursor = Cursor::new(message);
    let Some(header) = TimerSample::read(&mut cursor).filter(|header| has_come(header.time)) else {
        return inbox.add_lost(1);
    };
    let task = Task {
        tid: header.tid,
        ..tasks.leader()
    };
    let mut sample = Sample::bare(MetricId::from(0), task, header.time, header.periods);
    if let Some(values) = cursor.take(8 * REGISTER_COUNT as u64) {
        let registers = Registers {
            mask: Machine::HOST.sampled_register_mask(),
            values,
        };
        sample.user_ip = registers
            .get(Register(Machine::HOST.pc_register()))
            .map(Address);
        sample.copy = StackCopy {
            registers,
            mounted: VirtualCopy(cursor.take(header.mounted_size).unwrap_or_default()),
            bytes: cursor.rest(),
            is_full: header.is_full,
        };
    } else if cursor.rest().is_empty() {
        // The time is that of many threads, so it goes to the process as a whole.
        sample.task = tasks.leader();
        sample.chain_kind = ChainKind::NotSampled;
    } else {
        return inbox.add_lost(1);
    }
    inbox.add_lost(header.lost);
    if header.periods == 0 {
        sample.task = tasks.of_inner(header.tid);
        inbox.add_deep_copy(&sample);
    } else {
        inbox.add_sample(&sample);
    }
}

/// What is delivered if an agent in this process sends these `messages` on its first connection,
/// and these `samples` on another.
#[cfg(any(test, feature = "_fuzzing"))]
pub fn batch_of(messages: &[&[u8]], samples: &[&[u8]]) -> crate::model::Batch {
    let inbox = Inbox::new().expect("no inbox");
    let pid = Pid(std::process::id());
    let control = std::os::unix::net::UnixDatagram::unbound().expect("no socket");
    let mut jvm = ConnectedJvm::start(
        pid,
        control.into(),
        sampling::SamplingConfig::default(),
        None,
        &inbox,
    );
    for message in messages {
        jvm.take_bytes(message, &inbox);
    }
    for sample in samples {
        add_timer_sample(&mut jvm.tasks, sample, &inbox);
    }
    inbox.set_complete_until(clock::now());
    inbox.take()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Batch, ThreadObservation};

    /// A wall-clock poll of a thread, and a sample of the timer.
    fn messages_at(time: Time) -> [Vec<u8>; 2] {
        let look = WallSample {
            end: Time::ORIGIN,
            tid: Tid(7),
            time,
            elapsed: Duration::from_millis(5),
            observation: ThreadObservation::Running,
        };
        let header = TimerSample {
            mounted_size: 0,
            tid: Tid(7),
            time,
            periods: 1,
            lost: 0,
            is_full: false,
        };
        let mut sample = header.to_words().concat();
        sample.extend([0; 8 * REGISTER_COUNT]);
        [sampling::encode(&AgentMessage::Wall(look)), sample]
    }

    #[test]
    fn another_version_and_malformed_messages_are_told_of_once() {
        let warnings_of = |batch: Batch| batch.warnings.iter().collect::<Vec<_>>().join("\n");
        assert!(warnings_of(batch_of(&[b"jitprof\0"], &[])).contains("another version"));

        let garbage: &[u8] = &[0xff; 3];
        let batch = batch_of(&[&HELLO, garbage, garbage], &[garbage]);
        assert_eq!(batch.lost, 1);
        assert_eq!(warnings_of(batch).matches("cannot be read").count(), 1);
    }

    #[test]
    fn what_an_agent_dates_in_the_future_counts_as_lost() {
        let counts_at = |time| {
            let [message, sample] = messages_at(time);
            let batch = batch_of(&[&HELLO, &message], &[&sample]);
            (batch.updates.len(), batch.samples.len(), batch.lost)
        };
        assert_eq!(counts_at(clock::now()), (1, 1, 0));
        assert_eq!(
            counts_at(clock::now() + Duration::from_secs(3600)),
            (0, 0, 2)
        );
    }
}
