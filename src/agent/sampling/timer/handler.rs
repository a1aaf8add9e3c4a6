//! The signal handler, and what it may use.
//!
//! The handler can interrupt any code, so it allocates nothing, waits for no lock of the process and never reads
//! the stack itself. The kernel copies the stack into a socket, and answers a bad address with an
//! error.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{mem, ptr, thread};

use nix::errno::Errno;
use nix::sys::signal::SigSet;
use parking_lot::RwLock;

use super::balances::Balances;
use crate::agent::cpu_clocks::CpuClock;
use crate::agent::sampling::own_stack::{MOST_PIECES, MountedThread, OwnMemory, stack_depth};
use crate::formats::protocol::sampling::{REGISTER_COUNT, TimerSample};
use crate::sys::{clock, current_tid};

/// This many recordings can sample one JVM at a time.
const MOST_OUTLETS: usize = 8;

/// A signal's value is the number of its outlet, with this bit if its timer is on the clock of ticks.
const ON_TICKS: usize = MOST_OUTLETS.next_power_of_two();
/// For a deep copy, the bits from this one up are an address that the stack pointer must be below.
const DEPTH_UNIT: usize = 2 * ON_TICKS;

/// Programs take real-time signals from either end of their range, and the JDK takes one near the
/// top. So we keep this far from both.
const SIGNALS_LEFT_AT_EACH_END: c_int = 8;

/// Nobody ever waits for these locks. Taking and releasing one is then a single atomic operation
/// each, which a signal handler may do.
static OUTLETS: [RwLock<Option<Outlet>>; MOST_OUTLETS] =
    [const { RwLock::new(None) }; MOST_OUTLETS];

/// Where the samples of one recording go.
struct Outlet {
    sockets: Arc<[OwnedFd]>,
    stack_size: usize,
    /// The periods of the samples that have found no room, and have not been reported yet.
    lost: AtomicU64,
    balances: Arc<Balances>,
    /// The process's file `mem`, through which the handler follows references.
    memory: Option<OwnMemory>,
}

/// The place where the handler finds an outlet. Once the slot is dropped, no handler uses the
/// outlet.
pub struct OutletSlot(usize);

impl OutletSlot {
    pub fn claim(
        sockets: Arc<[OwnedFd]>,
        stack_size: u32,
        balances: Arc<Balances>,
    ) -> Result<Self, String> {
        // The first reading of the clock allocates, so it must not be a handler's.
        clock::now();
        for (number, slot) in OUTLETS.iter().enumerate() {
            if let Some(mut place) = slot.try_write()
                && place.is_none()
            {
                *place = Some(Outlet {
                    sockets,
                    stack_size: stack_size as usize,
                    lost: AtomicU64::new(0),
                    memory: OwnMemory::open().ok(),
                    balances,
                });
                return Ok(Self(number));
            }
        }
        Err(format!(
            "{MOST_OUTLETS} other recordings use the timer sampler. Wait until one has ended"
        ))
    }

    pub fn address(&self) -> OutletAddress {
        OutletAddress(self.0)
    }
}

/// What a timer needs to know of its outlet.
#[derive(Clone, Copy)]
pub struct OutletAddress(usize);

impl OutletAddress {
    /// The value with which a timer on this clock must signal.
    pub fn signal_value(self, clock: CpuClock) -> usize {
        match clock {
            CpuClock::Exact => self.0,
            CpuClock::Ticks => self.0 | ON_TICKS,
        }
    }

    /// The value with which a timer asks for a copy that stands for no time.
    pub fn deep_copy_value(self, highest_sp: usize) -> usize {
        highest_sp.saturating_add(DEPTH_UNIT) & !(DEPTH_UNIT - 1) | self.0
    }

    /// Tells the command of CPU time that no sample stands for.
    pub fn send_unsampled(self, periods: u64) {
        if periods > 0
            && let Some(slot) = OUTLETS[self.0].try_read()
            && let Some(outlet) = &*slot
        {
            let header = outlet.header(periods);
            let words = header.to_words();
            let sent = outlet.send_parts(&mut [part_of(&words)]);
            outlet.count_if_lost(sent, header);
        }
    }
}

impl Drop for OutletSlot {
    fn drop(&mut self) {
        loop {
            if let Some(mut place) = OUTLETS[self.0].try_write() {
                *place = None;
                return;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// A signal that has our handler. The handler stays for good, since a signal may still be on its
/// way when its timer is deleted, and would otherwise end the process.
#[derive(Clone, Copy)]
pub struct SampleSignal(c_int);

impl SampleSignal {
    pub fn install() -> Result<Self, String> {
        static INSTALLED: OnceLock<Option<SampleSignal>> = OnceLock::new();
        let installed = *INSTALLED.get_or_init(Self::take_unused);
        installed.ok_or_else(|| {
            "the application has left no real-time signal free. Use --sampler direct".to_owned()
        })
    }

    fn take_unused() -> Option<Self> {
        let mut candidates = libc::SIGRTMIN() + SIGNALS_LEFT_AT_EACH_END
            ..libc::SIGRTMAX() - SIGNALS_LEFT_AT_EACH_END;
        let signal = candidates.rfind(|&signal| handler_of(signal) == Some(libc::SIG_DFL))?;

        // SAFETY: the struct holds only numbers and an optional function, for which zero is valid.
        let mut action: libc::sigaction = unsafe { mem::zeroed() };
        action.sa_sigaction = our_handler();
        // Go's threads run on small stacks, and have a larger one for signals.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        // SAFETY: the handler has the signature that these flags call for, does only what a handler
        // may, and is in a library that is never unloaded.
        let result = unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
        (result == 0).then_some(Self(signal))
    }

    pub fn number(self) -> c_int {
        self.0
    }

    pub fn is_in(self, set: &SigSet) -> bool {
        // SAFETY: this only reads the set.
        unsafe { libc::sigismember(set.as_ref(), self.0) == 1 }
    }

    pub fn check_still_ours(self) -> Result<(), String> {
        if handler_of(self.0) == Some(our_handler()) {
            return Ok(());
        }
        Err(format!(
            "the application has taken signal {} from the timer sampler. Use --sampler direct",
            self.0
        ))
    }
}

fn our_handler() -> libc::sighandler_t {
    (on_signal as *const ()).expose_provenance()
}

fn handler_of(signal: c_int) -> Option<libc::sighandler_t> {
    // SAFETY: the struct holds only numbers and an optional function, for which zero is valid.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    // SAFETY: with no new action this only fills in `action`.
    let result = unsafe { libc::sigaction(signal, ptr::null(), &mut action) };
    (result == 0).then_some(action.sa_sigaction)
}

/// The start of a `siginfo_t` on 64-bit Linux, with the fields that a timer's signal has.
#[repr(C)]
struct TimerSiginfo {
    si_signo: c_int,
    si_errno: c_int,
    si_code: c_int,
    padding: c_int,
    si_timerid: c_int,
    /// How many more times the timer was due before the signal came.
    si_overrun: c_int,
    si_value: usize,
}

extern "C" fn on_signal(
    _signal: c_int,
    info: *const TimerSiginfo,
    context: *const libc::ucontext_t,
) {
    // SAFETY: the kernel passes a whole `siginfo_t`, and any bits are valid for these fields.
    let info = unsafe { &*info };
    if info.si_code != libc::SI_TIMER {
        return;
    }
    let place = OUTLETS.get(info.si_value % ON_TICKS);
    let Some(slot) = place.and_then(RwLock::try_read) else {
        return;
    };
    let Some(outlet) = &*slot else {
        return;
    };

    let interrupted_errno = Errno::last_raw();
    // SAFETY: the kernel passes the registers of the interrupted code, which last until we return.
    let interrupted = Interrupted::of(unsafe { &(*context).uc_mcontext });
    let due = 1 + u64::from(info.si_overrun.unsigned_abs());
    let periods = match info.si_value & !(DEPTH_UNIT - 1) {
        0 => Some(outlet.weigh(due, info.si_value & ON_TICKS != 0)).filter(|&periods| periods > 0),
        limit => (interrupted.sp < limit).then_some(0),
    };
    if let Some(periods) = periods {
        outlet.send_sample(&interrupted, periods);
    }
    Errno::set_raw(interrupted_errno);
}

/// The state of the code that the signal has interrupted.
struct Interrupted {
    /// In the order of `Machine::sampled_registers`.
    registers: [u64; REGISTER_COUNT],
    sp: usize,
}

impl Interrupted {
    #[cfg(target_arch = "x86_64")]
    fn of(context: &libc::mcontext_t) -> Self {
        use libc::{REG_R13, REG_RAX, REG_RBP, REG_RBX, REG_RIP, REG_RSP};
        let value_of = |register: c_int| context.gregs[register as usize] as u64;
        Self {
            registers: [REG_RAX, REG_RBX, REG_RBP, REG_RSP, REG_RIP, REG_R13].map(value_of),
            sp: value_of(REG_RSP) as usize,
        }
    }

    #[cfg(target_arch = "aarch64")]
    fn of(context: &libc::mcontext_t) -> Self {
        let general = &context.regs;
        Self {
            registers: [
                general[12],
                general[13],
                general[19],
                general[22],
                general[29],
                general[30],
                context.sp,
                context.pc,
            ],
            sp: context.sp as usize,
        }
    }
}

impl Outlet {
    /// How many periods a sample stands for, if its timer has been `due` that often.
    fn weigh(&self, due: u64, is_on_ticks: bool) -> u64 {
        if !is_on_ticks {
            self.balances.add_exact_sample(due);
            return due;
        }
        let age = CpuClock::Exact.time_of_thread(current_tid());
        age.map_or(due, |age| self.balances.weigh(age, due))
    }

    /// The header takes over the count of what has been lost so far.
    fn header(&self, periods: u64) -> TimerSample {
        TimerSample {
            tid: current_tid(),
            time: clock::now(),
            periods,
            lost: self.lost.swap(0, Ordering::Relaxed),
            is_full: false,
            mounted_size: 0,
        }
    }

    fn count_if_lost(&self, sent: nix::Result<()>, header: TimerSample) {
        if sent.is_err() {
            let periods = header.lost.saturating_add(header.periods);
            self.lost.fetch_add(periods, Ordering::Relaxed);
        }
    }

    fn send_sample(&self, interrupted: &Interrupted, periods: u64) {
        let mut sample = self.header(periods);
        let mounted = self
            .memory
            .as_ref()
            .map(|memory| MountedThread::find(memory, sample.tid));
        let mounted = mounted.unwrap_or_default();
        let (depth, room) = (
            stack_depth(interrupted.sp),
            self.stack_size.saturating_sub(mounted.size),
        );
        sample.is_full = depth > room;
        let mut result = self.send(sample, interrupted, &mounted, depth.min(room));
        if result == Err(Errno::EFAULT) {
            // The registers alone still tell where the time went.
            sample.is_full = false;
            result = self.send(sample, interrupted, &MountedThread::default(), 0);
        }
        self.count_if_lost(result, sample);
    }

    fn send(
        &self,
        sample: TimerSample,
        interrupted: &Interrupted,
        mounted: &MountedThread,
        stack_size: usize,
    ) -> nix::Result<()> {
        let header = TimerSample {
            mounted_size: mounted.size as u64,
            ..sample
        }
        .to_words();
        let registers = interrupted.registers.map(u64::to_le_bytes);
        let mut parts = [part_at(0, 0); 3 + 2 * MOST_PIECES];
        (parts[0], parts[1]) = (part_of(&header), part_of(&registers));
        let pieces = mounted.pieces();
        for (pair, (header, start, size)) in parts[2..].as_chunks_mut().0.iter_mut().zip(pieces) {
            *pair = [
                part_of(std::slice::from_ref(header)),
                part_at(*start, *size),
            ];
        }
        let last = 2 + 2 * pieces.len();
        parts[last] = part_at(interrupted.sp, stack_size);
        self.send_parts(&mut parts[..=last])
    }

    fn send_parts(&self, parts: &mut [libc::iovec]) -> nix::Result<()> {
        // SAFETY: the struct holds only numbers and pointers, for which zero is valid.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        message.msg_iov = parts.as_mut_ptr();
        message.msg_iovlen = parts.len();

        // SAFETY: this takes no arguments. It asks the kernel, or reads what that has left for the
        // thread, and takes no lock.
        let processor = unsafe { libc::sched_getcpu() }.unsigned_abs() as usize;
        let choice = processor.checked_rem(self.sockets.len());
        let socket = choice
            .and_then(|choice| self.sockets.get(choice))
            .ok_or(Errno::EBADF)?;
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // The C library's `sendmsg` would let a pending cancellation end the thread here.
        // SAFETY: only the kernel reads through the pointers, and it checks them.
        let result = unsafe {
            libc::syscall(
                libc::SYS_sendmsg,
                socket.as_raw_fd(),
                &raw const message,
                flags,
            )
        };
        Errno::result(result).map(drop)
    }
}

/// The kernel only reads through a part.
fn part_of(words: &[[u8; 8]]) -> libc::iovec {
    libc::iovec {
        iov_len: size_of_val(words),
        iov_base: words.as_ptr().cast_mut().cast(),
    }
}

fn part_at(address: usize, size: usize) -> libc::iovec {
    libc::iovec {
        iov_len: size,
        iov_base: ptr::without_provenance_mut(address),
    }
}
