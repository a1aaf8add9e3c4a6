//! The packed lists inside records: inline scopes and line tables.

use super::MethodId;
use super::encoding::Field;
use crate::base::bytes::Cursor;

/// One of the Java frames that a piece of compiled code stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeFrame {
    pub method: MethodId,
    /// 0 if unknown.
    pub line: u32,
}

/// For each range of a method's code, the frames that it stands for, outermost first. It holds
/// them packed, as `docs/meta-format.md` describes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scopes<'a>(pub &'a [u8]);

impl Scopes<'_> {
    /// Calls `visit` with each range's end offset and frames. A range starts where the one before
    /// it ends. A list that is damaged ends early.
    pub fn visit_ranges(self, mut visit: impl FnMut(u32, &[ScopeFrame])) {
        let mut cursor = Cursor::new(self.0);
        let mut frames = Vec::new();
        let mut start = 0;
        while let Some(end) = Self::read_range(&mut cursor, start, &mut frames) {
            visit(end, &frames);
            start = end;
        }
    }

    /// Turns the `frames` of one range into those of the next, and returns where that one ends.
    fn read_range(cursor: &mut Cursor, start: u32, frames: &mut Vec<ScopeFrame>) -> Option<u32> {
        let length = u32::read(cursor)?;
        let kept = u32::read(cursor)?;
        let added = u32::read(cursor)?;
        frames.truncate(kept as usize);
        for _ in 0..added {
            frames.push(ScopeFrame {
                method: Field::read(cursor)?,
                line: Field::read(cursor)?,
            });
        }
        start.checked_add(length)
    }
}

/// Packs scopes, merging neighbours that are equal.
#[derive(Default)]
pub struct ScopesBuilder {
    packed: Vec<u8>,
    /// The frames of the last range, which may still grow and so is not packed yet.
    frames: Vec<ScopeFrame>,
    /// How many of them it shares with the range before it.
    shared: usize,
    start: u32,
    end: u32,
}

impl ScopesBuilder {
    pub fn clear(&mut self) {
        self.packed.clear();
        self.frames.clear();
        self.shared = 0;
        self.start = 0;
        self.end = 0;
    }

    /// Where the last range ends.
    pub fn end(&self) -> u32 {
        self.end
    }

    /// Gives `frames` to the code from the last range's end up to `end`.
    pub fn push(&mut self, end: u32, frames: &[ScopeFrame]) {
        let pairs = self.frames.iter().zip(frames);
        let shared = pairs.take_while(|(old, new)| old == new).count();
        let is_same_as_last = shared == frames.len() && shared == self.frames.len();
        if !is_same_as_last {
            self.pack_last_range();
            self.frames.truncate(shared);
            self.frames.extend_from_slice(&frames[shared..]);
            self.shared = shared;
        }
        self.end = end;
    }

    pub fn finish(&mut self) -> Scopes<'_> {
        self.pack_last_range();
        self.frames.clear();
        self.packed()
    }

    /// The scopes, once they are finished.
    pub fn packed(&self) -> Scopes<'_> {
        Scopes(&self.packed)
    }

    fn pack_last_range(&mut self) {
        if self.frames.is_empty() {
            return;
        }
        let added = &self.frames[self.shared..];
        (self.end - self.start).write(&mut self.packed);
        (self.shared as u32).write(&mut self.packed);
        (added.len() as u32).write(&mut self.packed);
        for frame in added {
            frame.method.write(&mut self.packed);
            frame.line.write(&mut self.packed);
        }
        self.start = self.end;
    }
}

/// The JVM's counts for some methods, which `traps.rs` packs and unpacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TrapList<'a>(pub &'a [u8]);

/// From this bytecode index on, a method's code belongs to this source line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LineStart {
    pub bci: u32,
    pub line: u32,
}

/// A method's [`LineStart`]s in ascending order of index, each packed as its step from the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LineTable<'a>(pub &'a [u8]);

impl<'a> LineTable<'a> {
    pub fn pack(starts: &[LineStart], buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        let mut previous = LineStart::default();
        for &start in starts {
            start.bci.wrapping_sub(previous.bci).write(buffer);
            (start.line.wrapping_sub(previous.line) as i32).write(buffer);
            previous = start;
        }
        Self(buffer)
    }

    /// 0 if unknown.
    #[cfg(any(test, feature = "cli"))]
    pub fn line_at(self, bci: u32) -> u32 {
        let mut cursor = Cursor::new(self.0);
        let mut start = LineStart::default();
        while let (Some(bci_step), Some(line_step)) =
            (u32::read(&mut cursor), i32::read(&mut cursor))
        {
            start.bci = start.bci.saturating_add(bci_step);
            if start.bci > bci {
                break;
            }
            start.line = start.line.wrapping_add_signed(line_step);
        }
        start.line
    }
}
