//! Running work on another thread. If that work panics, so does the thread that waits for it.

use std::io;
use std::panic;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use super::limits::cannot_start_thread;

/// Runs `first` on this thread and `second` on a thread of its own, and returns both results. If a
/// limit allows no further thread, `second` runs here after `first`.
pub fn join<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    // A failure to start a thread drops its closure, so that only borrows the work.
    let second = Mutex::new(Some(second));
    let run_second = || {
        let work = second.lock().take().expect("only one thread runs it");
        work()
    };
    thread::scope(|scope| {
        let spawned = thread::Builder::new().spawn_scoped(scope, run_second);
        let first_result = first();
        match spawned {
            Ok(second_thread) => (first_result, wait_for(second_thread)),
            Err(_) => (first_result, run_second()),
        }
    })
}

/// Runs `work` on a thread that ends with it, and waits for the result.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(
        |scope| match thread::Builder::new().spawn_scoped(scope, work) {
            Ok(thread) => wait_for(thread),
            Err(error) => Err(io::Error::other(cannot_start_thread(&error))),
        },
    )
}

/// Runs `work` on a thread of its own, which is left behind if it has not ended within `timeout`.
pub fn within<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, RecvTimeoutError> {
    let (sender, result) = mpsc::channel();
    // A thread that cannot start drops the sender, as one that panics does.
    let _ = thread::Builder::new().spawn(move || sender.send(work()).is_ok());
    result.recv_timeout(timeout)
}

fn wait_for<T>(thread: ScopedJoinHandle<T>) -> T {
    match thread.join() {
        Ok(result) => result,
        Err(panic) => panic::resume_unwind(panic),
    }
}

/// Frees a large value on another thread, so that nobody waits for that. Without a further thread, the
/// value is freed here.
pub fn drop_in_background(value: impl Send + 'static) {
    let _ = thread::Builder::new().spawn(move || drop(value));
}
