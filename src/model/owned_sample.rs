//! A sample that outlives the buffer which it was read from.

use super::{Chain, MetricId, Sample, Task};
use crate::base::Time;
use crate::model::VirtualCopy;

/// A sample that owns its bytes.
pub struct OwnedSample {
    /// The sample with empty slices, whose contents are in `bytes`.
    fields: Sample<'static>,
    /// The kernel's chain, the user chain, the registers, the label, the virtual thread and the stack, in this order.
    bytes: Vec<u8>,
    kernel_chain_size: usize,
    user_chain_size: usize,
    registers_size: usize,
    label_size: usize,
    mounted_size: usize,
}

impl OwnedSample {
    pub fn task(&self) -> Task {
        self.fields.task
    }

    pub fn metric_mut(&mut self) -> &mut MetricId {
        &mut self.fields.metric
    }

    pub fn has_block(&self) -> bool {
        self.fields.block.is_some()
    }

    pub fn time(&self) -> Time {
        self.fields.time
    }

    pub fn new(sample: &Sample) -> Self {
        let copy = sample.copy;
        let parts = [
            sample.kernel_chain.0,
            sample.user_chain.0,
            copy.registers.values,
            sample.detail.label,
            copy.mounted.0,
            copy.bytes,
        ];
        let mut fields = Sample {
            user_ip: sample.user_ip,
            kernel_ip: sample.kernel_ip,
            chain_kind: sample.chain_kind,
            block: sample.block,
            ..Sample::bare(sample.metric, sample.task, sample.time, sample.weight)
        };
        fields.detail.thousandths = sample.detail.thousandths;
        fields.copy.registers.mask = copy.registers.mask;
        fields.copy.is_full = copy.is_full;
        Self {
            fields,
            bytes: parts.concat(),
            kernel_chain_size: sample.kernel_chain.0.len(),
            user_chain_size: sample.user_chain.0.len(),
            registers_size: copy.registers.values.len(),
            label_size: sample.detail.label.len(),
            mounted_size: copy.mounted.0.len(),
        }
    }

    pub fn sample(&self) -> Sample<'_> {
        let (kernel_chain, rest) = self.bytes.split_at(self.kernel_chain_size);
        let (user_chain, rest) = rest.split_at(self.user_chain_size);
        let (registers, rest) = rest.split_at(self.registers_size);
        let (label, rest) = rest.split_at(self.label_size);
        let (mounted, stack) = rest.split_at(self.mounted_size);
        let mut sample = self.fields;
        sample.kernel_chain = Chain(kernel_chain);
        sample.user_chain = Chain(user_chain);
        sample.copy.registers.values = registers;
        sample.copy.bytes = stack;
        sample.copy.mounted = VirtualCopy(mounted);
        sample.detail.label = label;
        sample
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }
}
