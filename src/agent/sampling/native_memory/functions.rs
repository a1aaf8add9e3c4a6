//! The functions that are hooked, and what their arguments mean.

use std::ffi::CStr;

use crate::model::NativeCall::{self, AlignedAlloc, Calloc, Malloc, New};
use Shape::{Allocate, Free, Lookup, Map, Reallocate, Remap, Unmap};
use Size::{Argument, Product};

pub struct Function {
    pub name: &'static CStr,
    pub shape: Shape,
    /// Unless another allocator has replaced it, it is built on `malloc`, `realloc` or `free`.
    pub is_wrapper_in_libc: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Allocate(NativeCall, Size),
    /// The first argument is the old block.
    Reallocate(Size),
    /// The first argument is the block.
    Free,
    Map,
    Remap,
    Unmap,
    /// The JVM looks up a symbol right after it has loaded a library, before it calls anything there.
    Lookup,
}

/// Where the size of the new block is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Argument(usize),
    /// Of this argument and the next.
    Product(usize),
    /// The third argument. The function returns a status, and the first argument points to the block's address.
    OfPosixMemalign,
}

const fn basic(name: &'static CStr, shape: Shape) -> Function {
    Function {
        name,
        shape,
        is_wrapper_in_libc: false,
    }
}

const fn wrapper(name: &'static CStr, shape: Shape) -> Function {
    Function {
        name,
        shape,
        is_wrapper_in_libc: true,
    }
}

const NEW: Shape = Allocate(New, Argument(0));

pub const FUNCTIONS: [Function; 38] = [
    basic(c"malloc", Allocate(Malloc, Argument(0))),
    basic(c"calloc", Allocate(Calloc, Product(0))),
    basic(c"aligned_alloc", Allocate(AlignedAlloc, Argument(1))),
    basic(c"memalign", Allocate(AlignedAlloc, Argument(1))),
    basic(c"valloc", Allocate(AlignedAlloc, Argument(0))),
    basic(
        c"posix_memalign",
        Allocate(AlignedAlloc, Size::OfPosixMemalign),
    ),
    basic(c"realloc", Reallocate(Argument(1))),
    basic(c"free", Free),
    basic(c"mmap", Map),
    basic(c"mmap64", Map),
    basic(c"mremap", Remap),
    basic(c"munmap", Unmap),
    basic(c"dlsym", Lookup),
    wrapper(c"reallocarray", Reallocate(Product(1))),
    wrapper(c"free_sized", Free),
    wrapper(c"free_aligned_sized", Free),
    wrapper(c"dallocx", Free),
    wrapper(c"sdallocx", Free),
    // C++'s operators `new` and `delete`: for one object or an array, and with a size, an alignment or `nothrow`.
    wrapper(c"_Znwm", NEW),
    wrapper(c"_ZnwmRKSt9nothrow_t", NEW),
    wrapper(c"_ZnwmSt11align_val_t", NEW),
    wrapper(c"_ZnwmSt11align_val_tRKSt9nothrow_t", NEW),
    wrapper(c"_Znam", NEW),
    wrapper(c"_ZnamRKSt9nothrow_t", NEW),
    wrapper(c"_ZnamSt11align_val_t", NEW),
    wrapper(c"_ZnamSt11align_val_tRKSt9nothrow_t", NEW),
    wrapper(c"_ZdlPv", Free),
    wrapper(c"_ZdlPvm", Free),
    wrapper(c"_ZdlPvRKSt9nothrow_t", Free),
    wrapper(c"_ZdlPvSt11align_val_t", Free),
    wrapper(c"_ZdlPvmSt11align_val_t", Free),
    wrapper(c"_ZdlPvSt11align_val_tRKSt9nothrow_t", Free),
    wrapper(c"_ZdaPv", Free),
    wrapper(c"_ZdaPvm", Free),
    wrapper(c"_ZdaPvRKSt9nothrow_t", Free),
    wrapper(c"_ZdaPvSt11align_val_t", Free),
    wrapper(c"_ZdaPvmSt11align_val_t", Free),
    wrapper(c"_ZdaPvSt11align_val_tRKSt9nothrow_t", Free),
];
