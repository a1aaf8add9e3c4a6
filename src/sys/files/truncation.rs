//! Ending with a message when a mapped file is cut short while we read it.
//!
//! A read beyond the new end raises SIGBUS, and nothing can then give the reader its bytes. This
//! covers the mappings that libraries make for us too.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction, signal};

use super::output::STAGING_PREFIX;
use super::shown;
use crate::sys::procfs;

/// From now on, such a read ends the process with status 1.
pub fn report_truncation() {
    let action = SigAction::new(
        SigHandler::SigAction(on_bus_error),
        SaFlags::empty(),
        SigSet::empty(),
    );
    // SAFETY: the handler allocates only after a fault in a mapped input. That is raised by the
    // read itself, on the thread that made it, and no input is read while the allocator's lock or
    // any other that the handler needs is held.
    let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    static IS_BEING_REPORTED: AtomicBool = AtomicBool::new(false);

    // Several threads may be reading the file. The first to fault ends the process for all.
    while IS_BEING_REPORTED.swap(true, Ordering::Relaxed) {
        nix::unistd::pause();
    }
    // SAFETY: the kernel passes a valid description of the signal.
    let info = unsafe { &*info };
    if info.si_code != libc::BUS_ADRERR {
        return die_of_the_signal();
    }
    // SAFETY: the description of a fault has an address.
    let address = unsafe { info.si_addr() }.addr() as u64;
    let mappings = procfs::mappings("self").unwrap_or_default();
    let faulted = mappings
        .into_iter()
        .find(|mapping| mapping.range.contains(&address));
    let Some(path) = faulted.and_then(|mapping| mapping.path) else {
        return die_of_the_signal();
    };

    remove_unfinished_outputs();
    let message = format!(
        "jitprof: error: {} was cut short while it was being read, or its disk has failed. \
         Run the command again once nothing else changes that file\n",
        shown(&path)
    );
    let _ = nix::unistd::write(std::io::stderr(), message.as_bytes());
    // SAFETY: this ends the process at once, and runs no code that could read the mapping again.
    unsafe { libc::_exit(1) }
}

/// For a signal that no file explains. It is delivered again, with its default action, once the
/// handler returns.
fn die_of_the_signal() {
    // SAFETY: the default action runs no code of ours.
    let _ = unsafe { signal(Signal::SIGBUS, SigHandler::SigDfl) };
    let _ = raise(Signal::SIGBUS);
}

/// No destructor will run, so we find the outputs among our open files.
fn remove_unfinished_outputs() {
    for descriptor in std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten()
    {
        if let Ok(path) = descriptor.path().read_link()
            && path.file_name().is_some_and(|name| {
                name.as_encoded_bytes()
                    .starts_with(STAGING_PREFIX.as_bytes())
            })
        {
            let _ = std::fs::remove_file(path);
        }
    }
}
