//! Bounds-checked reading of binary data.

use std::ffi::CStr;

/// Each byte of a LEB128 number holds seven of its bits, the lowest first.
const LEB128_BITS_PER_BYTE: usize = 7;
/// This bit is set in every byte of a LEB128 number but the last.
const LEB128_CONTINUES: u8 = 0x80;

/// Reads from the front of a slice. Every read gives `None` when the data runs out.
#[derive(Clone, Copy, Debug)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    big_endian: bool,
}

impl<'a> Cursor<'a> {
    /// A little-endian cursor.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::with_order(bytes, false)
    }

    /// A cursor for data that states its own byte order.
    pub fn with_order(bytes: &'a [u8], big_endian: bool) -> Self {
        Self {
            rest: bytes,
            big_endian,
        }
    }

    /// The bytes that have not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        let count = usize::try_from(count).ok()?;
        self.rest.split_off(..count)
    }

    /// The next `N` bytes, put in little-endian order.
    fn little_endian_bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        let mut bytes = *first;
        if self.big_endian {
            bytes.reverse();
        }
        Some(bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.little_endian_bytes().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.little_endian_bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.little_endian_bytes().map(u64::from_le_bytes)
    }

    /// The bytes up to a NUL, which is skipped.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = CStr::from_bytes_until_nul(self.rest).ok()?.to_bytes();
        self.rest = &self.rest[text.len() + 1..];
        Some(text)
    }

    /// An unsigned LEB128 number.
    pub fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(LEB128_BITS_PER_BYTE) {
            let byte = *self.rest.split_off_first()?;
            value |= u64::from(byte & !LEB128_CONTINUES) << shift;
            if byte & LEB128_CONTINUES == 0 {
                return Some(value);
            }
        }
        None
    }
}

/// Undoes the encoding that keeps a number's sign in its lowest bit, so that small negative numbers
/// are short.
pub fn from_zigzag(number: u32) -> i32 {
    let magnitude = (number >> 1) as i32;
    let is_negative = number & 1 == 1;
    if is_negative { !magnitude } else { magnitude }
}
