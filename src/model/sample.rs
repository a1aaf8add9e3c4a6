//! A sample: one thread's stack at one moment. It borrows its bytes from the source's buffer.

use super::{MetricId, Task};
use crate::base::{Address, Time};
use crate::model::{NativeBlock, SpanContext, VirtualCopy};

/// How a sample's user chain was made, which tells how far it can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainKind {
    /// The kernel followed frame pointers, and may have gone astray.
    FramePointers,
    /// The kernel followed frame pointers until the chain had the most frames that it records.
    AtDepthLimit,
    /// The kernel deferred the chain until the thread left the kernel, and the recording lacks it.
    Missing,
    /// The time of the sample belongs to the process as a whole, so it has no stack.
    NotSampled,
    /// jitprof unwound the stack. Gaps are marked, and some entries are not addresses.
    Unwound,
}

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub metric: MetricId,
    pub task: Task,
    pub time: Time,
    /// The sample adds up the whole recording, as those of `perf record --off-cpu` do. Its time is
    /// then the recording's end.
    pub is_sum: bool,
    /// In the metric's unit.
    pub weight: u64,
    /// The instruction that was interrupted, if that was in user space.
    pub user_ip: Option<Address>,
    /// The same if it was in the kernel.
    pub kernel_ip: Option<Address>,
    pub kernel_chain: Chain<'a>,
    /// Empty if the user stack was copied instead.
    pub user_chain: Chain<'a>,
    pub chain_kind: ChainKind,
    pub copy: StackCopy<'a>,
    pub detail: SampleDetail<'a>,
    pub spans: SpanContext,
    /// What the thread has just allocated, until the stream has seen the sample. The registers are then
    /// those with which that call returns.
    pub block: Option<NativeBlock>,
}

impl Sample<'_> {
    /// A sample that has no stack yet.
    pub fn bare(metric: MetricId, task: Task, time: Time, weight: u64) -> Self {
        Self {
            metric,
            task,
            time,
            weight,
            user_ip: None,
            kernel_ip: None,
            kernel_chain: Chain::default(),
            user_chain: Chain::default(),
            chain_kind: ChainKind::FramePointers,
            is_sum: false,
            copy: StackCopy::default(),
            detail: SampleDetail::default(),
            spans: SpanContext::NONE,
            block: None,
        }
    }

    pub fn is_unwound(&self) -> bool {
        self.chain_kind == ChainKind::Unwound
    }

    /// Whether its user stack is a copy that is still to be unwound.
    pub fn has_stack_copy(&self) -> bool {
        self.user_chain.is_empty() && self.copy.registers.mask != 0
    }

    /// An address inside each kernel frame, leaf first.
    pub fn kernel_positions(&self) -> impl DoubleEndedIterator<Item = Address> {
        let mut chain = self.kernel_chain.iter();
        let leaf = chain.next().or(self.kernel_ip);
        // A return address may be the start of the next function.
        leaf.into_iter().chain(chain.map(|address| address - 1))
    }
}

/// The addresses of a call chain, leaf first, as little-endian words. All but the leaf are return
/// addresses.
#[derive(Clone, Copy, Default)]
pub struct Chain<'a>(pub &'a [u8]);

impl Chain<'_> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Address> + DoubleEndedIterator + Clone {
        let words = self.0.as_chunks().0.iter();
        words.map(|&word| Address(u64::from_le_bytes(word)))
    }

    pub fn len(&self) -> usize {
        self.0.len() / 8
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A thread's user-space registers and the top of its stack. Both are empty if the sample has none.
#[derive(Clone, Copy, Default)]
pub struct StackCopy<'a> {
    pub registers: Registers<'a>,
    /// The stack from the stack pointer up.
    pub bytes: &'a [u8],
    /// As much was copied as was asked for. Otherwise the copy stopped at the stack's end, or at a
    /// page that was not in memory.
    pub is_full: bool,
    /// The virtual thread that the thread was carrying.
    pub mounted: VirtualCopy<'a>,
}

/// A register, by its number in the kernel's `perf_regs.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub u8);

#[derive(Clone, Copy, Default)]
pub struct Registers<'a> {
    /// A bit for each register that is there.
    pub mask: u64,
    /// A little-endian word for each of those, in ascending order of number.
    pub values: &'a [u8],
}

impl Registers<'_> {
    pub fn get(&self, register: Register) -> Option<u64> {
        let bit = 1 << register.0;
        if self.mask & bit == 0 {
            return None;
        }
        let position = (self.mask & (bit - 1)).count_ones() as usize;
        let word = self.values.as_chunks().0.get(position)?;
        Some(u64::from_le_bytes(*word))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleDetail<'a> {
    /// A class or a thread's state, in UTF-8. It is empty for any other event. A class's holders may come before it.
    pub label: &'a [u8],
    /// How many objects or waits the sample stands for, in thousandths.
    pub thousandths: u64,
}

impl<'a> SampleDetail<'a> {
    pub fn new(label: &'a str, count: f64) -> Self {
        Self {
            label: &label.as_bytes()[..label.len().min(LONGEST_LABEL)],
            thousandths: (1000.0 * count).round() as u64,
        }
    }
}

/// A longer label is cut, so that its record has room for the stack.
const LONGEST_LABEL: usize = 4096;

/// Follows each holder in a label. No class or field can have it in its name.
pub const HOLDER_SEPARATOR: &str = ";";
