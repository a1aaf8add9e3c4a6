//! Which threads wait for a lock right now, and which threads hold those locks. Nothing is stopped to find out.

use std::cell::OnceCell;

use super::buffers::BufferedEvent;
use super::containers::choose_virtual_threads;
use super::spans::SPAN_LOGS;
use super::unmounted::unmounted_state;
use crate::agent::feature::Context;
use crate::agent::hotspot::ProcessMemory;
use crate::agent::hotspot::continuations::copy_unmounted;
use crate::agent::jvmti::{
    BootClass, Field, JObject, JThread, LocalFrame, THREAD, THREAD_SNAPSHOT,
};
use crate::base::{Address, Tid};
use crate::hotspot::locks::lock_behind;
use crate::hotspot::names::stable_class_name;
use crate::model::{DEEPEST_JAVA_STACK, JavaEventKind, JavaFrame, ThreadState};
use crate::reader::{MonitorOwner, monitor_in_mark};

/// For a monitor whose object we could not see.
const UNKNOWN_CLASS: &str = "[unknown]";
/// We search at most this many virtual threads for the one that holds a monitor, and ask at most that many what they hold.
const MOST_SEARCHED: usize = 4096;
const MOST_ASKED: usize = 64;
const FIRST_RELEASE_WITH_SNAPSHOTS: u32 = 25;

static OWNABLE: BootClass =
    BootClass::new(c"java.util.concurrent.locks.AbstractOwnableSynchronizer");
static HELD_LOCK: BootClass = BootClass::new(c"jdk.internal.vm.ThreadSnapshot$ThreadLock");
static OWNER: Field = OWNABLE.field(c"exclusiveOwnerThread", c"Ljava/lang/Thread;");

static CARRIED: Field = THREAD.field(c"cont", c"Ljdk/internal/vm/Continuation;");
static BLOCKER: Field = THREAD_SNAPSHOT.field(c"blockerObject", c"Ljava/lang/Object;");
static HELD_LOCKS: Field =
    THREAD_SNAPSHOT.field(c"locks", c"[Ljdk/internal/vm/ThreadSnapshot$ThreadLock;");
static HELD_OBJECT: Field = HELD_LOCK.field(c"obj", c"Ljava/lang/Object;");

#[derive(Clone, Copy)]
pub enum Lock<'frame> {
    Monitor(usize),
    /// The monitor of this object. A compact header does not point to it.
    MonitorOf(JObject<'frame>),
    /// The monitor of a virtual thread that is on no carrier, which we could not find.
    UnknownMonitor,
    /// What a thread is parked on, and the class of the lock that has it.
    Parked(JObject<'frame>, &'static str),
}

#[derive(Clone, Copy)]
pub struct Waiter<'frame> {
    pub thread: JThread<'frame>,
    /// How many threads it stands for. Of many virtual threads, only some are seen.
    pub weight: f64,
    pub lock: Lock<'frame>,
}

/// One look at the JVM's threads.
pub struct ThreadScan<'frame> {
    pub frame: LocalFrame<'frame>,
    context: &'static Context,
    memory: ProcessMemory,
    /// Without the carriers that run a virtual thread.
    threads: Vec<(JThread<'frame>, f64)>,
    has_virtual_threads: bool,
    more_virtual_threads: OnceCell<Vec<(JThread<'frame>, f64)>>,
}

impl<'frame> ThreadScan<'frame> {
    /// Takes all platform threads, and about this many virtual ones.
    pub fn of(
        context: &'static Context,
        frame: LocalFrame<'frame>,
        virtual_threads: usize,
    ) -> Option<Self> {
        // The heap may be full by the time that a lock is contended.
        for class in [&THREAD, &OWNABLE] {
            frame.class_object(class);
        }
        let has_virtual_threads = context.hotspot.has_virtual_threads(frame);
        let is_own = |thread: &JThread| {
            !has_virtual_threads || frame.object_in(thread.as_object(), &CARRIED).is_none()
        };
        let mut threads = Vec::from_iter(
            frame
                .platform_threads()
                .into_iter()
                .filter(is_own)
                .map(|thread| (thread, 1.0)),
        );
        if has_virtual_threads {
            threads.extend(choose_virtual_threads(frame, virtual_threads));
        }
        Some(Self {
            frame,
            context,
            memory: ProcessMemory::open().ok()?,
            threads,
            has_virtual_threads,
            more_virtual_threads: OnceCell::new(),
        })
    }

    pub fn waiters(&self) -> Vec<Waiter<'frame>> {
        let threads = self.threads.iter();
        threads
            .filter_map(|&(thread, weight)| {
                Some(Waiter {
                    thread,
                    weight,
                    lock: self.lock_awaited_by(thread)?,
                })
            })
            .collect()
    }

    /// An event of each of these threads, with its stack.
    pub fn events_of(
        &self,
        threads: impl Iterator<Item = (JThread<'frame>, JavaEventKind)>,
    ) -> Vec<BufferedEvent> {
        let Context {
            jvm,
            hotspot,
            version,
        } = self.context;
        let (mut events, mut running, mut positions) = (Vec::new(), Vec::new(), Vec::new());
        for (thread, kind) in threads {
            let mut buffered = BufferedEvent::new(kind);
            let event = &mut buffered.event;
            event.tid = self.tid_of(thread).unwrap_or(event.tid);
            if jvm.is_virtual(thread) {
                event.virtual_thread = Some(jvm.thread_name(thread).unwrap_or_default());
                event.frozen = copy_unmounted(self.frame, thread).unwrap_or_default();
                event.spans = SPAN_LOGS.of_unmounted(self.frame, thread);
            }
            if event.frozen.is_empty() {
                running.push(thread);
                positions.push(events.len());
            }
            events.push(buffered);
        }
        if let Ok(layout) = &hotspot.methods {
            layout.visit_other_stacks(
                *jvm,
                version.release,
                &running,
                DEEPEST_JAVA_STACK,
                |position, method, location| {
                    events[positions[position]].event.stack.push(JavaFrame {
                        method,
                        bci: location.try_into().ok(),
                    });
                },
            );
        }
        events
    }

    pub fn id_of(&self, thread: JThread) -> i64 {
        self.frame.id_of(thread).unwrap_or_default()
    }

    /// The platform thread that a thread is, or runs on.
    pub fn tid_of(&self, thread: JThread) -> Option<Tid> {
        self.context
            .hotspot
            .threads?
            .tid_of(&self.memory, self.java_thread_of(thread)?)
    }

    fn java_thread_of(&self, thread: JThread) -> Option<Address> {
        let jvm = self.frame.jvm;
        jvm.java_thread_of(jvm.carrier_of(thread).unwrap_or(thread))
    }

    pub fn lock_awaited_by(&self, thread: JThread<'frame>) -> Option<Lock<'frame>> {
        let jvm = self.frame.jvm;
        let monitor = self.java_thread_of(thread).and_then(|running| {
            self.context
                .hotspot
                .monitors
                .as_ref()?
                .awaited_by(&self.memory, running)
        });
        if let Some(monitor) = monitor {
            return Some(Lock::Monitor(monitor));
        }
        if let Some(blocker) = jvm.park_blocker_of(thread) {
            return Some(Lock::Parked(
                blocker,
                lock_behind(&stable_class_name(&jvm.class_signature_of(blocker)?))?,
            ));
        }
        (self.has_virtual_threads && unmounted_state(self.frame, thread)? == ThreadState::Blocked)
            .then(|| {
                let object = self
                    .snapshot_of(thread)
                    .and_then(|snapshot| self.frame.object_in(snapshot, &BLOCKER));
                object.map_or(Lock::UnknownMonitor, |object| self.lock_of(object))
            })
    }

    pub fn is_same(&self, first: Lock, second: Lock) -> bool {
        match (first, second) {
            (Lock::Monitor(first), Lock::Monitor(second)) => first == second,
            (Lock::MonitorOf(first), Lock::MonitorOf(second))
            | (Lock::Parked(first, _), Lock::Parked(second, _)) => {
                self.frame.is_same(first, second)
            }
            (first, second) => matches!(
                (first, second),
                (Lock::UnknownMonitor, Lock::UnknownMonitor)
            ),
        }
    }

    /// A signature.
    pub fn class_of(&self, lock: Lock) -> String {
        let hotspot = &self.context.hotspot;
        let class = match lock {
            Lock::Monitor(monitor) => hotspot
                .monitors
                .as_ref()
                .and_then(|layout| layout.class_of(&self.memory, hotspot.objects()?, monitor)),
            Lock::MonitorOf(object) => self.frame.jvm.class_signature_of(object),
            Lock::UnknownMonitor => None,
            Lock::Parked(_, class) => Some(format!("L{class};")),
        };
        class.unwrap_or_else(|| UNKNOWN_CLASS.to_owned())
    }

    /// `None` if the lock is free or shared, or we cannot tell.
    pub fn holder_of(&self, lock: Lock) -> Option<JThread<'frame>> {
        let monitor = match lock {
            Lock::Monitor(monitor) => monitor,
            Lock::MonitorOf(_) => return self.unmounted_holder_of(lock),
            Lock::UnknownMonitor => return None,
            Lock::Parked(blocker, _) => {
                return self.frame.as_thread(self.frame.object_in(blocker, &OWNER)?);
            }
        };
        let layout = self.context.hotspot.monitors.as_ref()?;
        let owner = layout.owner_of(&self.memory, self.context.hotspot.objects()?, monitor)?;
        let is_owner = |thread: &JThread| match owner {
            MonitorOwner::ThreadId(id) => self.id_of(*thread) == id,
            _ => {
                self.java_thread_of(*thread)
                    .and_then(|running| layout.runs_on(&self.memory, owner, running))
                    == Some(true)
            }
        };
        let mut seen = self.threads.iter().map(|&(thread, _)| thread);
        seen.find(is_owner).or_else(|| {
            let choose = || choose_virtual_threads(self.frame, MOST_SEARCHED);
            let more = self
                .has_virtual_threads
                .then(|| self.more_virtual_threads.get_or_init(choose))?;
            more.iter()
                .map(|&(thread, _)| thread)
                .find(is_owner)
                .or_else(|| {
                    // A thread takes its lock stack with it when it leaves its carrier.
                    let is_anonymous = matches!(owner, MonitorOwner::HolderOf(_));
                    is_anonymous.then(|| self.unmounted_holder_of(lock))?
                })
        })
    }

    /// Asks only the virtual threads that are on no carrier, since any other would have to stop.
    fn unmounted_holder_of(&self, lock: Lock) -> Option<JThread<'frame>> {
        let seen = self.threads.iter().map(|&(thread, _)| thread);
        seen.filter(|&thread| unmounted_state(self.frame, thread).is_some())
            .take(MOST_ASKED)
            .find(|&thread| self.holds(thread, lock) == Some(true))
    }

    fn holds(&self, thread: JThread, lock: Lock) -> Option<bool> {
        let (count, lock_at) = self.frame.elements_of(
            self.frame
                .object_in(self.snapshot_of(thread)?, &HELD_LOCKS)?,
        )?;
        let mut objects =
            (0..count).filter_map(|index| self.frame.object_in(lock_at(index)?, &HELD_OBJECT));
        Some(objects.any(|object| self.is_same(self.lock_of(object), lock)))
    }

    fn snapshot_of(&self, thread: JThread) -> Option<JObject<'frame>> {
        (self.context.version.release >= FIRST_RELEASE_WITH_SNAPSHOTS)
            .then(|| self.frame.snapshot_of(thread))?
    }

    fn lock_of(&self, object: JObject<'frame>) -> Lock<'frame> {
        self.monitor_of(object)
            .map_or(Lock::MonitorOf(object), Lock::Monitor)
    }

    fn monitor_of(&self, object: JObject) -> Option<usize> {
        monitor_in_mark(self.frame.mark_of(object)?).filter(|_| {
            self.context
                .hotspot
                .objects()
                .is_some_and(|objects| !objects.has_compact_headers)
        })
    }
}
