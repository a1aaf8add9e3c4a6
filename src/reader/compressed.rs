//! HotSpot's compressed numbers, and the line tables that are made of them.

use crate::base::bytes::from_zigzag;
use crate::formats::meta::LineStart;

// The JVM compresses numbers by Pack200's UNSIGNED5. A byte below `LAST_BYTES` ends the number.
const LAST_BYTES: u8 = 192;
const BITS_PER_BYTE: u32 = 6;
const MOST_BYTES: u32 = 5;

// A line table is a series of steps in bytecode index and line. Most take one byte, with the line's
// in its low bits.
const END_OF_LINES: u8 = 0;
const LONG_STEP_FOLLOWS: u8 = 0xff;
const LINE_BITS: u8 = 3;
const LINE_MASK: u8 = (1 << LINE_BITS) - 1;

/// Reads as HotSpot's class of this name does, but gives `None` when the bytes run out.
pub struct CompressedReadStream<'a>(&'a [u8], Unsigned5);

/// How a release compresses numbers.
#[derive(Clone, Copy, Default)]
pub struct Unsigned5 {
    /// From JDK 20 on no byte of a number is 0, so each is 1 greater than its digit.
    lowest_byte: u8,
}

impl Unsigned5 {
    pub fn of_release(release: u32) -> Self {
        Self {
            lowest_byte: u8::from(release >= 20),
        }
    }
}

impl<'a> CompressedReadStream<'a> {
    pub fn new(bytes: &'a [u8], form: Unsigned5) -> Self {
        Self(bytes, form)
    }

    pub fn read_int(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for position in 0..MOST_BYTES {
            let byte = self.read_byte()?;
            let digit = byte.checked_sub(self.1.lowest_byte)?;
            sum = sum.wrapping_add(u32::from(digit) << (BITS_PER_BYTE * position));
            if byte < LAST_BYTES {
                break;
            }
        }
        Some(sum)
    }

    fn read_signed_int(&mut self) -> Option<i32> {
        self.read_int().map(from_zigzag)
    }

    fn read_byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }
}

/// Yields the entries of a `ConstMethod`'s line table.
pub struct CompressedLines<'a> {
    stream: CompressedReadStream<'a>,
    last: LineStart,
}

impl<'a> CompressedLines<'a> {
    pub fn new(bytes: &'a [u8], form: Unsigned5) -> Self {
        Self {
            stream: CompressedReadStream::new(bytes, form),
            last: LineStart { bci: 0, line: 0 },
        }
    }

    fn step(&mut self, bci_step: i32, line_step: i32) -> LineStart {
        self.last.bci = self.last.bci.wrapping_add_signed(bci_step);
        self.last.line = self.last.line.wrapping_add_signed(line_step);
        self.last
    }
}

impl Iterator for CompressedLines<'_> {
    type Item = LineStart;

    fn next(&mut self) -> Option<LineStart> {
        match self.stream.read_byte()? {
            END_OF_LINES => None,
            LONG_STEP_FOLLOWS => {
                let bci_step = self.stream.read_signed_int()?;
                let line_step = self.stream.read_signed_int()?;
                Some(self.step(bci_step, line_step))
            }
            both_steps => {
                let bci_step = both_steps >> LINE_BITS;
                let line_step = both_steps & LINE_MASK;
                Some(self.step(bci_step.into(), line_step.into()))
            }
        }
    }
}
