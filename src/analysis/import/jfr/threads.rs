//! From the constants of a chunk to threads.

use crate::base::text::single_line;
use crate::base::{Pid, Tid};
use crate::formats::jfr::vocabulary::THREAD;
use crate::formats::jfr::{ConstantId, Pools};
use crate::model::{Task, Thread};

/// `pid` is that of the JVM which has written the chunk.
pub fn thread_of(pools: &Pools, id: ConstantId, pid: Pid) -> Thread {
    let Some(thread) = pools.get(THREAD, id) else {
        let tid = Tid::default();
        return Thread {
            task: Task { pid, tid },
            name: "unknown thread".to_owned(),
        };
    };
    let mut name = pools.text(&thread, "javaName");
    if name.is_empty() {
        name = pools.text(&thread, "osName");
    }
    // There can be millions of unnamed virtual threads, so they count as one thread.
    if name.is_empty() && thread.number("virtual") != 0 {
        name = "virtual threads".into();
    }
    // Our files have this field if they have no `jitprof.Thread`.
    let pid = match thread.number("osProcessId") {
        0 => pid,
        stated => Pid(stated as u32),
    };
    Thread {
        task: Task {
            pid,
            tid: Tid(thread.number("osThreadId") as u32),
        },
        name: single_line(&name).into_owned(),
    }
}
