//! The walk over one copy of a stack, from the leaf outwards.

use super::entry::is_in_entry_code;
use super::hotspot::Guess;
use super::native::NativeUnwinder;
use super::rules::Rules;
use super::snapshot::{MachineFrame, Snapshot};
use super::{Cut, Step};
use crate::analysis::codemap::{CodeMap, Place, Resolver};
use crate::base::Address;
use crate::hotspot::stub_kind::StubKind;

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
    resolver: &'a mut Resolver,
    /// A caller is looked up to check it, and then again to step out of it.
    last_found: Option<(Address, Place)>,
}

impl<'a> StackWalk<'a> {
    pub fn new(
        map: &'a CodeMap,
        resolver: &'a mut Resolver,
        native: &'a mut NativeUnwinder,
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
        }
    }

    pub fn run(mut self) {
        let mut frame = self.snapshot.leaf;
        self.anchor = self
            .snapshot
            .anchor
            .and_then(|anchor| self.frame_at(anchor));
        while self.steps.len() < MOST_FRAMES {
            let is_leaf = self.steps.is_empty();
            let place = self.find(frame.position());
            frame = self.with_noted_frame_pointer(frame, place);
            let (caller, is_native) = match self.step_in_jvm_code(frame, place) {
                Some(caller) => (caller.map(Some), false),
                None => (self.step_in_native_code(frame, place), true),
            };
            let cut = match caller {
                Ok(None) => return,
                Ok(Some(caller)) => {
                    // Only a leaf can have taken no stack at all.
                    if caller.sp > frame.sp || (caller.sp == frame.sp && is_leaf) {
                        frame = caller;
                        continue;
                    }
                    Cut::Broken
                }
                Err(cut) => cut,
            };
            if cut == Cut::Broken
                && let Some(resumed) = self.resume(frame, is_native)
            {
                frame = resumed;
            } else {
                return self.mark_gap(cut);
            }
        }
        self.mark_gap(Cut::TooDeep);
    }

    pub(super) fn find(&mut self, address: Address) -> Place {
        if let Some((last_address, place)) = self.last_found
            && last_address == address
        {
            return place;
        }
        let Snapshot { process, time, .. } = self.snapshot;
        let place = self.resolver.find(self.map, process, address, time).found;
        self.last_found = Some((address, place));
        place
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
        if self.native.has_table(self.map, frame, place) || self.keeps_frame_pointer(place) {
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
        if !frame.is_interrupted && is_in_entry_code(self.map, place) {
            return Ok(None);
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
