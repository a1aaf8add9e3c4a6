//! The sampled allocations that are held back until we know whether their objects survive.

use std::io;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Sink, Stream};
use crate::analysis::codemap::CodeSource;
use crate::base::text::{shortened, single_line};
use crate::base::{Pid, Time, Warnings};
use crate::model::{
    HOLDER_SEPARATOR, JavaMetric, LONGEST_HOLDER_NAME, LONGEST_HOLDER_PATH, ObjectId, SpanContext,
    Task,
};

/// The path of a survivor that the search for holders has ended before.
pub const NOT_REACHED: &str = "[not reached]";

/// A sample of allocations or of waits, without its stack.
pub struct JavaSample {
    pub task: Task,
    pub time: Time,
    pub spans: SpanContext,
    pub weight: u64,
    /// How many objects or waits it stands for.
    pub count: f64,
    pub class: String,
}

/// A sample, and its stack as a recording would hold it.
type TrackedObject = (JavaSample, Arc<[u8]>);

/// The agent follows only so many objects, which bounds this too.
#[derive(Default)]
pub struct TrackedObjects {
    of_jvms: FxHashMap<Pid, FxHashMap<ObjectId, TrackedObject>>,
    /// The JVMs that have told of their survivors.
    answered: FxHashSet<Pid>,
    /// Most objects come from a few places, so each chain is held once.
    chains: FxHashSet<Arc<[u8]>>,
}

impl TrackedObjects {
    pub fn add(&mut self, id: ObjectId, sample: JavaSample, mut chain: Arc<[u8]>) {
        match self.chains.get(&chain) {
            Some(shared) => chain = Arc::clone(shared),
            None => drop(self.chains.insert(Arc::clone(&chain))),
        }
        self.of_jvms
            .entry(sample.task.pid)
            .or_default()
            .insert(id, (sample, chain));
    }

    pub fn forget(&mut self, pid: Pid, ids: &[ObjectId]) {
        drop(self.take(pid, ids));
        self.chains.retain(|chain| Arc::strong_count(chain) > 1);
    }

    fn take_survivors(&mut self, pid: Pid, ids: &[ObjectId]) -> Vec<TrackedObject> {
        self.answered.insert(pid);
        self.take(pid, ids)
    }

    fn take(&mut self, pid: Pid, ids: &[ObjectId]) -> Vec<TrackedObject> {
        let samples = self.of_jvms.entry(pid).or_default();
        ids.iter().filter_map(|id| samples.remove(id)).collect()
    }

    pub fn warn_of_unanswered(&self, warnings: &mut Warnings) {
        for pid in self
            .of_jvms
            .keys()
            .filter(|pid| !self.answered.contains(pid))
        {
            warnings.add(format!(
                "JVM {pid} has not told which objects are still in use, so --live has none of its \
                 allocations. End the recording, as with -d, before the JVM is killed"
            ));
        }
    }
}

impl<S: Sink, C: CodeSource> Stream<S, C> {
    /// Passes on each object by the stack that has allocated it, and by `path`, which holds it.
    pub(super) fn add_survivors(
        &mut self,
        pid: Pid,
        ids: &[ObjectId],
        path: &[impl AsRef<str>],
    ) -> io::Result<()> {
        let mut holders = String::new();
        for name in path.iter().take(LONGEST_HOLDER_PATH) {
            holders += &single_line(&shortened(name.as_ref(), LONGEST_HOLDER_NAME));
            holders += HOLDER_SEPARATOR;
        }
        for (mut sample, chain) in self.jvms.tracked_objects.take_survivors(pid, ids) {
            self.restore_steps(sample.task, sample.time, &chain);
            self.pass_on_java(JavaMetric::Live, &sample)?;
            self.steps.clear();
            sample.class.insert_str(0, &holders);
            self.pass_on_java(JavaMetric::HeapHolders, &sample)?;
        }
        Ok(())
    }
}
