//! A buffer of events for each thread. Only the thread that empties a buffer ever shares its lock.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use parking_lot::Mutex;

use super::survivors::FollowedObject;
use crate::agent::feature::Context;
use crate::agent::jvmti::JThread;
use crate::base::Time;
use crate::formats::protocol::sampling::JavaEvent;
use crate::model::{DEEPEST_JAVA_STACK, JavaEventKind, JavaFrame};
use crate::sys::{clock, current_tid};

/// The most bytes that wait in all buffers together.
const MOST_BYTES: usize = 32 << 20;

type Buffer = Arc<Mutex<Vec<BufferedEvent>>>;

thread_local! {
    static OWN_BUFFER: OnceCell<Buffer> = const { OnceCell::new() };
}

pub struct BufferedEvent {
    pub event: JavaEvent<Vec<JavaFrame>>,
    pub object: Option<FollowedObject>,
    /// The event is its thread's first allocation sample, whose interval only `intervals.rs` knows.
    pub is_first_allocation: bool,
}

impl From<JavaEvent<Vec<JavaFrame>>> for BufferedEvent {
    fn from(event: JavaEvent<Vec<JavaFrame>>) -> Self {
        Self {
            event,
            object: None,
            is_first_allocation: false,
        }
    }
}

impl BufferedEvent {
    /// An event of the calling thread, without a stack. [`Buffers::push`] gives it its time.
    pub fn new(kind: JavaEventKind) -> Self {
        Self::from(JavaEvent {
            tid: current_tid(),
            time: Time::ORIGIN,
            kind,
            stack: Vec::new(),
            frozen: Vec::new(),
            virtual_thread: None,
            spans: None,
        })
    }

    fn size(&self) -> usize {
        self.event.size() + size_of_val(&self.event.stack[..])
    }
}

pub struct Buffers {
    context: &'static Context,
    waiting_bytes: AtomicUsize,
    lost: AtomicU64,
    /// A new buffer reaches `all` through this channel, so its thread takes no shared lock.
    new_buffers: Sender<Buffer>,
    /// Only the holder of the hub's lock takes this one.
    all: Mutex<(Receiver<Buffer>, Vec<Buffer>)>,
}

impl Buffers {
    pub fn new(context: &'static Context) -> Self {
        let (new_buffers, receiver) = channel();
        Self {
            context,
            waiting_bytes: AtomicUsize::default(),
            lost: AtomicU64::default(),
            new_buffers,
            all: Mutex::new((receiver, Vec::new())),
        }
    }

    /// A callback asks this before it makes an event. Without room, the event counts as lost.
    pub fn claim_room(&self) -> bool {
        let has_room = self.waiting_bytes.load(Ordering::Relaxed) < MOST_BYTES;
        if !has_room {
            self.count_lost();
        }
        has_room
    }

    pub fn count_lost(&self) {
        self.lost.fetch_add(1, Ordering::Relaxed);
    }

    /// An event with the stack of `thread`, which must be the calling thread.
    pub fn event_of(&self, thread: JThread, kind: JavaEventKind) -> BufferedEvent {
        let Context { jvm, hotspot, .. } = self.context;
        let mut buffered = BufferedEvent::new(kind);
        if let Ok(layout) = &hotspot.methods {
            layout.visit_own_stack(*jvm, thread, DEEPEST_JAVA_STACK, |method, location| {
                buffered.event.stack.push(JavaFrame {
                    method,
                    bci: location.try_into().ok(),
                });
            });
        }
        if jvm.is_virtual(thread) {
            buffered.event.virtual_thread = Some(jvm.thread_name(thread).unwrap_or_default());
        }
        buffered
    }

    /// Adds an event to the calling thread's buffer, whether or not there is room. An event without
    /// a time gets the present.
    pub fn push(&self, mut buffered: BufferedEvent) {
        // A thread that is ending may have lost its buffer already.
        let _ = OWN_BUFFER.try_with(|own| {
            self.waiting_bytes
                .fetch_add(buffered.size(), Ordering::Relaxed);
            let mut events = own.get_or_init(|| self.new_buffer()).lock();
            // With the time taken under the lock, whoever empties the buffer has all earlier events.
            if buffered.event.time == Time::ORIGIN {
                buffered.event.time = clock::now();
            }
            events.push(buffered);
        });
    }

    fn new_buffer(&self) -> Buffer {
        let buffer = Buffer::default();
        // Sending cannot fail, since `self` has the receiver too.
        let _ = self.new_buffers.send(Arc::clone(&buffer));
        buffer
    }

    /// Empties each buffer, and forgets those whose threads have ended.
    pub fn take_all(&self) -> Vec<BufferedEvent> {
        let (new_buffers, buffers) = &mut *self.all.lock();
        buffers.extend(new_buffers.try_iter());
        let mut all = Vec::new();
        buffers.retain(|buffer| {
            let has_thread = Arc::strong_count(buffer) > 1;
            let events = std::mem::take(&mut *buffer.lock());
            all.extend(events);
            has_thread
        });
        let size = all.iter().map(BufferedEvent::size).sum();
        self.waiting_bytes.fetch_sub(size, Ordering::Relaxed);
        all
    }

    /// How many events have been lost since the last call.
    pub fn take_lost(&self) -> u64 {
        self.lost.swap(0, Ordering::Relaxed)
    }
}
