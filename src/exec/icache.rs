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

    let range = code.as_ptr_range();
    // SAFETY: the range is that of a slice, so it is mapped and readable.
    unsafe { __clear_cache(range.start, range.end) };
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE);
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE);
}

/// Kernels before 4.16 refuse our commands. The pages were never executable before, so no core
/// holds older instructions from them and the failure is harmless.
#[cfg(target_arch = "aarch64")]
fn membarrier(command: libc::c_int) {
    let flags = 0;
    let cpu_id = 0;
    // SAFETY: this call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, flags, cpu_id) };
}
