//! One JVM whose agent has connected.

use crate::capture::remote_memory::RemoteMemory;
use crate::formats::protocol::sampling::{LaterRequest, Note};
use crate::model::{
    AgentNews, JavaEventKind, LONGEST_SPAN_NAME, SafepointWait, SpanLog, VirtualCopy,
};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, MsgFlags, Shutdown};

use super::scans::Scans;
use super::tasks::JvmTasks;
use crate::base::Tid;
use crate::base::bytes::Cursor;
use crate::base::machine::Machine;
use crate::base::text::{shortened, single_line};
use crate::base::{Address, Pid, Time};
use crate::capture::attach::AgentOfOtherVersion;
use crate::capture::sampler::Inbox;
use crate::capture::wall::WallClock;
use crate::formats::protocol::sampling::{
    self, AgentMessage, DeepCopyRequest, EventBatch, HELLO, LARGEST_TIMER_COPY, NativeAllocation,
    NativeBatch, NativeEvent, NativeMemoryConfig, REGISTER_COUNT, SamplingConfig, TimerSample,
    WallReader,
};
use crate::model::{
    ChainKind, DEEPEST_JAVA_STACK, JavaEventRecord, JavaFrame, JvmUpdate, MetricId, Register,
    Registers, Sample, StackCopy, Task, UpdateContent, WallSample,
};
use crate::reader::SafepointLayout;
use crate::sys::clock;

/// Samples wait at most this long to learn which virtual threads and spans they are of.
const LONGEST_WAIT_FOR_EVENTS: Duration = Duration::from_secs(2);

// An agent is not trusted, so all that it sends has a limit.
const MOST_SOCKETS: usize = 64;
/// A socket gets this much of our attention before the next one does. An agent's buffer holds less.
const BYTES_PER_TURN: usize = 4 << 20;
/// A message counts this much more than its size, as it does in that buffer.
const MESSAGE_OVERHEAD: usize = 512;
const MOST_PROBLEMS: u32 = 8;
const LONGEST_TEXT: usize = 1024;
/// Each announcement of a collection costs the recorder a round.
const SHORTEST_ANNOUNCED_GAP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    NotYet,
    /// The agent holds the JVM's exit, and the recorder does not know yet.
    Told,
    Announced,
}

pub struct ConnectedJvm {
    pub pid: Pid,
    /// `None` once the agent has hung up.
    control: Option<OwnedFd>,
    has_said_hello: bool,
    /// The agent has said that the order is in effect.
    pub has_begun: bool,
    has_sent_garbage: bool,
    problems: u32,
    last_announcement: Time,
    has_timer: bool,
    is_wall_in_agent: bool,
    /// An agent that serves an earlier recording too may tell of time before this.
    connected_at: Time,
    serves_memory: bool,
    is_linked: bool,
    exit: Exit,
    pub sample_sockets: Vec<OwnedFd>,
    tasks: JvmTasks,
    /// `None` if perf events tell of its changes.
    scans: Option<Scans>,
    /// `None` unless we read the JVM's threads ourselves.
    wall: Option<WallClock>,
    /// If virtual threads or spans are followed, the time up to which we have all events.
    events_until: Option<Time>,
    wants_spans: bool,
    native_memory: Option<NativeMemoryConfig>,
}

impl ConnectedJvm {
    /// Gives the agent its order.
    pub fn start(
        pid: Pid,
        control: OwnedFd,
        mut config: SamplingConfig,
        scans: Option<Scans>,
        inbox: &Inbox,
    ) -> Self {
        config.serves_memory = !RemoteMemory::is_allowed(pid);
        let mut wall = None;
        if config.wall.is_some() {
            match WallClock::open(&pid.to_string(), LARGEST_TIMER_COPY as usize) {
                Ok(clock) => {
                    if let Some(limitation) = clock.limitation() {
                        inbox.add_warning(format!("in JVM {pid}, {limitation}"));
                    }
                    wall = Some(clock);
                }
                // The agent may read what we may not, and otherwise says why it cannot.
                Err(_) => config.wall = Some(WallReader::Agent),
            }
        }
        // If this fails the JVM has ended, as the next read will show.
        for message in [&HELLO[..], &sampling::encode(&config)] {
            let _ = socket::send(control.as_raw_fd(), message, MsgFlags::MSG_NOSIGNAL);
        }

        Self {
            pid,
            control: Some(control),
            has_said_hello: false,
            has_begun: false,
            has_sent_garbage: false,
            problems: 0,
            last_announcement: Time::ORIGIN,
            has_timer: config.timer.is_some(),
            is_wall_in_agent: config.wall == Some(WallReader::Agent),
            connected_at: clock::now(),
            serves_memory: config.serves_memory,
            is_linked: false,
            exit: Exit::NotYet,
            sample_sockets: Vec::new(),
            tasks: JvmTasks::new(pid, scans.is_some()),
            scans,
            wall,
            native_memory: config.native_memory,
            wants_spans: config.events.spans,
            events_until: config.events.delays_samples().then(clock::now),
        }
    }

    /// A request that finds no room is dropped, and the thread's stacks stay marked as cut.
    pub fn request_deep_copies(&mut self, mut request: DeepCopyRequest) {
        request.tid = self.tasks.inner_tid(request.tid);
        if !self.has_timer {
            self.send(&LaterRequest::DeepCopies(request));
        }
    }

    /// Whoever reads the threads gets the layout. The agent also tells of waits for safepoints, if asked.
    pub fn set_safepoints(&mut self, layout: &SafepointLayout, tells_waits: bool) {
        if let Some(wall) = &mut self.wall {
            wall.set_safepoints(layout.clone());
        }
        if tells_waits || self.is_wall_in_agent {
            self.send(&LaterRequest::Safepoints {
                layout: sampling::encode(layout),
                tells_waits,
            });
        }
    }

    fn send(&self, request: &LaterRequest) {
        if let Some(control) = &self.control {
            let _ = socket::send(
                control.as_raw_fd(),
                &sampling::encode(request),
                MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT,
            );
        }
    }

    /// Takes a further connection of the agent's.
    pub fn add_socket(&mut self, socket: OwnedFd, inbox: &Inbox) {
        if std::mem::replace(&mut self.is_linked, true) {
            self.sample_sockets.push(socket);
            self.sample_sockets.truncate(MOST_SOCKETS);
        } else {
            inbox.add_agent_news(
                self.pid,
                AgentNews::Linked {
                    link: socket,
                    serves_memory: self.serves_memory,
                },
            );
        }
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sample_sockets.iter().map(AsFd::as_fd)
    }

    pub fn has_told_of_exit(&self) -> bool {
        self.exit != Exit::NotYet
    }

    /// Tells the recorder if the JVM is exiting. Its last samples must be in the inbox.
    pub fn announce_exit(&mut self, inbox: &Inbox) {
        if self.exit == Exit::Told {
            self.exit = Exit::Announced;
            inbox.add_agent_news(self.pid, AgentNews::Exiting);
        }
    }

    /// Whether samples must wait for our scans of this JVM.
    pub fn is_scanned(&self) -> bool {
        self.scans.is_some()
    }

    pub fn is_connected(&self) -> bool {
        self.control.is_some()
    }

    pub fn control(&self) -> Option<BorrowedFd<'_>> {
        self.control.as_ref().map(AsFd::as_fd)
    }

    /// How long we may wait before the next call of [`Self::poll_if_due`].
    pub fn time_until_due(&self) -> Duration {
        let scan = self.scans.iter().map(|scans| scans.budget.time_until_due());
        let wall = self.wall.iter().map(WallClock::time_until_due);
        scan.chain(wall).min().unwrap_or(Duration::MAX)
    }

    /// Samples up to the resulting time need not wait for any further news of this JVM.
    pub fn complete_until(&self, now: Time) -> Time {
        let changes = self.scans.as_ref().map_or(now, |scans| scans.scanned_at);
        changes.min(
            self.events_until
                .map_or(now, |time| time.max(now - LONGEST_WAIT_FOR_EVENTS)),
        )
    }

    /// `jvm_count` says how many JVMs share the time that we spend on scans.
    pub fn poll_if_due(&mut self, jvm_count: u32, inbox: &Inbox) {
        if let Some(scans) = &mut self.scans
            && (scans.budget.time_until_due().is_zero() || self.exit == Exit::Told)
        {
            scans.scan(jvm_count, inbox);
        }
        if let Some(wall) = &mut self.wall
            && inbox.has_room_for_updates(self.pid)
        {
            wall.sweep_if_due(&mut |look| {
                add_wall_sample(self.tasks.of_outer(look.tid), look, inbox);
            });
        }
    }

    /// Takes one turn's worth of what has come.
    pub fn read_all(&mut self, buffer: &mut [u8], inbox: &Inbox) {
        let mut taken = 0;
        while taken < BYTES_PER_TURN
            && inbox.has_room_for_updates(self.pid)
            && let Some(size) = self.read_message(buffer, inbox)
        {
            taken += size + MESSAGE_OVERHEAD;
        }
        self.sample_sockets.retain(|socket| {
            let mut taken = 0;
            while taken < BYTES_PER_TURN {
                match receive(socket, buffer) {
                    Received::Message(bytes) => {
                        add_timer_sample(&mut self.tasks, bytes, inbox);
                        taken += bytes.len() + MESSAGE_OVERHEAD;
                    }
                    Received::Nothing => break,
                    Received::HangUp => return false,
                }
            }
            true
        });
    }

    /// Takes one message, and returns its size.
    fn read_message(&mut self, buffer: &mut [u8], inbox: &Inbox) -> Option<usize> {
        match receive(self.control.as_ref()?, buffer) {
            Received::Message(bytes) => {
                self.take_bytes(bytes, inbox);
                return Some(bytes.len());
            }
            Received::HangUp => self.control = None,
            Received::Nothing => {}
        }
        None
    }

    fn take_bytes(&mut self, bytes: &[u8], inbox: &Inbox) {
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
            if let JavaEventKind::Wait {
                duration,
                stands_for,
                ..
            } = &mut event.kind
                && stands_for <= duration
            {
                *stands_for = event.time.since(self.connected_at).min(*stands_for);
            }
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

    /// Has the agent send what is left, and hang up.
    pub fn end_order(&mut self, inbox: &Inbox) {
        self.finish_wall(inbox);
        if let Some(control) = &self.control {
            // If this fails the agent has hung up already.
            let _ = socket::shutdown(control.as_raw_fd(), Shutdown::Write);
        }
        if let Some(scans) = &mut self.scans {
            scans.scan(1, inbox);
        }
    }

    /// For a JVM from which we read no more.
    pub fn end(mut self, inbox: &Inbox) {
        self.finish_wall(inbox);
        if let Some(scans) = self.scans {
            scans.end(inbox);
        }
    }

    fn finish_wall(&mut self, inbox: &Inbox) {
        if let Some(wall) = self.wall.take() {
            wall.finish(&mut |look| add_wall_sample(self.tasks.of_outer(look.tid), look, inbox));
        }
    }
}

fn tamed(text: &str) -> String {
    single_line(&shortened(text, LONGEST_TEXT)).into_owned()
}

pub(super) fn add_wall_sample(task: Task, look: WallSample, inbox: &Inbox) {
    let (elapsed, observation) = (look.elapsed, look.observation);
    add_update(
        task,
        look.time,
        UpdateContent::Wall {
            elapsed,
            observation,
        },
        inbox,
    );
}

pub(super) fn add_safepoint_wait(pid: Pid, wait: SafepointWait, inbox: &Inbox) {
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

enum Received<'a> {
    Message(&'a [u8]),
    Nothing,
    HangUp,
}

fn receive<'a>(socket: &OwnedFd, buffer: &'a mut [u8]) -> Received<'a> {
    match socket::recv(socket.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT) {
        Err(Errno::EAGAIN | Errno::EINTR) => Received::Nothing,
        Ok(0) | Err(_) => Received::HangUp,
        Ok(size) => Received::Message(&buffer[..size]),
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
fn add_timer_sample(tasks: &mut JvmTasks, message: &[u8], inbox: &Inbox) {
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
    let mut jvm = ConnectedJvm::start(pid, control.into(), SamplingConfig::default(), None, &inbox);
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
    use crate::base::Tid;
    use crate::model::{Batch, ThreadObservation};

    /// A wall-clock poll of a thread, and a sample of the timer.
    fn messages_at(time: Time) -> [Vec<u8>; 2] {
        let look = WallSample {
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
