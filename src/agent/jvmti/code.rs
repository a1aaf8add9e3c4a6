//! Generated code as events describe it.

use std::ffi::c_void;
use std::ops::Range;

use super::{MethodId, sys};

/// The addresses that an event names. Nothing may be read there before `Hotspot::copy_code` has
/// checked them.
pub(super) fn claimed_range(address: *const c_void, size: i32) -> Range<u64> {
    let start = address.expose_provenance() as u64;
    start..start.saturating_add(size.max(0) as u64)
}

pub struct MethodLoad<'event> {
    pub method: MethodId,
    pub code: Range<u64>,
    scopes: &'event [sys::PCStackInfo],
    /// Each range's end and the method's own bytecode index. A replay on JDK 8 gives only these.
    locations: Vec<(u64, i32)>,
}

/// The frames that a range of compiled code stands for, innermost first.
#[derive(Clone, Copy)]
pub struct InlineScope<'event, Method = MethodId> {
    /// Where the range *ends*. For a call, this is the return address.
    pub end: u64,
    pub methods: &'event [Method],
    /// Negative on entry to a method.
    pub bcis: &'event [i32],
}

impl<'event> MethodLoad<'event> {
    /// # Safety
    /// `compile_info` must be that of a CompiledMethodLoad event of HotSpot, which lasts for
    /// `'event`.
    pub(super) unsafe fn new(
        method: MethodId,
        code: Range<u64>,
        map: &[sys::jvmtiAddrLocationMap],
        compile_info: *const c_void,
    ) -> Self {
        let mut scopes: &[sys::PCStackInfo] = &[];
        let mut next = compile_info.cast::<sys::jvmtiCompiledMethodLoadRecordHeader>();
        // SAFETY: each record starts with a header, whose kind tells the record's type.
        unsafe {
            while let Some(header) = next.as_ref() {
                if header.kind == sys::JVMTI_CMLR_INLINE_INFO {
                    let record = &*next.cast::<sys::jvmtiCompiledMethodLoadInlineRecord>();
                    scopes = slice(record.pcinfo, record.numpcs);
                }
                next = header.next;
            }
        }
        let locations = map.iter().take_while(|_| scopes.is_empty());
        let locations = locations
            .map(|entry| (entry.start_address.addr() as u64, entry.location as i32))
            .collect();
        Self {
            method,
            code,
            scopes,
            locations,
        }
    }

    /// In ascending order of address.
    pub fn scopes(&self) -> impl Iterator<Item = InlineScope<'_>> {
        let methods = std::slice::from_ref(&self.method);
        let outermost_only = self.locations.iter().map(|(end, bci)| InlineScope {
            end: *end,
            methods,
            bcis: std::slice::from_ref(bci),
        });
        outermost_only.chain(self.inline_scopes())
    }

    fn inline_scopes(&self) -> impl Iterator<Item = InlineScope<'_>> {
        // SAFETY: both arrays hold `numstackframes` items and last for the event. `MethodId` is
        // laid out as `jmethodID`.
        self.scopes.iter().map(|info| unsafe {
            InlineScope {
                end: info.pc.addr() as u64,
                methods: slice(info.methods.cast(), info.numstackframes),
                bcis: slice(info.bcis, info.numstackframes),
            }
        })
    }
}

/// # Safety
/// `items` must be null, or point to `count` items that last for `'a`.
pub(super) unsafe fn slice<'a, T>(items: *const T, count: i32) -> &'a [T] {
    if items.is_null() || count <= 0 {
        return &[];
    }
    // SAFETY: guaranteed by the caller.
    unsafe { std::slice::from_raw_parts(items, count as usize) }
}
