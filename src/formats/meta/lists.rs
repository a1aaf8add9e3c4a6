//! The packed lists inside records: inline scopes and line tables.

use super::encoding::Field;
use crate::base::bytes::Cursor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub method: u32,
    /// 0 if unknown.
    pub line: u32,
}

/// For each range of a method's code, the frames that it stands for, outermost first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scopes<'a>(&'a [u8]);

impl Scopes<'_> {
    /// Calls `visit` with each range's end offset and frames. A range starts where the one before
    /// it ends.
    pub fn for_each(&self, mut visit: impl FnMut(u32, &[Frame])) {
        let (mut cursor, mut frames, mut end) = (Cursor::new(self.0), Vec::new(), 0u32);
        let mut next = || {
            end = end.checked_add(u32::read(&mut cursor)?)?;
            frames.truncate(u32::read(&mut cursor)? as usize);
            for _ in 0..u32::read(&mut cursor)? {
                frames.push(Frame {
                    method: u32::read(&mut cursor)?,
                    line: u32::read(&mut cursor)?,
                });
            }
            visit(end, &frames);
            Some(())
        };
        while next().is_some() {}
    }
}

impl<'a> Field<'a> for Scopes<'a> {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
    }

    fn read(cursor: &mut Cursor<'a>) -> Option<Self> {
        Field::read(cursor).map(Self)
    }
}

/// Packs scopes, merging neighbours that are equal.
#[derive(Default)]
pub struct ScopesBuilder {
    bytes: Vec<u8>,
    /// The range that may still grow: its frames, and how many of them the range before it shares.
    frames: Vec<Frame>,
    shared: usize,
    start: u32,
    end: u32,
}

impl ScopesBuilder {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.frames.clear();
        (self.shared, self.start, self.end) = (0, 0, 0);
    }

    /// Where the last range ends.
    pub fn end(&self) -> u32 {
        self.end
    }

    /// Gives `frames` to the code from the last range's end up to `end`.
    pub fn push(&mut self, end: u32, frames: &[Frame]) {
        let shared = self
            .frames
            .iter()
            .zip(frames)
            .take_while(|(old, new)| old == new)
            .count();
        if shared < frames.len().max(self.frames.len()) {
            self.close_range();
            self.frames.truncate(shared);
            self.frames.extend_from_slice(&frames[shared..]);
            self.shared = shared;
        }
        self.end = end;
    }

    pub fn finish(&mut self) -> Scopes<'_> {
        self.close_range();
        self.frames.clear();
        Scopes(&self.bytes)
    }

    fn close_range(&mut self) {
        if self.frames.is_empty() {
            return;
        }
        let added = &self.frames[self.shared..];
        for number in [
            self.end - self.start,
            self.shared as u32,
            added.len() as u32,
        ] {
            number.write(&mut self.bytes);
        }
        for frame in added {
            frame.method.write(&mut self.bytes);
            frame.line.write(&mut self.bytes);
        }
        self.start = self.end;
    }
}

/// Pairs of a bytecode index and the line that starts there, in ascending order of index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LineTable<'a>(&'a [u8]);

impl<'a> LineTable<'a> {
    pub fn pack(entries: &[(u32, u32)], buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        let mut previous = (0, 0);
        for &(bci, line) in entries {
            bci.wrapping_sub(previous.0).write(buffer);
            (line.wrapping_sub(previous.1) as i32).write(buffer);
            previous = (bci, line);
        }
        Self(buffer)
    }

    /// 0 if unknown.
    pub fn line_at(&self, bci: u32) -> u32 {
        let (mut cursor, mut start, mut line) = (Cursor::new(self.0), 0u32, 0u32);
        while let (Some(advance), Some(change)) = (u32::read(&mut cursor), i32::read(&mut cursor)) {
            start = start.saturating_add(advance);
            if start > bci {
                break;
            }
            line = line.wrapping_add_signed(change);
        }
        line
    }
}

impl<'a> Field<'a> for LineTable<'a> {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
    }

    fn read(cursor: &mut Cursor<'a>) -> Option<Self> {
        Field::read(cursor).map(Self)
    }
}
