//! Doing two things at once.

use std::{panic, thread};

/// Runs `second` on a thread of its own.
pub fn join<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        (
            first(),
            second
                .join()
                .unwrap_or_else(|panic| panic::resume_unwind(panic)),
        )
    })
}
