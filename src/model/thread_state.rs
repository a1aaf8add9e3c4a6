//! What a thread is doing, in a wall-clock profile.

use serde::{Deserialize, Serialize};

/// What a thread is doing. The state is the last frame of a wall-clock stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ThreadState {
    /// The thread is on a processor, or waits for one.
    Running,
    Sleeping,
    Parked,
    /// The thread is in `Object.wait`.
    Waiting,
    /// The thread waits to enter a monitor.
    Blocked,
    SystemCall,
    /// The thread waits for work.
    Idle,
    /// A virtual thread waits for a carrier.
    Runnable,
    /// The thread is stopped at a safepoint, for a collection.
    GcPause,
    /// The thread is stopped at any other safepoint.
    Safepoint,
    /// The thread waits for the kernel to read a page of a file, or of swap.
    PageFault,
}

#[cfg(feature = "cli")]
impl ThreadState {
    pub const ALL: [Self; 11] = [
        Self::Running,
        Self::Sleeping,
        Self::Parked,
        Self::Waiting,
        Self::Blocked,
        Self::SystemCall,
        Self::Idle,
        Self::Runnable,
        Self::GcPause,
        Self::Safepoint,
        Self::PageFault,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "[running]",
            Self::Sleeping => "[sleeping]",
            Self::Parked => "[parked]",
            Self::Waiting => "[waiting]",
            Self::Blocked => "[blocked]",
            Self::SystemCall => "[system call]",
            Self::Idle => "[idle]",
            Self::Runnable => "[runnable]",
            Self::GcPause => "[gc pause]",
            Self::Safepoint => "[safepoint]",
            Self::PageFault => "[page fault]",
        }
    }

    /// What a method says of a thread that is blocked in it. `class` has slashes.
    pub fn of_method(class: &str, method: &str) -> Option<Self> {
        match (class, method) {
            ("java/lang/Thread", "sleep" | "sleep0" | "sleepNanos0")
            | ("java/lang/VirtualThread", "sleepNanos") => Some(Self::Sleeping),
            ("sun/misc/Unsafe" | "jdk/internal/misc/Unsafe", "park") => Some(Self::Parked),
            ("java/lang/Object", "wait" | "wait0") => Some(Self::Waiting),
            other if WAITS_FOR_WORK.contains(&other) => Some(Self::Idle),
            _ => None,
        }
    }
}

/// None of these runs a task, so all that happens below them is waiting for one.
#[cfg(feature = "cli")]
const WAITS_FOR_WORK: [(&str, &str); 12] = [
    ("java/util/concurrent/ThreadPoolExecutor", "getTask"),
    ("java/util/concurrent/ForkJoinPool", "awaitWork"),
    ("java/lang/ref/ReferenceQueue", "remove"),
    ("java/lang/ref/ReferenceQueue", "remove0"),
    ("java/lang/ref/Reference", "tryHandlePending"),
    ("java/lang/ref/Reference", "waitForReferencePendingList"),
    ("java/lang/VirtualThread", "takeVirtualThreadListToUnblock"),
    (
        "org/apache/tomcat/util/threads/ThreadPoolExecutor",
        "getTask",
    ),
    (
        "org/eclipse/jetty/util/thread/QueuedThreadPool$Runner",
        "idleJobPoll",
    ),
    (
        "io/netty/util/concurrent/SingleThreadEventExecutor",
        "takeTask",
    ),
    ("io/netty/channel/nio/NioEventLoop", "select"),
    ("io/netty/channel/epoll/EpollEventLoop", "epollWait"),
];
