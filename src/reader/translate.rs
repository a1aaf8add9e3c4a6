//! From the scopes of a compiled method to line entries for the dump and scopes for the meta file.

use crate::base::machine::Machine;
use crate::formats::meta::{self, MethodId};
use crate::jitdump::Line;

/// Our own bytecode index for code that stands for no line at all.
const NO_BCI: i32 = i32::MIN;

/// What a translation must know of the methods in the scopes.
pub trait ScopeMethods {
    /// What a scope calls a method.
    type Key: Copy + Eq;
    /// Where the answers about a method are.
    type Slot: Copy + Eq;

    /// `None` if the method cannot be read.
    fn slot_for(&mut self, key: Self::Key) -> Option<Self::Slot>;

    fn id_in(&self, slot: Self::Slot) -> MethodId;

    /// 0 if the line is unknown.
    fn line_in(&self, slot: Self::Slot, bci: u32) -> u32;
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct SlotLine<Slot> {
    method: Slot,
    line: u32,
}

/// A line entry of the dump, which holds from the offset `start` in the code up to the next entry.
#[derive(Clone, Copy)]
struct LineEntry<Slot> {
    start: u32,
    source: SlotLine<Slot>,
}

/// A frame as the JVM gave it, and the slot of its method.
#[derive(Clone, Copy)]
struct GivenFrame<Key, Slot> {
    method: Key,
    bci: i32,
    slot: Slot,
}

/// Translates one method at a time, and keeps its buffers from each to the next.
#[derive(Default)]
pub struct ScopeTranslator<Key, Slot> {
    /// The method's machine code, which the caller fills in before [`Self::begin`].
    pub code: Vec<u8>,
    /// Whether the meta file gets the methods that are inlined.
    has_inlines: bool,
    scopes: meta::ScopesBuilder,
    line_entries: Vec<LineEntry<Slot>>,
    /// The frames of the current range of code, outermost first.
    given_frames: Vec<GivenFrame<Key, Slot>>,
    /// The same frames as the meta file wants them.
    meta_frames: Vec<meta::ScopeFrame>,
}

impl<Key: Copy + Eq, Slot: Copy + Eq> ScopeTranslator<Key, Slot> {
    pub fn begin(&mut self, has_inlines: bool) {
        self.has_inlines = has_inlines;
        self.scopes.clear();
        self.line_entries.clear();
        self.given_frames.clear();
        self.meta_frames.clear();
    }

    /// Gives `frames`, outermost first, the code from the end of the last range up to the offset `end`.
    /// A negative bytecode index stands for the method's entry.
    pub fn add_range(
        &mut self,
        methods: &mut impl ScopeMethods<Key = Key, Slot = Slot>,
        end: u64,
        frames: impl Iterator<Item = (Key, i32)>,
    ) -> Option<()> {
        let start = self.scopes.end();
        let end = end.min(self.code.len() as u64) as u32;
        let mut frames = frames.peekable();
        if end <= start || frames.peek().is_none() {
            return Some(());
        }
        let innermost = self.set_frames(methods, frames)?;
        let depth = if self.has_inlines {
            self.meta_frames.len()
        } else {
            1
        };
        self.scopes.push(end, &self.meta_frames[..depth]);
        // Most ranges go on with the line before them, and then we need not check whether they
        // follow a call.
        if !self.last_entry_is_for(innermost) {
            let start = Machine::HOST.stretch_over_return(&self.code, start);
            self.add_entry(LineEntry {
                start,
                source: innermost,
            });
        }
        Some(())
    }

    /// Gives the stubs and handlers after the last range to `method` itself.
    pub fn finish(
        &mut self,
        methods: &mut impl ScopeMethods<Key = Key, Slot = Slot>,
        method: Key,
    ) -> Option<()> {
        self.add_range(methods, u64::MAX, [(method, NO_BCI)].into_iter())?;
        if self.line_entries.iter().all(|entry| entry.source.line == 0) {
            self.line_entries.clear();
        }
        self.scopes.finish();
        Some(())
    }

    /// The scopes of the finished method.
    pub fn scopes(&self) -> meta::Scopes<'_> {
        self.scopes.packed()
    }

    /// The line entries of the finished method, for code at `address`. A file that is unknown is empty.
    pub fn lines<'a>(
        &'a self,
        address: u64,
        file_of: impl Fn(Slot) -> &'a [u8],
    ) -> impl Iterator<Item = Line<'a>> {
        self.line_entries.iter().map(move |entry| {
            let file = file_of(entry.source.method);
            Line {
                address: address + u64::from(entry.start),
                line: entry.source.line,
                file: if file.is_empty() { b"?" } else { file },
            }
        })
    }

    /// Makes `frames` the current ones, and returns the innermost method and line.
    fn set_frames(
        &mut self,
        methods: &mut impl ScopeMethods<Key = Key, Slot = Slot>,
        mut frames: std::iter::Peekable<impl Iterator<Item = (Key, i32)>>,
    ) -> Option<SlotLine<Slot>> {
        // Neighbouring ranges share most of their frames. And the first frame that differs has
        // most often kept its method, which spares us a look-up.
        let is_repeated = |given: &&GivenFrame<Key, Slot>| {
            frames.next_if_eq(&(given.method, given.bci)).is_some()
        };
        let shared = self.given_frames.iter().take_while(is_repeated).count();
        let mut replaced = self.given_frames.get(shared).copied();
        self.given_frames.truncate(shared);
        self.meta_frames.truncate(shared);

        for (method, bci) in frames {
            let slot = match replaced.take() {
                Some(frame) if frame.method == method => frame.slot,
                _ => methods.slot_for(method)?,
            };
            let line = match bci {
                NO_BCI => 0,
                bci => methods.line_in(slot, bci.max(0) as u32),
            };
            self.given_frames.push(GivenFrame { method, bci, slot });
            self.meta_frames.push(meta::ScopeFrame {
                method: methods.id_in(slot),
                line,
            });
        }
        Some(SlotLine {
            method: self.given_frames.last()?.slot,
            line: self.meta_frames.last()?.line,
        })
    }

    fn add_entry(&mut self, entry: LineEntry<Slot>) {
        // A start that was stretched over a return address can leave the last entry with no code.
        self.line_entries.pop_if(|last| last.start >= entry.start);
        if !self.last_entry_is_for(entry.source) {
            self.line_entries.push(entry);
        }
    }

    fn last_entry_is_for(&self, source: SlotLine<Slot>) -> bool {
        self.line_entries
            .last()
            .is_some_and(|entry| entry.source == source)
    }
}
