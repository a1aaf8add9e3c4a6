//! Reusing the outer frames of a thread's last stack.
//!
//! From any frame on, a walk depends only on its state there, the words that it reads, and the code map.
//! So where all three are as they were in the last walk, the rest of the stack is too.

use std::cell::{Cell, RefCell};
use std::ops::Range;

use super::snapshot::Snapshot;
use super::walk::Checkpoint;
use super::{Cut, Step};
use crate::analysis::codemap::{Generation, ProcessId};
use crate::base::{Address, Tid, Time};

/// Threads share this many places for their last stacks, by their ids.
const PLACES: usize = 256;

type Read = (Address, Result<Address, Cut>);

/// What the current walk has depended on.
#[derive(Default)]
pub struct Trail {
    reads: RefCell<Vec<Read>>,
    /// The map's answers hold from the first of these times to just before the second.
    valid: Cell<(Time, Time)>,
    checkpoints: RefCell<Vec<Checkpoint>>,
}

/// A thread's last whole stack. Each list starts at its outer end.
#[derive(Default)]
pub struct LastStack {
    owner: (ProcessId, Generation),
    valid: Range<Time>,
    steps: Vec<Step>,
    reads: Vec<Read>,
    /// The counts in these are of the steps and the reads that have followed them.
    checkpoints: Vec<Checkpoint>,
}

#[derive(Default)]
pub struct LastStacks(Vec<LastStack>);

impl LastStacks {
    pub fn of(&mut self, tid: Tid) -> &mut LastStack {
        self.0.resize_with(PLACES, LastStack::default);
        &mut self.0[tid.0 as usize % PLACES]
    }
}

impl Trail {
    pub fn note_read(&self, read: Read) {
        self.reads.borrow_mut().push(read);
    }

    pub fn read_count(&self) -> usize {
        self.reads.borrow().len()
    }

    pub fn narrow_to(&self, valid: &Range<Time>) {
        let (from, until) = self.valid.get();
        self.valid
            .set((from.max(valid.start), until.min(valid.end)));
    }

    pub fn note_checkpoint(&self, checkpoint: Checkpoint) {
        self.checkpoints.borrow_mut().push(checkpoint);
    }

    /// Takes back the last checkpoint, and the reads since.
    pub fn rewind(&self) {
        if let Some(last) = self.checkpoints.borrow_mut().pop() {
            self.reads.borrow_mut().truncate(last.read_count);
        }
    }

    pub fn clear(&self) {
        self.reads.borrow_mut().clear();
        self.checkpoints.borrow_mut().clear();
        self.valid.set((Time::ORIGIN, Time::NEVER));
    }
}

impl LastStack {
    /// Forgets the part that does not hold for a new copy of the stack.
    pub fn keep_what_holds(&mut self, snapshot: &Snapshot, generation: Generation) {
        let owner = (snapshot.process, generation);
        if std::mem::replace(&mut self.owner, owner) != owner
            || !self.valid.contains(&snapshot.time)
        {
            return self.checkpoints.clear();
        }
        let is_same = |&&(address, word): &&Read| snapshot.peek(address) == word;
        let same = self.reads.iter().take_while(is_same).count();
        let holding = self
            .checkpoints
            .partition_point(|checkpoint| checkpoint.read_count <= same);
        self.checkpoints.truncate(holding);
    }

    /// If the last walk has been in this state too, replaces the last step by the rest of that walk's.
    pub fn join(&mut self, now: &Checkpoint, steps: &mut Vec<Step>, trail: &Trail) -> bool {
        while self
            .checkpoints
            .pop_if(|earlier| earlier.frame.sp < now.frame.sp)
            .is_some()
        {}
        let Some(earlier) = self
            .checkpoints
            .last()
            .filter(|earlier| earlier.has_same_state(now))
        else {
            return false;
        };
        self.steps.truncate(earlier.step_count);
        self.reads.truncate(earlier.read_count);
        trail.narrow_to(&self.valid);
        steps.pop();
        let inner = steps.len();
        steps.extend(self.steps.iter().rev());
        self.add_inner(&steps[..inner], trail);
        true
    }

    /// For a walk that has come to the thread's first frame by itself.
    pub fn replace(&mut self, steps: &[Step], trail: &Trail) {
        self.checkpoints.clear();
        self.steps.clear();
        self.reads.clear();
        self.add_inner(steps, trail);
    }

    fn add_inner(&mut self, steps: &[Step], trail: &Trail) {
        self.steps.extend(steps.iter().rev());
        self.reads.extend(trail.reads.borrow().iter().rev());
        // A checkpoint's own last step counts as following it, since the walk may have replaced that.
        let from_outside = |checkpoint: &Checkpoint| Checkpoint {
            step_count: (self.steps.len() + 1).saturating_sub(checkpoint.step_count),
            read_count: self.reads.len() - checkpoint.read_count,
            ..*checkpoint
        };
        let checkpoints = trail.checkpoints.borrow();
        let joinable = checkpoints
            .iter()
            .rev()
            .filter(|checkpoint| checkpoint.can_be_joined());
        self.checkpoints.extend(joinable.map(from_outside));
        let (from, until) = trail.valid.get();
        self.valid = from..until;
    }
}
