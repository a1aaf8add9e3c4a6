//! The system calls for which `nix` has no wrapper that does what we need.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_long, c_uint};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, ptr};

use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid};

use crate::base::Pid;

const NO_FLAGS: c_uint = 0;
/// In place of a user or group id, -1 tells the kernel to leave that id as it is.
const UNCHANGED: u32 = u32::MAX;

/// A handle on one process, which never stands for a later process with the same pid. Linux has
/// these since 5.3.
pub struct PidFd(OwnedFd);

impl PidFd {
    pub fn open(pid: Pid) -> io::Result<Self> {
        // SAFETY: this call takes no pointers.
        let result = unsafe { libc::syscall(libc::SYS_pidfd_open, pid.0, NO_FLAGS) };
        let descriptor = check(result)? as RawFd;
        // SAFETY: the kernel has just opened this descriptor for us, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor) }))
    }

    pub fn send_signal(&self, signal: Signal) -> io::Result<()> {
        let descriptor = self.0.as_raw_fd();
        let signal = signal as libc::c_int;
        let info = ptr::null::<libc::siginfo_t>();
        let call = libc::SYS_pidfd_send_signal;
        // SAFETY: the only pointer is null, which has the kernel describe the signal itself.
        check(unsafe { libc::syscall(call, descriptor, signal, info, NO_FLAGS) })?;
        Ok(())
    }
}

/// The handle can be read once the process has ended.
impl AsFd for PidFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Makes a file that exists only in memory. The packages link against a C library that is older
/// than its function for this.
pub fn create_memory_file(name: &CStr) -> io::Result<File> {
    // SAFETY: the kernel only reads the name, which ends in a NUL.
    let result = unsafe { libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC) };
    let descriptor = check(result)? as RawFd;
    // SAFETY: the kernel has just opened this descriptor for us, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// Sets an extended attribute of a file.
pub fn set_attribute(file: BorrowedFd, name: &CStr, value: &[u8]) -> io::Result<()> {
    let (bytes, size) = (value.as_ptr().cast(), value.len());
    // SAFETY: the kernel only reads the name, which ends in a NUL, and that many bytes of the value.
    let result = unsafe { libc::fsetxattr(file.as_raw_fd(), name.as_ptr(), bytes, size, 0) };
    check(result.into()).map(drop)
}

/// Gives the calling thread this effective user and group, and no supplementary groups.
///
/// The kernel keeps ids for each thread. The C library's functions of the same names, and so those
/// of `nix`, repeat the change in every thread of the process, which is not what we want.
pub fn set_ids_of_this_thread(user: Uid, group: Gid) -> io::Result<()> {
    let group_count = 0usize;
    let groups = ptr::null::<libc::gid_t>();
    // SAFETY: the list is empty, so the kernel does not follow the pointer.
    check(unsafe { libc::syscall(libc::SYS_setgroups, group_count, groups) })?;

    // Of the real, the effective and the saved id, only the second changes. The user goes last,
    // since that takes away the right to change the others.
    // SAFETY: this call takes no pointers.
    check(unsafe { libc::syscall(libc::SYS_setresgid, UNCHANGED, group.as_raw(), UNCHANGED) })?;
    // SAFETY: this call takes no pointers.
    check(unsafe { libc::syscall(libc::SYS_setresuid, UNCHANGED, user.as_raw(), UNCHANGED) })?;
    Ok(())
}

/// A call that fails returns -1, and leaves the cause in `errno`.
fn check(result: c_long) -> io::Result<c_long> {
    if result == -1 {
        return Err(io::Error::last_os_error());
    }
    Ok(result)
}
