//! Choosing the calls that are sampled, and logging them. All of this runs in hooks, apart from the set-up.
//!
//! Each call is sampled with a probability of its size over the interval, whatever came before it. It then weighs
//! its size over that probability. So the interval may change at any time, and the weights stay true.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::errno::Errno;
use parking_lot::RwLock;

use super::followed::FOLLOWED;
use super::log::{BUFFER_SIZE, Log};
use crate::agent::sampling::own_stack::{MountedThread, OwnMemory, stack_depth};
use crate::base::{Address, Time};
use crate::formats::protocol::sampling::{NativeAllocation, NativeEvent, NativeMemoryConfig};
use crate::hotspot::memory::Memory;
use crate::model::{NativeBlock, NativeCall, NativeRelease};
use crate::sys::{clock, current_tid};

/// Past this many followed blocks, the interval doubles with each `BLOCKS_PER_DOUBLING` more.
const MOST_BLOCKS_AT_FULL_RATE: f64 = 32_768.0;
const BLOCKS_PER_DOUBLING: f64 = 2048.0;
/// The same for the bytes that wait in the log. Half of it stays for frees, which must not be lost.
const MOST_BYTES_AT_FULL_RATE: f64 = (BUFFER_SIZE / 4) as f64;
const BYTES_PER_DOUBLING: f64 = MOST_BYTES_AT_FULL_RATE / 10.0;
/// The same for a place that has used up one second's samples in advance. The last doublings of a burst hold most of its
/// bytes, so this number sets the error of their sum: about 6%.
const SAMPLES_PER_DOUBLING: f64 = 100.0;
/// All places together may have the rate of this many.
const BUSY_PLACES: u32 = 3;
const PLACE_BITS: u32 = 6;
const GENERATOR_BITS: u32 = 8;

/// The chance of each byte, out of 2^64. It is 0 while nothing is recorded.
static CHANCE_PER_BYTE: AtomicU64 = AtomicU64::new(0);
/// Nobody ever waits for this lock.
pub static SAMPLER: RwLock<Option<Sampler>> = RwLock::new(None);
pub static JAVA_HEAP: OnceLock<JavaHeap> = OnceLock::new();

pub struct JavaHeap {
    pub reserved: Range<usize>,
    /// Where `libjvm.so` lies.
    pub jvm: Range<usize>,
}

/// The state of a random number generator, on a cache line of its own. Threads that share one may draw the
/// same number, which favours no call as long as each call draws only once.
#[repr(align(64))]
struct Generator(AtomicU64);

static GENERATORS: [Generator; 1 << GENERATOR_BITS] = [const { Generator(AtomicU64::new(0)) }; _];

pub struct Sampler {
    pub log: Log,
    memory: OwnMemory,
    largest_copy: usize,
    follows_blocks: AtomicBool,
    /// Samples a second for each place, or 0 for any number.
    highest_rate: AtomicU32,
    /// The samples that each place, and all together, have taken ahead of their rates. A place is a caller with
    /// a class of sizes.
    advances: [AtomicU32; 1 << PLACE_BITS],
    total_advance: AtomicU32,
}

/// The registers with which the call returns.
pub struct Caller {
    pub pc: usize,
    pub sp: usize,
    pub fp: usize,
}

#[inline(always)]
fn top_bits(value: usize, count: u32) -> usize {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - count)
}

/// The stack pointer picks the generator, so that threads seldom share one.
#[inline(always)]
fn random(sp: usize) -> u64 {
    let Generator(state) = &GENERATORS[top_bits(sp >> 18, GENERATOR_BITS)];
    let next = state.load(Relaxed).wrapping_add(0x9e37_79b9_7f4a_7c15);
    state.store(next, Relaxed);
    let seeded = next ^ std::ptr::from_ref(state).addr() as u64;
    let product = u128::from(seeded) * u128::from(seeded ^ 0xd6e8_feb8_6659_fd93);
    (product >> 64) as u64 ^ product as u64
}

/// The call's random number, if that would have it sampled at the configured interval.
#[inline(always)]
pub fn draw(size: u64, sp: usize) -> Option<u64> {
    Some(random(sp)).filter(|&drawn| drawn < size.saturating_mul(CHANCE_PER_BYTE.load(Relaxed)))
}

/// ZGC has no reserved range, and maps its heap from a file in memory.
pub fn is_java_heap(address: usize, flags: i32, caller: usize) -> bool {
    const OF_ZGC: i32 = libc::MAP_SHARED | libc::MAP_FIXED;
    JAVA_HEAP.get().is_some_and(|heap| {
        heap.reserved.contains(&address) || (flags & OF_ZGC == OF_ZGC && heap.jvm.contains(&caller))
    })
}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) {
    let errno = Errno::last_raw();
    work();
    Errno::set_raw(errno);
}

/// `drawn` is the result of [`draw`].
#[cold]
pub fn sample(caller: &Caller, block: NativeBlock, drawn: u64) {
    if let Some(sampler) = SAMPLER.try_read().as_deref().and_then(Option::as_ref) {
        keeping_errno(|| sampler.sample(caller, block, drawn));
    }
}

#[cold]
pub fn log_release(time: Time, release: NativeRelease) {
    if let Some(sampler) = SAMPLER.try_read().as_deref().and_then(Option::as_ref)
        && sampler.follows_blocks.load(Relaxed)
    {
        sampler
            .log
            .append(0, |_| (0, NativeEvent::Release(time, release)));
    }
}

pub fn stop_sampling() {
    CHANCE_PER_BYTE.store(0, Relaxed);
}

impl Sampler {
    pub fn new(largest_copy: usize) -> std::io::Result<Self> {
        // The first reading of the clock allocates, so it must not be a hook's.
        clock::now();
        Ok(Self {
            log: Log::new()?,
            memory: OwnMemory::open()?,
            largest_copy,
            follows_blocks: AtomicBool::new(false),
            highest_rate: AtomicU32::new(0),
            advances: [const { AtomicU32::new(0) }; _],
            total_advance: AtomicU32::new(0),
        })
    }

    /// Samples finely enough for each of these recordings.
    pub fn configure(&self, configs: impl Iterator<Item = NativeMemoryConfig> + Clone) {
        let interval = configs.clone().map(|config| config.interval).min();
        let rate = configs
            .clone()
            .try_fold(0, |rate, config| Some(config.highest_rate?.max(rate)));
        self.highest_rate.store(rate.unwrap_or(0), Relaxed);
        self.follows_blocks.store(
            configs.into_iter().any(|config| config.follows_blocks),
            Relaxed,
        );
        let chance = interval.and_then(|interval| u64::MAX.checked_div(interval.into()));
        CHANCE_PER_BYTE.store(chance.unwrap_or(0), Relaxed);
    }

    /// Gives the places the samples that they have earned in this time.
    pub fn pass_time(&self, elapsed: Duration) {
        let earned =
            (f64::from(self.highest_rate.load(Relaxed)) * elapsed.as_secs_f64()).round() as u32;
        let of_places = self.advances.iter().map(|advance| (advance, earned));
        for (advance, earned) in
            of_places.chain([(&self.total_advance, earned.saturating_mul(BUSY_PLACES))])
        {
            advance.fetch_sub(advance.load(Relaxed).min(earned), Relaxed);
        }
    }

    /// By how much the interval is longer than configured, to bound the cost of samples and their memory.
    fn thinning(&self, advance: &AtomicU32) -> f64 {
        let past = |amount: f64, limit: f64, step: f64| ((amount - limit) / step).max(0.0);
        let rate = f64::from(self.highest_rate.load(Relaxed));
        let for_rate = |advance: &AtomicU32, places: u32| {
            let per_place = f64::from(advance.load(Relaxed)) / f64::from(places);
            past(per_place, rate, SAMPLES_PER_DOUBLING)
        };
        let mut doublings = past(
            FOLLOWED.count() as f64,
            MOST_BLOCKS_AT_FULL_RATE,
            BLOCKS_PER_DOUBLING,
        ) + past(
            self.log.used() as f64,
            MOST_BYTES_AT_FULL_RATE,
            BYTES_PER_DOUBLING,
        );
        if rate > 0.0 {
            doublings += for_rate(advance, 1) + for_rate(&self.total_advance, BUSY_PLACES);
        }
        // This is near a power of two, for which the agent would need the C library's `libm`.
        (1_u64 << (doublings as u32).min(40)) as f64
            * (1.0 + doublings - f64::from(doublings as u32))
    }

    fn sample(&self, caller: &Caller, mut block: NativeBlock, drawn: u64) {
        let Some(interval) = u64::MAX.checked_div(CHANCE_PER_BYTE.load(Relaxed)) else {
            return;
        };
        let place = caller
            .pc
            .wrapping_add((block.size.leading_zeros() as usize) << 48);
        let advance = &self.advances[top_bits(place, PLACE_BITS)];
        let weight = block
            .size
            .max((interval as f64 * self.thinning(advance)) as u64);
        if (u128::from(drawn) * u128::from(weight)) >> 64 >= u128::from(block.size) {
            return;
        }
        block.is_followed = self.follows_blocks.load(Relaxed);
        if block.is_followed
            && block.call != NativeCall::Mmap
            && !FOLLOWED.insert(block.address.to_usize())
        {
            return;
        }
        if self.highest_rate.load(Relaxed) > 0 {
            advance.fetch_add(1, Relaxed);
            self.total_advance.fetch_add(1, Relaxed);
        }
        self.log_allocation(caller, block, weight);
    }

    fn log_allocation(&self, caller: &Caller, block: NativeBlock, weight: u64) {
        let (tid, time) = (current_tid(), clock::now());
        let mounted = MountedThread::find(&self.memory, tid);
        let depth = stack_depth(caller.sp);
        let room = if self.log.used() < BUFFER_SIZE / 2 {
            self.largest_copy
        } else {
            0
        };
        let size = mounted.size.saturating_add(depth).min(room).max(1);
        self.log.append(size, |copy| {
            let mounted_size = self
                .copy_pieces(&mounted, copy)
                .map_or(0, |()| mounted.size);
            let stack = copy.get_mut(mounted_size..).unwrap_or_default();
            let copied = self.memory.read(caller.sp, stack);
            let [pc, sp, fp] = [caller.pc, caller.sp, caller.fp].map(|word| Address(word as u64));
            let allocation = NativeAllocation {
                tid,
                time,
                block,
                weight,
                pc,
                sp,
                fp,
                mounted_size: mounted_size as u32,
                is_full: copied == stack.len() && depth > copied,
            };
            (mounted_size + copied, NativeEvent::Allocation(allocation))
        });
    }

    fn copy_pieces(&self, mounted: &MountedThread, mut room: &mut [u8]) -> Option<()> {
        for &(header, address, size) in mounted.pieces() {
            room.split_off_mut(..header.len())?.copy_from_slice(&header);
            self.memory.copy(address, room.split_off_mut(..size)?)?;
        }
        Some(())
    }
}
