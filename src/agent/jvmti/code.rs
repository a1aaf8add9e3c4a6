//! Generated code as events describe that code.

use std::ffi::c_void;
use std::ops::Range;
use std::slice;

use super::foreign::borrow_array;
use super::{JMethodId, sys};
use crate::base::Address;

/// The addresses that an event names. Nothing may be read there before `Hotspot::copy_code` has
/// checked them.
pub(super) fn claimed_range(address: *const c_void, size: i32) -> Range<Address> {
    let start = Address::from_usize(address.expose_provenance());
    start..start.saturating_add(size.max(0) as u64)
}

/// The frames that a range of compiled code stands for, innermost first.
#[derive(Clone, Copy)]
pub struct InlineScope<'event, Id = JMethodId> {
    /// Where the range *ends*. For a call, this is the return address.
    pub end: Address,
    pub methods: &'event [Id],
    /// The bytecode index in each method. It is negative on entry to the method.
    pub bcis: &'event [i32],
}

/// What a CompiledMethodLoad event says.
pub struct MethodLoad<'event> {
    pub method: JMethodId,
    pub code: Range<Address>,
    inline_info: &'event [sys::PCStackInfo],
    /// The end and the bytecode index of each range of the method itself. These ranges stand in where
    /// the event has no inline info, as in a replay on JDK 8.
    outermost_scopes: Vec<(Address, i32)>,
}

impl MethodLoad<'_> {
    /// # Safety
    /// `compile_info` must be that of a CompiledMethodLoad event of HotSpot, and the result must
    /// not outlive the event.
    pub(super) unsafe fn new(
        method: JMethodId,
        code: Range<Address>,
        map: &[sys::jvmtiAddrLocationMap],
        compile_info: *const c_void,
    ) -> Self {
        // SAFETY: the caller guarantees it.
        let inline_info = unsafe { find_inline_info(compile_info) };
        let mut outermost_scopes = Vec::new();
        if inline_info.is_empty() {
            outermost_scopes.extend(map.iter().map(|entry| {
                let end = Address::from_usize(entry.start_address.addr());
                (end, entry.location as i32)
            }));
        }
        Self {
            method,
            code,
            inline_info,
            outermost_scopes,
        }
    }

    /// The scopes come in ascending order of address.
    pub fn scopes(&self) -> impl Iterator<Item = InlineScope<'_>> {
        // At least one of the two lists is empty.
        let without_inlining = self.outermost_scopes.iter().map(|(end, bci)| InlineScope {
            end: *end,
            methods: slice::from_ref(&self.method),
            bcis: slice::from_ref(bci),
        });
        let with_inlining = self.inline_info.iter().map(|info| InlineScope {
            end: Address::from_usize(info.pc.addr()),
            // SAFETY: the array holds `numstackframes` ids and lasts for the event. `JMethodId` is
            // laid out as `jmethodID`.
            methods: unsafe { borrow_array(info.methods.cast(), info.numstackframes) },
            // SAFETY: this array is as long, and lasts for the event too.
            bcis: unsafe { borrow_array(info.bcis, info.numstackframes) },
        });
        without_inlining.chain(with_inlining)
    }
}

/// # Safety
/// `compile_info` must be that of a CompiledMethodLoad event of HotSpot, which lasts for `'event`.
unsafe fn find_inline_info<'event>(compile_info: *const c_void) -> &'event [sys::PCStackInfo] {
    let mut inline_info: &[sys::PCStackInfo] = &[];
    let mut record = compile_info.cast::<sys::jvmtiCompiledMethodLoadRecordHeader>();
    // SAFETY: the list ends with null, and each record in it starts with a header.
    while let Some(header) = unsafe { record.as_ref() } {
        if header.kind == sys::JVMTI_CMLR_INLINE_INFO {
            // SAFETY: the header's kind tells the record's type.
            let inline = unsafe { &*record.cast::<sys::jvmtiCompiledMethodLoadInlineRecord>() };
            // SAFETY: the array holds `numpcs` items and lasts for the event.
            inline_info = unsafe { borrow_array(inline.pcinfo, inline.numpcs) };
        }
        record = header.next;
    }
    inline_info
}
