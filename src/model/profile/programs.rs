//! What each process of a profile runs. Pids differ from run to run, so this is what tells the
//! processes of a build apart.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{NodeId, Profile};
use crate::base::Pid;
use crate::base::table::Table;
use crate::hotspot::names::class_of_method;
use crate::model::{FrameId, Thread};

/// The name of a JVM whose `main` method has no samples, and whose facts do not name its program.
const ANY_JVM: &str = "java";

impl Profile {
    /// Fills `programs` with each JVM's main class, and with the name of any other process.
    pub fn name_programs(&mut self) {
        let mut programs = FxHashMap::<Pid, &str>::default();
        let mut threads = Vec::from_iter(&self.threads);
        // A process has the name of its first thread.
        threads.sort_by_key(|Thread { task, .. }| Reverse((task.tid.0 != task.pid.0, task.tid.0)));
        programs.extend(
            threads
                .iter()
                .map(|thread| (thread.task.pid, &*thread.name)),
        );

        let first_methods = self.first_methods();
        let mut main_classes = FxHashMap::<(Pid, &str), u64>::default();
        for bin in &self.bins {
            let Some(frame) = first_methods[bin.key.stack] else {
                continue;
            };
            let pid = self.threads[bin.key.thread].task.pid;
            programs.insert(pid, ANY_JVM);
            if let Some(class) = main_class_of(&self.frames.symbol_of(frame).name) {
                *main_classes.entry((pid, class)).or_default() += bin.amount.samples;
            }
        }
        for jvm in &self.jvms {
            programs.insert(Pid(jvm.pid), jvm.program.as_deref().unwrap_or(ANY_JVM));
        }
        // A stack that is cut short can start at another `main`, so the commonest wins.
        let mut main_classes = Vec::from_iter(main_classes);
        main_classes.sort_by_key(|&((_, class), samples)| (samples, class));
        programs.extend(main_classes.into_iter().map(|(pair, _)| pair));

        let program_of = |thread: &Thread| programs[&thread.task.pid].to_owned();
        self.programs = self.threads.iter().map(program_of).collect();
    }

    /// Makes each process a program of its own.
    pub fn add_pids_to_programs(&mut self) {
        for (program, thread) in self.programs.iter_mut().zip(&self.threads) {
            *program += &format!(" pid={}", thread.task.pid);
        }
    }

    /// For each stack, its outermost Java frame.
    fn first_methods(&self) -> Table<NodeId, Option<FrameId>> {
        let is_java = self.java_frames();
        let mut first: Table<NodeId, Option<FrameId>> = Table::new();
        for node in self.stacks.nodes() {
            let of_callers = node.parent.and_then(|parent| first[parent]);
            first.push(of_callers.or(is_java[node.item].then_some(node.item)));
        }
        first
    }
}

fn main_class_of(method: &str) -> Option<&str> {
    let class = class_of_method(method)?;
    let (_, rest) = method.split_once(class)?;
    let name = rest.get(1..)?.split('(').next()?;
    (name == "main").then_some(class)
}
