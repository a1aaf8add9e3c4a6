//! Finding the frame pointer of a blocked thread, of which the kernel does not tell.
//!
//! The walk finds the frame pointer on the stack once a function has saved it. These rules are for
//! the frames that need it before then.

use crate::analysis::codemap::{Origin, Place};
use crate::analysis::unwind::snapshot::{MachineFrame, UNKNOWN_REGISTER};
use crate::analysis::unwind::walk::StackWalk;
use crate::base::Address;

/// How many bytes of arguments a function may have pushed for its call. A call of `syscall` has seven arguments.
const PUSHED_ARGUMENTS: [u64; 3] = [0, 16, 32];

impl StackWalk<'_> {
    /// `frame`, with its frame pointer if it is in generated code and something tells that.
    pub fn with_noted_frame_pointer(&mut self, frame: MachineFrame, place: Place) -> MachineFrame {
        let (UNKNOWN_REGISTER, Place::Code { id, .. }) = (frame.fp, place) else {
            return frame;
        };
        let noted = if matches!(self.map.code(id).origin, Origin::Trampoline { .. }) {
            self.find_proven_trampoline(frame.sp, Address::MAX)
                .filter(|mark| self.find(mark.pc).is_in(id))
        } else {
            self.anchor
                .filter(|anchor| anchor.fp >= frame.sp && self.find(anchor.position()).is_in(id))
        };
        MachineFrame {
            fp: noted.map_or(frame.fp, |noted| noted.fp),
            ..frame
        }
    }

    /// The caller of a library's function whose unwind table goes by the frame pointer. Its
    /// prologue says how far above the stack pointer that is, unless it has taken more stack since.
    /// So this is a guess.
    pub fn caller_by_prologue(
        &mut self,
        frame: MachineFrame,
        place: Place,
    ) -> Option<MachineFrame> {
        let (UNKNOWN_REGISTER, Place::File { module, .. }) = (frame.fp, place) else {
            return None;
        };
        let start = self.native.function_start(self.map, place)?;
        let code = self
            .map
            .modules
            .file(module)?
            .bytes
            .get(usize::try_from(start).ok()?..)?;
        let lowest = frame.sp + (self.rules.size_below_frame_pointer)(code)?;
        let caller = PUSHED_ARGUMENTS.into_iter().find_map(|pushed| {
            let linked = MachineFrame {
                fp: lowest + pushed,
                ..frame
            };
            let caller = self
                .native
                .caller_of(self.map, &self.snapshot, linked, place)
                .ok()??;
            self.follows_call(caller.pc).then_some(caller)
        })?;
        self.begin_guess(frame);
        Some(caller)
    }
}
