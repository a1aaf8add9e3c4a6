//! Reading the records of a meta file, which may still be growing.

use super::encoding::Field;
use super::{MAGIC, MetaRecord, VERSION};
use crate::base::bytes::Cursor;

/// Gives the bytes that follow the header, or says what is wrong with it.
pub fn check_header(file: &[u8]) -> Result<&[u8], String> {
    let mut cursor = Cursor::new(file);
    let has_magic = cursor.take(MAGIC.len() as u64) == Some(MAGIC);
    match cursor.u32() {
        Some(VERSION) if has_magic => Ok(cursor.rest()),
        Some(version) if has_magic => Err(format!(
            "meta format version {version} at offset 8 needs a newer jitprof"
        )),
        _ => Err("not a meta file: no magic number at offset 0".to_owned()),
    }
}

/// Iterates over records. A last record that is cut off ends the iteration without an error, and
/// stays unread.
#[derive(Clone, Copy)]
pub struct MetaReader<'a> {
    unread: &'a [u8],
    /// Where `unread` starts in the file.
    offset: u64,
}

impl<'a> MetaReader<'a> {
    /// `bytes` start with the record at `offset` in the file.
    pub fn new(bytes: &'a [u8], offset: u64) -> Self {
        Self {
            unread: bytes,
            offset,
        }
    }

    pub fn unread(&self) -> &'a [u8] {
        self.unread
    }
}

impl<'a> Iterator for MetaReader<'a> {
    type Item = Result<MetaRecord<'a>, String>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut cursor = Cursor::new(self.unread);
        let kind = cursor.varint()?;
        let payload = <&[u8]>::read(&mut cursor)?;

        let offset = self.offset;
        self.offset += (self.unread.len() - cursor.rest().len()) as u64;
        self.unread = cursor.rest();
        let record = MetaRecord::parse(kind, payload);
        Some(record.ok_or_else(|| format!("malformed record at offset {offset}")))
    }
}
