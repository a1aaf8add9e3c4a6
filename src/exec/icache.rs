//! Making newly written code visible to instruction fetch.

/// x86 keeps its instruction caches coherent by itself.
#[cfg(not(target_arch = "aarch64"))]
pub fn publish(_code: &[u8]) {}

/// Cleans the data cache, invalidates the instruction cache, and flushes the pipeline of every
/// running thread.
#[cfg(target_arch = "aarch64")]
pub fn publish(code: &[u8]) {
    unsafe extern "C" {
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    const MEMBARRIER_SYNC_CORE: libc::c_int = 1 << 5;
    const MEMBARRIER_REGISTER_SYNC_CORE: libc::c_int = 1 << 6;

    let range = code.as_ptr_range();
    // SAFETY: the range is mapped and readable, and membarrier takes no pointers.
    unsafe {
        __clear_cache(range.start, range.end);
        // Kernels before 4.16 refuse these. The pages were never executable before, so no core
        // holds older instructions from them and the failure is harmless.
        libc::syscall(libc::SYS_membarrier, MEMBARRIER_REGISTER_SYNC_CORE, 0, 0);
        libc::syscall(libc::SYS_membarrier, MEMBARRIER_SYNC_CORE, 0, 0);
    }
}
