//! Call chains that the kernel has made by following frame pointers.

use super::process::{CALL, FakeProcess, JVM_FUNCTION, NOP, frame_of};
use crate::base::Time;
use crate::dev::fakes;
use crate::model::{Chain, ChainKind, Sample};

const IN_JVM: u64 = JVM_FUNCTION + CALL.len() as u64;

/// `callers` follow a leaf in a compiled method. The result has the outermost frame first.
fn stack_of(callers: &[u64], chain_kind: ChainKind) -> String {
    let mut process = FakeProcess::new();
    let leaf = process.define_compiled("leaf", &[NOP; 4], frame_of(16));
    let bytes: Vec<u8> = [leaf]
        .iter()
        .chain(callers)
        .flat_map(|address| address.to_le_bytes())
        .collect();
    let sample = Sample {
        user_chain: Chain(&bytes),
        chain_kind,
        ..fakes::sample_at(Time(1))
    };
    process.resolve(&sample).join(" > ")
}

#[test]
fn a_chain_ends_where_it_leaves_mapped_code() {
    assert_eq!(
        stack_of(&[IN_JVM], ChainKind::FramePointers),
        "libjvm > leaf"
    );
    assert_eq!(
        stack_of(&[8, IN_JVM], ChainKind::FramePointers),
        "[Broken] > leaf"
    );
}

#[test]
fn a_chain_of_the_greatest_length_is_marked() {
    assert_eq!(
        stack_of(&[IN_JVM, IN_JVM], ChainKind::AtDepthLimit),
        "[TooDeep] > libjvm > libjvm > leaf"
    );
}

#[test]
fn a_stray_word_that_looks_like_one_of_our_codes_is_no_frame() {
    let too_deep = 0x4b01 << 48;
    assert_eq!(
        stack_of(&[too_deep], ChainKind::FramePointers),
        "[Broken] > leaf"
    );
}
