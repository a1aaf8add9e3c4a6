//! What a wall-clock profile must remember of each thread between two polls.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::analysis::codemap::{CodeMap, DumpMethod, Place};
use crate::analysis::unwind::{Site, Step, methods_in_chain};
use crate::base::Time;
use crate::model::{BlockedThread, Chain, SpanContext, Stall, Task, ThreadState};

/// Where a thread was last seen blocked.
#[derive(Clone)]
pub struct BlockedStack {
    /// The thread of the recording that this counts for. That is another than the one which we
    /// looked at, if a virtual thread was pinned to that.
    pub task: Task,
    pub state: ThreadState,
    pub spans: SpanContext,
    pub chain: Arc<[u8]>,
}

#[derive(Default)]
pub struct WallThreads {
    pub blocked: FxHashMap<Task, BlockedStack>,
    /// The copies of the stacks whose code could not all be read. If the thread stays, it can be. Each
    /// has the number of attempts so far.
    pub unread: FxHashMap<Task, (Box<BlockedThread>, u8)>,
    /// What each method that we have met says of a thread's state.
    states: FxHashMap<DumpMethod, Option<ThreadState>>,
}

impl WallThreads {
    pub fn state_of_blocked(
        &mut self,
        map: &CodeMap,
        steps: &[Step],
        thread: &BlockedThread,
    ) -> ThreadState {
        let stall = thread.stall.as_ref();
        let has_stopped = |stall: &&Stall| {
            let mut parts = stall.stopping_code.iter();
            parts.any(|part| steps.iter().any(|step| part.contains(&step.address)))
        };
        if thread.is_page_fault {
            return ThreadState::PageFault;
        } else if let Some(stall) = stall.filter(has_stopped) {
            return stall.state;
        } else if thread.is_on_monitor {
            return ThreadState::Blocked;
        }
        // What waits in the JVM for no reason that we know, waits for the operation or for a lock that it holds.
        let otherwise = stall
            .filter(|_| !thread.is_in_native)
            .map_or(ThreadState::SystemCall, |stall| stall.state);
        let mut states = self.states_of(map, steps);
        let Some(of_innermost) = states.next() else {
            // One of the JVM's own threads has no Java frames, and blocks when it has nothing to do.
            // Generated code without a name may be Java's.
            let is_native = |step: &Step| matches!(step.site, Site::At(Place::File { .. }));
            return if steps.iter().all(is_native) || thread.runs_no_java {
                ThreadState::Idle
            } else {
                otherwise
            };
        };
        if states.any(|state| state == Some(ThreadState::Idle)) {
            return ThreadState::Idle;
        }
        of_innermost.unwrap_or(otherwise)
    }

    /// The JDK has a virtual thread sleep, or wait for work, by parking it.
    pub fn state_of_unmounted(
        &mut self,
        map: &CodeMap,
        steps: &[Step],
        stated: ThreadState,
    ) -> ThreadState {
        let says_more =
            |state: &ThreadState| matches!(state, ThreadState::Sleeping | ThreadState::Idle);
        let is_waiting = matches!(stated, ThreadState::Parked | ThreadState::Waiting);
        self.states_of(map, steps)
            .flatten()
            .filter(says_more)
            .last()
            .filter(|_| is_waiting)
            .unwrap_or(stated)
    }

    /// What each Java frame says, innermost first.
    fn states_of(
        &mut self,
        map: &CodeMap,
        steps: &[Step],
    ) -> impl Iterator<Item = Option<ThreadState>> {
        steps
            .iter()
            .flat_map(|step| step.methods(map))
            .map(|method| {
                *self.states.entry(method).or_insert_with(|| {
                    let definition = map.dump(method.dump).methods.get(method.method)?;
                    ThreadState::of_method(definition.class, definition.name)
                })
            })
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
