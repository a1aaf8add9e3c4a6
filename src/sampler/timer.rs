//! The command's half of the timer sampler. `agent/sampling` takes the samples, and
//! `control/timer.rs` has the messages.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{self, MsgFlags, sockopt};
use nix::unistd::geteuid;
use rustc_hash::FxHashSet;

use super::scan::{MappingScan, ThreadScan};
use super::{Inbox, Sampler, SamplingPlan, StackCapture, Subject};
use crate::base::machine::Machine;
use crate::base::text::single_line;
use crate::base::{Pid, Tid, Time};
use crate::control::timer::{self, LARGEST_TIMER_COPY, TimerMessage, TimerOrder, TimerSample};
use crate::source::{Chain, Change, MetricId, Registers, Sample, StackCopy, Task};
use crate::sys::clock::{self, CpuTimer};
use crate::sys::procfs;
use crate::unwind::interrupted_address;

const LONGEST_WAIT_IN_MILLISECONDS: u8 = 20;

/// A message has room for a sample's other fields beside the largest copy.
const LARGEST_MESSAGE: usize = LARGEST_TIMER_COPY as usize + 4096;

/// A JVM loads most of its libraries as it starts, and may not live long. So the pause between two
/// looks at it starts short, and doubles up to the usual.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const USUAL_PAUSE: Duration = Duration::from_millis(100);
/// For a large process, the pause grows to this many times the CPU time of a look. Samples wait for
/// the next look, so there is a limit.
const PAUSE_FACTOR: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct TimerSampler {
    plan: SamplingPlan,
    listener: UnixListener,
    /// `None` until sampling starts.
    subject: Option<Subject>,
    jvms: Vec<TimedJvm>,
    /// Every process that has connected.
    seen: FxHashSet<Pid>,
    message: Vec<u8>,
}

struct TimedJvm {
    pid: Pid,
    sockets: Vec<OwnedFd>,
    mappings: MappingScan,
    threads: ThreadScan,
    /// When the last look at the process began.
    scanned_at: Time,
    pause: Duration,
}

impl TimerSampler {
    /// For the agents that connect to `listener`.
    pub fn new(plan: SamplingPlan, listener: UnixListener) -> Self {
        Self {
            plan,
            listener,
            subject: None,
            jvms: Vec::new(),
            seen: FxHashSet::default(),
            message: vec![0; LARGEST_MESSAGE],
        }
    }

    /// For the JVMs of a command, whatever their user. Also gives the name of the socket.
    pub fn for_command(plan: SamplingPlan) -> Result<(Self, PathBuf)> {
        let name = PathBuf::from(format!("@jitprof-{:016x}", RandomState::new().hash_one(0)));
        let listener =
            timer::listen(&name).context("cannot make a socket for the timer sampler")?;
        Ok((Self::new(plan, listener), name))
    }

    fn wait_for_messages(&self) {
        let sockets = self.jvms.iter().flat_map(|jvm| &jvm.sockets);
        let descriptors = sockets.map(AsFd::as_fd).chain([self.listener.as_fd()]);
        let mut watched: Vec<_> = descriptors
            .map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN))
            .collect();
        let is_one_starting = self.jvms.iter().any(|jvm| jvm.pause < USUAL_PAUSE);
        let milliseconds = if is_one_starting {
            FIRST_PAUSE.as_millis() as u8
        } else {
            LONGEST_WAIT_IN_MILLISECONDS
        };
        // After a failure we only look sooner than we need to.
        let _ = poll(&mut watched, milliseconds);
    }

    fn accept_connections(&mut self, inbox: &Inbox) {
        while let Ok((connection, _)) = self.listener.accept() {
            let socket = OwnedFd::from(connection);
            let Some(pid) = self.welcome_peer_of(&socket) else {
                continue;
            };
            if let Some(jvm) = self.jvms.iter_mut().find(|jvm| jvm.pid == pid) {
                jvm.sockets.push(socket);
            } else {
                self.add_jvm(pid, socket, inbox);
            }
        }
    }

    /// Anyone can connect to a command's socket, but only its own processes may add to a recording.
    fn welcome_peer_of(&self, socket: &OwnedFd) -> Option<Pid> {
        let peer = socket::getsockopt(socket, sockopt::PeerCredentials).ok()?;
        let pid = Pid(peer.pid().try_into().ok()?);
        let subject = self.subject?;
        let mut ancestry = std::iter::successors(Some(pid), |&pid| procfs::parent(pid));
        // A daemon loses its parent, but keeps its user.
        let is_welcome =
            peer.uid() == geteuid().as_raw() || ancestry.any(|pid| pid == subject.pid());
        is_welcome.then_some(pid)
    }

    fn add_jvm(&mut self, pid: Pid, control: OwnedFd, inbox: &Inbox) {
        let stack_size = match self.plan.stacks {
            StackCapture::Copies(size) => size,
            StackCapture::Chains => LARGEST_TIMER_COPY,
        };
        let order = TimerOrder {
            period: self.plan.period(),
            stack_size,
        };
        // If this fails the JVM has ended, as the next read will show.
        let _ = socket::send(
            control.as_raw_fd(),
            &order.to_bytes(),
            MsgFlags::MSG_NOSIGNAL,
        );

        let mut since = Time::ORIGIN;
        let is_new_pid = self.seen.insert(pid);
        if !is_new_pid {
            since = clock::now();
            let task = Task {
                pid,
                tid: Tid(pid.0),
            };
            inbox.add_changes([(
                since,
                Change::Exec {
                    task,
                    name: String::new(),
                },
            )]);
        }
        let mut jvm = TimedJvm {
            pid,
            sockets: vec![control],
            mappings: MappingScan::new(pid),
            threads: ThreadScan::new(pid),
            scanned_at: since,
            pause: FIRST_PAUSE / 2,
        };
        jvm.scan(inbox);
        self.jvms.push(jvm);
    }

    /// Reads all that has come, and forgets the JVMs that have hung up.
    fn read_messages(&mut self, inbox: &Inbox) {
        for jvm in &mut self.jvms {
            let pid = jvm.pid;
            jvm.sockets
                .retain(|socket| read_socket(socket, pid, &mut self.message, inbox));
        }
        for jvm in self.jvms.extract_if(.., |jvm| jvm.sockets.is_empty()) {
            inbox.add_changes(jvm.threads.exits(clock::now()));
        }
    }
}

impl Sampler for TimerSampler {
    fn plan(&self) -> &SamplingPlan {
        &self.plan
    }

    fn has_inner_tids(&self) -> bool {
        true
    }

    fn start(&mut self, subject: Subject, inbox: &Inbox) -> Result<()> {
        self.subject = Some(subject);
        self.accept_connections(inbox);
        Ok(())
    }

    fn collect(&mut self, inbox: &Inbox) {
        self.wait_for_messages();
        let now = clock::now();
        self.read_messages(inbox);
        self.accept_connections(inbox);
        for jvm in &mut self.jvms {
            if now.since(jvm.scanned_at) >= jvm.pause {
                jvm.scan(inbox);
            }
        }
        let scans = self.jvms.iter().map(|jvm| jvm.scanned_at);
        inbox.set_complete_until(scans.fold(now, Time::min));
    }

    fn finish(&mut self, inbox: &Inbox) {
        self.read_messages(inbox);
        for mut jvm in self.jvms.drain(..) {
            jvm.sockets.clear();
            jvm.scan(inbox);
        }
    }
}

impl TimedJvm {
    fn scan(&mut self, inbox: &Inbox) {
        let now = clock::now();
        let cost = CpuTimer::start();
        inbox.add_changes(self.threads.changes(self.scanned_at, now));
        inbox.add_changes(self.mappings.changes(self.scanned_at));
        self.scanned_at = now;
        let settled_pause = (PAUSE_FACTOR * cost.used()).clamp(USUAL_PAUSE, LONGEST_PAUSE);
        self.pause = settled_pause.min(2 * self.pause);
    }
}

/// Takes the messages that wait in a socket, and says whether it is still open.
fn read_socket(socket: &OwnedFd, pid: Pid, buffer: &mut [u8], inbox: &Inbox) -> bool {
    loop {
        let size = match socket::recv(socket.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT) {
            Err(Errno::EAGAIN | Errno::EINTR) => return true,
            Ok(0) | Err(_) => return false,
            Ok(size) => size,
        };
        match TimerMessage::parse(&buffer[..size]) {
            Some(TimerMessage::Sample {
                sample,
                registers,
                stack,
            }) => {
                inbox.add_lost(sample.lost);
                inbox.add_sample(&sample_of(pid, sample, registers, stack));
            }
            Some(TimerMessage::Problem(text)) => {
                inbox.add_warning(format!("in JVM {pid}, {}", single_line(text)));
            }
            None => {}
        }
    }
}

fn sample_of<'a>(
    pid: Pid,
    sample: TimerSample,
    registers: &'a [u8],
    stack: &'a [u8],
) -> Sample<'a> {
    let registers = Registers {
        mask: Machine::HOST.sampled_register_mask(),
        values: registers,
    };
    Sample {
        metric: MetricId::from(0),
        task: Task {
            pid,
            tid: sample.tid,
        },
        time: sample.time,
        weight: sample.periods,
        user_ip: interrupted_address(Machine::HOST, registers),
        kernel_ip: None,
        kernel_chain: Chain::default(),
        user_chain: Chain::default(),
        is_unwound: false,
        copy: StackCopy {
            registers,
            bytes: stack,
            is_full: sample.is_full,
        },
    }
}
