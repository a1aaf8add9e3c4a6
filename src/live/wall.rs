//! What a wall-clock profile must remember of each thread between two looks.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::base::{Address, Time};
use crate::codemap::{CodeMap, DumpMethod};
use crate::java::metric::ThreadState;
use crate::source::Task;
use crate::unwind::Step;
use crate::wall::BlockedThread;

/// Where a thread was last seen blocked.
pub struct BlockedStack {
    /// The thread of the recording that this counts for. That is another than the one which we
    /// looked at, if a virtual thread was pinned to that.
    pub task: Task,
    pub state: ThreadState,
    pub chain: Vec<Address>,
}

/// How long a thread has been seen running since its last CPU sample. The next one's stack stands
/// for that time.
#[derive(Clone, Copy, Default)]
pub struct RunningTime {
    pub elapsed: Duration,
    pub last_seen: Time,
}

impl RunningTime {
    /// The sum saturates, since `elapsed` is whatever an agent has said.
    pub fn add(&mut self, elapsed: Duration, seen_at: Time) {
        self.elapsed = self.elapsed.saturating_add(elapsed);
        self.last_seen = seen_at;
    }
}

#[derive(Default)]
pub struct WallThreads {
    pub blocked: FxHashMap<Task, BlockedStack>,
    pub running: FxHashMap<Task, RunningTime>,
    /// What each method that we have met says of a thread's state.
    states: FxHashMap<DumpMethod, Option<ThreadState>>,
}

impl WallThreads {
    pub fn state_of(
        &mut self,
        map: &CodeMap,
        steps: &[Step],
        thread: &BlockedThread,
    ) -> ThreadState {
        if thread.is_on_monitor {
            return ThreadState::Blocked;
        }
        let mut states = steps
            .iter()
            .flat_map(|step| step.methods(map))
            .map(|method| {
                *self.states.entry(method).or_insert_with(|| {
                    let definition = map.dump(method.dump).methods.get(method.method)?;
                    ThreadState::of_method(definition.class, definition.name)
                })
            });

        let Some(of_innermost) = states.next() else {
            // One of the JVM's own threads has no Java frames, and blocks when it has nothing to
            // do.
            let is_whole = !steps.iter().any(Step::is_cut);
            return if is_whole || thread.runs_no_java {
                ThreadState::Idle
            } else {
                ThreadState::SystemCall
            };
        };
        if states.any(|state| state == Some(ThreadState::Idle)) {
            return ThreadState::Idle;
        }
        of_innermost.unwrap_or(ThreadState::SystemCall)
    }

    /// Frees what is held for methods that the map may have retired.
    pub fn forget_methods(&mut self) {
        self.states.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_cannot_overflow_the_running_time() {
        let mut running = RunningTime::default();
        running.add(Duration::MAX, Time(1));
        running.add(Duration::MAX, Time(2));
        assert_eq!(running.elapsed, Duration::MAX);
        assert_eq!(running.last_seen, Time(2));
    }
}
