//! The walk over one copy of a stack, from the leaf outwards.

use super::entry::is_in_entry_code;
use super::hotspot::Guess;
use super::native::NativeUnwinder;
use super::needs::Needs;
use super::reuse::LastStack;
use super::rules::Rules;
use super::snapshot::{MachineFrame, Snapshot};
use super::{Cut, Step};
use crate::analysis::codemap::{Answer, CodeMap, Place, Resolver, Unread};
use crate::base::Address;
use crate::hotspot::stub_kind::StubKind;
use std::ops::Range;

/// More frames than fit in the largest stack copy.
const MOST_FRAMES: usize = 4096;

/// The state of one stack walk. The methods for the JVM's own frames are in `hotspot`.
pub struct StackWalk<'a> {
    pub(super) map: &'a CodeMap,
    pub(super) rules: &'static Rules,
    pub(super) snapshot: Snapshot<'a>,
    /// The frames found so far, leaf first.
    pub(super) steps: &'a mut Vec<Step>,
    /// The Java frame that called the native code which we are in, as the JVM noted it.
    pub(super) anchor: Option<MachineFrame>,
    pub(super) guess: Option<Guess>,
    /// The stack pointer at which the walk last resumed. The walk only ever resumes further out, so
    /// it cannot loop.
    pub(super) last_resumed_at: Address,
    pub(super) native: &'a mut NativeUnwinder,
    pub(super) needs: &'a Needs,
    resolver: &'a mut Resolver,
    /// A caller is looked up to check it, and then again to step out of it.
    last_found: Option<(Address, Place)>,
}

/// The state of a walk before one of its frames.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub frame: MachineFrame,
    pub step_count: usize,
    pub read_count: usize,
    /// Stepping out of a frame may replace the step before it.
    pub last_step: Option<Step>,
    pub anchor: Option<MachineFrame>,
    pub guess: Option<Guess>,
    pub last_resumed_at: Address,
}

impl Checkpoint {
    /// A guess may take back earlier steps, and a leaf has its registers.
    pub fn can_be_joined(&self) -> bool {
        self.guess.is_none() && self.last_step.is_some() && !self.frame.is_interrupted
    }

    pub fn has_same_state(&self, other: &Self) -> bool {
        let state = |at: &Self| {
            (
                at.frame,
                at.last_step,
                at.anchor,
                at.last_resumed_at,
                at.guess.is_none(),
            )
        };
        state(self) == state(other)
    }
}

impl<'a> StackWalk<'a> {
    pub fn new(
        map: &'a CodeMap,
        resolver: &'a mut Resolver,
        native: &'a mut NativeUnwinder,
        needs: &'a Needs,
        snapshot: Snapshot<'a>,
        steps: &'a mut Vec<Step>,
    ) -> Self {
        Self {
            map,
            rules: snapshot.rules,
            snapshot,
            steps,
            anchor: None,
            guess: None,
            last_resumed_at: Address::NULL,
            resolver,
            last_found: None,
            native,
            needs,
        }
    }

    /// Walks from the leaf, or from where an earlier attempt has stopped. If it notes a need, it stops too,
    /// and may return where the next attempt can go on.
    pub fn run(mut self, from: Option<Checkpoint>, last: &mut LastStack) -> Option<Checkpoint> {
        let (mut frame, trail) = (self.snapshot.leaf, self.snapshot.trail);
        if let Some(checkpoint) = from {
            frame = self.restore(checkpoint);
            trail.rewind();
        } else {
            self.steps.clear();
            trail.clear();
            last.keep_what_holds(&self.snapshot, self.map.generation());
            self.anchor = self
                .snapshot
                .anchor
                .and_then(|anchor| self.frame_at(anchor));
            if self.needs.are_any() {
                return None;
            }
        }
        while self.steps.len() < MOST_FRAMES {
            let checkpoint = self.checkpoint(frame);
            if last.join(&checkpoint, self.steps, trail) {
                return None;
            }
            trail.note_checkpoint(checkpoint);
            let (caller, is_native) = self.step_out_of(&mut frame);
            if self.needs.are_any() {
                return Some(checkpoint);
            }
            let cut = match caller {
                Ok(Some(caller)) => {
                    frame = caller;
                    continue;
                }
                Ok(None) => {
                    last.replace(self.steps, trail);
                    return None;
                }
                Err(cut) => cut,
            };
            let resumed = (cut == Cut::Broken)
                .then(|| self.resume(frame, is_native))
                .flatten();
            // Resuming may have taken back any number of steps.
            if self.needs.are_any() {
                return None;
            }
            let Some(resumed) = resumed else {
                self.mark_gap(cut);
                return None;
            };
            frame = resumed;
        }
        self.mark_gap(Cut::TooDeep);
        None
    }

    /// Adds the step of `frame`. Returns its caller, or `None` if it is the thread's first, and whether it
    /// is in native code.
    fn step_out_of(
        &mut self,
        frame: &mut MachineFrame,
    ) -> (Result<Option<MachineFrame>, Cut>, bool) {
        let is_leaf = self.steps.is_empty();
        let place = self.find(frame.position());
        if self.needs.are_any() {
            return (Err(Cut::Broken), false);
        }
        *frame = self.with_noted_frame_pointer(*frame, place);
        let (caller, is_native) = match self.step_in_jvm_code(*frame, place) {
            Some(caller) => (caller.map(Some), false),
            None => (self.step_in_native_code(*frame, place), true),
        };
        match caller {
            // Only a leaf can have taken no stack at all.
            Ok(Some(caller)) if caller.sp < frame.sp || (caller.sp == frame.sp && !is_leaf) => {
                (Err(Cut::Broken), is_native)
            }
            _ => (caller, is_native),
        }
    }

    fn checkpoint(&self, frame: MachineFrame) -> Checkpoint {
        Checkpoint {
            frame,
            step_count: self.steps.len(),
            read_count: self.snapshot.trail.read_count(),
            last_step: self.steps.last().copied(),
            anchor: self.anchor,
            guess: self.guess,
            last_resumed_at: self.last_resumed_at,
        }
    }

    fn restore(&mut self, checkpoint: Checkpoint) -> MachineFrame {
        self.steps.truncate(checkpoint.step_count.saturating_sub(1));
        self.steps.extend(checkpoint.last_step);
        self.anchor = checkpoint.anchor;
        self.guess = checkpoint.guess;
        self.last_resumed_at = checkpoint.last_resumed_at;
        checkpoint.frame
    }

    pub(super) fn find(&mut self, address: Address) -> Place {
        if let Some((last_address, place)) = self.last_found
            && last_address == address
        {
            return place;
        }
        let Snapshot { process, time, .. } = self.snapshot;
        let Answer {
            found: place,
            valid,
        } = self.resolver.find(self.map, process, address, time);
        if place == Place::UNREAD {
            self.note_need(Unread::Code(address));
        } else {
            self.snapshot.trail.narrow_to(&valid);
        }
        self.last_found = Some((address, place));
        place
    }

    /// A later walk may find what this one has to go without, so it must not reuse this one.
    pub(super) fn note_need(&self, unread: Unread) {
        if !self.needs.note(unread) {
            self.snapshot.trail.narrow_to(&Range::default());
        }
    }

    /// Adds a cut for missing frames. Two in a row would be one gap, and frozen frames come first
    /// in that.
    pub(super) fn mark_gap(&mut self, cut: Cut) {
        if self.steps.last() == Some(&Step::cut(Cut::Frozen)) {
            return;
        }
        self.steps.pop_if(|step| step.is_cut());
        self.steps.push(Step::cut(cut));
    }

    /// Adds a frame that no meta file describes. Returns its caller, or `None` if it is the
    /// thread's first.
    fn step_in_native_code(
        &mut self,
        frame: MachineFrame,
        place: Place,
    ) -> Result<Option<MachineFrame>, Cut> {
        self.steps.push(Step::at(frame.pc, place));
        if let Some(interrupted) = self.interrupted_by_signal(frame, place) {
            return self.check_native_caller(interrupted.map(Some));
        }
        let has_table = self.native.has_table(self.map, frame, place);
        if !has_table && !frame.is_interrupted && is_in_entry_code(self.map, place) {
            return Ok(None);
        }
        if !has_table && let Some(caller) = self.caller_in_musl(frame, place) {
            return self.check_native_caller(Ok(caller));
        }
        if has_table || self.keeps_frame_pointer(place) {
            let caller = self
                .native
                .caller_of(self.map, &self.snapshot, frame, place);
            if caller == Err(Cut::Broken)
                && let Some(guessed) = self.caller_by_prologue(frame, place)
            {
                return Ok(Some(guessed));
            }
            return self.check_native_caller(caller);
        }
        // The JVM's assembly routines have no tables, and most have no frame either.
        if let Place::File { module, .. } = place
            && self.map.modules.file(module).is_some()
            && let Some(caller) = self.caller_of_bare_leaf(frame)
            && self.follows_call(caller.pc)
        {
            return Ok(Some(caller));
        }
        self.caller_without_tables(frame).map(Some)
    }

    /// Whether we may follow the frame pointer out of code that neither a table nor a meta file
    /// describes.
    fn keeps_frame_pointer(&self, place: Place) -> bool {
        if let Place::Code { id, .. } = place
            && self.map.dump_of(id).is_hotspot
        {
            let code = self.map.code(id);
            return code.is_stub(StubKind::Interpreter)
                || (self.rules.sets_frame_pointer)(&code.bytes);
        }
        // Other runtimes keep frame pointers in their generated code, and give no tables for it.
        !self.map.has_jvm(self.snapshot.process)
    }
}
