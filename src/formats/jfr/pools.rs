//! Finding the constants of a chunk.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::encoding::{Decoder, Text};
use super::record::skip_value;
use super::vocabulary::{STRING, SYMBOL};
use super::{ConstantId, Record, TypeId, Types};

/// Where each constant lies. It is decoded only when it is asked for.
pub struct Pools<'types, 'a> {
    pub types: &'types Types,
    by_type: FxHashMap<TypeId, FxHashMap<ConstantId, &'a [u8]>>,
}

impl<'types, 'a> Pools<'types, 'a> {
    pub fn new(types: &'types Types) -> Self {
        Self {
            types,
            by_type: FxHashMap::default(),
        }
    }

    /// `None` if it is malformed.
    pub fn add_checkpoint(&mut self, fields: &'a [u8]) -> Option<()> {
        let mut decoder = Decoder(fields);
        // Its time, its duration, how far away the one before it is, and why it was written.
        decoder.skip_numbers(3)?;
        decoder.byte()?;
        for _ in 0..decoder.number()? {
            let kind = self.types.get(TypeId(decoder.number()?))?;
            let encoding = kind.encoding();
            let pool = self.by_type.entry(kind.id).or_default();
            for _ in 0..decoder.number()? {
                let id = ConstantId(decoder.number()?);
                pool.insert(id, decoder.0);
                skip_value(self.types, encoding, &mut decoder, 0)?;
            }
        }
        Some(())
    }

    pub fn get(&self, type_name: &str, id: ConstantId) -> Option<Record<'types, 'a>> {
        let kind = self.types.named(type_name)?;
        let mut record = Record::new(self.types, kind);
        record.read(self.by_type.get(&kind.id)?.get(&id)?)?;
        Some(record)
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

    fn string(&self, id: ConstantId) -> Option<Text<'a>> {
        let pool = self.by_type.get(&self.types.named(STRING)?.id)?;
        Decoder(pool.get(&id)?).text()
    }
}
