//! Ending with a message when a mapped file is cut short while we read it.
//!
//! A read beyond the new end raises SIGBUS, and nothing can then give the reader its bytes. The
//! handler covers the mappings that libraries make for us too.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction, signal};

use super::{STAGING_PREFIX, shown};
use crate::sys::procfs;

/// From now on, such a read ends the process with status 1.
pub fn handle_truncation() {
    let handler = SigHandler::SigAction(on_bus_error);
    let action = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler allocates only after a fault in a mapped input. The fault is raised by
    // the read itself, on the thread that made it, and no input is read while the allocator's lock
    // or any other that the handler needs is held.
    let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
}

extern "C" fn on_bus_error(_signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    wait_unless_first();
    // SAFETY: the kernel passes a valid description of the signal.
    let info = unsafe { &*info };
    match file_at_fault(info) {
        Some(path) => exit_with_message(&path),
        None => die_of_the_signal(),
    }
}

/// Several threads may be reading the file. The first to fault ends the process, and the others
/// wait here until it has.
fn wait_unless_first() {
    static IS_BEING_REPORTED: AtomicBool = AtomicBool::new(false);

    while IS_BEING_REPORTED.swap(true, Ordering::Relaxed) {
        nix::unistd::pause();
    }
}

/// The mapped file that lacks the bytes that were read, or `None` if the signal has another cause.
fn file_at_fault(info: &libc::siginfo_t) -> Option<PathBuf> {
    if info.si_code != libc::BUS_ADRERR {
        return None;
    }
    // SAFETY: the code shows that this describes a fault, and such a description has an address.
    let address = unsafe { info.si_addr() }.addr() as u64;
    let mut mappings = procfs::mappings("self").ok()?.into_iter();
    let mapping = mappings.find(|mapping| mapping.range.contains(&address))?;
    mapping.path
}

fn exit_with_message(path: &Path) -> ! {
    remove_unfinished_outputs();
    let message = format!(
        "jitprof: error: {} was cut short while it was being read, or its disk has failed. \
         Run the command again once nothing else changes that file\n",
        shown(path)
    );
    // Another thread may hold the lock of standard error, so this writes to the descriptor.
    let _ = nix::unistd::write(io::stderr(), message.as_bytes());
    // SAFETY: this ends the process at once, and runs no code that could read the mapping again.
    unsafe { libc::_exit(1) }
}

/// Has the signal delivered again, with its default action, once the handler returns.
fn die_of_the_signal() {
    // SAFETY: the default action runs no code of ours.
    let _ = unsafe { signal(Signal::SIGBUS, SigHandler::SigDfl) };
    let _ = raise(Signal::SIGBUS);
}

/// No destructor will run, so we find the outputs among our open files.
fn remove_unfinished_outputs() {
    for path in procfs::open_files("self") {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        if name.starts_with(STAGING_PREFIX.as_bytes()) {
            let _ = fs::remove_file(path);
        }
    }
}
