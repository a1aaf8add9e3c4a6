//! The stubs that dispatch virtual and interface calls, which share blobs of one name.
//!
//! No table describes them. Each stub's code follows a `VtableStub`: a pointer to the next with the same
//! hash, the index of the method, the offsets of the stub's last jump and of its first load, and
//! whether it is for a virtual call. We take the nearest such header before an address, if it is sound.

use std::ops::Range;

use super::Heap;
use super::stub_list::NamedStub;
use crate::base::Address;
use crate::base::bytes::Cursor;
use crate::hotspot::memory::{Memory, WORD};
use crate::hotspot::stub_kind::{ITABLE_STUB, VTABLE_STUB};

const HEADER_SIZE: usize = 16;
const LONGEST_STUB: usize = 512;
/// A stub ends within this many bytes of the start of its last jump.
const LAST_JUMP_SIZE: usize = 8;

/// The stub that `address` lies in. `chunk` is the code of its blob.
pub fn vtable_stub_at(
    memory: &impl Memory,
    heaps: &[Heap],
    chunk: &Range<Address>,
    address: Address,
) -> Option<NamedStub> {
    let address = address.to_usize();
    let last_header = address.checked_sub(HEADER_SIZE)? / WORD * WORD;
    let headers = chunk
        .start
        .to_usize()
        .max(last_header.saturating_sub(LONGEST_STUB))..=last_header;
    headers.rev().step_by(WORD).find_map(|header| {
        let bytes = memory.array::<HEADER_SIZE>(header)?;
        let mut fields = Cursor::new(&bytes);
        let next = fields.u64()? as usize;
        let (_index, last_jump, first_load) = (
            fields.u16()?,
            usize::from(fields.u16()?),
            usize::from(fields.u16()?),
        );
        let name = *[ITABLE_STUB, VTABLE_STUB].get(usize::from(*fields.rest().first()?))?;

        let is_linked = next == 0 || heaps.iter().any(|heap| heap.committed.contains(&next));
        let start = header + HEADER_SIZE;
        let code = start..(start + last_jump + LAST_JUMP_SIZE).min(chunk.end.to_usize());
        let is_sound = is_linked && first_load < last_jump && last_jump < LONGEST_STUB;
        (is_sound && code.contains(&address)).then(|| NamedStub {
            name: name.to_owned(),
            code: Address::from_usize(code.start)..Address::from_usize(code.end),
        })
    })
}
