//! A buffer of events for each thread. Only the thread that empties it ever shares its lock.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::live::FollowedObject;
use crate::base::Time;
use crate::formats::protocol::sampling::JavaEvent;
use crate::model::JavaFrame;
use crate::sys::clock;

/// The most bytes that wait in all buffers together.
const MOST_BYTES: usize = 32 << 20;

static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);
static LOST: AtomicU64 = AtomicU64::new(0);

/// New buffers reach the thread that empties them this way, which takes no lock.
static NEW_BUFFERS: LazyLock<Arrivals> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    Arrivals {
        sender,
        receiver: Mutex::new(receiver),
    }
});

struct Arrivals {
    sender: Sender<Buffer>,
    receiver: Mutex<Receiver<Buffer>>,
}

type Buffer = Arc<Mutex<Vec<BufferedEvent>>>;

thread_local! {
    static OWN_BUFFER: Buffer = {
        let buffer = Buffer::default();
        // The receiver is a static, so this cannot fail.
        let _ = NEW_BUFFERS.sender.send(Arc::clone(&buffer));
        buffer
    };
}

pub struct BufferedEvent {
    pub event: JavaEvent<Vec<JavaFrame>>,
    pub object: Option<FollowedObject>,
    /// It is its thread's first allocation sample, whose interval only `intervals.rs` knows.
    pub is_first_allocation: bool,
}

impl BufferedEvent {
    /// For any event but an allocation.
    pub fn plain(event: JavaEvent<Vec<JavaFrame>>) -> Self {
        Self {
            event,
            object: None,
            is_first_allocation: false,
        }
    }

    fn size(&self) -> usize {
        self.event.size() + size_of_val(&self.event.stack[..])
    }
}

/// A callback asks this before it makes an event. If there is no room, that counts as lost.
pub fn claim_room() -> bool {
    let has_room = WAITING_BYTES.load(Ordering::Relaxed) < MOST_BYTES;
    if !has_room {
        count_lost();
    }
    has_room
}

pub fn count_lost() {
    LOST.fetch_add(1, Ordering::Relaxed);
}

/// Adds an event to the calling thread's buffer, whether or not there is room. One without a time
/// gets the present.
pub fn push(mut buffered: BufferedEvent) {
    // A thread that is ending may have lost its buffer already.
    let _ = OWN_BUFFER.try_with(|buffer| {
        WAITING_BYTES.fetch_add(buffered.size(), Ordering::Relaxed);
        let mut events = buffer.lock();
        // With the time taken under the lock, whoever empties the buffer has all earlier events.
        if buffered.event.time == Time::ORIGIN {
            buffered.event.time = clock::now();
        }
        events.push(buffered);
    });
}

/// The buffers of all threads.
pub struct Buffers(Vec<Buffer>);

impl Buffers {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Empties each, and forgets those whose threads have ended.
    pub fn take_all(&mut self) -> Vec<BufferedEvent> {
        self.0.extend(NEW_BUFFERS.receiver.lock().try_iter());
        let mut all = Vec::new();
        self.0.retain(|buffer| {
            let has_thread = Arc::strong_count(buffer) > 1;
            let events = std::mem::take(&mut *buffer.lock());
            all.extend(events);
            has_thread
        });
        WAITING_BYTES.fetch_sub(all.iter().map(BufferedEvent::size).sum(), Ordering::Relaxed);
        all
    }

    /// How many events have been lost since the last call.
    pub fn take_lost() -> u64 {
        LOST.swap(0, Ordering::Relaxed)
    }
}
