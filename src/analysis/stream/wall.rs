//! What a wall-clock profile must remember of each thread between two polls.

use crate::analysis::unwind::methods_in_chain;
use crate::base::Time;
use crate::model::Chain;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::analysis::codemap::{CodeMap, DumpMethod};
use crate::analysis::unwind::Step;
use crate::model::{BlockedThread, Task, ThreadState};

/// Where a thread was last seen blocked.
#[derive(Clone)]
pub struct BlockedStack {
    /// The thread of the recording that this counts for. That is another than the one which we
    /// looked at, if a virtual thread was pinned to that.
    pub task: Task,
    pub state: ThreadState,
    pub chain: Arc<[u8]>,
}

#[derive(Default)]
pub struct WallThreads {
    pub blocked: FxHashMap<Task, BlockedStack>,
    /// The copies of the stacks whose code could not all be read. If the thread stays, it can be.
    pub unread: FxHashMap<Task, BlockedThread>,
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

    /// The methods that the stored stacks refer to by their ids.
    pub fn methods_in_stacks(&self, map: &CodeMap, now: Time) -> impl Iterator<Item = DumpMethod> {
        let in_stack = move |(task, stack): (&Task, &BlockedStack)| {
            let dump = map.agent_dump_at(map.processes.process_at(task.pid, Time::NEVER)?, now)?;
            Some(
                methods_in_chain(&Chain(&stack.chain))
                    .map(|method| DumpMethod { dump, method })
                    .collect::<Vec<_>>(),
            )
        };
        self.blocked.iter().filter_map(in_stack).flatten()
    }

    /// Frees what is held for methods that the map may have retired.
    pub fn forget_methods(&mut self) {
        self.states.clear();
    }
}
