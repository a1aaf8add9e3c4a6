//! Numbers and strings.

use std::borrow::Cow;

use super::ConstantId;

/// Up to this many bytes of a number hold seven bits each, the lowest first. A ninth holds eight.
const SHORT_BYTES: u32 = 8;
const CONTINUES: u8 = 0x80;

/// A string starts with one of these.
const NULL: u8 = 0;
const EMPTY: u8 = 1;
const IN_POOL: u8 = 2;
const UTF_8: u8 = 3;
const UTF_16: u8 = 4;
const LATIN_1: u8 = 5;

/// No name in a class file is longer. We cut a string here, since many frames can each copy it.
const LONGEST_TEXT: usize = 65_535;

/// Reads from the front of a slice. Every read gives `None` when the data runs out.
#[derive(Clone, Copy)]
pub struct Decoder<'a>(pub &'a [u8]);

/// A string that has not been decoded yet.
#[derive(Clone, Copy)]
pub enum Text<'a> {
    Utf8(&'a [u8]),
    Latin1(&'a [u8]),
    /// A number for each UTF-16 code unit.
    Utf16(&'a [u8]),
    InPool(ConstantId),
}

/// The top bit of each byte that ends a number.
fn last_bytes_in(word: u64) -> u64 {
    !word & u64::from_le_bytes([CONTINUES; 8])
}

impl<'a> Decoder<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn take(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    /// The lengths of numbers vary too much for a branch on each byte, so this has none.
    #[inline(always)]
    pub fn number(&mut self) -> Option<u64> {
        let (word, last_bytes) = self.word_ahead();
        if last_bytes == 0 {
            return self.number_by_bytes();
        }
        let bits = last_bytes.trailing_zeros() + 1;
        self.take((bits / u8::BITS).into())?;
        Some(join_groups(word & (u64::MAX >> (u64::BITS - bits))))
    }

    #[cold]
    fn number_by_bytes(&mut self) -> Option<u64> {
        let mut value = 0;
        for position in 0..SHORT_BYTES {
            let byte = self.byte()?;
            value |= u64::from(byte & !CONTINUES) << (7 * position);
            if byte & CONTINUES == 0 {
                return Some(value);
            }
        }
        Some(value | u64::from(self.byte()?) << (7 * SHORT_BYTES))
    }

    pub fn skip_numbers(&mut self, mut count: u64) -> Option<()> {
        while count > 0 {
            count -= self.skip_fewer_numbers_than(count) + 1;
            self.number()?;
        }
        Some(())
    }

    /// Says how many numbers it has skipped. Most of a file is skipped this way, so it takes eight bytes
    /// at a time, wherever numbers begin. It stops before a number of nine bytes, whose end has no mark.
    fn skip_fewer_numbers_than(&mut self, count: u64) -> u64 {
        let (mut skipped, mut next_number) = (0, 0);
        for (index, &bytes) in self.0.as_chunks::<8>().0.iter().enumerate() {
            let last_bytes = last_bytes_in(u64::from_le_bytes(bytes));
            let first_end = 8 * index + (last_bytes.trailing_zeros() / u8::BITS) as usize;
            // The product has the sum of all bytes in its highest.
            let ends = (last_bytes >> 7).wrapping_mul(u64::from_le_bytes([1; 8])) >> 56;
            if first_end - next_number >= SHORT_BYTES as usize || skipped + ends >= count {
                break;
            }
            skipped += ends;
            next_number = 8 * (index + 1) - (last_bytes.leading_zeros() / u8::BITS) as usize;
        }
        self.0 = &self.0[next_number..];
        skipped
    }

    /// The next eight bytes, with the first lowest, and then their [`last_bytes_in`].
    /// Both are 0 if fewer are left.
    #[inline]
    fn word_ahead(&self) -> (u64, u64) {
        let Some(&bytes) = self.0.first_chunk() else {
            return (0, 0);
        };
        let word = u64::from_le_bytes(bytes);
        (word, last_bytes_in(word))
    }

    /// A null string reads as an empty one.
    pub fn text(&mut self) -> Option<Text<'a>> {
        let encoding = self.byte()?;
        if matches!(encoding, NULL | EMPTY) {
            return Some(Text::Utf8(&[]));
        }
        let number = self.number()?;
        match encoding {
            IN_POOL => Some(Text::InPool(ConstantId(number))),
            UTF_8 => self.take(number).map(Text::Utf8),
            LATIN_1 => self.take(number).map(Text::Latin1),
            UTF_16 => {
                let start = self.0;
                self.skip_numbers(number)?;
                Some(Text::Utf16(&start[..start.len() - self.0.len()]))
            }
            _ => None,
        }
    }
}

/// Drops the top bit of each byte, and closes the gaps: between bytes, then pairs, then halves.
#[inline]
fn join_groups(bytes: u64) -> u64 {
    let pairs = (bytes & 0x007f_007f_007f_007f) | (bytes & 0x7f00_7f00_7f00_7f00) >> 1;
    let halves = (pairs & 0x0000_3fff_0000_3fff) | (pairs & 0x3fff_0000_3fff_0000) >> 2;
    (halves & 0x0000_0000_0fff_ffff) | (halves & 0x0fff_ffff_0000_0000) >> 4
}

impl<'a> Text<'a> {
    /// A string that lies in a pool reads as empty. [`super::Pools::text`] looks it up.
    pub fn decode(self) -> Cow<'a, str> {
        let cut = |bytes: &'a [u8]| &bytes[..bytes.len().min(LONGEST_TEXT)];
        match self {
            Self::Utf8(bytes) => String::from_utf8_lossy(cut(bytes)),
            Self::Latin1(bytes) => cut(bytes).iter().copied().map(char::from).collect(),
            Self::Utf16(bytes) => {
                let mut decoder = Decoder(cut(bytes));
                let units: Vec<_> = std::iter::from_fn(|| Some(decoder.number()? as u16)).collect();
                String::from_utf16_lossy(&units).into()
            }
            Self::InPool(_) => "".into(),
        }
    }
}

#[derive(Default)]
pub struct Encoder(pub Vec<u8>);

impl Encoder {
    /// A `boolean`, an `int` that is not negative and a constant's id are all written this way.
    pub fn number(&mut self, mut value: u64) {
        for _ in 0..SHORT_BYTES {
            if value < u64::from(CONTINUES) {
                break;
            }
            self.0.push(value as u8 | CONTINUES);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    pub fn numbers(&mut self, values: &[u64]) {
        for &value in values {
            self.number(value);
        }
    }

    /// async-profiler's reader takes no other encoding for a symbol, not even for an empty one.
    pub fn text(&mut self, text: &str) {
        self.0.push(UTF_8);
        self.number(text.len() as u64);
        self.0.extend(text.as_bytes());
    }

    /// Puts the size in front of the event that has been written from `start` on.
    pub(super) fn finish_event(&mut self, start: usize) {
        // The size counts its own bytes.
        let body_size = self.0.len() - start;
        let mut size_bytes = 1;
        while body_size + size_bytes >= 1 << (7 * size_bytes) {
            size_bytes += 1;
        }
        self.number((body_size + size_bytes) as u64);
        self.0[start..].rotate_right(size_bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ninth_byte_of_a_number_has_eight_bits() {
        for (value, bytes) in [
            (127, &[0x7f][..]),
            (128, &[0x80, 1]),
            (u64::MAX, &[0xff; 9]),
        ] {
            let mut encoder = Encoder::default();
            encoder.number(value);
            assert_eq!(encoder.0, bytes);
            assert_eq!(Decoder(bytes).number(), Some(value));
        }
    }

    #[test]
    fn numbers_of_every_length_are_read_and_skipped() {
        let values: Vec<u64> = (0..100)
            .flat_map(|position| [0xfedc_ba98_7654_3211 >> (position * 7 % 64), position, 300])
            .collect();
        let mut encoder = Encoder::default();
        encoder.numbers(&values);
        let mut reading = Decoder(&encoder.0);
        for (count, value) in (1..).zip(values) {
            assert_eq!(reading.number(), Some(value));
            let mut skipping = Decoder(&encoder.0);
            assert_eq!(skipping.skip_numbers(count), Some(()));
            assert_eq!(skipping.0.len(), reading.0.len());
        }
        assert_eq!(Decoder(&encoder.0).skip_numbers(301), None);
    }

    #[test]
    fn the_size_of_an_event_counts_itself() {
        for body_size in [0, 126, 127, 128, 16_381, 16_382, 16_383] {
            let mut encoder = Encoder(vec![7; body_size]);
            encoder.finish_event(0);
            let mut decoder = Decoder(&encoder.0);
            assert_eq!(decoder.number(), Some(encoder.0.len() as u64));
            assert_eq!(decoder.0, vec![7; body_size]);
        }
    }

    #[test]
    fn every_encoding_of_a_string_is_read() {
        for bytes in [
            &b"\x03\x03n\xc3\xa9"[..],
            b"\x04\x02n\xe9\x01",
            b"\x05\x02n\xe9",
        ] {
            assert_eq!(Decoder(bytes).text().unwrap().decode(), "né");
        }
    }
}
