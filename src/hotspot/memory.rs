//! Reading a JVM's memory, from inside its process or from outside.

use std::ops::Range;

/// The size of a pointer in the JVM.
pub const WORD: usize = size_of::<usize>();
/// No name of a type, a flag, a stub or a main class comes near this length.
const LONGEST_NAME: usize = 512;
/// A string is read in pieces that end at multiples of this size, so no piece crosses a page.
const STRING_PIECE: usize = 64;

/// A way to read the JVM's memory that refuses an address, rather than crash on it.
///
/// A read that succeeds may still return bytes that the JVM was changing. So a caller treats what
/// it reads as untrusted input, and checks afterwards that the object was alive throughout.
pub trait Memory {
    /// Fills `bytes` from `address`.
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()>;

    /// Appends the bytes of each range in turn, up to the first that cannot be read. Returns how many
    /// it has read. The caller bounds their sizes.
    fn append_all(&self, ranges: &[Range<usize>], bytes: &mut Vec<u8>) -> usize {
        let is_appended = |range: &&Range<usize>| {
            let start = bytes.len();
            bytes.resize(start + range.len(), 0);
            let is_read = self.copy(range.start, &mut bytes[start..]).is_some();
            if !is_read {
                bytes.truncate(start);
            }
            is_read
        };
        ranges.iter().take_while(is_appended).count()
    }

    fn array<const N: usize>(&self, address: usize) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.copy(address, &mut bytes)?;
        Some(bytes)
    }

    fn word(&self, address: usize) -> Option<usize> {
        self.array(address).map(usize::from_ne_bytes)
    }

    /// The word at each address, with one request for them all.
    fn words(&self, addresses: &[usize]) -> Option<Vec<u64>> {
        let ranges = Vec::from_iter(
            addresses
                .iter()
                .map(|&start| start..start.saturating_add(WORD)),
        );
        let mut bytes = Vec::new();
        let is_whole = self.append_all(&ranges, &mut bytes) == ranges.len();
        is_whole.then(|| {
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|&word| u64::from_ne_bytes(word))
                .collect()
        })
    }

    /// The 32-bit number at `offset` in `object`.
    fn int(&self, object: usize, offset: usize) -> Option<i32> {
        self.array(object.checked_add(offset)?)
            .map(i32::from_ne_bytes)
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
        self.name_before(0, address, buffer)
    }

    /// The C string at `address`, if it is short and all printable ASCII, as the names of the JVM's
    /// code are.
    fn name_at(&self, address: usize) -> Option<String> {
        let name = self.name(address, &mut NameBuffer::default())?.to_owned();
        let is_printable = name.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        (is_printable && !name.is_empty()).then_some(name)
    }

    /// As [`Self::name`], but ends at the first `separator` too.
    fn name_before<'a>(
        &self,
        separator: u8,
        address: usize,
        buffer: &'a mut NameBuffer,
    ) -> Option<&'a str> {
        let mut length = 0;
        loop {
            let start = address.checked_add(length)?;
            let piece = buffer
                .0
                .get_mut(length..length + STRING_PIECE - start % STRING_PIECE)?;
            self.copy(start, piece)?;
            match piece
                .iter()
                .position(|&byte| byte == 0 || byte == separator)
            {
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

/// A copy of some of the JVM's memory, whose addresses count from its start.
impl Memory for &[u8] {
    #[inline]
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        bytes.copy_from_slice(self.get(address..)?.get(..bytes.len())?);
        Some(())
    }
}

/// A process's file `mem`.
impl Memory for std::fs::File {
    fn copy(&self, address: usize, bytes: &mut [u8]) -> Option<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, bytes, address as u64).ok()
    }
}
