//! Running work on another thread. If that work panics, so does the thread that waits for it.

use std::panic;
use std::thread::{self, ScopedJoinHandle};

/// Runs `first` on this thread and `second` on a thread of its own, and returns both results.
pub fn join<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let second_thread = scope.spawn(second);
        let first_result = first();
        (first_result, wait_for(second_thread))
    })
}

/// Runs `work` on a thread that ends with it, and waits for the result.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| wait_for(scope.spawn(work)))
}

fn wait_for<T>(thread: ScopedJoinHandle<T>) -> T {
    match thread.join() {
        Ok(result) => result,
        Err(panic) => panic::resume_unwind(panic),
    }
}
