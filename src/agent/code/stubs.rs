//! Recording stubs, which are all generated code that is not a Java method.

use crate::reader::is_scratch_buffer;
use std::ops::Range;

use super::state::CodeState;
use crate::agent::sink::CodeTimes;
use crate::base::{Address, Time};
use crate::jitdump::Function;

/// A stub, or a container of stubs, as a replay or a walk lists it.
pub struct ListedBlob {
    pub name: String,
    pub code: Range<Address>,
}

impl ListedBlob {
    /// Whether the blob is a buffer in which code is assembled but never runs. Such buffers are
    /// freed without an event, so a record for one would keep its successors from being dated back.
    pub fn is_scratch(&self) -> bool {
        is_scratch_buffer(&self.name)
    }
}

/// Records a stub that has come as an event of its own.
pub fn record_reported_stub(state: &CodeState, name: &str, code: &Range<Address>) {
    let hotspot = &state.context.hotspot;
    let mut bytes = Vec::new();
    if hotspot.copy_code(code, &mut bytes).is_none() {
        return;
    }
    let function = Function::new(without_address(name), code.start.0, &bytes);
    let header = hotspot.stub_header(code);
    state.record(|recorder, times| {
        recorder.add_stub(function, header, times);
    });
}

/// Records those of `blobs` that are new. They were not there yet at the time `not_before`.
pub fn record_listed_blobs(state: &CodeState, mut blobs: Vec<ListedBlob>, not_before: Time) {
    // Most blobs have had an event of their own.
    state.session.ask_recorder(|recorder| {
        blobs.retain(|blob| !recorder.knows_stub(&blob.code) && !blob.is_scratch());
    });
    // Sorting by size puts stubs before the containers that hold them.
    blobs.sort_by_key(|blob| blob.code.end.offset_from(blob.code.start));

    let hotspot = &state.context.hotspot;
    let mut bytes = Vec::new();
    for ListedBlob { name, code } in &blobs {
        if hotspot.copy_code(code, &mut bytes).is_none() {
            // The stub is unfinished, and its own event follows.
            continue;
        }
        let function = Function::new(without_address(name), code.start.0, &bytes);
        let header = hotspot.stub_header(code);
        state.record(|recorder, times| {
            let times = CodeTimes {
                not_before,
                ..times
            };
            recorder.add_listed_blob(function, header, times);
        });
    }
}

/// The JVM ends an adapter's name with its address, which differs from run to run.
fn without_address(name: &str) -> &str {
    name.split_once("@0x").map_or(name, |(name, _)| name)
}
