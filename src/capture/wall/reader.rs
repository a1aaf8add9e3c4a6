//! Reading a blocked thread through `/proc`, which sends no signal and stops nothing.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::base::Time;
use crate::base::{Address, Tid};
use crate::model::{BlockedThread, JavaFrameAnchor, JavaThreadLayout, Stall};
use crate::reader::SafepointLayout;
use crate::sys::clock;
use crate::sys::procfs::{self, BlockedCall};

/// How much we copy of a stack whose end we do not know. The JVM's own threads need little.
const BLIND_COPY_SIZE: usize = 32 << 10;

/// No thread's stack is larger, so a `JavaThread` that says so is not this thread's.
const LARGEST_STACK: u64 = 1 << 32;

/// A thread that wakes while we copy its stack gets this many more tries.
const RETRIES: usize = 12;

/// What one poll of a thread finds.
pub enum Reading {
    Running,
    Copied {
        thread: Box<BlockedThread>,
        /// The counts hold for as long as the thread's stack stays as it is.
        counts: Option<ScheduleCounts>,
        /// A moment at which the thread had this stack.
        time: Time,
    },
    /// The thread was blocked in this call, but woke before we had copied its stack.
    WokeEarly(BlockedCall),
    Gone,
}

/// How long and how often a thread has run. These change whenever it does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ScheduleCounts {
    /// On a processor, and waiting for one.
    pub time_running: Duration,
    /// How often the thread has come onto a processor.
    pub turns: u64,
}

/// What a `JavaThread` says.
struct JavaThreadState {
    stack_base: Address,
    is_on_monitor: bool,
    is_in_native: bool,
    anchor: JavaFrameAnchor,
}

pub struct ThreadReader {
    process: String,
    /// The process's folder `task`.
    tasks: File,
    memory: File,
    stack_size: usize,
    pub safepoints: SafepointLayout,
}

impl ThreadReader {
    pub fn open(process: &str, stack_size: usize) -> io::Result<Self> {
        // The kernel checks our rights only when this file is read.
        procfs::read(process, "syscall")?;
        Ok(Self {
            process: process.to_owned(),
            tasks: File::open(procfs::path(process, "task"))?,
            memory: File::open(procfs::path(process, "mem"))?,
            stack_size,
            safepoints: SafepointLayout::default(),
        })
    }

    pub fn stall(&self) -> Option<Stall> {
        self.safepoints.stall(&self.memory)
    }

    /// Whether a signal, a debugger or a frozen control group holds the thread, outside any system call.
    fn is_held(&self, tid: Tid) -> bool {
        matches!(
            procfs::state(format_args!("{}/task/{tid}", self.process)),
            Some('T' | 't' | 'S')
        )
    }

    pub fn threads(&self) -> Vec<Tid> {
        procfs::thread_ids(&self.process)
    }

    /// `None` once the thread is gone. This function runs thousands of times a second, so it makes
    /// the fewest system calls that it can.
    fn read_line(&self, tid: Tid, file: &str) -> Option<String> {
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
        let opened = openat(&self.tasks, &*format!("{tid}/{file}"), flags, Mode::empty()).ok()?;
        let mut line = [0; 256];
        let size = File::from(opened).read(&mut line).ok()?;
        Some(str::from_utf8(&line[..size]).ok()?.to_owned())
    }

    /// A kernel without `CONFIG_SCHED_INFO` has none.
    pub fn has_schedule_counts(&self) -> bool {
        !procfs::read(&self.process, "schedstat")
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// `None` if the thread is gone, or the kernel keeps no such counts.
    pub fn schedule_counts(&self, tid: Tid) -> Option<ScheduleCounts> {
        let line = self.read_line(tid, "schedstat")?;
        let mut numbers = line.split_ascii_whitespace().map(|word| word.parse().ok());
        let (on_processor, in_queue, turns) =
            (numbers.next()??, numbers.next()??, numbers.next()??);
        let time_running = Duration::from_nanos(on_processor) + Duration::from_nanos(in_queue);
        let counts = ScheduleCounts {
            time_running,
            turns,
        };
        (counts.turns > 0).then_some(counts)
    }

    /// `counts` must have been read just before.
    pub fn read(
        &self,
        tid: Tid,
        counts: Option<ScheduleCounts>,
        java_thread: Option<(Address, JavaThreadLayout)>,
    ) -> Reading {
        let Some(line) = self.read_line(tid, "syscall") else {
            return Reading::Gone;
        };
        let Some(call) =
            BlockedCall::parse(&line).filter(|call| !(call.is_page_fault && self.is_held(tid)))
        else {
            return Reading::Running;
        };
        let (time, thread) = (clock::now(), Box::new(self.copy_blocked(call, java_thread)));
        let has_stayed = match counts {
            Some(_) => self.schedule_counts(tid) == counts,
            None => self.read_line(tid, "syscall") == Some(line),
        };
        if has_stayed {
            Reading::Copied {
                thread,
                counts,
                time,
            }
        } else {
            Reading::WokeEarly(call)
        }
    }

    /// Tries to catch a thread in `call` once more. One that has just left a brief wait is likely
    /// to come back to it, and our own code and data are now in the processor's caches.
    pub fn read_again(
        &self,
        tid: Tid,
        call: BlockedCall,
        java_thread: Option<(Address, JavaThreadLayout)>,
    ) -> Reading {
        (0..RETRIES)
            .map(|_| self.read(tid, self.schedule_counts(tid), java_thread))
            .find(|reading| matches!(reading, Reading::Copied { thread, .. } if thread.call() == call))
            .unwrap_or(Reading::WokeEarly(call))
    }

    fn copy_blocked(
        &self,
        call: BlockedCall,
        java_thread: Option<(Address, JavaThreadLayout)>,
    ) -> BlockedThread {
        let sp = call.stack_pointer;
        let stall = java_thread.and_then(|_| self.stall());
        let state =
            java_thread.and_then(|(address, layout)| self.read_java_thread(address, layout));
        let state = state.filter(|state| state.stack_base.offset_from(sp) < LARGEST_STACK);
        let depth = state
            .as_ref()
            .map(|state| state.stack_base.offset_from(sp) as usize);
        let wanted = depth.unwrap_or(BLIND_COPY_SIZE).min(self.stack_size);
        let mut stack = vec![0; wanted];
        let copied = self.memory.read_at(&mut stack, sp.0).unwrap_or(0);
        stack.truncate(copied);

        let carried = java_thread
            .filter(|_| state.is_some())
            .and_then(|(address, layout)| {
                Some(layout.continuations?.copy(&self.memory, address.to_usize()))
            });
        BlockedThread {
            sp,
            pc: call.instruction_pointer,
            is_page_fault: call.is_page_fault,
            is_in_native: state.as_ref().is_some_and(|state| state.is_in_native),
            stall,
            mounted: carried.unwrap_or_default(),
            is_on_monitor: state.as_ref().is_some_and(|state| state.is_on_monitor),
            anchor: state
                .filter(|state| (sp..state.stack_base).contains(&state.anchor.sp))
                .map(|state| state.anchor),
            runs_no_java: false,
            is_full: copied == wanted && depth != Some(wanted),
            stack,
        }
    }

    fn read_java_thread(
        &self,
        address: Address,
        layout: JavaThreadLayout,
    ) -> Option<JavaThreadState> {
        let offsets = [
            layout.stack_base,
            layout.current_pending_monitor,
            layout.last_java_sp,
            layout.last_java_pc,
            layout.last_java_fp,
            layout.thread_state,
        ];
        let mut bytes = vec![0; usize::from(offsets.into_iter().max()?) + size_of::<u64>()];
        self.memory.read_exact_at(&mut bytes, address.0).ok()?;
        let word_at = |offset: u16| {
            Some(Address(u64::from_ne_bytes(
                *bytes[offset.into()..].first_chunk()?,
            )))
        };
        Some(JavaThreadState {
            stack_base: word_at(layout.stack_base)?,
            is_on_monitor: word_at(layout.current_pending_monitor)? != Address::NULL,
            is_in_native: word_at(layout.thread_state)?.0 as i32 == layout.in_native,
            anchor: JavaFrameAnchor {
                sp: word_at(layout.last_java_sp)?,
                pc: word_at(layout.last_java_pc)?,
                fp: word_at(layout.last_java_fp)?,
            },
        })
    }
}
