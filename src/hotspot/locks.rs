//! Telling a wait for a lock from a wait for work.

/// A thread that is parked on one of these waits for a lock. One that is parked on anything else,
/// such as a condition, a queue or a future, waits for work.
const LOCK_CLASSES: [&str; 4] = [
    "java/util/concurrent/locks/ReentrantLock",
    "java/util/concurrent/locks/ReentrantReadWriteLock",
    "java/util/concurrent/locks/StampedLock",
    "java/util/concurrent/Semaphore",
];

/// The lock that a thread waits for, if it is parked on an object of this class. Both have slashes.
pub fn lock_behind(parked_class: &str) -> Option<&'static str> {
    let outer_class = parked_class.split('$').next()?;
    LOCK_CLASSES.into_iter().find(|&lock| lock == outer_class)
}
