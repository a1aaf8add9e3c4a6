//! Finding the constants of a chunk.

use std::borrow::Cow;
use std::cell::Cell;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::encoding::{Decoder, Text};
use super::record::skip_value;
use super::vocabulary::{STRING, SYMBOL};
use super::{CHECKPOINT, Chunk, ConstantId, Record, TypeId, Types};

/// Where each constant lies. A constant is decoded only when it is asked for.
pub struct Pools<'types, 'a> {
    pub types: &'types Types,
    by_type: FxHashMap<TypeId, FxHashMap<ConstantId, &'a [u8]>>,
    bytes_read: Cell<usize>,
}

impl<'types, 'a> Pools<'types, 'a> {
    pub fn new(types: &'types Types) -> Self {
        Self {
            types,
            by_type: FxHashMap::default(),
            bytes_read: Cell::new(0),
        }
    }

    pub fn of(chunk: &Chunk<'a>, types: &'types Types) -> Result<Self> {
        let mut pools = Self::new(types);
        chunk.visit_events(|event| match event.kind {
            CHECKPOINT => pools.add_checkpoint(event.fields),
            _ => Some(()),
        })?;
        Ok(pools)
    }

    /// The size of the constants that were asked for since the last call. Many can refer to one that
    /// is large, so the size of the chunk does not bound this.
    pub fn take_bytes_read(&self) -> usize {
        self.bytes_read.take()
    }

    /// `None` if the checkpoint is malformed.
    pub fn add_checkpoint(&mut self, fields: &'a [u8]) -> Option<()> {
        let mut decoder = Decoder(fields);
        // Skip the checkpoint's time, its duration, the distance to the checkpoint before it, and
        // why it was written.
        decoder.skip_numbers(3)?;
        decoder.byte()?;
        for _ in 0..decoder.number()? {
            let kind = self.types.get(TypeId(decoder.number()?))?;
            let encoding = kind.encoding();
            let pool = self.by_type.entry(kind.id).or_default();
            let count = decoder.number()?;
            // A constant takes at least two bytes.
            pool.reserve((count as usize).min(decoder.0.len() / 2));
            for _ in 0..count {
                let id = ConstantId(decoder.number()?);
                let start = decoder.0;
                skip_value(self.types, encoding, &mut decoder, 0)?;
                pool.insert(id, &start[..start.len() - decoder.0.len()]);
            }
        }
        Some(())
    }

    pub fn get(&self, type_name: &str, id: ConstantId) -> Option<Record<'types, 'a>> {
        let kind = self.types.named(type_name)?;
        let mut record = Record::new(self.types, kind);
        record.read(self.bytes_of(kind.id, id)?)?;
        Some(record)
    }

    fn bytes_of(&self, kind: TypeId, id: ConstantId) -> Option<&'a [u8]> {
        let bytes = *self.by_type.get(&kind)?.get(&id)?;
        self.bytes_read.set(self.bytes_read.get() + bytes.len());
        Some(bytes)
    }

    /// The string in a field of a constant. Empty if there is no such constant.
    pub fn text_of(&self, type_name: &str, id: ConstantId, field: &str) -> Cow<'a, str> {
        let constant = self.get(type_name, id);
        constant.map_or("".into(), |constant| self.text(&constant, field))
    }

    /// The string in a field, wherever it lies. The field may also name a symbol.
    pub fn text(&self, record: &Record<'types, 'a>, field: &str) -> Cow<'a, str> {
        let text = record
            .raw_text(field)
            .or_else(|| self.get(SYMBOL, record.constant(field))?.raw_text("string"));
        let text = match text {
            Some(Text::InPool(id)) => self.string(id),
            other => other,
        };
        text.map(Text::decode).unwrap_or_default()
    }

    /// The string in a field that is either a string or the id of one, as a span's tag is.
    pub fn text_or_string(&self, record: &Record<'types, 'a>, field: &str) -> Cow<'a, str> {
        if record.raw_text(field).is_some() {
            return self.text(record, field);
        }
        let text = self.string(record.constant(field));
        text.map(Text::decode).unwrap_or_default()
    }

    fn string(&self, id: ConstantId) -> Option<Text<'a>> {
        Decoder(self.bytes_of(self.types.named(STRING)?.id, id)?).text()
    }
}
