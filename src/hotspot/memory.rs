//! Reading a JVM's memory, from inside its process or from outside.

use std::ops::Range;

/// The size of a pointer in the JVM.
pub const WORD: usize = size_of::<usize>();
/// No name that the JVM gives its own types, flags and stubs comes near this length.
const LONGEST_NAME: usize = 256;
/// A string is read in pieces that end at multiples of this size, so no piece crosses a page.
const STRING_PIECE: usize = 64;

/// A way to read the JVM's memory that refuses an address, rather than crash on it.
///
/// A read that succeeds may still return bytes that the JVM was changing. So a caller treats what
/// it reads as untrusted input, and checks afterwards that the object was alive throughout.
pub trait Memory {
    /// Fills `bytes` from `address`.
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()>;

    fn array<const N: usize>(&self, address: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.copy(address, &mut bytes)?;
        Some(bytes)
    }

    fn word(&self, address: usize) -> Option<usize> {
        self.array(address).map(usize::from_ne_bytes)
    }

    /// The pointer at `offset` in `object`. `None` if it is null.
    fn pointer(&self, object: usize, offset: usize) -> Option<usize> {
        self.word(object.checked_add(offset)?)
            .filter(|&pointer| pointer != 0)
    }

    /// Replaces the contents of `bytes`. The caller bounds the size of `range`.
    fn copy_range(&self, range: Range<usize>, bytes: &mut Vec<u8>) -> Option<()> {
        bytes.clear();
        bytes.resize(range.len(), 0);
        self.copy(range.start, bytes)
    }

    /// The C string at `address`, read into `buffer`. `None` if it is too long to be a name.
    fn name<'a>(&self, address: usize, buffer: &'a mut NameBuffer) -> Option<&'a str> {
        let mut length = 0;
        loop {
            let start = address.checked_add(length)?;
            let piece = buffer
                .0
                .get_mut(length..length + STRING_PIECE - start % STRING_PIECE)?;
            self.copy(start, piece)?;
            match piece.iter().position(|&byte| byte == 0) {
                Some(end) => return str::from_utf8(&buffer.0[..length + end]).ok(),
                None => length += piece.len(),
            }
        }
    }
}

/// Room for one name, so that reading thousands of names allocates nothing.
pub struct NameBuffer([u8; LONGEST_NAME]);

impl Default for NameBuffer {
    fn default() -> Self {
        Self([0; LONGEST_NAME])
    }
}
