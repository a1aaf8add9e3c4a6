//! Counting samples by the instruction at which they were.

use rustc_hash::FxHashMap;

use crate::analysis::codemap::{CodeId, DumpMethod, Place};
use crate::analysis::unwind::{Site, Step};
use crate::model::{Sample, Unit};

/// A byte of generated code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct CodeSpot {
    pub code: CodeId,
    pub offset: u32,
}

/// What an instruction had called when a sample was taken.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Callee {
    Code(CodeId),
    Interpreted(DumpMethod),
    /// Native code, the kernel, or a gap.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Call {
    pub from: CodeSpot,
    pub callee: Callee,
}

#[derive(Default)]
pub(super) struct CallCount {
    pub samples: u64,
    /// The number of the last stack that had it, so that a recursive call counts once.
    last_stack: u64,
}

#[derive(Default)]
pub struct CodeHits {
    pub(super) samples: u64,
    /// The samples that have interrupted the code itself.
    pub(super) own: FxHashMap<CodeSpot, u64>,
    pub(super) interpreted: FxHashMap<DumpMethod, u64>,
    pub(super) calls: FxHashMap<Call, CallCount>,
    stacks: u64,
}

impl CodeHits {
    pub fn add(&mut self, sample: &Sample, unit: Unit, steps: &[Step]) {
        // A report counts such a sample once for each interval that it stands for.
        let samples = if unit == Unit::Samples {
            sample.weight.min(u32::MAX.into())
        } else {
            1
        };
        self.samples += samples;
        self.stacks += 1;

        let is_in_kernel = sample.kernel_positions().next().is_some();
        let mut callee = is_in_kernel.then_some(Callee::Other);
        for step in steps {
            let itself = match step.site {
                Site::At(Place::Code { id, offset }) => {
                    self.add_at(CodeSpot { code: id, offset }, callee, samples);
                    Callee::Code(id)
                }
                Site::Interpreted(at) => {
                    let method = DumpMethod {
                        dump: at.dump,
                        method: at.method,
                    };
                    if callee.is_none() {
                        *self.interpreted.entry(method).or_default() += samples;
                    }
                    Callee::Interpreted(method)
                }
                Site::At(_) | Site::Java(_) | Site::Cut(_) => Callee::Other,
            };
            callee = Some(itself);
        }
    }

    fn add_at(&mut self, spot: CodeSpot, callee: Option<Callee>, samples: u64) {
        let Some(callee) = callee else {
            *self.own.entry(spot).or_default() += samples;
            return;
        };
        let count = self.calls.entry(Call { from: spot, callee }).or_default();
        if count.last_stack != self.stacks {
            count.last_stack = self.stacks;
            count.samples += samples;
        }
    }

    pub(super) fn own_by_code(&self) -> FxHashMap<CodeId, u64> {
        let mut sums = FxHashMap::default();
        for (spot, samples) in &self.own {
            *sums.entry(spot.code).or_default() += samples;
        }
        sums
    }
}
